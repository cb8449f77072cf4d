"""Cases: shapes, types, parameters and value patterns, built in or from users' files."""

# Each registers its family, and cases run in this order.
from suite.datasets import affine, dynamic, gguf, hybrid, integer, matmul, ranged, symm8  # noqa: F401

__all__: list[str] = []
