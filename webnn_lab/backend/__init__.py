"""Running models and graphs on onnxruntime and in a browser, comparing their results, and timing them."""
