"""What a case of each integer layer consists of. A case's shape is that of its first input."""

import abc
import math
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.random import Generator

from suite import reference
from suite.datasets import values, words
from suite.datasets.calibration import calibrated
from suite.datasets.case import NODE, BlindSpot, Case, Coarser, Draw
from suite.datasets.integer import patterns
from suite.datasets.integer.patterns import CANCELLING, EXTREMES, HUGE, RANDOM, TIES, Codes, Pattern
from suite.datasets.products import N, ProductCase, traits_of_size
from suite.datasets.shapes import checked_shape
from suite.errors import InputError
from suite.reference.integer.functions import parameters_of
from suite.reference.integer.operands import (
    BYTES,
    DOUBLE_ROUNDING,
    OUTPUT_STAGES,
    Window,
    convolution_of,
    fully_connected_of,
    rescaled_of,
    window_of,
)
from suite.reference.layer import Call, Tensors
from suite.tensor.info import TensorInfo
from suite.tensor.types import INT8, INT32, Array, DType, Shape, code_range

FULLY_CONNECTED, CONVOLUTION, RESCALE = "quantized_fully_connected", "quantized_conv2d", "rescale"
# How the three scales make up the multiplier. By default they are drawn, and it is inexact.
DYADIC = "dyadic"  # exactly, so that there are true ties
BELOW = "below"  # 2^-46 less, which rounds up to the next power of two in 31 bits
_SUMS = "sums"  # the word for no output stage
# A fitted multiplier gives outputs about this standard deviation, in codes.
_OUTPUT_SPREAD = 48
_SMALLEST_MULTIPLIER = 2.0**-100
_FEW_OUTPUTS = 16
SPREAD, _SPREAD_OCTAVES = "spread", 14  # a model's dead channels have such small scales
_SIBLING_ELEMENTS = 1 << 19

_SCALE_WORDS = (
    words.real("multiplier", "m", "the multiplier"),
    words.choice("scales", "how the scales give the multiplier", (DYADIC, BELOW, SPREAD)),
    words.integer("axis", "axis", "a scale for each output channel"),
)
_STAGE_WORDS = (
    words.integer("zero_point", "z", "the output's zero point"),
    words.flag("bias"),
    words.Word(
        "clamp",
        "the lowest and highest code (clamp-3to90)",
        r"clamp-?\d{1,3}to-?\d{1,3}",
        lambda text: tuple(map(int, text.removeprefix("clamp").split("to"))),
        lambda ends: f"clamp{ends[0]}to{ends[1]}",
    ),
    words.Word(
        "output_stage",
        f"the output stage ({', '.join(OUTPUT_STAGES)}, or {_SUMS} for none)",
        "|".join([*OUTPUT_STAGES, _SUMS]),
        lambda text: None if text == _SUMS else text,
        lambda stage: stage or _SUMS,
    ),
)
_OPERAND_WORDS = (
    words.DTYPE,
    words.element_type("weight_dtype", "the weights' type"),
    words.SHAPE,
    N,
)
_PRODUCT_WORDS = (
    *_SCALE_WORDS,
    words.integer("src_zero_point", "zx", "the zero point of x"),
    words.integer("weight_zero_point", "zw", "the weights' zero point"),
    *_STAGE_WORDS,
)


