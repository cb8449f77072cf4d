"""The nodes of a .gguf file. It stores no graph, but llama.cpp multiplies by each matrix once."""

import math
import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from suite.datasets.files.header import STORED_TYPES, Header
from suite.datasets.files.paths import file_beside
from suite.datasets.gguf.files import headers_of
from suite.datasets.nodes import operations
from suite.datasets.nodes.dimensions import Dimensions
from suite.datasets.nodes.operations import Graph, Node, NotCoveredError, Operation, Tensor
from suite.tensor.types import UINT8, Array

_SPLIT = re.compile(r"(?P<stem>.+)-\d{5}-of-(?P<count>\d{5})\.gguf")
_EMBEDDINGS = "token_embd.weight"
_TABLES = (_EMBEDDINGS, "position_embd.weight", "token_types.weight")
# What llama.cpp's CPU back end does. The user may name another.
_ARITHMETIC = "int8"


def graph_of(path: Path, dimensions: Dimensions) -> Graph:
    signature = ("batch", "tokens") if dimensions.has_shape_of_rank(2) else ("tokens",)
    sizes = dimensions.filled({"tokens": signature})
    parts = parts_of(path)
    headers = [header for part in parts for header in headers_of(part)]
    others = [part for part in parts if part != path]
    return Graph(list(_nodes(headers, sizes["tokens"])), sizes, others)


def parts_of(path: Path) -> list[Path]:
    """Any part of a split model stands for all of them."""
    if not (split := _SPLIT.fullmatch(path.name)):
        return [path]
    numbers = range(1, int(split["count"]) + 1)
    names = (f"{split['stem']}-{number:05}-of-{split['count']}.gguf" for number in numbers)
    return [file_beside(path, name, "part") for name in names]


def _nodes(headers: list[Header], tokens: tuple[int, ...]) -> Iterator[Node]:
    by_name, rows = {header.name: header for header in headers}, math.prod(tokens)
    # Only the last token of a sequence needs its logits.
    sequences = math.prod(tokens[:-1])
    for header in headers:
        name, rank = header.name, len(header.shape)
        if rank < 2:
            yield Node(name, "vector", why_left_out=operations.NO_MATRIX)
        elif rank > 2:
            yield Node(name, "MUL_MAT_ID", why_left_out="it is a stack of matrices, as of experts")
        elif name.endswith(_TABLES):
            yield operations.node_of(name, "GET_ROWS", partial(_lookup, header, rows))
        else:
            own_rows = sequences if name == "output.weight" else rows
            yield operations.node_of(name, "MUL_MAT", partial(_product, header, own_rows))
    is_tied = "output_norm.weight" in by_name and "output.weight" not in by_name
    if is_tied and (table := by_name.get(_EMBEDDINGS)) and len(table.shape) == 2:
        make = partial(_product, table, sequences)
        yield operations.node_of(f"output, tied to {_EMBEDDINGS}", "MUL_MAT", make)


def _product(header: Header, rows: int) -> Operation:
    shape = rows, header.shape[1]
    return operations.matmul_gguf(shape, _blocks(header), header.type_name, _ARITHMETIC)


def _lookup(header: Header, rows: int) -> Operation:
    """Of rows that are spread over the table."""
    table = _blocks(header)
    count, length = table.shape

    def read() -> Array:
        return table.values("weights")[np.arange(1, rows + 1) * count // (rows + 1)]

    data = Tensor((rows, length), UINT8, read)
    return Operation("dequantize_gguf", (data,), {"format": header.type_name}.copy)


def _blocks(header: Header) -> Tensor:
    if header.type_name in STORED_TYPES.values():
        raise NotCoveredError(operations.ON_FLOATS)
    if not header.is_block_format:
        raise NotCoveredError(f"no layer reads its format, {header.type_name}")
    if not header.nbytes:
        raise NotCoveredError("its weights have no elements")
    rows = header.shape[0]
    return Tensor((header.nbytes,), UINT8, header.load).reshaped((rows, header.nbytes // rows))
