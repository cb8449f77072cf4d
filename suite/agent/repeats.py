"""Finds where a tensor's bytes follow from its earlier ones, so that they need not be sent.

Large tensors repeat a pool of values: as it is, or as float32 with another factor for each row.
"""

import numpy as np

from suite.tensor.types import Array

BLOCK = 512  # the bytes that repeat, or are sent, together
_LEAST_PERIODIC, _LONGEST_PERIOD, _SLAB = 1 << 13, 1 << 26, 1 << 22
_ANCHOR_BYTES, _SAMPLES = 64, 256
_LONGEST_SCALED_PERIOD, _VOTERS = 1 << 21, 1 << 13  # in floats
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
    """Likewise for float32 that repeat with other positive factors, which keep most signs.

    Each run of 32 signs near the start votes for the distance at which it comes again.
    """
    signs = data[3 : 4 * _LONGEST_SCALED_PERIOD : 4] >> 7
    if signs.size < 2 * _VOTERS:
        return 0
    runs = np.lib.stride_tricks.sliding_window_view(signs[: _VOTERS + 31], 32)
    early, starts = np.unique(np.packbits(runs, axis=1).view(np.uint32), return_index=True)
    later = np.packbits(signs[_VOTERS : signs.size // 32 * 32]).view(np.uint32)
    nearest = np.searchsorted(early, later) % early.size
    found = np.flatnonzero(early[nearest] == later)
    periods, votes = np.unique(_VOTERS + 32 * found - starts[nearest[found]], return_counts=True)
    return 4 * int(periods[votes.argmax()]) if found.size else 0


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
    """The payload of a SCALE command that makes `piece` from `earlier`. Both are pairs of floats.

    Each float is guessed to have changed by the same factor as the one before it. Four bits give
    the guess's error in the last place, plus 8. Where they are 0 the float itself follows.
    """
    new, old = piece.view("<f4"), earlier.view("<f4")
    guess = np.zeros_like(new)
    with np.errstate(all="ignore"):
        guess[1:] = np.multiply(old[1:], new[:-1], dtype=np.float64) / old[:-1]
        errors = new.view(np.uint32) - guess.view(np.uint32) + np.uint32(8)
        # A device may flush subnormals, and has NaNs of its own.
        is_normal = np.minimum(np.abs(old), np.abs(new)) > _LEAST_NORMAL
        fits = (errors < 16) & is_normal & (np.abs(guess) > _LEAST_NORMAL)
    fits[1:] &= is_normal[:-1]
    codes = errors.astype(np.uint8) * fits
    return bytes((codes[0::2] | codes[1::2] << 4).tobytes() + new[codes == 0].tobytes())
