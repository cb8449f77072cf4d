"""Finds drivers and chooses a device. Only `platforms` and `inspection` load OpenCL."""
