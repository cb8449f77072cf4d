"""Known wrong ways to send tokens to experts. A *slot* is a place in a token's list of ids."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from suite.reference.arithmetic import unchanged
from suite.reference.layer import Variant
from suite.reference.matmul.functions import matmul_gguf_experts
from suite.reference.matmul.variants import OF_SUMS
from suite.reference.mistakes import require_applicable
from suite.tensor.types import Array

_FULL_EXPERT = "an expert's later tokens are left out"


@dataclass(frozen=True)
class _Routing:
    ids: Callable[[Array], Array] = unchanged
    x: Callable[[Array, int], Array] = lambda x, slots: x
    y: Callable[[Array, Array], Array] = lambda y, ids: y

    def __call__(self, x: Array, data: Array, ids: Array, **parameters: Any) -> Array:
        require_applicable(ids.size)
        wrong_ids = np.broadcast_to(self.ids(ids), ids.shape)
        y = matmul_gguf_experts(self.x(x, ids.shape[1]), data, wrong_ids, **parameters)
        return self.y(y, ids)


def _without_repeats(y: Array, ids: Array) -> Array:
    is_repeat = np.tril(ids[:, :, None] == ids[:, None, :], -1).any(axis=2)
    return np.asarray(y * ~is_repeat[..., None])


def _with_capacity(capacity: int, y: Array, ids: Array) -> Array:
    order = np.argsort(ids.ravel(), kind="stable")
    in_order = ids.ravel()[order]
    place_in_expert = np.arange(ids.size) - np.searchsorted(in_order, in_order)
    rows = y.reshape(ids.size, y.shape[-1]).copy()
    rows[order[place_in_expert >= capacity]] = 0
    return rows


EXPERTS: list[Variant] = [
    ("the first expert for all", _Routing(ids=np.zeros_like)),
    ("the first token's ids for all", _Routing(ids=lambda ids: ids[:1])),
    ("a token's first id for all its slots", _Routing(ids=lambda ids: ids[:, :1])),
    ("a token's ids are sorted", _Routing(ids=np.sort)),
    ("ids are read as [U, T]", _Routing(ids=lambda ids: ids.reshape(ids.shape[::-1]).T)),
    ("ids keep only seven bits", _Routing(ids=lambda ids: ids & 127)),
    ("the first token's x for all", _Routing(x=lambda x, slots: x[:1].repeat(len(x), axis=0))),
    ("a token's first row of x for all its slots", _Routing(x=lambda x, slots: x[:, :1])),
    (
        "neighbouring slots share a row of x",
        _Routing(x=lambda x, slots: x.repeat(slots // x.shape[1], axis=1)),
    ),
    ("an id that a token repeats is left out", _Routing(y=_without_repeats)),
    *((_FULL_EXPERT, _Routing(y=partial(_with_capacity, rows))) for rows in (32, 64)),
    ("y is written as [U, T, N]", _Routing(y=lambda y, ids: y.swapaxes(0, 1))),
    *OF_SUMS,
]
