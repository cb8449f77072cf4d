"""What the reader of a tensor file says of each tensor, and the limits that all readers keep."""

from collections.abc import Callable
from dataclasses import dataclass

from suite.tensor.types import Array, Shape

MAX_TENSOR_BYTES = 4 << 30
MAX_FILE_BYTES = 256 << 30
MAX_TENSORS = 10_000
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


@dataclass(frozen=True)
class Header:
    name: str
    shape: Shape
    type_name: str  # a NumPy type, a block format, or the file's name for an unknown type
    nbytes: int
    load: Callable[[], Array]
    is_block_format: bool = False  # it loads as flat bytes, and the shape is that of its floats

    def __post_init__(self) -> None:
        if min(self.shape, default=0) < 0:
            raise ValueError(f"{self.name!r} declares shape {self.shape}")

    @property
    def is_too_large(self) -> bool:
        """A tensor that is too large is skipped. The file's other tensors are still used."""
        return self.nbytes > MAX_TENSOR_BYTES

    def require_whole(self, found: int) -> None:
        limit = f", and {TENSOR_LIMIT}" if self.is_too_large else ""
        require_bytes(self.name, found, self.nbytes, limit)


def require_bytes(name: str, found: int, nbytes: int, remark: str = "") -> None:
    if found < nbytes:
        raise ValueError(f"{name!r} is truncated: {found:,} of {nbytes:,} bytes{remark}")


def require_at_most(limit: int, count: int, what: str) -> None:
    if count > limit:
        raise ValueError(f"it declares {count:,} {what}: the limit is {limit:,}")
