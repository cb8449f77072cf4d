"""The shape of each tensor in an ONNX graph, inferred node by node.

Exporters compute shapes inside the graph, with Shape, Gather, Concat and the like. ONNX's own
inference follows that only in late opsets, so those few small numbers are worked out here.

The onnx package does not know ONNX Runtime's own operators. Most have a *twin*: a standard operator
whose output has the same shape. A tensor's *type* is a TypeProto, its element type and its shape.
"""

import contextlib
import math
from collections.abc import Callable, Container, Iterable, Mapping
from typing import Any

import numpy as np
import onnx
from onnx import helper
from onnx.shape_inference import InferenceError, infer_node_outputs

from suite.datasets.nodes.dimensions import Dimensions
from suite.datasets.nodes.graphs import ModelTensor, NotCoveredError
from suite.datasets.nodes.onnx_options import attributes_of, input_of, is_known_domain, is_standard
from suite.datasets.nodes.onnx_weights import array_of, dtype_of
from suite.datasets.nodes.real_run import RealRun
from suite.tensor.types import UINT8, Array, DType, Shape

_MOST_FOLDED_ELEMENTS = 64
_FLOAT = onnx.TensorProto.FLOAT
_SHAPED_LIKE_THEIR_INPUT = (
    *("QLinearSigmoid", "QLinearLeakyRelu", "QLinearSoftmax", "RotaryEmbedding"),
    *("Gelu", "FastGelu", "BiasGelu", "QuickGelu", "LayerNormalization", "SkipLayerNormalization"),
    *("SimplifiedLayerNormalization", "SkipSimplifiedLayerNormalization"),
)

# By operator: its twin; the positions of the inputs that the twin takes, which leave out scales and
# zero points; and the position of the input whose element type the output has (None: float32).
TWINS: dict[str, tuple[str, Container[int], int | None]] = {
    "QLinearAdd": ("Add", (0, 3), 0),
    "QLinearMul": ("Mul", (0, 3), 0),
    "QLinearWhere": ("Sum", (1, 4), 1),  # Sum broadcasts the two branches
    "QLinearConcat": ("Concat", range(2, 2**31, 3), 2),  # every third input, however many
    "QLinearAveragePool": ("AveragePool", (0,), 0),
    "QLinearGlobalAveragePool": ("GlobalAveragePool", (0,), 0),
    "QGemm": ("Gemm", (0, 3), 8),
    "DynamicQuantizeMatMul": ("MatMul", (0, 1), None),
    "MatMulIntegerToFloat": ("MatMul", (0, 1), 2),
    "QuantizeLinear": ("Identity", (0,), 2),
    "DequantizeLinear": ("Identity", (0,), 1),
    "FusedConv": ("Conv", (0, 1), 0),
    **dict.fromkeys(_SHAPED_LIKE_THEIR_INPUT, ("Identity", (0,), 0)),
}

