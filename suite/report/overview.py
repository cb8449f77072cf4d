"""Which drivers and implementations are right and which fail: the first thing a report says.

A pass is THIN if it rests on few cases. Tests of the driver itself (`is_driver`) get the label "".
"""

import itertools
import math
from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import Any

import pandas as pd

from suite.report.columns import PASSING, UNFINISHED, WORST_FIRST, WRONG
from suite.report.contents import Contents
from suite.report.names import driver_name
from suite.report.nodes import judged_shares
from suite.report.ranks import NOT_TIMED
from suite.report.results import RUN_IMPL, implementations, rows_of
from suite.report.text import counted, shortened
from suite.report.winners import Speed, heading_of, speeds_of
from suite.runs.evidence import thin_evidence, thin_layers, unjudged_files
from suite.runs.record import PROBE_LAYER, VALIDATION, Verdict

PASS, THIN, FAIL, UNTESTED = "pass", "thin", "fail", "untested"
_MOST_REASONS = 8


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


@dataclass(frozen=True)
class ImplStatus:
    """The verdict on an implementation in one run, or on the driver by its probes."""

    impl: str  # empty for the driver
    state: str  # PASS, THIN, FAIL, UNFINISHED or UNTESTED
    text: str  # such as "fails 3 of 40 cases"
    tally: Tally
    reasons: list[str]  # of the failures, the commonest first
    thin_layers: list[str]  # those with too few cases
    warnings: list[str]  # sentences on thin evidence, or on why nothing was judged
    judged_shares: list[str]  # for each model, a sentence on how much of it was judged


@dataclass(frozen=True)
class RunStatus:
    name: str
    heading: str  # such as "GPUs". Speeds are ranked only under one heading
    about: str  # the device or the driver, whichever the name leaves out
    driver: ImplStatus
    impls: list[ImplStatus]
    speed: Speed


def tally(results: pd.DataFrame, by: list[str]) -> dict[Any, Tally]:
    return {key: Tally(states.tolist()) for key, states in results.groupby(by).state}


def statuses(contents: Contents) -> list[RunStatus]:
    """The GPUs come first. Under one heading the fastest lead, then the drivers that fail."""
    results = contents.results
    # A copy that comes out right says little about a driver, but one that fails does.
    results = results[~results.is_driver | (results.layer == PROBE_LAYER) | results.fails]
    results = results.assign(impl=results.impl.mask(results.is_driver, ""))
    tallies, speeds = tally(results, RUN_IMPL), speeds_of(contents)
    entries, reasons = implementations(results[~results.is_driver]), defaultdict(list)
    for row in rows_of(contents.failures):
        reasons[row.run, "" if row.is_driver else row.impl].append(row.reason)
    thin_of = {name: thin_layers(run) for name, run in contents.runs.items()}

    def status(run: str, impl: str) -> ImplStatus:
        state_counts = tallies.get((run, impl), Tally())
        judged = counted(state_counts.judged, "case" if impl else "probe")
        thin = {layer: cases for (label, layer), cases in thin_of[run].items() if label == impl}
        thin = thin if state_counts.judged else {}  # the number of cases of each thin layer
        warnings = [thin_evidence(shortened(impl, 60), layer, thin[layer]) for layer in thin]
        if state_counts.failed:
            state, text = FAIL, f"fails {state_counts.failed:,} of {judged}"
        elif run in contents.unfinished and (state_counts or impl):  # unless an unprobed driver
            state, text = UNFINISHED, f"has no verdict yet: {judged} ran"
        elif thin:
            state, text = THIN, f"passes {judged}, on thin evidence"
        elif state_counts.judged:
            state, text = PASS, f"passes {judged}"
        elif impl:
            state, text, warnings = UNTESTED, "was not judged", _why_unjudged(results, run, impl)
        else:
            state, text = UNTESTED, "was not probed"
        causes = list(dict.fromkeys(reasons[run, impl]))
        shares = judged_shares(contents.nodes, run, impl) if impl else []
        return ImplStatus(impl, state, text, state_counts, causes, list(thin), warnings, shares)

    run_statuses = []
    for name, run in contents.runs.items():
        names = contents.hardware[name], driver_name(run.setup.device)
        about = ", ".join(word for word in names if word not in name)
        labels = dict.fromkeys([*entries.impl[entries.run == name], *unjudged_files(run)])
        impls = [status(name, impl) for impl in labels]
        heading, speed = heading_of(contents, name), speeds.get(name, Speed())
        run_statuses.append(RunStatus(name, heading, about, status(name, ""), impls, speed))
    headings = [run.heading for run in run_statuses]

    def order(run: RunStatus) -> tuple[object, ...]:
        # False sorts before True, so a run for which a test below is false comes first.
        kind = contents.runs[run.name].setup.device.kind
        has_several_drivers = contents.hardware[run.name] in contents.driver_rankings
        section = kind != "gpu", kind != "cpu", not has_several_drivers, headings.index(run.heading)
        is_timed = run.speed.text != NOT_TIMED
        return *section, run.speed.rank or math.inf, not is_timed, run.driver.state != FAIL

    return sorted(run_statuses, key=order)


