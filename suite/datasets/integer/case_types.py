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
from suite.datasets.case import NODE, BlindSpot, Draw
from suite.datasets.integer import patterns, staged
from suite.datasets.integer.patterns import CANCELLING, HUGE, RANDOM, TIES, Operand, Pattern
from suite.datasets.integer.staged import SCALE_WORDS, STAGE_WORDS, StagedCase
from suite.datasets.products import N, ProductCase, traits_of_size
from suite.datasets.shapes import checked_shape
from suite.reference.integer import operands
from suite.reference.layer import Call, Tensors
from suite.tensor.info import TensorInfo
from suite.tensor.types import INT8, INT32, Array, DType, Shape, code_range

_WEIGHT_TYPE_WORD = words.element_type("weight_dtype", "the weights' type")
_OPERAND_WORDS = words.DTYPE, _WEIGHT_TYPE_WORD, words.SHAPE, N
_PRODUCT_WORDS = (
    *SCALE_WORDS,
    words.integer("src_zero_point", "zx", "the zero point of x"),
    words.integer("weight_zero_point", "zw", "the weights' zero point"),
    *STAGE_WORDS,
)


@dataclass(frozen=True, kw_only=True)
class WeightedCase(ProductCase, StagedCase):  # its `n` counts the output channels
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
        has_pairs = self.weights_shape[-1] > 1  # terms cancel in pairs of channels
        return [name for name in patterns.PRODUCTS if has_pairs or name != CANCELLING]

    def parameters(self) -> dict[str, Any]:
        parameters = super().parameters() | {"src_zero_point": self.src_zero_point}
        if self.weight_zero_point:
            parameters["weight_zero_point"] = self.weight_zero_point
        return parameters

    def data(self, draw: Draw, parameters: Mapping[str, Any]) -> Tensors:
        x, weights = self._pattern.draw(draw.data_generator(), *self._operands)
        if self.tensor:  # a user's tensor replaces the drawn weights
            weights = self.stored_values(draw)
        if weights.dtype not in operands.BYTES:  # that tensor may hold floats
            scales = values.calibrated(weights, INT8, axis=0)["scale"]
            weights = reference.quantize(weights, scales, axis=0)
        return {"x": x, "weights": weights}

    def sharper(self, last: Call, blind: BlindSpot, draw: Draw) -> Tensors:
        """A new x that reveals the loss of any block of K in the mask `blind.blocks`."""
        x, weights = self._operands
        x = replace(x, zero_point=last.parameters["src_zero_point"])  # a model's node has its own
        codes = patterns.sharper(draw.data_generator(), x, weights, blind.blocks, blind.effort)
        has_users_weights = self.tensor or self.pattern == NODE
        inputs = last.inputs if has_users_weights else self.data(draw, last.parameters)
        return {**inputs, "x": codes}  # a user's weights are kept, and others drawn anew

    def sum_statistics(self) -> tuple[float, float]:
        return self._pattern.sum_statistics(*self._operands)

    def drawn_bias(self, rng: Generator, multipliers: Array) -> Array:
        limit = code_range(INT32)[1] - patterns.largest_sum(*self._operands)  # largest safe bias
        returns_raw_sums = self.output_stage is None
        if self.pattern == HUGE or returns_raw_sums:  # random shifts give biases of any magnitude
            return rng.integers(-limit, limit + 1, self.n) >> rng.integers(0, 24, self.n)
        if self.pattern == TIES:
            return patterns.ties(rng, multipliers, self.unclamped_range, (self.n,))
        mean, spread = self.sum_statistics()
        # This bias cancels the sums' mean, so that outputs centre on the zero point.
        return np.asarray(rng.normal(-mean, spread / 4, self.n).clip(-limit, limit))

    def _option_traits(self) -> Iterator[str]:
        yield from (f"x of {self.dtype.name}", f"weights of {self.weight_dtype.name}")
        yield f"a zero point of x {'other than' if self.src_zero_point else 'of'} 0"
        yield f"a weight zero point {'other than' if self.weight_zero_point else 'of'} 0"
        yield from super()._option_traits()

    @property
    def _pattern(self) -> Pattern:
        return patterns.PRODUCTS.get(self.pattern, patterns.PRODUCTS[RANDOM])

    @property
    def _operands(self) -> tuple[Operand, Operand]:
        return (
            Operand(self.shape, self.dtype, self.src_zero_point),
            Operand(self.weights_shape, self.weight_dtype, self.weight_zero_point),
        )


