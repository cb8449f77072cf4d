"""The case of a model's node: the model's weights and parameters, and drawn activations.

Its *outline* is the built-in case with the same types, shapes and options, but no values. Draw 0
resembles real data, and later draws are harsher. NODE is the name of such a case's pattern.
"""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from suite.datasets import values
from suite.datasets.affine.case_types import DequantizeCase, QuantizeCase, RequantizeCase
from suite.datasets.affine.patterns import floats_for
from suite.datasets.blocks import case_type as blocks
from suite.datasets.case import NODE, BlindSpot, Case, Coarser, Draw
from suite.datasets.dynamic import DynamicCase
from suite.datasets.elementwise.case_type import ElementwiseCase
from suite.datasets.files import reading
from suite.datasets.gguf import ReadingCase
from suite.datasets.hybrid.case_type import HybridCase
from suite.datasets.integer.case_types import ConvolutionCase, FullyConnectedCase
from suite.datasets.matmul import patterns as matmul_patterns
from suite.datasets.matmul.case_type import MatmulCase, product
from suite.datasets.matmul.expert_case import ExpertsCase, experts_product
from suite.datasets.nodes.graphs import Operation
from suite.datasets.rows import rows_for
from suite.reference import LAYERS
from suite.reference.elementwise.operands import ADD, MUL
from suite.reference.gguf import operands as gguf
from suite.reference.layer import Call, Tensors
from suite.tensor.info import TensorInfo
from suite.tensor.types import FLOATS, Array, code_range, dtype_of

_DEVIATIONS_IN_A_RANGE = 8  # about as many standard deviations as a calibrated range holds


