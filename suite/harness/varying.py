"""Gives each timed run an input of its own, so that a remembered result does not pay."""

from dataclasses import replace

import numpy as np

from suite.adapters.interface import Prepared
from suite.reference.layer import Call
from suite.tensor.types import Array

_ELEMENTS = 8  # eight elements fill whole bytes in every packed type
_STRIDE = 7919  # a prime, so that the pieces do not repeat soon


class Varying:
    """Overwrites the first few activations with others from the same tensor.

    A whole new input would cost an upload for each run, and would disturb the caches.
    Without the `name` of an input, nothing is varied.
    """

    def __init__(self, prepared: Prepared, call: Call, name: str | None, first_turn: int) -> None:
        self._prepared, self._call, self._name, self._turn = prepared, call, name or "", first_turn
        self._original = call.inputs[name].reshape(-1) if name else np.empty(0)
        self.has_varied = False

    def next(self) -> None:
        if self._original.size > _ELEMENTS:
            self._turn += 1
            self.has_varied = self._prepared.overwrite_start(self._name, self._piece())

    def restore(self) -> None:
        self._prepared.overwrite_start(self._name, self._original[:_ELEMENTS])

    def latest_call(self) -> Call:
        tensor = self._call.inputs[self._name].copy()
        tensor.reshape(-1)[:_ELEMENTS] = self._piece()
        return replace(self._call, inputs={**self._call.inputs, self._name: tensor})

    def _piece(self) -> Array:
        start = self._turn * _STRIDE % (self._original.size - _ELEMENTS) + 1
        return self._original[start : start + _ELEMENTS]
