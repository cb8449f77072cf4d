"""A .tflite node that is not understood, or whose shapes are not planned, costs only itself."""

import pytest
from made_models import (
    channel_scales,
    left_out,
    multiplications,
    node_cases,
    selection_of,
    tflite_model,
    weights,
)

from suite.errors import InputError

schema = pytest.importorskip("ai_edge_litert.schema_py_generated")

RELU, TANH = 1, 4
X, WEIGHTS = 0, 1


def hybrid(path, edit=None, **options):
    tensors = [
        ((3, 9), "FLOAT32"),
        (weights(9, 9), "INT8", channel_scales(9), 0),
        ((3, 9), "FLOAT32"),
        ((3, 9), "INT8", 0.5, 0),
    ]
    operators = [
        ("FULLY_CONNECTED", [X, WEIGHTS, -1], 2, "FullyConnectedOptions", options),
        ("QUANTIZE", [2], 3),
    ]
    return tflite_model(path, tensors, operators, edit=edit)


def setting(part, **fields):
    def edit(model):
        graph = model.subgraphs[0]
        parts = {
            "weights": graph.tensors[WEIGHTS],
            "codes": graph.tensors[WEIGHTS].quantization,
            "operator": graph.operators[0],
            "code": model.operatorCodes[0],
        }
        vars(parts[part]).update(fields)

    return {"edit": edit}


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (setting("weights", buffer=0, externalBuffer=1), "external_buffer"),
        (setting("weights", buffer=0), "holds no values for its weights"),
        (setting("weights", isVariable=True), "Tensor.is_variable is not understood"),
        (setting("weights", sparsity=schema.SparsityParametersT()), "its weights are sparse"),
        (setting("codes", detailsType=2, details=schema.BlockwiseQuantizationT()), "a scale for each block"),
        (setting("codes", quantizedDimension=1), "do not lie along the output channels"),
        (setting("operator", intermediates=[2]), "Operator.intermediates is not understood"),
        (setting("operator", inputs=[0, 1, -1, 0]), "over 3 inputs"),
        (setting("operator", builtinOptionsType=1), "its options are no FullyConnectedOptions"),
        (setting("code", builtinCode=32, deprecatedBuiltinCode=32, customCode="FULLY_CONNECTED"), "no layer covers"),
        ({"fusedActivationFunction": RELU}, "has no fused activation"),
        ({"fusedActivationFunction": TANH}, "has no fused activation"),
        ({"weightsFormat": 1}, "its weights are shuffled"),
        ({"quantSpec": [1]}, "FullyConnectedOptions.quant_spec is not understood"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)  # fmt: skip
def test_what_is_not_understood_is_left_out_by_name(tmp_path, change, reason):
    selection = selection_of(hybrid(tmp_path / "m.tflite", **change))
    assert [case.layer for case in node_cases(selection)] == ["quantize"]
    assert reason in left_out(selection)["t2"]


def test_empty_fields_say_nothing(tmp_path):
    change = setting("operator", intermediates=[], mutatingVariableInputs=[])
    assert left_out(selection_of(hybrid(tmp_path / "m.tflite", **change))) == {}


def test_a_field_of_a_newer_schema_is_not_ignored(tmp_path):
    class NewerOptions:
        def Pack(self, builder):  # noqa: N802
            builder.StartObject(30)
            builder.PrependBoolSlot(29, True, False)
            return builder.EndObject()

    path = hybrid(tmp_path / "m.tflite", **setting("operator", builtinOptions=NewerOptions()))
    assert "has a field that this ai-edge-litert" in left_out(selection_of(path))["t2"]


@pytest.mark.parametrize(
    ("operator", "options"),
    [("CONV_2D", "Conv2DOptions"), ("DEPTHWISE_CONV_2D", "DepthwiseConv2DOptions")],
)
def test_a_hybrid_convolution_is_not_called_a_float_model(tmp_path, operator, options):
    image = (1, 5, 5, 2), "FLOAT32"
    tensors = [image, (weights(1, 3, 3, 2), "INT8", 0.5, 0), image]
    path = tflite_model(tmp_path / "m.tflite", tensors, [(operator, [0, 1], 2, options, {})])
    with pytest.raises(InputError, match="its weights are quantized and its input is not"):
        selection_of(path)


def test_a_real_run_gives_the_shapes_behind_a_dynamic_operator(tmp_path):
    tensors = [
        ((-1, 8), "FLOAT32"),
        ((-1, 2), "INT64"),
        ((-1, 2), "FLOAT32"),
        ((-1, 2), "INT8", 0.5, 0),
    ]
    operators = [("WHERE", [0], 1), ("CAST", [1], 2), ("QUANTIZE", [2], 3)]
    selection = selection_of(tflite_model(tmp_path / "m.tflite", tensors, operators), "3x8")
    assert [case.id for case in node_cases(selection)] == ["quantize-float32-int8-24x2-node-m.2"]


def test_a_custom_operator_costs_only_what_follows_it(tmp_path):
    floats, codes = ((-1, 8), "FLOAT32"), ((-1, 8), "INT8", 0.5, 0)
    operators = [("QUANTIZE", [0], 1), ("CUSTOM", [1], 2), ("DEQUANTIZE", [2], 3)]

    def name_it(model):
        model.operatorCodes[1].customCode = "Novel"

    path = tflite_model(
        tmp_path / "m.tflite", [floats, codes, codes, floats], operators, edit=name_it
    )
    selection = selection_of(path, "3x8")
    assert [case.id for case in node_cases(selection)] == ["quantize-float32-int8-3x8-node-m.0"]
    assert multiplications(selection) == {"t1": 0, "t2": None, "t3": 0}
    assert "Novel" in selection.check()[0]
