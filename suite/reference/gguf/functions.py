"""The definitions of quantize_gguf and dequantize_gguf."""

from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from suite.reference.arithmetic import row_chunks
from suite.reference.gguf.operands import bytes_for, floats_for, format_of
from suite.reference.gguf.reading import decoded
from suite.reference.gguf.writing import WRITERS
from suite.tensor.arrays import byte_array, float_array
from suite.tensor.info import TensorInfo
from suite.tensor.types import Array

_CHUNK = 1 << 17


def quantize_gguf(x: ArrayLike, format: str) -> Array:
    """The bytes of q8_0, q4_0 or mxfp4 blocks along the last axis."""
    x, layout = float_array("x", x), format_of(format, writing=True)
    output: TensorInfo = bytes_for(x, layout)
    return _by_block(WRITERS[layout.name].write, x, layout.elements, output, layout.nbytes)


def dequantize_gguf(data: ArrayLike, format: str) -> Array:
    """The float32 values of the blocks along the last axis."""
    data, layout = byte_array("data", data), format_of(format)
    output: TensorInfo = floats_for(data, layout)
    return _by_block(partial(decoded, format=format), data, layout.nbytes, output, layout.elements)


def _by_block(
    convert: Callable[[Array], Array], source: Array, n_in: int, output: TensorInfo, n_out: int
) -> Array:
    """Converts blocks of `n_in` items to blocks of `n_out`, in chunks that fit the cache."""
    blocks = source.reshape(-1, n_in)
    result = np.empty((len(blocks), n_out), output.dtype)
    with np.errstate(all="ignore"):
        for chunk in row_chunks(len(blocks), max(n_in, n_out), _CHUNK):
            result[chunk] = convert(blocks[chunk])
    return result.reshape(output.shape)
