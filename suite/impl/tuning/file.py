"""A tuning file: the entries for one implementation on one device and driver."""

import functools
import json
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

import msgspec

from suite.digests import folder_digest
from suite.errors import InputError
from suite.impl.tuning.entries import SHAPE, Entry, is_possible
from suite.impl.tuning.parameters import WORK_SHAPES, legal_settings, usual_shape
from suite.runs.device import DeviceInfo

TUNED = "tuned"
_MOST_BYTES = 4 << 20


class Fault(msgspec.Struct, frozen=True):
    """A candidate that was wrong, crashed or hung."""

    case: str
    verdict: str
    detail: str
    replay: str


class Tuning(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    format: Literal[1] = 1
    device: str
    driver: str
    implementation: str  # "tuned", or a manifest's file name
    kernels: str  # their digest
    entries: tuple[Entry, ...]
    # These two only inform: where a search ended without a clear gain, and what it ran into.
    not_kept: tuple[Entry, ...] = ()
    faults: tuple[Fault, ...] = ()


class TuningFile(NamedTuple):
    path: Path
    tuning: Tuning


def blank_tuning(device: DeviceInfo, implementation: str, kernels: str) -> Tuning:
    driver = f"{device.platform} {device.driver_version}"
    return Tuning(
        device=device.name,
        driver=driver,
        implementation=implementation,
        kernels=kernels,
        entries=(),
    )


@functools.cache
def kernels_digest() -> str:
    """Of `tuned`: its kernels, its plans and its table of defaults."""
    return folder_digest(Path(__file__).parent.parent)


def read_tuning(path: Path) -> TuningFile:
    try:
        with path.open("rb") as file:
            text = file.read(_MOST_BYTES + 1)
        if len(text) > _MOST_BYTES:
            raise ValueError(f"it is larger than {_MOST_BYTES >> 20} MiB")
        return TuningFile(path, msgspec.convert(json.loads(text, object_pairs_hook=_once), Tuning))
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except (ValueError, RecursionError, msgspec.ValidationError) as error:
        reason = str(error).replace("`$.", "`")
        raise InputError(f"{path} is damaged, or no tuning file: {reason}") from None


def write_tuning(path: Path, tuning: Tuning) -> None:
    """An interruption leaves the earlier file whole."""
    path = path.resolve()  # a link stays a link
    draft = path.with_name(f".{path.name}.part")
    draft.write_bytes(msgspec.json.format(msgspec.json.encode(tuning), indent=2) + b"\n")
    draft.replace(path)


def chosen_file(files: Sequence[TuningFile], wanted: Tuning) -> TuningFile:
    """The one among an implementation's files that has the device, driver and kernels wanted."""
    place = wanted.device, wanted.driver
    own = [each for each in files if (each.tuning.device, each.tuning.driver) == place]
    if not own:
        other = "driver" if any(f.tuning.device == wanted.device for f in files) else "device"
        made_for = "; ".join(f"{p} is for {t.device} ({t.driver})" for p, t in files)
        raise InputError(
            f"the tuning is for another {other} than {wanted.device} ({wanted.driver}): "
            f"{made_for}. `clquant tune` makes one"
        )
    if len(own) > 1:
        raise InputError(f"{own[0].path} and {own[1].path} tune the same thing: give one of them")
    path, tuning = own[0]
    # Every legal setting of `tuned` is right in every release. A manifest promises no such thing.
    if tuning.kernels != wanted.kernels and wanted.implementation != TUNED:
        raise InputError(
            f"{path} is for another version of {wanted.implementation}: its kernels have the "
            f"digest {tuning.kernels}, and these have {wanted.kernels}. Run `clquant tune` again"
        )
    return own[0]


def tuned_entries(path: Path, device: DeviceInfo) -> list[Entry]:
    """Those of a file for `tuned`, checked. Each names its shape of work."""
    from suite.impl.runtime.calls import DESIGNS  # which imports this module

    file = read_tuning(path)
    if file.tuning.implementation != TUNED:
        raise InputError(f"{path} tunes {file.tuning.implementation}, and not the suite's kernels")
    entries = []
    for number, entry in enumerate(
        chosen_file([file], blank_tuning(device, TUNED, kernels_digest())).tuning.entries
    ):
        settings = {SHAPE: usual_shape(device), **entry.settings}
        entries.append(msgspec.structs.replace(entry, settings=settings))
        legal = {SHAPE: WORK_SHAPES, **legal_settings(str(settings[SHAPE]))}
        require_legal(f"{path}: entries[{number}]", entries[-1], DESIGNS, legal)
    return entries


def require_legal(
    where: str, entry: Entry, layers: Collection[str], legal: Mapping[str, Sequence[object]]
) -> None:
    if entry.layer and entry.layer not in layers:
        raise InputError(f"{where}: the layer {entry.layer!r} is none of {_listed(layers)}")
    if not is_possible(entry.work):
        raise InputError(f"{where}: no work is of the class {entry.work}")
    for name, value in entry.settings.items():
        if name not in legal:
            raise InputError(f"{where}: {name!r} is no setting. There are: {_listed(legal)}")
        # To Python, True and 1.0 are both 1.
        if (type(value), value) not in [(type(each), each) for each in legal[name]]:
            shape = entry.settings.get(SHAPE) if "." in name else None
            condition = f"with the shape {shape} " if shape else ""
            raise InputError(
                f"{where}: {name} is {json.dumps(value)}: {condition}"
                f"it must be one of {_listed(map(json.dumps, legal[name]))}"
            )


def _listed(names: Iterable[str]) -> str:
    return ", ".join(names) or "none"


def _once(pairs: list[tuple[str, object]]) -> dict[str, object]:
    for name, count in Counter(name for name, _ in pairs).items():
        if count > 1:
            raise ValueError(f"{name!r} is given twice")
    return dict(pairs)
