"""The cases that a run adds for manifests that take too few of the selected ones."""

import ast
from collections.abc import Iterator, Sequence
from dataclasses import replace

from suite.adapters.interface import outline_of
from suite.adapters.manifest.expressions import evaluate
from suite.adapters.manifest.reading import load_manifest
from suite.adapters.manifest.schema import Manifest, Values, listed
from suite.adapters.manifest.scope import Scope
from suite.adapters.manifest.support import require_values, undeclared
from suite.adapters.spec import Spec
from suite.datasets.case import Case
from suite.datasets.drawing import adapted, drawn_cases
from suite.datasets.families import FAMILIES
from suite.datasets.family import SMOKE
from suite.datasets.selection import Selection, covering, first_of_each_kind, unique
from suite.errors import InputError, UnsupportedError
from suite.runs.device import DeviceInfo
from suite.runs.record import BENCHMARK

_ROW_LENGTH = 4096


def extra_cases(
    specs: Sequence[Spec], selection: Selection, stage: str, device: DeviceInfo, seed: int
) -> Iterator[Case]:
    for spec in specs:
        for manifest in map(load_manifest, spec.manifests):
            layer = manifest.table.layer
            if selection.layers and layer not in selection.layers:
                continue
            finder, own = _CaseFinder(manifest, device, seed), replace(selection, layers=(layer,))
            if selection.shapes:
                found = finder.on_shapes(own, stage)
            elif not spec.path or selection.is_users_own:
                continue
            elif stage == BENCHMARK:
                found = finder.to_time(replace(own, globs=()))
            else:
                found = [] if selection.tier == SMOKE else drawn_cases(finder, seed)
            yield from (case for case in found if selection.admits(case.layer, case.id))


class _CaseFinder:
    """Finds cases that one manifest takes, without running any. It is a `drawing.Declaration`."""

    def __init__(self, manifest: Manifest, device: DeviceInfo, seed: int) -> None:
        self._manifest, self._device, self._seed = manifest, device, seed
        self.layer, self._supports = manifest.table.layer, manifest.table.supports
        conditions = list(map(_parsed, listed(self._supports.when)))
        self._conditions = [ast.unparse(part) for tree in conditions for part in _conjuncts(tree)]
        trees = [*conditions, *map(_parsed, manifest.table.let.values())]
        literals = [_literal(node) for tree in trees for node in ast.walk(tree)]
        self.literals: Sequence[object] = [literal for literal in literals if literal is not None]

    def distance(self, case: Case) -> int:
        """0 if the manifest takes the case, 1 if only its values are ruled out, and else more."""
        if unmet := self._unmet(case):
            return unmet + 1
        try:
            for draw in range(case.draws) if self._supports.values != Values() else ():
                require_values(self._supports.values, case.call(self._seed, draw).inputs)
        except UnsupportedError:
            return 1
        return 0

    def may_take_other_sizes(self, case: Case) -> bool:
        return not any(undeclared(self._manifest.table, outline_of(case)))

    def takes(self, case: Case) -> bool:
        """Whether the manifest declares the case. Its limits on values are not checked."""
        return not self._unmet(case)

    def _unmet(self, case: Case) -> int:
        """How many conditions the case misses. All after the first that fails count as missed."""
        problem, left = outline_of(case), len(self._conditions)
        if reasons := list(undeclared(self._manifest.table, problem)):
            return left + len(reasons)
        try:
            values = Scope(self._manifest.table, problem, self._device).values
            for condition in self._conditions:
                if not evaluate(condition, values):
                    return left
                left -= 1
        except InputError:
            return max(left, 1)
        return 0

    def on_shapes(self, selection: Selection, stage: str) -> list[Case]:
        """For each --shape, cases that the manifest takes, besides the usual ones."""
        found = []
        for shape in selection.shapes:
            cases = [case for case in selection.of_shape(shape) if case.layer == self.layer]
            usual = first_of_each_kind(covering(cases)) if stage == BENCHMARK else covering(cases)
            more = covering(self._taken(cases) or self._adapted(usual), self._taken(usual))
            found += first_of_each_kind(more) if stage == BENCHMARK else more
        return found

    def to_time(self, selection: Selection) -> list[Case]:
        """Cases for the benchmark: a product's usual sizes, or one large case of another layer."""
        usual = selection.benchmark_cases(self._device)
        taken = self._taken(usual)
        if self.layer not in FAMILIES[self.layer].spaces:
            if taken:
                return []
            rows = max(selection.sweep_counts(self._device)[-1] // _ROW_LENGTH, 1)
            for case in selection.of_shape((rows, _ROW_LENGTH)):
                if case.layer == self.layer and case.pattern == "random" and self.takes(case):
                    return [case]
        others = self._adapted([case for case in usual if case not in taken])
        return [case for case in others if case not in taken]

    def _adapted(self, cases: Sequence[Case]) -> list[Case]:
        """The same cases, with their types and options changed to those that the manifest takes."""
        if not cases:
            return []
        # A donor is a case that the manifest takes. It supplies the types and options.
        donors = self._taken(Selection(layers=(self.layer,)).validation_cases())
        donors = first_of_each_kind(donors or drawn_cases(self, self._seed))
        tries = ((adapted(case, donor, self.takes) for donor in donors) for case in cases)
        return unique(filter(None, (next(filter(None, attempts), None) for attempts in tries)))

    def _taken(self, cases: Sequence[Case]) -> list[Case]:
        return list(filter(self.takes, cases))


def _parsed(expression: object) -> ast.expr:
    return ast.parse(str(expression).strip(), mode="eval").body


def _literal(node: ast.AST) -> object:
    if not isinstance(node, ast.Constant | ast.Tuple | ast.List):
        return None
    try:
        value = ast.literal_eval(node)
    except ValueError:
        return None
    return tuple(value) if isinstance(value, list) else value


def _conjuncts(tree: ast.expr) -> list[ast.expr]:
    """The parts of a condition that `and` joins."""
    is_and = isinstance(tree, ast.BoolOp) and isinstance(tree.op, ast.And)
    return tree.values if is_and else [tree]  # type: ignore[attr-defined]
