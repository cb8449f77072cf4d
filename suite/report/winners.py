"""Which device, driver or implementation is fastest, in words."""

import math
from dataclasses import dataclass, replace

from suite.report import rates
from suite.report.contents import KINDS, Contents
from suite.report.ranks import NOT_TIMED, OTHER_CASES, Ranking
from suite.report.results import implementations, on_one_clock, rows_of
from suite.report.text import counted, rate, shortened, times

_ALONE = "alone on its hardware"


@dataclass(frozen=True)
class Speed:
    """How a run's main implementation does against the others under its heading."""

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
    results = contents.main
    has_driver_heading = results.run.map(contents.hardware).isin(contents.driver_rankings)
    is_kind_listed = (results.kind[has_driver_heading] == kind).any()
    return f"Other {noun.removeprefix('other ')}s" if is_kind_listed else f"{noun}s"


def fastest(contents: Contents) -> list[Fastest]:
    """A winner for each kind of device and each hardware, or among one run's implementations."""
    if contents.is_single:
        rankings = (ranking for ranking in contents.rankings.values() if len(ranking.overall) > 1)
        return [
            _fastest("implementation", ranking, list(ranking.overall.impl)) for ranking in rankings
        ]
    found = []
    for kind, ranking in contents.device_rankings.items():
        # Each hardware competes with its fastest driver, which the next loop names.
        overall = ranking.overall.sort_values(["rank", "time_s"], kind="stable")
        overall = overall[~overall.run.map(contents.hardware).duplicated()]
        hardware = overall.run.map(contents.hardware)
        has_several_drivers = hardware.isin(contents.driver_rankings)
        names = hardware.where(has_several_drivers, overall.run.map(contents.with_hardware))
        found.append(_fastest(KINDS[kind], replace(ranking, overall=overall), list(names)))
    for name, ranking in contents.driver_rankings.items():
        found.append(_fastest(f"driver on {name}", ranking, list(ranking.overall.run)))
    return found


def _fastest(among: str, ranking: Ranking, names: list[str]) -> Fastest:
    """`names` has what to call each row of `ranking.overall`."""
    overall = ranking.overall.assign(name=[shortened(name, 90) for name in names])
    ranked = list(rows_of(overall[overall.why_unranked == ""]))
    if not ranked:
        return Fastest(among, "", f"None has a rank: {', '.join(overall.why_unranked.unique())}.")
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
        remarks.append(
            f"That is by the sum of the {counted(ranking.nodes, 'node')} that they share."
        )
    elif len(ranked) > 1 and shared < timed:
        remarks.append(f"They share {shared} of the {timed} layers.")
    if on_other_cases := list(overall["name"][overall.why_unranked == OTHER_CASES]):
        remarks.append(f"Not ranked, for lack of shared cases: {'; '.join(on_other_cases)}.")
    return Fastest(among, name, " ".join(remarks))


def speeds_of(contents: Contents) -> dict[str, Speed]:
    """The rank and rates of each timed run, by the run's name."""
    if not contents.rankings:
        return {}
    largest = rates.sweeps(contents.main)
    largest["heading"] = largest.run.map({run: heading_of(contents, run) for run in contents.runs})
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
        ranks = overall["rank"].fillna(0)
        if (ranks > 0).sum() == 1:
            ranks[:] = 0  # it has no rival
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
