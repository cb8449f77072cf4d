"""The case of a model's node: the model's weights and parameters, and drawn activations."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from suite.datasets import values
from suite.datasets.affine.case_types import DequantizeCase, QuantizeCase, RequantizeCase
from suite.datasets.affine.patterns import floats_for
from suite.datasets.case import NODE, BlindSpot, Case, Coarser, Draw
from suite.datasets.dynamic import DynamicCase
from suite.datasets.files import reading
from suite.datasets.gguf import ReadingCase
from suite.datasets.hybrid.case_type import HybridCase
from suite.datasets.integer.case_types import ConvolutionCase, FullyConnectedCase
from suite.datasets.matmul import patterns as matmul_patterns
from suite.datasets.matmul.case_type import product
from suite.datasets.nodes.graphs import Operation
from suite.datasets.rows import rows_for
from suite.reference import LAYERS
from suite.reference.gguf import operands as gguf
from suite.reference.layer import Call, Tensors
from suite.tensor.info import TensorInfo
from suite.tensor.types import FLOATS, Array, code_range, dtype_of

# A calibrated range holds about this many standard deviations of a real activation.
_DEVIATIONS_IN_A_RANGE = 8


@dataclass(frozen=True, kw_only=True)
class NodeCase(Case):
    """A node's case. Draw 0, which is also timed, resembles real data. Draw 1 is harsher."""

    operation: Operation
    label: str  # the model, and the node's place in it
    path: Path = field(compare=False)

    @property
    def work(self) -> Case:
        """A key that is equal for nodes that differ only in their values, and so take as long."""
        case = self.outline
        if isinstance(case, FullyConnectedCase | ConvolutionCase):
            return replace(case, clamp=None, weight_zero_point=int(case.weight_zero_point != 0))
        return case

    @cached_property
    def outline(self) -> Case:
        """The built-in case with this node's types, shapes and options."""
        return _family_case(self.operation, NODE, scale=None)

    @cached_property
    def id(self) -> str:
        return f"{self.outline.id}-{self.label}"

    @property
    def series(self) -> str:
        return self.outline.series

    @property
    def kind(self) -> tuple[object, ...]:
        return self.outline.kind

    @property
    def inputs(self) -> Mapping[str, TensorInfo]:
        return self.outline.inputs

    @property
    def outputs(self) -> Mapping[str, TensorInfo]:
        return self.outline.outputs

    @property
    def traits(self) -> tuple[str, ...]:
        return self._with_zero_points.traits

    @property
    def is_litert_node(self) -> bool:
        return self.path.suffix.lower() == ".tflite"

    def sharper(self, last: Call, blind: BlindSpot, draw: Draw) -> Tensors:
        return self.outline.sharper(last, blind, draw)

    def siblings(self) -> Iterable[Case]:
        return self._with_zero_points.siblings()

    def coarser(self, failed: Tensors, seed: int) -> Iterable[Coarser]:
        return self._with_zero_points.coarser(failed, seed)

    @property
    def _with_zero_points(self) -> Case:
        """The outline with the node's zero points, which `work` must not depend on."""
        if not isinstance(self.outline, FullyConnectedCase | ConvolutionCase):
            return self.outline
        return replace(self.outline, **_taken(self.parameters(), "src_zero_point", "zero_point"))

    def patterns(self) -> Collection[str]:
        return [NODE]

    def shrunk(self, factor: int) -> Case:  # type: ignore[override]
        pattern = matmul_patterns.MODEL if self.layer == "matmul_gguf" else "random"
        return _family_case(self.operation, pattern, scale=1.0).shrunk(factor)

    def parameters(self) -> dict[str, Any]:
        with reading(self.path):
            return self.operation.parameters()

    def data(self, draw: Draw, parameters: Mapping[str, Any]) -> Tensors:
        inputs = {}
        for name, info in self.inputs.items():
            tensor = self.operation.inputs[name]
            if tensor.read is None:
                inputs[name] = self._drawn(name, info, draw, parameters).reshape(info.shape)
                continue
            with reading(self.path):
                stored = tensor.read()
            # Flip a constant that is the only input, so that a result kept from draw 0 fails.
            if draw.number and len(self.inputs) == 1:
                stored = np.flip(stored, 0 if self.layer == "dequantize_gguf" else None)
            inputs[name] = np.require(stored, requirements=["C", "W", "E"])
        return inputs

    def _drawn(self, name: str, info: TensorInfo, draw: Draw, given: Mapping[str, Any]) -> Array:
        """Values for an input that the model does not store."""
        rng, shape = draw.data_generator(), info.shape
        if self.layer == "quantize":
            return floats_for("ties" if draw.number else "random", rng, info, given)
        length = shape[-1] if shape else 1
        if self.layer == "matmul_gguf":
            pattern = matmul_patterns.FEW_TERMS if draw.number else matmul_patterns.MODEL
            sizes, format = (info.size // length, length, 1), gguf.FORMATS[given["format"]]
            x, _ = matmul_patterns.operands(pattern, rng, format, "float32", sizes)
            return x.astype(info.dtype)
        if info.dtype in FLOATS:
            return rows_for("random", draw, info.size // length, length, info.dtype)
        # The weights get their own generator, so that they do not repeat the values of x.
        if name == "weights":
            return values.codes(rng.spawn(1)[0], info.dtype, shape)
        if draw.number or len(self.inputs) == 1:
            return values.codes(rng, info.dtype, shape)
        # Codes from all over the range would saturate most of a real layer's outputs.
        low, high = code_range(info.dtype)
        steps = values.normal_pool(rng, shape) * (high - low) / _DEVIATIONS_IN_A_RANGE
        pool = np.rint(steps + given["src_zero_point"]).clip(low, high)
        return values.filled(pool.astype(info.dtype), shape)


def node_case(operation: Operation, label: str, path: Path) -> NodeCase:
    x = operation.inputs[LAYERS[operation.layer].source]
    return NodeCase(
        operation.layer, x.shape, x.dtype, NODE, operation=operation, label=label, path=path
    )


def _family_case(operation: Operation, pattern: str, scale: float | None) -> Case:
    """The built-in case with the operation's types, shapes and options, and none of its values."""
    layer, given = operation.layer, operation.parameters()
    x = operation.inputs[LAYERS[layer].source]
    common = layer, x.shape, x.dtype, pattern
    if layer == "dynamic_quantize":
        return DynamicCase(*common)
    if layer == "dequantize_gguf":
        shape = gguf.floats_for(x, gguf.FORMATS[given["format"]]).shape
        return ReadingCase(layer, shape, x.dtype, pattern, given["format"])
    if layer == "requantize":
        return RequantizeCase(*common, dtype_of(given["dtype"]), scale, src_scale=scale)
    if layer in ("quantize", "dequantize"):
        case_type = QuantizeCase if layer == "quantize" else DequantizeCase
        layout = _taken(given, "axis", "block_size")
        return case_type(*common, dtype_of(given["dtype"]), scale, **layout)
    (weights,) = (operation.inputs[name] for name in LAYERS[layer].constants)
    outputs = weights.shape[0]
    if layer == "matmul_gguf":
        arithmetic = given.get("arithmetic", "float32")
        return product(given["format"], arithmetic, x.shape, outputs, pattern)
    options = _taken(given, "weight_zero_point", "output_stage", "clamp")
    options |= {"axis": 0 if np.ndim(given["weight_scale"]) else None, "bias": "bias" in given}
    if layer == "hybrid_fully_connected":
        return HybridCase(*common, outputs, scale, **options)
    options |= {"n": outputs, "weight_dtype": weights.dtype}
    if layer == "quantized_fully_connected":
        return FullyConnectedCase(*common, **options)
    options |= _taken(given, "stride", "padding", "dilation", "groups")
    return ConvolutionCase(*common, kernel=weights.shape[1:3], **options)


def _taken(given: Mapping[str, Any], *names: str) -> dict[str, Any]:
    return {name: given[name] for name in names if name in given}
