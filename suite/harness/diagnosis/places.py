"""Describes wrong elements by where they lie, when no known variant explains them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from suite.runs.record import NEVER_WRITTEN, NOT_FINITE, WRONG_VALUES
from suite.tensor.types import Array, bits_of

_LONGEST_TAIL = 64
_FEWEST_FOR_A_PATTERN = 8  # fewer elements form a pattern by chance
_MOST_SEARCHED = 1 << 20  # elements that are searched for a regular pattern
_LARGEST_PART = 0.85  # errors that cover more of an axis than this say nothing about that axis
_BY_CHANCE = 0.001  # a place is named only if the chance that random errors all lie in it is lower
_DEEPEST_BORDER = 4  # in pixels, from an image's edge
_LUCKY_START = 8  # this many first elements may be right by luck


@dataclass(frozen=True)
class Cause:
    name: str  # the same for every case with this cause, so that cases group by it
    note: str = ""

    def __str__(self) -> str:
        return f"{self.name} ({self.note})" if self.note else self.name


def pattern_of(name: str, wrong: Array, returned: Array, poison: Array, row: str = "row") -> Cause:
    """Where the wrong elements lie, such as "only the tail". `row` is the last axis's name."""
    place, note = _place(wrong, returned.shape, row)
    return Cause(f"{_symptom(wrong, returned, poison)}: {place}", f"{name}: {note}")


def count_of(name: str, wrong: Array, returned: Array, poison: Array) -> Cause:
    """Counts the wrong elements. Only those that were never written also get a place."""
    if (symptom := _symptom(wrong, returned, poison)) == NEVER_WRITTEN:
        return pattern_of(name, wrong, returned, poison)
    return Cause(symptom, f"{name}: {np.count_nonzero(wrong):,} of {wrong.size:,}")


def along_axes(
    name: str, wrong: Array, returned: Array, poison: Array, axes: Sequence[str]
) -> Cause:
    """Where the wrong elements lie, such as "last row". `axes` names the output's last axes."""
    names = ("batch", *axes)[-returned.ndim :]  # an output with fewer axes drops the first names
    # The grid has one axis for each name. Further leading axes merge into the batch, so the shape
    # (2, 3, 4, 5) with the names (batch, row, column) becomes (6, 4, 5).
    merged_axes = returned.ndim - len(names) + 1
    grid = wrong.reshape(-1, *returned.shape[merged_axes:])
    by_axis = (_along(axis, np.moveaxis(grid, number, 0)) for number, axis in enumerate(names))
    places_and_notes = [found for found in by_axis if found is not None]
    is_image = len(names) == 4
    if is_image and not places_and_notes and _is_on_the_border(grid):
        places_and_notes = [("the border", "no pixel inside it is wrong")]
    count = np.count_nonzero(wrong)
    where = "everywhere" if 2 * count > wrong.size else "scattered"
    places = [place for place, _ in places_and_notes] or [where]
    notes = [note for _, note in places_and_notes]
    note = ", ".join([*notes, f"{count:,} of {wrong.size:,} elements"])
    return Cause(f"{_symptom(wrong, returned, poison)}: {', '.join(places)}", f"{name}: {note}")


def _symptom(wrong: Array, returned: Array, poison: Array) -> str:
    values = returned.ravel()[wrong]
    if (bits_of(values) == bits_of(poison).ravel()[wrong]).all():
        return NEVER_WRITTEN
    with np.errstate(invalid="ignore"):
        return WRONG_VALUES if np.isfinite(values).any() else NOT_FINITE


def _along(axis_name: str, wrong: Array) -> tuple[str, str] | None:
    """Returns (place, note) for the indices of the first axis at which `wrong` has errors."""
    length, indices = len(wrong), np.flatnonzero(wrong.reshape(len(wrong), -1).any(axis=1))
    first, last = int(indices[0]), int(indices[-1])
    step = max(int(np.gcd.reduce(np.diff(indices))), 1)  # indices 2, 6 and 14 have a step of 4
    share = len(range(first, last + 1, step)) / length  # they span 4 places: 2, 6, 10 and 14
    is_at_an_end = first == 0 or last == length - 1
    end_name = "first" if first == 0 else "last"
    if share > _LARGEST_PART or _may_be_chance(share, wrong):
        return None
    if first == last:
        note = f"{axis_name} {first:,} of {length:,}"
        if axis_name != "batch" and is_at_an_end:  # a single batch goes by its number
            return f"{end_name} {axis_name}", note
        return f"{axis_name} {first:,}", note
    plural = "batches" if axis_name == "batch" else f"{axis_name}s"
    note = f"{plural} {first:,} to {last:,} of {length:,}"
    if step > 1:  # any two indices have a step, so a pattern needs three
        return (f"one {axis_name} in {step}", note) if indices.size > 2 else None
    if is_at_an_end:
        return f"{end_name} {plural}", note
    return f"a range of {plural}", note


def _is_on_the_border(wrong_pixels: Array) -> bool:
    for depth in range(1, _DEEPEST_BORDER + 1):  # the mask is [image, row, column, channel]
        inside = wrong_pixels[:, depth:-depth, depth:-depth]
        if inside.size and not inside.any():
            return not _may_be_chance(1 - inside.size / wrong_pixels.size, wrong_pixels)
    return False


def _may_be_chance(share: float, wrong: Array) -> bool:
    """Whether randomly placed errors could all lie in a part with this share of the tensor."""
    return share ** int(np.count_nonzero(wrong)) > _BY_CHANCE


def _place(wrong: Array, shape: tuple[int, ...], row_word: str) -> tuple[str, str]:
    """The first of several patterns that the wrong elements fit: its name, and a note."""
    size, count = wrong.size, int(np.count_nonzero(wrong))
    first, last = int(wrong.argmax()), size - 1 - int(wrong[::-1].argmax())
    indices = first + np.flatnonzero(wrong[first : first + _MOST_SEARCHED])
    row_length = shape[-1] if shape else 1
    if first >= _tail_start(size) and (count > 1 or last == size - 1):  # a lone error must be last
        return "only the tail", f"from index {first} of {size}"
    if count >= _FEWEST_FOR_A_PATTERN:
        step = int(np.gcd.reduce(np.diff(indices)))
        if step > 1 and step != row_length:  # errors exactly a row apart are a column instead
            return "every nth element", f"every {step} from index {first}"
        leftmost, has_several_rows = int((indices % row_length).min()), size > row_length
        if has_several_rows and leftmost >= _tail_start(row_length):
            return f"only the tail of each {row_word}", f"from column {leftmost} of {row_length}"
    if last < min(_LONGEST_TAIL, size // 2) and (count > 1 or first == 0):
        return "only the start", f"up to index {last}"  # a lone error counts only at index 0
    # A few first elements may be right by luck, so then every later element must be wrong.
    is_rest_mostly_wrong, is_rest_all_wrong = 2 * count > size - first, count == size - first
    if (first > _LUCKY_START and is_rest_mostly_wrong) or (first > 0 and is_rest_all_wrong):
        return "from an index on", f"from index {first} on"
    if 2 * count > size:
        return "everywhere", f"{count:,} of {size:,}"
    return "scattered", f"between indices {first} and {last}"


def _tail_start(length: int) -> int:
    """A tail is short, lies in the second half, and never includes the first element."""
    return max(length - _LONGEST_TAIL, length // 2, 1)
