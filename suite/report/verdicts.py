"""Verdicts summed up: counts, the causes of failures, and what the probes found."""

from collections.abc import Callable

import pandas as pd

from suite.report.results import RUN_IMPL, UNFINISHED, WRONG
from suite.report.text import first_line
from suite.runs.record import EITHER, EXTREME, PROBE_LAYER, Verdict

WORST_FIRST = [*WRONG, UNFINISHED, "permitted", "exact", "unsupported"]
PASSING = ("exact", "permitted")


def states_of(results: pd.DataFrame) -> "pd.Series[str]":
    """The verdicts as they count. With --exact, `permitted` fails."""
    # A case without output cannot be wrong, so its pass is no evidence.
    state = results.verdict.mask(results.is_empty & results.verdict.isin(PASSING), "unsupported")
    return state.mask(results.fails & ~results.is_wrong, "fail")


def tally(results: pd.DataFrame, by: list[str]) -> pd.DataFrame:
    """For each group: its worst verdict as `state`, and the count of each kind of result."""
    state = states_of(results)
    counts = pd.get_dummies(pd.Series(pd.Categorical(state, WORST_FIRST), results.index))
    table = counts.groupby([results[column] for column in by], sort=False).sum()
    return table.assign(
        state=table.gt(0).idxmax(axis=1).astype(str),
        failed=table[WRONG].sum(axis=1),
        judged=table[[*WRONG, *PASSING]].sum(axis=1),
    )


def causes_of(
    results: pd.DataFrame, by: list[str], about: Callable[[pd.DataFrame], str] = lambda cases: ""
) -> pd.DataFrame:
    """An example of each cause in each group, with the number of its `cases`. Commonest first.

    `reason` is the cause in a few words, and `about` what that function says of its cases.
    """
    rows = results.explode("causes", ignore_index=True)
    rows["cause"] = _likeliest(rows, rows.causes.fillna("no diagnosis").astype(str))
    groups = rows.groupby([*by, "verdict", "cause"], sort=False)
    rows["cases"] = groups.case.transform("size")
    rows["layers"] = groups.layer.transform(lambda layers: ", ".join(layers.unique()))
    rows["about"] = groups.ngroup().map(dict(enumerate(about(cases) for _, cases in groups)))
    # The best example is on ordinary data, and the case in which the least else goes wrong.
    rank = pd.DataFrame({"data": rows.data == EXTREME, "others": rows.diagnosis.str.count(";")})
    examples = rows.loc[rank.sort_values(["data", "others"], kind="stable").index]
    examples = examples.drop_duplicates([*by, "verdict", "cause"]).sort_index()
    # A probe's cause only names its topic, while its first line says what the driver did.
    lines = examples.detail.map(first_line)
    is_vague = (examples.layer == PROBE_LAYER) | (examples.diagnosis == "")
    examples["reason"] = examples.cause.mask(is_vague & (lines != ""), lines)
    return examples.sort_values("cases", ascending=False, kind="stable")


def profile_of(results: pd.DataFrame) -> pd.DataFrame:
    """For each run and each topic of the probes, the worst result."""
    probes = results[(results.layer == PROBE_LAYER) & (results.verdict != UNFINISHED)]
    probes = probes.assign(topic=probes.case.map(lambda case: f"{case}-".split("-")[1]))
    severity = probes.verdict.map(WORST_FIRST.index)
    return probes.loc[severity.groupby([probes.run, probes.topic], sort=False).idxmin()]


def permitted_differences(results: pd.DataFrame) -> pd.DataFrame:
    is_permitted = (results.verdict == Verdict.PERMITTED) & ~results.fails & ~results.is_driver
    return causes_of(results[is_permitted & (results.diagnosis != "")], RUN_IMPL)


def _likeliest(rows: pd.DataFrame, causes: "pd.Series[str]") -> "pd.Series[str]":
    """The first release could name several rules for one case. The commonest of them is taken."""
    names = causes.str.split(EITHER, regex=False).explode()
    options = rows.loc[names.index, RUN_IMPL].assign(name=names.to_numpy())
    options["rule"] = options["name"].map(lambda name: name.partition(", ")[0])
    options["support"] = options.groupby([*RUN_IMPL, "rule"])["name"].transform("size")
    ordered = options.sort_values("support", ascending=False, kind="stable")
    return ordered["name"][~ordered.index.duplicated()]
