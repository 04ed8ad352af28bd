"""Workarounds for the faults of Chromium's CPU context, which `faults.toml` lists."""
