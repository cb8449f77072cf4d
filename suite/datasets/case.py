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
from suite.tensor.types import Array, DType, Shape

DEFAULT_SEED = 0
# A second set of data shows state that the first run left behind.
USUAL_DRAWS = 2
# The patterns of cases on a user's tensor.
CALIBRATED, STORED = "calibrated", "stored"
# That of a case on a node of a user's model.
NODE = "node"
_EXTREME_PATTERNS = {
    *("nan", "all_nan", "infinite", "minus_infinite", "subnormal", "tiny", "huge", "overflowing"),
    *("magnitudes", "every_value", "any_bytes", "bits", "extremes", "cancelling", "half_scales"),
    *("huge_scales", "large_activations", "huge_activations"),
}
_SCALE_FIELDS = ("scale", "src_scale", "multiplier")
_LEAST_USUAL_SCALE, _MOST_USUAL_SCALE = 2.0**-20, 16


@dataclass(frozen=True)
class Draw:
    """One set of data for a case."""

    case_id: str
    seed: int
    number: int

    def data_generator(self) -> np.random.Generator:
        return _generator(f"{self.case_id} {self.seed} {self.number}")


@dataclass(frozen=True)
class BlindSpot:
    """What the draws so far could not have shown, for a further one to aim at."""

    blocks: Array  # for each block of K, whether its loss would have passed
    effort: int  # how many further draws have shown nothing new
    arithmetics: tuple[str, ...]  # that the implementation declares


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
    # In the benchmark: "regular", "awkward" or a model's name. It is no part of the id.
    group: str = field(default="", compare=False)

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

    @abc.abstractmethod
    def data(self, draw: Draw, parameters: Mapping[str, Any]) -> Tensors:
        """The inputs."""

    def call(self, seed: int = DEFAULT_SEED, draw: int = 0) -> Call:
        parameters = self.parameters()
        return Call(self.data(Draw(self.id, seed, draw), parameters), parameters)

    def sharper(self, last: Call, blind: BlindSpot, draw: Draw) -> Tensors:
        """Inputs that may show what the `last` call, and those before it, could not."""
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
        """The elements of the largest tensor."""
        return max(each.size for each in (*self.inputs.values(), *self.outputs.values()))

    @property
    def is_empty(self) -> bool:
        return not any(each.size for each in self.outputs.values())

    @property
    def kind(self) -> tuple[object, ...]:
        """The layer, types and options. Cases of one kind mostly run the same code."""
        return self.layer, self.dtype

    @property
    def traits(self) -> tuple[str, ...]:
        """Phrases on its path and options. Those that failing cases share explain a failure."""
        return ()

    @property
    def is_extreme(self) -> bool:
        """Whether no model would hold such data or such parameters."""
        scales = (getattr(self, word.field) for word in self.WORDS if word.field in _SCALE_FIELDS)
        return self.pattern in _EXTREME_PATTERNS or any(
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
        """The same for cases that differ only in size."""
        return self._spelled(shape=f"rank{len(self.shape)}")

    @property
    def codes_in_words(self) -> str:
        """The type and layout of the codes, where the layer leaves a choice."""
        return ""

    def shrunk(self, factor: int) -> Self:
        """With its largest dimension about `factor` times smaller, and still in whole blocks."""
        sizes = list(self.shape)
        axis = sizes.index(max(sizes))
        unit = math.gcd(sizes[axis], 256) if axis == len(sizes) - 1 else 1
        sizes[axis] = max(sizes[axis] // factor // unit, 1) * unit
        return replace(self, shape=tuple(sizes))

    def changed(self, changes: Mapping[str, Any]) -> Self:
        """With these fields, and whatever must follow them. The result may be malformed."""
        return replace(self, **changes)

    def siblings(self) -> Iterable["Case"]:
        """Cases on the same path with other numbers, which can confirm or refute a diagnosis."""
        return ()

    def coarser(self, failed: Tensors, seed: int) -> Iterable["Coarser"]:
        """The less precise arithmetics that might explain a failure on these inputs."""
        return ()

    def parameter_generator(self) -> np.random.Generator:
        return _generator(self.id)

    def stored_values(self, draw: Draw) -> Array:
        """The user's tensor; for a second draw, the same values in another order."""
        assert self.tensor is not None
        data = self.tensor.load()
        if draw.number:
            data = np.roll(data.ravel()[::-1], 1)
        return data.reshape(self.tensor.shape)

    @classmethod
    def parsed(cls, layer: str, text: str) -> Self:
        """From the words that follow the layer in an id."""
        if f"-{NODE}-" in text:
            raise InputError(
                "it names a node that no --model has, or has only with another --shape"
            )
        fields, pattern, skipped = read_words(text, cls.WORDS, cls._defaults())
        case = cls(layer=layer, pattern=pattern, **fields)
        if pattern.startswith((CALIBRATED, STORED)):
            raise InputError("it names a tensor that no --tensors file holds")
        first, _, rest = pattern.partition("-")
        if first not in case.patterns():
            raise unexpected(pattern, [*skipped, case._about_patterns()])
        if rest:
            raise InputError(f"{rest!r} follows the pattern, which must be last")
        case.check()
        return case

    @classmethod
    def _defaults(cls) -> dict[str, Any]:
        fields = dataclasses.fields(cls)
        return {f.name: f.default for f in fields if f.default is not dataclasses.MISSING}

    def _spelled(self, **replaced: str) -> str:
        """A field at its default is left out."""
        words, defaults = [self.layer], self._defaults()
        for word in self.WORDS:
            value = getattr(self, word.field)
            if word.field not in defaults or value != defaults[word.field]:
                words.append(replaced.get(word.field) or word.write(value))
        return "-".join([*words, self.pattern, *([self.tensor.label] if self.tensor else [])])

    def _about_patterns(self) -> str:
        return f"a pattern ({', '.join(self.patterns())})"


class Coarser(NamedTuple):
    arithmetic: str
    telling_calls: Iterable[Call]  # on which it has no excuse for an error
    # Calls that it cannot get right. Without these, a finer fault might hide in its bound.
    spoilt_calls: Sequence[Call] = ()


def grouped(group: str, cases: Iterable[Case]) -> list[Case]:
    return [replace(case, group=group) for case in cases]


def _generator(text: str) -> np.random.Generator:
    return np.random.default_rng(int.from_bytes(hashlib.sha256(text.encode()).digest()))
