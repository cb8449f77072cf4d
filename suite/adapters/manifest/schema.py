"""A manifest's keys, and the checks that need no case."""

import contextlib
import math
import re
import tomllib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, TypeAlias

import msgspec

from suite.adapters.arithmetics import declared
from suite.adapters.manifest.expressions import Expression, check_expression
from suite.adapters.manifest.names import names_for
from suite.errors import InputError
from suite.reference import LAYERS
from suite.reference.layer import Signature
from suite.sources import read_source
from suite.tensor.types import FLOATS, READABLE_CODES, SCALAR_TYPES, DType, dtype_of, require_type

MAX_MANIFEST_BYTES = 1 << 20
_IMAGE_KEYS = {"image", "width", "height"}
# Each kind of argument, and the other keys that it may have.
_ARGUMENT_KINDS: dict[str, set[str]] = {
    "tensor": _IMAGE_KEYS,
    "scratch": {"bytes", *_IMAGE_KEYS},
    "constant": {"type"},
    "local": set(),
}
# For each parameter that is one of several names, the key of `[supports]` that lists some.
CHOICE_KEYS = {
    "rounding": "roundings",
    "format": "formats",
    "arithmetic": "arithmetics",
    "output_stage": "output_stages",
}
_CHANNEL_TYPES = {
    **{"char": "SIGNED_INT8", "short": "SIGNED_INT16", "int": "SIGNED_INT32"},
    **{"uchar": "UNSIGNED_INT8", "ushort": "UNSIGNED_INT16", "uint": "UNSIGNED_INT32"},
    **{"half": "HALF_FLOAT", "float": "FLOAT"},
}
# A pixel's type in OpenCL C, and the image format that holds it.
PIXELS = {
    name + channels: (order, channel_type)
    for name, channel_type in _CHANNEL_TYPES.items()
    for channels, order in {"": "R", "2": "RG", "4": "RGBA"}.items()
}
# Other frameworks' orders, as axes of our NHWC activations and OHWI weights.
_ORDERS = {
    name: [ours.index(letter) for letter in name]
    for ours, names in {"NHWC": "NHWC NCHW", "OHWI": "OHWI OIHW HWIO IHWO"}.items()
    for name in names.split()
}
BY_VALUE = re.compile(rf"({'|'.join(SCALAR_TYPES)})(2|4|8|16)?")
_IDENTIFIER = re.compile(r"[A-Za-z_]\w*", re.ASCII)
_MACRO = re.compile(r"[A-Za-z_]\w*(\([\w, .]*\))?", re.ASCII)

Argument: TypeAlias = dict[str, Expression]


class _Table(msgspec.Struct, frozen=True, forbid_unknown_fields=True, kw_only=True):
    pass


class Conditional(_Table, frozen=True):
    value: Expression = True
    when: Expression = True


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
    formats: list[str] = []
    arithmetics: list[str] = msgspec.field(default_factory=lambda: ["float32"])
    computes_in: list[str] = []  # by its own choice, whatever a case asks for
    output_stages: list[str] = []
    when: Expression | list[Expression] = True
    values: Values = Values()
    alignment: int = 1

    def types_by_input(self, layer: Signature) -> dict[str, list[str]]:
        types = self.input_types
        return types if isinstance(types, dict) else {layer.source: types}


class Storage(_Table, frozen=True):
    """How a kernel wants a tensor to lie in memory."""

    order: str | list[int] = []
    pad_to: Expression | list[Expression] = []

    @property
    def axes(self) -> list[int]:
        return _ORDERS[self.order.upper()] if isinstance(self.order, str) else self.order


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


# The kind of table that stands under each key.
_TABLES: dict[str, type[_Table]] = {
    "supports": Supports,
    "values": Values,
    "tensors": Storage,
    **dict.fromkeys(("kernel", "preparation"), KernelTable),
    **dict.fromkeys(("options", "defines"), Conditional),
}


