"""Verdicts: `pytest suite/validation`. The plugin supplies the trials."""
