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
from suite.tensor.types import FLOAT32, INT32, UINT8, Array, Shape

_SPLIT = re.compile(r"(?P<stem>.+)-\d{5}-of-(?P<count>\d{5})\.gguf")
_STACKED = "it is a stack of matrices, but neither of experts nor of attention's heads"
_UNKNOWN_USE = "the file has no expert_used_count that suits its experts"
_HEAD_WEIGHTS = (".attn_k_b.weight", ".attn_v_b.weight")  # a matrix for each head, as in DeepSeek
_EMBEDDINGS = "token_embd.weight"
_LOOKUP_WEIGHTS = (_EMBEDDINGS, "position_embd.weight", "token_types.weight")
_ATTENTION_OUTPUT = ".attn_output.weight"
_DEFAULT_ARITHMETIC = "int8"  # as in llama.cpp's CPU back end


def graph_of(path: Path, dimensions: Dimensions) -> ModelGraph:
    # The file declares no input, so assume one named "tokens", with a batch if --shape has one.
    given_shapes = dimensions.words.values()
    has_batch = any(len(shape) == 2 for shape in given_shapes)
    declared_shape = ("batch", "tokens") if has_batch else ("tokens",)
    input_shape = dimensions.filled({"tokens": declared_shape})["tokens"]
    parts = _parts_of(path)
    tables = [table_of(part) for part in parts]
    headers = [header for table in tables for header in table.headers]
    whole = Table(headers, tables[0].hyperparameters)  # only the first file has metadata
    nodes = [*_nodes(whole, input_shape), *_attentions(whole, input_shape)]
    plain_types = STORED_TYPES.values()  # floats and integers; any other counts as quantized
    has_codes = any(header.type_name not in plain_types for header in headers)
    return ModelGraph(nodes, [part for part in parts if part != path], has_codes)


def _parts_of(path: Path) -> list[Path]:  # all files of a split model, given any one of them
    if not (split := _SPLIT.fullmatch(path.name)):
        return [path]
    numbers = range(1, int(split["count"]) + 1)
    names = (f"{split['stem']}-{number:05}-of-{split['count']}.gguf" for number in numbers)
    return [file_beside(path, name, "part") for name in names]


def _nodes(table: Table, input_shape: Shape) -> Iterator[ModelNode]:
    by_name, tokens = {header.name: header for header in table.headers}, math.prod(input_shape)
    sequences = math.prod(input_shape[:-1])  # only the last token of a sequence needs its logits
    for header in table.headers:
        name, rank = header.name, len(header.shape)
        if rank < 2 or name.endswith(".bias"):
            yield ModelNode(name, "vector", multiplications=0, why_left_out=graphs.NO_MATRIX)
        elif rank == 3 and "_exps." in name:
            yield _experts_node(header, tokens, table.hyperparameters.get("expert_used_count", 0))
        elif rank == 3 and name.endswith(_HEAD_WEIGHTS):
            yield _product_node(name, header, tokens)
        elif rank > 2:
            yield ModelNode(name, "MUL_MAT", multiplications=None, why_left_out=_STACKED)
        elif name.endswith(_LOOKUP_WEIGHTS):
            node = ModelNode(name, "GET_ROWS", multiplications=0)
            yield graphs.with_operation(node, partial(_lookup, header, tokens))
        else:
            yield _product_node(name, header, sequences if name == "output.weight" else tokens)
    # A model with an output norm but no output matrix multiplies by its embeddings instead.
    is_tied = "output_norm.weight" in by_name and "output.weight" not in by_name
    if is_tied and (embeddings := by_name.get(_EMBEDDINGS)) and len(embeddings.shape) == 2:
        yield _product_node(f"output, tied to {_EMBEDDINGS}", embeddings, sequences)


def _attentions(table: Table, input_shape: Shape) -> Iterator[ModelNode]:
    """One node for each attention. It has no weights, but its multiplications count."""
    key_length = table.hyperparameters.get("attention.key_length")
    value_length = table.hyperparameters.get("attention.value_length")
    for header in table.headers:
        if header.name.endswith(_ATTENTION_OUTPUT) and len(header.shape) == 2:
            value_width = query_width = header.shape[1]  # this is heads * value_length
            if key_length and value_length:  # the queries' width is heads * key_length
                query_width = value_width * key_length // value_length
            # Each pair of tokens in a sequence multiplies query by key, and score by value.
            token_pairs = math.prod(input_shape) * input_shape[-1]  # all tokens * sequence length
            count = token_pairs * (query_width + value_width)
            name = f"{header.name.removesuffix(_ATTENTION_OUTPUT)}.attention"
            yield ModelNode(name, "FLASH_ATTN_EXT", count, graphs.NO_LAYER)


def _product_node(name: str, header: Header, rows: int) -> ModelNode:
    def product() -> graphs.Operation:
        x_shape, data = (*header.shape[:-2], rows, header.shape[-1]), _blocks(header)
        return operations.matmul_gguf(x_shape, data, header.type_name, _DEFAULT_ARITHMETIC)

    node = ModelNode(name, "MUL_MAT", multiplications=rows * math.prod(header.shape))
    return graphs.with_operation(node, product)


def _experts_node(header: Header, tokens: int, used: int) -> ModelNode:
    experts, n, k = header.shape
    if not 0 < used <= experts:
        return ModelNode(header.name, "MUL_MAT_ID", multiplications=None, why_left_out=_UNKNOWN_USE)

    def product() -> graphs.Operation:
        # A token's experts share their input. Each then brings its own row back down.
        x = ModelTensor((tokens, used if "_down_" in header.name else 1, k), FLOAT32)
        inputs = {"x": x, "data": _blocks(header), "ids": ModelTensor((tokens, used), INT32)}
        parameters = {"format": header.type_name, "arithmetic": _DEFAULT_ARITHMETIC}
        return graphs.Operation("matmul_gguf_experts", inputs, parameters.copy)

    node = ModelNode(header.name, "MUL_MAT_ID", multiplications=tokens * used * n * k)
    return graphs.with_operation(node, product)


def _lookup(header: Header, rows: int) -> graphs.Operation:
    """A table lookup, as the dequantization of `rows` evenly spaced rows of the table."""
    table = _blocks(header)
    table.require_loadable()
    table_rows, length = table.shape

    def read() -> Array:
        return table.values(what="weights")[np.arange(1, rows + 1) * table_rows // (rows + 1)]

    data = ModelTensor((rows, length), UINT8, read)
    return graphs.Operation("dequantize_gguf", {"data": data}, lambda: {"format": header.type_name})


def _blocks(header: Header) -> ModelTensor:
    if "float" in header.type_name:
        raise NotCoveredError(graphs.ON_FLOATS)
    if not header.is_block_format:
        raise NotCoveredError(f"no layer reads its format, {header.type_name}")
    if not header.nbytes:
        raise NotCoveredError("its weights have no elements")
    rows = header.shape[:-1]
    shape = *rows, header.nbytes // math.prod(rows)
    return ModelTensor((header.nbytes,), UINT8, header.load).reshaped(shape)
