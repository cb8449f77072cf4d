"""The multiply-adds of an ONNX node. Those with padding, or that attention masks out, count too.

Operands go by their input positions, as do arguments named `*_at`. Unless noted, 0 is the data (or
the queries), and 1 the weights (or the keys). *Past* keys are cached. None is an unknown count.
"""

import math
import re
from collections.abc import Callable
from functools import partial
from typing import Any

import onnx

from suite.datasets.nodes.graphs import NotCoveredError
from suite.datasets.nodes.onnx_options import attributes_of, input_of, is_known_domain, is_standard
from suite.datasets.nodes.onnx_shapes import TWINS
from suite.tensor.types import Shape

_CONVOLUTIONS = "Conv", "ConvInteger", "DeformConv", "FusedConv", "NhwcConv", "NhwcFusedConv"
_MATRIX_PRODUCTS = (
    *("MatMul", "MatMulInteger", "MatMulInteger16", "MatMulIntegerToFloat"),
    *("QLinearMatMul", "DynamicQuantizeMatMul", "FusedMatMul", "TransposeMatMul"),
    *("Gemm", "QGemm", "FusedGemm", "GemmFastGelu", "GemmFloat8"),
)
_PRODUCT_LIKE = re.compile("MatMul|Gemm|Conv|Attention")
# ONNX Runtime's own operators that are known to hold no product.
_WITHOUT_PRODUCTS = {
    *TWINS,  # those whose shapes we infer from a standard operator
    *("GatherBlockQuantized", "EmbedLayerNormalization", "QEmbedLayerNormalization"),
    *("BiasAdd", "BiasSoftmax", "BiasSplitGelu", "GroupNorm", "SkipGroupNorm"),
    *("NhwcMaxPool", "QLinearReduceMean"),
}


class _Operands:
    def __init__(self, node: Any, shape_of: Callable[[str], Shape]) -> None:
        self.node, self.attributes, self._shape_of = node, attributes_of(node), shape_of

    def has(self, position: int) -> bool:
        return bool(input_of(self.node, position))

    def shape(self, position: int) -> Shape:
        return self._shape_of(input_of(self.node, position))

    def size(self, position: int) -> int:
        return math.prod(self.shape(position))

    def rows(self, position: int) -> int:
        return math.prod(self.shape(position)[:-1])

    def output_size(self) -> int:
        return math.prod(self._shape_of(self.node.output[0]))


def is_counted(node: Any) -> bool:
    """Whether it is a product whose multiply-adds follow from its shapes."""
    return node.op_type in _COUNTS and is_known_domain(node)


def has_no_product(node: Any) -> bool:
    if is_counted(node) or _PRODUCT_LIKE.search(node.op_type):
        return False
    if is_standard(node) and onnx.defs.has(node.op_type):
        return True
    return node.op_type in _WITHOUT_PRODUCTS and is_known_domain(node)


def multiplications_of(node: Any, shape_of: Callable[[str], Shape]) -> int | None:
    """The multiply-adds, or None. `shape_of` raises NotCoveredError for an unknown shape."""
    if not is_counted(node):
        return 0 if has_no_product(node) else None
    try:
        return _COUNTS[node.op_type](_Operands(node, shape_of))
    except (NotCoveredError, ArithmeticError, LookupError, TypeError, ValueError):
        return None  # a malformed node must not make the whole model unusable


def _convolution(operands: _Operands, weights_at: int = 1) -> int:
    return operands.output_size() * math.prod(operands.shape(weights_at)[1:])


def _transposed_convolution(operands: _Operands) -> int:
    return operands.size(0) * math.prod(operands.shape(1)[1:])


def _matrix_product(operands: _Operands) -> int | None:
    if operands.attributes.get("transBatchA"):
        return None  # it also permutes the batch axes, which is not followed here
    x = operands.shape(0)
    depth = x[-2] if operands.attributes.get("transA") and len(x) > 1 else x[-1]
    return operands.output_size() * depth


def _low_bit_product(operands: _Operands) -> int:
    return operands.size(0) * int(operands.attributes["N"])  # N counts the output channels


def _recurrence(operands: _Operands) -> int:
    """Each step of each sequence uses all input weights (1) and recurrent weights (2) once."""
    return operands.rows(0) * (operands.size(1) + operands.size(2))