@dataclass(frozen=True, kw_only=True)
class FullyConnectedCase(WeightedCase):
    WORDS = (*_OPERAND_WORDS, *_PRODUCT_WORDS)

    @property
    def weights_shape(self) -> Shape:
        return self.n, self.k

    @property
    def outputs(self) -> Mapping[str, TensorInfo]:
        return {"y": operands.fully_connected_of(**self.inputs, output_stage=self.output_stage)}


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
    def window(self) -> operands.Window:
        return operands.window_of(self.stride, self.padding, self.dilation, self.groups)

    @property
    def weights_shape(self) -> Shape:
        return self.n, *self.kernel, self.k // self.window.groups

    @property
    def outputs(self) -> Mapping[str, TensorInfo]:
        x, weights = self.inputs["x"], self.inputs["weights"]
        return {"y": operands.convolution_of(x, weights, self.window, self.output_stage)}

    @property
    def kind(self) -> tuple[object, ...]:
        is_grouped = self.groups > 1
        return *super().kind, is_grouped, is_grouped and self.groups == self.k

    @property
    def series(self) -> str:
        """The name shared by cases that differ only in their count of images."""
        return self._spelled(shape="x".join(["N", *map(str, self.shape[1:])]))

    def size_traits(self) -> Iterator[str]:
        yield "a {}x{} kernel".format(*self.kernel)
        if self.kernel[0] != self.kernel[1]:
            yield "a kernel that is not square"
        is_depthwise = 1 < self.groups == self.k
        if is_depthwise:
            yield "depthwise weights"
        else:
            yield "groups" if self.groups > 1 else "no groups"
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
        return super().parameters() | self.window.arguments

    def shrunk(self, factor: int) -> Self:
        """A copy with fewer images, and if that is not enough, fewer rows."""
        batch, height, *rest = self.shape
        window_height = (self.kernel[0] - 1) * self.dilation[0] + 1
        rows_in_all = height * batch // factor
        rows = min(max(rows_in_all, window_height), height)
        return replace(self, shape=(max(batch // factor, 1), rows, *rest))

    def check(self) -> None:
        super().check()
        checked_shape(self.outputs["y"].shape)

    def changed(self, changes: Mapping[str, Any]) -> Self:
        is_depthwise = self.groups > 1 and self.groups == self.shape[-1]
        if is_depthwise:  # it stays depthwise, and keeps its depth multiplier
            channels, depth_multiplier = changes.get("shape", self.shape)[-1], self.n // self.groups
            changes = {**changes, "groups": channels, "n": depth_multiplier * channels}
        return super().changed(changes)


@dataclass(frozen=True, kw_only=True)
class RescaleCase(StagedCase):
    WORDS = (words.DTYPE, words.OUT_DTYPE, words.SHAPE, *SCALE_WORDS, *STAGE_WORDS)

    out_dtype: DType

    @property
    def outputs(self) -> Mapping[str, TensorInfo]:
        return {"y": operands.rescaled_of(self.inputs["sums"], self.out_dtype)}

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
            multipliers = staged.multipliers_in(parameters)
            on_ties = patterns.ties(rng, multipliers, self.unclamped_range, self.shape)
            sums_with_bias = patterns.moved_off_ties(rng, on_ties)  # half of them stay on a tie
        elif self.pattern == HUGE:
            sums_with_bias = values.codes(rng, INT32, self.shape).astype(np.int64)
        else:
            _, deviation = self.sum_statistics()
            pool = (values.normal_pool(rng, self.shape) * deviation).clip(-(2**30), 2**30)
            return {"sums": values.filled(pool.astype(INT32), self.shape)}
        return {"sums": patterns.as_int32(sums_with_bias - parameters.get("bias", 0))}

    def sum_statistics(self) -> tuple[float, float]:
        """The sums' mean, and a deviation that spreads the outputs well and stays within int32."""
        multiplier = float(np.float32(self.multiplier or 2**-11))  # the default is arbitrary
        return 0, min(staged.OUTPUT_DEVIATION / multiplier, 2**28)

    def drawn_bias(self, rng: Generator, multipliers: Array) -> Array:
        channels, (_, deviation) = self.channels, self.sum_statistics()
        # For these patterns `self.data()` subtracts the bias from the sums that it wants, so any
        # bias will do. A random shift varies the bias's limit from 2^7 to 2^30.
        if self.pattern in (TIES, HUGE):
            return rng.integers(-(2**30), 2**30, channels) >> rng.integers(0, 24, channels)
        return rng.uniform(-1, 1, channels) * deviation
