"""Analyses that turn models into evidence: shape chains, memory, folding, partitions and the survey."""