def _einsum(operands: _Operands) -> int | None:
    terms = operands.attributes["equation"].decode().replace(" ", "").partition("->")[0].split(",")
    if len(terms) != 2:
        return 0 if len(terms) == 1 else None  # with more, it depends on the products' order
    sizes: dict[str | int, int] = {}
    for position, term in enumerate(terms):
        shape, (before, _, after) = operands.shape(position), term.partition("...")
        # The axes of "..." are labelled by negative numbers, so that they align from the right.
        labels = [*before, *range(len(before) + len(after) - len(shape), 0), *after]
        for label, size in zip(labels, shape, strict=True):
            sizes[label] = max(size, sizes.get(label, 0))
    return math.prod(sizes.values())


def _attention(operands: _Operands) -> int | None:
    """For each key, every element of the queries and of the output takes one multiply-add."""
    if not is_standard(operands.node):  # ONNX Runtime has another operator of the same name
        return _projected_attention(operands, past_at=4)
    # Input 1 holds the new keys, and input 4 any past ones.
    keys = operands.shape(1)[-2] + (operands.shape(4)[-2] if operands.has(4) else 0)
    return (operands.size(0) + operands.output_size()) * keys


def _projected_attention(operands: _Operands, past_at: int) -> int | None:
    """ONNX Runtime's Attention, which also projects its input to queries, keys and values."""
    if operands.attributes.get("past_present_share_buffer"):
        return None  # the cache's shape is then its capacity, and not the count of past keys
    # The widths of queries, keys and values. By default each is a third of the weights' columns.
    widths = operands.attributes.get("qkv_hidden_sizes") or [operands.shape(1)[1] // 3] * 3
    keys = operands.shape(0)[1] + (operands.shape(past_at)[-2] if operands.has(past_at) else 0)
    projection, per_key = operands.size(1), int(widths[0] + widths[2])  # query and value widths
    return operands.rows(0) * (projection + keys * per_key)


def _multi_head_attention(operands: _Operands) -> int | None:
    # Packed queries, or a shared cache (input 8 is its length), hide the count of keys.
    if len(operands.shape(0)) != 3 or operands.has(8):
        return None
    # The keys are [batch, keys, width] or [batch, heads, keys, width]. Input 6 holds past ones.
    key = operands.shape(1)
    keys = key[2 if len(key) == 4 else 1] + (operands.shape(6)[2] if operands.has(6) else 0)
    return (operands.size(0) + operands.output_size()) * keys  # query by key, and score by value


def _group_query_attention(operands: _Operands) -> int:
    """The cache of past keys, which is input 3, is taken to be full."""
    key_count = operands.shape(0)[1] + (operands.shape(3)[2] if operands.has(3) else 0)
    if (window := operands.attributes.get("local_window_size", -1)) > 0:
        key_count = min(key_count, window)
    return 2 * operands.output_size() * key_count


def _experts(operands: _Operands, matrices_at: tuple[int, ...], is_packed: bool) -> int:
    """Each row is multiplied by the matrices of k experts."""
    given, weights = operands.attributes, 0
    for number, position in enumerate(matrices_at, 1):  # ONNX Runtime calls them fc1, fc2, fc3
        if operands.has(position):
            bits = given.get(f"fc{number}_expert_weight_bits") or given.get("expert_weight_bits", 4)
            weights += math.prod(operands.shape(position)[1:]) * (8 // bits if is_packed else 1)
    return operands.rows(0) * int(given.get("k", 1)) * weights


_COUNTS: dict[str, Callable[[_Operands], int | None]] = {
    **dict.fromkeys(_CONVOLUTIONS, _convolution),
    "QLinearConv": partial(_convolution, weights_at=3),
    **dict.fromkeys(("ConvTranspose", "ConvTransposeWithDynamicPads"), _transposed_convolution),
    **dict.fromkeys(_MATRIX_PRODUCTS, _matrix_product),
    **dict.fromkeys(("MatMulNBits", "MatMulBnb4"), _low_bit_product),
    **dict.fromkeys(("LSTM", "GRU", "RNN", "DynamicQuantizeLSTM"), _recurrence),
    "Einsum": _einsum,
    "Attention": _attention,
    "QAttention": partial(_projected_attention, past_at=8),
    "MultiHeadAttention": _multi_head_attention,
    "GroupQueryAttention": _group_query_attention,
    "MoE": partial(_experts, matrices_at=(2, 4, 6), is_packed=False),
    "QMoE": partial(_experts, matrices_at=(2, 5, 8), is_packed=True),
}
