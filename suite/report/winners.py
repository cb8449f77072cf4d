"""Which device, driver or implementation is fastest under each heading, such as "GPUs"."""

import math
from dataclasses import dataclass, replace

from suite.report import rates
from suite.report.contents import KINDS, Contents
from suite.report.ranks import NOT_TIMED, OTHER_CASES, Ranking
from suite.report.results import implementations, on_one_clock, rows_of
from suite.report.text import counted, rate, shortened, times


@dataclass(frozen=True)
class Speed:
    """How a run's main implementation does against the others under its heading."""

    text: str = NOT_TIMED  # such as "tied for fastest"
    rates: str = ""  # the median rate and share of the peak, over the layers' largest cases
    rank: int = 0  # 0 without rivals
    time_ratio: float = math.nan  # its time over the fastest rival's; NaN if all are tied


@dataclass(frozen=True)
class Fastest:
    among: str  # such as "GPU" or "driver on AMD EPYC"
    name: str
    remark: str


def heading_of(contents: Contents, run: str) -> str:
    """The part of the overview in which a run is listed and ranked."""
    if (hardware := contents.hardware[run]) in contents.driver_rankings:
        return f"Drivers on {hardware}"
    kind = contents.runs[run].setup.device.kind
    noun = KINDS.get(kind, "device")
    if contents.is_single:
        return noun
    # "Other CPUs", if some CPUs are listed under a "Drivers on" heading already.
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
            continue  # all ran on one hardware, whose drivers the next loop ranks
        # Each hardware is represented by its fastest run.
        overall = ranking.overall.sort_values(["rank", "time_s"], kind="stable")
        overall = overall[~overall.run.map(contents.hardware).duplicated()]
        hardware = overall.run.map(contents.hardware)
        has_several_drivers = hardware.isin(contents.driver_rankings)  # then no driver is named
        names = overall.run.map(contents.name_with_hardware).mask(has_several_drivers, hardware)
        winners.append(_fastest(KINDS[kind], replace(ranking, overall=overall), list(names)))
    for name, ranking in contents.driver_rankings.items():
        winners.append(_fastest(f"driver on {name}", ranking, list(ranking.overall.run)))
    return winners


def _fastest(among: str, ranking: Ranking, names: list[str]) -> Fastest:
    """`names` has what to call each row of `ranking.overall`."""
    overall = ranking.overall.assign(name=[shortened(name, 90) for name in names])
    ranked = list(rows_of(overall[overall.why_unranked == ""]))
    if not ranked:
        reasons = ", ".join(overall.why_unranked.unique())
        return Fastest(among, "none", f"None has a rank: {reasons}.")
    winners = [row for row in ranked if row.rank == ranked[0].rank]
    others = sorted(ranked[len(winners) :], key=lambda row: row.time_s)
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
        nodes = counted(ranking.nodes, "node")
        remarks.append(f"That is by the sum of the {nodes} that they share.")
    elif len(ranked) > 1 and shared < timed:
        remarks.append(f"They share {shared} of the {timed} layers.")
    if on_other_cases := list(overall["name"][overall.why_unranked == OTHER_CASES]):
        remarks.append(f"Not ranked, for lack of shared cases: {'; '.join(on_other_cases)}.")
    return Fastest(among, name, " ".join(remarks))


def speeds_of(contents: Contents) -> dict[str, Speed]:
    """The rank and rates of each timed run, by the run's name."""
    if not contents.rankings:
        return {}
    cases = rates.sweeps(contents.main)  # each layer's series of sizes
    cases["heading"] = cases.run.map({run: heading_of(contents, run) for run in contents.runs})
    largest_cases = on_one_clock(cases[cases.is_largest & ~cases.layer_fails], by="heading")
    medians = largest_cases[largest_cases.has_share].groupby("run")[["gb_per_s", "share"]].median()
    speeds = {}
    for row in rows_of(implementations(contents.main).join(medians, on="run")):
        text = f"{shortened(row.impl, 20)}: {rate(row.gb_per_s)} GB/s, {row.share:.2f} of peak"
        speeds[row.run] = Speed("alone on its hardware", "" if math.isnan(row.share) else text)
    rankings = [*(contents.rankings if contents.is_single else contents.driver_rankings).values()]
    # Different GPUs are ranked too: their runs bear the hardware's name, so no driver gets credit.
    gpus = contents.kind_rankings.get("gpu")
    if gpus and len(gpus.overall) > 1 and gpus.overall.run.map(contents.hardware).is_unique:
        rankings.append(gpus)
    for ranking in rankings:
        overall = ranking.overall.merge(implementations(contents.main))
        ranks = overall["rank"].fillna(0)  # 0 stands for no rank
        if (ranks > 0).sum() == 1:
            ranks[:] = 0  # a single ranked run has beaten nobody
        least_s = overall.time_s.min() if (ranks > 1).any() else math.nan  # a tie gets no ratios
        for row, rank in zip(rows_of(overall), ranks, strict=True):
            is_tied, time_ratio = (ranks == rank).sum() > 1, row.time_s / least_s
            text = row.why_unranked
            if rank == 1:
                text = "tied for fastest" if is_tied else "fastest"
            elif rank:
                text = f"{times(time_ratio)} as long{', tied' if is_tied else ''}"
            elif text not in ("", NOT_TIMED):
                text = f"no rank: {text}"
            speeds[row.run] = Speed(text, speeds[row.run].rates, int(rank), time_ratio)
    return speeds
