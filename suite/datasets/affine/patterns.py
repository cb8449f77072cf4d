"""Value patterns for quantize: floats that the case's scale and zero point map to chosen codes.

`values.scattered` fills a shape with shuffled choices. `values.nudged` moves some by a few ulps.
"""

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
class InputSpec:
    rng: Generator
    shape: Shape
    dtype: DType
    scale: Array  # these two broadcast over the shape
    zero_point: Array
    code_type: DType

    @property
    def bounds(self) -> tuple[int, int]:
        return code_range(self.code_type)

    def at_codes(self, codes: Array) -> Array:
        """The floats that land on these, possibly fractional, codes."""
        return values.narrowed(
            (codes - self.zero_point) * self.scale.astype(np.float64), self.dtype
        )


def _random(spec: InputSpec) -> Array:
    """Normal values. The range of codes spans five standard deviations, so a few saturate."""
    low, high = spec.bounds
    pool = values.normal_pool(spec.rng, spec.shape) * np.float32((high - low) / 5)
    centre = ((high + low) / 2 - spec.zero_point).astype(np.float32)
    if spec.scale.size == 1:  # quicker: scale the pool of values before it is repeated
        scaled = (pool + centre.ravel()) * spec.scale.ravel()
        return values.filled(values.narrowed(scaled, spec.dtype), spec.shape)
    x = values.filled(pool, spec.shape)
    x += centre
    x *= spec.scale
    return values.narrowed(x, spec.dtype)


def _ties(spec: InputSpec) -> Array:
    """Quotients at and beside halves and integers. A quarter are small, to be exact in 16 bits."""
    low, high = spec.bounds
    anywhere = values.scattered(spec.rng, np.arange(low - 1, high + 1), spec.shape)
    near_zero = spec.zero_point + spec.rng.integers(-3, 3, spec.shape)
    whole = np.where(spec.rng.random(spec.shape) < 0.25, near_zero, anywhere)
    is_tie = spec.rng.random(spec.shape) < 0.8
    x = values.nudged(spec.rng, spec.at_codes(whole + 0.5 * is_tie))
    # On these four ties, every other rounding rule differs from ties-to-even somewhere.
    return _with_last_elements(spec, x, np.array([-2.5, 1.5, -0.5, 2.5]))


def _with_last_elements(spec: InputSpec, x: Array, quotients: Array) -> Array:
    """Ends x in these quotients, so that even the shortest tail of a kernel is tested."""
    count = min(quotients.size, x.size)
    ending, start = quotients[quotients.size - count :], x.size - count
    scales = np.broadcast_to(spec.scale, spec.shape).flat[start:]
    x.flat[start:] = values.narrowed(ending * scales, spec.dtype)
    return x


def _edges(spec: InputSpec) -> Array:
    """Codes around the type's ends, and where an integer wraps or a float32's digits run out."""
    wraps = [sign * 2.0**bits for bits in (7, 8, 15, 16, 17, 22, 23, 24) for sign in (-1, 1)]
    centres = np.array([*spec.bounds * 6, *wraps])  # the two ends are drawn six times as often
    codes = np.add.outer(centres, [-2, -1.5, -1, -0.5, -0.25, 0, 0.25, 0.5, 1, 1.5, 2]).ravel()
    x = spec.at_codes(values.scattered(spec.rng, codes, spec.shape))
    return values.nudged(spec.rng, x, share=0.25)


def _among_random(spec: InputSpec, special: Array) -> Array:
    """Mixes special values with random ones. The last is special, to test a kernel's tail."""
    chosen = np.asarray(spec.rng.random(spec.shape) < 0.5)
    chosen.flat[-1:] = True
    return np.where(chosen, special, _random(spec))


