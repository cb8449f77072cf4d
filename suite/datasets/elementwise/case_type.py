"""A case of quantized_add or quantized_mul. Its shape is that of a.

The *multiplier* is the larger of the inputs' scales, or for a product both, over the output's.
Where a case names none, it is *fitted*, so that the outputs spread over the codes.
"""

import math
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.random import Generator

from suite.datasets import values, words
from suite.datasets.case import SIBLING_ELEMENTS, Case, Draw
from suite.datasets.integer.cases import middle_code
from suite.datasets.integer.staged import CLAMP_WORD, OUTPUT_DEVIATION
from suite.datasets.products import traits_of_size
from suite.datasets.shapes import checked_shape
from suite.errors import InputError
from suite.reference.elementwise.operands import ADD, output_of, parameters_of
from suite.reference.integer.operands import DOUBLE_ROUNDING, OUTPUT_STAGES
from suite.reference.layer import Tensors
from suite.tensor.info import TensorInfo
from suite.tensor.types import INT16, Array, DType, Shape, code_range

RANDOM, SMALL_STEPS, EVERY_PAIR = "random", "small_steps", "every_pair"
PAIRS_SHAPE = (256, 256)
_SIBLING_SHAPE = (67, 131)  # it has a vector body and a tail


@dataclass(frozen=True, kw_only=True)
class ElementwiseCase(Case):
    WORDS = (
        words.DTYPE,
        words.SHAPE,
        replace(words.SHAPE, field="b_shape", about="the shape of b (b1x37)", prefix="b"),
        words.real("multiplier", "m", "the multiplier"),
        words.real("ratio", "r", "the scale of b over that of a"),
        words.flag("dyadic"),
        words.integer("a_zero_point", "za", "the zero point of a"),
        words.integer("b_zero_point", "zb", "the zero point of b"),
        words.integer("zero_point", "z", "the output's zero point"),
        CLAMP_WORD,
        words.choice("output_stage", "the output stage", OUTPUT_STAGES),
    )
    SIZE_FIELDS = ("shape", "b_shape")

    b_shape: Shape | None = None  # None for the shape of a
    multiplier: float | None = None
    ratio: float | None = None  # None for a drawn one
    dyadic: bool = False  # whether drawn scales are powers of two, so that true ties occur
    a_zero_point: int = 0
    b_zero_point: int = 0
    zero_point: int = 0
    clamp: tuple[int, int] | None = None
    output_stage: str = DOUBLE_ROUNDING

    @property
    def inputs(self) -> Mapping[str, TensorInfo]:
        b_shape = self.shape if self.b_shape is None else self.b_shape
        return {"a": TensorInfo(self.shape, self.dtype), "b": TensorInfo(b_shape, self.dtype)}

    @property
    def outputs(self) -> Mapping[str, TensorInfo]:
        return {"y": output_of(**self.inputs)}

    @property
    def kind(self) -> tuple[object, ...]:
        return *super().kind, self.output_stage, self.b_shape is None

    @property
    def traits(self) -> tuple[str, ...]:
        options = self.dtype.name, f"the {self.output_stage} stage", f"{self.pattern} data"
        return *self._size_traits(), *options, *self._parameter_traits()

    def patterns(self) -> Collection[str]:
        has_room = self.b_shape is None and self.size >= math.prod(PAIRS_SHAPE)
        pairs = [EVERY_PAIR] if has_room and self.dtype != INT16 else []
        return [RANDOM, values.REPEATED, SMALL_STEPS, *pairs]

    def parameters(self) -> dict[str, Any]:
        a_scale, b_scale, scale = self._drawn_scales(self.parameter_generator())
        parameters: dict[str, Any] = {
            "a_scale": a_scale,
            "a_zero_point": self.a_zero_point,
            "b_scale": b_scale,
            "b_zero_point": self.b_zero_point,
            "scale": scale,
            "zero_point": self.zero_point,
        }
        if self.clamp:
            parameters["clamp"] = self.clamp
        if self.output_stage != DOUBLE_ROUNDING:
            parameters["output_stage"] = self.output_stage
        return parameters

    def data(self, draw: Draw, parameters: Mapping[str, Any]) -> Tensors:
        rng = draw.data_generator()
        if self.pattern == EVERY_PAIR:
            pairs = values.filled(rng.permutation(1 << 16).astype(np.uint16), self.shape)
            return {"a": (pairs >> 8).astype(self.dtype), "b": pairs.astype(self.dtype)}
        return {
            name: self._codes(rng, info.shape, parameters[f"{name}_zero_point"])
            for name, info in self.inputs.items()
        }

    def siblings(self) -> Iterator[Case]:
        """Small cases that tell the output stages apart, and that saturate."""
        usual = replace(self, pattern=RANDOM, multiplier=None, ratio=None, dyadic=False)
        if not 1000 < self.size <= SIBLING_ELEMENTS:
            usual = replace(usual, shape=_SIBLING_SHAPE, b_shape=None)
        yield usual
        yield replace(usual, pattern=SMALL_STEPS, multiplier=0.25, dyadic=True)
        yield replace(usual, pattern=SMALL_STEPS, multiplier=5.3)

    def shrunk(self, factor: int) -> Self:
        """A copy whose output is shorter along its longest axis."""
        y_shape = self.outputs["y"].shape
        axis = y_shape.index(max(y_shape)) - len(y_shape)  # from the end, where shapes align

        def shorter(shape: Shape) -> Shape:
            sizes = list(shape)
            if len(sizes) >= -axis:
                sizes[axis] = max(sizes[axis] // factor, 1)
            return tuple(sizes)

        b_shape = None if self.b_shape is None else shorter(self.b_shape)
        return replace(self, shape=shorter(self.shape), b_shape=b_shape)

    def check(self) -> None:
        super().check()
        checked_shape(self.outputs["y"].shape)
        if self.multiplier == 0 or self.ratio == 0:
            raise InputError("the multiplier and the ratio of the scales must be above 0")
        parameters_of(self.layer, self.dtype, self.parameters())

    def _codes(self, rng: Generator, shape: Shape, zero_point: int) -> Array:
        if self.pattern != SMALL_STEPS:
            return values.codes(rng, self.dtype, shape)
        # Steps of every length, most of them short, do not all saturate under a large multiplier.
        count, bits = values.pool_size(shape), 8 * self.dtype.itemsize
        lengths = np.exp2(bits * rng.random(count) ** 2).astype(np.int64)
        codes = zero_point + rng.choice([-1, 1], count) * lengths
        return values.filled(codes.clip(*code_range(self.dtype)).astype(self.dtype), shape)

    @np.errstate(over="ignore")
    def _drawn_scales(self, rng: Generator) -> list[float]:
        octaves = np.array([rng.uniform(-7, -3), rng.uniform(-1.5, 1.5)])
        a_scale, drawn_ratio = np.exp2(octaves.round() if self.dyadic else octaves)
        b_scale = a_scale * np.float32(self.ratio or drawn_ratio)
        a_spread, b_spread = map(self._spread, (self.a_zero_point, self.b_zero_point))
        if self.layer == ADD:
            unit, spread = max(a_scale, b_scale), math.hypot(a_scale * a_spread, b_scale * b_spread)
        else:
            unit, spread = a_scale * b_scale, a_scale * a_spread * b_scale * b_spread
        fitted = spread / (OUTPUT_DEVIATION * codes_per_byte_code(self.dtype))
        if self.multiplier:
            scale = unit / np.float32(self.multiplier)
        else:
            scale = np.exp2(np.log2(fitted).round()) if self.dyadic else fitted
        return [float(np.float32(value)) for value in (a_scale, b_scale, scale)]

    def _spread(self, zero_point: int) -> float:
        """The root mean square of the steps of all codes."""
        low, high = code_range(self.dtype)
        return math.hypot((high - low) / math.sqrt(12), zero_point - middle_code(self.dtype))

    def _size_traits(self) -> Iterator[str]:
        y = self.outputs["y"]
        repeated = {name: info for name, info in self.inputs.items() if info.size < y.size}
        yield "broadcasting" if repeated else "no broadcasting"
        for name, info in repeated.items():
            yield f"a broadcast {name}"
            if info.size == 1:
                yield "an operand of one element"
            elif info.shape[-1] < y.shape[-1]:
                yield "broadcasting along the last axis"
        yield from traits_of_size("the last axis", math.prod(y.shape[-1:]))

    def _parameter_traits(self) -> Iterator[str]:
        yield "a clamp" if self.clamp else "no clamp"
        zero_points = {"a": self.a_zero_point, "b": self.b_zero_point, "y": self.zero_point}
        for name, zero_point in zero_points.items():
            yield f"a zero point of {name} {'other than' if zero_point else 'of'} 0"
        if self.multiplier:
            yield from (f"a multiplier of {m} or more" for m in (1, 16) if self.multiplier >= m)
        if self.ratio and not 1 / 16 < self.ratio < 16:
            yield "scales that lie far apart"


def codes_per_byte_code(dtype: DType) -> int:
    """How many times more codes the type has than a byte."""
    return 256 if dtype == INT16 else 1


def usual_case(
    layer: str, shape: Shape, b_shape: Shape | None, dtype: DType, pattern: str = RANDOM
) -> ElementwiseCase:
    """Its zero points are arbitrary, near the middle."""
    case = ElementwiseCase(layer, shape, dtype, pattern, b_shape=b_shape)
    if dtype == INT16:
        return case
    middle = middle_code(dtype)
    return replace(case, a_zero_point=middle - 11, b_zero_point=middle + 6, zero_point=middle + 4)
