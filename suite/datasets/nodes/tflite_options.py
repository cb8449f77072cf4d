"""The fields of a .tflite file's tables that the reader understands."""

import re
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from suite.datasets.nodes.graphs import NotCoveredError

DAMAGED = "it is truncated or damaged"
_WINDOW = {"padding", "strideW", "strideH", "dilationWFactor", "dilationHFactor"}
_ACTIVATION, _ASYMMETRIC = "fusedActivationFunction", "asymmetricQuantizeInputs"
# By table. Any other field must be at its default. The tensors' shapes and types settle what
# keepNumDims, depthMultiplier and quantizedBiasType say.
_UNDERSTOOD = {
    "Operator": {
        *("opcodeIndex", "inputs", "outputs", "builtinOptionsType", "builtinOptions"),
        "debugMetadataIndex",
    },
    "Tensor": {"shape", "type", "buffer", "name", "quantization", "shapeSignature", "hasRank"},
    "QuantizationParameters": {"min", "max", "scale", "zeroPoint", "quantizedDimension"},
    "FullyConnectedOptions": {_ACTIVATION, _ASYMMETRIC, "keepNumDims", "quantizedBiasType"},
    "BatchMatMulOptions": {"adjX", "adjY", _ASYMMETRIC},
    "Conv2DOptions": {*_WINDOW, _ACTIVATION, "quantizedBiasType"},
    "DepthwiseConv2DOptions": {*_WINDOW, _ACTIVATION, "depthMultiplier"},
}
_REASONS = {
    "externalBuffer": "its weights lie in an external_buffer, which is not read",
    "sparsity": "its weights are sparse",
    "weightsFormat": "its weights are shuffled",
    "detailsType": "a tensor has a scale for each block, or another kind of quantization",
}
_FIRST_SLOT, _SLOT_BYTES = 4, 2  # in a FlatBuffers table's list of fields


def understood(table: Any) -> Any:
    """The table, unpacked. Raises NotCoveredError if it says anything that is not understood."""
    kind = type(table).__name__
    unpacked_type = getattr(schema, f"{kind}T")
    try:
        unpacked = unpacked_type.InitFromObj(table)
    except ValueError:
        raise ValueError(DAMAGED) from None
    defaults = vars(unpacked_type())
    for name, default in defaults.items():
        value = getattr(unpacked, name)
        is_default = not len(value) if isinstance(value, np.ndarray | list) else value == default
        if name not in _UNDERSTOOD.get(kind, ()) and not is_default:
            spelled = re.sub("(?=[A-Z])", "_", name).lower()
            raise NotCoveredError(_REASONS.get(name, f"{kind}.{spelled} is not understood"))
    # A newer converter may write fields that the installed schema lacks. They show as further
    # entries in the table's vtable, FlatBuffers' list of field offsets.
    raw, number = table._tab, len(defaults)
    vtable = raw.Pos - int.from_bytes(raw.Bytes[raw.Pos : raw.Pos + 4], "little", signed=True)
    end = int.from_bytes(raw.Bytes[vtable : vtable + _SLOT_BYTES], "little")
    if any(map(raw.Offset, range(_FIRST_SLOT + _SLOT_BYTES * number, end, _SLOT_BYTES))):
        raise NotCoveredError(f"its {kind} has a field that this ai-edge-litert does not know")
    return unpacked


def options_of(operator: Any, kind: str) -> Any:
    """An operator's options table, unpacked; the defaults if it has none."""
    if not (stored := operator.BuiltinOptions()) or not operator.BuiltinOptionsType():
        return getattr(schema, f"{kind}T")()
    if operator.BuiltinOptionsType() != getattr(schema.BuiltinOptions, kind):
        raise NotCoveredError(f"its options are no {kind}")
    table = getattr(schema, kind)()
    table.Init(stored.Bytes, stored.Pos)
    return understood(table)
