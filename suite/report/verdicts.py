"""Counts verdicts, and sums up what the probes found."""

from collections import Counter, defaultdict

import pandas as pd

from suite.report.results import PASSING, UNFINISHED, WRONG, rows_of
from suite.runs.record import PROBE_LAYER

WORST_FIRST = [*WRONG, UNFINISHED, "permitted", "exact", "unsupported"]


class Tally(Counter[str]):
    """The number of results in each state."""

    @property
    def state(self) -> str:
        return min(self, key=WORST_FIRST.index)

    @property
    def failed(self) -> int:
        return sum(self[state] for state in WRONG)

    @property
    def judged(self) -> int:
        return self.failed + sum(self[state] for state in PASSING)


def tally(results: pd.DataFrame, by: list[str]) -> dict[tuple[str, ...], Tally]:
    tallies: dict[tuple[str, ...], Tally] = defaultdict(Tally)
    for *key, state in rows_of(results[[*by, "state"]]):
        tallies[tuple(key)][state] += 1
    return tallies


def profile_of(results: pd.DataFrame) -> pd.DataFrame:
    """For each run and each topic of the probes, the worst result."""
    probes = results[(results.layer == PROBE_LAYER) & (results.verdict != UNFINISHED)]
    # A probe's id is builtins-TOPIC-…
    probes = probes.assign(topic=probes.case.map(lambda case: f"{case}-".split("-")[1]))
    severity = probes.verdict.map(WORST_FIRST.index)
    return probes.loc[severity.groupby([probes.run, probes.topic], sort=False).idxmin()]
