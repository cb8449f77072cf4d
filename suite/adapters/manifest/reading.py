"""Reads a manifest and its kernels' sources, and makes the checks that need no case."""

import re
import tomllib
from collections.abc import Sequence
from pathlib import Path

import msgspec

from suite.adapters.manifest import schema
from suite.adapters.manifest.expressions import Expression, check_expression
from suite.adapters.manifest.schema import Conditional, KernelTable, Manifest, ManifestTable, at_key
from suite.adapters.manifest.scope import names_for
from suite.adapters.rules import declared
from suite.digests import digest_of, folder_digest
from suite.errors import InputError
from suite.reference import LAYERS
from suite.reference.layer import Signature
from suite.sources import read_source
from suite.tensor.types import FLOATS, READABLE_CODES, SCALAR_TYPES, require_type

_MACRO = re.compile(r"[A-Za-z_]\w*(\([\w, .]*\))?", re.ASCII)
MAX_MANIFEST_BYTES = 1 << 20
_TABLES: dict[str, type[msgspec.Struct]] = {  # the kind of table under each key of a manifest
    "supports": schema.Supports,
    "values": schema.Values,
    "tensors": schema.Storage,
    **dict.fromkeys(("kernel", "preparation"), KernelTable),
    **dict.fromkeys(("options", "defines"), schema.Conditional),
}


def load_manifest(path: Path) -> Manifest:
    with at_key(path):
        table = _parse(path)
        _check_table(table)
        sources = {key: _source(path, table, key, step) for key, step in table.all_steps.items()}
    return Manifest(path, table, sources)


def manifests_digest(manifests: Sequence[Manifest]) -> str:
    parts = []
    for manifest in manifests:
        parts += [repr(manifest.table), *manifest.sources.values()]
        steps = manifest.table.all_steps.values()
        options = manifest.table.options + [option for step in steps for option in step.options]
        text = " ".join(str(getattr(option, "value", option)) for option in options)
        # Headers in the -I folders are read by the driver, so `sources` does not include them.
        for folder in re.findall(r"(?:^| )-I *(\S+)", text):
            parts.append(folder_digest(Path(folder), (".h", ".cl", ".inc", ".clh")))
    return digest_of(parts)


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


def _check_table(table: ManifestTable) -> None:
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
    for key, kernel in table.all_steps.items():
        _check_kernel(key, kernel, table, names)


def _check_supports(supports: schema.Supports, layer: Signature) -> None:
    inputs = supports.types_by_input(layer)
    if not inputs or not all(inputs.values()):
        raise InputError("supports.input_types: it must name a type")
    for key, named in (("input_types", inputs), ("values.of", supports.values.of)):
        with at_key(f"supports.{key}"):
            for name in named:
                _require_among(name, layer.inputs, "inputs")
    parameters = names_for(layer)
    has_integer_weights = "weight_zero_point" in parameters  # they may be int8 or uint8
    if has_integer_weights and len(inputs) < len(layer.inputs):
        raise InputError(
            f"supports.input_types: {layer.name} needs those of each input, "
            'as in { x = ["int8"], weights = ["int8"] }'
        )
    if "dtype" in parameters and not supports.output_types:  # `dtype` chooses the output's type
        raise InputError(f"supports.output_types: {layer.name} needs it")
    for parameter, key in schema.CHOICE_KEYS.items():
        if parameter in parameters and not getattr(supports, key):
            raise InputError(f"supports.{key}: {layer.name} needs it")
        with at_key(f"supports.{key}"):
            _check_choices(parameter, getattr(supports, key))
    with at_key("supports.computes_in"):
        declared(supports.computes_in, layer.name)  # it raises for an unknown arithmetic
        if supports.computes_in and supports.arithmetics != ["float32"]:  # which is the default
            raise InputError("it takes the place of supports.arithmetics: give only one of them")
    input_types = [name for names in inputs.values() for name in names]
    for key, names in (("input", input_types), ("output", supports.output_types)):
        with at_key(f"supports.{key}_types"):
            for name in names:
                require_type("a tensor", schema.type_named(name), FLOATS + READABLE_CODES)
    if supports.alignment not in [1 << power for power in range(13)]:
        raise InputError("supports.alignment: it must be a power of two, up to 4096")


