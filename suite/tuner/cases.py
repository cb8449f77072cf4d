"""Which cases stand for each class of work, and in which order the classes are searched."""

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
# A built-in case far larger than its class's smallest would use up the class's time.
_WIDEST_SPREAD = 16
_LARGEST_AWKWARD_CASE = 1 << 20


def by_class(cases: Iterable[Case], selection: Selection) -> dict[WorkClass, list[Case]]:
    """A few cases for each class. Classes with most of the models' work come first."""
    nodes = Counter(node.timed_case for node in selection.nodes)
    classes: dict[WorkClass, list[Case]] = {}
    for case in cases:
        if not case.is_empty:
            classes.setdefault(class_of(outline_of(case)), []).append(case)

    def weight(case: Case) -> int:
        """The case's share of a model's work. Synthetic cases have none."""
        if case.group in (REGULAR_GROUP, AWKWARD_GROUP) and not selection.is_users_own:
            return 0
        work = LAYERS[case.layer].operations(outline_of(case).call) or case.size
        return work * max(nodes[case.id], 1)

    def representatives(alike: list[Case]) -> list[Case]:
        ranked = sorted(alike, key=lambda case: (-weight(case), case.size))
        if not selection.is_users_own:
            most = _WIDEST_SPREAD * min(case.size for case in alike)
            ranked = [case for case in ranked if case.size <= most]
            ranked = unique([*first_of_each_kind(ranked), *ranked])
        return ranked[:_CASES_OF_A_CLASS]

    def rank(work: WorkClass) -> tuple[int, bool, int]:
        total = sum(map(weight, classes[work]))
        # Among classes of equal weight the smaller go first, except that tiny ones go last.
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