_KEEPING_VALUES = "Identity", "Cast", "Reshape", "Squeeze", "Unsqueeze", "Flatten"
# Each fold takes a node's attributes `a` and its inputs. The caller casts and reshapes.
_FOLDS: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(_KEEPING_VALUES, lambda a, x, *_: x),
    "Gather": lambda a, x, index: np.take(x, index, a.get("axis", 0)),
    "Concat": lambda a, *parts: np.concatenate(parts, a["axis"]),
    "Slice": lambda a, x, *given: _sliced(x, *(given or (a["starts"], a["ends"], a.get("axes")))),
    "ConstantOfShape": lambda a, shape: np.full(shape, array_of(a["value"]) if a else 0),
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
    def __init__(self, model: Any, constants: Mapping[str, ModelTensor], run: RealRun) -> None:
        """Infers every tensor's type and shape. Those that `run` has measured take precedence."""
        graph, self._constants = model.graph, constants
        versions = [opset.version for opset in model.opset_import if is_standard(opset)]
        self.opset = max(versions, default=1)
        self._declared = {value.name: value.type for value in (*graph.value_info, *graph.output)}
        self._measured = {name: _type(*measured) for name, measured in run.tensors.items()}
        self._types = {value.name: value.type for value in graph.input}
        self._types |= {name: _type(known.dtype, known.shape) for name, known in constants.items()}
        self._values: dict[str, Array] = {}  # the results of `_compute_if_small`
        # For each node in turn, why the inference refuses its inputs, if it does.
        self.problems = [self._infer(node) for node in graph.node if node.op_type != "Constant"]

    def activation(self, name: str) -> ModelTensor | None:
        proto = self._types.get(name)
        if proto is None or (shape := _static_shape(proto)) is None:
            return None
        try:
            return ModelTensor(shape, dtype_of(proto.tensor_type.elem_type))
        except NotCoveredError:
            return None

    def _infer(self, node: Any) -> str:
        """Records the types of a node's outputs. Returns why inference refused it, if it did."""
        inferred, problem = dict[str, Any](), ""
        is_measured = all(name in self._measured for name in node.output if name)  # by a real run
        if not is_measured and all(name in self._types for name in node.input if name):
            try:
                inferred = self._inferred(node)
            except InferenceError as error:
                problem = str(error).rpartition("Error] ")[2].strip()
            except (onnx.defs.SchemaError, onnx.checker.ValidationError):
                pass  # a runtime may know operators and types that the onnx package does not
            except (ArithmeticError, LookupError, TypeError, ValueError):
                pass  # a malformed node must not make the whole model unusable
        # A fully static shape is preferred. Among equals: measured, then inferred, then declared.
        for name in node.output:
            candidates = (known.get(name) for known in (self._measured, inferred, self._declared))
            types = [proto for proto in candidates if proto and proto.tensor_type.elem_type]
            if types and name not in self._constants:
                static = (proto for proto in types if _static_shape(proto) is not None)
                self._types[name] = next(static, types[0])
        if is_standard(node) and len(node.output) == 1:
            with contextlib.suppress(ValueError, TypeError, IndexError, KeyError, NotCoveredError):
                self._compute_if_small(node)
        return problem

    def _inferred(self, node: Any) -> dict[str, Any]:
        """The types of a node's outputs: from its schema, from a rule of ours, or from its twin."""
        if is_standard(node) and onnx.defs.has(node.op_type, self.opset):
            arrays = {name: self._value(name) for name in node.input}  # None where it is unknown
            data = {n: onnx.numpy_helper.from_array(v) for n, v in arrays.items() if v is not None}
            types = {name: self._types[name] for name in node.input if name}
            return self._by_schema(node, self.opset, types, data)
        if not is_known_domain(node):
            return {}
        if node.op_type in ("MatMulNBits", "GatherBlockQuantized"):
            inputs = [self.activation(name) for name in node.input if name]
            return {} if None in inputs else {node.output[0]: _packed_output(node, inputs)}
        return self._by_twin(node) if node.op_type in TWINS else {}

    def _by_twin(self, node: Any) -> dict[str, Any]:
        if attributes_of(node).get("channels_last"):
            return {}  # a twin would take the channels to come first
        operator, input_positions, type_at = TWINS[node.op_type]
        inputs = [name for at, name in enumerate(node.input) if at in input_positions]
        twin = helper.make_node(operator, inputs, node.output[:1])
        opset = onnx.defs.onnx_opset_version()
        allowed = onnx.defs.get_schema(operator, opset).attributes
        twin.attribute.extend(option for option in node.attribute if option.name in allowed)
        # A twin may refuse integer codes, so infer with floats, and then set the element type.
        float_inputs = {name: _retyped(self._types[name], _FLOAT) for name in inputs}
        output = self._by_schema(twin, opset, float_inputs, {})[node.output[0]]
        # The output has the element type of the input at `type_at`, or float32 if there is none.
        typed_like = None if type_at is None else self._types.get(input_of(node, type_at))
        output = _retyped(output, typed_like.tensor_type.elem_type if typed_like else _FLOAT)
        # SkipLayerNormalization has a fourth output of the same shape: the sum of its inputs.
        return dict.fromkeys([node.output[0], *node.output[3:4]], output)

    def _by_schema(self, node: Any, opset: int, types: Any, data: Any) -> dict[str, Any]:
        """ONNX's own inference. `types` and `data` hold the inputs' types and known values."""
        if any(attribute.HasField("g") for attribute in node.attribute):
            types = self._types  # a branch sees the tensors around it
        schema, imports = onnx.defs.get_schema(node.op_type, opset), helper.make_opsetid("", opset)
        return dict(infer_node_outputs(schema, node, types, data, opset_imports=[imports]))

    @np.errstate(all="ignore")
    def _compute_if_small(self, node: Any) -> None:  # the node's output, if its inputs are known
        output = self.activation(node.output[0])
        if output is None or not _is_small(output) or node.output[0] in self._constants:
            return
        values, attributes = [self._value(name) for name in node.input], attributes_of(node)
        result: Any
        if node.op_type in ("Shape", "Size") and (x := self.activation(node.input[0])):
            sizes = x.shape[attributes.get("start") : attributes.get("end")]
            result = sizes if node.op_type == "Shape" else math.prod(sizes)
        elif node.op_type in _FOLDS and all(value is not None for value in values):
            result = _FOLDS[node.op_type](attributes, *values)
        else:
            return
        self._values[node.output[0]] = np.asarray(result).astype(output.dtype).reshape(output.shape)

    def _value(self, name: str) -> Array | None:
        if (stored := self._constants.get(name)) and stored.read and _is_small(stored):
            return stored.read()
        return self._values.get(name)


