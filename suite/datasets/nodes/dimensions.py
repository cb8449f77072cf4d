"""--shape beside --model: sizes for the dynamic dimensions of a model's inputs."""

import re
import shlex
from collections.abc import Mapping, Sequence
from typing import TypeAlias

from suite.datasets.shapes import parse_shape
from suite.errors import InputError
from suite.tensor.types import Shape

# A dynamic dimension is its name, or "" if it has none.
Signature: TypeAlias = tuple[int | str, ...]
_EXAMPLE_SIZE = 128


class Dimensions:
    """Each word is SHAPE, INPUT=SHAPE or DIMENSION=SIZE. One model may leave some unused."""

    def __init__(self, words: Sequence[str]) -> None:
        parts = (part for word in words for part in re.split(r"[,;\s]\s*(?=[^\W\d][^,=]*=)", word))
        self._given: dict[str, tuple[str, Shape]] = {}
        self._unnamed: list[str] = []
        for part in parts:
            name, _, sizes = part.rpartition("=")
            self._given[part] = name.strip(), parse_shape(sizes)
            self._unnamed += [] if name else [part]
        self.used: set[str] = set()
        self.assumed = False
        self.signatures: Mapping[str, Signature] = {}
        self.sizes: dict[str, int] = {}  # by a dimension's name

    @property
    def words(self) -> list[str]:
        return list(self._given)

    def has_shape_of_rank(self, rank: int) -> bool:
        return any(len(shape) == rank for _, shape in self._given.values())

    def filled(self, inputs: Mapping[str, Signature]) -> dict[str, Shape]:
        """The shapes of the inputs that have dynamic dimensions. An open batch size is 1."""
        self.signatures = inputs
        shapes: dict[str, Shape] = {}
        for word, (name, shape) in self._given.items():
            if name in inputs:
                shapes[name] = self._bound(word, name, shape)
            elif name and len(shape) == 1 and any(name in each for each in inputs.values()):
                self._bind(word, name, shape[0])
        dynamic = [name for name, each in inputs.items() if str in map(type, each)]
        # The shapes go to the inputs in order, and the last that fits serves all further ones.
        for name in [*dynamic, *inputs]:
            fitting = [word for word in self._unnamed if _fits(self._given[word][1], inputs[name])]
            unused = [word for word in fitting if word not in self.used]
            if name not in shapes and (unused or (fitting and not self._is_settled(inputs[name]))):
                word = unused[0] if unused else fitting[-1]
                shapes[name] = self._bound(word, name, self._given[word][1])
        for name in (name for name in dynamic if name not in shapes):
            shapes[name] = self._completed(inputs[name])
        return {name: shapes[name] for name in dynamic}

    def _is_settled(self, signature: Signature) -> bool:
        return all(isinstance(each, int) or each in self.sizes for each in signature)

    def _bound(self, word: str, name: str, shape: Shape) -> Shape:
        signature = self.signatures[name]
        if not _fits(shape, signature):
            raise InputError(f"--shape {word} does not fit its input {spelled(name, signature)}")
        for dimension, size in zip(signature, shape, strict=True):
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

    def _completed(self, signature: Signature) -> Shape:
        shape = []
        for axis, dimension in enumerate(signature):
            if isinstance(dimension, int) or dimension in self.sizes:
                shape.append(dimension if isinstance(dimension, int) else self.sizes[dimension])
            elif axis:
                raise InputError(self._what_is_needed())
            else:
                self.assumed = True
                self.sizes |= {dimension: 1} if dimension else {}
                shape.append(1)
        return tuple(shape)

    def _what_is_needed(self) -> str:
        examples = {
            name: "x".join(
                str(size if isinstance(size, int) else _EXAMPLE_SIZE if axis else 1)
                for axis, size in enumerate(signature)
            )
            for name, signature in self.signatures.items()
            if any(isinstance(each, str) and each not in self.sizes for each in signature[1:])
        }
        words = list(dict.fromkeys(examples.values()))
        if len(words) > 1:
            words = [shlex.quote(f"{name}={example}") for name, example in examples.items()]
        flags = " ".join(f"--shape {word}" for word in words[:8])
        unused = "".join(f"--shape {w} fits no input. " for w in self._given if w not in self.used)
        return f"{unused}{self.about_inputs()} Give their dynamic sizes, such as with {flags}"

    def about_inputs(self) -> str:
        inputs = [spelled(*each) for each in self.signatures.items()]
        more = f" and {len(inputs) - 8} more" if len(inputs) > 8 else ""
        return f"The model's inputs are {', '.join(inputs[:8]) or 'none'}{more}."


def spelled(name: str, signature: Signature) -> str:
    return f"{name} [{', '.join('?' if size == '' else str(size) for size in signature)}]"


def _fits(shape: Shape, signature: Signature) -> bool:
    return len(shape) == len(signature) and all(
        isinstance(wanted, str) or wanted == size
        for size, wanted in zip(shape, signature, strict=True)
    )
