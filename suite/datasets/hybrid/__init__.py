"""The cases of hybrid_fully_connected.

x is [..., K], and the weights are [N, K]. Sizes are arbitrary, and mostly odd. The usual pattern,
"planted", puts each row's extremes at the edges of tiles. covering.py explains `Space`.
In the space, "scale" is the size of the weights' scale, and "scales" is the tensor axis of the
scales: 0 for one scale per output channel, or None for a single scale.
"""

import itertools
from collections.abc import Collection, Iterator
from dataclasses import replace
from random import Random

from suite.datasets import models, products, shapes, values
from suite.datasets.case import CALIBRATED, Case, grouped
from suite.datasets.covering import DATA, EVERY_AXIS, Levels, Space, cases_at
from suite.datasets.family import EXHAUSTIVE, FULL, QUICK, SMOKE, Family, Refusal, refusal_maker
from suite.datasets.files import StoredTensor
from suite.datasets.hybrid.case_type import SUM_PATTERNS, HybridCase
from suite.datasets.products import LONG_K, USERS_ROWS, square_weights
from suite.datasets.rows import ANY_SHAPE_PATTERNS
from suite.datasets.values import ORDINARY_SCALE
from suite.reference.hybrid.operands import MAX_DEPTH
from suite.runs.record import AWKWARD_GROUP, REGULAR_GROUP
from suite.tensor.info import TensorInfo
from suite.tensor.types import FLOAT16, FLOAT32, FLOATS, INT8, DType, Shape

_LAYER = "hybrid_fully_connected"
_LARGEST_SIDE = 16384
_PATTERNS_WITH_TINY_ROWS = ("constant", "magnitudes", "subnormal")


def _case(shape: Shape, n: int, pattern: str = "planted", dtype: DType = FLOAT32) -> HybridCase:
    return HybridCase(_LAYER, shape, dtype, pattern, n, scale=ORDINARY_SCALE, axis=0, bias=True)


def _one_scale_no_bias(case: HybridCase) -> Case:
    return replace(case, axis=None, bias=False)


def _smoke() -> Iterator[Case]:
    yield from (_case((17, 67), 19), _case((1, 1031), 37), _one_scale_no_bias(_case((5, 64), 7)))


def _sizes(levels: Levels, rng: Random) -> HybridCase | None:
    """Skewed sizes (one of M, K and N is extreme) take long, so they skip most patterns."""
    size, pattern = levels["size"], levels[DATA]
    is_worth_it = pattern == "planted" or (size == LONG_K and pattern in SUM_PATTERNS)
    if size in products.SKEWED and not is_worth_it:
        return None
    sizes = products.matrix_sizes(levels, rng)
    return sizes and _case(*sizes)


def _options(base_case: HybridCase, levels: Levels) -> HybridCase | None:
    is_tiny = levels[DATA] in _PATTERNS_WITH_TINY_ROWS or levels["scale"] < ORDINARY_SCALE
    if levels["bias"] and is_tiny:
        return None  # the bias would hide such tiny products
    options = {"dtype": levels["type"], "axis": levels["scales"], "bias": levels["bias"]}
    return replace(base_case, pattern=levels[DATA], scale=levels["scale"], **options)


def _axes_without_effect(case: HybridCase) -> Collection[str]:
    if case.pattern not in ("planted", "random"):  # only ordinary values show a wrong option
        return EVERY_AXIS
    return ("scales",) if case.n == 1 else ()  # one channel has one scale either way


def _quick() -> Iterator[Case]:
    for shape in ((37,), (0, 37), (17, 17)):
        yield _case(shape, 17)
    yield from (_one_scale_no_bias(_case((3, 5), 0)), _case((1, 4099), n=4101))
    yield from (_case((16, 64), 32, dtype=dtype) for dtype in FLOATS)  # K and N both aligned
    # "constant" has rows of zeros. Runtimes skip such a row, and must still add the bias.
    yield from (_case((rows, 67), 19, "constant") for rows in (1, 5, 17, 65))
    yield from (_one_scale_no_bias(_case((2, MAX_DEPTH), 5, pattern)) for pattern in SUM_PATTERNS)


def _full() -> Iterator[Case]:
    depths = MAX_DEPTH - 1, MAX_DEPTH
    for depth, rows, pattern in itertools.product(depths, (1, 33), SUM_PATTERNS):
        yield _one_scale_no_bias(_case((rows, depth), 67, pattern))
    yield _case((2099, 4099), n=67)  # a GPU takes these rows in two passes and part of a third


def _of_shape(shape: Shape) -> Iterator[Case]:
    if shape[-1] > MAX_DEPTH:
        return  # the layer refuses a longer sum
    for dtype in FLOATS:
        case = _case(shape, min(shape[-1], 1024), "random", dtype)
        yield from (case, _one_scale_no_bias(case))
    yield from cases_at(_SPACE, [_case(shape, min(shape[-1], 19))])


