"""quantize_gguf and dequantize_gguf: gguf.cl."""

import functools

import numpy as np

from suite.backend.launch import Launch, Local, Tensor
from suite.impl.gguf.formats import format_macros
from suite.impl.runtime.calls import DESIGNS, Device, Input, Output, call, host_or_device
from suite.impl.runtime.context import Context
from suite.impl.runtime.operator import Design, Operator, inferred, status_of
from suite.impl.skeletons.map import MapParameters
from suite.impl.skeletons.planning import (
    CHUNK_BYTES,
    Kernel,
    ceil_div,
    launch_of,
    placed,
    round_up,
    values,
)
from suite.impl.skeletons.rows import RowParameters, staged_group
from suite.impl.tuning import Target
from suite.reference.gguf.operands import BlockFormat, bytes_for, floats_for, format_of
from suite.tensor.arrays import byte_array, float_array
from suite.tensor.info import Shaped, Status, TensorInfo, info_of
from suite.tensor.types import FLOAT32, UINT8

_BAND_PARTS = 32


class QuantizeGguf(Operator):
    """Runs on (x, data)."""

    @staticmethod
    def validate(x: TensorInfo, data: TensorInfo | None = None, *, format: str) -> Status:
        return status_of(_quantize, x, format, data)

    def configure(
        self, context: Context, x: TensorInfo, data: TensorInfo | None = None, *, format: str
    ) -> None:
        self._configure(context, _quantize(x, format, data))


class DequantizeGguf(Operator):
    """Runs on (data, x)."""

    @staticmethod
    def validate(data: TensorInfo, x: TensorInfo | None = None, *, format: str) -> Status:
        return status_of(_dequantize, data, format, x)

    def configure(
        self, context: Context, data: TensorInfo, x: TensorInfo | None = None, *, format: str
    ) -> None:
        self._configure(context, _dequantize(data, format, x))


def quantize_gguf(x: Input, format: str, *, device: Device = None) -> Output:
    """The bytes of GGUF's q8_0, q4_0 or mxfp4 blocks along the last axis."""
    source = host_or_device(float_array, "x", x)
    return call("quantize_gguf", _quantize(source, format), device, source)[0]


def dequantize_gguf(data: Input, format: str, *, device: Device = None) -> Output:
    """The float32 values of GGUF blocks."""
    source = host_or_device(byte_array, "data", data)
    return call("dequantize_gguf", _dequantize(source, format), device, source)[0]


def _quantize(x: Shaped, format: str, data: TensorInfo | None = None) -> Design:
    block, floats = format_of(format, writing=True), info_of(x)
    data = inferred("data", data, bytes_for(x, block))
    kernel = Kernel("gguf/gguf.cl", "quantize_gguf", x.dtype, UINT8)
    plan = functools.partial(_plan, kernel, block, floats.size, ("x", "data"))
    return Design({"x": floats}, {"data": data}, plan, layer="quantize_gguf")


def _dequantize(data: Shaped, format: str, x: TensorInfo | None = None) -> Design:
    block = format_of(format)
    x = inferred("x", x, floats_for(data, block))
    kernel = Kernel("gguf/gguf.cl", "dequantize_gguf", UINT8, FLOAT32)
    plan = functools.partial(_plan, kernel, block, x.size, ("data", "x"))
    return Design({"data": info_of(data)}, {"x": x}, plan, layer="dequantize_gguf")


def _plan(
    kernel: Kernel, block: BlockFormat, count: int, names: tuple[str, str], target: Target
) -> list[Launch]:
    if count == 0:
        return []
    blocks, spread, slices, shared = count // block.elements, block.spread, block.slices, []
    own = target.parameters(MapParameters)
    group, width = target.group(own.group), kernel.width(target)
    if target.cpu_shape:
        items = ceil_div(own.vectors * width, block.elements)
        work_items = ceil_div(blocks, items)
    elif kernel.dst == UINT8:
        floats_bytes = block.elements * kernel.src.itemsize
        group = staged_group(target, target.parameters(RowParameters).group, floats_bytes)
        items, work_items, width = floats_bytes // CHUNK_BYTES, blocks, kernel.staged_width(target)
        shared = [Local(round_up(group * (floats_bytes + CHUNK_BYTES + block.nbytes), CHUNK_BYTES))]
    else:
        items = max(own.widening_vectors // slices, 1)
        bands = ceil_div(count, items * _BAND_PARTS * spread * slices)
        work_items = bands * _BAND_PARTS * spread // width
    macros = {**format_macros(block), "BAND_PARTS": _BAND_PARTS, "VECTORS": items, "WIDTH": width}
    arguments = (*placed(*map(Tensor, names)), *shared, *values(np.uint64, blocks))
    return [
        launch_of(
            target,
            kernel,
            macros,
            arguments,
            count=count,
            work_items=work_items,
            group=group,
            compute_bound=True,
        )
    ]


DESIGNS.update(quantize_gguf=_quantize, dequantize_gguf=_dequantize)
