"""Spreads the host's work on a large array over threads."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

# NumPy lets go of the interpreter for each operation, so two threads gain; more do not.
_MOST_THREADS = 2

_Result = TypeVar("_Result")


def in_shares(work: Callable[[slice], _Result], count: int, share: int) -> list[_Result]:
    """`work` on consecutive slices of `range(count)`. No thread outlives the call."""
    shares = [slice(start, min(start + share, count)) for start in range(0, count, share)]
    if len(shares) < 2:
        return list(map(work, shares))
    with ThreadPoolExecutor(min(os.cpu_count() or 1, _MOST_THREADS)) as pool:
        return list(pool.map(work, shares))
