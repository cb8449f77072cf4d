"""Checks a launch's arguments against the parameters that the driver reports for its kernel."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from suite.backend.launch import Constant, Image, Launch, Local, Offset, Scratch, Tensor, Value
from suite.errors import InputError
from suite.sources import code_of
from suite.tensor.types import C_TYPES, SCALAR_TYPES, Array

_NUMERIC_TYPE = re.compile(rf"({'|'.join(SCALAR_TYPES)})(2|3|4|8|16)?")
ARGUMENT_INFO = "-cl-kernel-arg-info"  # the build option that makes a driver report parameters
# By the numbers of CL_KERNEL_ARG_ADDRESS_* and CL_KERNEL_ARG_ACCESS_*.
ADDRESSES = {0x119B: "global", 0x119C: "local", 0x119D: "constant", 0x119E: "private"}
ACCESSES = {0x11A0: "read_only", 0x11A1: "write_only", 0x11A2: "read_write", 0x11A3: ""}


class Parameter(NamedTuple):
    name: str
    type: str  # as declared, such as float*, int4 or a typedef's name
    address: str  # global, constant, local or private
    access: str  # of an image: read_only, write_only or read_write. Empty for the others

    def __str__(self) -> str:
        space = "" if self.address == "private" or self.type.startswith("image") else self.address
        return f"{space} {self.type} {self.name}".strip()


class KernelFacts(NamedTuple):  # what the driver reports about a built kernel
    argument_count: int
    group_limit: int  # the largest work-group
    local_bytes: int  # without the local memory that is passed as arguments
    # Each one's name, type, address space and access. Asked for only under ARGUMENT_INFO.
    parameters: Sequence[tuple[str, str, int, int]]


def checked(launch: Launch, parameters: Sequence[Parameter]) -> Launch:
    """Refuses arguments that do not fit. Returns the launch with its `read_only` filled in."""
    code = code_of(launch.source)
    for index, (argument, parameter) in enumerate(zip(launch.arguments, parameters, strict=True)):
        if not _fits(argument, parameter, code):
            raise InputError(
                f"argument {index} of {launch.entry} is `{parameter}`, "
                f"and is given {described(launch, index)}"
            )
    read_only = (n for n, parameter in enumerate(parameters) if parameter.access == "read_only")
    return replace(launch, read_only=frozenset(read_only))


def described(launch: Launch, index: int) -> str:
    match argument := launch.arguments[index]:
        case Tensor(name) | Scratch(name):
            return f"the buffer of {name}"
        case Constant():
            return "a constant buffer"
        case Local():
            return "local memory"
        case Image():
            return f"an {argument.c_type} over {argument.over.name}"
        case Offset():
            return "a value of type ulong"
        case Value(data):
            return f"a value of type {C_TYPES[data.dtype.name]}{data.size if data.size > 1 else ''}"


def _fits(argument: object, parameter: Parameter, code: str) -> bool:
    type = _without_typedef(parameter.type, code)
    if type.startswith("image") and type.endswith("_t"):
        return isinstance(argument, Image) and argument.c_type == type
    is_pointer = type.endswith("*")
    is_known_type = is_pointer or bool(_NUMERIC_TYPE.fullmatch(type))
    is_unresolved = not is_known_type  # such as a struct or a typedef; its qualifiers must tell
    if is_unresolved and parameter.access:  # only an image is read_only, write_only or read_write
        return isinstance(argument, Image)
    if parameter.address == "local":
        return isinstance(argument, Local)
    if is_pointer or (is_unresolved and parameter.address != "private"):
        if isinstance(argument, Value):  # the only value for a pointer is NULL, of 4 or 8 bytes
            return argument.data.tobytes() in (bytes(4), bytes(8))
        return isinstance(argument, Tensor | Scratch | Constant)
    if type == "sampler_t":  # no launch can pass a sampler
        return False
    if isinstance(argument, Offset):  # 1 stands in for its value, as 0 would also fit a double
        return _value_fits(np.ones(1, np.uint64), type, parameter.name, code)
    return isinstance(argument, Value) and _value_fits(argument.data, type, parameter.name, code)


def _value_fits(data: Array, type: str, name: str, code: str) -> bool:
    if not (match := _NUMERIC_TYPE.fullmatch(type)):
        return True  # nothing is known about the type, which may be a struct
    element, lanes = np.dtype(SCALAR_TYPES[match[1]]), int(match[2] or 1)
    if data.nbytes != element.itemsize * (4 if lanes == 3 else lanes):  # OpenCL pads 3 lanes to 4
        return False
    is_zero = not any(data.tobytes())  # zero has the same bits in every type
    is_reinterpreted = re.search(rf"\bas_\w+\s*\(\s*{re.escape(name)}\b", code)  # as_float(name)
    if data.dtype == element or is_zero or is_reinterpreted:
        return True
    if element.kind == "f":  # a float parameter needs its exact type
        return False
    # An integer parameter takes other integer types of equal total size, and the bits of halves.
    return data.dtype.kind != "f" or data.dtype == np.float16


def _without_typedef(type: str, code: str) -> str:
    """The type behind a typedef, unless the code defines the name in several ways under #if."""
    one_word_meanings = set(re.findall(rf"\btypedef\s+(\w+)\s+{re.escape(type)}\s*;", code))
    # This also finds the typedefs that the first pattern misses, such as `typedef global int *T`.
    typedefs_naming_it = re.findall(rf"\btypedef\b[^;]*\b{re.escape(type)}\b", code)
    is_defined_once = len(one_word_meanings) == 1 and len(typedefs_naming_it) == 1
    return one_word_meanings.pop() if is_defined_once else type
