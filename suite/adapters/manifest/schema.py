"""A manifest's keys, as types."""

import contextlib
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, TypeAlias

import msgspec

from suite.adapters.manifest.expressions import Expression
from suite.errors import InputError
from suite.reference.layer import Signature
from suite.tensor.types import SCALAR_TYPES, DType, dtype_of

IMAGE_KEYS = {"image", "width", "height"}
ARGUMENT_KINDS: dict[str, set[str]] = {  # each kind of argument, and its other keys
    "tensor": IMAGE_KEYS,
    "scratch": {"bytes", *IMAGE_KEYS},
    "constant": {"type"},
    "local": set(),
}
# For each parameter whose value is a name, the key of `[supports]` that lists the accepted names.
CHOICE_KEYS = {
    "rounding": "roundings",
    "format": "formats",
    "arithmetic": "arithmetics",
    "output_stage": "output_stages",
}
CHANNEL_TYPES = {"char": "SIGNED_INT8", "short": "SIGNED_INT16", "int": "SIGNED_INT32"}
CHANNEL_TYPES |= {"uchar": "UNSIGNED_INT8", "ushort": "UNSIGNED_INT16", "uint": "UNSIGNED_INT32"}
CHANNEL_TYPES |= {"half": "HALF_FLOAT", "float": "FLOAT"}
PIXELS = {  # a pixel's type in OpenCL C, and the image format that holds it
    name + channels: (order, channel_type)
    for name, channel_type in CHANNEL_TYPES.items()
    for channels, order in {"": "R", "2": "RG", "4": "RGBA"}.items()
}
# Other frameworks' orders, as axes of our NHWC activations and OHWI weights.
ORDERS = {"NHWC": [0, 1, 2, 3], "NCHW": [0, 3, 1, 2]}
ORDERS |= {"OHWI": [0, 1, 2, 3], "OIHW": [0, 3, 1, 2], "HWIO": [1, 2, 3, 0], "IHWO": [3, 1, 2, 0]}
# The type of a kernel's argument that is passed by value, such as int or float4.
VALUE_TYPE = re.compile(rf"(?P<scalar>{'|'.join(SCALAR_TYPES)})(?P<width>2|4|8|16)?")

Argument: TypeAlias = dict[str, Expression]


class _Table(msgspec.Struct, frozen=True, forbid_unknown_fields=True, kw_only=True):
    pass


class Conditional(_Table, frozen=True):
    value: Expression = True  # of a build option or a macro
    when: Expression = True  # the condition on which that option or macro is passed


class Values(_Table, frozen=True):
    min: float = -math.inf
    max: float = math.inf
    nan: bool = True
    infinity: bool = True
    subnormals: bool = True
    of: tuple[str, ...] = ()  # the inputs that this limits; all, if none is named


class Supports(_Table, frozen=True):
    input_types: list[str] | dict[str, list[str]]
    output_types: list[str] = []
    roundings: list[str] = msgspec.field(default_factory=lambda: ["half_even"])
    axes: list[int | Literal["tensor", "any"]] = msgspec.field(default_factory=lambda: ["tensor"])
    blocks: bool = False
    batched_weights: bool = False
    formats: list[str] = []
    # The arithmetics that a case may ask for. With `computes_in`, the kernel picks one by itself.
    arithmetics: list[str] = msgspec.field(default_factory=lambda: ["float32"])
    computes_in: list[str] = []
    output_stages: list[str] = []
    when: Expression | list[Expression] = True
    values: Values = Values()  # limits on the inputs' elements
    alignment: int = 1  # the bytes that offsets and strides must be a multiple of

    def types_by_input(self, layer: Signature) -> dict[str, list[str]]:
        types = self.input_types
        return types if isinstance(types, dict) else {layer.source: types}


class Storage(_Table, frozen=True):
    """How a kernel wants a tensor to lie in memory."""

    order: str | list[int] = []
    pad_to: Expression | list[Expression] = []

    @property
    def axis_order(self) -> list[int]:
        return ORDERS[self.order.upper()] if isinstance(self.order, str) else self.order


class KernelTable(_Table, frozen=True):
    entry: str
    arguments: list[Argument]
    global_size: Expression | list[Expression]
    local_size: Expression | list[Expression] = []
    source: str | None = None
    when: Expression = True
    for_each: dict[str, Expression] = {}
    prelude: str = ""
    options: list[str | Conditional] = []
    defines: dict[str, Expression | Conditional] = {}


class ManifestTable(_Table, frozen=True):
    layer: str
    supports: Supports
    kernel: KernelTable | list[KernelTable]
    preparation: KernelTable | list[KernelTable] = []
    format: Literal[1] = 1
    source: str | None = None
    include: list[str] = []
    prelude: str = ""
    options: list[str | Conditional] = []
    defines: dict[str, Expression | Conditional] = {}
    let: dict[str, Expression] = {}
    tune: dict[str, list[Expression]] = {}  # other values for names under [let]
    scratch: dict[str, Expression] = {}
    tensors: dict[str, Storage] = {}

    def steps(self, key: Literal["preparation", "kernel"]) -> dict[str, KernelTable]:
        """The tables under `key`, each named by its place in the file, as in "kernel[0]"."""
        tables = listed(getattr(self, key))
        return {f"{key}[{index}]": table for index, table in enumerate(tables)}

    @property
    def all_steps(self) -> dict[str, KernelTable]:
        return self.steps("preparation") | self.steps("kernel")


@dataclass(frozen=True)
class Manifest:
    path: Path
    table: ManifestTable
    sources: dict[str, str]  # the OpenCL C of each of the table's steps


@contextlib.contextmanager
def at_key(key: object) -> Iterator[None]:
    """Puts the file's or the key's name before the message of any InputError."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{key}: {error}") from None


def type_named(name: str) -> DType:
    """OpenCL C's names go first: NumPy takes "float" for float64, and "int" for int64."""
    return dtype_of(SCALAR_TYPES.get(name, name))


def listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def is_name(text: object) -> bool:
    return isinstance(text, str) and text.isascii() and text.isidentifier()


def kind_of(argument: Argument) -> str:
    kinds = [key for key in argument if key in ARGUMENT_KINDS or VALUE_TYPE.fullmatch(key)]
    if len(kinds) != 1:
        raise InputError(
            f"it needs just one of the keys {', '.join([*ARGUMENT_KINDS, *SCALAR_TYPES])}; "
            f"it has {', '.join(argument) or 'none'}"
        )
    return kinds[0]
