"""Sorts results by their cause, so that one fault makes one entry, and describes each entry.

A trait is a phrase about a case, such as "unequal dilations". A symptom is a cause that says how
an output is wrong, and not why.
"""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import chain
from typing import Any

import pandas as pd

from suite.report.columns import PASSING
from suite.report.results import RUN_IMPL, rows_of
from suite.report.text import counted
from suite.runs.record import EXTREME, ORDINARY, PROBE_LAYER, SYMPTOMS, WRONG_VALUES, Verdict

_Traits = tuple[str, ...]  # all that one case has
# By run, implementation and layer: the traits of each case that passes.
_Passing = Mapping[tuple[str, str, str], list[_Traits]]
_ON_DATA = {ORDINARY: "ordinary data shows it", EXTREME: "only extreme data shows it"}
_EITHER = " | "  # the first release put this between rules that one case could not tell apart
_MOST_TRAITS, _MOST_FAULTS = 3, 3
# A case has many traits, so a few failures share some by chance. Hence a strict significance level.
_BY_CHANCE = 0.002
# Failures are split only if a part's failure rate is this much above that of all together.
_CLEARER_BY = 0.25


def faults_of(results: pd.DataFrame, by: list[str]) -> pd.DataFrame:
    """One row of the results as an example of each cause, for each value of the columns `by`.

    Faults on ordinary data come first, and then the commonest. `reason` is the cause in a few
    words. `about` says what the cases share, how large the error is, and which data show it.
    """
    passing = defaultdict(list)
    passes = results[~results.fails & results.verdict.isin(PASSING)]
    for run, impl, layer, case_traits in rows_of(passes[[*RUN_IMPL, "layer", "traits"]]):
        if case_traits:
            passing[run, impl, layer].append(case_traits)
    failing = _with_merged_causes([row for row in diagnosed_rows(results) if row.fails], passing)
    entries = []
    for cause, cases in sorted(_by_cause(failing, by), key=lambda pair: _data(pair[1]) == EXTREME):
        # The best example is on ordinary data, and the case in which the least else goes wrong.
        example = min(cases, key=lambda row: (row.data == EXTREME, len(row.causes)))
        # A probe's cause only names its topic, while its first line says what the driver did.
        is_vague = example.layer == PROBE_LAYER or not example.diagnosis
        reason = (example.headline or cause) if is_vague else cause
        # A merged symptom names the shared traits already.
        shared = "" if symptom_of(cause) else _only_with(cases, passing)
        about = shared, _error_size(cases), _ON_DATA.get(_data(cases))
        layers = ", ".join(dict.fromkeys(row.layer for row in cases))
        # Words that find these cases on the page. A merged cause is not in their diagnoses.
        search = cause if all(cause in row.diagnosis for row in cases) else ""
        facts = cause, reason, len(cases), layers, "; ".join(filter(None, about)), search
        entries.append([*example, *facts])
    columns = [*results.columns, "cause", "reason", "cases", "layers", "about", "search"]
    return pd.DataFrame(entries, columns=columns)


def permitted_differences(results: pd.DataFrame) -> dict[tuple[str, str], dict[str, int]]:
    """By run and implementation, the number of cases with each cause, the commonest first."""
    rows = (row for row in diagnosed_rows(results) if not row.fails and not row.is_driver)
    found: dict[tuple[str, str], dict[str, int]] = defaultdict(dict)
    for cause, cases in _by_cause(row for row in rows if row.verdict == Verdict.PERMITTED):
        found[cases[0].run, cases[0].impl][cause] = len(cases)
    return found


def diagnosed_rows(results: pd.DataFrame) -> Iterator[Any]:
    """The rows that fail or have a cause. Of several possible rules, the commonest is kept."""
    rows = list(rows_of(results[results.fails | (results.diagnosis != "")]))

    def rule(row: Any, cause: str) -> tuple[str, str, str]:
        return row.run, row.impl, cause.partition(", ")[0]

    def commonest(row: Any, stored: str) -> str:
        return max(stored.split(_EITHER), key=lambda cause: mentions[rule(row, cause)])

    mentions = Counter(
        rule(row, cause) for row in rows for cause in _EITHER.join(row.causes).split(_EITHER)
    )
    for row in rows:
        yield row._replace(causes=[commonest(row, one) for one in row.causes or ["no diagnosis"]])


def symptom_of(cause: str) -> str:
    """For "wrong values: the tail" it is "wrong values". A cause that names a rule has none."""
    start = re.split("[:,]", cause)[0]
    return start if start in SYMPTOMS else ""


def _by_cause(rows: Iterable[Any], by: Sequence[str] = RUN_IMPL) -> list[tuple[str, Any]]:
    """Each cause with its rows, the commonest first."""
    groups = defaultdict(list)
    for row in rows:
        for cause in row.causes:
            groups[cause, row.verdict, *(getattr(row, column) for column in by)].append(row)
    return [(key[0], groups[key]) for key in sorted(groups, key=lambda key: -len(groups[key]))]


