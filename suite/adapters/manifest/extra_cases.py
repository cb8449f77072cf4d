"""The cases that a run adds for manifests that take too few of the selected ones."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from suite.adapters.manifest.schema import load_manifest
from suite.adapters.manifest.support import ManifestDeclaration
from suite.adapters.spec import Spec
from suite.datasets.case import Case
from suite.datasets.drawing import drawn_cases
from suite.datasets.family import SMOKE
from suite.datasets.selection import Selection, covering, first_of_each_kind
from suite.runs.device import DeviceInfo
from suite.runs.record import BENCHMARK

_ROW_LENGTH = 4096


def extra_cases(
    specs: Sequence[Spec], selection: Selection, stage: str, device: DeviceInfo, seed: int
) -> Iterator[Case]:
    for spec in specs:
        for manifest in map(load_manifest, spec.manifests):
            declaration = ManifestDeclaration(manifest, device, seed)
            own = replace(selection, layers=(declaration.layer,))
            if selection.layers and declaration.layer not in selection.layers:
                continue
            if selection.shapes:
                found = _on_shapes(declaration, own, stage)
            elif not spec.path or selection.is_users_own or selection.tier == SMOKE:
                continue
            elif stage == BENCHMARK:
                found = _at_a_large_size(declaration, own, device)
            else:
                found = drawn_cases(declaration, seed)
            yield from (case for case in found if selection.admits(case.layer, case.id))


def _on_shapes(declaration: ManifestDeclaration, selection: Selection, stage: str) -> list[Case]:
    found = []
    for shape in selection.shapes:
        cases = [case for case in selection.of_shape(shape) if case.layer == declaration.layer]
        usual = covering(cases)
        if stage == BENCHMARK:
            usual = first_of_each_kind(usual)
        more = covering(_taken(declaration, cases), _taken(declaration, usual))
        found += first_of_each_kind(more) if stage == BENCHMARK else more
    return found


def _at_a_large_size(
    declaration: ManifestDeclaration, selection: Selection, device: DeviceInfo
) -> list[Case]:
    """One case, for a kernel that takes none of the benchmark's."""
    if any(_taken(declaration, replace(selection, globs=()).benchmark_cases(device))):
        return []
    shape = max(selection.sweep_counts(device)[-1] // _ROW_LENGTH, 1), _ROW_LENGTH
    cases = (case for case in selection.of_shape(shape) if case.layer == declaration.layer)
    return _taken(declaration, [case for case in cases if case.pattern == "random"])[:1]


def _taken(declaration: ManifestDeclaration, cases: Sequence[Case]) -> list[Case]:
    return [case for case in cases if not declaration.unmet_without_data(case)]
