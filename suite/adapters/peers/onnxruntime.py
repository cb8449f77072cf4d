"""ONNX Runtime's CPU provider, on a model of one layer, bound to ready buffers."""

from collections.abc import Callable
from typing import Any

import numpy as np
import onnxruntime
from onnx import helper, numpy_helper

from suite.adapters.host import HostCase
from suite.adapters.interface import Prepared, Problem
from suite.adapters.peers.offers import quantizations, require_offered
from suite.reference.layer import Tensors
from suite.tensor.parameters import Quantization
from suite.tensor.types import Array, DType

_LAYERS = ("quantize", "dequantize", "requantize", "min_max")
# With float16 tensors ONNX wants a float16 scale, which would be another case.
_TYPES = ("float32", "int8", "uint8", "int16", "uint16")
_OPSET, _IR_VERSION = 21, 10
_ERRORS_ONLY = 3


class Peer:
    def prepare(self, problem: Problem) -> Prepared:
        require_offered("onnxruntime", problem, _LAYERS, _TYPES)

        def bind(inputs: Tensors, outputs: Tensors) -> Callable[[], None]:
            (source,), (target,) = inputs.values(), outputs.values()
            options = onnxruntime.SessionOptions()
            options.log_severity_level = _ERRORS_ONLY
            model = _model(problem, source, target).SerializeToString()
            session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
            binding = session.io_binding()
            for attach, name, array in (
                (binding.bind_input, "source", source),
                (binding.bind_output, "target", target),
            ):
                attach(name, "cpu", 0, array.dtype, array.shape, array.ctypes.data)
            return lambda: session.run_with_iobinding(binding)

        return HostCase(problem, bind)


def _model(problem: Problem, source: Array, target: Array) -> Any:
    nodes, constants = [], {}

    def linear(operator: str, quantization: Quantization, dtype: DType, *ends: str) -> None:
        shape = () if quantization.axis is None else (-1,)
        names = f"{operator}_scale", f"{operator}_zero_point"
        constants[names[0]] = quantization.scales.reshape(shape)
        constants[names[1]] = quantization.zero_points.astype(dtype).reshape(shape)
        axis = quantization.axis or 0
        nodes.append(helper.make_node(operator, [ends[0], *names], [ends[1]], axis=axis))

    if problem.layer.name == "min_max":
        constants["axes"] = np.arange(source.ndim - 3, source.ndim, dtype=np.int64)
        constants["last"] = np.array([-1], np.int64)
        for end in ("Min", "Max"):
            nodes.append(helper.make_node(f"Reduce{end}", ["source", "axes"], [end], keepdims=0))
            nodes.append(helper.make_node("Unsqueeze", [end, "last"], [f"{end}s"]))
        nodes.append(helper.make_node("Concat", ["Mins", "Maxs"], ["target"], axis=-1))
    else:
        before, after = quantizations(problem)
        if before:
            linear("DequantizeLinear", before, source.dtype, "source", "x" if after else "target")
        if after:
            linear("QuantizeLinear", after, target.dtype, "x" if before else "source", "target")

    inputs, outputs = (
        [helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(a.dtype), a.shape)]
        for name, a in (("source", source), ("target", target))
    )
    initializers = [numpy_helper.from_array(value, name) for name, value in constants.items()]
    graph = helper.make_graph(nodes, problem.layer.name, inputs, outputs, initializers)
    opsets = [helper.make_opsetid("", _OPSET)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=_IR_VERSION)
