"""Which cases stand for each class of work: the cases of one layer and size that share settings."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import get_args

from suite.adapters.interface import outline_of
from suite.adapters.tunings import class_of
from suite.datasets.case import Case
from suite.datasets.selection import Selection, first_of_each_kind, unique
from suite.impl.tuning.entries import Size, WorkClass
from suite.reference import LAYERS
from suite.runs.record import AWKWARD_GROUP, REGULAR_GROUP

_CASES_OF_A_CLASS = 3
_MOST_SIZE_RATIO = 16  # a built-in case far larger than its class's smallest would use up the time
_LARGEST_AWKWARD_CASE = 1 << 20


def by_class(cases: Iterable[Case], selection: Selection) -> dict[WorkClass, list[Case]]:
    """A few cases for each class. Classes with most of the models' work come first."""
    node_counts = Counter(node.timed_case for node in selection.nodes)
    classes: dict[WorkClass, list[Case]] = {}
    for case in cases:
        if not case.is_empty:
            classes.setdefault(class_of(outline_of(case)), []).append(case)

    def weight(case: Case) -> int:
        """The case's share of a model's work. Synthetic cases have none."""
        if case.group in (REGULAR_GROUP, AWKWARD_GROUP) and not selection.is_users_own:
            return 0  # these groups are the built-in synthetic cases
        cost = LAYERS[case.layer].operations(outline_of(case).call) or case.size  # else elements
        return cost * max(node_counts[case.id], 1)

    def representatives(alike: list[Case]) -> list[Case]:
        ranked = sorted(alike, key=lambda case: (-weight(case), case.size))
        if not selection.is_users_own:
            largest_size = _MOST_SIZE_RATIO * min(case.size for case in alike)
            ranked = [case for case in ranked if case.size <= largest_size]
            ranked = unique([*first_of_each_kind(ranked), *ranked])  # one of each kind goes first
        return ranked[:_CASES_OF_A_CLASS]

    def rank(work: WorkClass) -> tuple[int, bool, int]:
        total = sum(map(weight, classes[work]))
        # Classes of equal weight are searched in the order small, medium, large, tiny.
        return -total, work.size == "tiny", get_args(Size).index(work.size)

    return {work: representatives(classes[work]) for work in sorted(classes, key=rank)}


def awkward_first(cases: Iterable[Case], work: WorkClass, timed: Sequence[Case]) -> list[Case]:
    """Orders validation cases: first those like the timed ones, in varied odd shapes and data."""
    kinds = {case.kind for case in timed}

    def rank(case: Case) -> tuple[bool, bool, bool, int]:
        is_alike = class_of(outline_of(case))._replace(size=work.size) == work
        is_ragged = any(info.size % 2 for info in (*case.inputs.values(), *case.outputs.values()))
        return not is_alike, case.kind not in kinds, not is_ragged, -case.size

    small = (case for case in cases if all(case.shape) and case.size <= _LARGEST_AWKWARD_CASE)
    varied, shapes, patterns = [], set(), set()
    ranked = sorted(small, key=rank)
    for case in ranked:
        if case.shape not in shapes and case.pattern not in patterns:
            varied.append(case)
            shapes.add(case.shape)
            patterns.add(case.pattern)
    return unique([*varied, *ranked])