@dataclass(frozen=True, kw_only=True)
class StagedCase(Case):
    """What the three layers share: the bias, and the output stage with its parameters."""

    multiplier: float | None = None  # the largest channel's; None fits it to the sums
    scales: str = ""
    axis: int | None = None  # 0, where each output channel has its own scale
    zero_point: int = 0
    bias: bool = False
    clamp: tuple[int, int] | None = None
    output_stage: str | None = DOUBLE_ROUNDING

    @abc.abstractmethod
    def sums(self) -> tuple[float, float]:
        """The mean of a sum without the bias, and about how far sums lie from it."""

    @abc.abstractmethod
    def drawn_bias(self, rng: Generator, multipliers: Array) -> Array: ...

    @abc.abstractmethod
    def size_traits(self) -> Iterator[str]: ...

    @property
    def channels(self) -> int:
        return self.outputs["y"].shape[-1]

    @property
    def results(self) -> tuple[int, int]:
        """The least and greatest rounded product that is not clamped."""
        low, high = self.clamp or code_range(self.outputs["y"].dtype)
        return low - self.zero_point, high - self.zero_point

    @property
    def kind(self) -> tuple[object, ...]:
        return *super().kind, self.output_stage, self.axis is None

    @property
    def traits(self) -> tuple[str, ...]:
        return *self.size_traits(), *self._option_traits()

    @property
    def draws(self) -> int:
        """A few outputs need more draws to meet every code, and both ends of a clamp."""
        has_few_outputs = self.pattern == RANDOM and 0 < self.outputs["y"].size < _FEW_OUTPUTS
        return _FEW_OUTPUTS if has_few_outputs else super().draws

    def siblings(self) -> Iterator["StagedCase"]:
        """They tell every stage from the others, from either multiplier, and try the ends."""
        usual = self._small()
        yield usual
        yield replace(usual, pattern=HUGE if self.layer == RESCALE else EXTREMES)
        if self.output_stage:
            yield replace(usual, pattern=TIES, multiplier=0.25, scales=DYADIC)
            yield replace(usual, pattern=TIES, multiplier=3e-7)  # sums beyond 2^24
            yield replace(usual, pattern=HUGE, multiplier=200)  # products far beyond int32

    def coarser(self, failed: Tensors, seed: int) -> Iterator[Coarser]:
        """With powers of two for scales, floats lose nothing until a sum outgrows their digits."""
        if not self.output_stage:
            return
        usual = self._small()
        ties = replace(usual, pattern=TIES)
        telling = usual, ties, replace(ties, multiplier=0.25, scales=DYADIC)
        calls = [case.call(seed, draw) for case in telling for draw in range(case.draws)]
        multiplier = 2.0 ** round(math.log2(_OUTPUT_SPREAD / math.hypot(*usual.sums())))
        spoilt = replace(usual, multiplier=min(4 * multiplier, 128), scales=DYADIC, clamp=None)
        yield Coarser("float32", calls)
        yield Coarser("float16", calls, [_tamed(spoilt.call(seed, draw)) for draw in range(8)])

    def parameters(self) -> dict[str, Any]:
        rng = self.parameter_generator()
        given = self._drawn_scales(rng) | {"zero_point": self.zero_point}
        if self.bias:
            multipliers = np.broadcast_to(multipliers_in(given), self.channels)
            bias = self.drawn_bias(rng, multipliers)
            if self.scales == SPREAD:  # so that a small multiplier shows too
                lift = rng.uniform(-1, 1, self.channels) * _OUTPUT_SPREAD / multipliers
                bias = bias + lift.clip(-(2**29), 2**29)
            given["bias"] = patterns.as_int32(bias)
        if self.clamp:
            given["clamp"] = self.clamp
        if self.output_stage != DOUBLE_ROUNDING:
            given["output_stage"] = self.output_stage
        return given

    def check(self) -> None:
        super().check()
        if self.axis not in (None, 0):
            raise InputError(f"axis{self.axis}: the weights' scales lie along axis0")
        if self.multiplier is not None and not self.multiplier >= _SMALLEST_MULTIPLIER:
            raise InputError("the multiplier must be 2^-100 or more, so that its scales are normal")
        has_scales = self.multiplier or self.scales or self.axis is not None
        if has_scales and not self.output_stage:
            raise InputError(f"the word {_SUMS} leaves out the output stage, and so the scales")
        one_channel = (TensorInfo((1,), each.dtype) for each in self.inputs.values())
        parameters_of(replace(self, axis=None, bias=False).parameters(), *one_channel)

    def _small(self) -> Self:
        """On ordinary data, and on the same path unless that would take long."""
        case = replace(self, pattern=RANDOM, multiplier=None, scales="", tensor=None)
        while case.size > _SIBLING_ELEMENTS and (smaller := case.shrunk(2)).size < case.size:
            case = smaller
        return case

    def _option_traits(self) -> Iterator[str]:
        yield f"{self.pattern} data"
        yield "a bias" if self.bias else "no bias"
        yield f"the {self.output_stage} stage" if self.output_stage else "no output stage"
        if not self.output_stage:
            return
        yield "one scale" if self.axis is None else "a scale for each channel"
        yield "a clamp" if self.clamp else "no clamp"
        yield f"an output zero point {'other than' if self.zero_point else 'of'} 0"
        multiplier = self.multiplier or 2**-10
        yield from (f"a multiplier of {least} or more" for least in (1, 16) if multiplier >= least)
        yield from (f"a multiplier below 2^-{bits}" for bits in (20, 30) if multiplier < 2**-bits)
        if self.scales == SPREAD:
            yield "scales that lie far apart"
        if self.scales == BELOW:
            yield "a multiplier just below a power of two"

    def _drawn_scales(self, rng: Generator) -> dict[str, Any]:
        if not self.output_stage:
            return dict.fromkeys(("src_scale", "weight_scale", "scale"), 1.0)
        mean, spread = self.sums()
        fitted = _OUTPUT_SPREAD / math.hypot(spread, 0 if self.bias else mean)
        multiplier = float(np.float32(self.multiplier or fitted))  # as the id spells it
        is_dyadic = self.scales in (DYADIC, BELOW)
        src_scale, scale = (0.5, 0.125) if is_dyadic else np.exp2(rng.uniform(-7, -2, 2))
        weight_scale = np.asarray(multiplier * scale / src_scale)
        if self.axis is not None:
            lowered = rng.uniform(
                -_SPREAD_OCTAVES if self.scales == SPREAD else -2, 0, self.channels
            )
            weight_scale = weight_scale * np.exp2(lowered.round() if is_dyadic else lowered)
        if self.scales == BELOW:
            src_scale, weight_scale = src_scale * (1 + 2.0**-23), weight_scale * (1 - 2.0**-23)
        with np.errstate(over="ignore"):
            weight_scale = weight_scale.astype(np.float32)
        return {
            "src_scale": float(np.float32(src_scale)),
            "weight_scale": weight_scale if weight_scale.ndim else float(weight_scale),
            "scale": float(np.float32(scale)),
        }


