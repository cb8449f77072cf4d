"""Finds where a tensor's bytes follow from its earlier ones, so that they need not be sent.

Large tensors repeat a pool of values: as it is, or as float32 with another factor for each row.
"""

import numpy as np

from suite.agent.protocol import BLOCK
from suite.tensor.types import Array

_LEAST_PERIODIC, _LONGEST_PERIOD, _SLAB = 1 << 13, 1 << 26, 1 << 22
_ANCHOR_BYTES, _SAMPLES = 64, 256
_LEAST_NORMAL = np.finfo(np.float32).smallest_normal


def period_of(data: Array) -> int:
    """The distance at which many bytes repeat, by a few tries; 0 if none is found."""
    if data.size < _LEAST_PERIODIC:
        return 0
    head = data[: _LONGEST_PERIOD + _SLAB].tobytes()
    best, best_share = 0, 0.1
    for fraction in (0.003, 0.11, 0.29):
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


def scaled_period_of(data: Array) -> int:
    """Likewise for float32 that repeat with other positive factors, which keep the signs."""
    return 4 * period_of(data[3 : 4 * _SLAB : 4] >> 7)


def repeated_blocks(data: Array, period: int) -> Array:
    """For each block, whether it equals the bytes that lie one period before it."""
    repeats = np.zeros(-(-data.size // BLOCK), bool)
    end = data.size // BLOCK * BLOCK if period else 0
    for at in range(-(-period // BLOCK) * BLOCK, end, _SLAB):
        stop = min(at + _SLAB, end)
        same = data[at:stop].view(np.uint64) == data[at - period : stop - period].view(np.uint64)
        repeats[at // BLOCK : stop // BLOCK] = same.reshape(-1, BLOCK // 8).all(axis=1)
    return repeats


def as_scaled(piece: Array, earlier: Array) -> bytes:
    """The payload of a SCALE command that makes `piece` from `earlier`. Both are whole blocks.

    It has a float64 factor for each block. Then, for each block that has one, two bits for each
    float: the last bit's error, plus 2. Then the bytes of the other blocks, whose factor is 0.
    """
    new, old = (each.view("<f4").reshape(-1, BLOCK // 4) for each in (piece, earlier))
    with np.errstate(all="ignore"):
        wide = old.astype(np.float64)
        factors = (new / wide).mean(axis=1)
        guess = (wide * factors[:, None]).astype(np.float32)
        errors = new.view(np.uint32) - guess.view(np.uint32) + np.uint32(2)
        # A device may flush subnormals, and has NaNs of its own.
        is_normal = np.minimum(np.abs(old), np.abs(guess)).min(axis=1) > _LEAST_NORMAL
    fits = (errors.max(axis=1) < 4) & is_normal & np.isfinite(factors)
    fours = errors[fits].astype(np.uint8).view("<u4")
    bits = (fours | fours >> 6 | fours >> 12 | fours >> 18).astype(np.uint8)
    return (
        np.where(fits, factors, 0).astype("<f8").tobytes() + bits.tobytes() + new[~fits].tobytes()
    )
