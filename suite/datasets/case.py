"""A case: plain data, from which the inputs follow."""

import hashlib
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from suite.datasets.tensor_files import StoredTensor
from suite.reference.layer import Call
from suite.tensor.types import DType, Shape

TIERS = ("quick", "full", "exhaustive")
DEFAULT_SEED = 0


@dataclass(frozen=True)
class Case:
    layer: str
    shape: Shape
    dtype: DType
    pattern: str
    out_dtype: DType | None = None
    # With an axis, each channel's scale and zero point are spread around these.
    scale: float | None = None
    zero_point: int = 0
    src_scale: float | None = None
    src_zero_point: int = 0
    axis: int | None = None
    rounding: str = "half_even"
    tensor: StoredTensor | None = None  # a user's values, with parameters calibrated from them
    # Above 0, the case is a sweep: so many draws that together hold consecutive bit patterns.
    parts: int = 0
    block_size: int | None = None
    format: str = ""  # GGUF's. The shape is then that of the floats, on either side
    # Of a product: its weights' rows, whether each has its own scale (axis 0), and a bias.
    outputs: int = 0
    bias: bool = False
    # In the benchmark: "regular", "awkward" or a model's name. No part of the id.
    group: str = ""

    @property
    def draws(self) -> int:
        """Runs of one prepared implementation, each on other data."""
        return self.parts or 2

    @property
    def weight_count(self) -> int:
        return self.outputs * math.prod(self.shape[-1:])

    @property
    def elements(self) -> int:
        return math.prod(self.shape) + self.weight_count

    @property
    def is_empty(self) -> bool:
        is_product = self.scale is not None and self.out_dtype is None
        return 0 in self.shape or (is_product and not self.outputs)

    @property
    def kind(self) -> tuple[object, ...]:
        """Cases of one kind take the same path through most implementations."""
        types = self.dtype, self.out_dtype, self.format
        return self.layer, *types, self.rounding, self.axis is None, self.block_size is None

    def shrunk(self, factor: int) -> "Case":
        """With its largest dimension about `factor` times smaller, and still in whole blocks."""
        sizes = [*self.shape, self.outputs]
        axis = sizes.index(max(sizes))
        unit = math.gcd(sizes[axis], 256) if axis == len(self.shape) - 1 else 1
        sizes[axis] = max(sizes[axis] // factor // unit, 1) * unit
        return replace(self, shape=tuple(sizes[:-1]), outputs=sizes[-1])

    @cached_property
    def id(self) -> str:
        words = [
            self.layer,
            self.dtype.name,
            self.out_dtype.name if self.out_dtype is not None else "",
            self.format,
            "x".join(map(str, self.shape)) or "scalar",
            f"n{self.outputs}" if self.outputs else "",
            f"ss{np.float32(self.src_scale)!s}" if self.src_scale else "",
            f"sz{self.src_zero_point}" if self.src_zero_point else "",
            f"s{np.float32(self.scale)!s}" if self.scale else "",
            f"z{self.zero_point}" if self.zero_point else "",
            f"axis{self.axis}" if self.axis is not None else "",
            f"block{self.block_size}" if self.block_size else "",
            "bias" if self.bias else "",
            self.rounding if self.rounding != "half_even" else "",
            self.pattern,
            self.tensor.label if self.tensor else "",
        ]
        return "-".join(filter(None, words))

    def call(self, seed: int = DEFAULT_SEED, draw: int = 0) -> Call:
        """Every draw has the same parameters, and other data."""
        return FAMILIES[self.layer].call(self, Draw(self.id, seed, draw))


@dataclass(frozen=True)
class Draw:
    case_id: str
    seed: int
    number: int

    def data_generator(self) -> np.random.Generator:
        return _generator(f"{self.case_id} {self.seed} {self.number}")

    def parameter_generator(self) -> np.random.Generator:
        """Parameters follow from the id alone, since the id stands for them."""
        return _generator(self.case_id)


@dataclass(frozen=True)
class Family:
    """The cases of layers that belong together."""

    layers: tuple[str, ...]
    call: Callable[[Case, Draw], Call]
    tiers: dict[str, Callable[[], Iterable[Case]]]  # what each tier adds to the one before
    of_shape: Callable[[Shape], Iterable[Case]]  # the first for each layer is the one to time
    of_tensor: Callable[[StoredTensor], Iterable[Case]]
    # Regular cases of so many elements, a power of two; and those timed at the largest size only.
    sweep: Callable[[int], Sequence[Case]]
    large: Callable[[int], Iterable[Case]]  # each names its group
    wider: Callable[[int], Iterable[Case]] = lambda count: ()  # what the full tier adds to those


FAMILIES: dict[str, Family] = {}


def register(family: Family) -> None:
    FAMILIES.update(dict.fromkeys(family.layers, family))


def grouped(group: str, cases: Iterable[Case]) -> list[Case]:
    return [replace(case, group=group) for case in cases]


def _generator(text: str) -> np.random.Generator:
    return np.random.default_rng(int.from_bytes(hashlib.sha256(text.encode()).digest()))
