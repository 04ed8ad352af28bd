"""Inferring a formula for each tensor of a model, and resolving whatever a user gives as a model."""
