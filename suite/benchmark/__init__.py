"""Timings: `pytest suite/benchmark`. The plugin supplies the trials."""
