"""What the cases of all integer layers share: a bias, and an output stage with its scales.

The *multiplier* is x's scale times the weights' scale, divided by the output's. Where a case names
none, it is *fitted* to the sums, so that the outputs spread over the codes.
"""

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
from suite.reference.mistakes import MOST_PRODUCTS
from suite.tensor.info import TensorInfo
from suite.tensor.types import Array, code_range

FULLY_CONNECTED, CONVOLUTION, RESCALE = "quantized_fully_connected", "quantized_conv2d", "rescale"
# Values of `StagedCase.scales`. By default the scales are random, and the multiplier inexact.
DYADIC = "dyadic"  # the scales give the multiplier exactly, so that true ties occur
JUST_BELOW = "below"  # the scales give slightly less than the multiplier, until rounded to 31 bits
_SUMS = "sums"  # the word for no output stage
OUTPUT_DEVIATION = 48  # the outputs' standard deviation, in codes, under a fitted multiplier
_SMALLEST_MULTIPLIER = 2.0**-100
_FEW_OUTPUTS, _DRAWS_FOR_FEW_OUTPUTS = 16, 16  # few outputs need more draws to meet many codes
# A third value of `scales`: channels' scales lie up to 2^14 apart, as in a model's dead channels.
FAR_APART, _FAR_APART_OCTAVES = "spread", 14

