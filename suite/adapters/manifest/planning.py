"""From a manifest and a case to launches."""

import itertools
import math
import re
from collections.abc import Iterator, Mapping
from typing import Any, Literal

import numpy as np

from suite.adapters.manifest import schema
from suite.adapters.manifest.expressions import Expression, count, evaluate
from suite.adapters.manifest.schema import Conditional, KernelTable, Manifest, ManifestTable, at_key
from suite.adapters.manifest.scope import Scope
from suite.adapters.opencl import Plan
from suite.backend import launch
from suite.backend.launch import Launch
from suite.errors import InputError, UnsupportedError
from suite.tensor.types import SCALAR_TYPES, Array, Shape

Names = Mapping[str, Any]  # the value of each name that an expression may use

MOST_LAUNCHES = 1024  # of one kernel
# Drivers split options at spaces, and each treats quotes in its own way.
_PLAIN_TEXT = re.compile(r"[\w.,+\-*/()<>=!&|^~%?:\[\]]*", re.ASCII)


def plan_of(manifest: Manifest, scope: Scope) -> Plan:
    for condition in schema.listed(manifest.table.supports.when):
        if not _value_at("supports.when", condition, scope.values):
            raise UnsupportedError(f"supports.when: {condition}")
    launches = list(_launches(manifest, "kernel", scope))
    preparation = list(_launches(manifest, "preparation", scope)) if launches else []
    return Plan(launches, scope.layouts(), preparation)


def _launches(
    manifest: Manifest, part: Literal["preparation", "kernel"], scope: Scope
) -> Iterator[Launch]:
    for key, kernel in manifest.table.steps(part).items():
        for values in _repeats(key, kernel, scope.values):
            sizes, local_size = _work_sizes(key, kernel, values)
            if 0 in sizes:
                continue
            arguments = []
            for place, argument in enumerate(kernel.arguments):
                with at_key(f"{key}.arguments[{place}]"):
                    if evaluate(argument.get("when", True), values):
                        arguments += _arguments(argument, manifest.table, scope, values)
            entry = kernel.entry
            if not schema.is_name(entry):
                entry = _value_at(f"{key}.entry", entry, values)
            if not schema.is_name(entry):
                raise InputError(f"{key}.entry: {entry!r} is no name for a kernel")
            shared_options, shared_prelude = _options_and_prelude("", manifest.table, values)
            options, prelude = _options_and_prelude(f"{key}.", kernel, values)
            source = shared_prelude + prelude + manifest.sources[key]
            yield Launch(
                source, (*shared_options, *options), entry, tuple(arguments), sizes, local_size
            )


def _repeats(key: str, kernel: KernelTable, values: Names) -> Iterator[Names]:
    """The values of all names, once for each launch that `when` and `for_each` ask for."""
    if not _value_at(f"{key}.when", kernel.when, values):
        return
    lists = {}
    for name, expression in kernel.for_each.items():
        with at_key(f"{key}.for_each.{name}"):
            lists[name] = evaluate(expression, values)
            if not isinstance(lists[name], list | tuple):
                raise InputError(f"{expression!r} gives no list, as range(...) does")
    if (total := math.prod(map(len, lists.values()))) > MOST_LAUNCHES:
        raise UnsupportedError(
            f"{key}.for_each gives {total:,} launches, and the limit is {MOST_LAUNCHES:,}"
        )
    for items in itertools.product(*lists.values()):
        yield {**values, **dict(zip(lists, items, strict=True))}


def _value_at(key: str, expression: Expression, values: Names) -> Any:
    with at_key(key):
        return evaluate(expression, values)


def _options_and_prelude(
    prefix: str, table: ManifestTable | KernelTable, values: Names
) -> tuple[list[str], str]:
    options, prelude = [], ""
    for index, option in enumerate(table.options):
        conditional = option if isinstance(option, Conditional) else Conditional(value=option)
        if _value_at(f"{prefix}options[{index}]", conditional.when, values):
            options += str(conditional.value).split()
    for name, define in table.defines.items():
        conditional = define if isinstance(define, Conditional) else Conditional(value=define)
        with at_key(f"{prefix}defines.{name}"):
            if not evaluate(conditional.when, values):
                continue
            value = evaluate(conditional.value, values)
            if schema.is_name(name):
                options.append(f"-D{name}={_literal(value)}")
            else:  # a function-like macro such as F(x), which some drivers do not take by -D
                body = value.strip() if isinstance(value, str) else _literal(value)
                if body.endswith("\\") or not body.isprintable():
                    raise InputError(f"{body!r} is not one line of text")
                prelude += f"#define {name} {body}\n"
    if table.prelude:
        prelude += f'#line 1 "{prefix}prelude"\n{table.prelude}\n\n'
    return options, prelude


