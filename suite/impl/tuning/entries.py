"""Settings as data: each entry names the classes of work that it is for."""

import math
from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple, TypeAlias

import msgspec

from suite.tensor.info import Shaped

# The setting that names the shape of work. All others are named "skeleton.field".
SHAPE = "shape"
# A manifest's values may be of any of these types.
Settings: TypeAlias = Mapping[str, int | float | bool | str]

Size: TypeAlias = Literal["", "tiny", "small", "medium", "large"]
Rows: TypeAlias = Literal["", "one", "few", "many"]
Variant: TypeAlias = Literal["", "int8", "float", "dense", "depthwise"]

# Each class, and the count at which the next begins.
_SIZES: dict[Size, int] = {"tiny": 1 << 15, "small": 1 << 19, "medium": 1 << 23}
_ROWS: dict[Rows, int] = {"one": 2, "few": 9}
# The layers whose work has `rows`, each with its variants.
_PRODUCTS = {
    "hybrid_fully_connected": (),
    "quantized_fully_connected": (),
    "quantized_conv2d": ("dense", "depthwise"),
    "matmul_gguf": ("int8", "float"),
}


class WorkClass(NamedTuple):
    layer: str = ""
    size: Size = ""  # by the elements of the largest tensor
    rows: Rows = ""  # of a product
    variant: Variant = ""  # matmul_gguf's arithmetic, or the kind of a convolution

    def __str__(self) -> str:
        rows = self.rows and f"{self.rows} {'row' if self.rows == 'one' else 'rows'}"
        return ", ".join(filter(None, (self.layer, self.variant, rows, self.size)))


class Entry(
    msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True, forbid_unknown_fields=True
):
    """The fields of a `WorkClass`, of which an empty one matches all, and the settings for it."""

    layer: str = ""
    variant: Variant = ""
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
    if not weights:
        return WorkClass(layer, size)
    count = math.prod(tensors[-1].shape[:-1])
    rows: Rows = next((name for name, end in _ROWS.items() if count < end), "many")
    variant: Variant = ""
    if layer == "matmul_gguf":
        variant = "int8" if arithmetic == "int8" else "float"
    elif layer == "quantized_conv2d":
        variant = "depthwise" if weights[0].shape[-1] == 1 < tensors[0].shape[-1] else "dense"
    return WorkClass(layer, size, rows, variant)


def is_possible(work: WorkClass) -> bool:
    if work.layer in _PRODUCTS:
        return work.variant in ("", *_PRODUCTS[work.layer])
    return not (work.layer and (work.rows or work.variant))


def settings_for(entries: Sequence[Entry], work: WorkClass) -> Settings:
    """Later entries override earlier ones. Those for another shape than the last's are left out."""
    matching = [each.settings for each in entries if each.matches(work)]
    alike = (each for each in matching if each.get(SHAPE) == matching[-1].get(SHAPE))
    return {name: value for each in alike for name, value in each.items()}
