"""Conformance vectors for the dynamic shape proposal: the cases, ways to run them, and a checker for the results."""
