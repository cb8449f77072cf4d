"""Everything that leans on pytest-benchmark's private names.

Under xdist it switches itself off. So workers switch it on again, and the controller rebuilds
its results from the records.
"""

import argparse
import shutil
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import pytest

from suite.report.figures import benchmark_of
from suite.runs.folder import Run

FILE_NAME = "benchmark.json"


def make_path_optional(parser: pytest.Parser, plugins: pytest.PytestPluginManager) -> None:
    if not plugins.has_plugin("benchmark"):
        plugins.import_plugin("benchmark", consider_entry_points=True)
    action: argparse.Action = parser.optparser._option_string_actions["--benchmark-json"]
    action.nargs = "?"


def require_file_path(config: pytest.Config) -> None:
    path = config.option.benchmark_json
    if path and path.is_dir():
        raise pytest.UsageError(f"--benchmark-json {path} is a folder. Put the test path first")


def enable_timing(config: pytest.Config) -> None:
    session = _session(config)
    session.disabled = session.xdist_warning = False
    if hasattr(config, "workerinput"):
        session.json = session.save = session.autosave = None


def restore_results(config: pytest.Config, run: Run) -> None:
    """pytest-benchmark then saves and compares them as if it had measured them here."""
    from pytest_benchmark.stats import Metadata

    session = _session(config)
    session.benchmarks[:] = []
    for measured in benchmark_of(run).timed:
        record, timing = measured.record, measured.timing
        name = f"{record.case}@{record.impl}"
        fixture = SimpleNamespace(
            name=name,
            fullname=name,
            param=name,
            group=record.case,
            params={"case": record.case, "layer": record.layer, "impl": record.impl},
            extra_info={
                "verdict": record.verdict.value,
                "clock": timing.clock,
                "bytes": timing.bytes,
                "gb_per_s": timing.gb_per_s,
                "fraction_of_peak": measured.fraction_of_peak,
                "group": record.group,
                "form": timing.form,
                "stand_in": measured.is_stand_in,
            },
            cprofile_stats=None,
            has_error=False,
        )
        result = Metadata(fixture, 1, {"timer": timing.clock})
        for sample in timing.samples_s:
            result.update(sample)
        session.benchmarks.append(result)
    session.json = run.folder / FILE_NAME if session.benchmarks else None
    session.logger.level = session.logger.QUIET


def finish(config: pytest.Config) -> None:
    """After pytest-benchmark has saved."""
    session, wanted = _session(config), config.option.benchmark_json
    if wanted and session.json and wanted.resolve() != session.json.resolve():
        Path(wanted).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(session.json, wanted)
    if not (session.compare or session.histogram or config.option.verbose > 0):
        session.groups = None  # a table for each case would bury the summary


def _session(config: pytest.Config) -> Any:
    return config._benchmarksession  # type: ignore[attr-defined]