SCALE_WORDS = (
    words.real("multiplier", "m", "the multiplier"),
    words.choice("scales", "how the scales give the multiplier", (DYADIC, JUST_BELOW, FAR_APART)),
    words.integer("axis", "axis", "a scale for each output channel"),
)
CLAMP_WORD = words.Word(
    "clamp",
    "the lowest and highest code (clamp-3to90)",
    r"clamp-?\d{1,5}to-?\d{1,5}",
    lambda text: tuple(map(int, text.removeprefix("clamp").split("to"))),
    lambda ends: f"clamp{ends[0]}to{ends[1]}",
)
STAGE_WORDS = (
    words.integer("zero_point", "z", "the output's zero point"),
    words.flag("bias"),
    CLAMP_WORD,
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
    multiplier: float | None = None  # an upper bound for all channels; None for a fitted one
    scales: str = ""  # DYADIC, JUST_BELOW or FAR_APART; empty for random scales
    axis: int | None = None  # 0, where each output channel has its own scale
    zero_point: int = 0
    bias: bool = False
    clamp: tuple[int, int] | None = None
    output_stage: str | None = DOUBLE_ROUNDING

    @abc.abstractmethod
    def sum_statistics(self) -> tuple[float, float]:
        """The mean of a sum without the bias, and about how far sums lie from it."""

    @abc.abstractmethod
    def drawn_bias(self, rng: Generator, multipliers: Array) -> Array: ...

    @abc.abstractmethod
    def size_traits(self) -> Iterator[str]: ...

    @property
    def channels(self) -> int:
        return self.outputs["y"].shape[-1]

    @property
    def unclamped_range(self) -> tuple[int, int]:
        """The lowest and highest output that the clamp lets through, less the zero point."""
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
        has_few_outputs = self.pattern == RANDOM and 0 < self.outputs["y"].size < _FEW_OUTPUTS
        return _DRAWS_FOR_FEW_OUTPUTS if has_few_outputs else super().draws

    def siblings(self) -> Iterator["StagedCase"]:
        """Small cases that tell the output stages apart, and that reach the extreme sums."""
        usual = self._small_random_case()
        yield usual
        yield replace(usual, pattern=HUGE if self.layer == RESCALE else EXTREMES)
        if self.output_stage:
            yield replace(usual, pattern=TIES, multiplier=0.25, scales=DYADIC)
            yield replace(usual, pattern=TIES, multiplier=3e-7)  # sums beyond 2^24
            yield replace(usual, pattern=HUGE, multiplier=200)  # products far beyond int32

    def coarser(self, failed: Tensors, seed: int) -> Iterator[Coarser]:
        """Calls that tell whether the implementation computes in float32 or float16 instead.

        An arithmetic is diagnosed if all `calls_to_pass` pass by its rules, and one of the
        `calls_to_fail`, if there are any, fails by the declared rules.
        """
        if not self.output_stage:
            return
        usual = self._small_random_case()
        ties = replace(usual, pattern=TIES)
        passing_cases = usual, ties, replace(ties, multiplier=0.25, scales=DYADIC)
        calls = [case.call(seed, draw) for case in passing_cases for draw in range(case.draws)]
        yield Coarser("float32", calls_to_pass=calls)
        # With small codes and scales that are powers of two, float32 is exact but float16 is not.
        typical_sum = math.hypot(*usual.sum_statistics())  # the root mean square
        fitted = 2.0 ** round(math.log2(OUTPUT_DEVIATION / typical_sum))
        # `_near_zero_points` shrinks sums about 4 times. A stage takes no power of two above 128.
        exact = replace(usual, multiplier=min(4 * fitted, 128), scales=DYADIC, clamp=None)
        exact_in_float32 = [_near_zero_points(exact.call(seed, draw)) for draw in range(8)]
        yield Coarser("float16", calls_to_pass=calls, calls_to_fail=exact_in_float32)

    def parameters(self) -> dict[str, Any]:
        rng = self.parameter_generator()
        parameters = self._drawn_scales(rng) | {"zero_point": self.zero_point}
        if self.bias:
            multipliers = np.broadcast_to(multipliers_in(parameters), self.channels)
            bias = self.drawn_bias(rng, multipliers)
            if self.scales == FAR_APART:  # under a tiny multiplier, only a large bias shows
                output_shifts = rng.uniform(-1, 1, self.channels) * OUTPUT_DEVIATION  # in codes
                sum_shifts = output_shifts / multipliers
                bias = bias + sum_shifts.clip(-(2**29), 2**29)  # leaves room for the sums in int32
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
        id_names_scales = self.multiplier or self.scales or self.axis is not None
        if id_names_scales and not self.output_stage:
            raise InputError(f"the word {_SUMS} leaves out the output stage, and so the scales")
        # The reference refuses invalid parameters. One channel's are enough, and quick to draw.
        one_channel = (TensorInfo((1,), info.dtype) for info in self.inputs.values())
        parameters_of(replace(self, axis=None, bias=False).parameters(), *one_channel)

    def _small_random_case(self) -> Self:
        case = replace(self, pattern=RANDOM, multiplier=None, scales="", tensor=None)
        while not case._is_small and (smaller := case.shrunk(2)) != case:
            case = smaller
        return case

    @property
    def _is_small(self) -> bool:
        weights = self.inputs.get("weights")
        products = self.outputs["y"].size * math.prod(weights.shape[1:]) if weights else 0
        return self.size <= SIBLING_ELEMENTS and products <= MOST_PRODUCTS

    def _option_traits(self) -> Iterator[str]:
        yield f"{self.pattern} data"
        yield "a bias" if self.bias else "no bias"
        yield f"the {self.output_stage} stage" if self.output_stage else "no output stage"
        if not self.output_stage:
            return
        yield "one scale" if self.axis is None else "a scale for each channel"
        yield "a clamp" if self.clamp else "no clamp"
        yield f"an output zero point {'other than' if self.zero_point else 'of'} 0"
        if m := self.multiplier:
            yield from (f"a multiplier of {least} or more" for least in (1, 16) if m >= least)
            yield from (f"a multiplier below 2^-{bits}" for bits in (20, 30) if m < 2**-bits)
        if self.scales == FAR_APART:
            yield "scales that lie far apart"
        if self.scales == JUST_BELOW:
            yield "a multiplier just below a power of two"

    def _drawn_scales(self, rng: Generator) -> dict[str, Any]:
        if not self.output_stage:
            return dict.fromkeys(("src_scale", "weight_scale", "scale"), 1.0)
        mean, spread = self.sum_statistics()
        remaining_mean = 0 if self.bias else mean  # a bias is drawn to cancel the sums' mean
        fitted = OUTPUT_DEVIATION / math.hypot(spread, remaining_mean)
        multiplier = float(np.float32(self.multiplier or fitted))
        is_dyadic = self.scales in (DYADIC, JUST_BELOW)  # whether scales are powers of two
        src_scale, out_scale = (0.5, 0.125) if is_dyadic else np.exp2(rng.uniform(-7, -2, 2))
        weight_scale = np.asarray(multiplier * out_scale / src_scale)
        if self.axis is not None:  # each channel gets its own scale, some octaves lower
            most_octaves = _FAR_APART_OCTAVES if self.scales == FAR_APART else 2
            octaves = rng.uniform(-most_octaves, 0, self.channels)
            weight_scale = weight_scale * np.exp2(octaves.round() if is_dyadic else octaves)
        if self.scales == JUST_BELOW:
            # The two factors multiply to 1 - 2^-46, which a 31-bit multiplier rounds up to 1.
            src_scale, weight_scale = src_scale * (1 + 2.0**-23), weight_scale * (1 - 2.0**-23)
        with np.errstate(over="ignore"):
            weight_scale = weight_scale.astype(np.float32)
        return {
            "src_scale": float(np.float32(src_scale)),
            "weight_scale": weight_scale if weight_scale.ndim else float(weight_scale),
            "scale": float(np.float32(out_scale)),
        }


def _near_zero_points(call: Call) -> Call:
    """Clips codes to near their zero points and off the type's ends, to rule out overflow bugs."""
    inputs = dict(call.inputs)
    for name, key in (("x", "src_zero_point"), ("weights", "weight_zero_point")):
        if name in inputs:
            (low, high), zero = code_range(inputs[name].dtype), call.parameters.get(key, 0)
            span = 40  # arbitrary
            inputs[name] = inputs[name].clip(max(zero - span, low + 1), min(zero + span, high - 1))
    return replace(call, inputs=inputs)


def multipliers_in(parameters: Mapping[str, Any]) -> Array:
    return np.asarray(
        np.float64(parameters["weight_scale"]) * parameters["src_scale"] / parameters["scale"]
    )
