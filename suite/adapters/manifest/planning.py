"""From a manifest and a case to launches."""

import itertools
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from suite.adapters.layout import Layout
from suite.adapters.manifest import schema
from suite.adapters.manifest.expressions import Expression, count, evaluate
from suite.adapters.manifest.schema import (
    Conditional,
    Kernel,
    KernelTable,
    ManifestTable,
    at_key,
    is_name,
    listed,
)
from suite.adapters.manifest.scope import Scope
from suite.backend.launch import (
    Argument,
    Constant,
    Image,
    Launch,
    Local,
    Scratch,
    Tensor,
    Value,
)
from suite.errors import InputError, UnsupportedError
from suite.tensor.types import SCALAR_TYPES, Array

Values = Mapping[str, Any]

MOST_LAUNCHES = 1024  # of one kernel
# Drivers split options at spaces, and each treats quotes in its own way.
_PLAIN_TEXT = re.compile(r"[\w.,+\-*/()<>=!&|^~%?:\[\]]*", re.ASCII)


def plan_launches(table: ManifestTable, kernels: Sequence[Kernel], scope: Scope) -> list[Launch]:
    launches = (
        _launch(table, kernel, scope, values)
        for kernel in kernels
        if value_at(f"{kernel.key}.when", kernel.table.when, scope.values)
        for values in _repeats(kernel, scope.values)
    )
    return [launch for launch in launches if launch]


def _repeats(kernel: Kernel, values: Values) -> Iterator[Values]:
    """The values of all names, once for each launch that `for_each` asks for."""
    lists = {}
    for name, expression in kernel.table.for_each.items():
        with at_key(f"{kernel.key}.for_each.{name}"):
            lists[name] = evaluate(expression, values)
            if not isinstance(lists[name], list | tuple):
                raise InputError(f"{expression!r} gives no list, as range(...) does")
    if (total := math.prod(map(len, lists.values()))) > MOST_LAUNCHES:
        raise UnsupportedError(
            f"{kernel.key}.for_each gives {total:,} launches, and the limit is {MOST_LAUNCHES:,}"
        )
    for items in itertools.product(*lists.values()):
        yield {**values, **dict(zip(lists, items, strict=True))}


def _launch(table: ManifestTable, kernel: Kernel, scope: Scope, values: Values) -> Launch | None:
    own, prefix = kernel.table, f"{kernel.key}."
    global_size, local_size = _work_sizes(prefix, own, values)
    if 0 in global_size:
        return None
    arguments = []
    for place, argument in enumerate(own.arguments):
        with at_key(f"{prefix}arguments[{place}]"):
            if evaluate(argument.get("when", True), values):
                arguments += _arguments(argument, table, scope.layouts(), values)
    entry = own.entry if is_name(own.entry) else value_at(prefix + "entry", own.entry, values)
    if not is_name(entry):
        raise InputError(f"{prefix}entry: {entry!r} is no name for a kernel")
    options = (*_options("", table, values), *_options(prefix, own, values))
    source = _prelude("", table, values) + _prelude(prefix, own, values) + kernel.source
    return Launch(source, options, entry, tuple(arguments), global_size, local_size or None)


def value_at(key: str, expression: Expression, values: Values) -> Any:
    with at_key(key):
        return evaluate(expression, values)


def _options(prefix: str, table: ManifestTable | KernelTable, values: Values) -> list[str]:
    options = []
    for index, option in enumerate(table.options):
        option = option if isinstance(option, Conditional) else Conditional(value=option)
        if value_at(f"{prefix}options[{index}]", option.when, values):
            options += str(option.value).split()
    for name, value in _defines(prefix, table, values):
        if is_name(name):
            with at_key(f"{prefix}defines.{name}"):
                options.append(f"-D{name}={_literal(value)}")
    return options


def _prelude(prefix: str, table: ManifestTable | KernelTable, values: Values) -> str:
    """Text that precedes the source. It holds function-like macros, which not every driver takes.

    The manifest's own `prelude` follows them.
    """
    lines = []
    for name, value in _defines(prefix, table, values):
        if not is_name(name):
            with at_key(f"{prefix}defines.{name}"):
                body = value.strip() if isinstance(value, str) else _literal(value)
                if body.endswith("\\") or not body.isprintable():
                    raise InputError(f"{body!r} is not one line of text")
            lines.append(f"#define {name} {body}")
    if table.prelude:
        lines += [f'#line 1 "{prefix}prelude"', table.prelude, ""]
    return "".join(f"{line}\n" for line in lines)


