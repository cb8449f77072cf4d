"""What the cases of all matrix products share: x is [..., K], and the weights have N rows."""

import math
from dataclasses import dataclass, replace
from typing import Self

from suite.datasets import words
from suite.datasets.case import Case
from suite.datasets.shapes import checked_shape
from suite.errors import InputError

N = words.integer("n", "n", "the weights' rows")


@dataclass(frozen=True)
class ProductCase(Case):
    """Its shape is that of x."""

    n: int = 0

    @property
    def m(self) -> int:
        return math.prod(self.shape[:-1])

    @property
    def k(self) -> int:
        return math.prod(self.shape[-1:])

    @property
    def series(self) -> str:
        """In a series the weights grow, and the rows of x stay."""
        return self._spelled(shape="x".join([*map(str, self.shape[:-1]), "K"]), n="nN")

    def shrunk(self, factor: int) -> Self:
        if self.n < max(self.shape):
            return super().shrunk(factor)
        return replace(self, n=max(self.n // factor, 1))

    def check(self) -> None:
        if self.n < 0:
            raise InputError(f"n{self.n}: the weights cannot have fewer than 0 rows")
        checked_shape((self.n, max(self.m, self.k)))
        super().check()
