"""The cases that a run adds for manifests that take too few of the selected ("usual") ones."""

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
            finder = _CaseFinder(manifest, device, seed)
            layer_selection = replace(selection, layers=(layer,))
            if selection.shapes:
                cases = finder.on_shapes(layer_selection, stage)
            elif spec.name == "stock" or selection.is_users_own:
                continue  # the usual cases suit `stock`, and a user's tensors are run as they are
            elif stage == BENCHMARK:
                # Only this search heeds --case globs, which could hide the cases that it adapts.
                cases = finder.for_benchmark(replace(layer_selection, globs=()))
            else:
                cases = [] if selection.tier == SMOKE else drawn_cases(finder, seed)
            yield from (case for case in cases if selection.admits(case.layer, case.id))


class _CaseFinder:
    """Finds cases that one manifest takes, without running any. It is a `drawing.Declaration`."""

    def __init__(self, manifest: Manifest, device: DeviceInfo, seed: int) -> None:
        self._manifest, self._device, self._seed = manifest, device, seed
        self.layer, self._supports = manifest.table.layer, manifest.table.supports
        conditions = list(map(_parsed, listed(self._supports.when)))
        self._conditions = [ast.unparse(part) for tree in conditions for part in _conjuncts(tree)]
        trees = [*conditions, *map(_parsed, manifest.table.let.values())]
        literals = [_literal(node) for tree in trees for node in ast.walk(tree)]  # sizes to try
        self.literals: Sequence[object] = [literal for literal in literals if literal is not None]

    def distance(self, case: Case) -> int:
        """0 if the manifest takes the case, 1 if only its values are ruled out, and else more."""
        if unmet_count := self._count_unmet(case):
            return unmet_count + 1
        if self._supports.values == Values():  # no limits, so the data need not be made
            return 0
        try:
            for draw in range(case.draws):
                require_values(self._supports.values, case.call(self._seed, draw).inputs)
        except UnsupportedError:
            return 1
        return 0

    def may_take_other_sizes(self, case: Case) -> bool:
        """Whether it lists the case's types and options, so that only `when` can refuse it."""
        return not any(undeclared(self._manifest.table, outline_of(case)))

    def takes(self, case: Case) -> bool:
        """Whether the manifest declares the case. Its limits on values are not checked."""
        return not self._count_unmet(case)

    def _count_unmet(self, case: Case) -> int:
        """How many conditions the case misses. All after the first that fails count as missed."""
        problem, unmet_count = outline_of(case), len(self._conditions)
        if reasons := list(undeclared(self._manifest.table, problem)):
            return unmet_count + len(reasons)
        try:
            values = Scope(self._manifest.table, problem, self._device).values
            for condition in self._conditions:
                if not evaluate(condition, values):
                    return unmet_count
                unmet_count -= 1
        except InputError:  # an expression that cannot be evaluated is a miss
            return max(unmet_count, 1)
        return 0

    def on_shapes(self, selection: Selection, stage: str) -> list[Case]:
        """For each --shape, cases that add a type or option to the usual ones that it takes."""
        extras = []
        for shape in selection.shapes:
            cases = [case for case in selection.of_shape(shape) if case.layer == self.layer]
            usual = first_of_each_kind(covering(cases)) if stage == BENCHMARK else covering(cases)
            candidates = self._taken(cases) or self._retyped(usual)
            additions = covering(candidates, already=self._taken(usual))
            extras += first_of_each_kind(additions) if stage == BENCHMARK else additions
        return extras

    def for_benchmark(self, selection: Selection) -> list[Case]:
        """A product's usual sizes, or one large case of another layer if none is taken yet."""
        usual = selection.benchmark_cases(self._device)
        taken = self._taken(usual)
        if self.layer not in FAMILIES[self.layer].spaces:  # neither a product nor rescale
            if taken:
                return []
            rows = max(selection.sweep_counts(self._device)[-1] // _ROW_LENGTH, 1)
            for case in selection.of_shape((rows, _ROW_LENGTH)):
                if case.layer == self.layer and case.pattern == "random" and self.takes(case):
                    return [case]
        retyped_cases = self._retyped([case for case in usual if case not in taken])
        return [case for case in retyped_cases if case not in taken]

    def _retyped(self, cases: Sequence[Case]) -> list[Case]:
        """The same cases, with their types and options changed to those that the manifest takes."""
        if not cases:
            return []
        # A donor is a case that the manifest takes. It supplies the types and options.
        donors = self._taken(Selection(layers=(self.layer,)).validation_cases())
        donors = first_of_each_kind(donors or drawn_cases(self, self._seed))
        retyped_cases = []
        for case in cases:
            for donor in donors:
                if retyped := adapted(case, donor, self.takes):
                    retyped_cases.append(retyped)
                    break
        return unique(retyped_cases)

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
