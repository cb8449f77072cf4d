"""Which of the --tuning files goes with which implementation, and a manifest that heeds one."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import msgspec

from suite.adapters.interface import Problem
from suite.adapters.manifest.adapter import ManifestKernels
from suite.adapters.manifest.reading import load_manifest, manifests_digest
from suite.adapters.manifest.schema import Manifest, ManifestTable
from suite.adapters.spec import Spec
from suite.backend.interface import Backend
from suite.digests import digest_of
from suite.errors import InputError
from suite.impl.catalog import TUNED_LAYERS
from suite.impl.settings import require_legal, tuned_entries
from suite.impl.tuning.entries import Entry, WorkClass, settings_for, work_class
from suite.impl.tuning.file import TUNED, Tuning, blank_tuning, chosen_file, read_tuning
from suite.runs.device import DeviceInfo


class TunedManifest(ManifestKernels):
    """A manifest whose values under [let] are replaced by those of a tuning."""

    def __init__(self, paths: Sequence[Path], context: Backend, tuning: Sequence[Entry]) -> None:
        super().__init__(paths, context)
        self.tuning = tuning

    def _manifest_for(self, problem: Problem) -> Manifest:
        manifest = super()._manifest_for(problem)
        let = {**manifest.table.let, **settings_for(self.tuning, class_of(problem))}
        return replace(manifest, table=msgspec.structs.replace(manifest.table, let=let))


def class_of(problem: Problem) -> WorkClass:
    """The class of similar cases that share one entry of a tuning, for `tuned` or a manifest."""
    layer, call = problem.layer, problem.call
    tuned = TUNED_LAYERS.get(layer.name)
    kernel = tuned.kernel_for(**call.inputs, **call.parameters) if tuned else ""
    product_output = problem.result if layer.constants else None  # only products have constants
    return work_class(layer.name, list(problem.tensors.values()), product_output, kernel)


def values_to_try(table: ManifestTable) -> dict[str, Sequence[object]]:
    """For each name under [tune]: its value under [let], and then its values under [tune]."""
    return {
        name: list(dict.fromkeys([table.let[name], *others])) for name, others in table.tune.items()
    }


def blank_for(spec: Spec, device: DeviceInfo) -> Tuning | None:
    """A tuning without entries for this implementation, or None if it cannot be tuned."""
    if spec.name == TUNED:
        return blank_tuning(device, TUNED)
    if spec.path and spec.has_kernels:
        return blank_tuning(device, spec.path.name, manifests_digest([load_manifest(spec.path)]))
    return None


def with_tunings(specs: Sequence[Spec], names: Sequence[str], device: DeviceInfo) -> list[Spec]:
    distinct_paths = {path.resolve(): path for path in (Path(name).expanduser() for name in names)}
    files = [read_tuning(path) for path in distinct_paths.values()]
    if not files:
        return list(specs)
    # A blank tuning holds what a file must match: the device, the name and the kernels' digest.
    wanted = {spec: blank for spec in specs if (blank := blank_for(spec, device))}
    owners = {file.path: _specs_tuned_by(file.path, file.tuning, wanted) for file in files}
    tuned_specs = []
    for spec in specs:
        if candidates := [file for file in files if spec in owners[file.path]]:
            spec = _with_tuning(spec, chosen_file(candidates, wanted[spec]).path, device)
        tuned_specs.append(spec)
    return tuned_specs


def _specs_tuned_by(path: Path, tuning: Tuning, wanted: dict[Spec, Tuning]) -> list[Spec]:
    """Matches by the kernels' digest, which finds even a renamed manifest, or else by name."""
    by_digest = [spec for spec in wanted if wanted[spec].kernels == tuning.kernels]
    if tuning.kernels and by_digest:
        return by_digest
    by_name = [spec for spec in wanted if wanted[spec].implementation == tuning.implementation]
    if not by_name:
        raise InputError(f"{path} tunes {tuning.implementation}, which no --impl names")
    return by_name


def _with_tuning(spec: Spec, path: Path, device: DeviceInfo) -> Spec:
    entries, notes = _checked_entries(replace(spec, tuning=path), device)
    settings = [repr((entry.work, sorted(entry.settings.items()))) for entry in entries]
    return replace(spec, tuning=path, tuning_digest=digest_of(settings), tuning_notes=tuple(notes))


def entries_of(spec: Spec, device: DeviceInfo) -> Sequence[Entry]:
    return _checked_entries(spec, device)[0]


def _checked_entries(spec: Spec, device: DeviceInfo) -> tuple[Sequence[Entry], list[str]]:
    """The entries that apply, and a note on each part of the file that is left out."""
    if spec.tuning is None:
        return (), []
    if spec.path is None:
        return tuned_entries(spec.tuning, device)
    table, entries = load_manifest(spec.path).table, read_tuning(spec.tuning).tuning.entries
    for number, entry in enumerate(entries):
        where = f"{spec.tuning}: entries[{number}]"
        require_legal(where, entry, [table.layer], values_to_try(table))
    return entries, []
