"""HTML summaries, plots, widgets and reports."""
