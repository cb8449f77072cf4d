"""What differs between two set-ups."""

from typing import NamedTuple

import msgspec

from suite.runs.folder import DRIVER_LIBRARY, Run, Setup

_ABSENT = "none"


class Difference(NamedTuple):
    what: str
    old: str
    new: str


def differences(old: Run, new: Run) -> list[Difference]:
    # The first release stored no digests. What a run did not record is not known to differ.
    have_digests = bool(old.setup.digests and new.setup.digests)
    before, after = (_facts(run, with_later_fields=have_digests) for run in (old, new))
    changed = []
    for name in before | after:
        if before.get(name, _ABSENT) != after.get(name, _ABSENT):
            changed.append(Difference(name, before.get(name, _ABSENT), after.get(name, _ABSENT)))
    had, has = set(old.setup.device.extensions), set(new.setup.device.extensions)
    if had != has:
        only_old, only_new = _text(sorted(had - has)), _text(sorted(has - had))
        changed.append(Difference("extensions that the other lacks", only_old, only_new))
    return changed


def same_platform(old: Setup, new: Setup) -> bool:
    """Whether the device, the driver and its variables are the same, as far as recorded."""
    # Not every run has the digest of the library that was loaded. A missing one matches any.
    loaded_digests = {setup.digests.get(DRIVER_LIBRARY) for setup in (old, new)} - {None}
    return (
        len(loaded_digests) <= 1
        and old.driver_digest == new.driver_digest  # of the file given with --driver, or None
        and old.device.identity == new.device.identity
        and old.device.driver_version == new.device.driver_version
        and old.environment == new.environment
    )


def _facts(run: Run, *, with_later_fields: bool) -> dict[str, str]:
    """The set-up in words. The later fields are those that the first release did not record."""
    setup = run.setup
    fields = msgspec.structs.fields(setup.device)
    names = (field.name for field in fields if field.required or with_later_fields)
    device = {name: getattr(setup.device, name) for name in names}
    del device["extensions"]  # `differences` compares them one by one
    # Some drivers report the memory that happens to be free.
    device["memory_bytes"] = f"{setup.device.memory_bytes / 2**30:.0f} GiB"
    facts = {
        "device": device.pop("name"),
        "driver": f"{device.pop('platform')} {device.pop('driver_version')}",
        DRIVER_LIBRARY: setup.driver_digest and setup.driver_digest[:16],
        **{f"device's {name}": value for name, value in device.items()},
        **setup.environment,
        "tuning": setup.digests.get("tuning"),
        "system": setup.system,
        "suite version": setup.suite_version,
        "suite's code": setup.suite_digest,
        **{f"kernels of {label}": digest for label, digest in setup.implementations.items()},
        "seed": setup.seed,
        "stages": sorted(setup.options),  # the options are stored by stage
        "clocks": sorted({record.timing.clock for record in run.records.values() if record.timing}),
        "unfinished results": len({key.in_any_round for key in run.missing}),
        **(setup.digests if with_later_fields else {}),
    }
    options: dict[str, set[str]] = {}
    for stored in setup.options.values():
        for name, value in stored.items():
            options.setdefault(f"option {name}", set()).add(_text(value))
    facts |= {name: " / ".join(sorted(values)) for name, values in options.items()}
    return {name: _text(value) for name, value in facts.items()}


def _text(value: object) -> str:
    if isinstance(value, list | tuple):
        return ", ".join(map(str, value)) or _ABSENT
    return _ABSENT if value is None else str(value)
