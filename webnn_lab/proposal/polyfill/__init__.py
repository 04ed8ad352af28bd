"""The polyfill of the dynamic shape proposal: a JavaScript file for each job, and `module.py`, which joins them."""
