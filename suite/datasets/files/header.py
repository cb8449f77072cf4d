"""What the reader of a tensor file says of each tensor, and the limits that all readers keep."""

from collections.abc import Callable
from typing import NamedTuple

from suite.tensor.types import Array, Shape

MAX_TENSOR_BYTES = 4 << 30  # a larger tensor is skipped, and the file's others are still used
MAX_FILE_BYTES = 256 << 30
_MAX_TENSORS = 10_000  # in one file
TENSOR_LIMIT = f"the limit for a tensor is {MAX_TENSOR_BYTES >> 30} GiB"

# From the type names of safetensors and GGUF to NumPy's.
STORED_TYPES = {
    "F64": "float64",
    "F32": "float32",
    "F16": "float16",
    "BF16": "bfloat16",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E5M2": "float8_e5m2",
    "I8": "int8",
    "U8": "uint8",
    "I16": "int16",
    "U16": "uint16",
    "I32": "int32",
}


class Header(NamedTuple):
    name: str
    shape: Shape
    type_name: str  # a NumPy type, a block format, or the file's name for an unknown type
    nbytes: int
    load: Callable[[], Array]
    is_block_format: bool = False  # it loads as flat bytes, and the shape is that of its floats


def require_bytes(name: str, found: int, nbytes: int) -> None:
    """Raises ValueError if the file holds only `found` of a tensor's `nbytes`."""
    if found < nbytes:
        limit = f", and {TENSOR_LIMIT}" if nbytes > MAX_TENSOR_BYTES else ""
        raise ValueError(f"{name!r} is truncated: {found:,} of {nbytes:,} bytes{limit}")


def require_at_most(what: str, count: int, limit: int = _MAX_TENSORS) -> None:
    if count > limit:
        raise ValueError(f"it declares {count:,} {what}: the limit is {limit:,}")
