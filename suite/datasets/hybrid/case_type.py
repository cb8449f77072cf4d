"""A case of hybrid_fully_connected, and its data. The case's shape is that of x."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.random import Generator

from suite import reference
from suite.datasets import values, words
from suite.datasets.case import SIBLING_ELEMENTS, BlindSpot, Case, Draw
from suite.datasets.products import N, ProductCase
from suite.datasets.rows import patterns_for, rows_for
from suite.errors import InputError
from suite.reference.hybrid.operands import product_of
from suite.reference.layer import Call, Tensors
from suite.reference.mistakes import MOST_PRODUCTS
from suite.tensor.info import TensorInfo
from suite.tensor.parameters import quantization_of
from suite.tensor.types import INT8, Array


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
        return [*patterns_for(self.dtype), *SUM_PATTERNS]

    def parameters(self) -> dict[str, Any]:
        if self.tensor:
            return {"weight_scale": values.calibrated(self.tensor.load(), INT8, axis=0)["scale"]}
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
            x = np.resize(matrix[: self.m], self.shape)  # realistic values of the right K
            weights = reference.quantize(matrix, parameters["weight_scale"], axis=0)
        elif self.pattern in SUM_PATTERNS:
            codes, weights = SUM_PATTERNS[self.pattern](rng, self.m, self.k, self.n)
            # x quantizes to exactly these codes, whatever power of two scales a row.
            x = values.narrowed(codes * 2.0 ** rng.integers(-9, -3, (self.m, 1)), self.dtype)
        else:
            x = rows_for(self.pattern, draw, self.m, self.k, self.dtype)
            weights = values.codes(rng, INT8, (self.n, self.k))
        return {"x": x.reshape(self.shape), "weights": weights}

    def sharper(self, last: Call, blind: BlindSpot, draw: Draw) -> Tensors:
        """A further draw that reveals a lost term: its normal x has no peak to hide one."""
        x = values.narrowed(values.normal(draw.data_generator(), self.shape), self.dtype)
        return {**last.inputs, "x": x}

    def siblings(self) -> Iterator[Case]:
        is_small = self.size <= SIBLING_ELEMENTS and self.m * self.n * self.k <= MOST_PRODUCTS
        if self.scale and is_small:  # `scale` is None for a user's tensor
            yield from (replace(self, pattern=name) for name in ("random", *SUM_PATTERNS))

    def check(self) -> None:
        super().check()
        quantization_of(TensorInfo((), INT8, self.scale))  # raises for an invalid scale
        if self.axis not in (None, 0):
            raise InputError(f"axis{self.axis}: the weights' scales lie along axis0")
        # Each output's weights get 2^-3 to 2^3 times this scale, which must stay within float32.
        if self.axis == 0 and not 2.0**-145 <= (self.scale or 0) < 2.0**123:
            raise InputError("the outputs' scales lie around this one, and would leave float32")


def _extremes(rng: Generator, rows: int, depth: int, outputs: int) -> tuple[Array, Array]:
    """The largest products, all of one sign in some sums and of either in others."""
    signs = rng.choice(np.array([-1, 1], np.int8), depth)
    x_rows = [np.full(depth, 127), signs * 127, np.full(depth, -127)]
    weight_rows = [np.full(depth, -128), np.where(signs > 0, 127, -128), np.full(depth, 127)]
    codes = np.resize(np.stack(x_rows), (rows, depth))  # repeats the three rows
    return codes, np.resize(np.stack(weight_rows).astype(np.int8), (outputs, depth))


def _cancelling(rng: Generator, rows: int, depth: int, outputs: int) -> tuple[Array, Array]:
    """The first half of a sum exceeds 2^24, where float32 rounds; the second half undoes it."""
    half = depth // 2
    codes = rng.integers(100, 128, (rows, depth), np.int8)
    weights = rng.integers(100, 128, (outputs, depth), np.int8)
    order = rng.permutation(half)
    codes[:, half : 2 * half], weights[:, half : 2 * half] = codes[:, order], -weights[:, order]
    codes[:, -1] = 127  # the peak, so that x quantizes to exactly these codes
    return codes, weights


# Patterns that stress the sums. Each returns the codes of x, and the weights.
SUM_PATTERNS = {"extremes": _extremes, "cancelling": _cancelling}
