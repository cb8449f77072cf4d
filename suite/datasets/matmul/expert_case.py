"""A case of matmul_gguf_experts. Its shape is that of x: tokens, rows for each token, and K."""

from collections.abc import Iterator, Mapping
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, Self

import numpy as np

from suite.datasets import words
from suite.datasets.case import BlindSpot, Draw
from suite.datasets.matmul import patterns
from suite.datasets.matmul.case_type import PRODUCT_WORDS, SIBLING_ROWS, VIEWS, MatmulCase
from suite.datasets.products import traits_of_size
from suite.datasets.shapes import checked_shape
from suite.errors import InputError
from suite.reference.layer import Call, Tensors
from suite.reference.matmul.operands import experts_product_of
from suite.tensor.info import TensorInfo
from suite.tensor.types import INT32, Array, Shape

EXPERTS_LAYER = "matmul_gguf_experts"
# How ids are drawn: evenly; from every second expert; the same for all tokens; or one id twice.
SPREAD, SPARSE, CROWDED, REPEATED = ROUTINGS = ("spread", "sparse", "crowded", "repeated")
_FEW_TOKENS = 8
_SIBLING_EXPERTS = 3  # a diagnosis tries its variants only on small weights


@dataclass(frozen=True)
class ExpertsCase(MatmulCase):
    WORDS = (
        *PRODUCT_WORDS,
        words.integer("matrices", "e", "the experts"),
        words.integer("used", "u", "the experts of a token"),
        words.choice("routing", "a routing", ROUTINGS),
        words.choice("view", "a view", VIEWS),
    )
    SIZE_FIELDS = ("shape", "n", "matrices", "used")

    _: KW_ONLY
    used: int
    routing: str = SPREAD

    @property
    def tokens(self) -> int:
        return self.shape[0] if self.shape else 0

    @property
    def inputs(self) -> Mapping[str, TensorInfo]:
        return {**super().inputs, "ids": TensorInfo((self.tokens, self.used), INT32)}

    @property
    def outputs(self) -> Mapping[str, TensorInfo]:
        y = experts_product_of(**self.inputs, format=self.format, arithmetic=self.arithmetic)
        return {"y": y}

    @property
    def arrangement(self) -> Mapping[str, Any]:
        return self._views

    @property
    def kind(self) -> tuple[object, ...]:
        return self.layer, self.format, self.arithmetic, self._tokens_in_words, *self.arrangement

    @property
    def _tokens_in_words(self) -> str:
        if self.tokens == 1:
            return "one token"
        return "a few tokens" if self.tokens <= _FEW_TOKENS else "many tokens"

    def size_traits(self) -> Iterator[str]:
        yield self._tokens_in_words
        if self.tokens > 1:
            yield "2 tokens or more"
        yield "one row of x for a token" if self.shape[1] == 1 else "several rows of x for a token"
        yield from (f"over {count} experts" for count in (8, 128) if self.matrices > count)
        yield f"{self.routing} ids"
        yield f"N {'no' if self.n % 32 else 'a'} multiple of 32"
        yield from (*traits_of_size("K", self.k), *traits_of_size("N", self.n))

    def check(self) -> None:
        if self.matrices < 1 or self.used < 0:
            raise InputError("it needs eN, with at least one expert, and a uN of 0 or more")
        checked_shape((self.tokens, self.used, self.n))
        super().check()

    def data(self, draw: Draw, parameters: Mapping[str, Any]) -> Tensors:
        return {**super().data(draw, parameters), "ids": self.ids(draw)}

    def sharper(self, last: Call, blind: BlindSpot, draw: Draw) -> Tensors:
        return {**super().sharper(last, blind, draw), "ids": self.ids(draw)}

    def ids(self, draw: Draw) -> Array:
        """A token's ids differ, unless the routing repeats one or there are too few experts."""
        rng = draw.data_generator().spawn(1)[0]
        candidates = np.arange(self.matrices, dtype=INT32)[::-1]  # always with the last expert
        if self.routing == SPARSE:
            candidates = candidates[::2] if self.matrices >= 2 * self.used else candidates
        keys = rng.random((self.tokens, len(candidates)))  # a token takes those of the least keys
        keys[-1:, 0] = -1  # the last token takes the last expert
        if self.routing == CROWDED:
            keys[:] = keys[-1:]
        chosen = keys.argsort(axis=1)[:, np.arange(self.used) % len(candidates)]
        if self.routing == REPEATED:
            chosen[:, -1:] = chosen[:, :1]
        return np.asarray(rng.permuted(candidates[chosen], axis=1), order="C")

    def with_each_row_count(self) -> list[Self]:
        counts = (case.shape[0] for case in super().with_each_row_count())
        return [replace(self, shape=(tokens, *self.shape[1:])) for tokens in counts]

    def _with_fewer_rows(self, k: int) -> Self:
        shape = min(self.tokens, SIBLING_ROWS), self.shape[1], k
        # Fewer experts than a token uses would repeat ids, which may be a fault of its own.
        matrices = min(self.matrices, max(self.used, _SIBLING_EXPERTS))
        return replace(self, shape=shape, matrices=matrices)


def experts_product(
    format: str,
    arithmetic: str,
    shape: Shape,
    n: int,
    experts: int,
    used: int,
    routing: str = SPREAD,
    pattern: str = patterns.ORDER_FREE,
) -> ExpertsCase:
    return ExpertsCase(
        EXPERTS_LAYER,
        shape,
        pattern,
        n,
        format=format,
        arithmetic=arithmetic,
        matrices=experts,
        used=used,
        routing=routing,
    )
