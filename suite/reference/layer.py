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

BLOCK_TERMS = 32  # the harness checks a product's summed axis, K, in blocks of so many terms
BATCHED_WEIGHTS = "batched_weights"  # in an arrangement: the count of a product's matrices


@dataclass(frozen=True)
class Call:
    """A layer function's arguments by name. Keyword-only ones at their default are left out."""

    inputs: Tensors
    parameters: Mapping[str, Any] = field(default_factory=dict)
    # What is unusual in how the tensors lie, such as a view. The layer's function needs none of it.
    arrangement: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Rules:
    """What the platform under an implementation promises."""

    quotient_ulps: float = 5.5  # a quotient's error: a reciprocal's 2.5 ulp, then a multiplication
    log2_ulps: float = 3
    flushes_float32: bool = True
    flushes_float16: bool = False
    relaxed_math: bool = False  # -cl-unsafe-math-optimizations, or -cl-fast-relaxed-math
    finite_only: bool = False  # -cl-finite-math-only, or a device without infinity and NaN
    # The arithmetics that the implementation declares for a product. Meeting one is enough.
    arithmetics: tuple[str, ...] = ()
    litert_roundings: bool = False  # whether LiteRT's roundings pass, as for a .tflite node


@dataclass(frozen=True)
class Band:
    """Values that one rule accepts, from `low` to `high`, for the elements in `where`."""

    rule: str
    low: Array | float  # if this is NaN, the band accepts NaN alone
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
    ACTIVATION = "activation"  # new in every run
    CONSTANT = "constant"  # weights, which an implementation may repack once, untimed
    INDEX = "index"  # says which parts of another operand are used
    PARAMETER = "parameter"  # scales or ranges that come as a tensor


class HasOperands:
    operands: Mapping[str, Role]  # the inputs, in the order of the function's arguments
    outputs: tuple[str, ...]  # the result, and then any scales or ranges that belong to it

    @property
    def inputs(self) -> tuple[str, ...]:
        return tuple(self.operands)

    def with_role(self, role: Role) -> tuple[str, ...]:
        return tuple(name for name in self.operands if self.operands[name] is role)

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
    """Further `names` for a manifest's expressions. `values` computes them, in the same order."""

    names: str  # separated by spaces
    values: Callable[[Mapping[str, Any]], tuple[object, ...]]


# The bands, besides the reference's own value, for the given flat indices of one output.
Allowance: TypeAlias = Callable[[Outcome, Array], Iterable[Band]]
# A known wrong or different way to compute a layer, and its name in a diagnosis.
Variant: TypeAlias = tuple[str, Callable[..., Any]]