def _defines(
    prefix: str, table: ManifestTable | KernelTable, values: Values
) -> Iterator[tuple[str, object]]:
    for name, define in table.defines.items():
        define = define if isinstance(define, Conditional) else Conditional(value=define)
        if value_at(f"{prefix}defines.{name}", define.when, values):
            yield name, value_at(f"{prefix}defines.{name}", define.value, values)


def _literal(value: object) -> str:
    if isinstance(value, int):
        return str(int(value))
    if isinstance(value, float):
        if not math.isfinite(value):
            return "NAN" if math.isnan(value) else "-INFINITY" if value < 0 else "INFINITY"
        # A hex float is exact. Its trailing zeros are dropped: 0x1.8000p+0 becomes 0x1.8p+0f.
        return re.sub(r"\.?0*p", "p", value.hex()).replace("0xp", "0x0p") + "f"
    if isinstance(value, str) and _PLAIN_TEXT.fullmatch(value):
        return value
    raise InputError(f"{value!r} is no number, nor text without spaces and quotes")


def _work_sizes(
    prefix: str, kernel: KernelTable, values: Values
) -> tuple[tuple[int, ...], tuple[int, ...]]:
    with at_key(prefix + "global_size"):
        sizes = tuple(count(size, values, least=0) for size in listed(kernel.global_size))
        if not 1 <= len(sizes) <= 3:
            raise InputError(f"it has {len(sizes)} dimensions: it must have 1 to 3")
    with at_key(prefix + "local_size"):
        # An empty launch gets no local size, since a tuple times False is empty.
        local = tuple(count(size, values) for size in listed(kernel.local_size)) * all(sizes)
        if local and (len(local) != len(sizes) or any(np.mod(sizes, local))):
            raise InputError(f"{list(local)} does not divide the global size {list(sizes)}")
    return sizes, local


def _arguments(
    argument: schema.Argument, table: ManifestTable, layouts: Mapping[str, Layout], values: Values
) -> list[Argument]:
    kind = schema.kind_of(argument)
    if kind == "tensor":
        name = str(argument[kind])
        if "image" in argument and layouts[name].offset:
            raise InputError(f"{name} is an image, so the manifest cannot read {name}.offset")
        return [_as_image(Tensor(name), layouts[name].nbytes, argument, values)]
    if kind == "scratch":
        name = str(argument[kind])
        size = count(argument["bytes"] if "bytes" in argument else table.scratch[name], values, 0)
        return [_as_image(Scratch(f"scratch {name}", max(size, 1)), size, argument, values)]
    if kind == "local":
        return [Local(count(argument[kind], values))]
    if kind == "constant":
        return [Constant(_numbers(argument[kind], str(argument["type"]), values))]
    match = schema.BY_VALUE.fullmatch(kind)
    assert match is not None
    numbers = _numbers(argument[kind], match[1], values)
    width = int(match[2] or 1)
    is_spread = evaluate(argument.get("spread", False), values)
    if numbers.size % width if is_spread else numbers.size != width:
        raise InputError(f"{argument[kind]!r} gives {numbers.size} values for a {kind}")
    return [Value(vector) for vector in numbers.reshape(-1, width)]


def _as_image(
    buffer: Tensor | Scratch, nbytes: int, argument: schema.Argument, values: Values
) -> Argument:
    """The buffer itself, unless the argument asks for an image over it."""
    if "image" not in argument:
        return buffer
    order, channel_type = schema.PIXELS[str(argument["image"])]
    all_pixels = nbytes // Image(buffer, order, channel_type, 1).pixel_bytes
    width = count(argument.get("width", all_pixels), values, least=0)
    height = count(argument["height"], values, least=0) if "height" in argument else None
    image = Image(buffer, order, channel_type, width, height)
    if image.nbytes > nbytes:
        raise InputError(f"the image has {image.nbytes:,} bytes, and its buffer only {nbytes:,}")
    return image


def _numbers(expression: Expression, c_type: str, values: Values) -> Array:
    value = evaluate(expression, values)
    numbers = value if isinstance(value, list | tuple) else [value]
    dtype = np.dtype(SCALAR_TYPES[c_type])
    if value is None:
        raise InputError(f"{expression!r} is None in this case: add `or 0`, or a `when`")
    if not numbers or not all(isinstance(number, int | float) for number in numbers):
        raise InputError(f"{expression!r} gives no numbers")
    if dtype.kind != "f":
        limits = np.iinfo(dtype)
        for number in numbers:
            if not limits.min <= number <= limits.max or number != int(number):
                raise InputError(f"{expression!r} gives {number}, which is no {c_type}")
    return np.array(numbers, dtype)
