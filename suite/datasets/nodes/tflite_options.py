"""Unpacks the tables of a .tflite file, and refuses any field that is not understood."""

import re
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from suite.datasets.nodes.graphs import NotCoveredError

DAMAGED = "it is truncated or damaged"
OTHER_QUANTIZATION = "a tensor has a scale for each block, or another kind of quantization"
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
    "BlockwiseQuantization": {"scales", "zeroPoints", "blockSize"},
    "FullyConnectedOptions": {_ACTIVATION, _ASYMMETRIC, "keepNumDims", "quantizedBiasType"},
    "BatchMatMulOptions": {"adjX", "adjY", _ASYMMETRIC},
    "Conv2DOptions": {*_WINDOW, _ACTIVATION, "quantizedBiasType"},
    "DepthwiseConv2DOptions": {*_WINDOW, _ACTIVATION, "depthMultiplier"},
    "AddOptions": {_ACTIVATION, "potScaleInt16"},  # the last only selects a kernel
    "MulOptions": {_ACTIVATION},
}
_REASONS = {
    "externalBuffer": "its weights lie in an external_buffer, which is not read",
    "sparsity": "its weights are sparse",
    "weightsFormat": "its weights are shuffled",
    "detailsType": OTHER_QUANTIZATION,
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
        is_default = len(value) == 0 if isinstance(value, np.ndarray | list) else value == default
        if name not in _UNDERSTOOD.get(kind, ()) and not is_default:
            spelled = re.sub("(?=[A-Z])", "_", name).lower()
            raise NotCoveredError(_REASONS.get(name, f"{kind}.{spelled} is not understood"))
    if _has_further_fields(table._tab, known_count=len(defaults)):  # from a newer converter
        raise NotCoveredError(f"its {kind} has a field that this ai-edge-litert does not know")
    return unpacked


def _has_further_fields(raw: Any, known_count: int) -> bool:
    # A table starts with the distance back to its vtable, which starts with its own size.
    vtable_at = raw.Pos - int.from_bytes(raw.Bytes[raw.Pos : raw.Pos + 4], "little", signed=True)
    vtable_bytes = int.from_bytes(raw.Bytes[vtable_at : vtable_at + _SLOT_BYTES], "little")
    slots = range(_FIRST_SLOT, vtable_bytes, _SLOT_BYTES)  # one for each field
    return any(raw.Offset(slot) != 0 for slot in slots[known_count:])  # 0 means an absent field


def options_of(operator: Any, kind: str) -> Any:
    """An operator's options table, unpacked; the defaults if it has none."""
    if not (stored := operator.BuiltinOptions()) or not operator.BuiltinOptionsType():
        return getattr(schema, f"{kind}T")()
    if operator.BuiltinOptionsType() != getattr(schema.BuiltinOptions, kind):
        raise NotCoveredError(f"its options are no {kind}")
    table = getattr(schema, kind)()
    table.Init(stored.Bytes, stored.Pos)
    return understood(table)