@dataclass(frozen=True)
class Blocks:
    """Tells the harness what a product would give if it lost one block of K."""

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

    # How it is judged.
    allowances: Mapping[str, Allowance] = field(default_factory=dict)  # by output
    # Whether every implementation differs from the reference on most data, as sums of floats do.
    is_inexact: bool = False
    declarable_arithmetics: tuple[str, ...] = ()  # the most precise first
    blocks: Blocks | None = None  # for a product: how to check that a lost block of K would fail
    # From a call and its outputs back to the source's values, for the round-trip error.
    restore: Callable[[Call, Tensors], Array] | None = None

    # The names of the result's last axes. Any earlier axes are batches.
    output_axes: tuple[str, ...] = ()
    # Counts the groups: the rows or blocks of the source that are computed independently of each
    # other. Every output has an equal part for each group. None for an elementwise layer.
    groups: Callable[[Call], int] | None = None
    reduction: str = ""  # the name of the output, if any, that reduces or sums a whole group

    # How a failure is explained.
    variants: Sequence[Variant] = ()
    # Calls that differ from this one only as the rules allow an implementation to differ.
    legal_twins: Callable[[Call], Iterable[Call]] = lambda call: ()
    # Says what is wrong with one element of the output, where its value alone would not tell.
    explain: Callable[[Outcome, int], str] | None = None

    # What a manifest may say of it.
    choices: Mapping[str, Sequence[str]] = field(default_factory=dict)  # a parameter's legal words
    derived_names: Sequence[DerivedNames] = ()  # values that follow from a call, such as m and n

    # Its bytes and operations, for the benchmark.
    # The bytes that a run reads of an argument, by name, where that is not one whole input tensor:
    # weights that are read only in part, or parameters as large as the scales of blocks.
    bytes_read: Callable[[Call], Mapping[str, int]] = lambda call: {}
    # Whether the benchmark evicts the weights from the cache, as a model's other layers would.
    has_cold_constants: bool = False
    operations: Callable[[Call], int] = lambda call: 0  # a call's count: two for each multiply-add
    arithmetic: Callable[[Call], str] = lambda call: ""  # the type that the operations are done in

    @property
    def name(self) -> str:
        return self.function.__name__

    @functools.cached_property
    def signature(self) -> Signature:
        parameters = inspect.signature(self.function).parameters.values()
        bare = [parameter.replace(annotation=parameter.empty) for parameter in parameters]
        return Signature(self.name, self.operands, self.outputs, inspect.Signature(bare))

    def by_group(self, call: Call, tensor: Array) -> Array:
        """The source or an output as [group, element]. Without `groups`, a group is one element."""
        count = self.groups(call) if self.groups else tensor.size
        return tensor.reshape(count, tensor.size // max(count, 1))

    def compute(self, call: Call, function: Callable[..., Any] | None = None) -> dict[str, Array]:
        with np.errstate(all="ignore"):
            result = (function or self.function)(**call.inputs, **call.parameters)
        return dict(zip(self.outputs, result if len(self.outputs) > 1 else [result], strict=True))

    def footprint_bytes(self, call: Call, outputs: Tensors) -> int:
        """The bytes of the input and output tensors that one run touches, without parameters."""
        read, tensors = self.bytes_read(call), {**call.inputs, **outputs}
        # `bytes_read` overrides the size of an input that is read only in part.
        return sum(read.get(name, stored_as(tensor).nbytes) for name, tensor in tensors.items())

    def least_bytes(self, call: Call, outputs: Tensors, on_chip_bytes: int) -> int:
        """The bytes that a run must move: its tensors, and any large parameters such as scales."""
        read = self.bytes_read(call)  # by argument; only the parameters among them are added here
        total = self.footprint_bytes(call, outputs)
        total += sum(nbytes for name, nbytes in read.items() if name in call.parameters)
        source = call.inputs[self.source]
        # A layer that outputs a range and then codes reads a group twice, unless it stays on chip.
        # `reduction` and `result` are names of outputs. `[:1]` takes a single group.
        outputs_range_and_codes = self.reduction and self.reduction != self.result
        if outputs_range_and_codes and self.by_group(call, source)[:1].nbytes > on_chip_bytes:
            total += source.nbytes
        return total


def rows_in(call: Call) -> int:
    """`Layer.groups`, for a layer that works along the last axis of `x`."""
    return math.prod(call.inputs["x"].shape[:-1])


def block_sums(terms: Array) -> Array:
    """Sums each block along the last axis. The last block may be short."""
    return np.add.reduceat(terms, np.arange(0, terms.shape[-1], BLOCK_TERMS), axis=-1)


def product_operations(operands: Mapping[str, Role], call: Call) -> int:
    """The operations of a product in which each row of the activation meets each row of weights."""
    by_role = {role: call.inputs[name] for name, role in operands.items()}
    return 2 * by_role[Role.ACTIVATION].size * len(by_role[Role.CONSTANT])


def product_layer(
    function: Callable[..., Array], weights: str, allowance: Allowance, **fields: Any
) -> Layer:
    """An int8 matrix product `y` of `x` and the operand named `weights`. `fields` override this."""
    operands = {"x": Role.ACTIVATION, weights: Role.CONSTANT}
    usual: dict[str, Any] = {
        "output_axes": ("row", "column"),
        "groups": rows_in,
        "operations": functools.partial(product_operations, operands),
        "arithmetic": lambda call: "int8",
    }
    return Layer(function, operands, ("y",), {"y": allowance}, reduction="y", **usual | fields)
