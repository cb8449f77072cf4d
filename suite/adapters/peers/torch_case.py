"""What all of PyTorch's forms share: resident data, and the timing of a run."""

import abc
import functools
import time
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
import torch

from suite.adapters.interface import Problem
from suite.adapters.peers.case import PeerCase
from suite.reference.layer import Tensors
from suite.tensor.info import Shaped
from suite.tensor.packing import is_packed, packed, stored_as
from suite.tensor.types import Array

Tensor: TypeAlias = Any
Named: TypeAlias = dict[str, Tensor]

_BUSY_CYCLES = 2_000_000  # about a millisecond on a GPU


class TorchCase(PeerCase):
    """Tensors stay on the device. Types narrower than a byte are packed, as with OpenCL."""

    def __init__(self, problem: Problem, device: str) -> None:
        super().__init__(problem)
        self._device = device
        self._uploaded: Named = {}

    @abc.abstractmethod
    def _work(self) -> Sequence[Tensor]:
        """Computes the layer's outputs from `self._inputs`. This is what is timed."""

    def _weights(self, uploaded: Named) -> Named:
        """Prepares the layer's constants for `_work`, such as by packing them. Not timed."""
        return uploaded

    def _activations(self, uploaded: Tensor) -> Tensor:
        """Prepares an input that is no constant for `_work`. Not timed."""
        return uploaded

    def load(self, inputs: Tensors, poison: Tensors) -> None:
        constants = self._problem.layer.constants
        has_new_weights = not self._uploaded or self._has_new_constants(inputs)
        new = {name: inputs[name] for name in inputs if has_new_weights or name not in constants}
        self._loaded_inputs, started = inputs, time.perf_counter()
        self._uploaded |= {name: upload(array, self._device) for name, array in new.items()}
        self.upload_s = time.perf_counter() - started
        if has_new_weights:
            self._inputs = self._weights({name: self._uploaded[name] for name in constants})
        for name in inputs.keys() - constants:
            self._inputs[name] = self._activations(self._uploaded[name])

    def overwrite_start(self, name: str, values: Array) -> bool:
        data = packed(values)
        self._uploaded[name].view(-1).view(torch.uint8)[: data.size] = torch.tensor(data)
        self._inputs[name] = self._activations(self._uploaded[name])
        if self._device == "cuda":
            torch.cuda.synchronize()
        return True

    def run(self) -> float | None:
        self._results: Sequence[Tensor] = ()  # so that the allocator can use their memory again
        if self._device == "cpu":
            self._results = self._work()
            return None
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        start.record()
        self._results = self._work()
        end.record()
        end.synchronize()
        return float(start.elapsed_time(end)) * 1e-3

    def evict_cache(self, nbytes: int) -> None:
        if self._device == "cuda":
            _other_data(nbytes).sum().item()
        else:
            super().evict_cache(nbytes)

    def keep_busy(self) -> bool:
        if self._device == "cuda":
            torch.cuda._sleep(_BUSY_CYCLES)
        return self._device == "cuda"

    def _bytes_of_inputs(self) -> Tensors:
        return {name: download(tensor) for name, tensor in self._uploaded.items()}

    def _bytes_of_outputs(self) -> Tensors:
        started = time.perf_counter()
        results = dict(zip(self._problem.outputs, map(download, self._results), strict=True))
        self.download_s = time.perf_counter() - started
        return results


@functools.lru_cache(maxsize=1)
def _other_data(nbytes: int) -> Tensor:
    return torch.ones(nbytes // 4, device="cuda")


def type_of(tensor: Shaped) -> Any:
    return torch.int8 if is_packed(tensor) else getattr(torch, tensor.dtype.name)  # packed: bytes


def upload(array: Array, device: str) -> Tensor:
    """Copies an array as raw bytes, since PyTorch does not accept ml_dtypes arrays."""
    tensor = torch.empty(stored_as(array).shape, dtype=type_of(array), device=device)
    if array.size:
        data = np.require(packed(array), requirements="W")
        tensor.view(-1).view(torch.uint8).copy_(torch.from_numpy(data))
    return tensor


def download(tensor: Tensor) -> Array:
    if not tensor.numel():
        return np.empty(0, np.uint8)
    flat = (tensor.int_repr() if tensor.is_quantized else tensor).reshape(-1)
    dense = torch.empty(flat.shape, dtype=flat.dtype).copy_(flat)
    return np.asarray(dense.view(torch.uint8).numpy())
