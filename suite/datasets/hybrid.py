"""Cases of hybrid_fully_connected. A case's shape is that of x."""

import itertools
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from random import Random
from typing import Any

import numpy as np
from numpy.random import Generator

from suite import reference
from suite.datasets import models, products, shapes, values, words
from suite.datasets.calibration import calibrated
from suite.datasets.case import CALIBRATED, BlindSpot, Case, Draw, grouped
from suite.datasets.covering import DATA, EVERY_AXIS, Levels, Space, cases_at
from suite.datasets.family import EXHAUSTIVE, FULL, QUICK, SMOKE, Family, Refusal
from suite.datasets.files import StoredTensor
from suite.datasets.products import DEEP, N, ProductCase
from suite.datasets.rows import AIMED_PATTERNS, patterns_for, rows_for
from suite.errors import InputError
from suite.reference.hybrid.operands import MAX_DEPTH, product_of
from suite.reference.layer import Call, Tensors
from suite.runs.record import AWKWARD_GROUP, REGULAR_GROUP
from suite.tensor.info import TensorInfo
from suite.tensor.parameters import quantization_of
from suite.tensor.types import FLOAT16, FLOAT32, FLOATS, INT8, Array, DType, Shape

_LAYER = "hybrid_fully_connected"
_LARGEST_SIDE = 16384
_SIBLING_ELEMENTS = 1 << 19
_USERS_ROWS = 8
_USUAL_SCALE = 0.012345678
_TINY_PATTERNS = ("constant", "magnitudes", "subnormal")  # a bias would swallow their products


@dataclass(frozen=True)
class HybridCase(ProductCase):
    WORDS = (
        words.DTYPE,
        words.SHAPE,
        N,
        words.real("scale", "s", "the weights' scale"),
        words.integer("axis", "axis", "a scale for each output"),
        words.flag("bias"),
    )

    scale: float | None = None
    axis: int | None = None  # 0, where each output has its own scale
    bias: bool = False

    @property
    def inputs(self) -> Mapping[str, TensorInfo]:
        return {
            "x": TensorInfo(self.shape, self.dtype),
            "weights": TensorInfo((self.n, self.k), INT8),
        }

    @property
    def outputs(self) -> Mapping[str, TensorInfo]:
        return {"y": product_of(**self.inputs)}

    @property
    def kind(self) -> tuple[object, ...]:
        return *super().kind, self.axis is None

    @property
    def traits(self) -> tuple[str, ...]:
        scales = "one scale" if self.axis is None else "a scale for each channel"
        options = f"x of {self.dtype.name}", scales, "a bias" if self.bias else "no bias"
        return *self.size_traits(), *options, f"{self.pattern} data"

    def patterns(self) -> Collection[str]:
        return [*patterns_for(self.dtype), *_SUMS]

    def parameters(self) -> dict[str, Any]:
        if self.tensor:
            return {"weight_scale": calibrated(self.tensor.load(), INT8, axis=0)["scale"]}
        rng = self.parameter_generator()
        parameters: dict[str, Any] = {"weight_scale": float(np.float32(self.scale))}
        if self.axis is not None:
            parameters["weight_scale"] *= np.exp2(rng.uniform(-3, 3, self.n)).astype(np.float32)
        if self.bias:
            parameters["bias"] = rng.standard_normal(self.n, np.float32)
        return parameters

    def data(self, draw: Draw, parameters: Mapping[str, Any]) -> Tensors:
        rng = draw.data_generator()
        if self.tensor:
            matrix = self.stored_values(draw)
            x, weights = (
                matrix[: self.m],
                reference.quantize(matrix, parameters["weight_scale"], axis=0),
            )
        elif self.pattern in _SUMS:
            codes, weights = _SUMS[self.pattern](rng, self.m, self.k, self.n)
            # Whole steps leave no code in doubt, so that the rules forgive nothing in the sums.
            x = values.narrowed(codes * 2.0 ** rng.integers(-9, -3, (self.m, 1)), self.dtype)
        else:
            x = rows_for(self.pattern, draw, self.m, self.k, self.dtype)
            weights = values.codes(rng, INT8, (self.n, self.k))
        return {"x": x.reshape(self.shape), "weights": weights}

    def sharper(self, last: Call, blind: BlindSpot, draw: Draw) -> Tensors:
        x = values.narrowed(values.normal(draw.data_generator(), self.shape), self.dtype)
        return {**last.inputs, "x": x}

    def siblings(self) -> Iterator[Case]:
        if self.scale and self.size <= _SIBLING_ELEMENTS:
            yield from (replace(self, pattern=name) for name in ("random", *_SUMS))

    def check(self) -> None:
        super().check()
        quantization_of(TensorInfo((), INT8, self.scale))
        if self.axis not in (None, 0):
            raise InputError(f"axis{self.axis}: the weights' scales lie along axis0")
        if self.axis == 0 and not 2.0**-145 <= (self.scale or 0) < 2.0**123:
            raise InputError("the outputs' scales lie around this one, and would leave float32")


