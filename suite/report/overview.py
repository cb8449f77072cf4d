"""The short answer: which drivers and implementations are right, which fail, which is fastest."""

import math
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd

from suite.report import rates
from suite.report.contents import KINDS, Contents
from suite.report.names import driver_name
from suite.report.nodes import judged_shares
from suite.report.ranks import NOT_TIMED, OTHER_CASES, Ranking
from suite.report.results import RUN_IMPL, UNFINISHED, implementations, on_one_clock, rows_of
from suite.report.text import counted, first_line, rate, shortened, times
from suite.report.verdicts import tally
from suite.runs.evidence import thin_evidence, thin_layers, unjudged_files
from suite.runs.record import PROBE_LAYER, VALIDATION, Verdict

PASS, THIN, FAIL, UNTESTED = "pass", "thin", "fail", "untested"
_ALONE = "alone on its hardware"
_MOST_REASONS = 8


@dataclass(frozen=True)
class Status:
    """Of a driver by its own results, or of an implementation in one run."""

    impl: str  # empty for the driver
    state: str  # PASS, THIN, FAIL, UNFINISHED or UNTESTED
    judged: int
    failed: int
    permitted: int
    reasons: list[str]  # of the failures, the commonest first
    thin_layers: dict[str, int]  # the count of cases in each layer that has too few
    why_unjudged: list[str]
    judged_shares: list[str]  # a sentence for each model

    @property
    def remarks(self) -> list[str]:
        """What the verdict rests on."""
        label = shortened(self.impl, 60)
        thin = [thin_evidence(label, layer, count) for layer, count in self.thin_layers.items()]
        return [*self.judged_shares, *thin, *self.why_unjudged]

    @property
    def text(self) -> str:
        judged = counted(self.judged, "case" if self.impl else "probe")
        if self.state == FAIL:
            return f"fails {self.failed:,} of {judged}"
        if self.state == UNTESTED:
            return "was not judged" if self.impl else "was not probed"
        if self.state == THIN:
            return f"passes {judged}, on thin evidence"
        return f"passes {judged}" if self.state == PASS else f"has no verdict yet: {judged} ran"


@dataclass(frozen=True)
class Speed:
    """Of a run's main implementation."""

    impl: str = ""
    rank: int = 0  # 0 without rivals
    is_tied: bool = False
    time_ratio: float = math.nan  # over the fastest rival; NaN where no ranks differ
    why_unranked: str = ""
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
        if self.rank == 1:
            return "tied for fastest" if self.is_tied else "fastest"
        if self.rank:
            return f"{times(self.time_ratio)} as long{', tied' if self.is_tied else ''}"
        if self.why_unranked in ("", NOT_TIMED, _ALONE):
            return self.why_unranked
        return f"no rank: {self.why_unranked}"


@dataclass(frozen=True)
class RunStatus:
    name: str
    group: str  # a heading. Speeds are ranked only within a group
    about: str  # the device or the driver, whichever the name leaves out
    driver: Status
    impls: list[Status]
    speed: Speed


@dataclass(frozen=True)
class Fastest:
    among: str  # such as "GPU" or "driver on AMD EPYC"
    name: str
    remark: str


