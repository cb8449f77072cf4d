"""Finds the repeated blocks of a tensor, which need to be sent only once.

Large test tensors repeat one pool of values, so most of their bytes have a fixed period.
"""

import numpy as np

from suite.tensor.types import Array

BLOCK = 512  # bytes. A block is either copied on the device or sent, as a whole
_LEAST_PERIODIC, _LONGEST_PERIOD, _SLAB = 1 << 13, 1 << 26, 1 << 22
_ANCHOR_BYTES, _SAMPLES = 64, 256


def period_of(data: Array) -> int:
    """The distance at which many bytes repeat, or 0 if none is found.

    Three short runs of bytes each suggest the distance to their next occurrence. The distance
    that holds at most of a sample of places wins.
    """
    if data.size < _LEAST_PERIODIC:
        return 0
    head = data[: _LONGEST_PERIOD + _SLAB].tobytes()
    best, best_share = 0, 0.1  # a period must hold at more than a tenth of the places
    for fraction in (0.003, 0.11, 0.29):  # arbitrary places, well apart
        at = int(min(data.size, _SLAB) * fraction)
        period = head.find(head[at : at + _ANCHOR_BYTES], at + 1) - at
        if period <= 0:
            continue
        places = np.linspace(0, data.size - period - _ANCHOR_BYTES, _SAMPLES, dtype=np.int64)
        places = places[:, None] + np.arange(_ANCHOR_BYTES)
        share = float((data[places] == data[places + period]).all(axis=1).mean())
        if share > best_share:
            best, best_share = period, share
        if share > 0.9:
            break
    return best


def repeated_blocks(data: Array, period: int) -> Array:
    """For each block, whether it equals the bytes that lie one period before it."""
    repeats = np.zeros(-(-data.size // BLOCK), bool)
    end = data.size // BLOCK * BLOCK if period else 0
    for at in range(-(-period // BLOCK) * BLOCK, end, _SLAB):
        stop = min(at + _SLAB, end)
        same = data[at:stop].view(np.uint64) == data[at - period : stop - period].view(np.uint64)
        repeats[at // BLOCK : stop // BLOCK] = same.reshape(-1, BLOCK // 8).all(axis=1)
    return repeats
