"""All that the harness knows about a layer."""

import enum
import functools
import inspect
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from suite.tensor.packing import stored_as
from suite.tensor.types import Array

Tensors: TypeAlias = Mapping[str, Array]

BLOCK_TERMS = 32


@dataclass(frozen=True)
class Call:
    """A layer function's arguments by name. Keyword-only ones at their default are left out."""

    inputs: Tensors
    parameters: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Rules:
    """What the platform under an implementation promises."""

    quotient_ulps: float = 5.5
    log2_ulps: float = 3
    flushes_float32: bool = True
    flushes_float16: bool = False
    relaxed_math: bool = False  # -cl-unsafe-math-optimizations, or -cl-fast-relaxed-math
    finite_only: bool = False  # -cl-finite-math-only, or a device without infinity and NaN
    # Those that the implementation declares for a product. Meeting one of them is enough.
    arithmetics: tuple[str, ...] = ()
    litert_roundings: bool = False  # the call is a node of a .tflite model


@dataclass(frozen=True)
class Band:
    """Values that one rule accepts, from `low` to `high`, for the elements in `where`.

    A band whose `low` is NaN accepts NaN alone.
    """

    rule: str
    low: Array | float
    high: Array | float
    where: Array | bool = True

    def holds(self, values: Array) -> Array:
        inside = (values >= self.low) & (values <= self.high)
        return np.asarray((inside | (np.isnan(values) & np.isnan(self.low))) & self.where)


@dataclass(frozen=True)
class Outcome:
    """One call: what the reference gave, and what an implementation gave."""

    call: Call
    expected: Tensors
    returned: Tensors
    rules: Rules
    # Set by `export`, which asks what an implementation might return before there is a result.
    is_hypothetical: bool = False


class NotApplicableError(Exception):
    """Raised by a variant whose mistake cannot be made on this call."""


class Role(enum.Enum):
    """What a layer's input tensor is for."""

    ACTIVATION = "activation"  # new in every run
    CONSTANT = "constant"  # weights, which an implementation may repack once, untimed
    INDEX = "index"  # says which parts of another operand are used
    PARAMETER = "parameter"  # scales or ranges that come as a tensor


class HasOperands:
    """A layer's tensors, by what they are for."""

    operands: Mapping[str, Role]  # the inputs, in the order of the function's arguments
    outputs: tuple[str, ...]  # the result, and then any scales or ranges that belong to it

    @property
    def inputs(self) -> tuple[str, ...]:
        return tuple(self.operands)

    def with_role(self, role: Role) -> tuple[str, ...]:
        return tuple(name for name, own in self.operands.items() if own is role)

    @property
    def constants(self) -> tuple[str, ...]:
        return self.with_role(Role.CONSTANT)

    @property
    def source(self) -> str:
        """The activation whose type and shape a case's id spells: of several, the first."""
        return self.with_role(Role.ACTIVATION)[0]

    @property
    def result(self) -> str:
        return self.outputs[0]


@dataclass(frozen=True)
class Signature(HasOperands):
    """What an implementation must know of a layer. It can be sent to another process."""

    name: str
    operands: Mapping[str, Role]
    outputs: tuple[str, ...]
    arguments: inspect.Signature


@dataclass(frozen=True)
class DerivedNames:
    """Names that a manifest may use, and their values, from the arguments and outputs by name."""

    names: str
    values: Callable[[Mapping[str, Any]], tuple[object, ...]]


# The bands, besides the reference's own value, for the given flat indices of one output.
Allowance: TypeAlias = Callable[[Outcome, Array], Iterable[Band]]
# A known wrong or different way to compute a layer, and its name in a diagnosis.
Variant: TypeAlias = tuple[str, Callable[..., Any]]


@dataclass(frozen=True)
class Blocks:
    """A product's sums, in blocks of BLOCK_TERMS terms. The judge must notice the loss of any."""

    # The outputs at these flat indices when each block in turn is lost, as [block, index].
    lost: Callable[[Outcome, Array], Array]
    # Which blocks could not move an output whatever the activations, as with weights of zero.
    idle: Callable[[Call], Array]


