"""Judges and times any implementation on any case. Nothing here names a layer."""
