"""The short answer: which drivers and implementations are right, which fail, which is fastest."""

import math
from dataclasses import dataclass
from typing import Any

from suite.report import rates
from suite.report.contents import KINDS, Contents
from suite.report.names import device_name, driver_name
from suite.report.ranks import NOT_TIMED, OTHER_CASES, Ranking
from suite.report.results import RUN_IMPL, UNFINISHED, implementations, rows_of
from suite.report.text import counted, rate, shortened, times
from suite.report.verdicts import tally
from suite.runs.record import PROBE_LAYER, VALIDATION

PASS, FAIL, UNTESTED = "pass", "fail", "untested"
_CLOSE_RATIO = 1.1  # ranks that are closer than this may be noise


@dataclass(frozen=True)
class Status:
    """Of a driver by its own results, or of an implementation in one run."""

    impl: str  # empty for the driver
    state: str  # PASS, FAIL, UNFINISHED or UNTESTED
    judged: int
    failed: int
    permitted: int
    reasons: list[str]  # of the failures, the commonest first

    @property
    def text(self) -> str:
        judged = counted(self.judged, "case" if self.impl else "probe")
        if self.state == FAIL:
            return f"fails {self.failed:,} of {judged}"
        if self.state == UNTESTED:
            return "was not judged" if self.impl else "was not probed"
        return f"passes {judged}" if self.state == PASS else f"has no verdict yet: {judged} ran"


@dataclass(frozen=True)
class Speed:
    """Of a run's main implementation."""

    impl: str = ""
    time_ratio: float = math.nan  # over the fastest device of its kind
    why_unranked: str = ""
    has_rivals: bool = False
    # The medians over the layers' largest cases.
    gb_per_s: float = math.nan
    share: float = math.nan

    @property
    def rates(self) -> str:
        if math.isnan(self.share):
            return ""
        return f"{shortened(self.impl, 20)}: {rate(self.gb_per_s)} GB/s, {self.share:.2f} of peak"

    @property
    def text(self) -> str:
        if self.has_rivals and self.time_ratio >= 1:
            return "fastest" if self.time_ratio == 1 else f"{times(self.time_ratio)} as long"
        if self.why_unranked in ("", NOT_TIMED):
            return self.why_unranked
        return f"no rank: {self.why_unranked}"


@dataclass(frozen=True)
class RunStatus:
    name: str
    kind: str
    about: str  # the device or the driver, whichever the name leaves out
    driver: Status
    impls: list[Status]
    speed: Speed


@dataclass(frozen=True)
class Fastest:
    among: str  # such as "GPU"
    name: str
    remark: str


def statuses(contents: Contents) -> list[RunStatus]:
    """The GPUs first, and within a kind the fastest, then the drivers that fail."""
    results = contents.results
    # A copy that comes out right says little about a driver, but one that fails does.
    results = results[~results.is_driver | (results.layer == PROBE_LAYER) | results.fails]
    results = results.assign(impl=results.impl.mask(results.is_driver, ""))
    counts = tally(results, RUN_IMPL).to_dict("index")
    reasons = contents.failures.assign(impl=lambda rows: rows.impl.mask(rows.is_driver, ""))
    entries, speeds = implementations(results[~results.is_driver]), _speeds(contents)

    def status(run: str, impl: str) -> Status:
        count = counts.get((run, impl), {})
        judged, failed = count.get("judged", 0), count.get("failed", 0)
        if failed:
            state = FAIL
        elif run in contents.unfinished and (count or impl):
            state = UNFINISHED
        else:
            state = PASS if judged else UNTESTED
        own = reasons.reason[(reasons.run == run) & (reasons.impl == impl)]
        return Status(impl, state, judged, failed, count.get("permitted", 0), list(own.unique()))

    found = []
    for name, run in contents.runs.items():
        device = run.setup.device
        about = [each for each in (device_name(device), driver_name(device)) if each not in name]
        impls = [status(name, impl) for impl in entries.impl[entries.run == name]]
        speed = speeds.get(name, Speed(why_unranked=NOT_TIMED))
        found.append(RunStatus(name, device.kind, ", ".join(about), status(name, ""), impls, speed))

    def order(each: RunStatus) -> tuple[bool, bool, float, bool]:
        ratio = math.inf if math.isnan(each.speed.time_ratio) else each.speed.time_ratio
        return each.kind != "gpu", each.kind != "cpu", ratio, each.driver.state != FAIL

    return sorted(found, key=order)


