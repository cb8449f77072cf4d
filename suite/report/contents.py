"""The tables that the files, the page and the terminal share, each made once."""

from collections.abc import Sequence
from functools import cached_property

import pandas as pd

from suite.report import faults, kernels, names, nodes, peers, ranks, rates
from suite.report.columns import UNFINISHED
from suite.report.results import results_of
from suite.report.text import shortened
from suite.runs.evidence import why_unfinished
from suite.runs.folder import Run

KINDS = {"gpu": "GPU", "cpu": "CPU", "other": "other device"}  # kinds of device, with their nouns


class Contents:
    def __init__(self, runs: Sequence[Run]) -> None:
        self.runs = names.by_name(runs)
        self.hardware = names.hardware_names(self.runs)
        self.is_single = len(runs) == 1
        self.results = results = results_of(self.runs)
        self.has_times = bool(results.median_s.notna().any())
        self.main = main = rates.of_main_impl(results)  # rows of each run's main implementation
        # Charts compare the implementations of a single run, or else the runs' main ones.
        self.compared, self.compared_by = (results, "impl") if self.is_single else (main, "run")
        self.failures = faults.faults_of(results, by=["run", "impl"])
        self.nodes = nodes.nodes_of(self.runs, results)
        self.kernels = kernels.kernels_of(self.runs, results)
        self.coverages = kernels.coverages(self.kernels, results)
        self.unfinished: dict[str, str] = {}  # what each unfinished run lacks
        self.timing_warnings: dict[str, list[str]] = {}
        for name, run in self.runs.items():
            if why := why_unfinished(run):
                self.unfinished[name] = shortened(why, 1000)
            self.timing_warnings[name] = rates.timing_warnings(run, results[results.run == name])

        has_other_impls = len(rates.layer_benchmarks(results)) > len(rates.layer_benchmarks(main))
        if main.run.nunique() <= 1:  # unlike `is_single`, this skips runs without a benchmark
            self.rankings = self._ranked({"implementations": results})
        elif has_other_impls:  # implementations beside the main ones were benchmarked
            self.rankings = self._ranked({"devices": main, "implementations": results})
        else:
            self.rankings = self._ranked({"devices": main})
        # Runs are also ranked within each kind of device, and among the drivers of one hardware.
        device_kinds = () if self.is_single else KINDS
        self.kind_rankings = self._ranked({kind: main[main.kind == kind] for kind in device_kinds})
        by_hardware = main.groupby(main.run.map(self.hardware), sort=False)
        drivers = {str(hardware): rows for hardware, rows in by_hardware if rows.run.nunique() > 1}
        self.driver_rankings = self._ranked(drivers)  # by hardware that has several runs

    @cached_property
    def ratios(self) -> pd.DataFrame:
        return peers.ratios_of(self.results)

    def spans_hardware(self, ranking: ranks.Ranking) -> bool:
        return ranking.overall.run.map(self.hardware).nunique() > 1

    def name_with_hardware(self, run: str) -> str:
        """A run's name with its hardware, so that a driver is not credited with a faster chip."""
        hardware = self.hardware[run]
        return run if run.startswith(hardware) else f"{hardware} with {run}"

    def _ranked(self, groups: dict[str, pd.DataFrame]) -> dict[str, ranks.Ranking]:
        barred = dict.fromkeys(self.unfinished, UNFINISHED)
        # A failing driver loses its rank among runs. Within one run, all share that driver.
        if not self.is_single:
            failing = self.results.run[self.results.is_driver & self.results.fails]
            barred |= dict.fromkeys(failing, ranks.DRIVER_FAILS)
        rankings = {name: ranks.ranking_of(rows, barred) for name, rows in groups.items()}
        return {name: ranking for name, ranking in rankings.items() if ranking}
