"""PyTorch on the CPU or with CUDA: its own operators, tensor expressions, and those compiled."""

import abc
import functools
import time
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from suite.adapters.host import changed_input
from suite.adapters.interface import Implementation, Observed, Prepared, Problem
from suite.adapters.peers.fastest import Chooser
from suite.adapters.peers.offers import CORES, quantizations, require_offered
from suite.adapters.peers.torch_expressions import EXPRESSIONS, Tensor, padded_weights
from suite.errors import UnsupportedError
from suite.reference.layer import Tensors
from suite.reference.ranged.operands import BLOCK_RANK
from suite.tensor.info import Shaped
from suite.tensor.packing import is_packed, packed, stored_as, unpacked
from suite.tensor.parameters import Quantization
from suite.tensor.types import Array

_AFFINE = ("quantize", "dequantize", "requantize")
_OPERATOR_TYPES = ("float32", "int8", "uint8")
# About a millisecond, in which Python enqueues a whole run.
_HEAD_START_CYCLES = 2_000_000
# Every case compiles the same few functions again, and PyTorch would stop at eight.
_MOST_COMPILATIONS = 1_000_000


class Peer(Implementation):
    layers = tuple(EXPRESSIONS)

    def __init__(self, *options: str) -> None:
        self._device = "cuda" if "cuda" in options else "cpu"
        self._always_compiles = "compile" in options
        self._chooser = Chooser()
        torch.set_num_threads(CORES)

    def prepare(self, problem: Problem) -> Prepared:
        if self._device == "cuda" and not torch.cuda.is_available():
            raise UnsupportedError("PyTorch finds no CUDA device")
        require_offered("torch", problem, EXPRESSIONS)
        if self._always_compiles:
            return _Compiled(problem, self._device)
        kinds: list[type[_TorchCase]] = [*_own_operators(problem), _Eager]
        if self._device == "cuda":
            kinds.append(_Compiled)
        forms = [functools.partial(kind, problem, self._device) for kind in kinds]
        return self._chooser.prepared(problem, forms)


class _TorchCase(Prepared):
    """Data stay resident. Types narrower than a byte are packed, as on an OpenCL device."""

    def __init__(self, problem: Problem, device: str) -> None:
        self._problem, self._device = problem, device

    @abc.abstractmethod
    def _work(self) -> Sequence[Tensor]: ...

    def load(self, inputs: Tensors, poison: Tensors) -> None:
        self._originals = inputs
        started = time.perf_counter()
        self._uploaded = {name: _upload(each, self._device) for name, each in inputs.items()}
        self.upload_s = time.perf_counter() - started
        self._inputs = [
            padded_weights(each) if name in self._problem.layer.constants else each
            for name, each in self._uploaded.items()
        ]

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
            torch.cuda._sleep(_HEAD_START_CYCLES)
        return self._device == "cuda"

    def read(self) -> Observed:
        started = time.perf_counter()
        results = [_download(each) for each in self._results]
        self.download_s = time.perf_counter() - started
        outputs = {
            name: unpacked(data, info)
            for (name, info), data in zip(self._problem.outputs.items(), results, strict=True)
        }
        faults = [
            fault
            for name, each in self._uploaded.items()
            for fault in changed_input(name, packed(self._originals[name]), _download(each))
        ]
        return Observed(outputs, faults)


class _Quantized(_TorchCase):
    """These operators allocate their outputs."""

    form = "quantized tensor operators"

    def load(self, inputs: Tensors, poison: Tensors) -> None:
        super().load(inputs, poison)
        before, self._after = (
            each and self._arguments(each) for each in quantizations(self._problem)
        )
        signed = self._problem.tensors[1].dtype.name == "int8"
        self._dtype = torch.qint8 if signed else torch.quint8
        if before:
            kind = "tensor" if len(before) == 2 else "channel"
            wrap = getattr(torch, f"_make_per_{kind}_quantized_tensor")
            with warnings.catch_warnings(action="ignore"):  # quantized tensors are deprecated
                self._inputs = [wrap(*self._inputs, *before)]

    def _work(self) -> Sequence[Tensor]:
        (x,), after = self._inputs, self._after
        x = x.dequantize() if x.is_quantized else x
        if not after:
            return [x]
        quantize = torch.quantize_per_tensor if len(after) == 2 else torch.quantize_per_channel
        return [quantize(x, *after, self._dtype)]

    def _arguments(self, quantization: Quantization) -> tuple[Any, ...]:
        if quantization.axis is None:
            return float(quantization.scales[0]), int(quantization.zero_points[0])
        return (
            torch.tensor(quantization.scales, dtype=torch.float64, device=self._device),
            torch.tensor(quantization.zero_points, dtype=torch.int64, device=self._device),
            quantization.axis,
        )


