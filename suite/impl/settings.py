"""Checks the entries of a tuning file against the layers and settings that exist.

The setting WORK_SHAPE is the *shape of work*: how kernels divide a tensor, such as "cpu" or "gpu".
"""

import json
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path

import msgspec

from suite.errors import InputError
from suite.impl.catalog import PARAMETERS, PRODUCTS, TUNED_LAYERS, layer_digest
from suite.impl.tuning import WORK_SHAPES, Setting, usual_shape
from suite.impl.tuning.entries import WORK_SHAPE, Entry
from suite.impl.tuning.file import TUNED, blank_tuning, chosen_file, read_tuning
from suite.runs.device import DeviceInfo


def legal_settings(work_shape: str) -> dict[str, tuple[Setting, ...]]:
    """Each setting's legal values, with the default first. An unknown shape of work has none."""
    legal: dict[str, tuple[Setting, ...]] = {}
    if work_shape in WORK_SHAPES:
        for parameters in PARAMETERS:
            legal |= parameters.legal_values(work_shape)
    return legal


def is_outdated(layer: str, digest: str) -> bool:
    """Whether an entry with this digest was measured on other kernels than the layer now has."""
    if not digest:  # an entry written by hand is never outdated
        return False
    return layer not in TUNED_LAYERS or digest != layer_digest(layer)


def tuned_entries(path: Path, device: DeviceInfo) -> tuple[list[Entry], list[str]]:
    """The entries of a file for `tuned`, and a note on each part that had to be left out. What is
    illegal is left out of an outdated entry, and is an error in any other entry."""
    file = read_tuning(path)
    if file.tuning.implementation != TUNED:
        raise InputError(f"{path} tunes {file.tuning.implementation}, and not the suite's kernels")
    tuning = chosen_file([file], blank_tuning(device, TUNED)).tuning  # raises for another device
    entries, notes = [], []
    for number, entry in enumerate(tuning.entries):
        where = f"{path}: entries[{number}]"
        settings = {WORK_SHAPE: usual_shape(device), **entry.settings}
        legal = {WORK_SHAPE: WORK_SHAPES, **legal_settings(str(settings[WORK_SHAPE]))}
        entry = msgspec.structs.replace(entry, settings=settings)
        kernels_digest = entry.digest or tuning.kernels  # an old file has one for all entries
        if not is_outdated(entry.layer, kernels_digest):
            require_legal(where, entry, TUNED_LAYERS, legal)
            entries.append(entry)
            continue
        problems = _setting_problems(entry, legal)
        # An illegal shape of work voids the whole entry, since the other settings depend on it.
        if problem := _why_no_case_matches(entry, TUNED_LAYERS) or problems.get(WORK_SHAPE):
            notes.append(f"{where} is left out: {problem}")
            continue
        notes += [f"{where}: a setting is left out: {problem}" for problem in problems.values()]
        kept = {name: value for name, value in settings.items() if name not in problems}
        entries.append(msgspec.structs.replace(entry, settings=kept))
    return entries, notes


def require_legal(
    where: str, entry: Entry, layers: Collection[str], legal: Mapping[str, Sequence[object]]
) -> None:
    for problem in (_why_no_case_matches(entry, layers), *_setting_problems(entry, legal).values()):
        if problem:
            raise InputError(f"{where}: {problem}")


def _why_no_case_matches(entry: Entry, layers: Collection[str]) -> str:
    """Empty if some case fits the entry's layer, kernel and rows. An empty field fits any case."""
    if entry.layer and entry.layer not in layers:
        return f"the layer {entry.layer!r} is none of {_listed(layers)}"
    if entry.layer and entry.layer not in TUNED_LAYERS:
        return ""  # a manifest's own layer, whose classes of work are not listed here
    for name, layer in TUNED_LAYERS.items():
        rows_fit = name in PRODUCTS or not entry.rows  # only products are classed by their rows
        if entry.layer in ("", name) and entry.kernel in ("", *layer.kernels) and rows_fit:
            return ""
    return f"no work is of the class {entry.work}"


def _setting_problems(entry: Entry, legal: Mapping[str, Sequence[object]]) -> dict[str, str]:
    problems = {}
    for name, value in entry.settings.items():
        if name not in legal:
            problems[name] = f"{name!r} is no setting. There are: {_listed(legal)}"
        # Compared as JSON, since True and 1.0 both equal 1 in Python.
        elif json.dumps(value) not in (choices := list(map(json.dumps, legal[name]))):
            # Only a skeleton's settings, named "skeleton.field", depend on the shape of work.
            condition = f"with the shape {entry.settings[WORK_SHAPE]} " if "." in name else ""
            problems[name] = (
                f"{name} is {json.dumps(value)}: {condition}it must be one of {_listed(choices)}"
            )
    return problems


def _listed(names: Iterable[str]) -> str:
    return ", ".join(names) or "none"
