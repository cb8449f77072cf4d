"""What the prepared cases of LiteRT, ONNX Runtime and PyTorch share: reading a run back."""

import abc

from suite.adapters.host import changed_input
from suite.adapters.interface import Fault, Observed, Prepared, Problem
from suite.reference.layer import Tensors
from suite.tensor.packing import packed, unpacked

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
