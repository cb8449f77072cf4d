"""What the cases of all matrix products share: x is [..., K], and the weights have N rows."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from random import Random
from typing import Self

from suite.datasets import words
from suite.datasets.case import Case
from suite.datasets.covering import Levels
from suite.datasets.shapes import checked_shape
from suite.errors import InputError
from suite.tensor.types import Shape

N = words.integer(field="n", prefix="n", what="the weights' rows")

ONE_ROW, FEW_ROWS, MANY_ROWS, PROMPT = "one row", "2 to 8 rows", "9 to 63 rows", "64 rows or more"
ROW_COUNTS = {  # of x, by class. PROMPT is named after a language model's prompt.
    ONE_ROW: (1,),
    FEW_ROWS: (2, 3, 4, 5, 6, 7, 8),
    MANY_ROWS: (9, 10, 15, 16, 17, 31, 32, 33, 48, 63),
    PROMPT: (64, 65, 97, 128, 130),
}
TINY, SMALL, LARGE, TILE = "tiny", "small", "large", "a tile or two"
# Skewed sizes, in which one of M (the rows of x), K and N is far above or below the others.
# The strings only label the levels. The constants' names say which size is extreme.
HUGE_N, TINY_N, LONG_K, TINY_K, HUGE_M = ("wide", "narrow", "deep", "shallow", "tall")
# N or M exceeds the part that a runtime packs at once, while the other sizes fill a tile.
LARGE_N, LARGE_M = "broad", "long"
SKEWED = (HUGE_N, TINY_N, LONG_K, TINY_K, HUGE_M, LARGE_N, LARGE_M)
ALIGNED, ODD, IN_FOURS = ALIGNMENTS = ("aligned", "odd", "in fours")
FLAT, BATCHED, TWO_BATCHES = BATCHES = ("flat", "batched", "two batch axes")
LARGE_SIDE = 512  # runtimes keep their fastest kernels for a K and an N of at least this
# The values that K or N may take, by size class and alignment. Within those they are arbitrary.
SIDES: dict[str, dict[str, tuple[int, ...]]] = {
    SMALL: {
        ALIGNED: (16, 32, 64, 128, 256),
        ODD: (5, 7, 13, 15, 17, 31, 33, 37, 63, 65, 67, 127, 129, 131),
        IN_FOURS: (4, 8, 12, 20, 24, 36, 68, 132),
    },
    LARGE: {ALIGNED: (512,), ODD: (513, 515, 523), IN_FOURS: (516, 520)},
    HUGE_N: {ALIGNED: (65664,), ODD: (65569,), IN_FOURS: (65572,)},  # too many for a ushort
    LONG_K: {ALIGNED: (8192,), ODD: (8209,), IN_FOURS: (8196,)},  # kernels may split this K
    TINY: {ODD: (1, 1, 2, 3)},  # 1 is drawn twice as often
    LARGE_N: {ALIGNED: (4224,), ODD: (4101,), IN_FOURS: (4132,)},
    TILE: {ALIGNED: (64, 128), ODD: (65, 67, 129), IN_FOURS: (68, 132)},
}
# For each level of the axis "size", the size classes of K and of N, as keys of SIDES.
_K_AND_N = {
    SMALL: (SMALL, SMALL),
    LARGE: (LARGE, LARGE),
    HUGE_N: (TINY, HUGE_N),
    TINY_N: (SMALL, TINY),
    LONG_K: (LONG_K, SMALL),
    TINY_K: (TINY, SMALL),
    HUGE_M: (TINY, TINY),  # FIXED_ROWS gives M, here and for LARGE_M
    LARGE_N: (TILE, LARGE_N),  # TILE is about one or two of a kernel's tiles
    LARGE_M: (TILE, TILE),
}
USERS_ROWS = 8  # of x, where a user's tensor serves as the weights
_ROWS_FOR_A_TENSOR = (1, USERS_ROWS, 32, 64)  # one from each entry of ROW_COUNTS
FIXED_ROWS = {HUGE_M: 70001, LARGE_M: 2053}  # the two sizes that set M themselves
MATRIX_AXES = {
    "rows": tuple(ROW_COUNTS),
    "size": tuple(_K_AND_N),
    "K": ALIGNMENTS,
    "N": ALIGNMENTS,
    "batch": BATCHES,
}


@dataclass(frozen=True)
class ProductCase(Case):  # its shape is that of x, which has m rows of k elements
    n: int = 0

    @property
    def m(self) -> int:
        return math.prod(self.shape[:-1])

    @property
    def k(self) -> int:
        return math.prod(self.shape[-1:])

    @property
    def series(self) -> str:
        """The name shared by cases that differ only in K and N."""
        return self._spelled(shape="x".join([*map(str, self.shape[:-1]), "K"]), n="nN")

    def size_traits(self) -> Iterator[str]:
        if self.m:
            yield next(name for name in reversed(ROW_COUNTS) if self.m >= ROW_COUNTS[name][0])
        yield from (f"{count} rows or more" for count in (2, 9, 16, 32) if self.m >= count)
        yield "a batch" if math.prod(self.shape[:-2]) > 1 else "no batch"
        if min(self.k, self.n) >= LARGE_SIDE:
            yield f"K and N of {LARGE_SIDE} or more"
        for name, size in (("K", self.k), ("N", self.n)):
            yield from traits_of_size(name, size)
        if self.m >= 1 << 15:
            yield "32,768 rows or more"

    def with_each_row_count(self) -> list[Self]:
        return [replace(self, shape=(rows, self.k)) for rows in _ROWS_FOR_A_TENSOR]

    def shrunk(self, factor: int) -> Self:
        if self.n < max(self.shape):  # the largest dimension is the one to shrink
            return super().shrunk(factor)
        return replace(self, n=max(self.n // factor, 1))

    def check(self) -> None:
        if self.n < 0:
            raise InputError(f"n{self.n}: the weights cannot have fewer than 0 rows")
        checked_shape((self.n, max(self.m, self.k)))
        super().check()


def square_weights(count: int) -> Shape:
    """(N, K) for `count` weights, a power of two: N equals K, or is twice K."""
    k = 1 << (int(math.log2(count)) // 2)
    return count // k, k


def traits_of_size(name: str, size: int) -> Iterator[str]:
    for unit in (4, 16, 64):
        yield f"{name} {'no' if size % unit else 'a'} multiple of {unit}"
    yield from (f"{name} of {limit:,} or more" for limit in (512, 4096, 1 << 15) if size >= limit)
    if size < 4:
        yield f"{name} below 4"


def matrix_sizes(levels: Levels, rng: Random) -> tuple[Shape, int] | None:
    """The shape of x, and N, for levels of MATRIX_AXES. None if no case has these levels."""
    size = levels["size"]
    if size in FIXED_ROWS and levels["rows"] != PROMPT:
        return None  # these sizes set their own count of rows, which is as large as a prompt's
    if size in (HUGE_N, HUGE_M, LARGE_N, LARGE_M) and levels["batch"] == TWO_BATCHES:
        return None  # it would take long
    k_class, n_class = _K_AND_N[size]
    k = _drawn_side(k_class, levels["K"], rng)
    n = _drawn_side(n_class, levels["N"], rng)
    row_counts = ROW_COUNTS[levels["rows"]]
    if size in (HUGE_N, LARGE_N):
        row_counts = row_counts[:2]  # the two smallest, to save time
    rows = FIXED_ROWS[size] if size in FIXED_ROWS else rng.choice(row_counts)
    return x_shape(rows, k, levels["batch"], rng), n


def _drawn_side(size_class: str, alignment: str, rng: Random) -> int:
    return rng.choice(SIDES[size_class][ODD if size_class == TINY else alignment])


def x_shape(rows: int, k: int, batch: str, rng: Random) -> Shape:
    if batch == FLAT:
        return rows, k
    if batch == TWO_BATCHES:
        return 2, 3, min(rows, 65), k  # six matrices, so the rows are capped
    return *rng.choice([(2,), (2,), (3,), (2, 1), (1, 2)]), rows, k  # (2,) is drawn twice as often
