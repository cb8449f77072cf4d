"""--shape beside --model: sizes for the dynamic dimensions of a model's inputs."""

import re
import shlex
from collections.abc import Mapping, Sequence
from typing import TypeAlias

from suite.datasets.shapes import parse_shape
from suite.errors import InputError
from suite.tensor.types import Shape

# A dynamic dimension is its name, or "" if it has none.
DeclaredShape: TypeAlias = tuple[int | str, ...]
_EXAMPLE_SIZE = 128


class Dimensions:
    """The --shape words, each SHAPE, INPUT=SHAPE or DIMENSION=SIZE, applied to one model."""

    def __init__(self, words: Sequence[str]) -> None:
        # One word may hold several NAME=SHAPE, separated by commas, semicolons or spaces.
        parts = (part for word in words for part in re.split(r"[,;\s]\s*(?=[^\W\d][^,=]*=)", word))
        self._given: dict[str, tuple[str, Shape]] = {}  # by word: its name, if any, and its shape
        self._unnamed: list[str] = []
        for part in parts:
            name, _, sizes = part.rpartition("=")
            self._given[part] = name.strip(), parse_shape(sizes)
            if not name:
                self._unnamed.append(part)
        self.used: set[str] = set()
        self.assumed = False
        self.declared: Mapping[str, DeclaredShape] = {}
        self.sizes: dict[str, int] = {}  # by a dimension's name

    @property
    def words(self) -> list[str]:
        return list(self._given)

    def has_shape_of_rank(self, rank: int) -> bool:
        return any(len(shape) == rank for _, shape in self._given.values())

    def filled(self, inputs: Mapping[str, DeclaredShape]) -> dict[str, Shape]:
        """Returns a shape for each input with dynamic dimensions. A batch size defaults to 1."""
        self.declared = inputs
        shapes: dict[str, Shape] = {}
        for word, (name, shape) in self._given.items():
            if name in inputs:
                shapes[name] = self._bound(word, name, shape)
            elif name and len(shape) == 1 and any(name in declared for declared in inputs.values()):
                self._bind(word, name, shape[0])
        dynamic = [name for name, declared in inputs.items() if str in map(type, declared)]
        for name in [*dynamic, *inputs]:
            if name not in shapes and (word := self._unnamed_for(inputs[name])):
                shapes[name] = self._bound(word, name, self._given[word][1])
        return {name: shapes.get(name) or self._completed(inputs[name]) for name in dynamic}

    def _unnamed_for(self, declared: DeclaredShape) -> str:
        """Unnamed shapes go to the inputs in order. The last that fits also serves later ones."""
        fitting = [word for word in self._unnamed if _fits(self._given[word][1], declared)]
        if unused := [word for word in fitting if word not in self.used]:
            return unused[0]
        is_open = any(isinstance(size, str) and size not in self.sizes for size in declared)
        return fitting[-1] if fitting and is_open else ""

    def _bound(self, word: str, name: str, shape: Shape) -> Shape:
        """Gives an input this shape, and records the sizes of its named dimensions."""
        declared = self.declared[name]
        if not _fits(shape, declared):
            raise InputError(f"--shape {word} does not fit its input {spelled(name, declared)}")
        for dimension, size in zip(declared, shape, strict=True):
            if dimension and isinstance(dimension, str):
                self._bind(word, dimension, size)
        self.used.add(word)
        return shape

    def _bind(self, word: str, dimension: str, size: int) -> None:
        if (earlier := self.sizes.setdefault(dimension, size)) != size:
            raise InputError(
                f"--shape {word} makes {dimension} {size}, but it is {earlier} already"
            )
        self.used.add(word)

    def _completed(self, declared: DeclaredShape) -> Shape:
        shape = []
        for axis, dimension in enumerate(declared):
            if isinstance(dimension, int) or dimension in self.sizes:
                shape.append(dimension if isinstance(dimension, int) else self.sizes[dimension])
            elif axis:  # only the first axis, the batch, has a default
                raise InputError(self._what_is_needed())
            else:
                self.assumed = True
                if dimension:
                    self.sizes[dimension] = 1
                shape.append(1)
        return tuple(shape)

    def _what_is_needed(self) -> str:
        """The error message for dimensions without a size, with an example of --shape."""
        examples = {
            name: _example(declared)
            for name, declared in self.declared.items()
            if any(isinstance(size, str) and size not in self.sizes for size in declared[1:])
        }
        words = list(dict.fromkeys(examples.values()))
        if len(words) > 1:
            words = [shlex.quote(f"{name}={example}") for name, example in examples.items()]
        flags = " ".join(f"--shape {word}" for word in words[:8])
        unused = "".join(f"--shape {w} fits no input. " for w in self._given if w not in self.used)
        return f"{unused}{self.about_inputs()} Give their dynamic sizes, such as with {flags}"

    def about_inputs(self) -> str:
        inputs = [spelled(name, declared) for name, declared in self.declared.items()]
        more = f" and {len(inputs) - 8} more" if len(inputs) > 8 else ""
        return f"The model's inputs are {', '.join(inputs[:8]) or 'none'}{more}."


def _example(declared: DeclaredShape) -> str:
    """A shape that fits, with a batch size of 1."""
    usual = [1, *[_EXAMPLE_SIZE] * len(declared)]
    sizes = (size if isinstance(size, int) else usual[axis] for axis, size in enumerate(declared))
    return "x".join(map(str, sizes))


def spelled(name: str, declared: DeclaredShape) -> str:
    return f"{name} [{', '.join('?' if size == '' else str(size) for size in declared)}]"


def _fits(shape: Shape, declared: DeclaredShape) -> bool:
    return len(shape) == len(declared) and all(
        isinstance(wanted, str) or wanted == size
        for size, wanted in zip(shape, declared, strict=True)
    )
