"""Which of the --tuning files goes with which implementation, and a manifest that heeds one."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import msgspec

from suite.adapters.interface import Problem
from suite.adapters.manifest.adapter import ManifestKernels
from suite.adapters.manifest.reading import load_manifest
from suite.adapters.manifest.schema import Manifest, ManifestTable
from suite.adapters.spec import Spec
from suite.adapters.survey import manifests_digest
from suite.backend.interface import Backend
from suite.digests import digest_of
from suite.errors import InputError
from suite.impl.tuning.entries import Entry, WorkClass, settings_for, work_class
from suite.impl.tuning.file import (
    TUNED,
    Tuning,
    blank_tuning,
    chosen_file,
    kernels_digest,
    read_tuning,
    require_legal,
    tuned_entries,
)
from suite.runs.device import DeviceInfo


class TunedManifest(ManifestKernels):
    """The entries replace values under [let]."""

    def __init__(self, paths: Sequence[Path], context: Backend, tuning: Sequence[Entry]) -> None:
        super().__init__(paths, context)
        self.tuning = tuning

    def _manifest_for(self, problem: Problem) -> Manifest:
        manifest = super()._manifest_for(problem)
        let = {**manifest.table.let, **settings_for(self.tuning, class_of(problem))}
        return replace(manifest, table=msgspec.structs.replace(manifest.table, let=let))


def class_of(problem: Problem) -> WorkClass:
    layer, inputs = problem.layer, problem.call.inputs
    others = [inputs[name] for name in layer.inputs if name not in layer.constants]
    weights = [inputs[name] for name in layer.constants]
    arithmetic = problem.call.parameters.get("arithmetic", "")
    return work_class(layer.name, [*others, *problem.outputs.values()], weights, arithmetic)


def values_to_try(table: ManifestTable) -> dict[str, Sequence[object]]:
    """The one under [let] comes first."""
    return {name: [*dict.fromkeys([table.let[name], *each])] for name, each in table.tune.items()}


def blank_for(spec: Spec, device: DeviceInfo) -> Tuning | None:
    """What a file for this implementation must say of itself. None if it takes no tuning."""
    if spec.name == TUNED:
        return blank_tuning(device, TUNED, kernels_digest())
    if spec.path and spec.has_kernels:
        return blank_tuning(device, spec.path.name, manifests_digest([load_manifest(spec.path)]))
    return None


def with_tunings(specs: Sequence[Spec], names: Sequence[str], device: DeviceInfo) -> list[Spec]:
    """Each file must be for one of the implementations, and those need one for `device`."""
    paths = {Path(name).expanduser().resolve(): Path(name).expanduser() for name in names}
    files = [read_tuning(path) for path in paths.values()]
    blanks = {spec: blank for spec in specs if files and (blank := blank_for(spec, device))}
    owners = {}
    for path, tuning in files:
        by_digest = [spec for spec, own in blanks.items() if own.kernels == tuning.kernels]
        by_name = [s for s, own in blanks.items() if own.implementation == tuning.implementation]
        owners[path] = by_digest or by_name
        if not owners[path]:
            raise InputError(f"{path} tunes {tuning.implementation}, which no --impl names")
    found = []
    for spec in specs:
        if own_files := [each for each in files if spec in owners[each.path]]:
            spec = replace(spec, tuning=chosen_file(own_files, blanks[spec]).path)
            used = [
                (entry.work, sorted(entry.settings.items())) for entry in entries_of(spec, device)
            ]
            spec = replace(spec, tuning_digest=digest_of(map(repr, used)))
        found.append(spec)
    return found


def entries_of(spec: Spec, device: DeviceInfo) -> Sequence[Entry]:
    """Those of its tuning file, checked."""
    if spec.tuning is None:
        return ()
    if spec.path is None:
        return tuned_entries(spec.tuning, device)
    table, entries = load_manifest(spec.path).table, read_tuning(spec.tuning).tuning.entries
    for number, entry in enumerate(entries):
        require_legal(
            f"{spec.tuning}: entries[{number}]", entry, [table.layer], values_to_try(table)
        )
    return entries
