"""quantize_gguf and dequantize_gguf: gguf.cl. A block has parts, and a part has `slices` slices of
`spread` elements each. The codes of a part's slices share their bytes."""

import functools

import numpy as np

from suite.backend.launch import Launch, Local, Tensor
from suite.impl.runtime.calls import Device, Input, Output, call, on_device_or
from suite.impl.runtime.design import Design, inferred
from suite.impl.runtime.operator import Operator, methods_for
from suite.impl.sizes import ceil_div, round_up
from suite.impl.skeletons.map import MapParameters
from suite.impl.skeletons.planning import CHUNK_BYTES, Dispatch, Kernel, launch_of, placed, values
from suite.impl.skeletons.rows import RowParameters, staged_group
from suite.impl.tuning import Target
from suite.reference.gguf.operands import (
    EXPONENT,
    FLOAT8,
    BlockFormat,
    bytes_for,
    floats_for,
    format_of,
)
from suite.tensor.arrays import byte_array, float_array
from suite.tensor.info import Shaped, TensorInfo, info_of
from suite.tensor.types import FLOAT32, UINT8

_TILE_WIDTH = 32  # a GPU decodes tiles of consecutive parts, with this many in each row


def quantize_gguf(x: Input, format: str, *, device: Device = None) -> Output:
    """The bytes of GGUF's q8_0, q4_0 or mxfp4 blocks along the last axis."""
    source = on_device_or(float_array, "x", x)
    return call(quantize_design(source, format=format), device, source)[0]


def dequantize_gguf(data: Input, format: str, *, device: Device = None) -> Output:
    """The float32 values of GGUF blocks."""
    source = on_device_or(byte_array, "data", data)
    return call(dequantize_design(source, format=format), device, source)[0]


def quantize_design(x: Shaped, data: TensorInfo | None = None, *, format: str) -> Design:
    block, floats = format_of(format, writing=True), info_of(x)
    data = inferred("data", data, bytes_for(x, block))
    kernel = Kernel("gguf/gguf.cl", "quantize_gguf", x.dtype, UINT8)
    plan = functools.partial(_plan, kernel, block, floats.size)
    return Design("quantize_gguf", {"x": floats}, {"data": data}, plan)


def dequantize_design(data: Shaped, x: TensorInfo | None = None, *, format: str) -> Design:
    block = format_of(format)
    x = inferred("x", x, floats_for(data, block))
    kernel = Kernel("gguf/gguf.cl", "dequantize_gguf", UINT8, FLOAT32)
    plan = functools.partial(_plan, kernel, block, x.size)
    return Design("dequantize_gguf", {"data": info_of(data)}, {"x": x}, plan)


def format_macros(format: BlockFormat) -> dict[str, object]:
    """A row of the table of GGUF formats, as the macros that gguf_decode.h describes."""
    return {
        f"FORMAT_{format.name.upper()}": 1,
        "BLOCK_ELEMENTS": format.elements,
        "BLOCK_SIZE": format.nbytes,
        "SUB_BLOCK": format.sub_block,
        "CODE_BITS": format.code_bits,
        "ZERO": format.zero,
        "SPREAD": format.spread,
        "SLICES": format.slices,
        "HAS_FACTORS": int(format.has_factors),
        "HAS_MINIMUM": int(format.has_offset),
        "HAS_EXPONENT": int(format.scale_type == EXPONENT),
        "HAS_FLOAT8S": int(format.scale_type == FLOAT8),
        "D_AT": format.halves[0] if format.halves else 0,  # the float16 scale's byte position
        "M_AT": format.halves[1] if format.has_offset else 0,  # the float16 minimum's position
    }


def _plan(kernel: Kernel, format: BlockFormat, elements: int, target: Target) -> list[Launch]:
    quantizes = kernel.entry == "quantize_gguf"
    blocks, local_memory = elements // format.elements, []
    settings = target.parameters(MapParameters)
    group, width = settings.group, kernel.width(target)
    if target.cpu_shape:  # a work-item takes several whole blocks
        blocks_per_item = ceil_div(settings.vectors * width, format.elements)
        work_items = ceil_div(blocks, blocks_per_item)
        macros = {"ITEM_BLOCKS": blocks_per_item}
    elif quantizes:  # a GPU's work-item takes one block, which is staged (copied) to local memory
        input_bytes = format.elements * kernel.src.itemsize
        group = staged_group(target, target.parameters(RowParameters).group, input_bytes)
        work_items, width = blocks, kernel.staged_width(target)
        item_bytes = input_bytes + CHUNK_BYTES + format.nbytes  # padded against bank conflicts
        local_memory = [Local(round_up(group * item_bytes, CHUNK_BYTES))]
        macros = {"INPUT_WORDS": input_bytes // CHUNK_BYTES}  # a word here is a chunk of 16 bytes
    else:
        # The parts are numbered row by row, 32 in a row, so that neighbours' accesses coalesce.
        # A work-item decodes `tile_rows` parts of one column: one vector of each of their slices.
        # The setting `widening_vectors` says how many vectors that should be in all.
        tile_rows = max(settings.widening_vectors // format.slices, 1)
        parts = elements // (format.slices * format.spread)
        columns = ceil_div(parts, tile_rows * _TILE_WIDTH) * _TILE_WIDTH  # in all tiles
        vectors_per_slice = format.spread // width
        work_items = columns * vectors_per_slice
        macros = {"TILE_ROWS": tile_rows, "TILE_WIDTH": _TILE_WIDTH}
    src, dst = ("x", "data") if quantizes else ("data", "x")
    arguments = *placed(Tensor(src), Tensor(dst)), *local_memory, *values(np.uint64, blocks)
    work = Dispatch(work_items, group, elements, compute_bound=True)
    macros |= {"WIDTH": width}
    return [launch_of(target, kernel, format_macros(format) | macros, arguments, work)]


class QuantizeGguf(Operator):
    """Runs on (x, data)."""

    validate, configure = methods_for(quantize_design)


class DequantizeGguf(Operator):
    """Runs on (data, x)."""

    validate, configure = methods_for(dequantize_design)