@dataclass(frozen=True, kw_only=True)
class WeightedCase(ProductCase, StagedCase):
    """`n` counts the output channels."""

    weight_dtype: DType
    src_zero_point: int = 0
    weight_zero_point: int = 0

    @property
    @abc.abstractmethod
    def weights_shape(self) -> Shape: ...

    @property
    def inputs(self) -> Mapping[str, TensorInfo]:
        return {
            "x": TensorInfo(self.shape, self.dtype),
            "weights": TensorInfo(self.weights_shape, self.weight_dtype),
        }

    @property
    def kind(self) -> tuple[object, ...]:
        return *super().kind, self.weight_dtype, bool(self.weight_zero_point)

    def patterns(self) -> Collection[str]:
        has_pairs = self.weights_shape[-1] > 1
        return [each for each in patterns.PRODUCTS if has_pairs or each != CANCELLING]

    def parameters(self) -> dict[str, Any]:
        given = super().parameters() | {"src_zero_point": self.src_zero_point}
        if self.weight_zero_point:
            given["weight_zero_point"] = self.weight_zero_point
        return given

    def data(self, draw: Draw, parameters: Mapping[str, Any]) -> Tensors:
        x, weights = self._pattern.draw(draw.data_generator(), *self._operands)
        if self.tensor:
            weights = self.stored_values(draw)
        if weights.dtype not in BYTES:
            weights = reference.quantize(
                weights, calibrated(weights, INT8, axis=0)["scale"], axis=0
            )
        return {"x": x, "weights": weights}

    def sharper(self, last: Call, blind: BlindSpot, draw: Draw) -> Tensors:
        x, weights = self._operands
        x = replace(x, zero_point=last.parameters["src_zero_point"])  # a node's own
        codes = patterns.sharper(draw.data_generator(), x, weights, blind.blocks, blind.effort)
        is_stored = self.tensor or self.pattern == NODE
        return {**(last.inputs if is_stored else self.data(draw, last.parameters)), "x": codes}

    def sums(self) -> tuple[float, float]:
        return self._pattern.sums(*self._operands)

    def drawn_bias(self, rng: Generator, multipliers: Array) -> Array:
        room = code_range(INT32)[1] - patterns.largest_sum(*self._operands)
        if self.pattern == HUGE or not self.output_stage:
            return rng.integers(-room, room + 1, self.n) >> rng.integers(0, 24, self.n)
        if self.pattern == TIES:
            return patterns.ties(rng, multipliers, self.results, (self.n,))
        mean, spread = self.sums()
        return np.asarray(rng.normal(-mean, spread / 4, self.n).clip(-room, room))

    def _option_traits(self) -> Iterator[str]:
        yield from (f"x of {self.dtype.name}", f"weights of {self.weight_dtype.name}")
        yield f"a zero point of x {'other than' if self.src_zero_point else 'of'} 0"
        yield f"a weight zero point {'other than' if self.weight_zero_point else 'of'} 0"
        yield from super()._option_traits()

    @property
    def _pattern(self) -> Pattern:
        return patterns.PRODUCTS.get(self.pattern, patterns.PRODUCTS[RANDOM])

    @property
    def _operands(self) -> tuple[Codes, Codes]:
        return (
            Codes(self.shape, self.dtype, self.src_zero_point),
            Codes(self.weights_shape, self.weight_dtype, self.weight_zero_point),
        )


