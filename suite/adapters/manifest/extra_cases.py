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
                cases = []  # the usual cases suit `stock`, and a user's tensors are run as they are
            elif stage == BENCHMARK:
                # The finder needs all usual cases, so the --case globs are applied only afterwards.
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
        self._conditions = [
            ast.unparse(part) for tree in conditions for part in _split_at_and(tree)
        ]
        trees = [*conditions, *map(_parsed, manifest.table.let.values())]
        # The numbers and shapes that the manifest mentions are worth trying as a case's sizes.
        literals = [_literal(node) for tree in trees for node in ast.walk(tree)]
        self.literals: Sequence[object] = [literal for literal in literals if literal is not None]

    def distance(self, case: Case) -> int:
        """0 if the case can run, 1 if only its data are refused, 2 or more for sizes or types."""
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
        """Whether the manifest lists the case's types and options. Its sizes are not checked."""
        return not any(undeclared(self._manifest.table, outline_of(case)))

    def declares(self, case: Case) -> bool:
        """Whether the manifest supports the case's types, options and sizes, whatever its data."""
        return self._count_unmet(case) == 0

    def _count_unmet(self, case: Case) -> int:
        """Counts the case's unlisted types and options, and its unmet `when` conditions."""
        problem, unmet_conditions = outline_of(case), list(self._conditions)
        if unlisted := list(undeclared(self._manifest.table, problem)):
            return len(unmet_conditions) + len(unlisted)  # no condition is evaluated
        try:
            variables = Scope(self._manifest.table, problem, self._device).values
            # The first condition that fails and all after it count as unmet.
            while unmet_conditions and evaluate(unmet_conditions[0], variables):
                unmet_conditions.pop(0)
        except InputError:  # a faulty expression counts, even in a manifest without conditions
            return max(len(unmet_conditions), 1)
        return len(unmet_conditions)

    def on_shapes(self, selection: Selection, stage: str) -> list[Case]:
        """For each --shape, cases for the manifest's types and options that no usual case has."""
        extras = []
        for shape in selection.shapes:
            cases = [case for case in selection.of_shape(shape) if case.layer == self.layer]
            usual = first_of_each_kind(covering(cases)) if stage == BENCHMARK else covering(cases)
            # If the manifest supports none of the cases, the usual ones are given its types.
            candidates = self._supported_among(cases) or self._with_manifest_types(usual)
            # `covering` keeps only the kinds of case that add a type or option not covered yet.
            additions = covering(candidates, already=self._supported_among(usual))
            extras += first_of_each_kind(additions) if stage == BENCHMARK else additions
        return extras

    def for_benchmark(self, selection: Selection) -> list[Case]:
        """Cases to time in place of the usual ones that the manifest does not support."""
        usual = selection.benchmark_cases(self._device)
        supported = self._supported_among(usual)
        # Only the products and rescale have an entry in `spaces`, their lists of sizes and options.
        is_product_or_rescale = self.layer in FAMILIES[self.layer].spaces
        if not is_product_or_rescale:  # for any other layer, one case to time is enough
            if supported:
                return []
            largest_count = selection.sweep_counts(self._device)[-1]
            rows = max(largest_count // _ROW_LENGTH, 1)
            for case in selection.of_shape((rows, _ROW_LENGTH)):
                if case.layer == self.layer and case.pattern == "random" and self.declares(case):
                    return [case]
        # For products and rescale, or if no large case was found, the usual cases get other types.
        unsupported = [case for case in usual if case not in supported]
        # With its new types, a case may equal a usual one that runs anyway. It is then left out.
        return [case for case in self._with_manifest_types(unsupported) if case not in supported]

    def _with_manifest_types(self, cases: Sequence[Case]) -> list[Case]:
        if not cases:
            return []
        # A donor is a case that the manifest supports. Its types and options are copied to `cases`.
        donors = self._supported_among(Selection(layers=(self.layer,)).validation_cases())
        donors = first_of_each_kind(donors or drawn_cases(self, self._seed))
        retyped_cases = []
        for case in cases:
            for donor in donors:
                if retyped := adapted(case, donor, self.declares):
                    retyped_cases.append(retyped)
                    break
        return unique(retyped_cases)

    def _supported_among(self, cases: Sequence[Case]) -> list[Case]:
        return list(filter(self.declares, cases))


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


def _split_at_and(tree: ast.expr) -> list[ast.expr]:
    is_and = isinstance(tree, ast.BoolOp) and isinstance(tree.op, ast.And)
    return tree.values if is_and else [tree]  # type: ignore[attr-defined]
