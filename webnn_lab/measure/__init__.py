"""Comparing, verifying and timing, and the tables of results."""
