"""`split`: a model whose sizes depend on data, as several graphs with host steps between them."""
