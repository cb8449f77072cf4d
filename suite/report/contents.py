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
from suite.report.results import results_of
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
        self.main = main = rates.of_main_impl(results)  # of each run's main implementation
        # Charts compare the implementations of a single run, or else the runs' main ones.
        self.compared, self.compared_by = (results, "impl") if self.is_single else (main, "run")
        self.failures = faults_of(results, by=["run", "impl"])
        self.nodes = nodes_of(self.runs, results)
        self.unfinished: dict[str, str] = {}  # what each unfinished run lacks
        self.timing_warnings: dict[str, list[str]] = {}
        for name, run in self.runs.items():
            if why := why_unfinished(run):
                self.unfinished[name] = shortened(why, 1000)
            self.timing_warnings[name] = rates.timing_warnings(run, results[results.run == name])

        main_rows, all_rows = rates.layer_benchmarks(main), rates.layer_benchmarks(results)
        some_run_has_several_impls = len(main_rows) < len(all_rows)
        groups = {"devices": main} if main.run.nunique() > 1 else {}  # each group gets a ranking
        if "devices" not in groups or some_run_has_several_impls:
            groups["implementations"] = results
        self.rankings = self._ranked(groups)
        # Runs are also ranked within each kind of device, and among the drivers of one hardware.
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

    def name_with_hardware(self, run: str) -> str:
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
        rankings = {name: ranking_of(rows, barred) for name, rows in groups.items()}
        return {name: ranking for name, ranking in rankings.items() if ranking}
