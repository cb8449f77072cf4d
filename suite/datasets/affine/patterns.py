"""Value patterns for quantize, aimed through the case's scale and zero point."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np
from numpy.random import Generator

from suite.datasets import values
from suite.tensor.info import TensorInfo
from suite.tensor.parameters import quantization_of
from suite.tensor.types import FLOAT_CODES, Array, DType, Shape, code_range


@dataclass(frozen=True)
class Aim:
    """What a pattern needs to know in order to place floats on chosen codes."""

    rng: Generator
    shape: Shape
    dtype: DType
    scale: Array  # these two broadcast over the shape
    zero_point: Array
    codes: DType

    @property
    def bounds(self) -> tuple[int, int]:
        return code_range(self.codes)

    def at_codes(self, codes: Array) -> Array:
        """The floats that land on these, possibly fractional, codes."""
        return values.narrowed(
            (codes - self.zero_point) * self.scale.astype(np.float64), self.dtype
        )


def _random(aim: Aim) -> Array:
    """Values over the whole range of codes, of which a few saturate."""
    low, high = aim.bounds
    # The range of codes spans five standard deviations.
    pool = values.normal_pool(aim.rng, aim.shape) * np.float32((high - low) / 5)
    centre = ((high + low) / 2 - aim.zero_point).astype(np.float32)
    if aim.scale.size == 1:
        scaled = (pool + centre.ravel()) * aim.scale.ravel()
        return values.filled(values.narrowed(scaled, aim.dtype), aim.shape)
    x = values.filled(pool, aim.shape)
    x += centre
    x *= aim.scale
    return values.narrowed(x, aim.dtype)


def _ties(aim: Aim) -> Array:
    """Quotients at and beside halves and whole numbers. Many lie near 0, for 16-bit floats."""
    low, high = aim.bounds
    anywhere = values.scattered(aim.rng, np.arange(low - 1, high + 1), aim.shape)
    near_zero = aim.zero_point + aim.rng.integers(-3, 3, aim.shape)
    whole = np.where(aim.rng.random(aim.shape) < 0.25, near_zero, anywhere)
    x = values.nudged(aim.rng, aim.at_codes(whole + 0.5 * (aim.rng.random(aim.shape) < 0.8)))
    # On these four ties, every other rounding rule differs from ties-to-even somewhere.
    return _ending_in(aim, x, np.array([-2.5, 1.5, -0.5, 2.5]))


def _ending_in(aim: Aim, x: Array, quotients: Array) -> Array:
    """Ends x in these quotients, so that even the shortest tail of a kernel is tested."""
    ending = quotients[max(quotients.size - x.size, 0) :]
    scales = np.broadcast_to(aim.scale, aim.shape).flat[x.size - ending.size :]
    x.flat[x.size - ending.size :] = values.narrowed(ending * scales, aim.dtype)
    return x


def _edges(aim: Aim) -> Array:
    """Codes around both ends of the type, and where an intermediate integer would wrap."""
    wraps = [sign * 2.0**bits for bits in (7, 8, 15, 16, 17, 22, 23, 24) for sign in (-1, 1)]
    # The two ends are listed six times, so that they are drawn more often.
    centres = np.array([*aim.bounds * 6, *wraps])
    codes = np.add.outer(centres, [-2, -1.5, -1, -0.5, -0.25, 0, 0.25, 0.5, 1, 1.5, 2]).ravel()
    return values.nudged(aim.rng, aim.at_codes(values.scattered(aim.rng, codes, aim.shape)), 0.25)


def _among_random(aim: Aim, special: Array) -> Array:
    """Mixes special values with random ones. The last is special, to test a kernel's tail."""
    chosen = np.asarray(aim.rng.random(aim.shape) < 0.5)
    chosen.flat[-1:] = True
    return np.where(chosen, special, _random(aim))


