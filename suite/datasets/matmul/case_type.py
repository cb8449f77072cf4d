"""A case of a product on GGUF weights. Its shape is that of x.

*Order-free* data have exact sums in any order, so any fault shows. To diagnose a failure,
`siblings` gives smaller related cases, and `coarser` tests for a less precise arithmetic.
A *term* is a nonzero element of x. The input named "data" holds the weights' bytes.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np

from suite.datasets import words
from suite.datasets.case import NODE, USUAL_DRAWS, BlindSpot, Case, Coarser, Draw
from suite.datasets.matmul import order_free, patterns
from suite.datasets.products import N, ProductCase
from suite.datasets.shapes import checked_shape
from suite.errors import InputError
from suite.reference.gguf.operands import FORMATS, bytes_for
from suite.reference.layer import BATCHED_WEIGHTS, Call, Tensors
from suite.reference.matmul.functions import matmul_gguf
from suite.reference.matmul.operands import ARITHMETICS, product_of
from suite.reference.matmul.routes import Routes
from suite.tensor.info import TensorInfo
from suite.tensor.types import FLOAT32, Array, DType, Shape

LAYER = "matmul_gguf"
# The weights' rows repeat, so that a large case is quick to make and to check. The periods are
# primes, which no tile divides. The second serves a stack whose matrices the first would equalize.
_PERIODS, _PERIODS_OF_LONG_ROWS, _LONG_ROW = (251, 241), (7, 11), 1 << 15
_FEW_ROWS = 8  # runtimes have separate kernels for one row, for up to this many, and for more
_MOST_RERUN_WEIGHTS = 1 << 24  # `coarser` skips a test whose calls read more weights in all
SIBLING_ROWS, _SIBLING_SIDE = 130, 512  # a sibling's M is cut to 130, and K and N to about 512
_TILE_COLUMNS = 64  # a usual tile of outputs is at most so wide
# With more terms in a row than this, one lost term could hide within the error bound.
_MOST_VISIBLE_TERMS = {"float32": 512, "int8": 24, "float16": 12}
_DRAWS_PER_STRATEGY = 2  # `sharper` changes its method after so many draws that reveal nothing
X_VIEW, DATA_VIEW = VIEWS = ("x_view", "data_view")
PRODUCT_WORDS = (
    words.choice("format", "a format", FORMATS),
    words.choice("arithmetic", "an arithmetic", ARITHMETICS),
    words.SHAPE,
    N,
)


@dataclass(frozen=True)
class MatmulCase(ProductCase):
    WORDS: ClassVar[tuple[words.Word, ...]] = (
        *PRODUCT_WORDS,
        words.integer("matrices", "b", "a batch of weights"),
        words.choice("view", "a view", VIEWS),
    )

    _: KW_ONLY
    format: str
    arithmetic: str
    dtype: DType = FLOAT32
    matrices: int = 0  # in a stack of weights; 0 for a plain matrix
    view: str = ""  # the operand that lies within a larger tensor

    @property
    def inputs(self) -> Mapping[str, TensorInfo]:
        x = TensorInfo(self.shape, self.dtype)
        row = bytes_for(x, FORMATS[self.format])
        stack = (self.matrices,) if self.matrices else ()
        return {"x": x, "data": TensorInfo((*stack, self.n, row.shape[-1]), row.dtype)}

    @property
    def outputs(self) -> Mapping[str, TensorInfo]:
        return {"y": product_of(**self.inputs, format=self.format, arithmetic=self.arithmetic)}

    @property
    def kind(self) -> tuple[object, ...]:
        rows = "few rows" if self.m <= _FEW_ROWS else "many rows"
        kind = *super().kind, self.format, self.arithmetic, "one row" if self.m == 1 else rows
        return *kind, *self.arrangement

    @property
    def arrangement(self) -> Mapping[str, Any]:
        return {BATCHED_WEIGHTS: self.matrices} | self._views if self.matrices else self._views

    @property
    def _views(self) -> dict[str, Any]:
        """The rows before a view, and the elements before and after each of its rows."""
        unit = 8 if self.view == X_VIEW else FORMATS[self.format].elements
        return {self.view: (3, unit, 2 * unit)} if self.view else {}

    @property
    def traits(self) -> tuple[str, ...]:
        blocks = f"blocks of {FORMATS[self.format].elements}"
        options = self.format, blocks, f"{self.arithmetic} arithmetic", f"{self.pattern} data"
        ragged = ("K no multiple of 256",) if self.k % 256 else ()
        arranged = (name.replace("_", " ") for name in self.arrangement)
        return *self.size_traits(), *ragged, *options, *arranged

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

    def check(self) -> None:
        if self.matrices < 0:
            raise InputError("the weights cannot have fewer than 0 matrices")
        checked_shape((self._weight_rows, self.k))
        super().check()

    def expected(self, call: Call) -> Tensors:
        period = self._weight_period
        if self.tensor or self._weight_rows == period:  # no row of the weights repeats
            return super().expected(call)
        x, data = call.inputs["x"], call.inputs["data"]
        distinct_rows = data.reshape(self._weight_rows, data.shape[-1])[:period]
        products = matmul_gguf(x, distinct_rows, self.format).reshape(self.m, period)
        routes = Routes.of(**call.inputs)
        y = np.empty((len(routes.x_rows), self.n), FLOAT32)
        for matrix in np.unique(routes.matrices).tolist():
            is_own, columns = routes.matrices == matrix, np.arange(self.n) + matrix * self.n
            y[is_own] = products[routes.x_rows[is_own]].take(columns % period, axis=1)
        return {"y": y.reshape(self.outputs["y"].shape)}

    def siblings(self) -> Iterator[Case]:
        # The smaller sizes keep their remainders, and so the tails that a kernel must handle.
        k = min(self.k, _SIBLING_SIDE + self.k % _SIBLING_SIDE)
        n = min(self.n, _SIBLING_SIDE + self.n % _TILE_COLUMNS)
        sibling_patterns = [patterns.ORDER_FREE, patterns.FEW_TERMS]
        if self.pattern == patterns.HUGE_ACTIVATIONS:
            sibling_patterns.append(patterns.LARGE_ACTIVATIONS)  # overflows float16 only in sums
        sibling = replace(self._with_fewer_rows(k), n=n, tensor=None, group="")
        for pattern in sibling_patterns:
            yield replace(sibling, pattern=pattern)
        # The first sibling may equal this case, so one with another N adds independent evidence.
        if n + _TILE_COLUMNS < _SIBLING_SIDE:
            yield replace(sibling, n=n + _TILE_COLUMNS, pattern=patterns.ORDER_FREE)

    def _with_fewer_rows(self, k: int) -> Self:
        kept_axes = self.shape[:-2] if self.matrices else ()  # the batches must suit the matrices
        cut_axes = (min(size, SIBLING_ROWS) for size in self.shape[len(kept_axes) : -1])
        return replace(self, shape=(*kept_axes, *cut_axes, k))

    def coarser(self, failed: Tensors, seed: int) -> Iterator[Coarser]:
        """Each other arithmetic that may explain the `failed` inputs, with calls to test it."""
        for arithmetic in ("float16", "int8"):
            other = replace(self, arithmetic=arithmetic)
            # An order-free x for float16 is mostly zeros, so further calls check all weights. Each
            # of the m rows of x picks one column of weights, so a call covers m of the k columns.
            starts_in_k = range(0, self.k, self.m) if arithmetic == "float16" else ()
            call_count = max(len(starts_in_k), 1)
            if other != self and call_count * self._weight_rows * self.k <= _MOST_RERUN_WEIGHTS:
                inputs = other._exact_inputs(failed, seed, starts_in_k)
                calls = (Call(tensors, self.parameters(), self.arrangement) for tensors in inputs)
                yield Coarser(arithmetic, calls)

    def _exact_inputs(self, failed: Tensors, seed: int, starts: Iterable[int]) -> Iterator[Tensors]:
        """Inputs with exact products: order-free data, then an x that reads out single weights."""
        yield replace(self, pattern=patterns.ORDER_FREE, tensor=None).call(seed).inputs
        for start in starts:  # row i of x is all 0 but for a 1 in column start + i
            yield {**failed, "x": np.eye(self.m, self.k, start, np.float32).reshape(self.shape)}

    def _inputs(self, x: Array, data: Array) -> Tensors:
        data = np.ascontiguousarray(data.reshape(self.inputs["data"].shape))
        return {"x": x.astype(self.dtype).reshape(self.shape), "data": data}

    def _with_rows_repeated(self, x: Array, weight_rows: Array) -> Tensors:
        repeated = np.arange(self._weight_rows) % len(weight_rows)
        data = weight_rows[repeated, : self.inputs["data"].shape[-1]]
        return self._inputs(x[: self.m, : self.k], data)

    @property
    def _sizes(self) -> tuple[int, int, int]:
        """The M, K and N at which data are drawn. None is 0, so an empty case discards its data."""
        return self.m or 1, max(self.k, FORMATS[self.format].elements), self._weight_period or 1

    @property
    def _weight_period(self) -> int:
        usual, other = _PERIODS if self.k <= _LONG_ROW else _PERIODS_OF_LONG_ROWS
        return min(self._weight_rows, other if self.matrices and self.n % usual == 0 else usual)

    @property
    def _weight_rows(self) -> int:  # of all matrices
        return max(self.matrices, 1) * self.n


def product(
    format: str, arithmetic: str, shape: Shape, n: int, pattern: str = patterns.ORDER_FREE
) -> MatmulCase:
    return MatmulCase(LAYER, shape, pattern, n, format=format, arithmetic=arithmetic)
