"""How a skeleton declares its launch parameters, each with its defaults and its legal values."""

import dataclasses
from collections.abc import Sequence
from typing import Any, ClassVar, TypeAlias

from suite.runs.device import DeviceInfo

Setting: TypeAlias = int | str

# The shapes of work. On "cpu" a work-item walks a long run of wide vectors. On "gpu" neighbouring
# work-items share a tile. "lanes" is the GPU's shape for a CPU driver that has no vectors of its
# own, and spreads work-items over the lanes instead.
WORK_SHAPES = ("cpu", "gpu", "lanes")


def parameter(**by_shape: Sequence[Setting]) -> Any:
    """Legal values by shape of work, the default first. `any` is for shapes not named."""
    legal = {shape: tuple(by_shape.get(shape) or by_shape["any"]) for shape in WORK_SHAPES}
    return dataclasses.field(metadata=legal)


class LaunchParameters:
    """The base of a skeleton's frozen dataclass. Its settings are named "skeleton.field"."""

    skeleton: ClassVar[str]

    def __init_subclass__(cls, skeleton: str) -> None:
        cls.skeleton = skeleton

    @classmethod
    def legal_values(cls, shape: str) -> dict[str, tuple[Setting, ...]]:
        fields = dataclasses.fields(cls)  # type: ignore[arg-type]
        return {f"{cls.skeleton}.{field.name}": field.metadata[shape] for field in fields}


def usual_shape(device: DeviceInfo) -> str:
    if device.kind != "cpu":
        return "gpu"
    return "cpu" if device.float_width > 1 else "lanes"
