"""A case: plain data, from which a call's parameters and inputs follow.

Each family subclasses `Case`, and lists in `WORDS` the fields that make up its id.
"""

import abc
import dataclasses
import hashlib
import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from suite.datasets.files import StoredTensor
from suite.datasets.words import DTYPE, SHAPE, Word, read_words, unexpected
from suite.errors import InputError
from suite.reference import LAYERS
from suite.reference.layer import Call, Tensors
from suite.tensor.info import TensorInfo
from suite.tensor.types import INTEGERS, Array, DType, Shape

DEFAULT_SEED = 0
# The second draw reveals any state that the first run left behind.
USUAL_DRAWS = 2
# Pattern names for a user's tensor: floats that get calibrated scales, or codes used as stored.
CALIBRATED, STORED = "calibrated", "stored"
NODE = "node"  # the pattern name for a node of a user's model
# The size limit, in elements, of a *sibling*: a related case that is run to diagnose a failure.
SIBLING_ELEMENTS = 1 << 19
_EXTREME_PATTERNS = {
    *("nan", "all_nan", "infinite", "minus_infinite", "subnormal", "tiny", "huge", "overflowing"),
    *("magnitudes", "every_value", "any_bytes", "bits", "extremes", "cancelling", "half_scales"),
    *("huge_scales", "large_activations", "huge_activations"),
}
_SCALE_FIELDS = ("scale", "src_scale", "multiplier")
_LEAST_USUAL_SCALE, _MOST_USUAL_SCALE = 2.0**-20, 16


@dataclass(frozen=True)
class Draw:  # identifies one set of random data for a case
    case_id: str
    seed: int
    number: int

    def data_generator(self) -> np.random.Generator:
        return _generator(f"{self.case_id} {self.seed} {self.number}")


@dataclass(frozen=True)
class BlindSpot:
    """The faults that would have passed the draws so far. The next draw tests for them."""

    blocks: Array  # for each block of K, whether its loss would have passed
    effort: int  # how many further draws have shown nothing new
    arithmetics: tuple[str, ...]  # those that the implementation declares it may use


