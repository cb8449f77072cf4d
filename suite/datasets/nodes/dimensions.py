"""Sizes for the dynamic dimensions of a model's inputs.

A *word* is one value of --shape: `ids=1x128` for an input, `batch=8` for a dimension, or the
unnamed `1x128` for whichever input it fits. A dynamic dimension without a name is declared as "".
"""

import re
import shlex
from collections.abc import Mapping, Sequence
from typing import TypeAlias

from suite.datasets.shapes import parse_shape
from suite.errors import InputError
from suite.tensor.types import Shape

DeclaredShape: TypeAlias = tuple[int | str, ...]  # a fixed dimension's size, a dynamic one's name
_EXAMPLE_SIZE, _MOST_LISTED = 128, 8  # for error messages
# One word may hold several NAME=SHAPE, separated by commas, semicolons or spaces.
_BEFORE_A_NAME = re.compile(r"[,;\s]\s*(?=[^\W\d][^,=]*=)")  # a separator that NAME= follows


class Dimensions:
    def __init__(self, words: Sequence[str]) -> None:
        parts = [part for word in words for part in _BEFORE_A_NAME.split(word)]
        self.words = {word: parse_shape(word.rpartition("=")[2]) for word in parts}  # after the =
        self._unnamed = [word for word in parts if not word.rpartition("=")[0]]  # without NAME=
        self.used: set[str] = set()  # the words that fit this model
        self.assumed = False  # whether a batch size of 1 was assumed
        self.declared: Mapping[str, DeclaredShape] = {}
        self.sizes: dict[str, int] = {}  # by a dimension's name
        self.shapes: dict[str, Shape] = {}  # of each input with dynamic dimensions

    def filled(self, inputs: Mapping[str, DeclaredShape]) -> dict[str, Shape]:
        """Returns a shape for each input with dynamic dimensions. A batch size defaults to 1."""
        self.declared = inputs
        given: dict[str, Shape] = {}  # by an input's name
        for word, shape in self.words.items():
            name = word.rpartition("=")[0].strip()
            is_dimension = name != "" and any(name in declared for declared in inputs.values())
            if name in inputs:
                given[name] = self._bind_input(word, name)
            elif is_dimension and len(shape) == 1:
                self._bind_dimension(word, name, shape[0])
        dynamic = [name for name in inputs if any(isinstance(dim, str) for dim in inputs[name])]
        fixed = [name for name in inputs if name not in dynamic]
        for name in dynamic + fixed:  # a fixed input takes a word only so that it counts as used
            if name not in given and (word := self._unnamed_for(inputs[name])):
                given[name] = self._bind_input(word, name)
        self.shapes = {name: given.get(name) or self._completed(inputs[name]) for name in dynamic}
        return self.shapes

    def _unnamed_for(self, declared: DeclaredShape) -> str | None:
        fitting = [word for word in self._unnamed if _fits(self.words[word], declared)]
        if unused := [word for word in fitting if word not in self.used]:
            return unused[0]
        if fitting and self._lacks_sizes(declared):  # earlier inputs took them all: share the last
            return fitting[-1]
        return None

    def _lacks_sizes(self, declared: DeclaredShape) -> bool:
        return any(isinstance(size, str) and size not in self.sizes for size in declared)

    def _bind_input(self, word: str, name: str) -> Shape:
        """Gives an input the word's shape, and records the sizes of its named dimensions."""
        shape, declared = self.words[word], self.declared[name]
        if not _fits(shape, declared):
            raise InputError(f"--shape {word} does not fit its input {_spelled(name, declared)}")
        for dimension, size in zip(declared, shape, strict=True):
            if isinstance(dimension, str) and dimension != "":
                self._bind_dimension(word, dimension, size)
        self.used.add(word)
        return shape

    def _bind_dimension(self, word: str, name: str, size: int) -> None:
        if (earlier := self.sizes.setdefault(name, size)) != size:
            raise InputError(f"--shape {word} makes {name} {size}, but it is {earlier} already")
        self.used.add(word)

    def _completed(self, declared: DeclaredShape) -> Shape:
        """An input's shape from the known sizes. Only the first axis, the batch, has a default."""
        if self._lacks_sizes(declared[:1]):
            self.assumed = True
            if batch_name := str(declared[0]):  # other inputs may share a named dimension
                self.sizes[batch_name] = 1
        if self._lacks_sizes(declared[1:]):
            raise InputError(self._what_is_needed())
        return tuple(self.sizes.get(dim, 1) if isinstance(dim, str) else dim for dim in declared)

    def _what_is_needed(self) -> str:
        examples = {
            name: _example(declared)
            for name, declared in self.declared.items()
            if self._lacks_sizes(declared[1:])  # the first dimension, the batch, defaults to 1
        }
        suggestions = list(dict.fromkeys(examples.values()))
        if len(suggestions) > 1:  # the inputs need different shapes, so each must name its input
            suggestions = [shlex.quote(f"{name}={example}") for name, example in examples.items()]
        flags = " ".join(f"--shape {word}" for word in suggestions[:_MOST_LISTED])
        unused = "".join(f"--shape {w} fits no input. " for w in self.words if w not in self.used)
        return f"{unused}{self.about_inputs()} Give their dynamic sizes, such as with {flags}"

    def about_inputs(self) -> str:
        inputs = [_spelled(name, declared) for name, declared in self.declared.items()]
        more = f" and {len(inputs) - _MOST_LISTED} more" if len(inputs) > _MOST_LISTED else ""
        return f"The model's inputs are {', '.join(inputs[:_MOST_LISTED]) or 'none'}{more}."


def _example(declared: DeclaredShape) -> str:  # a shape that fits, with a batch size of 1
    sizes = [size if isinstance(size, int) else _EXAMPLE_SIZE for size in declared]
    batch = declared[0] if isinstance(declared[0], int) else 1
    return "x".join(map(str, [batch, *sizes[1:]]))


def _spelled(name: str, declared: DeclaredShape) -> str:
    return f"{name} [{', '.join(str(size) or '?' for size in declared)}]"


def _fits(shape: Shape, declared: DeclaredShape) -> bool:
    return len(shape) == len(declared) and all(
        isinstance(wanted, str) or wanted == size
        for size, wanted in zip(shape, declared, strict=True)
    )