@dataclass(frozen=True, kw_only=True)
class FullyConnectedCase(WeightedCase):
    WORDS = (*_OPERAND_WORDS, *_PRODUCT_WORDS)

    @property
    def weights_shape(self) -> Shape:
        return self.n, self.k

    @property
    def outputs(self) -> Mapping[str, TensorInfo]:
        return {"y": fully_connected_of(**self.inputs, output_stage=self.output_stage)}


@dataclass(frozen=True, kw_only=True)
class ConvolutionCase(WeightedCase):
    WORDS = (
        *_OPERAND_WORDS,
        words.sizes("kernel", "k", "the kernel's height and width", 2),
        words.sizes("stride", "stride", "the strides", 2),
        words.sizes("padding", "pad", "the padding at the top, bottom, left and right", 4),
        words.sizes("dilation", "dilation", "the dilations", 2),
        words.integer("groups", "groups", "the groups"),
        *_PRODUCT_WORDS,
    )
    SIZE_FIELDS = ("shape", "n", "kernel", "stride", "padding", "dilation", "groups")

    kernel: Shape
    stride: Shape = (1, 1)
    padding: Shape = (0, 0, 0, 0)
    dilation: Shape = (1, 1)
    groups: int = 1

    @property
    def window(self) -> Window:
        return window_of(self.stride, self.padding, self.dilation, self.groups)

    @property
    def weights_shape(self) -> Shape:
        return self.n, *self.kernel, self.k // self.window.groups

    @property
    def outputs(self) -> Mapping[str, TensorInfo]:
        x, weights = self.inputs.values()
        return {"y": convolution_of(x, weights, self.window, self.output_stage)}

    @property
    def kind(self) -> tuple[object, ...]:
        is_grouped = self.groups > 1
        return *super().kind, is_grouped, is_grouped and self.groups == self.k

    @property
    def series(self) -> str:
        """In a series the batch grows."""
        return self._spelled(shape="x".join(["N", *map(str, self.shape[1:])]))

    def size_traits(self) -> Iterator[str]:
        yield "a {}x{} kernel".format(*self.kernel)
        if self.kernel[0] != self.kernel[1]:
            yield "a kernel that is not square"
        is_depthwise = 1 < self.groups == self.k
        yield "depthwise weights" if is_depthwise else "groups" if self.groups > 1 else "no groups"
        if is_depthwise and self.n > self.k:
            yield "a depth multiplier"
        for name, steps in (("stride", self.stride), ("dilation", self.dilation)):
            yield f"a {name} {'above' if max(steps) > 1 else 'of'} 1"
            if steps[0] != steps[1]:
                yield f"unequal {name}s"
        top, bottom, left, right = self.padding
        yield "padding" if any(self.padding) else "no padding"
        if bool(top + bottom) != bool(left + right):
            yield f"padding of the {'height' if top + bottom else 'width'} alone"
        if (top, left) != (bottom, right):
            yield "uneven padding"
        if 1 in self.shape[1:3]:
            yield "an image of one row or column"
        yield "a batch" if self.shape[0] > 1 else "no batch"
        yield from traits_of_size("input channels", self.k)
        yield from traits_of_size("output channels", self.n)

    def parameters(self) -> dict[str, Any]:
        usual = vars(Window())
        window = {name: value for name, value in vars(self.window).items() if value != usual[name]}
        return super().parameters() | window

    def shrunk(self, factor: int) -> Self:
        """Fewer images, and then fewer rows."""
        batch, height, *rest = self.shape
        span = (self.kernel[0] - 1) * self.dilation[0] + 1
        rows = min(max(height * batch // factor, span), height)
        return replace(self, shape=(max(batch // factor, 1), rows, *rest))

    def check(self) -> None:
        super().check()
        checked_shape(self.outputs["y"].shape)

    def changed(self, changes: Mapping[str, Any]) -> Self:
        if self.shape[-1] == self.groups > 1:
            # A depthwise convolution stays one, with the same outputs for each channel.
            channels = changes.get("shape", self.shape)[-1]
            changes = {**changes, "groups": channels, "n": self.n // self.groups * channels}
        return super().changed(changes)


@dataclass(frozen=True, kw_only=True)
class RescaleCase(StagedCase):
    WORDS = (
        words.DTYPE,
        words.element_type("out_dtype", "the output's type"),
        words.SHAPE,
        *_SCALE_WORDS,
        *_STAGE_WORDS,
    )

    out_dtype: DType

    @property
    def outputs(self) -> Mapping[str, TensorInfo]:
        return {"y": rescaled_of(self.inputs["sums"], self.out_dtype)}

    @property
    def kind(self) -> tuple[object, ...]:
        return *super().kind, self.out_dtype

    def size_traits(self) -> Iterator[str]:
        yield "one row" if math.prod(self.shape[:-1]) == 1 else "2 rows or more"
        yield from traits_of_size("channels", self.shape[-1])
        yield f"an output of {self.out_dtype.name}"

    def patterns(self) -> Collection[str]:
        return RANDOM, values.REPEATED, TIES, HUGE

    def parameters(self) -> dict[str, Any]:
        return super().parameters() | {"dtype": self.out_dtype.name}

    def data(self, draw: Draw, parameters: Mapping[str, Any]) -> Tensors:
        rng = draw.data_generator()
        if self.pattern == TIES:
            on_ties = patterns.ties(rng, multipliers_in(parameters), self.results, self.shape)
            biased = patterns.beside(rng, on_ties)
        elif self.pattern == HUGE:
            biased = values.codes(rng, INT32, self.shape).astype(np.int64)
        else:
            pool = (values.normal_pool(rng, self.shape) * self.sums()[1]).clip(-(2**30), 2**30)
            return {"sums": values.filled(pool.astype(INT32), self.shape)}
        return {"sums": patterns.as_int32(biased - parameters.get("bias", 0))}

    def sums(self) -> tuple[float, float]:
        return 0, min(_OUTPUT_SPREAD / float(np.float32(self.multiplier or 2**-11)), 2**28)

    def drawn_bias(self, rng: Generator, multipliers: Array) -> Array:
        if self.pattern in (TIES, HUGE):  # their sums make up for it
            return rng.integers(-(2**30), 2**30, self.channels) >> rng.integers(
                0, 24, self.channels
            )
        return rng.uniform(-1, 1, self.channels) * self.sums()[1]


def _tamed(call: Call) -> Call:
    """With codes near their zero points, on which no integer step wraps or saturates."""
    inputs = dict(call.inputs)
    for name, key in (("x", "src_zero_point"), ("weights", "weight_zero_point")):
        if name in inputs:
            (low, high), zero = code_range(inputs[name].dtype), call.parameters.get(key, 0)
            inputs[name] = inputs[name].clip(max(zero - 40, low + 1), min(zero + 40, high - 1))
    return replace(call, inputs=inputs)


def multipliers_in(given: Mapping[str, Any]) -> Array:
    return np.asarray(np.float64(given["weight_scale"]) * given["src_scale"] / given["scale"])
