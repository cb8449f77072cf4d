"""Sorts failures into faults, so that one fault makes one entry, and describes each."""

from collections.abc import Hashable

import pandas as pd

from suite.report import traits
from suite.report.results import RUN_IMPL
from suite.report.text import counted
from suite.report.verdicts import PASSING, causes_of
from suite.runs.record import (
    EXTREME,
    LOST_INPUTS,
    NEVER_WRITTEN,
    NOT_FINITE,
    ORDINARY,
    WRONG_VALUES,
)

# These say how an output is wrong, which for one fault varies from case to case.
_DESCRIPTIONS = (WRONG_VALUES, NOT_FINITE, NEVER_WRITTEN, LOST_INPUTS)
_NOT_FINITE = {"NaN": "nans", "infinite": "infinities"}
_ON_DATA = {ORDINARY: "ordinary data shows it", EXTREME: "only extreme data shows it"}


def faults_of(results: pd.DataFrame, by: list[str]) -> pd.DataFrame:
    """As `causes_of`, for the failures among these results. Those on ordinary data come first.

    `about` says what the cases share, how large the error is, and which data show it.
    """
    failing = results[results.fails].assign(merged_cause="")
    passing = results[~results.fails & results.verdict.isin(PASSING)]
    passing = passing[passing.traits.map(bool).astype(bool)]
    for (run, impl), own in failing.groupby(RUN_IMPL, sort=False):
        others = passing[(passing.run == run) & (passing.impl == impl)]
        merged = pd.Series(_merged_descriptions(own, others), dtype=str)
        failing.loc[merged.index, "merged_cause"] = merged
    pairs = zip(failing.merged_cause, failing.causes, strict=True)
    failing["causes"] = [(merged,) if merged else own for merged, own in pairs]

    def about(cases: pd.DataFrame) -> str:
        first = cases.iloc[0]
        is_alike = (passing.run == first.run) & (passing.impl == first.impl)
        parts = _shared(cases, passing[is_alike]), _size(cases), _data(cases)
        return "; ".join(filter(None, parts))

    entries = causes_of(failing, by, about)
    is_extreme = entries.about.map(lambda text: text.endswith(_ON_DATA[EXTREME]))
    return entries.loc[is_extreme.sort_values(kind="stable").index]


def _merged_descriptions(failing: pd.DataFrame, passing: pd.DataFrame) -> dict[Hashable, str]:
    """For each result that has only a description, the cause of its entry."""
    is_described = failing.causes.map(
        lambda own: len(own) == 1 and own[0].startswith(_DESCRIPTIONS)
    )
    named = {cause for causes in failing.causes[~is_described] for cause in causes}
    described = failing[is_described]
    merged = described.likely_cause[described.likely_cause.isin(named)].to_dict()
    faults: dict[object, list[int]] = {}
    for layer, own in described.drop(list(merged)).groupby("layer", sort=False):
        others = list(passing.traits[passing.layer == layer])
        for _, cases in own.traits.groupby(traits.split(list(own.traits), others)):
            # Layers share code, so the same traits are taken for the same fault.
            key = traits.shared(list(cases), others) if cases.iloc[0] else layer
            faults.setdefault(key, []).extend(cases.index)
    for fault, indices in faults.items():
        cause = _common_description([causes[0] for causes in described.causes[indices]])
        if fault and isinstance(fault, tuple):
            cause += f", {_only_with(fault)}"
        merged |= dict.fromkeys(indices, cause)
    return merged


def _common_description(descriptions: list[str]) -> str:
    if len(set(descriptions)) == 1:
        return descriptions[0]
    symptoms = {description.partition(":")[0] for description in descriptions}
    return symptoms.pop() if len(symptoms) == 1 else WRONG_VALUES


def _shared(cases: pd.DataFrame, passing: pd.DataFrame) -> str:
    """A description's cause says this already."""
    if cases.cause.iloc[0].startswith(_DESCRIPTIONS) or not all(cases.traits):
        return ""
    found = traits.shared(list(cases.traits), list(passing.traits[passing.layer.isin(cases.layer)]))
    return _only_with(found) if found else ""


def _only_with(found: traits.Traits) -> str:
    return f"only with {' and '.join(found)}"


def _size(cases: pd.DataFrame) -> str:
    words = [word for word, column in _NOT_FINITE.items() if cases[column].any()]
    errors = cases[cases.max_error > 0]
    if errors.is_in_codes.any():
        largest = int(errors.max_error[errors.is_in_codes].max())
        words.append(f"off by {'up to ' if largest > 1 else ''}{counted(largest, 'code')}")
    elif len(errors):
        words.append(f"off by up to {errors.max_error.max():.3g}")
    return ", or ".join(words)


def _data(cases: pd.DataFrame) -> str:
    """Runs of earlier releases do not say."""
    return next((words for data, words in _ON_DATA.items() if (cases.data == data).any()), "")
