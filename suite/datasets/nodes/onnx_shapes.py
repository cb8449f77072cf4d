"""The shape of each tensor in an ONNX graph, inferred node by node.

Exporters compute shapes inside the graph, with Shape, Gather, Concat and the like. ONNX's own
inference follows that only in late opsets, so those few small numbers are worked out here.
"""

import contextlib
import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
import onnx
from onnx import helper

from suite.datasets.nodes.onnx_weights import dtype_of
from suite.datasets.nodes.operations import NotCoveredError, Tensor
from suite.tensor.types import UINT8, Array, Shape

_MOST_FOLDED_ELEMENTS = 64
_FLOAT = onnx.TensorProto.FLOAT
_ALL = slice(None)

# ONNX Runtime's own operators: the standard one with the same shapes, which of the inputs that
# takes, and the input whose type the output has. Without one, it has float32.
TWINS: dict[str, tuple[str, slice, int | None]] = {
    "QLinearAdd": ("Add", slice(0, 4, 3), 0),
    "QLinearMul": ("Mul", slice(0, 4, 3), 0),
    "QLinearWhere": ("Sum", slice(1, 5, 3), 1),
    "QLinearConcat": ("Concat", slice(2, None, 3), 2),
    "QLinearAveragePool": ("AveragePool", slice(1), 0),
    "QLinearGlobalAveragePool": ("GlobalAveragePool", slice(1), 0),
    "QGemm": ("Gemm", slice(0, 4, 3), 8),
    "DynamicQuantizeMatMul": ("MatMul", slice(2), None),
    "MatMulIntegerToFloat": ("MatMul", slice(2), 2),
    "QuantizeLinear": ("Identity", slice(1), 2),
    "DequantizeLinear": ("Identity", slice(1), 1),
    "FusedConv": ("Conv", slice(2), 0),
} | dict.fromkeys(
    [
        *("QLinearSigmoid", "QLinearLeakyRelu", "QLinearSoftmax", "RotaryEmbedding"),
        *("Gelu", "FastGelu", "BiasGelu", "QuickGelu", "LayerNormalization"),
        *("SimplifiedLayerNormalization", "SkipLayerNormalization"),
        "SkipSimplifiedLayerNormalization",
    ],
    ("Identity", slice(1), 0),
)

# Each takes the attributes and the inputs. Its result then gets the inferred shape and type.
_FOLDS: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(
        ("Identity", "Cast", "Reshape", "Squeeze", "Unsqueeze", "Flatten"), lambda a, x, *_: x
    ),
    "Gather": lambda a, x, index: np.take(x, index, a.get("axis", 0)),
    "Concat": lambda a, *parts: np.concatenate(parts, a["axis"]),
    "Slice": lambda a, x, *given: _sliced(x, *(given or (a["starts"], a["ends"], a.get("axes")))),
    "ConstantOfShape": lambda a, shape: np.full(shape, _array(a["value"]) if a else 0),
    "Transpose": lambda a, x: x.transpose(a.get("perm")),
    "ReduceProd": lambda a, x: x.prod(),
    "Add": lambda a, x, y: x + y,
    "Sub": lambda a, x, y: x - y,
    "Mul": lambda a, x, y: x * y,
    "Div": lambda a, x, y: x / y,
    "Mod": lambda a, x, y: np.fmod(x, y) if a.get("fmod") else x % y,
    "Neg": lambda a, x: -x,
    "Floor": lambda a, x: np.floor(x),
    "Ceil": lambda a, x: np.ceil(x),
    "Min": lambda a, x, y: np.minimum(x, y),
    "Max": lambda a, x, y: np.maximum(x, y),
    "Equal": lambda a, x, y: x == y,
    "Where": lambda a, mask, x, y: np.where(mask, x, y),
}


