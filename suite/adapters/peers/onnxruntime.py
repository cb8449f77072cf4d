"""ONNX Runtime's CPU provider, on a model of one layer, with preallocated inputs and outputs."""

from collections.abc import Sequence
from functools import partial
from typing import Self

import numpy as np
import onnxruntime

from suite import reference
from suite.adapters.cache import CORES
from suite.adapters.interface import Fault, Observed, Problem
from suite.adapters.peers import offers, onnx_graphs, onnx_products
from suite.adapters.peers.case import WRONG_STAND_IN, Form, PeerCase, Runtime
from suite.adapters.peers.onnx_graphs import Builder, OnnxGraph, onnx_type
from suite.errors import UnsupportedError
from suite.reference import LAYERS
from suite.reference.layer import Tensors
from suite.tensor.packing import packed
from suite.tensor.types import INT32

_TYPES = offers.ALL_TYPES - {"float4_e2m1fn"}
_STAND_IN = (
    "onnxruntime's nearest operator, DynamicQuantizeMatMul, quantizes x to uint8 with one scale "
    "and zero point for the whole tensor, not to int8 with a scale for each row"
)
_ERRORS_ONLY, _DEVICE_ID = 3, 0
_STOP_SPINNING = "session.force_spinning_stop"  # spinning threads slow the next implementation
# Without this, on x86 without VNNI, sums of two products saturate at 16 bits.
_NO_SATURATION = "session.x64quantprecision"
_PRODUCT_ERROR = 4 * 2.0**-24  # float(sum) * (x_scale * weight_scale) + bias rounds four times
_WEIGHTS_AT_ONCE = 1 << 22


class OnnxRuntime(Runtime):
    layers = (*onnx_graphs.BUILDERS, *onnx_products.BUILDERS)

    def forms(self, problem: Problem) -> list[Form]:
        name = problem.layer.name
        offers.require_offered("onnxruntime", problem, self.layers, _TYPES)
        if name in onnx_graphs.BUILDERS:
            return [partial(_OnnxCase, problem, build) for build in onnx_graphs.builders(problem)]
        is_hybrid = name == "hybrid_fully_connected"
        if is_hybrid and not problem.for_timing:  # its stand-in can be timed, but not validated
            raise UnsupportedError(_STAND_IN)
        offers.require_elements(f"onnxruntime's {name}", problem)
        build = onnx_products.BUILDERS[name]
        if name in ("matmul_gguf", "matmul_blocks"):
            return [partial(_OnnxCase, problem, build)]
        # The rest are 8-bit products. Both settings are offered, as the default may be faster.
        default = partial(_DynamicProduct if is_hybrid else _IntegerProduct, problem, build)
        return [default, partial(default, settings=[_NO_SATURATION])]


class _OnnxCase(PeerCase):
    def __init__(self, problem: Problem, builder: Builder, settings: Sequence[str] = ()) -> None:
        super().__init__(problem)
        self._builder, self._settings = builder, settings
        self._open(problem.call.inputs)

    def load(self, inputs: Tensors, poison: Tensors) -> None:
        if self._has_new_constants(inputs):
            self._open(inputs)
        self._loaded_inputs, self._buffers = inputs, {}
        self._binding = self._session.io_binding()
        for bind, infos, arrays in (
            (self._binding.bind_input, self._graph.inputs, inputs),
            (self._binding.bind_output, self._graph.outputs, poison),
        ):
            for name, info in infos.items():
                buffer = self._buffers[name] = packed(arrays[name]).copy()
                bind(name, "cpu", _DEVICE_ID, onnx_type(info.dtype), info.shape, buffer.ctypes.data)

    def with_rows_of(self, problem: Problem) -> Self:
        """Reuses the session, whose model takes any number of rows. Only the shapes are new."""
        self._graph = OnnxGraph(problem, problem.call.inputs, self._builder)
        return super().with_rows_of(problem)

    def run(self) -> None:
        self._session.run_with_iobinding(self._binding)

    def _bytes_of_inputs(self) -> Tensors:
        return {name: self._buffers[name] for name in self._graph.inputs}

    def _bytes_of_outputs(self) -> Tensors:
        return {name: self._buffers[name].copy() for name in self._graph.outputs}

    def _open(self, inputs: Tensors) -> None:
        self._graph = OnnxGraph(self._problem, inputs, self._builder)
        operators = ", ".join(dict.fromkeys(self._graph.operators))
        self.form = " with ".join([operators, *self._settings])
        self.is_chain = len(self._graph.operators) > 1
        options = onnxruntime.SessionOptions()
        options.log_severity_level, options.intra_op_num_threads = _ERRORS_ONLY, CORES
        for setting in (_STOP_SPINNING, *self._settings):
            options.add_session_config_entry(setting, "1")
        model = self._graph.serialized()
        try:
            self._session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
        except onnxruntime.capi.onnxruntime_pybind11_state.NotImplemented:
            types = " and ".join(array.dtype.name for array in inputs.values())
            raise UnsupportedError(f"onnxruntime has no {self.form} for {types}") from None


class _IntegerProduct(_OnnxCase):
    def flaw(self) -> str:
        """Detects saturation. int32 sums must be exact. Codes may be 1 off, due to rounding."""
        expected = LAYERS[self._problem.layer.name].compute(self._problem.call)["y"]
        error = np.abs(self.read().outputs["y"].astype(np.int64) - expected)
        return "wrong" if error.max() > (0 if expected.dtype == INT32 else 1) else ""


class _DynamicProduct(_OnnxCase):
    stand_in = _STAND_IN

    def read(self) -> Observed:
        """Adds a fault unless y is what DynamicQuantizeMatMul defines, computed here in float64."""
        observed = super().read()
        x, weights = self._loaded_inputs["x"], self._loaded_inputs["weights"]
        q, scale, zero_point = reference.dynamic_quantize(x)
        centered_codes = q.reshape(offers.as_matrix(x.shape)).astype(np.float64) - zero_point
        parts = np.array_split(weights, weights.size // _WEIGHTS_AT_ONCE + 1)  # to limit the memory
        sums = np.hstack([centered_codes @ part.T.astype(np.float64) for part in parts])
        weight_scales, given_bias = offers.weight_parameters(self._problem)
        product, bias = sums * scale * weight_scales, 0 if given_bias is None else given_bias
        y = observed.outputs["y"].reshape(sums.shape)
        atol = _PRODUCT_ERROR * (np.abs(product) + np.abs(bias))
        wrong = np.count_nonzero(~np.isclose(y, product + bias, 0, atol, equal_nan=True))  # rtol=0
        detail = f"y: {wrong:,} of {sums.size:,} elements are not DynamicQuantizeMatMul's result"
        faults = [Fault(WRONG_STAND_IN, detail)] if wrong else []
        return Observed(observed.outputs, [*observed.faults, *faults])
