"""Running models and graphs, natively and in a browser."""
