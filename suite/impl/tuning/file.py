"""A tuning file: the entries for one implementation on one device and driver."""

import json
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, NamedTuple

import msgspec

from suite.errors import InputError
from suite.impl.tuning.entries import Entry
from suite.runs.device import DeviceInfo

TUNED = "tuned"
_MOST_BYTES = 4 << 20


class FaultyCandidate(msgspec.Struct, frozen=True):
    case: str
    verdict: str  # says whether the candidate was wrong, crashed or hung
    detail: str
    replay: str


class Tuning(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    format: Literal[1] = 1
    device: str
    driver: str
    implementation: str  # "tuned", or a manifest's file name
    # A manifest's digest. For `tuned` it is empty, as each entry has its own, unless the file is
    # from the first release, which had one digest for all kernels.
    kernels: str = ""
    entries: tuple[Entry, ...]
    # For the reader only: the searches that ended without a clear gain, and the faults they met.
    not_kept: tuple[Entry, ...] = ()
    faults: tuple[FaultyCandidate, ...] = ()


class TuningFile(NamedTuple):
    path: Path
    tuning: Tuning


def blank_tuning(device: DeviceInfo, implementation: str, kernels: str = "") -> Tuning:
    name, driver = device.name, f"{device.platform} {device.driver_version}"
    return Tuning(
        device=name, driver=driver, implementation=implementation, kernels=kernels, entries=()
    )


def read_tuning(path: Path) -> TuningFile:
    try:
        with path.open("rb") as file:
            text = file.read(_MOST_BYTES + 1)
        if len(text) > _MOST_BYTES:
            raise ValueError(f"it is larger than {_MOST_BYTES >> 20} MiB")
        table = json.loads(text, object_pairs_hook=_without_duplicates)
        return TuningFile(path, msgspec.convert(table, Tuning))
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except (ValueError, RecursionError, msgspec.ValidationError) as error:
        reason = str(error).replace("`$.", "`")
        raise InputError(f"{path} is damaged, or no tuning file: {reason}") from None


def write_tuning(path: Path, tuning: Tuning) -> None:
    """Writes by renaming a draft, so that an interruption leaves the earlier file whole."""
    path = path.resolve()  # a link stays a link
    draft = path.with_name(f".{path.name}.part")
    draft.write_bytes(msgspec.json.format(msgspec.json.encode(tuning), indent=2) + b"\n")
    draft.replace(path)


def chosen_file(files: Sequence[TuningFile], wanted: Tuning) -> TuningFile:
    """The one among an implementation's files that has the device, driver and kernels wanted."""
    place = wanted.device, wanted.driver
    matching = [file for file in files if (file.tuning.device, file.tuning.driver) == place]
    if not matching:
        other = "driver" if any(file.tuning.device == wanted.device for file in files) else "device"
        made_for = "; ".join(f"{path} is for {its.device} ({its.driver})" for path, its in files)
        raise InputError(
            f"the tuning is for another {other} than {wanted.device} ({wanted.driver}): "
            f"{made_for}. `clquant tune` makes one"
        )
    if len(matching) > 1:
        raise InputError(
            f"{matching[0].path} and {matching[1].path} tune the same thing: give one of them"
        )
    path, tuning = matching[0]
    # Any legal setting gives right results with `tuned`. An edited manifest may not be so safe.
    if tuning.kernels != wanted.kernels and wanted.implementation != TUNED:
        raise InputError(
            f"{path} is for another version of {wanted.implementation}: its kernels have the "
            f"digest {tuning.kernels}, and these have {wanted.kernels}. Run `clquant tune` again"
        )
    return matching[0]


def _without_duplicates(pairs: list[tuple[str, object]]) -> dict[str, object]:
    for name, count in Counter(name for name, _ in pairs).items():
        if count > 1:
            raise ValueError(f"{name!r} is given twice")
    return dict(pairs)