def _huge(spec: InputSpec) -> Array:
    """Quotients around the limits of int32, uint32 and 64-bit integers, and infinities."""
    largest = float(ml_dtypes.finfo(spec.dtype).max)
    # 128 and 512 are float32's spacing there. 3e9 fits uint32, but not int32.
    quotients = np.array([2.0**31, 2.0**31 - 128, 2.0**32, 2.0**32 + 512, 2.0**63, 2.0**64, 3e9])
    huge_values = values.scattered(spec.rng, quotients, spec.shape) * spec.scale
    float_ends = values.scattered(spec.rng, np.array([np.inf, np.inf, largest, 0]), spec.shape)
    special = np.where(spec.rng.random(spec.shape) < 0.5, huge_values, float_ends)
    signed = special * spec.rng.choice([-1, 1], spec.shape)
    x = _among_random(spec, values.narrowed(signed, spec.dtype))
    return _with_last_elements(spec, x, np.array([-np.inf, -3e9, 3e9, np.inf]))


def _nan(spec: InputSpec) -> Array:
    return _among_random(spec, values.scattered(spec.rng, values.nans(spec.dtype), spec.shape))


def _every_value(spec: InputSpec) -> Array:
    return values.codes(spec.rng, np.dtype(np.uint16), spec.shape).view(spec.dtype)


def _float_levels(dtype: DType) -> Array:
    """A float type's magnitudes, and the one that would follow the largest."""
    every = values.every_code(dtype).astype(np.float64)
    levels = np.unique(np.abs(every[np.isfinite(every)]))
    return np.append(levels, 2 * levels[-1] - levels[-2])


def _float_ties(spec: InputSpec) -> Array:
    """For float codes: every code, every tie (three times as often), and their neighbours."""
    levels = _float_levels(spec.code_type)
    ties = (levels[1:] + levels[:-1]) / 2
    targets = values.scattered(spec.rng, np.concatenate([levels, ties, ties, -ties]), spec.shape)
    x = values.nudged(spec.rng, spec.at_codes(targets * spec.rng.choice([-1, 1], spec.shape)))
    # The last four elements are ties that round each way, so that a kernel's tail meets both.
    # Tie i is between codes i and i + 1, so ties 0 and 4 round towards zero, and 1 and 5 away.
    return _with_last_elements(spec, x, np.array([ties[0], -ties[5], ties[1], ties[4]]))


def _float_edges(spec: InputSpec) -> Array:
    """For float codes: around the largest code and far past it, and around the smallest."""
    levels = _float_levels(spec.code_type)
    smallest, second_largest, past_largest = levels[1], levels[-3], levels[-1]
    large = [*np.linspace(second_largest, past_largest, 9), *(past_largest * 2.0 ** np.arange(9))]
    magnitudes = np.concatenate([large, smallest * np.array([0, 2**-20, 0.25, 0.5, 0.75, 1, 1.5])])
    targets = values.scattered(spec.rng, np.concatenate([magnitudes, -magnitudes]), spec.shape)
    return values.nudged(spec.rng, spec.at_codes(targets), share=0.25)


def names_for(dtype: DType) -> list[str]:
    return [name for name in _PATTERNS if name != "every_value" or dtype.itemsize == 2]


def floats_for(pattern: str, rng: Generator, x: TensorInfo, parameters: Mapping[str, Any]) -> Array:
    q = TensorInfo(x.shape, **{name: parameters[name] for name in parameters.keys() - {"rounding"}})
    spec = InputSpec(rng, x.shape, x.dtype, *quantization_of(q).broadcastable(x.shape), q.dtype)
    patterns = _PATTERNS | _FLOAT_PATTERNS if spec.code_type in FLOAT_CODES else _PATTERNS
    with np.errstate(all="ignore"):
        return np.asarray(patterns[pattern](spec))


_FLOAT_PATTERNS = {"ties": _float_ties, "edges": _float_edges}
_PATTERNS: dict[str, Callable[[InputSpec], Array]] = {
    "random": _random,
    values.REPEATED: _random,
    "ties": _ties,
    "edges": _edges,
    "huge": _huge,
    "nan": _nan,
    "subnormal": lambda spec: values.subnormals(spec.rng, spec.dtype, spec.shape),
    "every_value": _every_value,
}
