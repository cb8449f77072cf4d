"""What LiteRT, ONNX Runtime and PyTorch share: keeping weights, and reading a run back."""

import abc
from typing import Self

from suite.adapters.host import changed_input
from suite.adapters.interface import Fault, Implementation, Observed, Prepared, Problem
from suite.reference.layer import Tensors
from suite.tensor.packing import packed, unpacked
from suite.tensor.types import Array

WRONG_STAND_IN = "wrong by its own definition"


class PeerCase(Prepared):
    """A case whose tensors live in a runtime's own buffers."""

    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        self._originals = problem.call.inputs  # the inputs of the latest `load`

    @abc.abstractmethod
    def _bytes_of_inputs(self) -> Tensors:
        """What the input buffers hold now. Constants that are part of a model are left out."""

    @abc.abstractmethod
    def _bytes_of_outputs(self) -> Tensors: ...

    @abc.abstractmethod
    def _write_start(self, name: str, data: Array) -> None:
        """Replaces the first bytes of an input's buffer."""

    def with_rows_of(self, problem: Problem) -> Self:
        """Keeps the prepared weights for a problem that differs only in its number of rows."""
        self._problem = problem
        return self

    def overwrite_start(self, name: str, values: Array) -> bool:
        self._write_start(name, packed(values))
        return True

    def read(self) -> Observed:
        data, infos = self._bytes_of_outputs(), self._problem.outputs
        outputs = {name: unpacked(data[name], info) for name, info in infos.items()}
        return Observed(outputs, self._changed_inputs())

    def _changed_inputs(self) -> list[Fault]:
        return [
            fault
            for name, data in self._bytes_of_inputs().items()
            for fault in changed_input(name, packed(self._originals[name]), data)
        ]

    def _has_new_constants(self, inputs: Tensors) -> bool:
        constants = self._problem.layer.constants
        return any(inputs[name] is not self._originals[name] for name in constants)


class Runtime(Implementation):
    """A library that packs a product's weights once, and runs them on any number of rows."""

    keeps_weights = True
    _latest: PeerCase | None = None

    @abc.abstractmethod
    def _new_case(self, problem: Problem) -> PeerCase: ...

    def prepare(self, problem: Problem) -> Prepared:
        if problem.keeps_weights and self._latest:
            return self._latest.with_rows_of(problem)
        self._latest = None  # frees its tensors first
        self._latest = self._new_case(problem)
        return self._latest