def _huge(aim: Aim) -> Array:
    """Quotients around the limits of int32, uint32 and 64-bit integers, and infinities."""
    limits = ml_dtypes.finfo(aim.dtype)
    quotients = np.array([2.0**31, 2.0**31 - 128, 2.0**32, 2.0**32 + 512, 2.0**63, 2.0**64, 3e9])
    beyond = values.scattered(aim.rng, quotients, aim.shape) * aim.scale
    fixed = values.scattered(aim.rng, np.array([np.inf, np.inf, float(limits.max), 0]), aim.shape)
    special = np.where(aim.rng.random(aim.shape) < 0.5, beyond, fixed)
    signed = special * aim.rng.choice([-1, 1], aim.shape)
    x = _among_random(aim, values.narrowed(signed, aim.dtype))
    return _ending_in(aim, x, np.array([-np.inf, -3e9, 3e9, np.inf]))


def _nan(aim: Aim) -> Array:
    return _among_random(aim, values.scattered(aim.rng, values.nans(aim.dtype), aim.shape))


def _every_value(aim: Aim) -> Array:
    return values.codes(aim.rng, np.dtype(np.uint16), aim.shape).view(aim.dtype)


def _float_levels(dtype: DType) -> Array:
    """A float type's magnitudes, and the one that would follow the largest."""
    every = values.every_code(dtype).astype(np.float64)
    levels = np.unique(np.abs(every[np.isfinite(every)]))
    return np.append(levels, 2 * levels[-1] - levels[-2])


def _float_ties(aim: Aim) -> Array:
    """For float codes: every code, every tie between two codes, and their neighbours."""
    levels = _float_levels(aim.codes)
    ties = (levels[1:] + levels[:-1]) / 2
    targets = values.scattered(aim.rng, np.concatenate([levels, ties, ties, -ties]), aim.shape)
    x = values.nudged(aim.rng, aim.at_codes(targets * aim.rng.choice([-1, 1], aim.shape)))
    # Ties after both even and odd codes, so that ties-to-even rounds both down and up.
    return _ending_in(aim, x, ties[[0, 5, 1, 4]] * [1, -1, 1, 1])


def _float_edges(aim: Aim) -> Array:
    """For float codes: around the largest code and far past it, and around the smallest."""
    levels = _float_levels(aim.codes)
    top = np.concatenate([np.linspace(levels[-3], levels[-1], 9), levels[-1] * 2.0 ** np.arange(9)])
    magnitudes = np.concatenate([top, levels[1] * np.array([0, 2**-20, 0.25, 0.5, 0.75, 1, 1.5])])
    targets = values.scattered(aim.rng, np.concatenate([magnitudes, -magnitudes]), aim.shape)
    return values.nudged(aim.rng, aim.at_codes(targets), 0.25)


def names_for(dtype: DType) -> list[str]:
    """Only a 16-bit type is small enough for the pattern "every_value"."""
    return [name for name in _PATTERNS if name != "every_value" or dtype.itemsize == 2]


def floats_for(pattern: str, rng: Generator, x: TensorInfo, parameters: Mapping[str, Any]) -> Array:
    """The input of a call of quantize that has these parameters."""
    q = TensorInfo(x.shape, **{name: parameters[name] for name in parameters.keys() - {"rounding"}})
    aim = Aim(rng, x.shape, x.dtype, *quantization_of(q).broadcastable(x.shape), q.dtype)
    patterns = _PATTERNS | _FLOAT_PATTERNS if aim.codes in FLOAT_CODES else _PATTERNS
    with np.errstate(all="ignore"):
        return np.asarray(patterns[pattern](aim))


_FLOAT_PATTERNS = {"ties": _float_ties, "edges": _float_edges}
_PATTERNS: dict[str, Callable[[Aim], Array]] = {
    "random": _random,
    values.REPEATED: _random,
    "ties": _ties,
    "edges": _edges,
    "huge": _huge,
    "nan": _nan,
    "subnormal": lambda aim: values.subnormals(aim.rng, aim.dtype, aim.shape),
    "every_value": _every_value,
}