def _case(shape: Shape, n: int, pattern: str = "planted", dtype: DType = FLOAT32) -> HybridCase:
    return HybridCase(_LAYER, shape, dtype, pattern, n, scale=_USUAL_SCALE, axis=0, bias=True)


def _bare(case: HybridCase) -> Case:
    return replace(case, axis=None, bias=False)


def _smoke() -> Iterator[Case]:
    yield from (_case((17, 67), 19), _case((1, 1031), 37), _bare(_case((5, 64), 7)))


def _sizes(levels: Levels, rng: Random) -> HybridCase | None:
    """Skewed sizes take long, and have nothing to do with a row's values."""
    size, pattern = levels["size"], levels[DATA]
    if size in products.SKEWED and pattern not in ("planted", *(_SUMS if size == DEEP else ())):
        return None
    sizes = products.matrix_sizes(levels, rng)
    return sizes and _case(*sizes)


def _options(form: HybridCase, levels: Levels) -> HybridCase | None:
    if levels["bias"] and (levels[DATA] in _TINY_PATTERNS or levels["scale"] < _USUAL_SCALE):
        return None
    options = {"dtype": levels["type"], "axis": levels["scales"], "bias": levels["bias"]}
    return replace(form, pattern=levels[DATA], scale=levels["scale"], **options)


def _hidden(case: HybridCase) -> Collection[str]:
    if case.pattern not in ("planted", "random"):
        return EVERY_AXIS
    return ("scales",) if case.n == 1 else ()


def _quick() -> Iterator[Case]:
    for shape in ((37,), (0, 37), (17, 17)):
        yield _case(shape, 17)
    yield from (_bare(_case((3, 5), 0)), _case((1, 4099), 4101))
    # Runtimes skip a row of zeros, and must still add the bias.
    yield from (_case((rows, 67), 19, "constant") for rows in (1, 5, 17, 65))
    yield from (_bare(_case((2, MAX_DEPTH), 5, pattern)) for pattern in _SUMS)


def _full() -> Iterator[Case]:
    for depth, rows, pattern in itertools.product((MAX_DEPTH - 1, MAX_DEPTH), (1, 33), _SUMS):
        yield _bare(_case((rows, depth), 67, pattern))
    yield _case((2099, 4099), 67)  # two bands of rows on a GPU, and part of a third


def _of_shape(shape: Shape) -> Iterator[Case]:
    if shape[-1] > MAX_DEPTH:
        return
    for dtype in FLOATS:
        timed = _case(shape, min(shape[-1], 1024), "random", dtype)
        yield from (timed, _bare(timed))
    yield from cases_at(_SPACE, [_case(shape, min(shape[-1], 19))])


def _around_tensor(case: Case) -> Iterator[Case]:
    """The weights and their scales fix all but the rows of x, which come from the weights too."""
    assert isinstance(case, HybridCase)
    for counts in products.ROW_COUNTS.values():
        yield replace(case, shape=(min(counts[0], case.n), case.k))


def _of_tensor(tensor: StoredTensor) -> Iterator[Case]:
    """A matrix serves as the weights, and its first rows as x."""
    if tensor.dtype in FLOATS and len(tensor.shape) == 2 and tensor.shape[1] <= MAX_DEPTH:
        outputs, depth = tensor.shape
        shape = (min(outputs, _USERS_ROWS), depth)
        yield HybridCase(_LAYER, shape, tensor.dtype, CALIBRATED, outputs, axis=0, tensor=tensor)


def _timed(rows: int, weights: Shape, dtype: DType = FLOAT32) -> Case:
    return _case((rows, weights[1]), weights[0], values.REPEATED, dtype)


def _square(count: int) -> Shape:
    """Of `count` weights, or half as deep as it is high."""
    depth = 1 << (count.bit_length() - 1) // 2
    return count // depth, depth


def _largest(count: int) -> Shape:
    """Weights fit wherever `count` floats do."""
    return (min(_square(4 * count)[1], _LARGEST_SIDE),) * 2


def _timed_quick(count: int) -> Iterator[Case]:
    yield from grouped(REGULAR_GROUP, [_timed(1, _largest(count))])
    for model, rows, weights in (
        (models.MOBILENET, 1, models.MOBILENET_CLASSIFIER),
        (models.RESNET, 8, models.RESNET_CLASSIFIER),
        (models.BERT, 128, models.BERT_WEIGHTS),
        (models.LANGUAGE_7B, 1, models.FEED_FORWARD_7B),
    ):
        yield from grouped(model, [_timed(rows, weights)])


