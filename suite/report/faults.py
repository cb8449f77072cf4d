"""Sorts results by their cause, so that one fault makes one entry, and describes each entry.

A cause is a text: a rule, perhaps with details after a comma, or a symptom, which says how an
output is wrong and not why. Cases with only a symptom are split into groups by their traits, and
each group gets one merged cause, such as "wrong values, only with unequal dilations". A traced
runtime's failures are first told apart by their kernels.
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
# By run, implementation and layer: the traits and the kernels of each case that passes.
_Passing = Mapping[tuple[str, str, str], list[tuple[_Traits, set[str]]]]
_DATA_NOTES = {ORDINARY: "ordinary data shows it", EXTREME: "only extreme data shows it"}
_OR = " | "  # in a cause stored by the first release, it joins rules that fit equally well
_CONVERSIONS = "quantize", "dequantize", "requantize"  # other layers with traits share code
_MOST_TRAITS, _MOST_FAULTS = 3, 3
# A case has many traits, so a few failures share some by chance. Hence a strict significance level.
_SIGNIFICANCE = 0.002
# A group is split off only if cases with its traits fail at a rate this much above the overall one.
_MIN_RATE_GAIN = 0.25


def faults_of(results: pd.DataFrame, by: list[str]) -> pd.DataFrame:
    """One row of the results as an example of each cause, for each value of the columns `by`."""
    passing = defaultdict(list)
    passes = results[~results.fails & results.verdict.isin(PASSING)]
    for row in rows_of(passes[[*RUN_IMPL, "layer", "traits", "kernels"]]):
        if row.traits:
            passing[row.run, row.impl, row.layer].append((row.traits, set(row.kernels.split())))
    failing = _with_merged_causes([row for row in diagnosed_rows(results) if row.fails], passing)
    faults = _by_cause(failing, by)  # pairs of a cause and its cases, the commonest first
    # Faults that only extreme data shows move to the end, and expected ones behind those.
    faults.sort(key=lambda pair: (not _count_of_new(pair[1]), _revealing_data(pair[1]) == EXTREME))
    entries = [_entry(cause, cases, passing) for cause, cases in faults]
    columns = [*results.columns, "cause", "reason", "cases", "layers", "about", "search"]
    return pd.DataFrame(entries, columns=columns)


def _entry(cause: str, cases: list[Any], passing: _Passing) -> list[Any]:
    """A row for `faults_of`: an example's columns, then the six columns that it adds."""
    example = _example(cases)
    # `reason` is the cause, or the record's first line for a probe or a case without a diagnosis.
    is_vague = example.layer == PROBE_LAYER or not example.diagnosis
    reason = example.headline if is_vague and example.headline else cause
    if example.failed_in:
        reason += f", in {' + '.join(example.failed_in)}"
    # A cause that starts with a symptom is a merged one, and names the shared traits already.
    shared_traits = "" if symptom_of(cause) else _only_with_phrase(cases, passing)
    data_note = _DATA_NOTES.get(_revealing_data(cases))
    about = _expected_phrase(cases), shared_traits, _error_size(cases), data_note
    layers = ", ".join(dict.fromkeys(row.layer for row in cases))
    # Words that find these cases on the page. A merged cause is not in their diagnoses.
    search = cause if all(cause in row.diagnosis for row in cases) else ""
    return [*example, cause, reason, len(cases), layers, "; ".join(filter(None, about)), search]


