"""Settings as data: each entry names the classes of work that it is for."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Literal, NamedTuple, TypeAlias

import msgspec

from suite.tensor.info import Shaped

# The setting that names the shape of work. All others are named "skeleton.field".
SHAPE = "shape"
# A manifest's values may be of any of these types.
Settings: TypeAlias = Mapping[str, int | float | bool | str]

Size: TypeAlias = Literal["", "tiny", "small", "medium", "large"]
Rows: TypeAlias = Literal["", "one", "few", "many"]

# Each class, and the count at which the next begins.
_SIZES: dict[Size, int] = {"tiny": 1 << 15, "small": 1 << 19, "medium": 1 << 23}
_ROWS: dict[Rows, int] = {"one": 2, "few": 9}


class Variants(NamedTuple):
    """The kernels of one product that are tuned apart, and which takes (x, weights, arithmetic)."""

    names: tuple[str, ...] = ()
    of: Callable[[Shaped, Shaped, str], str] = lambda x, weights, arithmetic: ""


# Each family enters its layers that have weights.
PRODUCTS: dict[str, Variants] = {}


class WorkClass(NamedTuple):
    layer: str = ""
    size: Size = ""  # by the elements of the largest tensor
    rows: Rows = ""  # of a product
    variant: str = ""

    def __str__(self) -> str:
        rows = self.rows and f"{self.rows} {'row' if self.rows == 'one' else 'rows'}"
        return ", ".join(filter(None, (self.layer, self.variant, rows, self.size)))


class Entry(
    msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True, forbid_unknown_fields=True
):
    """The fields of a `WorkClass`, of which an empty one matches all, and the settings for it."""

    layer: str = ""
    variant: str = ""
    rows: Rows = ""
    size: Size = ""
    settings: Settings
    # What the tuner measured. It changes nothing.
    speedup: float = 0.0
    cases: tuple[str, ...] = ()

    @property
    def work(self) -> WorkClass:
        return WorkClass(self.layer, self.size, self.rows, self.variant)

    def matches(self, work: WorkClass) -> bool:
        return all(own in ("", other) for own, other in zip(self.work, work, strict=True))


def work_class(
    layer: str, tensors: Sequence[Shaped], weights: Sequence[Shaped], arithmetic: str = ""
) -> WorkClass:
    """`tensors` are the inputs that are no weights, and then the outputs."""
    count = max(math.prod(each.shape) for each in (*tensors, *weights))
    size: Size = next((name for name, end in _SIZES.items() if count < end), "large")
    if layer not in PRODUCTS:
        return WorkClass(layer, size)
    count = math.prod(tensors[-1].shape[:-1])
    rows: Rows = next((name for name, end in _ROWS.items() if count < end), "many")
    return WorkClass(layer, size, rows, PRODUCTS[layer].of(tensors[0], weights[0], arithmetic))


def is_possible(work: WorkClass) -> bool:
    if work.layer and work.layer not in PRODUCTS:
        return not (work.rows or work.variant)
    products = [PRODUCTS[work.layer]] if work.layer else PRODUCTS.values()
    return work.variant in ("", *(name for each in products for name in each.names))


def settings_for(entries: Sequence[Entry], work: WorkClass) -> Settings:
    """Later entries override earlier ones. Those for another shape than the last's are left out."""
    matching = [each.settings for each in entries if each.matches(work)]
    alike = (each for each in matching if each.get(SHAPE) == matching[-1].get(SHAPE))
    return {name: value for each in alike for name, value in each.items()}
