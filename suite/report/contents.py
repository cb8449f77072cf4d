"""The tables that the files, the page and the terminal share, each made once."""

from collections.abc import Sequence
from functools import cached_property

import pandas as pd

from suite.report import rates
from suite.report.columns import UNFINISHED
from suite.report.faults import faults_of
from suite.report.names import by_name, hardware_names
from suite.report.nodes import nodes_of
from suite.report.peers import ratios_of
from suite.report.ranks import DRIVER_FAILS, Ranking, ranking_of
from suite.report.results import RUN_IMPL, results_of
from suite.report.text import shortened
from suite.runs.evidence import why_unfinished
from suite.runs.folder import Run

KINDS = {"gpu": "GPU", "cpu": "CPU", "other": "other device"}


class Contents:
    def __init__(self, runs: Sequence[Run]) -> None:
        self.runs = by_name(runs)
        self.hardware = hardware_names(self.runs)
        self.is_single = len(runs) == 1
        self.results = results = results_of(self.runs)
        self.has_times = bool(results.median_s.notna().any())
        self.main = main = rates.of_main_impl(results)
        # One run sets its implementations side by side. Several set their devices side by side.
        self.compared, self.compared_by = (results, "impl") if self.is_single else (main, "run")
        self.failures = faults_of(results, RUN_IMPL)
        self.nodes = nodes_of(self.runs, results)
        self.unfinished: dict[str, str] = {}  # what each unfinished run lacks
        self.timing_warnings: dict[str, list[str]] = {}
        for name, run in self.runs.items():
            if why := why_unfinished(run):
                self.unfinished[name] = shortened(why, 1000)
            self.timing_warnings[name] = rates.timing_warnings(run, results[results.run == name])

        # `rankings` has one of all devices, and one of all implementations if any run has several.
        groups = {"devices": main} if main.run.nunique() > 1 else {}
        if not groups or len(rates.layer_benchmarks(main)) < len(rates.layer_benchmarks(results)):
            groups["implementations"] = results
        self.rankings = self._ranked(groups)
        # Runs are also ranked within each kind of device, and on each hardware that has several.
        kinds = () if self.is_single else KINDS
        self.kind_rankings = self._ranked({kind: main[main.kind == kind] for kind in kinds})
        by_hardware = main.groupby(main.run.map(self.hardware), sort=False)
        groups = {str(hardware): rows for hardware, rows in by_hardware if rows.run.nunique() > 1}
        self.driver_rankings = self._ranked(groups)

    @cached_property
    def ratios(self) -> pd.DataFrame:
        return ratios_of(self.results)

    def spans_hardware(self, ranking: Ranking) -> bool:
        return ranking.overall.run.map(self.hardware).nunique() > 1

    def with_hardware(self, run: str) -> str:
        """A run's name with its hardware, so that a driver is not credited with a faster chip."""
        hardware = self.hardware[run]
        return run if run.startswith(hardware) else f"{hardware} with {run}"

    def _ranked(self, groups: dict[str, pd.DataFrame]) -> dict[str, Ranking]:
        """A ranking of each group of results in which anything was timed."""
        barred = dict.fromkeys(self.unfinished, UNFINISHED)
        # A failing driver loses its rank among runs. Within one run, all share that driver.
        if not self.is_single:
            failing = self.results.run[self.results.is_driver & self.results.fails]
            barred |= dict.fromkeys(failing, DRIVER_FAILS)
        found = {name: ranking_of(rows, barred) for name, rows in groups.items()}
        return {name: ranking for name, ranking in found.items() if ranking}
