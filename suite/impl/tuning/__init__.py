"""Chooses the launch parameters for a device and a case."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import TypeVar

from suite.impl.tuning.capabilities import Capabilities, capabilities_of
from suite.impl.tuning.parameters import Parameters, Setting
from suite.runs.device import DeviceInfo

_Kind = TypeVar("_Kind", bound=Parameters)


@dataclass(frozen=True)
class Target:
    """All that a plan may depend on besides its case."""

    device: Capabilities
    shape: str  # of the work
    settings: Mapping[str, Setting] = field(default_factory=dict)  # that differ from the defaults
    group_limit: int = 1 << 30  # lowered when a built kernel turns out not to fit

    @property
    def cpu_shape(self) -> bool:
        return self.shape == "cpu"

    def parameters(self, kind: type[_Kind]) -> _Kind:
        legal = kind.legal_values(self.shape)
        return kind(**{n.partition(".")[2]: self.settings.get(n, legal[n][0]) for n in legal})

    def group(self, wanted: int) -> int:
        """The largest power of two of work-items, up to `wanted`, that the device allows."""
        most = max(min(wanted, self.group_limit, self.device.info.max_work_group), 1)
        return 1 << (most.bit_length() - 1)


def target_for(device: DeviceInfo, options: Collection[str] = ()) -> Target:
    """`options` are those of `--impl tuned`."""
    shape = "gpu"
    if device.kind == "cpu":
        shape = "cpu" if device.float_width > 1 else "lanes"
    for forced in ("cpu", "gpu"):
        if f"{forced}-shape" in options:
            shape = forced
    return Target(capabilities_of(device, options), shape)
