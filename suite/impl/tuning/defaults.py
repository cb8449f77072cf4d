"""Reads defaults.toml, the entries that come with the suite."""

import fnmatch
import functools
import math
from pathlib import Path

import msgspec

from suite.impl.tuning.entries import Entry
from suite.runs.device import DeviceInfo


class _Range(msgspec.Struct, forbid_unknown_fields=True):
    least: float = 0
    most: float = math.inf


class Devices(msgspec.Struct, forbid_unknown_fields=True):
    facts: dict[str, bool | int | str | _Range]  # what a device's `DeviceInfo` fields must match
    entries: list[Entry]  # for all devices that match


@functools.cache
def table() -> list[Devices]:
    text = Path(__file__).with_suffix(".toml").read_bytes()
    return msgspec.toml.decode(text, type=dict[str, list[Devices]])["devices"]


def default_entries(device: DeviceInfo) -> list[Entry]:
    entries = []
    for devices in table():
        if all(_holds(wanted, getattr(device, name)) for name, wanted in devices.facts.items()):
            entries += devices.entries
    return entries


def _holds(wanted: bool | int | str | _Range, fact: object) -> bool:
    if isinstance(fact, tuple | list):
        return any(_holds(wanted, item) for item in fact)
    if isinstance(wanted, _Range):
        return isinstance(fact, int) and wanted.least <= fact <= wanted.most
    return fnmatch.fnmatchcase(str(fact), str(wanted))
