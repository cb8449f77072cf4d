"""Sorts results by their cause, so that one fault makes one entry, and describes each entry."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import pandas as pd

from suite.report import traits
from suite.report.causes import ParsedCause
from suite.report.results import PASSING, RUN_IMPL, rows_of
from suite.report.text import counted, first_line
from suite.runs.record import EXTREME, ORDINARY, PROBE_LAYER, WRONG_VALUES, Verdict

# By run, implementation and layer: the traits of each case that passes.
_Passing = Mapping[tuple[str, str, str], list[traits.Traits]]
_ON_DATA = {ORDINARY: "ordinary data shows it", EXTREME: "only extreme data shows it"}
_EXAMPLE = "run impl layer case verdict diagnosis detail replay is_wrong is_driver"


def faults_of(results: pd.DataFrame, by: list[str]) -> pd.DataFrame:
    """An example of each cause of failure, for each value of the columns `by`.

    Faults on ordinary data come first, and then the commonest. `reason` is the cause in a few
    words. `about` says what the cases share, how large the error is, and which data show it.
    """
    passing = defaultdict(list)
    passes = results[~results.fails & results.verdict.isin(PASSING)]
    for run, impl, layer, case_traits in rows_of(passes[[*RUN_IMPL, "layer", "traits"]]):
        if case_traits:
            passing[run, impl, layer].append(case_traits)
    failing = _with_merged_causes(list(rows_of(results[results.fails])), passing)
    columns, entries = _EXAMPLE.split(), []
    for cause, cases in sorted(_by_cause(failing, by), key=lambda pair: _data(pair[1]) == EXTREME):
        # The best example is on ordinary data, and the case in which the least else goes wrong.
        example = min(cases, key=lambda row: (row.data == EXTREME, len(row.causes)))
        words = reason = ", ".join(filter(None, [cause.name, _only_with(cause.only_with)]))
        # A probe's cause only names its topic, while its first line says what the driver did.
        if example.layer == PROBE_LAYER or not example.diagnosis:
            reason = first_line(example.detail) or words
        about = _shared(cause, cases, passing), _error_size(cases), _ON_DATA.get(_data(cases))
        layers = ", ".join(dict.fromkeys(row.layer for row in cases))
        # Words that find these cases on the page. A merged cause is not in their diagnoses.
        search = words if all(words in row.diagnosis for row in cases) else ""
        facts = words, reason, len(cases), layers, "; ".join(filter(None, about)), search
        entries.append([*(getattr(example, column) for column in columns), *facts])
    columns += ["cause", "reason", "cases", "layers", "about", "search"]
    return pd.DataFrame(entries, columns=columns)


def permitted_differences(results: pd.DataFrame) -> dict[tuple[str, str], dict[str, int]]:
    """By run and implementation, the number of cases with each cause, the commonest first."""
    is_permitted = (results.verdict == Verdict.PERMITTED) & ~results.fails & ~results.is_driver
    found: dict[tuple[str, str], dict[str, int]] = defaultdict(dict)
    for cause, cases in _by_cause(rows_of(results[is_permitted & (results.diagnosis != "")])):
        found[cases[0].run, cases[0].impl][cause.name] = len(cases)
    return found


def _by_cause(rows: Iterable[Any], by: Sequence[str] = RUN_IMPL) -> list[tuple[ParsedCause, Any]]:
    """Each cause with its rows, the commonest first."""
    groups = defaultdict(list)
    for row in rows:
        for cause in row.causes:
            groups[cause, row.verdict, *(getattr(row, column) for column in by)].append(row)
    return sorted(
        ((key[0], cases) for key, cases in groups.items()), key=lambda pair: -len(pair[1])
    )


def _with_merged_causes(failing: list[Any], passing: _Passing) -> Iterator[Any]:
    """One fault has different symptoms in different cases. Such cases get one cause."""
    diagnosed_causes, by_layer = set(), defaultdict(list)
    for row in failing:
        if _has_only_symptom(row):
            by_layer[row.run, row.impl, row.layer].append(row)
        else:
            diagnosed_causes |= {(row.run, row.impl, cause.name) for cause in row.causes}
    faults: dict[tuple[str, str, traits.Traits, str], list[Any]] = defaultdict(list)
    for (run, impl, layer), rows in by_layer.items():
        # A case that was too large to diagnose takes the cause of its small siblings, if they fail.
        unexplained = [row for row in rows if (run, impl, row.likely_cause) not in diagnosed_causes]
        passing_traits = passing.get((run, impl, layer), [])
        for cases in traits.split(unexplained, passing_traits):
            shared = traits.shared([row.traits for row in cases], passing_traits)
            # Layers share code, so equal traits in two layers are taken for one fault.
            faults[run, impl, shared, "" if cases[0].traits else layer] += cases
    merged: dict[tuple[str, ...], ParsedCause] = {}
    for (_, _, shared, _), cases in faults.items():
        cause = _common_cause({row.causes[0] for row in cases}, shared)
        merged |= {(row.run, row.impl, row.stage, row.case): cause for row in cases}
    for row in failing:
        cause = merged.get((row.run, row.impl, row.stage, row.case), ParsedCause(row.likely_cause))
        yield row._replace(causes=(cause,)) if _has_only_symptom(row) else row


def _has_only_symptom(row: Any) -> bool:
    return len(row.causes) == 1 and bool(row.causes[0].symptom)


def _common_cause(causes: set[ParsedCause], shared: traits.Traits) -> ParsedCause:
    """The most exact description that fits all of `causes`."""
    symptoms = {cause.symptom for cause in causes}
    symptom = symptoms.pop() if len(symptoms) == 1 else WRONG_VALUES
    return ParsedCause(causes.pop().name if len(causes) == 1 else symptom, symptom, shared)


def _shared(cause: ParsedCause, cases: list[Any], passing: _Passing) -> str:
    """What the cases of a named cause share. A merged symptom has that in `only_with`."""
    if cause.symptom or not all(row.traits for row in cases):
        return ""
    layers = dict.fromkeys((row.run, row.impl, row.layer) for row in cases)
    others = [case for layer in layers for case in passing.get(layer, [])]
    return _only_with(traits.shared([row.traits for row in cases], others))


def _only_with(shared: traits.Traits) -> str:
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