def _with_merged_causes(failing: list[Any], passing: _Passing) -> Iterator[Any]:
    """One fault has different symptoms in different cases. Such cases get one cause."""
    named_causes, by_layer = set(), defaultdict(list)
    for row in failing:
        if _has_only_symptom(row):
            by_layer[row.run, row.impl, row.layer].append(row)
        else:
            named_causes |= {(row.run, row.impl, cause) for cause in row.causes}
    faults: dict[tuple[str, str, str, str], list[Any]] = defaultdict(list)
    for (run, impl, layer), rows in by_layer.items():
        # A case that was too large to diagnose takes the cause of its small siblings, if they fail.
        unexplained = [row for row in rows if (run, impl, row.likely_cause) not in named_causes]
        for cases in _split_by_traits(unexplained, passing.get((run, impl, layer), [])):
            # Layers share code, so equal traits in two layers are taken for one fault.
            faults[run, impl, _only_with(cases, passing), "" if cases[0].traits else layer] += cases
    merged: dict[tuple[str, ...], str] = {}
    for (_, _, only_with, _), cases in faults.items():
        cause = ", ".join(filter(None, [_common_cause(cases), only_with]))
        merged |= {(row.run, row.impl, row.stage, row.case): cause for row in cases}
    for row in failing:
        cause = merged.get((row.run, row.impl, row.stage, row.case), row.likely_cause)
        yield row._replace(causes=[cause]) if _has_only_symptom(row) else row


def _has_only_symptom(row: Any) -> bool:
    return len(row.causes) == 1 and bool(symptom_of(row.causes[0]))


def _common_cause(cases: list[Any]) -> str:
    """The most exact description that fits the symptoms of all these cases."""
    causes: set[str] = {row.causes[0] for row in cases}
    descriptions = causes if len(causes) == 1 else set(map(symptom_of, causes))
    return descriptions.pop() if len(descriptions) == 1 else WRONG_VALUES


def _only_with(cases: list[Any], passing: _Passing) -> str:
    """Names the traits that set these failing cases apart from the passing ones of their layers."""
    layers = dict.fromkeys((row.run, row.impl, row.layer) for row in cases)
    others = [case for layer in layers for case in passing.get(layer, [])]
    shared = _shared_traits([row.traits for row in cases], others)
    return f"only with {' and '.join(shared)}" if shared else ""


def _error_size(cases: list[Any]) -> str:
    words = ["NaN"] if any(row.nans for row in cases) else []
    if any(row.infinities for row in cases):
        words.append("infinite")
    if codes := int(max(row.max_error if row.is_in_codes else 0 for row in cases)):
        words.append(f"off by {'up to ' if codes > 1 else ''}{counted(codes, 'code')}")
    elif largest := max(row.max_error for row in cases):
        words.append(f"off by up to {largest:.3g}")
    return ", or ".join(words)


def _data(cases: list[Any]) -> str:
    """The mildest data that show the fault. Empty for runs of earlier releases."""
    return next((data for data in _ON_DATA if any(row.data == data for row in cases)), "")


def _shared_traits(failing: Sequence[_Traits], passing: Sequence[_Traits]) -> _Traits:
    """The fewest traits that every failing case has, and that rule out most passing ones."""
    common = [trait for trait in failing[0] if all(trait in case for case in failing)]
    chosen: list[str] = []
    while common and passing and len(chosen) < _MOST_TRAITS:
        counts = Counter(chain(*passing))
        best = min(common, key=counts.__getitem__)
        # The probability that random failures would all hit cases that have the trait.
        ways = math.comb(len(failing) + counts[best], len(failing))
        if ways / math.comb(len(failing) + len(passing), len(failing)) > _BY_CHANCE:
            break
        chosen.append(best)
        passing = _having([best], passing)
    return tuple(sorted(chosen, key=failing[0].index))


def _split_by_traits(rows: list[Any], passing: Sequence[_Traits]) -> Iterator[list[Any]]:
    """Splits failing rows by the fault that their `traits` suggest. Mostly there is one fault."""
    if not rows:
        return
    failing = [row.traits for row in rows]
    overall_rate = _failure_rate(_shared_traits(failing, passing), len(rows), passing)
    parts: list[list[Any]] = []
    while rows and len(parts) < _MOST_FAULTS:
        failing = [row.traits for row in rows]
        part = _having(_narrowed(failing, passing), failing)
        traits = set(_shared_traits(part, passing))
        if not traits or _failure_rate(traits, len(part), passing) < overall_rate + _CLEARER_BY:
            break
        parts.append([row for row in rows if traits.issubset(row.traits)])
        rows = [row for row in rows if not traits.issubset(row.traits)]
    # The remaining rows join the last part, which is the least certain one.
    last = parts.pop() if parts else []
    yield from (*parts, last + rows)


def _narrowed(failing: Sequence[_Traits], passing: Sequence[_Traits]) -> list[str]:
    """Traits under which many cases fail and few pass, chosen by information gain."""
    chosen: list[str] = []
    while passing and len(chosen) < _MOST_TRAITS:
        fails, passes = Counter(chain(*failing)), Counter(chain(*passing))
        before = len(failing) / (len(failing) + len(passing))
        gains = {
            trait: count * math.log(count / (count + passes[trait]) / before)
            for trait, count in fails.items()
        }
        if max(gains.values(), default=0) <= 0:
            break
        chosen.append(max(gains, key=gains.__getitem__))
        failing, passing = _having(chosen, failing), _having(chosen, passing)
    return chosen


def _failure_rate(traits: Collection[str], failing: int, passing: Sequence[_Traits]) -> float:
    return failing / (failing + len(_having(traits, passing)))


def _having(traits: Collection[str], cases: Sequence[_Traits]) -> list[_Traits]:
    return [case for case in cases if all(trait in case for trait in traits)]