@dataclass(frozen=True)
class Case(abc.ABC):
    WORDS: ClassVar[tuple[Word, ...]] = (DTYPE, SHAPE)
    SIZE_FIELDS: ClassVar[tuple[str, ...]] = ("shape", "n")  # the others are types and options

    layer: str
    shape: Shape
    dtype: DType  # of the first input
    pattern: str  # how the inputs' values are chosen
    _: dataclasses.KW_ONLY
    tensor: StoredTensor | None = None  # a user's values, in place of drawn ones
    group: str = field(default="", compare=False)  # "regular", "awkward" or a model, for timing

    @property
    def inputs(self) -> Mapping[str, TensorInfo]:
        return {LAYERS[self.layer].source: TensorInfo(self.shape, self.dtype)}

    @property
    @abc.abstractmethod
    def outputs(self) -> Mapping[str, TensorInfo]:
        """Raises InputError where the layer does not take these inputs."""

    @abc.abstractmethod
    def patterns(self) -> Collection[str]:
        """The patterns that suit this case's types and shape."""

    def parameters(self) -> dict[str, Any]:
        """The call's other arguments. They follow from the id alone."""
        return {}

    @property
    def arrangement(self) -> Mapping[str, Any]:
        """See `Call`. Only implementations that take each of its keys are offered the case."""
        return {}

    @abc.abstractmethod
    def data(self, draw: Draw, parameters: Mapping[str, Any]) -> Tensors:
        """The input tensors of one draw, by name."""

    def call(self, seed: int = DEFAULT_SEED, draw: int = 0) -> Call:
        parameters = self.parameters()
        return Call(self.data(Draw(self.id, seed, draw), parameters), parameters, self.arrangement)

    def sharper(self, last: Call, blind: BlindSpot, draw: Draw) -> Tensors:
        """Inputs that reveal the faults which earlier draws would miss. By default, a new draw."""
        return self.data(draw, last.parameters)

    def expected(self, call: Call) -> Tensors:
        return LAYERS[self.layer].compute(call)

    def check(self) -> None:
        """Raises InputError for a case that was typed or drawn, and cannot be made."""
        _ = self.outputs  # raises InputError for inputs that the layer does not take
        if self.pattern not in self.patterns():
            raise unexpected(self.pattern, [self._about_patterns()])

    @property
    def draws(self) -> int:
        """How many sets of data one prepared implementation gets."""
        return USUAL_DRAWS

    @cached_property
    def size(self) -> int:
        """The element count of the largest input or output."""
        return max(info.size for info in (*self.inputs.values(), *self.outputs.values()))

    @property
    def is_empty(self) -> bool:
        return not any(info.size for info in self.outputs.values())

    @property
    def kind(self) -> tuple[object, ...]:
        """The layer, types and options. Cases of one kind mostly run the same code."""
        return self.layer, self.dtype

    @property
    def traits(self) -> tuple[str, ...]:
        """Phrases such as "a bias". Those that all failing cases share explain a failure."""
        return ()

    @property
    def is_extreme(self) -> bool:
        """Whether the data or the scales lie outside what real models hold."""
        scales = (getattr(self, word.field) for word in self.WORDS if word.field in _SCALE_FIELDS)
        # Every integer code occurs in real tensors. Every float includes NaN and the infinities.
        is_every_code = self.pattern == "every_value" and self.dtype in INTEGERS
        return (self.pattern in _EXTREME_PATTERNS and not is_every_code) or any(
            not _LEAST_USUAL_SCALE <= scale <= _MOST_USUAL_SCALE for scale in scales if scale
        )

    @property
    def is_litert_node(self) -> bool:
        return False

    @cached_property
    def id(self) -> str:
        return self._spelled()

    @property
    def series(self) -> str:
        """A name that is shared by the cases that differ only in size."""
        return self._spelled(shape=f"rank{len(self.shape)}")

    @property
    def codes_in_words(self) -> str:
        """The type and layout of the codes, where the layer leaves a choice."""
        return ""

    def shrunk(self, factor: int) -> Self:
        """A copy whose largest dimension is about `factor` times smaller, in whole blocks."""
        sizes = list(self.shape)
        axis = sizes.index(max(sizes))
        # Blocks lie along the last axis. The block length is unknown here, but divides both that
        # dimension and 256. So any multiple of their gcd consists of whole blocks.
        size_step = math.gcd(sizes[axis], 256) if axis == len(sizes) - 1 else 1
        sizes[axis] = max(sizes[axis] // factor // size_step, 1) * size_step
        return replace(self, shape=tuple(sizes))

    def changed(self, changes: Mapping[str, Any]) -> Self:
        """A copy with these fields changed, and any that depend on them. It may be invalid."""
        return replace(self, **changes)

    def siblings(self) -> Iterable["Case"]:
        """Cases that run the same kernel on other values, to confirm or refute a diagnosis."""
        return ()

    def coarser(self, failed: Tensors, seed: int) -> Iterable["Coarser"]:
        """The less precise arithmetics whose use might explain why the `failed` inputs failed."""
        return ()

    def parameter_generator(self) -> np.random.Generator:
        return _generator(self.id)

    def stored_values(self, draw: Draw) -> Array:
        """The user's tensor; for a second draw, the same values in another order."""
        assert self.tensor is not None
        data = self.tensor.load()
        if draw.number:
            data = np.roll(data.ravel()[::-1], 1)  # reversing alone leaves the middle in place
        return data.reshape(self.tensor.shape)

    @classmethod
    def parsed(cls, layer: str, text: str) -> Self:
        """Reads a case from `text`, the part of its id after the layer's name."""
        if f"-{NODE}-" in text:  # the caller has already looked among the user's nodes and tensors
            raise InputError(
                "it names a node that no --model has, or has only with another --shape"
            )
        fields, pattern, optional_words = read_words(text, cls.WORDS, cls._defaults())
        case = cls(layer=layer, pattern=pattern, **fields)
        if pattern.startswith((CALIBRATED, STORED)):
            raise InputError("it names a tensor that no --tensors file holds")
        first, _, rest = pattern.partition("-")
        if first not in case.patterns():
            raise unexpected(pattern, [*optional_words, case._about_patterns()])
        if rest:
            raise InputError(f"{rest!r} follows the pattern, which must be last")
        case.check()
        return case

    @classmethod
    def _defaults(cls) -> dict[str, Any]:
        fields = dataclasses.fields(cls)
        return {f.name: f.default for f in fields if f.default is not dataclasses.MISSING}

    def _spelled(self, **replaced: str) -> str:
        """Writes the id. Fields at their default are left out, and `replaced` overrides words."""
        words, defaults = [self.layer], self._defaults()
        for word in self.WORDS:
            value = getattr(self, word.field)
            if word.field not in defaults or value != defaults[word.field]:
                words.append(replaced.get(word.field) or word.prefix + word.write(value))
        return "-".join([*words, self.pattern, *([self.tensor.label] if self.tensor else [])])

    def _about_patterns(self) -> str:
        return f"a pattern ({', '.join(self.patterns())})"


class Coarser(NamedTuple):
    """A less precise arithmetic that an implementation may be using, and calls to test that."""

    arithmetic: str
    calls_to_pass: Iterable[Call]  # all must pass when they are judged by this arithmetic's rules
    # One must fail by the declared rules, to show that precision is really lost in this way.
    calls_to_fail: Sequence[Call] = ()


def grouped(group: str, cases: Iterable[Case]) -> list[Case]:
    return [replace(case, group=group) for case in cases]


def _generator(text: str) -> np.random.Generator:
    return np.random.default_rng(int.from_bytes(hashlib.sha256(text.encode()).digest()))
