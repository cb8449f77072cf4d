"""A case of matmul_blocks. Its shape is that of x. Its scales follow from its id and pattern."""

import math
from collections.abc import Collection, Iterator, Mapping
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

import numpy as np
from numpy.random import Generator

from suite.datasets import values, words
from suite.datasets.blocks import activations
from suite.datasets.case import NODE, USUAL_DRAWS, BlindSpot, Case, Coarser, Draw
from suite.datasets.matmul import patterns
from suite.datasets.matmul.blocks import signs
from suite.datasets.matmul.patterns import (
    EXTREMES,
    FEW_TERMS,
    HUGE_ACTIVATIONS,
    HUGE_SCALES,
    MODEL,
    ORDER_FREE,
    SUBNORMAL_SCALES,
)
from suite.datasets.products import N, ProductCase
from suite.reference.blocks.functions import weights_in
from suite.reference.blocks.operands import (
    ARITHMETICS,
    LAYER,
    blocks_shape_of,
    default_zero_point,
    product_of,
)
from suite.reference.layer import BLOCK_TERMS, Call, Tensors
from suite.tensor.info import TensorInfo
from suite.tensor.types import (
    BFLOAT16,
    FLOAT16,
    FLOAT32,
    FLOATS,
    UINT4,
    Array,
    DType,
    Shape,
    bit_width,
    code_range,
)

# What a case has in the place of the middle code, which is the zero point by default.
ZERO_POINTS, ONE_ZERO_POINT, FLOAT_ZERO_POINTS, OFFSETS = ZERO_FORMS = (
    "zero_points",
    "one_zero_point",
    "float_zero_points",
    "offsets",
)
# The weights' rows repeat, so that a large case is quick to make and to check. It is a prime.
_PERIOD = 251
_EXACT_PATTERNS = ORDER_FREE, EXTREMES
# By pattern, the range of log2 of a row's scales. Other patterns have a language model's.
_OCTAVES = {SUBNORMAL_SCALES: (-18, -15), HUGE_SCALES: (10, 20)}
_DEVIATION = 0.02  # of a language model's weights
# With more terms in a row than this, one lost term could hide within the error bound.
_MOST_VISIBLE_TERMS = {"float32": 512, "int8": 12, "int8_rows": 12, "float16": 12, "bfloat16": 4}
_SIBLING_ROWS, _SIBLING_SIDE = 65, 512