def _literal(value: object) -> str:  # a macro's value as OpenCL C
    if isinstance(value, int):
        return str(int(value))
    if isinstance(value, float):
        if not math.isfinite(value):
            return "NAN" if math.isnan(value) else "-INFINITY" if value < 0 else "INFINITY"
        # A hex float is exact. Its fraction's trailing zeros go: 0x1.8000p+0 becomes 0x1.8p+0f.
        return re.sub(r"(\.0+|0*)p", "p", value.hex()) + "f"
    if isinstance(value, str) and _PLAIN_TEXT.fullmatch(value):
        return value
    raise InputError(f"{value!r} is no number, nor text without spaces and quotes")


def _work_sizes(key: str, kernel: KernelTable, values: Names) -> tuple[Shape, Shape | None]:
    with at_key(f"{key}.global_size"):
        sizes = tuple(count(size, values, least=0) for size in schema.listed(kernel.global_size))
        if not 1 <= len(sizes) <= 3:
            raise InputError(f"it has {len(sizes)} dimensions: it must have 1 to 3")
    with at_key(f"{key}.local_size"):
        local = tuple(count(size, values) for size in schema.listed(kernel.local_size))
        # A launch with a global size of 0 is skipped, so its local size need not fit.
        if local and all(sizes) and (len(local) != len(sizes) or any(np.mod(sizes, local))):
            raise InputError(f"{list(local)} does not divide the global size {list(sizes)}")
    return sizes, local or None


def _arguments(
    argument: schema.Argument, table: ManifestTable, scope: Scope, values: Names
) -> list[launch.Argument]:
    """What one item of `arguments` passes to the kernel. With `spread` it may be several."""
    kind = schema.kind_of(argument)
    expression, name = argument[kind], str(argument[kind])
    if kind == "tensor":
        layout = scope.layouts()[name]
        if "image" in argument and layout.offset:  # only a manifest that uses NAME.offset has one
            raise InputError(f"{name} is an image, so the manifest cannot read {name}.offset")
        return [_as_image(launch.Tensor(name), layout.nbytes, argument, values)]
    if kind == "scratch":
        size = count(argument.get("bytes", table.scratch.get(name, 0)), values, least=0)
        # OpenCL has no empty buffers, so at least 1 byte is allocated.
        return [_as_image(launch.Scratch(f"scratch {name}", max(size, 1)), size, argument, values)]
    if kind == "local":
        return [launch.Local(count(expression, values))]
    if kind == "constant":
        return [launch.Constant(_numbers(expression, str(argument["type"]), values))]
    # Any other kind is a type such as int or float4. It takes one value, or many with `spread`.
    match = schema.VALUE_TYPE.fullmatch(kind)
    assert match is not None
    numbers, width = _numbers(expression, match["scalar"], values), int(match["width"] or 1)
    is_spread = evaluate(argument.get("spread", False), values)
    if numbers.size % width or (numbers.size > width and not is_spread):
        raise InputError(f"{expression!r} gives {numbers.size} values for a {kind}")
    return [launch.Value(vector) for vector in numbers.reshape(-1, width)]


def _as_image(
    buffer: launch.Tensor | launch.Scratch, nbytes: int, argument: schema.Argument, values: Names
) -> launch.Argument:
    """The buffer itself, unless the argument asks for an image over it."""
    if "image" not in argument:
        return buffer
    order, channel_type = schema.PIXELS[str(argument["image"])]
    all_pixels = nbytes // launch.Image(buffer, order, channel_type, 1).pixel_bytes
    width = count(argument.get("width", all_pixels), values, least=0)
    height = count(argument["height"], values, least=0) if "height" in argument else None
    image = launch.Image(buffer, order, channel_type, width, height)
    if image.nbytes > nbytes:
        raise InputError(f"the image has {image.nbytes:,} bytes, and its buffer only {nbytes:,}")
    return image


def _numbers(expression: Expression, c_type: str, values: Names) -> Array:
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
