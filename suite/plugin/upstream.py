"""Everything that leans on private names of pytest, xdist and pytest-benchmark.

Under xdist, pytest-benchmark switches itself off. So workers switch it on again, and the
controller rebuilds its results from the records.
"""

import argparse
import importlib.util
import shutil
import subprocess
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import pytest

from suite.runs.folder import Run

BENCHMARK_FILE = "benchmark.json"


def make_path_optional(parser: pytest.Parser, plugins: pytest.PytestPluginManager) -> None:
    if not plugins.has_plugin("benchmark"):
        plugins.import_plugin("benchmark", consider_entry_points=True)
    action: argparse.Action = parser.optparser._option_string_actions["--benchmark-json"]
    action.nargs = "?"


def require_file_path(config: pytest.Config) -> None:
    path = config.option.benchmark_json
    if path and path.is_dir():
        raise pytest.UsageError(f"--benchmark-json {path} is a folder. Put the test path first")


def require_histogram_packages(config: pytest.Config) -> None:
    absent = [name for name in ("pygal", "pygaljs") if not importlib.util.find_spec(name)]
    if config.option.benchmark_histogram and absent:
        raise pytest.UsageError(
            f"--benchmark-histogram needs {absent[0]}: pip install 'pytest-benchmark[histogram]'"
        )


def enable_timing(config: pytest.Config) -> None:
    session = _session(config)
    session.disabled = session.xdist_warning = False
    if hasattr(config, "workerinput"):
        session.json = session.save = session.autosave = None


def restore_results(config: pytest.Config, run: Run) -> None:
    """pytest-benchmark then saves and compares them as if it had measured them here."""
    from pytest_benchmark.stats import Metadata

    from suite.report.tables import benchmark_entries  # loads pandas, which workers must not

    session = _session(config)
    session.benchmarks[:] = []
    for params, extra_info, samples in benchmark_entries(run):
        name = f"{params['case']}@{params['impl']}"
        fixture = SimpleNamespace(
            name=name,
            fullname=name,
            param=name,
            group=params["case"],
            params=params,
            extra_info=extra_info,
            cprofile_stats=None,
            has_error=False,
        )
        result = Metadata(fixture, 1, {"timer": extra_info["clock"]})
        for sample in samples:
            result.update(sample)
        session.benchmarks.append(result)
    session.json = run.folder / BENCHMARK_FILE if session.benchmarks else None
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


def silence_xdist(config: pytest.Config) -> None:
    """Its lines about workers that come and go would break up a progress bar."""
    config.pluginmanager.unregister(name="terminaldistreporter")
    if distribution := config.pluginmanager.getplugin("dsession"):
        vars(distribution)["terminal"] = None


def stop_session(session: pytest.Session, reason: str) -> None:
    session.shouldstop = reason
    distribution: Any = session.config.pluginmanager.getplugin("dsession")
    if distribution:
        distribution.shouldstop, distribution._max_worker_restart = reason, 0


def restore_order(scheduler: Any) -> None:
    """xdist puts a dead worker's share last, where it would run after the later rounds."""
    scheduler.pending.sort()


def process_of(node: Any) -> "subprocess.Popen[bytes] | None":
    process: subprocess.Popen[bytes] | None = getattr(node.gateway._io, "popen", None)
    return process
