"""Which drivers and implementations are right and which fail: the first thing a report says."""

import math
from collections import defaultdict
from dataclasses import dataclass

import pandas as pd

from suite.report.contents import Contents
from suite.report.names import driver_name
from suite.report.nodes import judged_shares
from suite.report.ranks import NOT_TIMED
from suite.report.results import RUN_IMPL, UNFINISHED, implementations, rows_of
from suite.report.text import counted, first_line, shortened
from suite.report.verdicts import Tally, tally
from suite.report.winners import Speed, heading_of, speeds_of
from suite.runs.evidence import thin_evidence, thin_layers, unjudged_files
from suite.runs.record import PROBE_LAYER, VALIDATION, Verdict

PASS, THIN, FAIL, UNTESTED = "pass", "thin", "fail", "untested"
_MOST_REASONS = 8


@dataclass(frozen=True)
class Status:
    """The verdict on a driver, by its probes, or on an implementation in one run."""

    impl: str  # empty for the driver
    state: str  # PASS, THIN, FAIL, UNFINISHED or UNTESTED
    tally: Tally
    reasons: list[str]  # of the failures, the commonest first
    thin_layers: dict[str, int]  # the count of cases in each layer that has too few
    why_unjudged: list[str]
    judged_shares: list[str]  # a sentence for each model

    @property
    def remarks(self) -> list[str]:
        """Sentences on how much evidence the verdict has."""
        label = shortened(self.impl, 60)
        thin = [thin_evidence(label, layer, count) for layer, count in self.thin_layers.items()]
        return [*self.judged_shares, *thin, *self.why_unjudged]

    @property
    def text(self) -> str:
        judged = counted(self.tally.judged, "case" if self.impl else "probe")
        if self.state == FAIL:
            return f"fails {self.tally.failed:,} of {judged}"
        if self.state == UNTESTED:
            return "was not judged" if self.impl else "was not probed"
        if self.state == THIN:
            return f"passes {judged}, on thin evidence"
        return f"passes {judged}" if self.state == PASS else f"has no verdict yet: {judged} ran"


@dataclass(frozen=True)
class RunStatus:
    name: str
    heading: str  # such as "GPUs". Speeds are ranked only under one heading
    about: str  # the device or the driver, whichever the name leaves out
    driver: Status
    impls: list[Status]
    speed: Speed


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

    def status(run: str, impl: str) -> Status:
        count = tallies.get((run, impl), Tally())
        thin = {layer: cases for (label, layer), cases in thin_of[run].items() if label == impl}
        if count.failed:
            state = FAIL
        elif run in contents.unfinished and (count or impl):
            state = UNFINISHED
        elif count.judged:
            state = THIN if thin else PASS
        else:
            state = UNTESTED
        is_unjudged = state == UNTESTED and impl
        return Status(
            impl,
            state,
            count,
            reasons=list(dict.fromkeys(reasons[run, impl])),
            thin_layers=thin if count.judged else {},
            why_unjudged=_why_unjudged(results, run, impl) if is_unjudged else [],
            judged_shares=judged_shares(contents.nodes, run, impl) if impl else [],
        )

    found = []
    for name, run in contents.runs.items():
        names = contents.hardware[name], driver_name(run.setup.device)
        about = ", ".join(word for word in names if word not in name)
        labels = dict.fromkeys([*entries.impl[entries.run == name], *unjudged_files(run)])
        impls = [status(name, impl) for impl in labels]
        speed = speeds.get(name, Speed(why_unranked=NOT_TIMED))
        heading = heading_of(contents, name)
        found.append(RunStatus(name, heading, about, status(name, ""), impls, speed))
    headings = [run.heading for run in found]

    def order(run: RunStatus) -> tuple[object, ...]:
        # False sorts before True, so a run for which a test below is false comes first.
        kind = contents.runs[run.name].setup.device.kind
        has_several_drivers = contents.hardware[run.name] in contents.driver_rankings
        section = kind != "gpu", kind != "cpu", not has_several_drivers, headings.index(run.heading)
        is_timed = run.speed.why_unranked != NOT_TIMED
        return *section, run.speed.rank or math.inf, not is_timed, run.driver.state != FAIL

    return sorted(found, key=order)


def _why_unjudged(results: pd.DataFrame, run: str, impl: str) -> list[str]:
    own = results[(results.run == run) & (results.impl == impl)]
    if own.empty:
        return ["None of the selected layers is offered."]
    details = own.detail[(own.verdict == Verdict.UNSUPPORTED) & ~own.is_empty].map(first_line)
    if details.empty:
        return ["An empty case launches nothing, and so shows nothing."]
    # Most cases lie outside what a kernel declares. The rarer reasons are the telling ones.
    return [
        f"Unsupported, {counted(count, 'case')}: {shortened(str(reason), 200)}"
        for reason, count in details.value_counts()[-_MOST_REASONS:].items()
    ]


def headline(contents: Contents, runs: list[RunStatus]) -> tuple[str, str]:
    """The state of all runs together, and a sentence that says it."""
    drivers = [run.name for run in runs if run.driver.state == FAIL]
    impls = list({status.impl for run in runs for status in run.impls if status.state == FAIL})
    if drivers or impls:
        failing = [counted(len(drivers), "driver")] if drivers else []
        failing += [counted(len(impls), "implementation")] if impls else []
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


def impl_states(runs: list[RunStatus]) -> dict[str, tuple[str, list[str]]]:
    """For each implementation, its worst state and the runs in which it has that state."""
    found: dict[str, tuple[str, list[str]]] = {}
    for state in (FAIL, UNFINISHED, THIN, PASS, UNTESTED):
        for run in runs:
            for impl in (status.impl for status in run.impls if status.state == state):
                worst, names = found.setdefault(impl, (state, []))
                if worst == state:
                    names.append(run.name)
    return found
