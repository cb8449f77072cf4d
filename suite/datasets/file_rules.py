"""What the readers of all tensor files agree on: limits, and the names of stored types."""

MAX_TENSOR_BYTES = 4 << 30
MAX_FILE_BYTES = 256 << 30
MAX_TENSORS = 10_000

# As safetensors and GGUF call them.
STORED_TYPES = {
    "F64": "float64",
    "F32": "float32",
    "F16": "float16",
    "BF16": "bfloat16",
    "I8": "int8",
    "U8": "uint8",
    "I16": "int16",
    "U16": "uint16",
}


def require_at_most(limit: int, count: int, what: str) -> None:
    if count > limit:
        raise ValueError(f"it declares {count:,} {what}: the limit is {limit:,}")