def _of_tensor(tensor: StoredTensor) -> Iterator[Case]:
    """A matrix serves as the weights, and its first rows as x."""
    if tensor.dtype in FLOATS and len(tensor.shape) == 2 and tensor.shape[1] <= MAX_DEPTH:
        outputs, depth = tensor.shape
        shape = (min(outputs, USERS_ROWS), depth)
        yield HybridCase(_LAYER, shape, tensor.dtype, CALIBRATED, outputs, axis=0, tensor=tensor)


def _timed(rows: int, weights: Shape, dtype: DType = FLOAT32) -> Case:
    return _case((rows, weights[1]), weights[0], values.REPEATED, dtype)


def _largest(elements: int) -> Shape:
    """The largest square weights that fit into the memory of `elements` floats."""
    side = min(*square_weights(4 * elements), _LARGEST_SIDE)  # a float holds four int8 weights
    return side, side


def _timed_quick(elements: int) -> Iterator[Case]:
    yield from grouped(REGULAR_GROUP, [_timed(1, _largest(elements))])
    for model, rows, weights in (
        (models.MOBILENET, 1, models.MOBILENET_CLASSIFIER),
        (models.RESNET, 8, models.RESNET_CLASSIFIER),
        (models.BERT, 128, models.BERT_WEIGHTS),
        (models.LANGUAGE_7B, 1, models.FEED_FORWARD_7B),
    ):
        yield from grouped(model, [_timed(rows, weights)])


def _timed_full(elements: int) -> Iterator[Case]:
    yield from grouped(REGULAR_GROUP, [_timed(32, _largest(elements))])
    side = _largest(elements)[0]
    yield from grouped(REGULAR_GROUP, (_timed(rows, (side, side)) for rows in (2, 8)))
    ragged = (_timed(rows, (side - 3, side + 5)) for rows in (1, 33))
    yield from grouped(AWKWARD_GROUP, [*ragged, _timed(1, (side, side), FLOAT16)])


_OTHER_PATTERNS = [name for name in ANY_SHAPE_PATTERNS if name != "planted"]
_SPACE = Space(
    {
        **products.MATRIX_AXES,
        DATA: ("planted", *_OTHER_PATTERNS, "ties", *SUM_PATTERNS),  # the first is the default
        "type": FLOATS,
        "scales": (0, None),  # per output channel, or one for all
        "bias": (False, True),
        "scale": (ORDINARY_SCALE, 3.3e-8),  # the second lies below float16's range
    },
    path=("rows", "size"),  # the axes by which a runtime selects its kernel
    size_axes=tuple(products.MATRIX_AXES),
    sizes=_sizes,
    options=_options,
    fixed_by=lambda case: {  # the levels that suit a case on a user's weights
        DATA: ("planted", "ties"),
        "type": (case.dtype,),
        "scales": (case.axis,),
        "bias": (case.bias,),
        "scale": (ORDINARY_SCALE,),
    },
    hidden=_axes_without_effect,
    usual={"type": (FLOAT32,)},  # for runtimes that take no other type
)


def _refusals() -> Iterator[Refusal]:
    refusal = refusal_maker(_LAYER, "HybridFullyConnected")
    x, weights = TensorInfo((2, 3), FLOAT32), TensorInfo((4, 3), INT8, [1, 2, 3, 4], axis=0)
    deep_x = TensorInfo((1, MAX_DEPTH + 1), FLOAT32)
    yield refusal("scalar", "last axis", TensorInfo((), FLOAT32), weights)
    yield refusal("integers", "int8", TensorInfo((2, 3), INT8, 0.5), weights)
    yield refusal("unsigned_weights", "uint8", x, TensorInfo((4, 3), "uint8", 1))
    yield refusal("transposed_weights", "[N, K]", x, TensorInfo((3, 4), INT8, 1))
    yield refusal("flat_weights", "[N, K]", x, TensorInfo((3,), INT8, 1))
    yield refusal("depth_past_the_limit", "131,072", deep_x, TensorInfo(deep_x.shape, INT8, 1))
    yield refusal("no_scale", "scale", x, TensorInfo((4, 3), INT8))
    yield refusal("zero_scale", "scale", x, TensorInfo((4, 3), INT8, 0))
    yield refusal("too_few_scales", "scale", x, TensorInfo((4, 3), INT8, [1, 2, 3], axis=0))
    yield refusal("other_output", "(2, 4)", x, weights, x)
    yield refusal("short_bias", "bias", x, weights, bias=[1.0, 2.0])


_BEYOND_INT32 = _case((1, 32771), n=shapes.BEYOND_INT32 // 32771)
FAMILY = Family(
    {_LAYER: HybridCase},
    validation={SMOKE: _smoke, QUICK: _quick, FULL: _full, EXHAUSTIVE: lambda: [_BEYOND_INT32]},
    sweep=lambda elements: [_timed(rows=1, weights=square_weights(elements))],
    benchmark={QUICK: _timed_quick, FULL: _timed_full},
    of_shape=_of_shape,
    of_tensor=_of_tensor,
    refusals=list(_refusals()),
    spaces={_LAYER: _SPACE},
)
