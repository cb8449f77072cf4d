"""The onnx package's own cases of its three quantization operators."""

import importlib

import numpy as np
import onnx
import pytest

from suite import impl, reference


def collected():
    """Importing an operator's module collects its cases; all operators would take long."""
    node = importlib.import_module("onnx.backend.test.case.node")
    for name in ("quantizelinear", "dequantizelinear", "dynamicquantizelinear"):
        importlib.import_module(f"{node.__name__}.{name}")
    return [case for case in node._NodeTestCases if not case.name.endswith("_expanded")]


CASES = [case for case in collected() if "quantizelinear" in case.name]


def array_of(tensor):
    return onnx.numpy_helper.to_array(tensor) if isinstance(tensor, onnx.TensorProto) else tensor


def test_none_is_missing():
    assert len(CASES) >= 31


@pytest.mark.parametrize("module", [reference, impl], ids=["reference", "opencl"])
@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_case(module, case):
    (node,), (data,) = case.model.graph.node, case.data_sets
    inputs, outputs = (list(map(array_of, tensors)) for tensors in data)
    if node.op_type == "DynamicQuantizeLinear":
        results = module.dynamic_quantize(*inputs)
    else:
        given = {each.name: each.i for each in node.attribute}
        layout = {"axis": given.get("axis", 1), "block_size": given.get("block_size") or None}
        function = module.quantize if node.op_type == "QuantizeLinear" else module.dequantize
        results = [function(*inputs, dtype=outputs[0].dtype, **layout)]
    for got, wanted in zip(results, outputs, strict=True):
        assert got.dtype == wanted.dtype
        np.testing.assert_array_equal(got.astype("f8"), wanted.astype("f8"), strict=True)
