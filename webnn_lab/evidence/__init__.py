"""Analyses that turn models into evidence: folding, partitions, portability, reproducers and the survey."""
