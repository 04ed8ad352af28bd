"""The package's version, for the results that record it."""

VERSION = "0.1.0"