@dataclass(frozen=True)
class Layer(HasOperands):
    """`function` and each variant take a call's arguments and give `outputs`, in that order."""

    function: Callable[..., Any]
    operands: Mapping[str, Role]
    outputs: tuple[str, ...]
    allowances: Mapping[str, Allowance] = field(default_factory=dict)  # by output
    variants: Sequence[Variant] = ()
    # Whether a model has too many weights for the cache, so that the benchmark evicts them.
    has_cold_constants: bool = False
    # For each parameter that is one of several names, those names.
    choices: Mapping[str, Sequence[str]] = field(default_factory=dict)
    derived_names: Sequence[DerivedNames] = ()
    # Of a product: two for each multiply-add, and the type whose peak they count against.
    operations: Callable[[Call], int] = lambda call: 0
    arithmetic: Callable[[Call], str] = lambda call: ""
    # Whether no implementation can avoid differing from the reference, on most data.
    is_inexact: bool = False
    # Whether each group is read once for its range, and then again to be quantized.
    reads_twice: bool = False
    # From a call and its outputs back to the first input's values.
    restore: Callable[[Call, Tensors], Array] | None = None
    # The parameters of a call that grow with its tensors, and so count as bytes to move.
    streamed_parameters: Callable[[Call], Iterable[Array]] = lambda call: ()
    # Into how many equal parts the first input and every output divide, so that each part of an
    # output follows from its own part of the input: rows or blocks. None: one for each element.
    groups: Callable[[Call], int] | None = None
    # The output, if any, that reduces or sums a whole group.
    reduction: str = ""
    # Says what is wrong with one element of the output, where its value alone would not tell.
    explain: Callable[[Outcome, int], str] | None = None
    blocks: Blocks | None = None
    # The names of the output's last axes. Those before them are batches.
    output_axes: tuple[str, ...] = ()
    declarable_arithmetics: tuple[str, ...] = ()  # the finest first
    # Calls that differ from this one only as the rules allow an implementation to differ.
    legal_twins: Callable[[Call], Iterable[Call]] = lambda call: ()

    @property
    def name(self) -> str:
        return self.function.__name__

    @functools.cached_property
    def signature(self) -> Signature:
        parameters = inspect.signature(self.function).parameters.values()
        bare = [each.replace(annotation=each.empty) for each in parameters]
        return Signature(self.name, self.operands, self.outputs, inspect.Signature(bare))

    def by_group(self, call: Call, tensor: Array) -> Array:
        """The first input or an output, with a row for each group."""
        count = self.groups(call) if self.groups else tensor.size
        return tensor.reshape(count, tensor.size // max(count, 1))

    def compute(self, call: Call, function: Callable[..., Any] | None = None) -> dict[str, Array]:
        with np.errstate(all="ignore"):
            result = (function or self.function)(**call.inputs, **call.parameters)
        return dict(zip(self.outputs, result if len(self.outputs) > 1 else [result], strict=True))

    def least_bytes(self, call: Call, outputs: Tensors, on_chip_bytes: int) -> int:
        """Each tensor once, and the input twice where a block cannot stay on chip."""
        tensors = (*call.inputs.values(), *outputs.values(), *self.streamed_parameters(call))
        total = sum(stored_as(tensor).nbytes for tensor in tensors)
        source = call.inputs[self.source]
        if self.reads_twice and self.by_group(call, source)[:1].nbytes > on_chip_bytes:
            total += source.nbytes
        return total


def rows_in(call: Call) -> int:
    """`Layer.groups`, for a layer that works along its first input's last axis."""
    return math.prod(next(iter(call.inputs.values())).shape[:-1])


def block_sums(terms: Array) -> Array:
    """Along the last axis, whose last block may be short."""
    return np.add.reduceat(terms, np.arange(0, terms.shape[-1], BLOCK_TERMS), axis=-1)


def product_operations(call: Call) -> int:
    """`Layer.operations`, where each row of the first input meets each row of the second."""
    x, weights = call.inputs.values()
    return 2 * x.size * len(weights)
