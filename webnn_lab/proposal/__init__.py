"""The dynamic shape proposal in today's browsers: the polyfill, the conformance vectors and JavaScript cells."""