def statuses(contents: Contents) -> list[RunStatus]:
    """The GPUs first, and within a group the fastest, then the drivers that fail."""
    results = contents.results
    # A copy that comes out right says little about a driver, but one that fails does.
    results = results[~results.is_driver | (results.layer == PROBE_LAYER) | results.fails]
    results = results.assign(impl=results.impl.mask(results.is_driver, ""))
    counts = tally(results, RUN_IMPL).to_dict("index")
    reasons = contents.failures.assign(impl=lambda rows: rows.impl.mask(rows.is_driver, ""))
    entries, speeds = implementations(results[~results.is_driver]), _speeds(contents)
    thin_of = {name: thin_layers(run) for name, run in contents.runs.items()}

    def status(run: str, impl: str) -> Status:
        count = counts.get((run, impl), {})
        judged, failed = count.get("judged", 0), count.get("failed", 0)
        thin = {layer: cases for (label, layer), cases in thin_of[run].items() if label == impl}
        if failed:
            state = FAIL
        elif run in contents.unfinished and (count or impl):
            state = UNFINISHED
        elif judged:
            state = THIN if thin else PASS
        else:
            state = UNTESTED
        own = reasons.reason[(reasons.run == run) & (reasons.impl == impl)]
        is_unjudged = state == UNTESTED and impl
        return Status(
            *(impl, state, judged, failed, count.get("permitted", 0), list(own.unique())),
            thin_layers=thin if judged else {},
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
        found.append(RunStatus(name, _group(contents, name), about, status(name, ""), impls, speed))
    groups = [run.group for run in found]

    def order(run: RunStatus) -> tuple[object, ...]:
        kind = contents.runs[run.name].setup.device.kind
        has_rivals = contents.hardware[run.name] in contents.driver_rankings
        place = kind != "gpu", kind != "cpu", not has_rivals, groups.index(run.group)
        is_timed = run.speed.why_unranked != NOT_TIMED
        return *place, run.speed.rank or math.inf, not is_timed, run.driver.state != FAIL

    return sorted(found, key=order)


def _group(contents: Contents, run: str) -> str:
    if (hardware := contents.hardware[run]) in contents.driver_rankings:
        return f"Drivers on {hardware}"
    kind = contents.runs[run].setup.device.kind
    noun = KINDS.get(kind, "device")
    if contents.is_single:
        return noun
    has_group = contents.main.run.map(contents.hardware).isin(contents.driver_rankings)
    is_rest = (contents.main.kind[has_group] == kind).any()
    return f"Other {noun.removeprefix('other ')}s" if is_rest else f"{noun}s"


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
            for impl in (each.impl for each in run.impls if each.state == state):
                worst, names = found.setdefault(impl, (state, []))
                if worst == state:
                    names.append(run.name)
    return found


def fastest(contents: Contents) -> list[Fastest]:
    """Of each kind of device and each hardware's drivers, or of one run's implementations."""
    if contents.is_single:
        rankings = (ranking for ranking in contents.rankings.values() if len(ranking.overall) > 1)
        return [_fastest("implementation", r, r.overall.impl) for r in rankings]
    found = []
    for kind, ranking in contents.device_rankings.items():
        # Each hardware has the time of its fastest driver. Which that is, is said apart.
        overall = ranking.overall.sort_values(["rank", "time_s"], kind="stable")
        overall = overall[~overall.run.map(contents.hardware).duplicated()]
        hardware = overall.run.map(contents.hardware)
        has_rivals = hardware.isin(contents.driver_rankings)
        names = hardware.where(has_rivals, overall.run.map(contents.with_hardware))
        found.append(_fastest(KINDS[kind], replace(ranking, overall=overall), names))
    for name, ranking in contents.driver_rankings.items():
        found.append(_fastest(f"driver on {name}", ranking, ranking.overall.run))
    return found


def _fastest(among: str, ranking: Ranking, names: "pd.Series[str]") -> Fastest:
    overall = ranking.overall.assign(name=names.map(lambda name: shortened(name, 90)))
    ranked: list[Any] = list(rows_of(overall[overall.why_unranked == ""]))
    if not ranked:
        return Fastest(among, "", f"None has a rank: {', '.join(overall.why_unranked.unique())}.")
    firsts = [row for row in ranked if row.rank == ranked[0].rank]
    others = sorted(ranked[len(firsts) :], key=lambda row: row.time_s)
    least_s, name, remarks = min(row.time_s for row in firsts), firsts[0].name, []
    if len(ranked) == 1:
        remarks.append("It is the only one with a rank.")
    if len(firsts) > 1:
        name = f"a tie of {'; '.join(row.name for row in firsts)}"
        spread = times(max(row.time_s for row in firsts) / least_s)
        remarks.append(f"Their times span {spread}, but are too noisy to order them.")
    if others:
        remarks.append(f"{others[0].name} takes {times(others[0].time_s / least_s)} as long.")
    shared, timed = len(ranking.overall_layers), ranking.by_layer.layer.nunique()
    if len(ranked) > 1 and ranking.nodes:
        remarks.append(
            f"That is by the sum of the {counted(ranking.nodes, 'node')} that they share."
        )
    elif len(ranked) > 1 and shared < timed:
        remarks.append(f"They share {shared} of the {timed} layers.")
    if apart := list(overall["name"][overall.why_unranked == OTHER_CASES]):
        remarks.append(f"Not ranked, for lack of shared cases: {'; '.join(apart)}.")
    return Fastest(among, name, " ".join(remarks))


def _speeds(contents: Contents) -> dict[str, Speed]:
    if not contents.rankings:
        return {}
    largest = rates.sweeps(contents.main)
    largest = largest.assign(heading=[_group(contents, run) for run in largest.run])
    largest = on_one_clock(largest[largest.is_largest & ~largest.layer_fails], "heading")
    medians = largest[largest.has_share].groupby("run")[["gb_per_s", "share"]].median()
    found = {
        row.run: Speed(row.impl, why_unranked=_ALONE, gb_per_s=row.gb_per_s, share=row.share)
        for row in rows_of(implementations(contents.main).join(medians, on="run"))
    }
    rankings = [*(contents.rankings if contents.is_single else contents.driver_rankings).values()]
    # A GPU's run is named after its hardware, so different GPUs may be ranked beside those names.
    gpus = contents.kind_rankings.get("gpu")
    if gpus and len(gpus.overall) > 1 and gpus.overall.run.map(contents.hardware).is_unique:
        rankings.append(gpus)
    for ranking in rankings:
        overall = ranking.overall.merge(implementations(contents.main))
        ranks = overall["rank"].fillna(0) * (overall["rank"].count() > 1)
        least_s = overall.time_s.min() if (ranks > 1).any() else math.nan
        for row, rank in zip(rows_of(overall), ranks, strict=True):
            found[row.run] = replace(
                found[row.run],
                rank=int(rank),
                is_tied=bool((ranks == rank).sum() > 1),
                time_ratio=row.time_s / least_s,
                why_unranked=row.why_unranked,
            )
    return found
