"""HTML summaries, plots, widgets and reports."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach(__name__, ["plot"])  # for `wl.plot`, which imports matplotlib