def set_dimensions(graph: Any, dimensions: Dimensions) -> None:
    """Writes the sizes of the dynamic dimensions into the shapes that the graph declares."""
    for value in graph.input:
        if shape := dimensions.shapes.get(value.name):
            element_type = value.type.tensor_type.elem_type
            value.type.CopyFrom(helper.make_tensor_type_proto(element_type, shape))
    for value in (*graph.value_info, *graph.output):
        for dimension in value.type.tensor_type.shape.dim:
            if dimension.dim_param in dimensions.sizes:
                dimension.dim_value = dimensions.sizes[dimension.dim_param]


def _packed_output(node: Any, inputs: list[Any]) -> Any:
    """The output's type for an operator on packed weights. Knowing it spares a real run."""
    attributes = attributes_of(node)
    if node.op_type == "MatMulNBits":
        return _type(inputs[0].dtype, (*inputs[0].shape[:-1], attributes["N"]))
    table, indices, scales = inputs[:3]  # of GatherBlockQuantized
    shape = list(table.shape)
    if table.dtype == UINT8:  # its shape counts bytes, and each byte packs several codes
        shape[-1] *= 8 // attributes.get("bits", 4)
    axis = range(len(shape))[attributes.get("gather_axis", 0)]  # a negative one becomes positive
    return _type(scales.dtype, (*shape[:axis], *indices.shape, *shape[axis + 1 :]))


def _is_small(tensor: ModelTensor) -> bool:  # and of bools, integers or floats
    return math.prod(tensor.shape) <= _MOST_FOLDED_ELEMENTS and tensor.dtype.kind in "biuf"


def _sliced(x: Array, starts: Any, ends: Any, axes: Any = None, steps: Any = None) -> Array:
    index = [slice(None)] * x.ndim
    for at, axis in enumerate(range(len(starts)) if axes is None else axes):
        index[axis] = slice(int(starts[at]), int(ends[at]), None if steps is None else steps[at])
    return x[tuple(index)]


def _type(dtype: DType | str, shape: Iterable[int]) -> Any:
    return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape)


def _retyped(proto: Any, element_type: int) -> Any:
    copy = onnx.TypeProto()
    copy.CopyFrom(proto)
    copy.tensor_type.elem_type = element_type
    return copy


def _static_shape(proto: Any) -> Shape | None:
    dims = proto.tensor_type.shape.dim
    shape = tuple(dim.dim_value if dim.HasField("dim_value") else -1 for dim in dims)
    return shape if proto.tensor_type.HasField("shape") and min(shape, default=0) >= 0 else None