def _check_choices(parameter: str, listed: list[str]) -> None:
    """Refuses a listed value, such as a rounding, that no layer at all offers."""
    offered = [name for layer in LAYERS.values() for name in layer.choices.get(parameter, ())]
    if parameter == "output_stage":
        offered.append("none")
    known = dict.fromkeys(str(name).lower() for name in offered)
    for name in listed:
        if name.lower() not in known:
            raise InputError(f"{parameter} is {name!r}: it must be one of {', '.join(known)}")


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


def _check_storage(name: str, storage: schema.Storage, layer: Signature, names: set[str]) -> None:
    with at_key("tensors"):
        _require_among(name, (*layer.inputs, *layer.outputs), "tensors")
    _check(f"tensors.{name}.pad_to", storage.pad_to, names)
    uses_stride_or_offset = re.search(r"\.\s*(stride|offset)\b", str(storage.pad_to))
    if uses_stride_or_offset:  # that would be circular
        raise InputError(f"tensors.{name}.pad_to: strides and offsets follow from it")
    if isinstance(storage.order, str):
        is_valid_order = storage.order.upper() in schema.ORDERS
    else:
        is_valid_order = sorted(storage.order) == list(range(len(storage.order)))
    if not is_valid_order:
        raise InputError(
            f"tensors.{name}.order: it must be one of {', '.join(schema.ORDERS)}, "
            "or list each axis once, as [1, 0] does"
        )


def _check_kernel(key: str, kernel: KernelTable, table: ManifestTable, names: set[str]) -> None:
    _check(f"{key}.when", kernel.when, names)
    for name, expression in kernel.for_each.items():
        _check(f"{key}.for_each.{name}", expression, names)
    names = {*names, *kernel.for_each}
    if not schema.is_name(kernel.entry):
        if not re.search("['\"]", kernel.entry):  # an expression would have quoted names in it
            raise InputError(f"{key}.entry: {kernel.entry!r} is no name for a kernel")
        _check(f"{key}.entry", kernel.entry, names)
    _check_build(f"{key}.", kernel, names)
    _check(f"{key}.global_size", kernel.global_size, names)
    _check(f"{key}.local_size", kernel.local_size, names)
    for index, argument in enumerate(kernel.arguments):
        with at_key(f"{key}.arguments[{index}]"):
            _check_argument(argument, table, names)
            if key in table.steps("preparation") and "tensor" in argument:
                _require_constant(argument["tensor"], LAYERS[table.layer].signature)


def _check_argument(argument: schema.Argument, table: ManifestTable, names: set[str]) -> None:
    kind, layer = schema.kind_of(argument), LAYERS[table.layer]
    # Any other kind is a scalar or vector type, and `spread` makes several arguments of a list.
    allowed_keys = {kind, "when", *schema.ARGUMENT_KINDS.get(kind, {"spread"})}
    if unknown := set(argument) - allowed_keys:
        raise InputError(f"{kind} takes no {min(unknown)}")
    if kind == "tensor":
        _require_among(argument[kind], (*layer.inputs, *layer.outputs), "tensors")
    if kind == "scratch" and "bytes" not in argument and argument[kind] not in table.scratch:
        raise InputError(f"scratch needs bytes, or a size for {argument[kind]} under [scratch]")
    if kind == "constant" and "type" not in argument:
        raise InputError("constant needs type")
    if argument.get("type", "float") not in SCALAR_TYPES:
        raise InputError(f"type: it must be one of {', '.join(SCALAR_TYPES)}")
    if schema.IMAGE_KEYS & set(argument) and argument.get("image") not in schema.PIXELS:
        raise InputError(
            f"image: it must be a pixel's type: {', '.join(schema.CHANNEL_TYPES)}, "
            "alone or with 2 or 4 channels, as in float4"
        )
    if "height" in argument and "width" not in argument:
        raise InputError("an image with a height needs a width")
    for key in argument.keys() - {"tensor", "scratch", "type", "image"}:
        _check(key, argument[key], names)


def _require_constant(name: Expression, layer: Signature) -> None:
    if name not in layer.constants:
        raise InputError(
            f"preparation is not timed, so it cannot take {name}. It may take the constant inputs "
            f"of {layer.name}: {', '.join(layer.constants) or 'there are none'}"
        )


def _require_among(name: Expression, names: tuple[str, ...], what: str) -> None:
    if name not in names:
        raise InputError(f"{name!r} is none of the {what} {', '.join(names)}")


def _check(key: str, expressions: Expression | list[Expression], names: set[str]) -> None:
    with at_key(key):
        for expression in schema.listed(expressions):
            check_expression(expression, names)
