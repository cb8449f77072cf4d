"""The words of a case id. Each stands for one field of the case, and can be read back."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from suite.datasets.shapes import checked_shape
from suite.errors import InputError
from suite.tensor.types import FLOATS, READABLE_CODES, Shape, dtype_of

_SIZE = r"\d{1,12}"


@dataclass(frozen=True)
class Word:
    field: str
    about: str  # what an error message says may stand here
    regex: str
    read: Callable[[str], Any]
    write: Callable[[Any], str] = str
    prefix: str = ""  # stands before the text that `regex`, `read` and `write` deal with


def choice(field: str, what: str, names: Iterable[str]) -> Word:
    names = list(names)
    return Word(field, f"{what} ({', '.join(names)})", "|".join(names), str)


def element_type(field: str, what: str) -> Word:
    word = choice(field, what, (dtype.name for dtype in FLOATS + READABLE_CODES))
    return Word(field, word.about, word.regex, dtype_of, lambda dtype: dtype.name)


def integer(field: str, prefix: str, what: str) -> Word:
    return Word(field, f"{what} ({prefix}3)", r"-?\d{1,12}", int, prefix=prefix)


def real(field: str, prefix: str, what: str) -> Word:
    """A float, written with the fewest digits that give the same float32."""
    about, regex = f"{what} ({prefix}0.25)", r"(\d+\.?\d*|\.\d+)(e[-+]?\d+)?"
    return Word(field, about, regex, float, lambda value: str(np.float32(value)), prefix)


def flag(field: str) -> Word:
    return Word(field, f"the word {field}", field, bool, lambda _: field)


def sizes(field: str, prefix: str, what: str, count: int) -> Word:
    about, regex = f"{what} ({prefix}{_write_sizes((3,) * count)})", "x".join([_SIZE] * count)
    return Word(field, about, regex, _read_sizes, _write_sizes, prefix)


def _read_sizes(text: str) -> Shape:
    return () if text == "scalar" else tuple(map(int, text.split("x")))


def _write_sizes(sizes: Shape) -> str:
    return "x".join(map(str, sizes)) or "scalar"


OUT_DTYPE = element_type("out_dtype", "the output's type")
DTYPE = element_type("dtype", "the input's type")
SHAPE = Word(
    "shape",
    "the shape (2x37, or scalar)",
    rf"scalar|{_SIZE}(x{_SIZE})*",
    lambda text: checked_shape(_read_sizes(text)),
    _write_sizes,
)


def read_words(
    text: str, words: Sequence[Word], optional: Iterable[str]
) -> tuple[dict[str, Any], str, list[str]]:
    """Returns the fields at the start of `text`, its rest, and the optional words allowed next."""
    fields, skipped, optional = {}, list[str](), set(optional)
    for word in words:
        if found := re.match(rf"{word.prefix}({word.regex})(-|$)", text, re.ASCII):
            fields[word.field], text, skipped = word.read(found[1]), text[found.end() :], []
        elif word.field in optional:
            skipped.append(word.about)
        else:
            raise unexpected(text, [*skipped, word.about])
    return fields, text, skipped


def unexpected(text: str, expected: Sequence[str]) -> InputError:
    found = repr(text.partition("-")[0]) if text else "the end"
    return InputError(f"found {found}, expected {', or '.join(expected)}")