@dataclass(frozen=True)
class Kernel:
    key: str  # where it stands in the manifest, as "kernel[0]"
    table: KernelTable
    source: str


@dataclass(frozen=True)
class Manifest:
    path: Path
    table: ManifestTable
    preparation: list[Kernel]
    kernels: list[Kernel]

    @property
    def sources(self) -> list[str]:
        return [each.source for each in (*self.preparation, *self.kernels)]

    @property
    def folders_in_options(self) -> list[Path]:
        """Those that an -I names."""
        tables = (each.table for each in (*self.preparation, *self.kernels))
        options = self.table.options + [each for table in tables for each in table.options]
        text = " ".join(str(getattr(each, "value", each)) for each in options)
        return [Path(name) for name in re.findall(r"(?:^| )-I *(\S+)", text)]


@contextlib.contextmanager
def at_key(key: object) -> Iterator[None]:
    """Puts the file or key before any complaint."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{key}: {error}") from None


def load_manifest(path: Path) -> Manifest:
    with at_key(path):
        table = _parse(path)
        if table.layer not in LAYERS:
            raise InputError(f"layer: {table.layer!r} is none of {', '.join(LAYERS)}")
        layer = LAYERS[table.layer].signature
        if table.kernel == []:
            raise InputError("kernel: there must be at least one")
        _check_supports(table.supports, layer)
        names = names_for(layer)
        for name, expression in table.let.items():
            _check(f"let.{name}", expression, names)
            _check(f"tune.{name}", table.tune.get(name, []), names)
            names.add(name)
        for name in table.tune.keys() - table.let.keys():
            raise InputError(f"tune.{name}: it needs its usual value under [let]")
        _check("supports.when", table.supports.when, names)
        _check_build("", table, names)
        for name, expression in table.scratch.items():
            _check(f"scratch.{name}", expression, names)
        for name, storage in table.tensors.items():
            _check_storage(name, storage, layer, names)
        steps: dict[str, list[Kernel]] = {"preparation": [], "kernel": []}
        for step, kernels in steps.items():
            given = getattr(table, step)
            for index, kernel in enumerate(given if isinstance(given, list) else [given]):
                key = f"{step}[{index}]"
                _check_kernel(key, kernel, table, layer, names)
                kernels.append(Kernel(key, kernel, _source(path, table, key, kernel)))
        for each in steps["preparation"]:
            _check_untimed(each, layer)
    return Manifest(path, table, *steps.values())


def type_named(name: str) -> DType:
    """OpenCL C's names go first: NumPy takes "float" for float64, and "int" for int64."""
    return dtype_of(SCALAR_TYPES.get(name, name))


def listed(value: Expression | list[Expression]) -> list[Expression]:
    return value if isinstance(value, list) else [value]


def is_name(text: object) -> bool:
    return isinstance(text, str) and bool(_IDENTIFIER.fullmatch(text))


def kind_of(argument: Argument) -> str:
    kinds = [key for key in argument if key in _ARGUMENT_KINDS or BY_VALUE.fullmatch(key)]
    if len(kinds) != 1:
        raise InputError(
            f"it needs just one of the keys {', '.join([*_ARGUMENT_KINDS, *SCALAR_TYPES])}; "
            f"it has {', '.join(argument) or 'none'}"
        )
    return kinds[0]


def _parse(path: Path) -> ManifestTable:
    try:
        if path.stat().st_size > MAX_MANIFEST_BYTES:
            raise InputError(f"a manifest is at most {MAX_MANIFEST_BYTES >> 20} MiB")
        return msgspec.convert(tomllib.loads(path.read_text(encoding="utf-8-sig")), ManifestTable)
    except UnicodeDecodeError:
        raise InputError("it is not UTF-8, as TOML must be: save it so") from None
    except (OSError, tomllib.TOMLDecodeError) as error:
        raise InputError(str(error)) from None
    except msgspec.ValidationError as error:
        raise InputError(_with_legal_keys(str(error)).replace("`$.", "`")) from None