def _why_unjudged(results: pd.DataFrame, run: str, impl: str) -> list[str]:
    rows = results[(results.run == run) & (results.impl == impl)]
    if len(rows) == 0:
        return ["None of the selected layers is offered."]
    refusals = rows.headline[(rows.verdict == Verdict.UNSUPPORTED) & ~rows.is_empty]
    if len(refusals) == 0:  # nothing was judged or refused, which leaves cases without output
        return ["An empty case launches nothing, and so shows nothing."]
    # Most cases lie outside what a kernel declares. The rarer reasons say more, so they are shown.
    return [
        f"Unsupported, {counted(count, 'case')}: {shortened(str(reason), 200)}"
        for reason, count in refusals.value_counts()[-_MOST_REASONS:].items()
    ]


def headline(contents: Contents, runs: list[RunStatus]) -> tuple[str, str]:
    """The state of all runs together, and a sentence that says it."""
    drivers = [run.name for run in runs if run.driver.state == FAIL]
    impls = list({status.impl for run in runs for status in run.impls if status.state == FAIL})
    if drivers or impls:
        counts = {"driver": len(drivers), "implementation": len(impls)}
        failing = [counted(count, noun) for noun, count in counts.items() if count]
        sentence = f"{' and '.join(failing)} fail"
        if len(drivers) + len(impls) == 1:
            name = f"The driver, {drivers[0]}," if drivers else shortened(impls[0], 60)
            sentence = f"{name} fails"
        if unfinished := len(contents.unfinished):
            sentence += f", and {counted(unfinished, 'run')} did not finish"
        return FAIL, sentence
    if contents.unfinished:
        return UNFINISHED, "Unfinished, so no pass"
    judged = sum(status.tally.judged for run in runs for status in (run.driver, *run.impls))
    if not judged:
        return UNTESTED, "No case was judged"
    if labels := [label for run in contents.runs.values() for label in unjudged_files(run)]:
        return UNTESTED, f"Nothing of {shortened(', '.join(dict.fromkeys(labels)), 100)} was judged"
    sentence = f"Nothing fails in {counted(judged, 'result')}"
    if any(status.state == THIN for run in runs for status in run.impls):
        return THIN, f"{sentence}, but the evidence is thin"
    if not (contents.results.stage == VALIDATION).any():
        sentence += ", but only the benchmark's cases were judged"
    return PASS, sentence


def impl_states(runs: list[RunStatus]) -> dict[str, dict[str, list[str]]]:
    """By implementation and state, the names of the runs. The worst states come first."""
    runs_by_impl: dict[str, dict[str, list[str]]] = defaultdict(dict)
    for state, run in itertools.product((FAIL, UNFINISHED, THIN, PASS, UNTESTED), runs):
        for impl in (status.impl for status in run.impls if status.state == state):
            runs_by_impl[impl].setdefault(state, []).append(run.name)
    return runs_by_impl


def profile_of(results: pd.DataFrame) -> pd.DataFrame:
    """For each run and each topic of the probes, the worst result."""
    probes = results[(results.layer == PROBE_LAYER) & (results.verdict != UNFINISHED)]
    # A probe's id is builtins-TOPIC-…. The added dash gives an id without a topic an empty one.
    probes = probes.assign(topic=probes.case.map(lambda case: f"{case}-".split("-")[1]))
    place_from_worst = probes.verdict.map(WORST_FIRST.index)
    return probes.loc[place_from_worst.groupby([probes.run, probes.topic], sort=False).idxmin()]
