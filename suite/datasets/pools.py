"""Keeps random draws, for cases that are made again in every round."""

import contextlib
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextvars import ContextVar
from typing import Any

from numpy.random import Generator

from suite.tensor.types import Array


class KeptPools:
    """Once full it takes no more: rounds go in a circle, so replacing any would gain nothing."""

    def __init__(self, most_bytes: int) -> None:
        self._bytes_left = most_bytes
        self._kept: dict[Hashable, tuple[Array, Mapping[str, Any]]] = {}

    @contextlib.contextmanager
    def in_use(self) -> Iterator[None]:
        token = _IN_USE.set(self)
        try:
            yield
        finally:
            _IN_USE.reset(token)

    def drawn(self, rng: Generator, what: Hashable, draw: Callable[[], Array]) -> Array:
        key = what, repr(rng.bit_generator.state)
        if key in self._kept:
            pool, rng.bit_generator.state = self._kept[key]
            return pool.copy()
        pool = draw()
        if pool.nbytes <= self._bytes_left:
            self._bytes_left -= pool.nbytes
            self._kept[key] = pool.copy(), rng.bit_generator.state
        return pool


_IN_USE: ContextVar[KeptPools | None] = ContextVar("kept pools", default=None)


def drawn(rng: Generator, what: Hashable, draw: Callable[[], Array]) -> Array:
    """The result of `draw`, which must follow from `what` and the state of `rng` alone."""
    pools = _IN_USE.get()
    return pools.drawn(rng, what, draw) if pools else draw()