class Shapes:
    def __init__(
        self,
        model: Any,
        constants: Mapping[str, Tensor],
        inputs: Mapping[str, Shape],
        sizes: Mapping[str, int],
        measured: Mapping[str, tuple[str, Shape]],
    ) -> None:
        """`inputs` are the shapes of those with dynamic dimensions, which `sizes` has by name.

        The types and shapes that a real run has `measured` go before any inference.
        """
        self._model, self._constants = model, constants
        self.opset = max(
            (each.version for each in model.opset_import if is_standard(each)), default=1
        )
        self._types = {name: _type(each.dtype, each.shape) for name, each in constants.items()}
        self._values: dict[str, Array] = {}
        graph = model.graph
        self._declared = {
            each.name: _with_sizes(each.type, sizes) for each in (*graph.value_info, *graph.output)
        }
        for each in (each for each in graph.input if each.name not in constants):
            number, shape = each.type.tensor_type.elem_type, inputs.get(each.name)
            self._types[each.name] = (
                each.type if shape is None else helper.make_tensor_type_proto(number, shape)
            )
        self._measured = {
            name: _type(np.dtype(kind), shape) for name, (kind, shape) in measured.items()
        }
        # For each node in turn, why the inference refuses its inputs, if it does.
        self.problems = [self._infer(node) for node in graph.node if node.op_type != "Constant"]

    def activation(self, name: str) -> Tensor | None:
        """None where its shape is not known."""
        known = self._types.get(name)
        if known is None or (shape := _static_shape(known)) is None:
            return None
        try:
            return Tensor(shape, dtype_of(known.tensor_type.elem_type))
        except NotCoveredError:
            return None

    def _infer(self, node: Any) -> str:
        found, problem = dict[str, Any](), ""
        is_measured = all(name in self._measured for name in node.output if name)
        if not is_measured and all(name in self._types for name in node.input if name):
            try:
                found = self._inferred(node)
            except onnx.shape_inference.InferenceError as error:
                problem = str(error).rpartition("Error] ")[2].strip()
            except (onnx.defs.SchemaError, onnx.checker.ValidationError):
                pass  # a runtime may know operators and types that the onnx package does not
            except (ArithmeticError, LookupError, TypeError, ValueError):
                pass  # a malformed node that is left out must not cost the model
        for name in node.output:
            types = [
                known[name] for known in (self._measured, found, self._declared) if name in known
            ]
            types = [each for each in types if each.tensor_type.elem_type]
            if types and name not in self._constants:
                static = (each for each in types if _static_shape(each) is not None)
                self._types[name] = next(static, types[0])
        if is_standard(node) and len(node.output) == 1:
            with contextlib.suppress(ValueError, TypeError, IndexError, KeyError, NotCoveredError):
                self._fold(node)
        return problem

    def _inferred(self, node: Any) -> dict[str, Any]:
        if is_standard(node) and onnx.defs.has(node.op_type, self.opset):
            values = {name: self._value(name) for name in node.input}
            data = {n: onnx.numpy_helper.from_array(v) for n, v in values.items() if v is not None}
            types = {name: self._types[name] for name in node.input if name}
            return self._by_schema(node, self.opset, types, data)
        if not is_known_domain(node):
            return {}
        if node.op_type in _OWN_RULES:
            inputs = [self.activation(name) for name in node.input if name]
            if None in inputs:
                return {}
            return {node.output[0]: _OWN_RULES[node.op_type](attributes_of(node), *inputs)}
        if node.op_type not in TWINS or attributes_of(node).get("channels_last"):
            return {}
        operator, taken, typed = TWINS[node.op_type]
        opset = onnx.defs.onnx_opset_version()
        twin = helper.make_node(operator, node.input[taken], node.output[:1])
        allowed = onnx.defs.get_schema(operator, opset).attributes
        twin.attribute.extend(each for each in node.attribute if each.name in allowed)
        floats = {name: _retyped(self._types[name], _FLOAT) for name in twin.input}
        result = self._by_schema(twin, opset, floats, {})[node.output[0]]
        like = self._types.get(input_of(node, typed)) if typed is not None else None
        result = _retyped(result, like.tensor_type.elem_type if like else _FLOAT)
        # A skip connection's sum is the fourth output.
        return dict.fromkeys(node.output[::3], result)

    def _by_schema(
        self, node: Any, opset: int, types: dict[str, Any], data: dict[str, Any]
    ) -> dict[str, Any]:
        schema, imports = (
            onnx.defs.get_schema(node.op_type, opset),
            [helper.make_opsetid("", opset)],
        )
        if any(each.HasField("g") for each in node.attribute):
            types = self._types  # a branch sees the tensors around it
        return dict(
            onnx.shape_inference.infer_node_outputs(
                schema, node, types, data, opset_imports=imports
            )
        )

    def _fold(self, node: Any) -> None:
        output = self.activation(node.output[0])
        if output is None or not _is_small(output) or node.output[0] in self._constants:
            return
        values, attributes = [self._value(name) for name in node.input], attributes_of(node)
        result: Any
        if node.op_type in ("Shape", "Size") and (x := self.activation(node.input[0])):
            sizes = x.shape[attributes.get("start") : attributes.get("end")]
            result = sizes if node.op_type == "Shape" else math.prod(sizes)
        elif node.op_type in _FOLDS and all(each is not None for each in values):
            with np.errstate(all="ignore"):
                result = _FOLDS[node.op_type](attributes, *values)
        else:
            return
        with np.errstate(all="ignore"):
            folded = np.asarray(result).astype(output.dtype).reshape(output.shape)
        self._values[node.output[0]] = folded

    def _value(self, name: str) -> Array | None:
        if (stored := self._constants.get(name)) and stored.read and _is_small(stored):
            return stored.read()
        return self._values.get(name)


