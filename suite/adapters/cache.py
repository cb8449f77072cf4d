"""Empties the host's caches before a timed run."""

import functools
import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from suite.tensor.types import Array

# The logical cores that this process may use. Peers get all of them, as OpenCL drivers do.
CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
_MOST_THREADS = 32


def evict_host_cache(nbytes: int) -> None:
    parts = _other_data(nbytes)
    with ThreadPoolExecutor(len(parts)) as pool:  # each core has caches of its own
        list(pool.map(np.bitwise_or.reduce, parts))


@functools.lru_cache(maxsize=1)
def _other_data(nbytes: int) -> list[Array]:
    # Ones, because unwritten pages of zeros all map to a single physical page.
    return np.array_split(np.ones(nbytes // 8, np.uint64), min(CORES, _MOST_THREADS))
