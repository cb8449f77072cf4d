"""From a manifest and a case to launches."""

import math
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from suite.adapters.manifest import schema
from suite.adapters.manifest.expressions import Expression, evaluate
from suite.adapters.manifest.schema import Conditional, KernelTable, Manifest, at_key, listed
from suite.errors import InputError
from suite.impl.runtime.launch import Argument, Constant, Launch, Local, Scratch, Tensor, Value
from suite.tensor.types import SCALAR_TYPES, Array

Values = Mapping[str, Any]

# Drivers split options at spaces, and each treats quotes in its own way.
_PLAIN_TEXT = re.compile(r"[\w.,+\-*/()<>=!&|^~%?:\[\]]*", re.ASCII)


def plan_launches(manifest: Manifest, values: Values) -> list[Launch]:
    shared, launches = _options("", manifest.table, values), []
    for index, (kernel, source) in enumerate(zip(manifest.kernels, manifest.sources, strict=True)):
        prefix = f"kernel[{index}]."
        if not value_at(prefix + "when", kernel.when, values):
            continue
        global_size, local_size = _work_sizes(prefix, kernel, values)
        if 0 in global_size:
            continue
        arguments = []
        for place, argument in enumerate(kernel.arguments):
            with at_key(f"{prefix}arguments[{place}]"):
                if evaluate(argument.get("when", True), values):
                    arguments.append(_argument(argument, values))
        options = (*shared, *_options(prefix, kernel, values))
        launches.append(
            Launch(source, options, kernel.entry, tuple(arguments), global_size, local_size or None)
        )
    return launches


def value_at(key: str, expression: Expression, values: Values) -> Any:
    with at_key(key):
        return evaluate(expression, values)


def _options(prefix: str, table: schema.ManifestTable | KernelTable, values: Values) -> list[str]:
    options = []
    for index, option in enumerate(table.options):
        option = option if isinstance(option, Conditional) else Conditional(value=option)
        if value_at(f"{prefix}options[{index}]", option.when, values):
            options += str(option.value).split()
    for name, define in table.defines.items():
        define = define if isinstance(define, Conditional) else Conditional(value=define)
        with at_key(f"{prefix}defines.{name}"):
            if evaluate(define.when, values):
                options.append(f"-D{name}={_literal(evaluate(define.value, values))}")
    return options


def _literal(value: object) -> str:
    if isinstance(value, int):
        return str(int(value))
    if isinstance(value, float):
        if not math.isfinite(value):
            return "NAN" if math.isnan(value) else "-INFINITY" if value < 0 else "INFINITY"
        return re.sub(r"\.?0*p", "p", value.hex()).replace("0xp", "0x0p") + "f"
    if isinstance(value, str) and _PLAIN_TEXT.fullmatch(value):
        return value
    raise InputError(f"{value!r} is no number, nor text without spaces and quotes")


def _work_sizes(
    prefix: str, kernel: KernelTable, values: Values
) -> tuple[tuple[int, ...], tuple[int, ...]]:
    with at_key(prefix + "global_size"):
        whole = tuple(_count(each, values, least=0) for each in listed(kernel.global_size))
        if not 1 <= len(whole) <= 3:
            raise InputError(f"it has {len(whole)} dimensions: it must have 1 to 3")
    with at_key(prefix + "local_size"):
        group = tuple(_count(each, values) for each in listed(kernel.local_size)) * all(whole)
        if group and (len(group) != len(whole) or any(np.mod(whole, group))):
            raise InputError(f"{list(group)} does not divide the global size {list(whole)}")
    return whole, group


def _argument(argument: schema.Argument, values: Values) -> Argument:
    kind = schema.kind_of(argument)
    if kind == "tensor":
        return Tensor(str(argument[kind]))
    if kind == "scratch":
        return Scratch(f"scratch {argument[kind]}", _count(argument["bytes"], values))
    if kind == "local":
        return Local(_count(argument[kind], values))
    if kind == "constant":
        return Constant(_numbers(argument[kind], str(argument["type"]), values))
    match = schema.BY_VALUE.fullmatch(kind)
    assert match is not None
    numbers = _numbers(argument[kind], match[1], values)
    if numbers.size != int(match[2] or 1):
        raise InputError(f"{argument[kind]!r} gives {numbers.size} values for a {kind}")
    return Value(numbers)


def _numbers(expression: Expression, c_type: str, values: Values) -> Array:
    value = evaluate(expression, values)
    numbers = value if isinstance(value, list | tuple) else [value]
    dtype = np.dtype(SCALAR_TYPES[c_type])
    if not numbers or not all(isinstance(number, int | float) for number in numbers):
        raise InputError(f"{expression!r} gives no numbers")
    if dtype.kind != "f":
        limits = np.iinfo(dtype)
        for number in numbers:
            if not limits.min <= number <= limits.max or number != int(number):
                raise InputError(f"{expression!r} gives {number}, which is no {c_type}")
    return np.array(numbers, dtype)


def _count(expression: Expression, values: Values, least: int = 1) -> int:
    value = evaluate(expression, values)
    if not isinstance(value, int | float) or not least <= value < 2**63 or value != int(value):
        raise InputError(f"{expression!r} gives {value!r}: it must be whole, {least} or more")
    return int(value)
