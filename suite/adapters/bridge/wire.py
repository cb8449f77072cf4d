"""Describes a case in 64-bit words. agent/c/bridge.c makes a `clquant_case` of them.

A text is its count of words, and then its bytes, padded with at least one zero.
"""

import enum
from collections.abc import Iterator
from typing import Any

import numpy as np

from suite.adapters.interface import Problem
from suite.adapters.layout import layout_of
from suite.agent.protocol import words
from suite.tensor.packing import is_packed, stored_as
from suite.tensor.types import Array


class _Role(enum.IntEnum):  # clquant_role
    INPUT, CONSTANT, OUTPUT = range(3)


def description_of(problem: Problem) -> Array:
    tensors, parameters = list(_tensors(problem)), list(_parameters(problem))
    parts = _text(problem.layer.name), words(len(tensors)), *tensors
    return np.frombuffer(b"".join([*parts, words(len(parameters)), *parameters]), np.uint8)


def _tensors(problem: Problem) -> Iterator[bytes]:
    for name, info in problem.tensors.items():
        role = _Role.OUTPUT if name in problem.outputs else _Role.INPUT
        if name in problem.layer.constants:
            role = _Role.CONSTANT
        is_unchanged = role is _Role.CONSTANT and problem.keeps_weights
        strides = [0] * len(info.shape) if is_packed(info) else layout_of(info).strides
        numbers = role, is_unchanged, stored_as(info).nbytes, len(info.shape), *info.shape, *strides
        yield _text(name) + _text(info.dtype.name) + words(*numbers)


def _parameters(problem: Problem) -> Iterator[bytes]:
    for name, value in problem.call.parameters.items():
        argument = problem.layer.arguments.parameters[name]
        if value is not None or argument.default not in (None, argument.empty):
            yield _text(name) + _value("none" if value is None else value)
    for name, value in problem.call.arrangement.items():
        yield _text(name) + _value(value)


def _value(value: Any) -> bytes:
    if isinstance(value, str | np.dtype):
        return _text(str(value)) + words(0)
    numbers = np.asarray(value).astype("<f8")
    return _text("") + words(numbers.size) + numbers.tobytes()


def _text(text: str) -> bytes:
    data = text.encode()
    count = len(data) // 8 + 1
    return words(count) + data.ljust(8 * count, b"\0")