def _with_legal_keys(message: str) -> str:
    if not message.startswith("Object contains unknown field"):
        return message
    # msgspec names the place as in `$.kernel[0]`, and names none at the top level.
    place = re.search(r" - at `\$\S*\.(\w+)(\[[\d.]+\])?`$", message)
    table = _TABLES.get(place[1] if place else "", ManifestTable)
    return f"{message}. The keys there are {', '.join(table.__struct_fields__)}"


def _source(path: Path, table: ManifestTable, key: str, kernel: KernelTable) -> str:
    def beside(name: str) -> Path:
        return path.parent / Path(name.replace("\\", "/")).expanduser()

    for folder in table.include:
        if not beside(folder).is_dir():
            raise InputError(f"include: {beside(folder)} is no folder")
    with at_key(f"{key}.source" if kernel.source else "source"):
        if not (name := kernel.source or table.source):
            raise InputError("it is missing")
        try:
            return read_source(beside(name), [beside(folder) for folder in table.include])
        except OSError as error:
            raise InputError(f"cannot read {error.filename}: {error.strerror}") from None


def _check_supports(supports: Supports, layer: Signature) -> None:
    inputs = supports.types_by_input(layer)
    if not inputs or not all(inputs.values()):
        raise InputError("supports.input_types: it must name a type")
    for key, named in (("input_types", inputs), ("values.of", supports.values.of)):
        with at_key(f"supports.{key}"):
            for name in named:
                _require_among(name, layer.inputs, "inputs")
    if "weight_zero_point" in names_for(layer) and len(inputs) < len(layer.inputs):
        raise InputError(
            f"supports.input_types: {layer.name} needs those of each input, "
            'as in { x = ["int8"], weights = ["int8"] }'
        )
    if "dtype" in names_for(layer) and not supports.output_types:
        raise InputError(f"supports.output_types: {layer.name} needs it")
    for parameter, key in CHOICE_KEYS.items():
        if parameter in names_for(layer) and not getattr(supports, key):
            raise InputError(f"supports.{key}: {layer.name} needs it")
        offered = (n for each in LAYERS.values() for n in each.choices.get(parameter, ()))
        known = dict.fromkeys(str(name).lower() for name in offered)
        if parameter == "output_stage":
            known["none"] = None
        for name in getattr(supports, key):
            if known and name.lower() not in known:
                raise InputError(
                    f"supports.{key}: {parameter} is {name!r}: it must be one of {', '.join(known)}"
                )
    with at_key("supports.computes_in"):
        declared(supports.computes_in, layer.name)
        if supports.computes_in and supports.arithmetics != ["float32"]:
            raise InputError("it takes the place of supports.arithmetics: give only one of them")
    input_types = [name for names in inputs.values() for name in names]
    for key, names in (("input", input_types), ("output", supports.output_types)):
        with at_key(f"supports.{key}_types"):
            for name in names:
                require_type("a tensor", type_named(name), FLOATS + READABLE_CODES)
    if supports.alignment not in [1 << power for power in range(13)]:
        raise InputError("supports.alignment: it must be a power of two, up to 4096")


def _check_build(prefix: str, table: ManifestTable | KernelTable, names: set[str]) -> None:
    for index, option in enumerate(table.options):
        text = option.value if isinstance(option, Conditional) else option
        if not isinstance(text, str) or not text.startswith("-"):
            raise InputError(f"{prefix}options[{index}]: an option starts with -")
        if isinstance(option, Conditional):
            _check(f"{prefix}options[{index}].when", option.when, names)
    for name, value in table.defines.items():
        if not _MACRO.fullmatch(name):
            raise InputError(f"{prefix}defines: {name!r} is no name for a macro")
        parts = [value.value, value.when] if isinstance(value, Conditional) else value
        _check(f"{prefix}defines.{name}", parts, names)


