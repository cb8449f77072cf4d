"""Chooses the launch parameters for a device and a case."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeVar

from suite.impl.tuning.capabilities import Capabilities, capabilities_of
from suite.impl.tuning.defaults import default_entries
from suite.impl.tuning.entries import SHAPE, Entry, Settings, WorkClass, settings_for
from suite.impl.tuning.parameters import LaunchParameters, usual_shape
from suite.runs.device import DeviceInfo

_Kind = TypeVar("_Kind", bound=LaunchParameters)


@dataclass(frozen=True)
class Target:
    """All that a plan may depend on besides its case."""

    device: Capabilities
    work_shape: str  # one of WORK_SHAPES
    group_limit: int = 1 << 30  # lowered when a built kernel turns out not to fit
    entries: Sequence[Entry] = ()  # from the table of defaults, and then from a user's file
    settings: Settings = field(default_factory=dict)  # what they set for the work at hand

    def for_work(self, work: WorkClass) -> "Target":
        """The target with the entries for this class of work applied."""
        found = settings_for(self.entries, work)
        return replace(self, work_shape=str(found.get(SHAPE, self.work_shape)), settings=found)

    @property
    def cpu_shape(self) -> bool:
        return self.work_shape == "cpu"

    def parameters(self, kind: type[_Kind]) -> _Kind:
        legal = kind.legal_values(self.work_shape)
        values = {name: self.settings.get(name, choices[0]) for name, choices in legal.items()}
        return kind(**{name.partition(".")[2]: value for name, value in values.items()})

    def group(self, wanted: int) -> int:
        """The largest power of two of work-items, up to `wanted`, that the device allows."""
        most = max(min(wanted, self.group_limit, self.device.info.max_work_group), 1)
        return 1 << (most.bit_length() - 1)


def target_for(
    device: DeviceInfo, options: Collection[str] = (), tuning: Sequence[Entry] = ()
) -> Target:
    """`options` are those of `--impl tuned`. Call `for_work` on the result for a case."""
    shape, entries = usual_shape(device), [*default_entries(device), *tuning]
    if forced := forced_shape(options):
        shape, entries = forced, [entry for entry in entries if entry.settings[SHAPE] == forced]
    return Target(capabilities_of(device, options), shape, entries=entries).for_work(WorkClass())


def forced_shape(options: Collection[str]) -> str:
    return next((shape for shape in ("cpu", "gpu") if f"{shape}-shape" in options), "")