def _example(cases: list[Any]) -> Any:
    """Prefers a new failure, ordinary data and few other causes, and then the median mismatches."""

    def drawbacks(row: Any) -> tuple[bool, bool, int]:
        return row.is_expected, row.data == EXTREME, len(row.causes)

    fewest = min(map(drawbacks, cases))
    best = [row for row in cases if drawbacks(row) == fewest]
    best.sort(key=lambda row: row.mismatches)
    return best[(len(best) - 1) // 2]


def _count_of_new(cases: list[Any]) -> int:
    return sum(not row.is_expected for row in cases)


def _expected_phrase(cases: list[Any]) -> str:
    if (new := _count_of_new(cases)) == len(cases):
        return ""
    return f"{new:,} new, {len(cases) - new:,} expected" if new else "expected"


def permitted_differences(results: pd.DataFrame) -> dict[tuple[str, str], dict[str, int]]:
    """By run and implementation, the number of cases with each cause, the commonest first."""
    rows = (row for row in diagnosed_rows(results) if not row.fails and not row.is_driver)
    counts: dict[tuple[str, str], dict[str, int]] = defaultdict(dict)
    for cause, cases in _by_cause(row for row in rows if row.verdict == Verdict.PERMITTED):
        counts[cases[0].run, cases[0].impl][cause] = len(cases)
    return counts


def diagnosed_rows(results: pd.DataFrame) -> Iterator[Any]:
    """The rows that fail or have a cause. "A | B" becomes the implementation's commoner rule."""
    rows = list(rows_of(results[results.fails | (results.diagnosis != "")]))

    def rule_key(row: Any, rule: str) -> tuple[str, str, str]:
        return row.run, row.impl, rule.partition(", ")[0]  # without the details after the comma

    counts = Counter[tuple[str, str, str]]()
    for row in rows:
        counts.update(rule_key(row, rule) for cause in row.causes for rule in cause.split(_OR))

    def commonest_rule(row: Any, cause: str) -> str:
        return max(cause.split(_OR), key=lambda rule: counts[rule_key(row, rule)])

    for row in rows:
        causes = [commonest_rule(row, cause) for cause in row.causes]
        yield row._replace(causes=causes or ["no diagnosis"])


def symptom_of(cause: str) -> str:
    """For "wrong values: the tail" it is "wrong values". A cause that names a rule has none."""
    start = re.split("[:,]", cause)[0]
    return start if start in SYMPTOMS else ""


def _by_cause(rows: Iterable[Any], by: Sequence[str] = RUN_IMPL) -> list[tuple[str, Any]]:
    groups = defaultdict(list)
    for row in rows:
        for cause in row.causes:
            values = (getattr(row, column) for column in by)
            groups[cause, row.verdict, row.failed_in, *values].append(row)
    commonest_first = sorted(groups, key=lambda key: -len(groups[key]))
    return [(cause, groups[cause, *rest]) for cause, *rest in commonest_first]


def _with_merged_causes(failing: list[Any], passing: _Passing) -> Iterator[Any]:
    """A row with only a symptom takes its `likely_cause` if that is confirmed, or a merged one."""
    diagnosed = [row for row in failing if not _has_only_symptom(row)]
    # A cause is confirmed if another case of the same run and implementation was diagnosed with it.
    confirmed = {(row.run, row.impl, cause) for row in diagnosed for cause in row.causes}
    unexplained: dict[Any, list[Any]] = defaultdict(list)
    for row in filter(_has_only_symptom, failing):
        if (row.run, row.impl, row.likely_cause) not in confirmed:
            unexplained[row.run, row.impl, row.layer, row.failed_in].append(row)
    merged = _merged_causes(unexplained, passing)
    for row in failing:
        cause = merged.get((row.run, row.impl, row.stage, row.case), row.likely_cause)
        yield row._replace(causes=[cause]) if _has_only_symptom(row) else row


def _merged_causes(by_layer: Mapping[Any, list[Any]], passing: _Passing) -> dict[Any, str]:
    """Groups each layer's rows by fault. Returns their causes by run, impl, stage and case."""
    faults = defaultdict(list)
    for (run, impl, layer, kernels), rows in by_layer.items():
        for cases in _split_by_traits(rows, _passing_beside(rows, passing)):
            only_with = _only_with_phrase(cases, passing)
            # One fault may span layers whose failures have the same traits, or that share code.
            shares_code = cases[0].traits and layer not in _CONVERSIONS
            scope = "any layer" if only_with or shares_code else layer
            faults[run, impl, scope, kernels, only_with].extend(cases)
    merged: dict[Any, str] = {}
    for (*_, only_with), cases in faults.items():
        cause = ", ".join(filter(None, [_common_cause(cases), only_with]))
        merged |= {(row.run, row.impl, row.stage, row.case): cause for row in cases}
    return merged


def _has_only_symptom(row: Any) -> bool:
    return len(row.causes) == 1 and bool(symptom_of(row.causes[0]))


def _common_cause(cases: list[Any]) -> str:
    """The cases' cause if all have the same, else their common symptom, else WRONG_VALUES."""
    causes: set[str] = {row.causes[0] for row in cases}
    descriptions = causes if len(causes) == 1 else set(map(symptom_of, causes))
    return descriptions.pop() if len(descriptions) == 1 else WRONG_VALUES


def _only_with_phrase(failing_rows: list[Any], passing: _Passing) -> str:
    """Names the traits that set these failing cases apart from the passing ones of their layers."""
    failing_traits = [row.traits for row in failing_rows]
    shared = _shared_traits(failing_traits, _passing_beside(failing_rows, passing))
    return f"only with {' and '.join(shared)}" if shared else ""


def _passing_beside(failing_rows: list[Any], passing: _Passing) -> list[_Traits]:
    """The traits of the passing cases of the same layers, which launched the same kernels."""
    layer_keys = dict.fromkeys((row.run, row.impl, row.layer) for row in failing_rows)
    cases = [case for key in layer_keys for case in passing.get(key, [])]
    return [traits for traits, kernels in cases if kernels.issuperset(failing_rows[0].failed_in)]


def _error_size(cases: list[Any]) -> str:
    words = ["NaN"] if any(row.nans for row in cases) else []
    if any(row.infinities for row in cases):
        words.append("infinite")
    if codes := int(max(row.max_error if row.is_in_codes else 0 for row in cases)):
        words.append(f"off by {'up to ' if codes > 1 else ''}{counted(codes, 'code')}")
    elif largest := max(row.max_error for row in cases):
        words.append(f"off by up to {largest:.3g}")
    return ", or ".join(words)


def _revealing_data(cases: list[Any]) -> str:
    """ORDINARY if any case fails on ordinary data, else EXTREME. Old runs recorded neither."""
    return next((data for data in _DATA_NOTES if any(row.data == data for row in cases)), "")


def _shared_traits(failing: Sequence[_Traits], passing: Sequence[_Traits]) -> _Traits:
    """The fewest traits that every failing case has, and that rule out most passing ones."""
    common = [trait for trait in failing[0] if all(trait in case for case in failing)]
    chosen: list[str] = []
    while common and passing and len(chosen) < _MOST_TRAITS:
        passes_with = Counter(chain(*passing))
        best = min(common, key=lambda trait: passes_with[trait])  # fewest passing cases have it
        # Fisher's exact test: would random failures be likely to hit only cases with this trait?
        ways_with_trait = math.comb(len(failing) + passes_with[best], len(failing))
        p_value = ways_with_trait / math.comb(len(failing) + len(passing), len(failing))
        if p_value > _SIGNIFICANCE:
            break
        chosen.append(best)
        passing = _having([best], passing)
    return tuple(sorted(chosen, key=failing[0].index))


def _split_by_traits(rows: list[Any], passing: Sequence[_Traits]) -> Iterator[list[Any]]:
    """Splits off one group after another, while its traits raise the failure rate enough."""
    failing = [row.traits for row in rows]
    # The baseline is the failure rate among the cases with the traits that all failures share.
    baseline_rate = _failure_rate(_shared_traits(failing, passing), len(rows), passing)
    groups: list[list[Any]] = []
    while rows and len(groups) < _MOST_FAULTS:
        failing = [row.traits for row in rows]
        seed_cases = _having(_suspect_traits(failing, passing), failing)  # a greedy first guess
        traits = set(_shared_traits(seed_cases, passing))  # their significant common traits
        rate = _failure_rate(traits, len(seed_cases), passing) if traits else 0
        if rate < baseline_rate + _MIN_RATE_GAIN:
            break
        groups.append([row for row in rows if traits.issubset(row.traits)])
        rows = [row for row in rows if not traits.issubset(row.traits)]
    # Rows that fit no group join the last one, whose description is later made from all its rows.
    last = groups.pop() if groups else []
    yield from (*groups, last + rows)


def _suspect_traits(failing: Sequence[_Traits], passing: Sequence[_Traits]) -> list[str]:
    """Greedily picks traits under which many cases fail and few pass, as the FOIL learner does."""
    chosen: list[str] = []
    while passing and len(chosen) < _MOST_TRAITS:
        fails, passes = Counter(chain(*failing)), Counter(chain(*passing))
        base_rate = len(failing) / (len(failing) + len(passing))  # the share of cases that fail
        rate_with = {trait: fails[trait] / (fails[trait] + passes[trait]) for trait in fails}
        # A trait gains by the failures that it covers, and by how far it raises the failure rate.
        gains = {trait: fails[trait] * math.log(rate_with[trait] / base_rate) for trait in fails}
        if max(gains.values(), default=0) <= 0:
            break
        chosen.append(max(gains, key=gains.__getitem__))
        failing, passing = _having(chosen, failing), _having(chosen, passing)
    return chosen


def _failure_rate(traits: Collection[str], fail_count: int, passing: Sequence[_Traits]) -> float:
    return fail_count / (fail_count + len(_having(traits, passing)))


def _having(traits: Collection[str], cases: Sequence[_Traits]) -> list[_Traits]:
    return [case for case in cases if all(trait in case for trait in traits)]
