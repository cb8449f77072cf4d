"""Which drivers and implementations are right and which are fastest: what a report says first.

A pass is THIN if it rests on few cases. Tests of the driver itself (`is_driver`) get the label "".
"""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd

from suite.report import names, nodes, rates
from suite.report.columns import PASSING, UNFINISHED, WORST_FIRST, WRONG
from suite.report.contents import KINDS, Contents
from suite.report.ranks import NOT_TIMED, OTHER_CASES, Ranking
from suite.report.results import RUN_IMPL, implementations, on_one_clock, rows_of
from suite.report.text import counted, shortened, times
from suite.runs.evidence import thin_evidence, thin_layers, unjudged_files
from suite.runs.record import PROBE_LAYER, VALIDATION, Verdict

PASS, THIN, FAIL, UNTESTED = "pass", "thin", "fail", "untested"
DRIVERS_ON = "Drivers on"  # starts the heading of hardware that was run with several drivers
NO_RIVAL = "no rival on this hardware"
_MOST_REASONS = 8


class Tally(Counter[str]):  # the number of results in each state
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
class Speed:
    """How a run's main implementation does against the others under its heading."""

    text: str = NOT_TIMED  # such as "tied for fastest"
    impl: str = ""
    gb_per_s: float = math.nan  # the median over the layers' largest cases
    share: float = math.nan  # of the peak, likewise
    rank: int = 0  # 0 without rivals
    time_ratio: float = math.nan  # its time over the fastest rival's; NaN if all are tied


@dataclass(frozen=True)
class Fastest:
    among: str  # such as "GPU" or "driver on AMD EPYC"
    name: str
    remark: str


@dataclass(frozen=True)
class RunStatus:
    name: str
    heading: str  # such as "GPUs". Speeds are ranked only under one heading
    platform: tuple[str, str]  # the hardware and the driver, which several runs may share
    about: str  # the device or the driver, whichever the name leaves out
    driver: ImplStatus
    impls: list[ImplStatus]
    speed: Speed


def tally(results: pd.DataFrame, by: list[str]) -> dict[Any, Tally]:
    return {key: Tally(states.tolist()) for key, states in results.groupby(by).state}


def statuses(contents: Contents) -> list[RunStatus]:
    """The GPUs come first. Under one heading the fastest lead, then the drivers that fail."""
    results = contents.results
    # A driver is judged by its probes, and by failed peak tests. Its rows get the `impl` "" below.
    is_peak = results.is_driver & (results.layer != PROBE_LAYER)
    results = results[~is_peak | results.fails]
    results = results.assign(impl=results.impl.mask(results.is_driver, ""))
    tallies, speeds = tally(results, RUN_IMPL), speeds_of(contents)
    all_impls, reasons = implementations(results[~results.is_driver]), defaultdict(list)
    for row in rows_of(contents.failures):
        reasons[row.run, "" if row.is_driver else row.impl].append(row.reason)
    thin_by_run = {name: thin_layers(run) for name, run in contents.runs.items()}  # counts of cases

    def status(run: str, impl: str) -> ImplStatus:
        state_counts = tallies.get((run, impl), Tally())
        judged = counted(state_counts.judged, "case" if impl else "probe")
        thin = {layer: cases for (label, layer), cases in thin_by_run[run].items() if label == impl}
        thin = thin if state_counts.judged else {}  # if nothing was judged, it counts as untested
        warnings = [thin_evidence(shortened(impl, 60), layer, thin[layer]) for layer in thin]
        is_unprobed_driver = impl == "" and len(state_counts) == 0
        if state_counts.failed:
            state, text = FAIL, f"fails {state_counts.failed:,} of {judged}"
        elif run in contents.unfinished and not is_unprobed_driver:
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
        shares = nodes.judged_shares(contents.nodes, run, impl) if impl else []
        return ImplStatus(impl, state, text, state_counts, causes, list(thin), warnings, shares)

    run_statuses = []
    for name, run in contents.runs.items():
        words = contents.hardware[name], names.driver_name(run.setup.device)
        about = ", ".join(word for word in words if word not in name)
        labels = dict.fromkeys([*all_impls.impl[all_impls.run == name], *unjudged_files(run)])
        impls = [status(name, impl) for impl in labels]
        heading, speed = heading_of(contents, name), speeds.get(name, Speed())
        run_statuses.append(RunStatus(name, heading, words, about, status(name, ""), impls, speed))
    headings = [run.heading for run in run_statuses]

    def order(run: RunStatus) -> tuple[object, ...]:
        kind = contents.runs[run.name].setup.device.kind
        return (
            {"gpu": 0, "cpu": 1}.get(kind, 2),
            # Hardware that was run with several drivers comes first.
            0 if contents.hardware[run.name] in contents.driver_rankings else 1,
            headings.index(run.heading),
            run.speed.rank or math.inf,  # a rank of 0 stands for none
            1 if run.speed.text == NOT_TIMED else 0,
            0 if run.driver.state == FAIL else 1,
        )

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
        results = contents.results
        has_only_peaks = results.is_driver.all() and results.is_timed.any()
        return UNTESTED, "Only the peaks were measured" if has_only_peaks else "No case was judged"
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
    statuses = [(run.name, status) for run in runs for status in run.impls]
    worst_first = FAIL, UNFINISHED, THIN, PASS, UNTESTED
    for run, status in sorted(statuses, key=lambda pair: worst_first.index(pair[1].state)):
        runs_by_impl[status.impl].setdefault(status.state, []).append(run)
    return runs_by_impl