def headline(contents: Contents, runs: list[RunStatus]) -> tuple[str, str]:
    """The state of all runs together, and a sentence that says it."""
    drivers = [run.name for run in runs if run.driver.state == FAIL]
    impls = list({each.impl for run in runs for each in run.impls if each.state == FAIL})
    groups = {"driver": drivers, "implementation": impls}
    if failing := [counted(len(names), noun) for noun, names in groups.items() if names]:
        sentence = f"{' and '.join(failing)} fail"
        if len(drivers) + len(impls) == 1:
            name = f"The driver, {drivers[0]}," if drivers else shortened(impls[0], 60)
            sentence = f"{name} fails"
        if unfinished := len(contents.unfinished):
            sentence += f", and {counted(unfinished, 'run')} did not finish"
        return FAIL, sentence
    if contents.unfinished:
        return UNFINISHED, "Unfinished, so no pass"
    if not (judged := sum(each.judged for run in runs for each in (run.driver, *run.impls))):
        return UNTESTED, "No case was judged"
    sentence = f"Nothing fails in {counted(judged, 'result')}"
    if not (contents.results.stage == VALIDATION).any():
        sentence += ", but only the benchmark's cases were judged"
    return PASS, sentence


def impl_states(runs: list[RunStatus]) -> dict[str, tuple[str, list[str]]]:
    """For each implementation, its worst state and the runs in which it has that state."""
    found: dict[str, tuple[str, list[str]]] = {}
    for state in (FAIL, UNFINISHED, PASS, UNTESTED):
        for run in runs:
            for impl in (each.impl for each in run.impls if each.state == state):
                worst, names = found.setdefault(impl, (state, []))
                if worst == state:
                    names.append(run.name)
    return found


def fastest(contents: Contents) -> list[Fastest]:
    """Of each kind of device, or of a single run's implementations."""
    if not contents.is_single:
        rankings = contents.kind_rankings.items()
        return [_fastest(KINDS[kind], ranking, "run") for kind, ranking in rankings]
    rankings = contents.rankings.items()
    return [
        _fastest("implementation", each, "impl") for _, each in rankings if len(each.overall) > 1
    ]


def _fastest(among: str, ranking: Ranking, column: str) -> Fastest:
    overall = ranking.overall.assign(name=ranking.overall[column].map(lambda n: shortened(n, 90)))
    ranked: list[Any] = list(rows_of(overall[overall.why_unranked == ""]))
    if not ranked:
        return Fastest(among, "", f"None has a rank: {', '.join(overall.why_unranked.unique())}.")
    if len(ranked) == 1:
        remark = "It is the only one with a rank."
    elif (ratio := ranked[1].time_s / ranked[0].time_s) < _CLOSE_RATIO:
        remark = f"{ranked[1].name} is close, at {times(ratio)} the time."
    else:
        remark = f"{ranked[1].name} takes {times(ratio)} as long."
    shared, timed = len(ranking.overall_layers), ranking.by_layer.layer.nunique()
    if len(ranked) > 1 and ranking.nodes:
        remark += f" That is by the sum of the {counted(ranking.nodes, 'node')} that they share."
    elif len(ranked) > 1 and shared < timed:
        remark += f" They share {shared} of the {timed} layers."
    if apart := list(overall["name"][overall.why_unranked == OTHER_CASES]):
        remark += f" Not ranked, for lack of shared cases: {', '.join(apart)}."
    return Fastest(among, ranked[0].name, remark)


def _speeds(contents: Contents) -> dict[str, Speed]:
    if not contents.has_times:
        return {}
    largest = rates.sweeps(contents.main)
    largest = largest[largest.is_largest & largest.has_share]
    medians = largest.groupby("run")[["gb_per_s", "share"]].median()
    rankings = contents.rankings if contents.is_single else contents.kind_rankings
    found = {}
    for ranking in rankings.values():
        overall = ranking.overall.merge(implementations(contents.main)).join(medians, on="run")
        has_rivals = overall.time_s.count() > 1
        for row in rows_of(overall.assign(ratio=overall.time_s / overall.time_s.min())):
            found[row.run] = Speed(
                row.impl, row.ratio, row.why_unranked, has_rivals, row.gb_per_s, row.share
            )
    return found
