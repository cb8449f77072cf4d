"""Finds drivers and chooses a device, without loading OpenCL into this process."""

__all__: list[str] = []