def _check_storage(name: str, storage: Storage, layer: Signature, names: set[str]) -> None:
    with at_key("tensors"):
        _require_among(name, (*layer.inputs, *layer.outputs), "tensors")
    _check(f"tensors.{name}.pad_to", storage.pad_to, names)
    if re.search(r"\.\s*(stride|offset)\b", str(storage.pad_to)):
        raise InputError(f"tensors.{name}.pad_to: strides and offsets follow from it")
    order = storage.order
    is_named = isinstance(order, str) and order.upper() in _ORDERS
    if not is_named and (isinstance(order, str) or sorted(order) != list(range(len(order)))):
        raise InputError(
            f"tensors.{name}.order: it must be one of {', '.join(_ORDERS)}, "
            "or list each axis once, as [1, 0] does"
        )


def _check_kernel(
    key: str, kernel: KernelTable, table: ManifestTable, layer: Signature, names: set[str]
) -> None:
    _check(f"{key}.when", kernel.when, names)
    for name, expression in kernel.for_each.items():
        _check(f"{key}.for_each.{name}", expression, names)
    names = {*names, *kernel.for_each}
    if not is_name(kernel.entry):
        if not re.search("['\"]", kernel.entry):
            raise InputError(f"{key}.entry: {kernel.entry!r} is no name for a kernel")
        _check(f"{key}.entry", kernel.entry, names)
    _check_build(f"{key}.", kernel, names)
    _check(f"{key}.global_size", kernel.global_size, names)
    _check(f"{key}.local_size", kernel.local_size, names)
    for index, argument in enumerate(kernel.arguments):
        with at_key(f"{key}.arguments[{index}]"):
            _check_argument(argument, table, layer, names)


def _check_argument(
    argument: Argument, table: ManifestTable, layer: Signature, names: set[str]
) -> None:
    kind = kind_of(argument)
    if unknown := set(argument) - _ARGUMENT_KINDS.get(kind, {"spread"}) - {kind, "when"}:
        raise InputError(f"{kind} takes no {min(unknown)}")
    if kind == "tensor":
        _require_among(argument[kind], (*layer.inputs, *layer.outputs), "tensors")
    if kind == "scratch" and "bytes" not in argument and argument[kind] not in table.scratch:
        raise InputError(f"scratch needs bytes, or a size for {argument[kind]} under [scratch]")
    if kind == "constant" and "type" not in argument:
        raise InputError("constant needs type")
    if argument.get("type", "float") not in SCALAR_TYPES:
        raise InputError(f"type: it must be one of {', '.join(SCALAR_TYPES)}")
    if _IMAGE_KEYS & set(argument) and argument.get("image") not in PIXELS:
        raise InputError(
            f"image: it must be a pixel's type: {', '.join(_CHANNEL_TYPES)}, "
            "alone or with 2 or 4 channels, as in float4"
        )
    if "height" in argument and "width" not in argument:
        raise InputError("an image with a height needs a width")
    for key in argument.keys() - {"tensor", "scratch", "type", "image"}:
        _check(key, argument[key], names)


def _check_untimed(kernel: Kernel, layer: Signature) -> None:
    for index, argument in enumerate(kernel.table.arguments):
        if "tensor" in argument and argument["tensor"] not in layer.constants:
            raise InputError(
                f"{kernel.key}.arguments[{index}]: preparation is not timed, so it cannot take "
                f"{argument['tensor']}. It may take the constant inputs of {layer.name}: "
                f"{', '.join(layer.constants) or 'there are none'}"
            )


def _require_among(name: Expression, names: tuple[str, ...], what: str) -> None:
    if name not in names:
        raise InputError(f"{name!r} is none of the {what} {', '.join(names)}")


def _check(key: str, expressions: Expression | list[Expression], names: set[str]) -> None:
    with at_key(key):
        for expression in listed(expressions):
            check_expression(expression, names)
