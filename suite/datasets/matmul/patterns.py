"""The operands of matmul_gguf's cases, by pattern. Order-free ones have exact sums in any order."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.random import Generator

from suite.datasets.matmul import blocks, order_free
from suite.reference.gguf.operands import EXPONENT, FORMATS, BlockFormat
from suite.reference.matmul.terms import SHORT_BLOCK
from suite.tensor.types import Array

ORDER_FREE, EXTREMES, FEW_TERMS, MODEL = "order_free", "extremes", "few_terms", "model"
LARGE_ACTIVATIONS, HUGE_ACTIVATIONS = "large_activations", "huge_activations"
SUBNORMAL_SCALES, HUGE_SCALES = "subnormal_scales", "huge_scales"
FAR_SCALES = "far_scales"  # beyond float16 on both sides, for a format whose scale is an exponent
_LARGE = 4064  # 32 of these overflow float16. It is 127 * 32, so its int8 scale is exact.
_OUTLIER_SHARE, _OUTLIER_FACTOR = 0.01, 20


def activations(rng: Generator, m: int, k: int) -> Array:
    """Realistic x: a few channels are far larger than the rest, as in a language model."""
    channels = np.where(rng.random(k) < _OUTLIER_SHARE, _OUTLIER_FACTOR, 1)
    return np.asarray(rng.standard_normal((m, k)) * channels)


def _few_terms(rng: Generator, m: int, k: int) -> Array:
    """Rows with one nonzero term, at each position in turn; with three, if the rows are few."""
    x, rows = np.zeros((m, k)), np.arange(m)
    diagonal = rows + rng.integers(k)
    further_terms = 0 if m >= k else 2
    for places in [diagonal % k, *rng.integers(0, k, (further_terms, m))]:
        x[rows, places] = blocks.signs(rng, m) * 2.0 ** rng.uniform(-2, 2, m)
    return x


def one_term_a_block(rng: Generator, m: int, k: int, is_wanted: Array, most_terms: int) -> Array:
    """Rows of at most `most_terms` terms, which together touch the blocks in `is_wanted`."""
    x, wanted = np.zeros((m, k)), np.flatnonzero(is_wanted)
    terms = min(most_terms, math.ceil(wanted.size / m))
    dealt_blocks = np.resize(wanted, (m, terms))  # repeats the list, or cuts it short
    places = dealt_blocks * SHORT_BLOCK + rng.integers(0, SHORT_BLOCK, (m, terms))
    sizes = blocks.signs(rng, (m, terms)) * rng.uniform(0.6, 1, (m, terms))  # of similar size
    np.put_along_axis(x, places, sizes, axis=1)
    return x


def _huge(rng: Generator, m: int, k: int) -> Array:
    """Values beyond float16's range, whose int8 scale (a 127th) is still within it."""
    return _few_terms(rng, m, k) * 2.0**19


def _large(rng: Generator, m: int, k: int) -> Array:
    """Values of one sign within a block, so that the block's sum overflows float16."""
    sizes = rng.uniform(0.5, 1, (m, k))
    sizes[0, :SHORT_BLOCK] = 1  # one block has the largest possible sum
    signs = blocks.signs(rng, (m, k // SHORT_BLOCK)).repeat(SHORT_BLOCK, axis=1)
    return np.asarray(_LARGE * sizes * signs)


# The patterns that are not order-free: the maker of x, and the maker of the weights' blocks.
_INEXACT: dict[str, tuple[Callable[..., Array], Callable[..., Array]]] = {
    FEW_TERMS: (_few_terms, blocks.as_in_a_model),
    MODEL: (activations, blocks.as_in_a_model),
    LARGE_ACTIVATIONS: (_large, blocks.as_in_a_model),
    HUGE_ACTIVATIONS: (_huge, blocks.as_in_a_model),
    SUBNORMAL_SCALES: (_few_terms, partial(blocks.with_scales, low=-24, high=-14)),
    HUGE_SCALES: (_few_terms, partial(blocks.with_scales, low=10, high=16)),
    FAR_SCALES: (_few_terms, partial(blocks.with_scales, low=-70, high=70)),
}


def patterns_for(arithmetic: str, format: str) -> list[str]:
    beyond_range = [] if FORMATS[format].scale_type == EXPONENT else [FAR_SCALES]
    if arithmetic == "float16":
        beyond_range += [EXTREMES, HUGE_SCALES, HUGE_ACTIVATIONS, FAR_SCALES]
    return [name for name in (ORDER_FREE, EXTREMES, *_INEXACT) if name not in beyond_range]


def operands(
    pattern: str, rng: Generator, format: BlockFormat, arithmetic: str, sizes: tuple[int, int, int]
) -> tuple[Array, Array]:
    """x and the weights' bytes, for (rows, K, N), none of which is 0."""
    if pattern not in _INEXACT:
        return order_free.operands(rng, format, arithmetic, sizes, pattern == EXTREMES)
    (m, k, n), (make_x, make_blocks) = sizes, _INEXACT[pattern]
    return make_x(rng, m, k), make_blocks(rng, format, n * k // format.elements).reshape(n, -1)
