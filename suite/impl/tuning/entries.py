"""Settings as data: each entry names the classes of work that it is for."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Literal, NamedTuple, TypeAlias

import msgspec

from suite.tensor.info import Shaped

WORK_SHAPE = "shape"  # the setting that names the shape of work; all others are "skeleton.field"
Settings: TypeAlias = Mapping[str, int | float | bool | str]  # a manifest may use all these types

Size: TypeAlias = Literal["", "tiny", "small", "medium", "large"]
Rows: TypeAlias = Literal["", "one", "few", "many"]

# Each class, with the count of elements or rows at which the next class begins.
_SIZES: dict[Size, int] = {"tiny": 1 << 15, "small": 1 << 19, "medium": 1 << 23}
_ROWS: dict[Rows, int] = {"one": 2, "few": 9}


class WorkClass(NamedTuple):
    """Cases that are alike enough to share their launch parameters."""

    layer: str = ""
    size: Size = ""  # by the elements of the largest tensor
    rows: Rows = ""  # of a product's result
    kernel: str = ""  # of a layer that has several

    def __str__(self) -> str:
        rows = {"": "", "one": "one row"}.get(self.rows, f"{self.rows} rows")
        return ", ".join(filter(None, (self.layer, self.kernel, rows, self.size)))


class Entry(
    msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True, forbid_unknown_fields=True
):
    """The fields of a `WorkClass`, of which an empty one matches all, and the settings for it."""

    layer: str = ""
    kernel: str = msgspec.field(default="", name="variant")
    rows: Rows = ""
    size: Size = ""
    settings: Settings
    # What the tuner measured, and the digest of the layer's kernels at that time.
    speedup: float = 0.0
    cases: tuple[str, ...] = ()
    digest: str = ""

    @property
    def work(self) -> WorkClass:
        return WorkClass(self.layer, self.size, self.rows, self.kernel)

    def matches(self, work: WorkClass) -> bool:
        return all(wanted in ("", actual) for wanted, actual in zip(self.work, work, strict=True))


def work_class(
    layer: str, tensors: Iterable[Shaped], product: Shaped | None = None, kernel: str = ""
) -> WorkClass:
    """`tensors` are all the inputs and outputs. `product` is the result of a layer with weights."""
    count = max(math.prod(tensor.shape) for tensor in tensors)
    size: Size = next((name for name, end in _SIZES.items() if count < end), "large")
    if product is None:
        return WorkClass(layer, size)
    row_count = math.prod(product.shape[:-1])
    rows: Rows = next((name for name, end in _ROWS.items() if row_count < end), "many")
    return WorkClass(layer, size, rows, kernel)


def settings_for(entries: Sequence[Entry], work: WorkClass) -> Settings:
    """Merges the matching entries in order, so that later ones win. The last match decides the
    shape of work. Entries for any other shape are skipped, as their settings do not suit it."""
    matching = [entry.settings for entry in entries if entry.matches(work)]
    merged: dict[str, int | float | bool | str] = {}
    for settings in matching:
        if settings.get(WORK_SHAPE) == matching[-1].get(WORK_SHAPE):
            merged |= settings
    return merged
