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
    both = (Difference(n, before.get(n, _ABSENT), after.get(n, _ABSENT)) for n in before | after)
    found = [each for each in both if each.old != each.new]
    extensions = set(old.setup.device.extensions), set(new.setup.device.extensions)
    if extensions[0] != extensions[1]:
        own = (_text(sorted(a - b)) for a, b in (extensions, extensions[::-1]))
        found.append(Difference("extensions that the other lacks", *own))
    return found


def same_platform(old: Setup, new: Setup) -> bool:
    """Whether the device, the driver and its variables are the same, as far as recorded."""
    libraries = {
        each.digests[DRIVER_LIBRARY] for each in (old, new) if DRIVER_LIBRARY in each.digests
    }
    return _platform(old) == _platform(new) and len(libraries) < 2


def same_code(old: Setup, new: Setup, label: str) -> bool:
    """Another tuning changes how `tuned` builds and launches its kernels."""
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
    device = {each.name: getattr(setup.device, each.name) for each in _DEVICE if each.required}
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
        "clocks": sorted({each.timing.clock for each in run.records.values() if each.timing}),
        "unfinished results": len({key.in_any_round for key in run.missing}),
    }
    options: dict[str, set[str]] = {}
    for stored in setup.options.values():
        for name, value in stored.items():
            options.setdefault(f"option {name}", set()).add(_text(value))
    facts |= {name: " / ".join(sorted(values)) for name, values in options.items()}
    return {name: _text(value) for name, value in facts.items()}


def _later_facts(setup: Setup) -> dict[str, str]:
    names = (each.name for each in _DEVICE if not each.required)
    device = {f"device's {name}": _text(getattr(setup.device, name)) for name in names}
    return device | setup.digests


def _text(value: object) -> str:
    if isinstance(value, list | tuple):
        return ", ".join(map(str, value)) or _ABSENT
    return _ABSENT if value is None else str(value)
