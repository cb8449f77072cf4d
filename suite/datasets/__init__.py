"""Cases: shapes, types, parameters and value patterns, built in or from users' files."""

from suite.datasets import affine, ranged, symm8  # noqa: F401  (each registers its family)

__all__: list[str] = []
