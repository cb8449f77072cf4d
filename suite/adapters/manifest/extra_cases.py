"""The cases that a run adds for manifests that take too few of the selected ones."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from suite.adapters.manifest.reading import load_manifest
from suite.adapters.manifest.support import ManifestDeclaration
from suite.adapters.spec import Spec
from suite.datasets.case import Case
from suite.datasets.drawing import adapted, drawn_cases
from suite.datasets.families import FAMILIES
from suite.datasets.family import SMOKE
from suite.datasets.selection import Selection, covering, first_of_each_kind, unique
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
                found = _on_shapes(declaration, own, stage, seed)
            elif not spec.path or selection.is_users_own:
                continue
            elif stage == BENCHMARK:
                found = _to_time(declaration, replace(own, globs=()), device, seed)
            else:
                found = [] if selection.tier == SMOKE else drawn_cases(declaration, seed)
            yield from (case for case in found if selection.admits(case.layer, case.id))


def _on_shapes(
    declaration: ManifestDeclaration, selection: Selection, stage: str, seed: int
) -> list[Case]:
    """For each --shape, cases that the manifest takes, besides the usual ones."""
    found = []
    for shape in selection.shapes:
        cases = [case for case in selection.of_shape(shape) if case.layer == declaration.layer]
        usual = covering(cases)
        if stage == BENCHMARK:
            usual = first_of_each_kind(usual)
        taken = _taken(declaration, cases) or _adapted(declaration, usual, seed)
        more = covering(taken, _taken(declaration, usual))
        found += first_of_each_kind(more) if stage == BENCHMARK else more
    return found


def _to_time(
    declaration: ManifestDeclaration, selection: Selection, device: DeviceInfo, seed: int
) -> list[Case]:
    """Cases for the benchmark: a product's usual sizes, or one large case of another layer."""
    listed = selection.benchmark_cases(device)
    taken = _taken(declaration, listed)
    if declaration.layer not in FAMILIES[declaration.layer].spaces:
        if taken:
            return []
        if large := _at_a_large_size(declaration, selection, device):
            return large
    others = _adapted(declaration, [case for case in listed if case not in taken], seed)
    return [case for case in others if case not in taken]


def _adapted(declaration: ManifestDeclaration, cases: Sequence[Case], seed: int) -> list[Case]:
    """The same cases, with their types and options changed to those that the manifest takes."""
    if not cases:
        return []
    donors = _taken(declaration, Selection(layers=(declaration.layer,)).validation_cases())
    donors = first_of_each_kind(donors or drawn_cases(declaration, seed))
    tries = ((adapted(case, donor, declaration.takes) for donor in donors) for case in cases)
    return unique(filter(None, (next(filter(None, attempts), None) for attempts in tries)))


def _at_a_large_size(
    declaration: ManifestDeclaration, selection: Selection, device: DeviceInfo
) -> list[Case]:
    shape = max(selection.sweep_counts(device)[-1] // _ROW_LENGTH, 1), _ROW_LENGTH
    cases = (case for case in selection.of_shape(shape) if case.layer == declaration.layer)
    return _taken(declaration, [case for case in cases if case.pattern == "random"])[:1]


def _taken(declaration: ManifestDeclaration, cases: Sequence[Case]) -> list[Case]:
    return [case for case in cases if declaration.takes(case)]