def profile_of(results: pd.DataFrame) -> pd.DataFrame:
    """For each run and topic, the probe with the worst verdict."""
    probes = results[(results.layer == PROBE_LAYER) & (results.verdict != UNFINISHED)]
    # A probe's id is builtins-TOPIC-…. The added dash gives an id without a topic an empty one.
    probes = probes.assign(topic=probes.case.map(lambda case: f"{case}-".split("-")[1]))
    place_from_worst = probes.verdict.map(WORST_FIRST.index)
    return probes.loc[place_from_worst.groupby([probes.run, probes.topic], sort=False).idxmin()]


def heading_of(contents: Contents, run: str) -> str:
    """The part of the overview in which a run is listed and ranked."""
    if (hardware := contents.hardware[run]) in contents.driver_rankings:
        return f"{DRIVERS_ON} {hardware}"
    kind = contents.runs[run].setup.device.kind
    noun = KINDS.get(kind, "device")
    if contents.is_single:
        return noun
    # "Other CPUs", if a "Drivers on" heading has some CPUs. "other device" gets no second "other".
    hardware_of_kind = contents.main.run[contents.main.kind == kind].map(contents.hardware)
    is_kind_listed = hardware_of_kind.isin(contents.driver_rankings).any()
    return f"Other {noun.removeprefix('other ')}s" if is_kind_listed else f"{noun}s"


def fastest(contents: Contents) -> list[Fastest]:
    """A winner for each kind of device and each hardware, or among one run's implementations."""
    if contents.is_single:
        ranking = contents.rankings.get("implementations")
        if ranking is None or len(ranking.overall) == 1:
            return []
        return [_fastest("implementation", ranking, list(ranking.overall.impl))]
    winners = []
    for kind, ranking in contents.kind_rankings.items():
        if len(ranking.overall) > 1 and not contents.spans_hardware(ranking):
            continue  # several runs on one hardware: the next loop ranks those drivers
        # Each hardware is represented by its fastest run.
        overall = ranking.overall.sort_values(["rank", "time_s"], kind="stable")
        overall["hardware"] = overall.run.map(contents.hardware)
        overall = overall.drop_duplicates("hardware")
        has_several_drivers = overall.hardware.isin(list(contents.driver_rankings))
        row_names = overall.run.map(contents.name_with_hardware)
        row_names[has_several_drivers] = overall.hardware  # the next loop names its best driver
        winners.append(_fastest(KINDS[kind], replace(ranking, overall=overall), list(row_names)))
    for name, ranking in contents.driver_rankings.items():
        winners.append(_fastest(f"driver on {name}", ranking, list(ranking.overall.run)))
    return winners


