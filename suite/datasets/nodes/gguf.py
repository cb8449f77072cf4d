"""The nodes of a .gguf file. It stores no graph, but llama.cpp multiplies by each matrix once."""

import math
import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from suite.datasets.files.gguf import Table, table_of
from suite.datasets.files.header import STORED_TYPES, Header
from suite.datasets.files.paths import file_beside
from suite.datasets.nodes import graphs, operations
from suite.datasets.nodes.dimensions import Dimensions
from suite.datasets.nodes.graphs import ModelGraph, ModelNode, ModelTensor, NotCoveredError
from suite.tensor.types import UINT8, Array, Shape

_SPLIT = re.compile(r"(?P<stem>.+)-\d{5}-of-(?P<count>\d{5})\.gguf")
_STACKED = "it is a stack of matrices, as of experts"
_EMBEDDINGS = "token_embd.weight"
_TABLES = (_EMBEDDINGS, "position_embd.weight", "token_types.weight")
_ATTENTION_OUTPUT = ".attn_output.weight"
# The default, because llama.cpp's CPU back end uses it. The user may name another.
_ARITHMETIC = "int8"


def graph_of(path: Path, dimensions: Dimensions) -> ModelGraph:
    has_batch = any(len(shape) == 2 for shape in dimensions.words.values())
    declared = ("batch", "tokens") if has_batch else ("tokens",)
    tokens, parts = dimensions.filled({"tokens": declared})["tokens"], _parts_of(path)
    tables = [table_of(part) for part in parts]
    headers = [header for table in tables for header in table.headers]
    whole = Table(headers, tables[0].counts)
    nodes = [*_nodes(whole, tokens), *_attentions(whole, tokens)]
    has_codes = any(header.type_name not in STORED_TYPES.values() for header in headers)
    return ModelGraph(nodes, [part for part in parts if part != path], has_codes)


def _parts_of(path: Path) -> list[Path]:
    """All files of a split model, given any one of them."""
    if not (split := _SPLIT.fullmatch(path.name)):
        return [path]
    numbers = range(1, int(split["count"]) + 1)
    names = (f"{split['stem']}-{number:05}-of-{split['count']}.gguf" for number in numbers)
    return [file_beside(path, name, "part") for name in names]


def _nodes(table: Table, tokens: Shape) -> Iterator[ModelNode]:
    by_name, rows = {header.name: header for header in table.headers}, math.prod(tokens)
    # Only the last token of a sequence needs its logits.
    sequences = math.prod(tokens[:-1])
    for header in table.headers:
        name, rank = header.name, len(header.shape)
        if rank < 2 or name.endswith(".bias"):
            yield ModelNode(name, "vector", multiplications=0, why_left_out=graphs.NO_MATRIX)
        elif rank > 2:
            used = table.counts.get("expert_used_count") if "_exps." in name else None
            count = rows * used * math.prod(header.shape[1:]) if used else None
            yield ModelNode(name, "MUL_MAT_ID", count, _STACKED)
        elif name.endswith(_TABLES):
            node = ModelNode(name, "GET_ROWS", multiplications=0)
            yield graphs.with_operation(node, partial(_lookup, header, rows))
        else:
            yield _product_node(name, header, sequences if name == "output.weight" else rows)
    is_tied = "output_norm.weight" in by_name and "output.weight" not in by_name
    if is_tied and (embeddings := by_name.get(_EMBEDDINGS)) and len(embeddings.shape) == 2:
        yield _product_node(f"output, tied to {_EMBEDDINGS}", embeddings, sequences)


def _attentions(table: Table, tokens: Shape) -> Iterator[ModelNode]:
    """One node for each attention. It has no weights, but its multiplications count."""
    key_length = table.counts.get("attention.key_length")
    value_length = table.counts.get("attention.value_length")
    for header in table.headers:
        if header.name.endswith(_ATTENTION_OUTPUT) and len(header.shape) == 2:
            value_width = query_width = header.shape[1]
            if key_length and value_length:
                query_width = value_width * key_length // value_length
            # Each pair of tokens in a sequence multiplies query by key, and score by value.
            count = math.prod(tokens) * tokens[-1] * (query_width + value_width)
            name = f"{header.name.removesuffix(_ATTENTION_OUTPUT)}.attention"
            yield ModelNode(name, "FLASH_ATTN_EXT", count, graphs.NO_LAYER)


def _product_node(name: str, header: Header, rows: int) -> ModelNode:
    def product() -> graphs.Operation:
        x_shape = rows, header.shape[1]
        return operations.matmul_gguf(x_shape, _blocks(header), header.type_name, _ARITHMETIC)

    node = ModelNode(name, "MUL_MAT", multiplications=rows * math.prod(header.shape))
    return graphs.with_operation(node, product)


def _lookup(header: Header, rows: int) -> graphs.Operation:
    """A table lookup, as the dequantization of `rows` rows that are spread over the table."""
    table = _blocks(header)
    table.require_loadable()
    count, length = table.shape

    def read() -> Array:
        return table.values("weights")[np.arange(1, rows + 1) * count // (rows + 1)]

    data = ModelTensor((rows, length), UINT8, read)
    return graphs.Operation("dequantize_gguf", {"data": data}, {"format": header.type_name}.copy)


def _blocks(header: Header) -> ModelTensor:
    if "float" in header.type_name:
        raise NotCoveredError(graphs.ON_FLOATS)
    if not header.is_block_format:
        raise NotCoveredError(f"no layer reads its format, {header.type_name}")
    if not header.nbytes:
        raise NotCoveredError("its weights have no elements")
    rows = header.shape[0]
    return ModelTensor((header.nbytes,), UINT8, header.load).reshaped((rows, header.nbytes // rows))
