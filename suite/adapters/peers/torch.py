"""PyTorch's quantized tensors and reductions, on the CPU or with CUDA. Data stay resident."""

import time
import warnings
from collections.abc import Callable
from typing import Any

import torch

from suite.adapters.host import changed_input
from suite.adapters.interface import Observed, Prepared, Problem
from suite.adapters.peers.offers import quantizations, require_offered
from suite.errors import UnsupportedError
from suite.reference.layer import Tensors
from suite.tensor.parameters import Quantization

_LAYERS = ("quantize", "dequantize", "requantize", "min_max")
_TYPES = ("float32", "int8", "uint8")


class Peer:
    def __init__(self, device: str = "cpu") -> None:
        self._device = device

    def prepare(self, problem: Problem) -> Prepared:
        if self._device == "cuda" and not torch.cuda.is_available():
            raise UnsupportedError("PyTorch finds no CUDA device")
        require_offered("torch", problem, _LAYERS, _TYPES)
        return _TorchCase(problem, self._device)


class _TorchCase(Prepared):
    def __init__(self, problem: Problem, device: str) -> None:
        self._device = device
        ((self._output_name, self._output),) = problem.outputs.items()
        self._before: Quantization | None = None
        if problem.layer.name == "min_max":
            self._work = self._min_max
            return
        self._before, after = quantizations(problem)
        dtype = torch.qint8 if self._output.dtype.name == "int8" else torch.quint8
        self._work = self._affine(self._parameters(after) if after else None, dtype)

    def load(self, inputs: Tensors, poison: Tensors) -> None:
        ((self._input_name, self._original),) = inputs.items()
        started = time.perf_counter()
        self._source = torch.tensor(self._original, device=self._device)
        self.upload_s = time.perf_counter() - started
        # Only the reduction can write into a given tensor.
        self._result = torch.tensor(poison[self._output_name], device=self._device)
        if self._before:
            per_tensor = self._before.axis is None
            wrap = getattr(
                torch, f"_make_per_{'tensor' if per_tensor else 'channel'}_quantized_tensor"
            )
            with warnings.catch_warnings(action="ignore"):  # quantized tensors are deprecated
                self._source = wrap(self._source, *self._parameters(self._before))

    def run(self) -> float | None:
        if self._device == "cpu":
            self._result = self._work()
            return None
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        start.record()
        self._result = self._work()
        end.record()
        end.synchronize()
        return float(start.elapsed_time(end)) * 1e-3

    def read(self) -> Observed:
        source, result = (
            (each.int_repr() if each.is_quantized else each)
            for each in (self._source, self._result)
        )
        started = time.perf_counter()
        output = result.cpu().numpy().copy()
        self.download_s = time.perf_counter() - started
        faults = changed_input(self._input_name, self._original, source.cpu().numpy())
        return Observed({self._output_name: output}, faults)

    def _parameters(self, quantization: Quantization) -> tuple[Any, ...]:
        if quantization.axis is None:
            return float(quantization.scales[0]), int(quantization.zero_points[0])
        return (
            torch.tensor(quantization.scales, dtype=torch.float64, device=self._device),
            torch.tensor(quantization.zero_points, dtype=torch.int64, device=self._device),
            quantization.axis,
        )

    def _affine(self, after: tuple[Any, ...] | None, dtype: Any) -> Callable[[], Any]:
        def work() -> Any:
            x = self._source.dequantize() if self._before else self._source
            if after is None:
                return x
            quantize = torch.quantize_per_tensor if len(after) == 2 else torch.quantize_per_channel
            return quantize(x, *after, dtype)

        return work

    def _min_max(self) -> Any:
        torch.aminmax(self._source.flatten(-3), dim=-1, out=self._result.unbind(-1))
        return self._result