@dataclass(frozen=True)
class BlocksCase(ProductCase):
    WORDS = (
        words.DTYPE,
        words.element_type("code_dtype", "the codes' type"),
        words.SHAPE,
        N,
        words.integer("block_size", "block", "the block size"),
        words.flag("half_scales"),
        words.choice("zero_form", "the form of the zero points", ZERO_FORMS),
        words.flag("bias"),
        words.choice("arithmetic", "an arithmetic", ARITHMETICS),
    )

    _: KW_ONLY
    code_dtype: DType
    block_size: int
    half_scales: bool = False  # whether the scales and their like are float16
    zero_form: str = ""
    bias: bool = False
    arithmetic: str = "float32"

    @property
    def inputs(self) -> Mapping[str, TensorInfo]:
        codes = TensorInfo((self.n, self.k), self.code_dtype)
        return {"x": TensorInfo(self.shape, self.dtype), "codes": codes}

    @property
    def outputs(self) -> Mapping[str, TensorInfo]:
        return {"y": product_of(**self.inputs)}

    @property
    def kind(self) -> tuple[object, ...]:
        weights = self.code_dtype, self.half_scales, self.zero_form
        return *super().kind, *weights, self.arithmetic, self.m == 1

    @property
    def traits(self) -> tuple[str, ...]:
        return (
            *self.size_traits(),
            f"x of {self.dtype.name}",
            f"codes of {self.code_dtype.name}",
            f"blocks of {self.block_size}",
            "a short last block" if self.k % self.block_size else "whole blocks",
            self.zero_form.replace("_", " ") or "no zero points",
            "a bias" if self.bias else "no bias",
            f"{self.arithmetic} arithmetic",
            f"{self.pattern} data",
        )

    @property
    def draws(self) -> int:
        """A second draw reveals stale state. To save time, inexact data get only one."""
        return USUAL_DRAWS if self.pattern in (ORDER_FREE, NODE) else 1

    @property
    def codes_in_words(self) -> str:
        return f"{self.code_dtype.name}, blocks of {self.block_size}"

    def patterns(self) -> Collection[str]:
        usual = [ORDER_FREE, MODEL, FEW_TERMS, SUBNORMAL_SCALES]
        if self.arithmetic == "float16":
            return usual
        if self.dtype == FLOAT16:
            return [*usual, EXTREMES]
        return [*usual, EXTREMES, HUGE_ACTIVATIONS, *([] if self.half_scales else [HUGE_SCALES])]

    def check(self) -> None:
        super().check()
        blocks_shape_of(self.inputs["codes"], self.block_size)  # raises for a wrong block size

    def parameters(self) -> dict[str, Any]:
        rows = np.arange(self.n) % _PERIOD
        drawn = self._parameters_of_a_period(self.parameter_generator())
        parameters = {
            name: value[rows] if np.ndim(value) else value for name, value in drawn.items()
        }
        parameters["block_size"] = self.block_size
        if self.arithmetic != "float32":  # the default
            parameters["arithmetic"] = self.arithmetic
        return parameters

    def data(self, draw: Draw, parameters: Mapping[str, Any]) -> Tensors:
        rng = draw.data_generator()
        codes = self._codes_of_a_period(rng)
        if not (self.m and codes.size):
            x = np.zeros(self.shape)
        elif self.pattern in _EXACT_PATTERNS:
            weights = weights_in({**_of_a_period(parameters), "codes": codes})
            if self.pattern == EXTREMES:
                x = activations.extremes(rng, self.m, weights)
            else:
                x = activations.order_free(rng, self.m, weights, is_stepped=draw.number == 1)
        else:
            x = self.inexact_x(rng, self.pattern)
        x = values.narrowed(x, self.dtype).reshape(self.shape)
        return {"x": x, "codes": codes[np.arange(self.n) % _PERIOD]}

    def inexact_x(self, rng: Generator, pattern: str) -> Array:
        if pattern == MODEL:
            return patterns.activations(rng, self.m, self.k)
        every_block = np.ones(math.ceil(self.k / BLOCK_TERMS), bool)
        x = activations.few_terms(rng, self.m, self.k, every_block, most_terms=3)
        return x * 2.0**19 if pattern == HUGE_ACTIVATIONS else x  # its int8 step still fits float16

    def sharper(self, last: Call, blind: BlindSpot, draw: Draw) -> Tensors:
        """An x with few terms in the blocks whose loss would pass, and fewer after each try."""
        most_terms = min(
            _MOST_VISIBLE_TERMS[name] for name in blind.arithmetics or [self.arithmetic]
        )
        wanted = blind.blocks if blind.blocks.any() else np.ones_like(blind.blocks)
        count = max(most_terms >> blind.effort, 1)
        x = activations.few_terms(draw.data_generator(), self.m, self.k, wanted, count)
        return {**last.inputs, "x": values.narrowed(x, self.dtype).reshape(self.shape)}

    def expected(self, call: Call) -> Tensors:
        inputs = {**call.inputs, "codes": call.inputs["codes"][:_PERIOD]}
        y = super().expected(Call(inputs, _of_a_period(call.parameters)))["y"]
        return {"y": y.take(np.arange(self.n) % _PERIOD, axis=-1)}

    def siblings(self) -> Iterator[Case]:
        small = self._small_case()
        yield from (small, replace(small, pattern=FEW_TERMS), replace(small, n=small.n + 64))

    def coarser(self, failed: Tensors, seed: int) -> Iterator[Coarser]:
        """Each other arithmetic, with data that is exact in it, and data that makes it tight."""
        own = {} if self.arithmetic == "float32" else {"arithmetic": self.arithmetic}
        for arithmetic in ("float16", "bfloat16", "int8"):
            if arithmetic != self.arithmetic:
                exact = replace(self._small_case(), arithmetic=arithmetic)
                calls = (
                    exact.call(seed),
                    exact.call(seed, 1),
                    replace(exact, pattern=FEW_TERMS).call(seed),
                )
                yield Coarser(arithmetic, [_asking_for(own, call) for call in calls])

    def _small_case(self) -> "BlocksCase":
        """The smaller sizes keep their remainders, and so the tails that a kernel must handle."""
        k, n = (min(size, _SIBLING_SIDE + size % _SIBLING_SIDE) for size in (self.k, self.n))
        rows = (min(size, _SIBLING_ROWS) for size in self.shape[:-1])
        return replace(self, shape=(*rows, k), n=n, pattern=ORDER_FREE)

    def _codes_of_a_period(self, rng: Generator) -> Array:
        shape, (low, high) = (min(self.n, _PERIOD), self.k), code_range(self.code_dtype)
        if self.pattern == EXTREMES:  # rows of the highest code, of the lowest, and of both
            codes = np.resize(
                [[high] * self.k, [low] * self.k, rng.choice([low, high], self.k)], shape
            )
        else:
            codes = rng.integers(low, high + 1, shape)
        return np.asarray(codes, self.code_dtype)

    def _scale_factors(self, rng: Generator, shape: Shape) -> Array:
        """Each block's scale, in units of its row's least."""
        is_exact = self.pattern in _EXACT_PATTERNS
        sizes = np.exp2(rng.integers(0, 2, shape) if is_exact else rng.uniform(0, 1, shape))
        if self.arithmetic == "int8_rows":  # LiteRT's scales are positive, and have 8 digits
            return np.asarray(sizes.astype(BFLOAT16), np.float64)
        is_used = rng.random(shape) > 1 / 64  # a block of zeros gets a scale of 0
        return np.asarray(sizes * signs(rng, shape) * is_used)

    def _parameters_of_a_period(self, rng: Generator) -> dict[str, Any]:
        shape = min(self.n, _PERIOD), math.ceil(self.k / self.block_size)
        is_exact, (low, high) = self.pattern in _EXACT_PATTERNS, code_range(self.code_dtype)
        usual_octave = round(math.log2(_DEVIATION)) + 2 - bit_width(self.code_dtype)
        octaves = _OCTAVES.get(self.pattern, (usual_octave - 2, usual_octave + 1))
        units = 2.0 ** rng.integers(*octaves, (shape[0], 1))  # one for each row

        def multiples(largest: int, shape: Shape) -> Array:
            """Numbers up to ±`largest`, which are whole for exact data."""
            numbers = rng.uniform(-largest, largest, shape)
            return np.rint(numbers) if is_exact else numbers

        floats = {"scale": units * self._scale_factors(rng, shape)}
        others: dict[str, Any] = {}
        if self.zero_form == ZERO_POINTS:
            others["zero_point"] = rng.integers(low, high + 1, shape).astype(self.code_dtype)
        elif self.zero_form == ONE_ZERO_POINT:
            others["zero_point"] = low + 1
        elif self.zero_form == FLOAT_ZERO_POINTS:
            middle = default_zero_point(self.code_dtype)
            floats["zero_point"] = middle + multiples(high - low, shape) / 2
        elif self.zero_form == OFFSETS:
            floats["offset"] = units * multiples(high - low, shape)
        if self.bias:
            floats["bias"] = units[:, 0] * multiples(2 * (high - low), shape[:1])
        dtype = FLOAT16 if self.half_scales else FLOAT32
        return {name: value.astype(dtype) for name, value in floats.items()} | others


def forms_in(parameters: Mapping[str, Any]) -> dict[str, Any]:
    """The fields of a case whose parameters have the types of these, from a model's node."""
    fields = {"half_scales": parameters["scale"].dtype == FLOAT16, "bias": "bias" in parameters}
    if "zero_point" not in parameters:
        return fields
    are_floats = parameters["zero_point"].dtype in FLOATS
    return fields | {"zero_form": FLOAT_ZERO_POINTS if are_floats else ZERO_POINTS}


def _of_a_period(parameters: Mapping[str, Any]) -> dict[str, Any]:
    return {
        name: value[:_PERIOD] if np.ndim(value) else value for name, value in parameters.items()
    }


def _asking_for(arithmetic: Mapping[str, str], call: Call) -> Call:
    parameters = {name: value for name, value in call.parameters.items() if name != "arithmetic"}
    return replace(call, parameters={**parameters, **arithmetic})


def product(shape: Shape, n: int, block_size: int = 32, **options: Any) -> BlocksCase:
    """Unless `options` say otherwise: float32 times uint4, on order-free data."""
    case = BlocksCase(LAYER, shape, FLOAT32, ORDER_FREE, n, code_dtype=UINT4, block_size=block_size)
    return replace(case, **options)
