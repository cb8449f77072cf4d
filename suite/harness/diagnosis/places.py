"""Describes wrong elements by where they lie, when no known variant explains them."""

from dataclasses import dataclass

import numpy as np

from suite.tensor.types import Array, bits_of

_LONGEST_TAIL = 64
_TELLING_COUNT = 8  # fewer elements form a pattern by chance
_SAMPLE = 1 << 20


@dataclass(frozen=True)
class Cause:
    name: str  # the same for every case with this cause, so that cases group by it
    note: str = ""

    def __str__(self) -> str:
        return f"{self.name} ({self.note})" if self.note else self.name


def pattern_of(name: str, wrong: Array, returned: Array, poison: Array, row: str = "row") -> Cause:
    """`row` is the word for the last axis. Without one, a wrong value's place is not looked at."""
    untouched = bits_of(returned).ravel() == bits_of(poison).ravel()
    if untouched[wrong].all():
        place, note = _place(wrong, returned.shape, row or "row")
        return Cause(f"never written: {place}", f"{name}: {note}")
    if not row:
        return Cause("wrong values", f"{name}: {np.count_nonzero(wrong):,} of {wrong.size:,}")
    place, note = _place(wrong, returned.shape, row)
    return Cause(f"wrong values: {place}", f"{name}: {note}")


def _place(wrong: Array, shape: tuple[int, ...], row: str) -> tuple[str, str]:
    size, count = wrong.size, int(np.count_nonzero(wrong))
    first, last = int(wrong.argmax()), size - 1 - int(wrong[::-1].argmax())
    index = first + np.flatnonzero(wrong[first : first + _SAMPLE])
    length = shape[-1] if shape else 1
    # A wrong rule still gets some elements right, so half is taken for all.
    if first >= max(size - _LONGEST_TAIL, size // 2, 1) and (count > 1 or last == size - 1):
        return "only the tail", f"from index {first} of {size}"
    if (
        count >= _TELLING_COUNT
        and (step := int(np.gcd.reduce(np.diff(index)))) > 1
        and step != length
    ):
        return "every nth element", f"every {step} from index {first}"
    column = int((index % length).min())
    is_late = column >= max(length - _LONGEST_TAIL, length // 2, 1)
    if count >= _TELLING_COUNT and size > length and is_late:
        return f"only the tail of each {row}", f"from column {column} of {length}"
    if last < min(_LONGEST_TAIL, size // 2) and (count > 1 or first == 0):
        return "only the start", f"up to index {last}"
    if 2 * count > size - first and first > 0 and (first > 8 or count == size - first):
        return "from an index on", f"from index {first} on"
    if 2 * count > size:
        return "everywhere", f"{count:,} of {size:,}"
    return "scattered", f"between indices {first} and {last}"