def _fastest(among: str, ranking: Ranking, row_names: list[str]) -> Fastest:
    overall = ranking.overall.assign(name=[shortened(name, 90) for name in row_names])
    ranked = list(rows_of(overall[overall.why_unranked == ""]))
    if not ranked:
        reasons = ", ".join(overall.why_unranked.unique())
        return Fastest(among, "none", f"None has a rank: {reasons}.")
    winners = [row for row in ranked if row.rank == ranked[0].rank]
    others = sorted(ranked[len(winners) :], key=lambda row: row.time_s)  # the winners come first
    least_s, name, remarks = min(row.time_s for row in winners), winners[0].name, []
    if len(ranked) == 1:
        remarks.append("It is the only one with a rank.")
    if len(winners) > 1:
        name = f"a tie of {'; '.join(row.name for row in winners)}"
        spread = times(max(row.time_s for row in winners) / least_s)
        remarks.append(f"Their times span {spread}, but are too noisy to order them.")
    if others:
        remarks.append(f"{others[0].name} takes {times(others[0].time_s / least_s)} as long.")
    shared, timed = len(ranking.overall_layers), ranking.by_layer.layer.nunique()
    if len(ranked) > 1 and ranking.nodes:
        node_count = counted(ranking.nodes, "node")
        remarks.append(f"That is by the sum of the {node_count} that they share.")
    elif len(ranked) > 1 and shared < timed:
        remarks.append(f"They share {shared} of the {timed} layers.")
    if on_other_cases := list(overall["name"][overall.why_unranked == OTHER_CASES]):
        remarks.append(f"Not ranked, for lack of shared cases: {'; '.join(on_other_cases)}.")
    return Fastest(among, name, " ".join(remarks))


def speeds_of(contents: Contents) -> dict[str, Speed]:
    """Each run starts as NO_RIVAL. A ranking that includes it replaces that text."""
    if not contents.rankings:
        return {}
    cases = rates.sweeps(contents.main)  # each layer's series of sizes
    cases["heading"] = cases.run.map({run: heading_of(contents, run) for run in contents.runs})
    largest_cases = on_one_clock(cases[cases.is_largest & ~cases.layer_fails], by="heading")
    medians = largest_cases[largest_cases.has_share].groupby("run")[["gb_per_s", "share"]].median()
    speeds = {}
    for row in rows_of(implementations(contents.main).join(medians, on="run")):
        speeds[row.run] = Speed(NO_RIVAL, row.impl, row.gb_per_s, row.share)
    rankings = [*(contents.rankings if contents.is_single else contents.driver_rankings).values()]
    # Runs on different hardware are ranked only if they are GPUs, and no GPU was run twice.
    gpus = contents.kind_rankings.get("gpu")
    if gpus and len(gpus.overall) > 1 and gpus.overall.run.map(contents.hardware).is_unique:
        rankings.append(gpus)
    for ranking in rankings:
        overall = ranking.overall.merge(implementations(contents.main))
        ranks = overall["rank"].fillna(0)  # 0 stands for no rank
        if (ranks > 0).sum() == 1:
            ranks[:] = 0  # a single ranked run has beaten nobody
        all_are_tied = (ranks <= 1).all()
        fastest_s = math.nan if all_are_tied else overall.time_s.min()  # NaN hides the ratios
        for row, rank in zip(rows_of(overall), ranks, strict=True):
            is_tied, time_ratio = (ranks == rank).sum() > 1, row.time_s / fastest_s
            if rank == 1:
                text = "tied for fastest" if is_tied else "fastest"
            elif rank > 1:
                text = f"{times(time_ratio)} as long{', tied' if is_tied else ''}"
            elif why := row.why_unranked:
                text = why if why == NOT_TIMED else f"no rank: {why}"
            else:
                text = "no rival with a rank"
            speeds[row.run] = replace(
                speeds[row.run], text=text, rank=int(rank), time_ratio=time_ratio
            )
    return speeds