def is_standard(node: Any) -> bool:
    return node.domain in ("", "ai.onnx")


def is_known_domain(node: Any) -> bool:
    """ONNX's own, or ONNX Runtime's."""
    return is_standard(node) or node.domain == "com.microsoft"


def input_of(node: Any, position: int) -> str:
    """Empty where it is left out."""
    return str(node.input[position]) if 0 <= position < len(node.input) else ""


def attributes_of(node: Any) -> dict[str, Any]:
    return {each.name: helper.get_attribute_value(each) for each in node.attribute}


def _packed_product(given: Mapping[str, Any], x: Tensor, *_: Tensor) -> Any:
    return _type(x.dtype, (*x.shape[:-1], given["N"]))


def _packed_rows(
    given: Mapping[str, Any], table: Tensor, indices: Tensor, scales: Tensor, *_: Tensor
) -> Any:
    shape, axis = list(table.shape), given.get("gather_axis", 0)
    if table.dtype == UINT8:
        shape[-1] *= 8 // given.get("bits", 4)
    axis = range(len(shape))[axis]
    return _type(scales.dtype, (*shape[:axis], *indices.shape, *shape[axis + 1 :]))


# ONNX Runtime's operators on packed weights have no twin. A real run would load all the weights.
_OWN_RULES: dict[str, Callable[..., Any]] = {
    "MatMulNBits": _packed_product,
    "GatherBlockQuantized": _packed_rows,
}


def _is_small(tensor: Tensor) -> bool:
    return math.prod(tensor.shape) <= _MOST_FOLDED_ELEMENTS and tensor.dtype.kind in "biuf"


def _array(stored: Any) -> Array:
    if stored.data_location == onnx.TensorProto.EXTERNAL:
        raise ValueError("only initializers are read from other files")
    return np.asarray(onnx.numpy_helper.to_array(stored))


def _sliced(x: Array, starts: Any, ends: Any, axes: Any = None, steps: Any = None) -> Array:
    index = [_ALL] * x.ndim
    for at, axis in enumerate(range(len(starts)) if axes is None else axes):
        index[axis] = slice(int(starts[at]), int(ends[at]), None if steps is None else steps[at])
    return x[tuple(index)]


def _type(dtype: np.dtype[Any], shape: Iterable[int]) -> Any:
    return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(dtype), shape)


def _retyped(known: Any, number: int) -> Any:
    copy = onnx.TypeProto()
    copy.CopyFrom(known)
    copy.tensor_type.elem_type = number
    return copy


def _with_sizes(declared: Any, sizes: Mapping[str, int]) -> Any:
    for dimension in declared.tensor_type.shape.dim:
        if dimension.dim_param in sizes:
            dimension.dim_value = sizes[dimension.dim_param]
    return declared


def _static_shape(known: Any) -> Shape | None:
    dimensions = known.tensor_type.shape.dim
    is_static = all(each.HasField("dim_value") and each.dim_value >= 0 for each in dimensions)
    if known.tensor_type.HasField("shape") and is_static:
        return tuple(each.dim_value for each in dimensions)
    return None
