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

import suite.reference  # noqa: F401  (registers the layers)
from suite.adapters.manifest.expressions import Expression, check_expression, names_for
from suite.errors import InputError
from suite.reference.layer import LAYERS, Signature
from suite.sources import read_source
from suite.tensor.types import FLOATS, READABLE_CODES, SCALAR_TYPES, DType, dtype_of, require_type

MAX_MANIFEST_BYTES = 1 << 20
# Each kind of argument, and the other keys that it needs and may have.
_ARGUMENT_KINDS: dict[str, tuple[set[str], set[str]]] = {
    "tensor": (set(), set()),
    "scratch": ({"bytes"}, {"bytes"}),
    "constant": ({"type"}, {"type"}),
    "local": (set(), set()),
}
# For each parameter that is one of several names, the key of `[supports]` that lists some.
CHOICE_KEYS = {"rounding": "roundings", "format": "formats"}
BY_VALUE = re.compile(rf"({'|'.join(SCALAR_TYPES)})(2|4|8|16)?")
_IDENTIFIER = re.compile(r"[A-Za-z_]\w*", re.ASCII)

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


class Supports(_Table, frozen=True):
    input_types: list[str]
    output_types: list[str] = []
    roundings: list[str] = msgspec.field(default_factory=lambda: ["half_even"])
    axes: list[int | Literal["tensor", "any"]] = msgspec.field(default_factory=lambda: ["tensor"])
    blocks: bool = False
    formats: list[str] = []
    when: Expression | list[Expression] = True
    values: Values = Values()
    alignment: int = 1


class KernelTable(_Table, frozen=True):
    entry: str
    arguments: list[Argument]
    global_size: Expression | list[Expression]
    local_size: Expression | list[Expression] = []
    source: str | None = None
    when: Expression = True
    options: list[str | Conditional] = []
    defines: dict[str, Expression | Conditional] = {}


class ManifestTable(_Table, frozen=True):
    layer: str
    supports: Supports
    kernel: KernelTable | list[KernelTable]
    format: Literal[1] = 1
    source: str | None = None
    include: list[str] = []
    options: list[str | Conditional] = []
    defines: dict[str, Expression | Conditional] = {}
    let: dict[str, Expression] = {}


@dataclass(frozen=True)
class Manifest:
    path: Path
    table: ManifestTable
    kernels: list[KernelTable]
    sources: list[str]  # one for each kernel

    @property
    def folders_in_options(self) -> list[Path]:
        """Those that an -I names."""
        options = self.table.options + [each for table in self.kernels for each in table.options]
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
        layer, kernels = (
            LAYERS[table.layer].signature,
            table.kernel if isinstance(table.kernel, list) else [table.kernel],
        )
        if not kernels:
            raise InputError("kernel: there must be at least one")
        _check_supports(table.supports, layer)
        names = names_for(layer)
        for name, expression in table.let.items():
            _check(f"let.{name}", expression, names)
            names.add(name)
        _check("supports.when", table.supports.when, names)
        _check_build("", table, names)
        for index, kernel in enumerate(kernels):
            _check_kernel(f"kernel[{index}].", kernel, layer, names)
        sources = [_source(path, table, index, kernel) for index, kernel in enumerate(kernels)]
    return Manifest(path, table, kernels, sources)


def type_named(name: str) -> DType:
    """OpenCL C's names go first: NumPy takes "float" for float64, and "int" for int64."""
    return dtype_of(SCALAR_TYPES.get(name, name))


def listed(value: Expression | list[Expression]) -> list[Expression]:
    return value if isinstance(value, list) else [value]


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
    except (OSError, tomllib.TOMLDecodeError, msgspec.ValidationError) as error:
        raise InputError(str(error).replace("`$.", "`")) from None


def _source(path: Path, table: ManifestTable, index: int, kernel: KernelTable) -> str:
    def beside(name: str) -> Path:
        return path.parent / Path(name.replace("\\", "/")).expanduser()

    for folder in table.include:
        if not beside(folder).is_dir():
            raise InputError(f"include: {beside(folder)} is no folder")
    with at_key(f"kernel[{index}].source" if kernel.source else "source"):
        if not (name := kernel.source or table.source):
            raise InputError("it is missing")
        try:
            return read_source(beside(name), [beside(folder) for folder in table.include])
        except OSError as error:
            raise InputError(f"cannot read {error.filename}: {error.strerror}") from None


def _check_supports(supports: Supports, layer: Signature) -> None:
    if not supports.input_types:
        raise InputError("supports.input_types: it must name a type")
    if "dtype" in names_for(layer) and not supports.output_types:
        raise InputError(f"supports.output_types: {layer.name} needs it")
    for parameter, key in CHOICE_KEYS.items():
        if parameter in names_for(layer) and not getattr(supports, key):
            raise InputError(f"supports.{key}: {layer.name} needs it")
        known = dict.fromkeys(
            n for each in LAYERS.values() for n in each.choices.get(parameter, ())
        )
        for name in getattr(supports, key):
            if name.lower() not in known:
                raise InputError(
                    f"supports.{key}: {parameter} is {name!r}: it must be one of {', '.join(known)}"
                )
    for key, names in (("input", supports.input_types), ("output", supports.output_types)):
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
        if not _IDENTIFIER.fullmatch(name):
            raise InputError(f"{prefix}defines: {name!r} is no name for a macro")
        parts = [value.value, value.when] if isinstance(value, Conditional) else value
        _check(f"{prefix}defines.{name}", parts, names)


def _check_kernel(prefix: str, kernel: KernelTable, layer: Signature, names: set[str]) -> None:
    if not _IDENTIFIER.fullmatch(kernel.entry):
        raise InputError(f"{prefix}entry: {kernel.entry!r} is no name for a kernel")
    _check_build(prefix, kernel, names)
    for key in ("when", "global_size", "local_size"):
        _check(prefix + key, getattr(kernel, key), names)
    tensors = (*layer.inputs, *layer.outputs)
    for index, argument in enumerate(kernel.arguments):
        with at_key(f"{prefix}arguments[{index}]"):
            kind = kind_of(argument)
            needed, allowed = _ARGUMENT_KINDS.get(kind, (set(), set()))
            if missing := needed - set(argument):
                raise InputError(f"{kind} needs {missing.pop()}")
            if unknown := set(argument) - allowed - {kind, "when"}:
                raise InputError(f"{kind} takes no {unknown.pop()}")
            if kind == "tensor" and argument[kind] not in tensors:
                raise InputError(f"{argument[kind]!r} is none of the tensors {', '.join(tensors)}")
            for key in argument.keys() - {"tensor", "scratch", "type"}:
                _check(key, argument[key], names)
            if argument.get("type", "float") not in SCALAR_TYPES:
                raise InputError(f"type: it must be one of {', '.join(SCALAR_TYPES)}")


def _check(key: str, expressions: Expression | list[Expression], names: set[str]) -> None:
    with at_key(key):
        for expression in listed(expressions):
            check_expression(expression, names)
