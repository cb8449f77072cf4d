"""The expressions of a manifest: their functions, their checks, and evaluation by simpleeval."""

import ast
import functools
import math
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import numpy as np
import simpleeval

from suite.errors import InputError
from suite.reference.arithmetic import fixed_point_of

Expression: TypeAlias = str | bool | int | float

_LONGEST_LIST = 1 << 20
ATTRIBUTES = {  # what an expression may read of a tensor, and of the device
    *("shape", "rank", "size", "dtype", "itemsize", "bits", "nbytes", "ctype", "min", "max"),
    *("offset", "dim", "stride"),
    *("kind", "compute_units", "max_work_group", "local_memory_bytes", "extensions"),
    *("has_images", "max_image_buffer_pixels", "max_image2d_size", "vendor", "name"),
}


def fixed_point(real: float) -> tuple[int, int]:
    if not math.isfinite(real):
        raise InputError(f"fixed_point takes a finite number, not {real}")
    multiplier, shift = fixed_point_of(real)
    return int(multiplier), int(shift)


def _range(*bounds: int) -> list[int]:
    _listable(len(range(*bounds)))
    return list(range(*bounds))


def _broadcast(value: object, length: int) -> list[Any]:
    items = list(value) if isinstance(value, list | tuple) else [value]
    if len(items) not in (1, length):
        raise InputError(f"{len(items)} values cannot become {length}")
    return items if len(items) == length else items * _listable(length)


def _listable(length: int) -> int:
    if length > _LONGEST_LIST:
        raise InputError(f"a list has at most {_LONGEST_LIST:,} items")
    return length


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "ceil_div": lambda a, b: -(-a // b),
    "round_up": lambda a, b: -(-a // b) * b,
    "floor_pow2": lambda a: 1 << (a.bit_length() - 1),
    "float32": lambda a: float(np.float32(a)),
    "fixed_point": fixed_point,
    "broadcast": _broadcast,
    "range": _range,
    "prod": math.prod,
    **{function.__name__: function for function in (min, max, abs, len, sum, all, any, int, float)},
}
simpleeval.MAX_COMPREHENSION_LENGTH = _LONGEST_LIST  # a comprehension may visit every channel


def check_expression(expression: Expression, names: set[str]) -> None:
    if not isinstance(expression, str):
        return
    try:
        nodes = list(ast.walk(ast.parse(expression.strip(), mode="eval")))
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        raise InputError(f"{expression!r} is no expression") from None
    used = [node for node in nodes if isinstance(node, ast.Name)]
    loop_variables = {node.id for node in used if isinstance(node.ctx, ast.Store)}
    for node in nodes:
        if isinstance(node, ast.Name) and node.id not in {*names, *_FUNCTIONS, *loop_variables}:
            raise InputError(
                f"unknown name {node.id} in {expression!r}. Text goes in inner quotes; "
                f"the names are {', '.join(sorted(names))}"
            )
        if isinstance(node, ast.Attribute) and node.attr not in ATTRIBUTES:
            known = ", ".join(sorted(ATTRIBUTES))
            raise InputError(f"unknown attribute {node.attr} in {expression!r}: there are {known}")


_parsed = functools.cache(simpleeval.SimpleEval.parse)


def evaluate(expression: Expression, values: Mapping[str, Any]) -> Any:
    if not isinstance(expression, str):
        return expression
    try:
        evaluator = simpleeval.EvalWithCompoundTypes(names=values, functions=dict(_FUNCTIONS))
        return evaluator.eval(expression, _parsed(expression))
    except Exception as error:  # whatever the user's arithmetic raises
        raise InputError(f"{expression!r} cannot be evaluated: {error}") from None


def count(expression: Expression, values: Mapping[str, Any], least: int = 1) -> int:
    value = evaluate(expression, values)
    if not isinstance(value, int | float) or not least <= value < 2**63 or value != int(value):
        raise InputError(f"{expression!r} gives {value!r}: it must be whole, {least} or more")
    return int(value)
