"""Analyses that turn models into evidence: shape chains, folding and partitions."""
