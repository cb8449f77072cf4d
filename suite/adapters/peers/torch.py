"""PyTorch on the CPU or with CUDA: its own operators, tensor expressions, and those compiled."""

import warnings
from collections.abc import Sequence
from functools import partial
from typing import Any, Self

import torch

from suite.adapters.cache import CORES
from suite.adapters.interface import Problem
from suite.adapters.peers import torch_blocks, torch_floats
from suite.adapters.peers.case import Form, Runtime
from suite.adapters.peers.offers import (
    elementwise_parameters,
    quantizations,
    require_elements,
    require_offered,
)
from suite.adapters.peers.torch_case import Named, Tensor, TorchCase, type_of, upload
from suite.adapters.peers.torch_expressions import EXPRESSIONS, is_bare_product, prepared_weights
from suite.errors import UnsupportedError
from suite.reference.elementwise.operands import ADD, MUL
from suite.reference.integer.operands import BYTES
from suite.reference.layer import Tensors
from suite.reference.ranged.operands import BLOCK_RANK
from suite.tensor.parameters import Quantization
from suite.tensor.types import INT8

_AFFINE = ("quantize", "dequantize", "requantize")
_MATMUL, _BLOCKS, _CONVOLUTION = "matmul_gguf", "matmul_blocks", "quantized_conv2d"
_OPERATOR_TYPES = ("float32", "int8", "uint8")
_MOST_COMPILATIONS = 1_000_000  # each case recompiles the functions; PyTorch would stop at eight


class PyTorch(Runtime):
    def __init__(self, *options: str) -> None:
        super().__init__()
        self._device = "cuda" if "cuda" in options else "cpu"
        self._always_compiles, self._is_dense = "compile" in options, "dense" in options
        if self._is_dense:
            self.layers: list[str] = [_MATMUL]
        elif self._always_compiles:
            self.layers = list(EXPRESSIONS)
        elif self._device == "cuda":
            self.layers = [*EXPRESSIONS, _MATMUL, _CONVOLUTION]
        else:
            self.layers = [*EXPRESSIONS, _MATMUL, _BLOCKS]
        torch.set_num_threads(CORES)

    def forms(self, problem: Problem) -> list[Form]:
        if self._device == "cuda" and not torch.cuda.is_available():
            raise UnsupportedError("PyTorch finds no CUDA device")
        require_offered("torch", problem, self.layers)
        return [partial(case, problem, self._device) for case in self._case_types(problem)]

    def _case_types(self, problem: Problem) -> list[type[TorchCase]]:
        is_cuda = self._device == "cuda"
        if self._is_dense:
            return [torch_floats.DenseStandIn]
        if self._always_compiles:
            return [_Compiled]
        if problem.layer.name == _CONVOLUTION:
            return [torch_floats.HalfConvolution]
        if problem.layer.name == _BLOCKS:
            return [torch_blocks.BlocksProduct]
        if problem.layer.name == _MATMUL:
            require_elements("torch's int4 product", problem)
            # Only the CPU has the product in float32, and that is too slow to be worth timing.
            in_bfloat16 = is_cuda or problem.for_timing
            return [torch_floats.Int4StandIn if in_bfloat16 else torch_floats.Int4Product]
        if is_bare_product(problem):
            return [_IntMmAlone]
        expressions: list[type[TorchCase]] = [_Eager, _Compiled] if is_cuda else [_Eager]
        if problem.layer.name == "min_max":
            return [_MinMax, *expressions]
        if problem.layer.name in (ADD, MUL):
            has_operator = not is_cuda and _QuantizedPair.takes(problem)
            return [_QuantizedPair, *expressions] if has_operator else expressions
        has_operator = (
            problem.layer.name in _AFFINE
            and all(tensor.dtype.name in _OPERATOR_TYPES for tensor in problem.tensors.values())
            and not any(side and side.block_size for side in quantizations(problem))
        )
        return [_Quantized, *expressions] if has_operator else expressions


class _OnQuantizedTensors(TorchCase):
    """PyTorch's operators on quantized tensors. They allocate their own outputs."""

    form = "quantized tensor operators"

    def _as_quantized(self, name: str, scale: Any, zero_point: Any, *axis: int) -> Tensor:
        wrap = getattr(torch, f"_make_per_{'channel' if axis else 'tensor'}_quantized_tensor")
        with warnings.catch_warnings(action="ignore"):  # quantized tensors are deprecated
            tensor = wrap(self._inputs[name], scale, zero_point, *axis)
        # `wrap` has copied the codes. The check for changed inputs reads `_uploaded`,
        # so `set_` makes that tensor share the copy's memory.
        self._uploaded[name].set_(tensor.untyped_storage())
        return tensor


