"""Functions from a graph to a graph. They run on converted, built and read graphs alike."""
