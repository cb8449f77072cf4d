"""A case of matmul_gguf. Its shape is that of x."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

import numpy as np

from suite.datasets import words
from suite.datasets.case import Coarser, Draw
from suite.datasets.matmul import patterns
from suite.datasets.products import N, ProductCase
from suite.reference.gguf.operands import FORMATS, bytes_for
from suite.reference.layer import Call, Tensors
from suite.reference.matmul.operands import ARITHMETICS, product_of
from suite.tensor.info import TensorInfo
from suite.tensor.types import FLOAT32, DType, Shape

LAYER = "matmul_gguf"
# The weights' rows repeat, so that a large case is quick to make and to check. The periods are
# primes, which no tile divides.
_PERIOD, _PERIOD_OF_LONG_ROWS, _LONG_ROW = 251, 7, 1 << 15
# Runtimes have other kernels for one row, for up to so many, and for more.
_FEW_ROWS = 8
_MOST_RERUN_WEIGHTS = 1 << 24  # in all the runs of one diagnosis


@dataclass(frozen=True)
class MatmulCase(ProductCase):
    WORDS = (
        words.choice("format", "a format", FORMATS),
        words.choice("arithmetic", "an arithmetic", ARITHMETICS),
        words.SHAPE,
        N,
    )

    _: KW_ONLY
    format: str
    arithmetic: str
    dtype: DType = FLOAT32

    @property
    def inputs(self) -> Mapping[str, TensorInfo]:
        x = TensorInfo(self.shape, self.dtype)
        row = bytes_for(x, FORMATS[self.format])
        return {"x": x, "data": TensorInfo((self.n, row.shape[-1]), row.dtype)}

    @property
    def outputs(self) -> Mapping[str, TensorInfo]:
        x, data = self.inputs.values()
        return {"y": product_of(x, data, self.format, self.arithmetic)}

    @property
    def kind(self) -> tuple[object, ...]:
        rows = "one row" if self.m == 1 else "few rows" if self.m <= _FEW_ROWS else "many rows"
        return *super().kind, self.format, self.arithmetic, rows

    @property
    def codes_in_words(self) -> str:
        return self.format

    def patterns(self) -> Collection[str]:
        return patterns.patterns_for(self.arithmetic)

    def parameters(self) -> dict[str, Any]:
        if self.arithmetic == "float32":
            return {"format": self.format}
        return {"format": self.format, "arithmetic": self.arithmetic}

    def data(self, draw: Draw, parameters: Mapping[str, Any]) -> Tensors:
        rng, format = draw.data_generator(), FORMATS[self.format]
        shape = self.inputs["data"].shape
        if self.tensor:
            x, data = patterns.activations(rng, self.m, self.k), self.tensor.load().reshape(shape)
        else:
            sizes = max(self.m, 1), max(self.k, format.elements), max(self._period, 1)
            x, pool = patterns.operands(self.pattern, rng, format, self.arithmetic, sizes)
            x, data = x[: self.m, : self.k], pool[np.arange(self.n) % len(pool), : shape[1]]
        return {"x": x.astype(self.dtype).reshape(self.shape), "data": np.ascontiguousarray(data)}

    def expected(self, call: Call) -> Tensors:
        if self.tensor or self.n == self._period:
            return super().expected(call)
        inputs = {**call.inputs, "data": call.inputs["data"][: self._period]}
        y = super().expected(replace(call, inputs=inputs))["y"]
        return {"y": y.take(np.arange(self.n) % self._period, axis=-1)}

    def coarser(self, failed: Tensors, seed: int) -> Iterator[Coarser]:
        for arithmetic in ("float16", "int8"):
            other = replace(self, arithmetic=arithmetic)
            # float16's order-free rows are sparse. A lone term at each position shows the rest.
            starts = range(0, self.k, self.m) if arithmetic == "float16" else range(0)
            if other != self and max(len(starts), 1) * self.n * self.k <= _MOST_RERUN_WEIGHTS:
                inputs = other._telling_inputs(failed, seed, starts)
                yield Coarser(arithmetic, other.parameters(), inputs)

    def _telling_inputs(self, failed: Tensors, seed: int, starts: range) -> Iterator[Tensors]:
        yield replace(self, pattern=patterns.ORDER_FREE, tensor=None).call(seed).inputs
        for start in starts:
            yield {**failed, "x": np.eye(self.m, self.k, start, np.float32).reshape(self.shape)}

    @property
    def _period(self) -> int:
        return min(self.n, _PERIOD if self.k <= _LONG_ROW else _PERIOD_OF_LONG_ROWS)


def product(
    format: str, arithmetic: str, shape: Shape, n: int, pattern: str = patterns.ORDER_FREE
) -> MatmulCase:
    return MatmulCase(LAYER, shape, pattern, n, format=format, arithmetic=arithmetic)
