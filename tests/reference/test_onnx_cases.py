"""The onnx package's own cases of its quantization operators, products and convolutions."""

import importlib

import numpy as np
import onnx
import pytest

from suite import impl, reference

PRODUCTS = ("qlinearmatmul", "matmulinteger", "qlinearconv", "convinteger")


def collected():
    """Importing an operator's module collects its cases; all operators would take long."""
    node = importlib.import_module("onnx.backend.test.case.node")
    for name in ("quantizelinear", "dequantizelinear", "dynamicquantizelinear", *PRODUCTS):
        importlib.import_module(f"{node.__name__}.{name}")
    return [case for case in node._NodeTestCases if not case.name.endswith("_expanded")]


CASES = [case for case in collected() if "quantizelinear" in case.name]
PRODUCT_CASES = [case for case in collected() if case.name.split("_")[1] in PRODUCTS]


def array_of(tensor):
    return onnx.numpy_helper.to_array(tensor) if isinstance(tensor, onnx.TensorProto) else tensor


def test_none_is_missing():
    assert len(CASES) >= 31
    assert len(PRODUCT_CASES) >= 12


@pytest.mark.parametrize("module", [reference, impl], ids=["reference", "opencl"])
@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_case(module, case):
    (node,), (data,) = case.model.graph.node, case.data_sets
    inputs, outputs = (list(map(array_of, tensors)) for tensors in data)
    if node.op_type == "DynamicQuantizeLinear":
        results = module.dynamic_quantize(*inputs)
    else:
        given = {attribute.name: attribute.i for attribute in node.attribute}
        layout = {"axis": given.get("axis", 1), "block_size": given.get("block_size") or None}
        function = module.quantize if node.op_type == "QuantizeLinear" else module.dequantize
        results = [function(*inputs, dtype=outputs[0].dtype, **layout)]
    for got, wanted in zip(results, outputs, strict=True):
        assert got.dtype == wanted.dtype
        np.testing.assert_array_equal(got.astype("f8"), wanted.astype("f8"), strict=True)


def product_by(module, node, inputs):
    """What one call cannot express takes several: a batch of weights, or a zero point for each."""
    if node.op_type.startswith("QLinear"):
        x, src_scale, of_x, weights, weight_scale, of_weights, scale, zero_point = inputs
        given, stage = (src_scale, of_x, weight_scale, scale, zero_point), "float"
    else:
        x, weights, of_x, of_weights = [*inputs, 0][:4]
        given, stage = (None, of_x, None, None), None
    if "MatMul" in node.op_type:
        options = {"weight_zero_point": of_weights, "output_stage": stage}
        if weights.ndim == 2:
            return module.quantized_fully_connected(x, weights.T, *given, **options)
        pairs = zip(x, weights, strict=True)
        return np.stack(
            [module.quantized_fully_connected(a, b.T, *given, **options) for a, b in pairs]
        )
    top, left, bottom, right = next((a.ints for a in node.attribute if a.name == "pads"), [0] * 4)
    options = {"padding": (top, bottom, left, right), "output_stage": stage}
    x, weights = (nchw.transpose(0, 2, 3, 1) for nchw in (x, weights))
    parts = zip(np.split(weights, np.size(of_weights)), np.ravel(of_weights), strict=True)
    results = [
        module.quantized_conv2d(x, w, *given, weight_zero_point=z, **options) for w, z in parts
    ]
    return np.concatenate(results, axis=-1).transpose(0, 3, 1, 2)


@pytest.mark.parametrize("module", [reference, impl], ids=["reference", "opencl"])
@pytest.mark.parametrize("case", PRODUCT_CASES, ids=lambda case: case.name)
def test_product(module, case):
    (node,), ((inputs, (wanted,)),) = case.model.graph.node, case.data_sets
    got = product_by(module, node, list(map(array_of, inputs)))
    np.testing.assert_array_equal(got, wanted, strict=True)
