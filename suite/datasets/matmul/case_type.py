"""A case of matmul_gguf. Its shape is that of x.

*Order-free* data have exact sums in any order, so any fault shows. To diagnose a failure,
`siblings` gives smaller related cases, and `coarser` tests for a less precise arithmetic.
A *term* is a nonzero element of x. The input named "data" holds the weights' bytes.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

import numpy as np

from suite.datasets import words
from suite.datasets.case import NODE, USUAL_DRAWS, BlindSpot, Case, Coarser, Draw
from suite.datasets.matmul import order_free, patterns
from suite.datasets.products import N, ProductCase
from suite.reference.gguf.operands import FORMATS, bytes_for
from suite.reference.layer import Call, Tensors
from suite.reference.matmul.operands import ARITHMETICS, product_of
from suite.tensor.info import TensorInfo
from suite.tensor.types import FLOAT32, Array, DType, Shape

LAYER = "matmul_gguf"
# The weights' rows repeat, so that a large case is quick to make and to check. The periods are
# primes, which no tile divides.
_PERIOD, _PERIOD_OF_LONG_ROWS, _LONG_ROW = 251, 7, 1 << 15
_FEW_ROWS = 8  # runtimes have separate kernels for one row, for up to this many, and for more
_MOST_RERUN_WEIGHTS = 1 << 24  # `coarser` skips a test whose calls read more weights in all
_SIBLING_ROWS, _SIBLING_SIDE = 130, 512  # a sibling's M is cut to 130, and K and N to about 512
_TILE_COLUMNS = 64  # a usual tile of outputs is at most so wide
# With more terms in a row than this, one lost term could hide within the error bound.
_MOST_VISIBLE_TERMS = {"float32": 512, "int8": 24, "float16": 12}
_DRAWS_PER_STRATEGY = 2  # `sharper` changes its method after so many draws that reveal nothing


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
        return {"y": product_of(**self.inputs, format=self.format, arithmetic=self.arithmetic)}

    @property
    def kind(self) -> tuple[object, ...]:
        rows = "few rows" if self.m <= _FEW_ROWS else "many rows"
        return *super().kind, self.format, self.arithmetic, "one row" if self.m == 1 else rows

    @property
    def traits(self) -> tuple[str, ...]:
        blocks = f"blocks of {FORMATS[self.format].elements}"
        options = self.format, blocks, f"{self.arithmetic} arithmetic", f"{self.pattern} data"
        ragged = ("K no multiple of 256",) if self.k % 256 else ()
        return *self.size_traits(), *ragged, *options

    @property
    def draws(self) -> int:
        """A second draw reveals stale state. To save time, inexact generated data get only one."""
        return USUAL_DRAWS if self.pattern == patterns.ORDER_FREE or self._has_users_weights else 1

    @property
    def _has_users_weights(self) -> bool:
        return self.tensor is not None or self.pattern == NODE  # NODE is a node of a user's model

    @property
    def codes_in_words(self) -> str:
        return self.format

    def patterns(self) -> Collection[str]:
        return patterns.patterns_for(self.arithmetic, self.format)

    def parameters(self) -> dict[str, Any]:
        if self.arithmetic == "float32":  # the default
            return {"format": self.format}
        return {"format": self.format, "arithmetic": self.arithmetic}

    def data(self, draw: Draw, parameters: Mapping[str, Any]) -> Tensors:
        rng, format = draw.data_generator(), FORMATS[self.format]
        if self.tensor:
            return self._inputs(patterns.activations(rng, self.m, self.k), self.tensor.load())
        # The second draw gives neighbouring blocks of x different scales, to reveal a mix-up.
        if draw.number == 1 and (self.pattern, self.arithmetic) == (patterns.ORDER_FREE, "int8"):
            return self._with_rows_repeated(*order_free.stepped_operands(rng, format, self._sizes))
        return self._with_rows_repeated(
            *patterns.operands(self.pattern, rng, format, self.arithmetic, self._sizes)
        )

    def sharper(self, last: Call, blind: BlindSpot, draw: Draw) -> Tensors:
        """Inputs on which losing one of the blocks of K in the mask `blind.blocks` would show."""
        rng, format = draw.data_generator(), FORMATS[self.format]
        declared, useless_draws = blind.arithmetics or (self.arithmetic,), blind.effort
        is_early = useless_draws < _DRAWS_PER_STRATEGY
        is_exact = self.pattern in (patterns.ORDER_FREE, patterns.EXTREMES)
        # First, a case with exact data tries new exact data that have terms in those blocks. They
        # are exact only if the implementation declares no arithmetic but the case's own.
        if is_early and is_exact and declared == (self.arithmetic,):
            arguments = rng, format, self.arithmetic, self._sizes
            return self._with_rows_repeated(*order_free.operands(*arguments, wanted=blind.blocks))
        # Otherwise x gets few terms, and half as many after each useless draw.
        most_terms = min(_MOST_VISIBLE_TERMS[name] for name in declared)
        term_count = max(most_terms // 2**useless_draws, 1)
        # If no block is marked, the unnoticed fault is of another kind, and any block will do.
        wanted = blind.blocks if blind.blocks.any() else np.ones_like(blind.blocks)
        x = patterns.one_term_a_block(rng, self.m, self.k, wanted, term_count)
        if is_early or self._has_users_weights:
            return self._inputs(x, last.inputs["data"])
        # Several draws failed, so extreme scales may hide the block. Ordinary weights replace them.
        _, weights = patterns.operands(patterns.MODEL, rng, format, self.arithmetic, self._sizes)
        return self._with_rows_repeated(x, weights)

    def expected(self, call: Call) -> Tensors:
        if self.tensor or self.n == self._weight_period:  # no row of the weights repeats
            return super().expected(call)
        inputs = {**call.inputs, "data": call.inputs["data"][: self._weight_period]}
        y = super().expected(replace(call, inputs=inputs))["y"]
        return {"y": y.take(np.arange(self.n) % self._weight_period, axis=-1)}

    def siblings(self) -> Iterator[Case]:
        rows = tuple(min(size, _SIBLING_ROWS) for size in self.shape[:-1])
        # The smaller sizes keep their remainders, and so the tails that a kernel must handle.
        k = min(self.k, _SIBLING_SIDE + self.k % _SIBLING_SIDE)
        n = min(self.n, _SIBLING_SIDE + self.n % _TILE_COLUMNS)
        sibling_patterns = [patterns.ORDER_FREE, patterns.FEW_TERMS]
        if self.pattern == patterns.HUGE_ACTIVATIONS:
            sibling_patterns.append(patterns.LARGE_ACTIVATIONS)  # overflows float16 only in sums
        for pattern in sibling_patterns:
            yield product(self.format, self.arithmetic, (*rows, k), n, pattern)
        # The first sibling may equal this case, so one with another N adds independent evidence.
        if n + _TILE_COLUMNS < _SIBLING_SIDE:
            yield product(self.format, self.arithmetic, (*rows, k), n + _TILE_COLUMNS)

    def coarser(self, failed: Tensors, seed: int) -> Iterator[Coarser]:
        """Each other arithmetic that may explain the `failed` inputs, with calls to test it."""
        for arithmetic in ("float16", "int8"):
            other = replace(self, arithmetic=arithmetic)
            # An order-free x for float16 is mostly zeros, so further calls check all weights. Each
            # of the m rows of x picks one column of weights, so a call covers m of the k columns.
            starts_in_k = range(0, self.k, self.m) if arithmetic == "float16" else ()
            call_count = max(len(starts_in_k), 1)
            if other != self and call_count * self.n * self.k <= _MOST_RERUN_WEIGHTS:
                inputs = other._exact_inputs(failed, seed, starts_in_k)
                yield Coarser(arithmetic, (Call(tensors, self.parameters()) for tensors in inputs))

    def _exact_inputs(self, failed: Tensors, seed: int, starts: Iterable[int]) -> Iterator[Tensors]:
        """Inputs with exact products: order-free data, then an x that reads out single weights."""
        yield replace(self, pattern=patterns.ORDER_FREE, tensor=None).call(seed).inputs
        for start in starts:  # row i of x is all 0 but for a 1 in column start + i
            yield {**failed, "x": np.eye(self.m, self.k, start, np.float32).reshape(self.shape)}

    def _inputs(self, x: Array, data: Array) -> Tensors:
        data = np.ascontiguousarray(data.reshape(self.inputs["data"].shape))
        return {"x": x.astype(self.dtype).reshape(self.shape), "data": data}

    def _with_rows_repeated(self, x: Array, weight_rows: Array) -> Tensors:
        data = weight_rows[np.arange(self.n) % len(weight_rows), : self.inputs["data"].shape[1]]
        return self._inputs(x[: self.m, : self.k], data)

    @property
    def _sizes(self) -> tuple[int, int, int]:
        """The M, K and N at which data are drawn. None is 0, so an empty case discards its data."""
        return self.m or 1, max(self.k, FORMATS[self.format].elements), self._weight_period or 1

    @property
    def _weight_period(self) -> int:
        return min(self.n, _PERIOD if self.k <= _LONG_ROW else _PERIOD_OF_LONG_ROWS)


def product(
    format: str, arithmetic: str, shape: Shape, n: int, pattern: str = patterns.ORDER_FREE
) -> MatmulCase:
    return MatmulCase(LAYER, shape, pattern, n, format=format, arithmetic=arithmetic)
