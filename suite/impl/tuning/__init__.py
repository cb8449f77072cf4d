"""How launch parameters are declared, and how they are chosen for a device and a case.

A skeleton is a generic kernel that layers share. A shape of work is how work-items divide a tensor:
"cpu" (long runs of wide vectors), "gpu" (coalesced), or "lanes" (as "gpu", on a scalar CPU driver).
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any, ClassVar, TypeAlias, TypeVar

import msgspec

from suite.impl.sizes import previous_power_of_two
from suite.impl.tuning.defaults import default_entries
from suite.impl.tuning.dots import dots_of
from suite.impl.tuning.entries import WORK_SHAPE, Entry, Settings, WorkClass, settings_for
from suite.runs.device import DeviceInfo

Setting: TypeAlias = int | str

WORK_SHAPES = ("cpu", "gpu", "lanes")

_FIRST_WITH_MMA = 8, 0  # NVIDIA's compute capability
_POCL = "Portable Computing Language"
_X86_VENDORS = "GenuineIntel", "AuthenticAMD"

_Kind = TypeVar("_Kind", bound="LaunchParameters")


def parameter(**by_shape: Sequence[Setting]) -> Any:
    """Legal values by shape of work, the default first. `any` is for shapes not named."""
    legal = {shape: tuple(by_shape.get(shape) or by_shape["any"]) for shape in WORK_SHAPES}
    return field(metadata=legal)


class LaunchParameters:
    """Each subclass becomes a frozen dataclass. Its settings are named "skeleton.field"."""

    skeleton: ClassVar[str]

    def __init_subclass__(cls, skeleton: str) -> None:
        cls.skeleton = skeleton
        dataclass(frozen=True)(cls)

    @classmethod
    def legal_values(cls, shape: str) -> dict[str, tuple[Setting, ...]]:
        declared = fields(cls)  # type: ignore[arg-type]
        return {f"{cls.skeleton}.{setting.name}": setting.metadata[shape] for setting in declared}


@dataclass(frozen=True)
class Target:
    """All that a plan may depend on besides its case."""

    device: DeviceInfo
    has_doubles: bool
    dot: str  # the integer dot product instruction: see skeletons/common/dot.h
    work_shape: str  # one of WORK_SHAPES
    group_limit: int = 1 << 30  # lowered when a built kernel turns out not to fit
    entries: Sequence[Entry] = ()  # from the table of defaults, and then from a user's file
    settings: Settings = field(default_factory=dict)  # what they set for the work at hand

    def for_work(self, work: WorkClass) -> "Target":
        found = settings_for(self.entries, work)
        return replace(self, work_shape=str(found.get(WORK_SHAPE, self.work_shape)), settings=found)

    @property
    def cpu_shape(self) -> bool:
        return self.work_shape == "cpu"

    @property
    def is_vector_cpu(self) -> bool:
        """Whether the shape is "cpu" and is the device's usual shape, not just a forced one."""
        return self.cpu_shape and usual_shape(self.device) == "cpu"

    @property
    def is_on_pocl_cpu(self) -> bool:
        return self.cpu_shape and self.device.kind == "cpu" and self.device.platform == _POCL

    @property
    def has_x86_instructions(self) -> bool:
        """Whether dot.h can expect to reach them. Other drivers compile through a portable form."""
        return self.is_on_pocl_cpu and self.dot != "PORTABLE" and self.device.vendor in _X86_VENDORS

    @property
    def has_vnni(self) -> bool:
        return self.has_x86_instructions and bool(self.device.cpu_vnni)

    @property
    def has_tensor_cores(self) -> bool:
        return self.dot == "NVIDIA" and self.device.compute_capability >= _FIRST_WITH_MMA

    def parameters(self, kind: type[_Kind]) -> _Kind:
        """A skeleton's parameters: each is from `settings`, or else is its first legal value."""
        legal, prefix = kind.legal_values(self.work_shape), f"{kind.skeleton}."
        values = {name: self.settings.get(name, choices[0]) for name, choices in legal.items()}
        return kind(**{name.removeprefix(prefix): value for name, value in values.items()})

    def group(self, wanted: int) -> int:
        """The largest power of two of work-items, up to `wanted`, that the device allows."""
        return previous_power_of_two(min(wanted, self.group_limit, self.device.max_work_group))


def target_for(
    device: DeviceInfo, options: Collection[str] = (), tuning: Sequence[Entry] = ()
) -> Target:
    """`options` are those of `--impl tuned`. `for_work` later adds a case's own settings."""
    entries, shape = [*default_entries(device), *tuning], usual_shape(device)
    if forced := forced_shape(options):
        shape = forced
        entries = [entry for entry in entries if entry.settings[WORK_SHAPE] == forced]
    # The options soft-divide, no-fma and portable-dot each hide something that the device can do.
    exact_divide = device.exact_divide and "soft-divide" not in options
    has_fma = device.has_fma and "no-fma" not in options
    # Division without FMA prefers doubles. no-fma hides those too, to reach the remaining method.
    has_doubles = "cl_khr_fp64" in device.extensions and "no-fma" not in options
    # PORTABLE is plain OpenCL C, whereas NATIVE may use a CPU's built-ins.
    dot = "PORTABLE" if "portable-dot" in options else dots_of(device)[0]
    device = msgspec.structs.replace(device, exact_divide=exact_divide, has_fma=has_fma)
    return Target(device, has_doubles, dot, shape, entries=entries).for_work(WorkClass())


def usual_shape(device: DeviceInfo) -> str:
    if device.kind != "cpu":
        return "gpu"
    return "cpu" if device.float_width > 1 else "lanes"  # the driver's vector width


def forced_shape(options: Collection[str]) -> str:
    return next((shape for shape in ("cpu", "gpu") if f"{shape}-shape" in options), "")
