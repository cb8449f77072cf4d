"""What differs between two set-ups."""

from typing import NamedTuple

import msgspec

from suite.runs.device import DeviceInfo
from suite.runs.folder import DRIVER_LIBRARY, Run, Setup

_ABSENT = "none"
_DEVICE = msgspec.structs.fields(DeviceInfo)


class Difference(NamedTuple):
    what: str
    old: str
    new: str


def differences(old: Run, new: Run) -> list[Difference]:
    before, after = _facts(old), _facts(new)
    # The first release stored no digests. What a run did not record is not known to differ.
    if old.setup.digests and new.setup.digests:
        before, after = before | _later_facts(old.setup), after | _later_facts(new.setup)
    found = []
    for name in before | after:
        if before.get(name, _ABSENT) != after.get(name, _ABSENT):
            found.append(Difference(name, before.get(name, _ABSENT), after.get(name, _ABSENT)))
    had, has = set(old.setup.device.extensions), set(new.setup.device.extensions)
    if had != has:
        only_old, only_new = _text(sorted(had - has)), _text(sorted(has - had))
        found.append(Difference("extensions that the other lacks", only_old, only_new))
    return found


def same_platform(old: Setup, new: Setup) -> bool:
    """Whether the device, the driver and its variables are the same, as far as recorded."""
    # A run that recorded no digest of its driver is not known to differ.
    libraries = {setup.digests.get(DRIVER_LIBRARY) for setup in (old, new)} - {None}
    return _platform(old) == _platform(new) and len(libraries) < 2


def same_code(old: Setup, new: Setup, label: str) -> bool:
    """Whether `label` is the same code in both runs. For `tuned`, that includes its tuning."""
    if label.partition(":")[0] == "tuned" and _tuning(old) != _tuning(new):
        return False
    return old.implementations.get(label) == new.implementations.get(label)


def _tuning(setup: Setup) -> str:
    return setup.digests.get("tuning", _ABSENT)


def _platform(setup: Setup) -> tuple[object, ...]:
    device = setup.device
    return device.identity, device.driver_version, setup.driver_digest, setup.environment


def _facts(run: Run) -> dict[str, str]:
    setup = run.setup
    device = {field.name: getattr(setup.device, field.name) for field in _DEVICE if field.required}
    del device["extensions"]
    # Some drivers report the memory that happens to be free.
    device["memory_bytes"] = f"{setup.device.memory_bytes / 2**30:.0f} GiB"
    facts = {
        "device": device.pop("name"),
        "driver": f"{device.pop('platform')} {device.pop('driver_version')}",
        DRIVER_LIBRARY: setup.driver_digest and setup.driver_digest[:16],
        **{f"device's {name}": value for name, value in device.items()},
        **setup.environment,
        "tuning": _tuning(setup),
        "system": setup.system,
        "suite version": setup.suite_version,
        "suite's code": setup.suite_digest,
        **{f"kernels of {label}": digest for label, digest in setup.implementations.items()},
        "seed": setup.seed,
        "stages": sorted(setup.options),
        "clocks": sorted({record.timing.clock for record in run.records.values() if record.timing}),
        "unfinished results": len({key.in_any_round for key in run.missing}),
    }
    options: dict[str, set[str]] = {}
    for stored in setup.options.values():
        for name, value in stored.items():
            options.setdefault(f"option {name}", set()).add(_text(value))
    facts |= {name: " / ".join(sorted(values)) for name, values in options.items()}
    return {name: _text(value) for name, value in facts.items()}


def _later_facts(setup: Setup) -> dict[str, str]:
    """What the first release did not record."""
    names = (field.name for field in _DEVICE if not field.required)
    device = {f"device's {name}": _text(getattr(setup.device, name)) for name in names}
    return device | setup.digests


def _text(value: object) -> str:
    if isinstance(value, list | tuple):
        return ", ".join(map(str, value)) or _ABSENT
    return _ABSENT if value is None else str(value)
