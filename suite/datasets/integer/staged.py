"""What the cases of all integer layers share: a bias, and an output stage with its scales."""

import abc
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.random import Generator

from suite.datasets import words
from suite.datasets.case import SIBLING_ELEMENTS, Case, Coarser
from suite.datasets.integer import patterns
from suite.datasets.integer.patterns import EXTREMES, HUGE, RANDOM, TIES
from suite.errors import InputError
from suite.reference.integer.functions import parameters_of
from suite.reference.integer.operands import DOUBLE_ROUNDING, OUTPUT_STAGES
from suite.reference.layer import Call, Tensors
from suite.tensor.info import TensorInfo
from suite.tensor.types import Array, code_range

FULLY_CONNECTED, CONVOLUTION, RESCALE = "quantized_fully_connected", "quantized_conv2d", "rescale"
# How the three scales make up the multiplier. By default they are drawn, and it is inexact.
DYADIC = "dyadic"  # powers of two that give it exactly, so that true ties occur
BELOW = "below"  # just below it, so that its 31-bit form rounds up to a power of two
_SUMS = "sums"  # the word for no output stage
# A fitted multiplier gives outputs about this standard deviation, in codes.
OUTPUT_SPREAD = 48
_SMALLEST_MULTIPLIER = 2.0**-100
_FEW_OUTPUTS = 16
# The channels' scales lie up to 2^14 apart, as they do in a model with dead channels.
SPREAD, _SPREAD_OCTAVES = "spread", 14

SCALE_WORDS = (
    words.real("multiplier", "m", "the multiplier"),
    words.choice("scales", "how the scales give the multiplier", (DYADIC, BELOW, SPREAD)),
    words.integer("axis", "axis", "a scale for each output channel"),
)
STAGE_WORDS = (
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


@dataclass(frozen=True, kw_only=True)
class StagedCase(Case):
    """The base of the integer layers' cases. It draws the scales and the bias."""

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
        """The range of a rescaled sum, before the zero point, that the clamp leaves alone."""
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
        """Small cases that tell the output stages apart, and that reach the extreme sums."""
        usual = self._small()
        yield usual
        yield replace(usual, pattern=HUGE if self.layer == RESCALE else EXTREMES)
        if self.output_stage:
            yield replace(usual, pattern=TIES, multiplier=0.25, scales=DYADIC)
            yield replace(usual, pattern=TIES, multiplier=3e-7)  # sums beyond 2^24
            yield replace(usual, pattern=HUGE, multiplier=200)  # products far beyond int32

    def coarser(self, failed: Tensors, seed: int) -> Iterator[Coarser]:
        """Tests whether the implementation dequantizes and computes in floats.

        With scales that are powers of two, floats are exact until a sum outgrows their digits.
        """
        if not self.output_stage:
            return
        usual = self._small()
        ties = replace(usual, pattern=TIES)
        telling = usual, ties, replace(ties, multiplier=0.25, scales=DYADIC)
        calls = [case.call(seed, draw) for case in telling for draw in range(case.draws)]
        multiplier = 2.0 ** round(math.log2(OUTPUT_SPREAD / math.hypot(*usual.sums())))
        spoilt = replace(usual, multiplier=min(4 * multiplier, 128), scales=DYADIC, clamp=None)
        yield Coarser("float32", calls)
        yield Coarser("float16", calls, [_tamed(spoilt.call(seed, draw)) for draw in range(8)])

    def parameters(self) -> dict[str, Any]:
        rng = self.parameter_generator()
        parameters = self._drawn_scales(rng) | {"zero_point": self.zero_point}
        if self.bias:
            multipliers = np.broadcast_to(multipliers_in(parameters), self.channels)
            bias = self.drawn_bias(rng, multipliers)
            if self.scales == SPREAD:  # a bias large enough to show a tiny multiplier in the output
                lift = rng.uniform(-1, 1, self.channels) * OUTPUT_SPREAD / multipliers
                bias = bias + lift.clip(-(2**29), 2**29)
            parameters["bias"] = patterns.as_int32(bias)
        if self.clamp:
            parameters["clamp"] = self.clamp
        if self.output_stage != DOUBLE_ROUNDING:
            parameters["output_stage"] = self.output_stage
        return parameters

    def check(self) -> None:
        super().check()
        if self.axis not in (None, 0):
            raise InputError(f"axis{self.axis}: the weights' scales lie along axis0")
        if self.multiplier is not None and not self.multiplier >= _SMALLEST_MULTIPLIER:
            raise InputError("the multiplier must be 2^-100 or more, so that its scales are normal")
        has_scales = self.multiplier or self.scales or self.axis is not None
        if has_scales and not self.output_stage:
            raise InputError(f"the word {_SUMS} leaves out the output stage, and so the scales")
        one_channel = (TensorInfo((1,), info.dtype) for info in self.inputs.values())
        parameters_of(replace(self, axis=None, bias=False).parameters(), *one_channel)

    def _small(self) -> Self:
        """This case on random data, shrunk if it is large."""
        case = replace(self, pattern=RANDOM, multiplier=None, scales="", tensor=None)
        while case.size > SIBLING_ELEMENTS and (smaller := case.shrunk(2)).size < case.size:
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
        multiplier = self.multiplier or 2**-10  # a fitted one has none of these traits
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
        fitted = OUTPUT_SPREAD / math.hypot(spread, 0 if self.bias else mean)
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
            # Their product falls by 2^-46, which 31 bits cannot hold.
            src_scale, weight_scale = src_scale * (1 + 2.0**-23), weight_scale * (1 - 2.0**-23)
        with np.errstate(over="ignore"):
            weight_scale = weight_scale.astype(np.float32)
        return {
            "src_scale": float(np.float32(src_scale)),
            "weight_scale": weight_scale if weight_scale.ndim else float(weight_scale),
            "scale": float(np.float32(scale)),
        }


def _tamed(call: Call) -> Call:
    """The call with its codes kept near their zero points, so that no integer step overflows."""
    inputs = dict(call.inputs)
    for name, key in (("x", "src_zero_point"), ("weights", "weight_zero_point")):
        if name in inputs:
            (low, high), zero = code_range(inputs[name].dtype), call.parameters.get(key, 0)
            inputs[name] = inputs[name].clip(max(zero - 40, low + 1), min(zero + 40, high - 1))
    return replace(call, inputs=inputs)


def multipliers_in(parameters: Mapping[str, Any]) -> Array:
    return np.asarray(
        np.float64(parameters["weight_scale"]) * parameters["src_scale"] / parameters["scale"]
    )