def _timed_full(count: int) -> Iterator[Case]:
    yield from grouped(REGULAR_GROUP, [_timed(32, _largest(count))])
    side = _largest(count)[0]
    yield from grouped(REGULAR_GROUP, (_timed(rows, (side, side)) for rows in (2, 8)))
    ragged = (_timed(rows, (side - 3, side + 5)) for rows in (1, 33))
    yield from grouped(AWKWARD_GROUP, [*ragged, _timed(1, (side, side), FLOAT16)])


def _extremes(rng: Generator, rows: int, depth: int, outputs: int) -> tuple[Array, Array]:
    """The largest products, all of one sign in some sums and of either in others."""
    signs = rng.choice(np.array([-1, 1], np.int8), depth)
    codes = np.resize(
        np.stack([np.full(depth, 127), signs * 127, np.full(depth, -127)]), (rows, depth)
    )
    kinds = [np.full(depth, -128), np.where(signs > 0, 127, -128), np.full(depth, 127)]
    return codes, np.resize(np.stack(kinds).astype(np.int8), (outputs, depth))


def _cancelling(rng: Generator, rows: int, depth: int, outputs: int) -> tuple[Array, Array]:
    """The first half of a sum climbs past what float32 counts exactly; the second undoes it."""
    half = depth // 2
    codes = rng.integers(100, 128, (rows, depth), np.int8)
    weights = rng.integers(100, 128, (outputs, depth), np.int8)
    order = rng.permutation(half)
    codes[:, half : 2 * half], weights[:, half : 2 * half] = codes[:, order], -weights[:, order]
    codes[:, -1] = 127
    return codes, weights


# Each gives codes and weights.
_SUMS = {"extremes": _extremes, "cancelling": _cancelling}
_SPACE = Space(
    {
        **products.MATRIX_AXES,
        DATA: ("planted", *(name for name in AIMED_PATTERNS if name != "planted"), "ties", *_SUMS),
        "type": FLOATS,
        "scales": (0, None),  # the axis along which they lie
        "bias": (False, True),
        "scale": (_USUAL_SCALE, 3.3e-8),  # the second lies below float16's range
    },
    path=("rows", "size"),
    size_axes=tuple(products.MATRIX_AXES),
    sizes=_sizes,
    options=_options,
    hidden=_hidden,
    usual={"type": (FLOAT32,)},
)


def _refusals() -> Iterator[Refusal]:
    def refusal(name: str, word: str, *infos: TensorInfo, **options: object) -> Refusal:
        return Refusal(_LAYER, name, "HybridFullyConnected", infos, word, options)

    x, weights = TensorInfo((2, 3), FLOAT32), TensorInfo((4, 3), INT8, [1, 2, 3, 4], axis=0)
    deep = (1, MAX_DEPTH + 1)
    yield refusal("scalar", "last axis", TensorInfo((), FLOAT32), weights)
    yield refusal("integers", "int8", TensorInfo((2, 3), INT8, 0.5), weights)
    yield refusal("unsigned_weights", "uint8", x, TensorInfo((4, 3), "uint8", 1))
    yield refusal("transposed_weights", "[N, K]", x, TensorInfo((3, 4), INT8, 1))
    yield refusal("flat_weights", "[N, K]", x, TensorInfo((3,), INT8, 1))
    yield refusal(
        "depth_past_the_limit", "131,072", TensorInfo(deep, FLOAT32), TensorInfo(deep, INT8, 1)
    )
    yield refusal("no_scale", "scale", x, TensorInfo((4, 3), INT8))
    yield refusal("zero_scale", "scale", x, TensorInfo((4, 3), INT8, 0))
    yield refusal("too_few_scales", "scale", x, TensorInfo((4, 3), INT8, [1, 2, 3], axis=0))
    yield refusal("other_output", "(2, 4)", x, weights, x)
    yield refusal("short_bias", "bias", x, weights, bias=[1.0, 2.0])


FAMILY = Family(
    {_LAYER: HybridCase},
    validation={
        SMOKE: _smoke,
        QUICK: _quick,
        FULL: _full,
        EXHAUSTIVE: lambda: [_case((1, 32771), shapes.BEYOND_INT32 // 32771)],
    },
    sweep=lambda count: [_timed(1, _square(count))],
    benchmark={QUICK: _timed_quick, FULL: _timed_full},
    of_shape=_of_shape,
    of_tensor=_of_tensor,
    refusals=list(_refusals()),
    spaces={_LAYER: _SPACE},
    around_tensor=_around_tensor,
)
