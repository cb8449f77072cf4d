"""The tables that the files, the page and the terminal share, each made once."""

from collections import Counter
from collections.abc import Sequence
from functools import cached_property

import pandas as pd

from suite.report import rates
from suite.report.faults import faults_of
from suite.report.models import model_names
from suite.report.names import by_name, hardware_names
from suite.report.nodes import nodes_of
from suite.report.peers import ratios_of
from suite.report.ranks import DRIVER_FAILS, Ranking, ranking_of
from suite.report.results import RUN_IMPL, UNFINISHED, results_of
from suite.report.text import shortened
from suite.runs.evidence import why_unfinished
from suite.runs.folder import Run

KINDS = {"gpu": "GPU", "cpu": "CPU", "other": "other device"}


class Contents:
    def __init__(self, runs: Sequence[Run]) -> None:
        self.runs = by_name(runs)
        self.hardware = hardware_names(self.runs)
        self.is_single = len(runs) == 1
        self.results = results_of(self.runs)
        self.has_times = bool(self.results.median_s.notna().any())
        # One run sets its implementations side by side. Several set their devices side by side.
        self.compared_by = "impl" if self.is_single else "run"

    @property
    def compared(self) -> pd.DataFrame:
        return self.results if self.is_single else self.main

    @cached_property
    def main(self) -> pd.DataFrame:
        """The results of each run's main implementation."""
        return rates.of_main_impl(self.results)

    @cached_property
    def unfinished(self) -> dict[str, str]:
        """For each unfinished run, what it lacks."""
        reasons = {name: why_unfinished(run) for name, run in self.runs.items()}
        return {name: shortened(why, 1000) for name, why in reasons.items() if why}

    @cached_property
    def failures(self) -> pd.DataFrame:
        """An example of each fault, for each run and implementation."""
        return faults_of(self.results, RUN_IMPL)

    @cached_property
    def ratios(self) -> pd.DataFrame:
        return ratios_of(self.results)

    @cached_property
    def nodes(self) -> pd.DataFrame:
        return nodes_of(self.runs, self.results)

    @cached_property
    def nodes_by_case(self) -> Counter[tuple[str, str]]:
        """By model and benchmark case, the number of equal nodes that share the case."""
        counts, models = Counter[tuple[str, str]](), model_names(self.runs)
        for name, run in self.runs.items():
            counts |= Counter((models[name][n.model], n.timed_case) for n in run.setup.nodes)
        return counts

    @cached_property
    def kind_rankings(self) -> dict[str, Ranking]:
        """A ranking of the runs for each kind of device. Empty for a single run."""
        kinds = () if self.is_single else KINDS
        return self._ranked({kind: self.main[self.main.kind == kind] for kind in kinds})

    @cached_property
    def driver_rankings(self) -> dict[str, Ranking]:
        """A ranking of the drivers on each hardware that has several, by the hardware's name."""
        if self.is_single:
            return {}
        groups = self.main.groupby(self.main.run.map(self.hardware), sort=False)
        return self._ranked({str(name): rows for name, rows in groups if rows.run.nunique() > 1})

    @cached_property
    def device_rankings(self) -> dict[str, Ranking]:
        """The `kind_rankings` without those that only repeat a ranking of drivers."""
        return {
            kind: ranking
            for kind, ranking in self.kind_rankings.items()
            if len(ranking.overall) == 1 or self.spans_hardware(ranking)
        }

    def spans_hardware(self, ranking: Ranking) -> bool:
        return ranking.overall.run.map(self.hardware).nunique() > 1

    def with_hardware(self, run: str) -> str:
        """A run's name with its hardware, so that a driver is not credited with a faster chip."""
        hardware = self.hardware[run]
        return run if run.startswith(hardware) else f"{hardware} with {run}"

    @cached_property
    def rankings(self) -> dict[str, Ranking]:
        """The ranking of all devices, and that of all implementations if any run has several."""
        if not self.has_times:
            return {}
        groups = {"devices": self.main} if self.main.run.nunique() > 1 else {}
        has_others = len(rates.layer_benchmarks(self.main)) < len(
            rates.layer_benchmarks(self.results)
        )
        if not groups or has_others:
            groups["implementations"] = self.results
        return self._ranked(groups)

    @cached_property
    def timing_warnings(self) -> dict[str, list[str]]:
        return {
            name: rates.timing_warnings(run, self.results[self.results.run == name])
            for name, run in self.runs.items()
        }

    def _ranked(self, groups: dict[str, pd.DataFrame]) -> dict[str, Ranking]:
        barred = dict.fromkeys(self.unfinished, UNFINISHED)
        # A failing driver loses its rank among runs. Within one run, all share that driver.
        if not self.is_single:
            failing = self.results.run[self.results.is_driver & self.results.fails]
            barred |= dict.fromkeys(failing, DRIVER_FAILS)
        found = {
            name: ranking_of(rows, barred, self.nodes_by_case) for name, rows in groups.items()
        }
        return {name: ranking for name, ranking in found.items() if ranking}
