"""The order in which devices are listed, and which one a user's words mean."""

from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

from suite.errors import InputError
from suite.runs.device import DeviceInfo

T = TypeVar("T")


def in_listing_order(devices: Iterable[T], info: Callable[[T], DeviceInfo]) -> list[T]:
    """Each device once: GPUs first, then by platform, the newest driver first."""
    unique: dict[object, T] = {}
    for device in devices:
        unique.setdefault(info(device).identity, device)
    newest_first = sorted(unique.values(), key=lambda d: info(d).platform_version, reverse=True)
    return sorted(newest_first, key=lambda d: (info(d).kind != "gpu", info(d).platform.casefold()))


def full_names(devices: Sequence[DeviceInfo]) -> list[str]:
    """A --device value for each device, whatever its index: its title, numbered if repeated."""
    titles = [device.title for device in devices]
    repeats = [titles[:index].count(title) for index, title in enumerate(titles)]
    return [f"{title} #{n + 1}" if n else title for title, n in zip(titles, repeats, strict=True)]


def matching_index(wanted: str, devices: Sequence[DeviceInfo]) -> int:
    """`wanted` is an index, "cpu", "gpu" or part of a name, in any letter case."""
    words = wanted.strip().casefold()
    if words.isdecimal() and int(words) < len(devices):
        return int(words)
    if words in (names := [name.casefold() for name in full_names(devices)]):
        return names.index(words)
    if words in ("cpu", "gpu"):
        found = [index for index, device in enumerate(devices) if device.kind == words]
    elif words.isdecimal() and len(words) < 3:
        # A wrong index must not pass for part of a version; "4090" still finds its card.
        found = []
    else:
        found = [index for index, device in enumerate(devices) if words in device.title.casefold()]
    if len(found) == 1:
        return found[0]
    trouble = f"{len(found)} devices match" if found else "no device matches"
    listing = "".join(f"\n  {index}: {device.title}" for index, device in enumerate(devices))
    raise InputError(f"{trouble} {wanted!r}. The devices are:{listing or ' none'}")