class _Quantized(_OnQuantizedTensors):
    def load(self, inputs: Tensors, poison: Tensors) -> None:
        super().load(inputs, poison)
        input_quant, self._output_quant = quantizations(self._problem)  # None for a float tensor
        self._x = self._inputs[self._problem.layer.source]
        self._output_args = self._torch_args(self._output_quant) if self._output_quant else ()
        self.is_chain = bool(input_quant and self._output_quant)  # dequantize, then quantize
        self._dtype = torch.qint8 if self._problem.result.dtype == INT8 else torch.quint8
        if input_quant:
            self._x = self._as_quantized(self._problem.layer.source, *self._torch_args(input_quant))

    def _work(self) -> Sequence[Tensor]:
        x = self._x.dequantize() if self._x.is_quantized else self._x
        if not self._output_quant:
            return [x]
        is_per_tensor = self._output_quant.axis is None
        quantize = torch.quantize_per_tensor if is_per_tensor else torch.quantize_per_channel
        return [quantize(x, *self._output_args, self._dtype)]

    def _torch_args(self, quantization: Quantization) -> tuple[Any, ...]:
        """(scale, zero point) per tensor, or (scales, zero points, axis) per channel."""
        if quantization.axis is None:
            return float(quantization.scales[0]), int(quantization.zero_points[0])
        return (
            torch.tensor(quantization.scales, dtype=torch.float64, device=self._device),
            torch.tensor(quantization.zero_points, dtype=torch.int64, device=self._device),
            quantization.axis,
        )


class _QuantizedPair(_OnQuantizedTensors):
    """The sum or the product of two quantized tensors."""

    @staticmethod
    def takes(problem: Problem) -> bool:
        """The operators give their output the shape of a, and fuse no clamp but a ReLU."""
        is_plain = problem.source.shape == problem.result.shape and problem.result.size > 0
        return is_plain and problem.source.dtype in BYTES and "clamp" not in problem.call.parameters

    def load(self, inputs: Tensors, poison: Tensors) -> None:
        super().load(inputs, poison)
        params = elementwise_parameters(self._problem)
        a = self._as_quantized("a", float(params.a_scale), params.a_zero_point)
        b = self._as_quantized("b", float(params.b_scale), params.b_zero_point)
        self._operator = torch.ops.quantized.add if params.layer == ADD else torch.ops.quantized.mul
        self._arguments = a, b, float(params.scale), params.zero_point

    def _work(self) -> Sequence[Tensor]:
        return [self._operator(*self._arguments)]


class _MinMax(TorchCase):
    form = "torch.aminmax"

    def load(self, inputs: Tensors, poison: Tensors) -> None:
        super().load(inputs, poison)
        self._pairs = upload(poison["pairs"], self._device)

    def _work(self) -> Sequence[Tensor]:
        torch.aminmax(self._inputs["x"].flatten(-BLOCK_RANK), dim=-1, out=self._pairs.unbind(-1))
        return [self._pairs]


class _ExpressionCase(TorchCase):
    def __init__(self, problem: Problem, device: str) -> None:
        super().__init__(problem, device)
        self._expression = EXPRESSIONS[problem.layer.name](problem, device)

    def with_rows_of(self, problem: Problem) -> Self:
        """Keeps the weights, but makes a new expression, since an expression has fixed shapes."""
        self._expression = EXPRESSIONS[problem.layer.name](problem, self._device)
        return super().with_rows_of(problem)

    def _weights(self, uploaded: Named) -> Named:
        return prepared_weights(self._problem, uploaded) if uploaded else {}  # only in products


class _IntMmAlone(_ExpressionCase):
    form = "torch._int_mm"  # the whole expression, if there is no zero point, bias or output stage

    def _work(self) -> Sequence[Tensor]:
        return self._expression(scratch=None, **self._inputs)


class _Eager(_ExpressionCase):
    form = "tensor expression"
    is_chain = True

    def load(self, inputs: Tensors, poison: Tensors) -> None:
        super().load(inputs, poison)
        self._outputs = {name: upload(array, self._device) for name, array in poison.items()}
        result, shape = self._outputs[self._problem.layer.result], self._problem.source.shape
        # Intermediate floats go into a scratch tensor of x's shape, which the output may serve as.
        in_place = result.dtype == torch.float32 and result.shape == shape
        self._scratch = result if in_place else torch.empty(shape, device=self._device)

    def _work(self) -> Sequence[Tensor]:
        results = self._expression(self._scratch, **self._inputs)
        pairs = zip(self._outputs.values(), results, strict=True)
        return [output.copy_(result) for output, result in pairs]


class _Compiled(_ExpressionCase):
    form = "torch.compile"

    def __init__(self, problem: Problem, device: str) -> None:
        super().__init__(problem, device)
        types = [type_of(info) for info in problem.outputs.values()]

        def function(**inputs: Tensor) -> list[Tensor]:
            results = self._expression(scratch=None, **inputs)
            return [result.to(types[at]) for at, result in enumerate(results)]

        self._function = torch.compile(function, dynamic=False, fullgraph=True)
        limits = torch._dynamo.config
        limits.recompile_limit = limits.accumulated_recompile_limit = _MOST_COMPILATIONS

    def _work(self) -> Sequence[Tensor]:
        try:
            return list(self._function(**self._inputs))
        except torch._dynamo.exc.TorchDynamoException as error:
            reason = str(error).strip().partition("\n")[0]
            raise UnsupportedError(f"torch.compile fails: {reason}") from None
