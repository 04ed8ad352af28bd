"""HTML summaries, plots and widgets."""