class _MinMax(_TorchCase):
    form = "torch.aminmax"

    def load(self, inputs: Tensors, poison: Tensors) -> None:
        super().load(inputs, poison)
        self._pairs = _upload(poison["pairs"], self._device)

    def _work(self) -> Sequence[Tensor]:
        torch.aminmax(self._inputs[0].flatten(-BLOCK_RANK), dim=-1, out=self._pairs.unbind(-1))
        return [self._pairs]


class _Eager(_TorchCase):
    form = "tensor expression"

    def load(self, inputs: Tensors, poison: Tensors) -> None:
        super().load(inputs, poison)
        self._expression = EXPRESSIONS[self._problem.layer.name](self._problem, self._device)
        self._outputs = [_upload(each, self._device) for each in poison.values()]
        first, shape = self._outputs[0], self._problem.tensors[0].shape
        in_place = first.dtype == torch.float32 and first.shape == shape
        self._scratch = first if in_place else torch.empty(shape, device=self._device)

    def _work(self) -> Sequence[Tensor]:
        results = self._expression(self._scratch, *self._inputs)
        return [out.copy_(each) for out, each in zip(self._outputs, results, strict=True)]


class _Compiled(_TorchCase):
    form = "torch.compile"

    def __init__(self, problem: Problem, device: str) -> None:
        super().__init__(problem, device)
        expression = EXPRESSIONS[problem.layer.name](problem, device)
        types = [_type_of(each) for each in problem.outputs.values()]

        def function(*inputs: Tensor) -> list[Tensor]:
            return [each.to(types[i]) for i, each in enumerate(expression(None, *inputs))]

        self._function = torch.compile(function, dynamic=False, fullgraph=True)
        limits = torch._dynamo.config
        limits.recompile_limit = limits.accumulated_recompile_limit = _MOST_COMPILATIONS

    def _work(self) -> Sequence[Tensor]:
        try:
            return list(self._function(*self._inputs))
        except torch._dynamo.exc.TorchDynamoException as error:
            reason = str(error).strip().partition("\n")[0]
            raise UnsupportedError(f"torch.compile fails: {reason}") from None


def _own_operators(problem: Problem) -> list[type[_TorchCase]]:
    if problem.layer.name == "min_max":
        return [_MinMax]
    offered = (
        problem.layer.name in _AFFINE
        and all(each.dtype.name in _OPERATOR_TYPES for each in problem.tensors)
        and not any(each and each.block_size for each in quantizations(problem))
    )
    return [_Quantized] if offered else []


@functools.lru_cache(maxsize=1)
def _other_data(nbytes: int) -> Tensor:
    return torch.ones(nbytes // 4, device="cuda")


def _type_of(tensor: Shaped) -> Any:
    return torch.int8 if is_packed(tensor) else getattr(torch, tensor.dtype.name)


def _upload(array: Array, device: str) -> Tensor:
    """By way of its bytes, since PyTorch takes no ml_dtypes array."""
    tensor = torch.empty(stored_as(array).shape, dtype=_type_of(array), device=device)
    if array.size:
        data = np.require(packed(array), requirements="W")
        tensor.view(-1).view(torch.uint8).copy_(torch.from_numpy(data))
    return tensor


def _download(tensor: Tensor) -> Array:
    if not tensor.numel():
        return np.empty(0, np.uint8)
    flat = (tensor.int_repr() if tensor.is_quantized else tensor).reshape(-1)
    return np.asarray(flat.view(torch.uint8).to("cpu", copy=True).numpy())