@dataclass(frozen=True, kw_only=True)
class NodeCase(Case):
    operation: Operation
    label: str  # the model, and the node's place in it
    path: Path = field(compare=False)

    @property
    def work(self) -> Case:
        """A key that is equal for nodes that differ only in their values, and so take as long."""
        case = self.outline
        if isinstance(case, FullyConnectedCase | ConvolutionCase):
            has_zero_point = case.weight_zero_point != 0  # any but 0 may cost the same extra time
            return replace(case, clamp=None, weight_zero_point=int(has_zero_point))
        return replace(case, clamp=None) if isinstance(case, ElementwiseCase) else case

    @cached_property
    def outline(self) -> Case:
        return _family_case(self.operation, pattern=NODE, scale=None)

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

    @property
    def arrangement(self) -> Mapping[str, Any]:
        return self.outline.arrangement

    def sharper(self, last: Call, blind: BlindSpot, draw: Draw) -> Tensors:
        return self.outline.sharper(last, blind, draw)  # inputs to expose what `last` could not

    def siblings(self) -> Iterable[Case]:
        return self._with_zero_points.siblings()

    def coarser(self, failed: Tensors, seed: int) -> Iterable[Coarser]:
        return self._with_zero_points.coarser(failed, seed)  # less precise arithmetics to try

    @property
    def _with_zero_points(self) -> Case:
        """The outline plus the node's zero points, on which traits and diagnoses depend."""
        if not isinstance(self.outline, FullyConnectedCase | ConvolutionCase | ElementwiseCase):
            return self.outline
        names = "src_zero_point", "a_zero_point", "b_zero_point", "zero_point"
        return replace(self.outline, **_subset(self.parameters(), *names))

    def patterns(self) -> Collection[str]:
        return [NODE]

    def shrunk(self, factor: int) -> Case:  # type: ignore[override]
        pattern = (
            matmul_patterns.MODEL
            if isinstance(self.outline, MatmulCase | blocks.BlocksCase)
            else "random"
        )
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
            # Flip a constant that is the only input, so that returning draw 0's result again fails.
            if draw.number and len(self.inputs) == 1:
                holds_blocks = self.layer == "dequantize_gguf"  # a row's bytes must keep order
                stored = np.flip(stored, axis=0 if holds_blocks else None)
            inputs[name] = np.require(stored, requirements=["C", "WRITEABLE", "ENSUREARRAY"])
        return inputs

    def _drawn(self, name: str, info: TensorInfo, draw: Draw, params: Mapping[str, Any]) -> Array:
        """Values for an input that the model does not store."""
        rng, shape = draw.data_generator(), info.shape
        if self.layer == "quantize":
            return floats_for("ties" if draw.number else "random", rng, info, params)
        length = shape[-1] if shape else 1
        if name == "ids" and isinstance(self.outline, ExpertsCase):
            return self.outline.ids(draw)
        if isinstance(self.outline, MatmulCase):
            pattern = matmul_patterns.FEW_TERMS if draw.number else matmul_patterns.MODEL
            m_k_n = info.size // length, length, 1  # N is 1, since the weights are thrown away
            format = gguf.FORMATS[params["format"]]
            x, _weights = matmul_patterns.operands(pattern, rng, format, "float32", m_k_n)
            return x.astype(info.dtype)
        if isinstance(self.outline, blocks.BlocksCase):
            pattern = matmul_patterns.FEW_TERMS if draw.number else matmul_patterns.MODEL
            return self.outline.inexact_x(rng, pattern).astype(info.dtype)
        if info.dtype in FLOATS:
            return rows_for("random", draw, info.size // length, length, info.dtype)
        if name in ("weights", "b"):  # with its own generator, it does not repeat the first input
            return values.codes(rng.spawn(1)[0], info.dtype, shape)
        is_product = bool(LAYERS[self.layer].constants)
        if draw.number > 0 or not is_product:  # only a product's first draw must be realistic
            return values.codes(rng, info.dtype, shape)
        # Codes from all over the range would saturate most of a real layer's outputs.
        low, high = code_range(info.dtype)
        steps = values.normal_pool(rng, shape) * (high - low) / _DEVIATIONS_IN_A_RANGE
        codes = np.rint(steps + params["src_zero_point"]).clip(low, high)
        return values.filled(codes.astype(info.dtype), shape)  # repeats them to fill the shape


def node_case(operation: Operation, label: str, path: Path) -> NodeCase:
    x = operation.inputs[LAYERS[operation.layer].source]
    return NodeCase(
        operation.layer, x.shape, x.dtype, NODE, operation=operation, label=label, path=path
    )


def _family_case(operation: Operation, pattern: str, scale: float | None) -> Case:
    """The built-in case like the operation. `scale` stands in for the operation's own scales."""
    layer, params = operation.layer, operation.parameters()
    x = operation.inputs[LAYERS[layer].source]
    base_fields = layer, x.shape, x.dtype, pattern
    if layer == "dynamic_quantize":
        return DynamicCase(*base_fields)
    if layer == "dequantize_gguf":
        shape = gguf.floats_for(x, gguf.FORMATS[params["format"]]).shape
        return ReadingCase(layer, shape, x.dtype, pattern, params["format"])  # reads blocks
    if layer == "requantize":
        return RequantizeCase(*base_fields, dtype_of(params["dtype"]), scale, src_scale=scale)
    if layer in ("quantize", "dequantize"):
        case_type = QuantizeCase if layer == "quantize" else DequantizeCase
        layout = _subset(params, "axis", "block_size")
        return case_type(*base_fields, dtype_of(params["dtype"]), scale, **layout)
    if layer in (ADD, MUL):
        b_shape = operation.inputs["b"].shape
        options = _subset(params, "output_stage", "clamp")
        return ElementwiseCase(
            *base_fields, b_shape=None if b_shape == x.shape else b_shape, **options
        )
    (weights,) = (operation.inputs[name] for name in LAYERS[layer].constants)
    n = weights.shape[0]  # the count of output channels
    if layer == "matmul_blocks":
        forms = blocks.forms_in(params) | _subset(params, "block_size", "arithmetic")
        return blocks.BlocksCase(*base_fields, n, code_dtype=weights.dtype, **forms)
    if layer.startswith("matmul_gguf"):
        *stack, n, _ = weights.shape
        sizes = params["format"], params.get("arithmetic", "float32"), x.shape, n
        if ids := operation.inputs.get("ids"):
            return experts_product(*sizes, stack[0], used=ids.shape[1], pattern=pattern)
        return replace(product(*sizes, pattern), matrices=stack[0] if stack else 0)
    options = _subset(params, "weight_zero_point", "output_stage", "clamp")
    options |= {"axis": 0 if np.ndim(params["weight_scale"]) else None, "bias": "bias" in params}
    if layer == "hybrid_fully_connected":
        return HybridCase(*base_fields, n, scale, **options)
    options |= {"n": n, "weight_dtype": weights.dtype}
    if layer == "quantized_fully_connected":
        return FullyConnectedCase(*base_fields, **options)
    options |= _subset(params, "stride", "padding", "dilation", "groups")
    return ConvolutionCase(*base_fields, kernel=weights.shape[1:3], **options)


def _subset(params: Mapping[str, Any], *names: str) -> dict[str, Any]:
    return {name: params[name] for name in names if name in params}
