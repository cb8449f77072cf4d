"""Everything that leans on private names of pytest, xdist, execnet and pytest-benchmark.

pytest-benchmark times nothing here. The controller hands it the samples from the records, and it
computes their statistics, saves them and compares them.
"""

import argparse
import importlib.util
import os
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import pytest
from execnet import gateway_base, gateway_io

from suite.processes.starting import Process, start_python
from suite.runs.folder import Run

BENCHMARK_FILE = "benchmark.json"


def make_path_optional(parser: pytest.Parser, plugins: pytest.PytestPluginManager) -> None:
    """Lets --benchmark-json stand without a path, since the run folder gets that file anyway."""
    if not plugins.has_plugin("benchmark"):
        plugins.import_plugin("benchmark", consider_entry_points=True)
    action: argparse.Action = parser.optparser._option_string_actions["--benchmark-json"]
    action.nargs = "?"


def check_benchmark_options(config: pytest.Config) -> None:
    path = config.option.benchmark_json
    if path and path.is_dir():
        raise pytest.UsageError(f"--benchmark-json {path} is a folder. Put the test path first")
    absent = [name for name in ("pygal", "pygaljs") if not importlib.util.find_spec(name)]
    if config.option.benchmark_histogram and absent:
        raise pytest.UsageError(
            f"--benchmark-histogram needs {absent[0]}: pip install 'pytest-benchmark[histogram]'"
        )


def quieten_plugins(config: pytest.Config) -> None:
    session = _session(config)
    session.disabled = session.xdist_warning = False  # pytest-benchmark sets these under xdist
    if hasattr(config, "workerinput"):  # only the controller saves results
        session.json = session.save = session.autosave = None
    elif config.option.clquant_stage:
        # xdist's lines about workers that come and go would break up the progress bar.
        config.pluginmanager.unregister(name="terminaldistreporter")
        if distribution := config.pluginmanager.getplugin("dsession"):
            vars(distribution)["terminal"] = None


def restore_results(config: pytest.Config, run: Run) -> None:
    """Hands the records' samples to pytest-benchmark, as if it had measured them itself."""
    from pytest_benchmark.stats import Metadata

    from suite.report.tables import benchmark_entries  # loads pandas, which workers must not

    session = _session(config)
    session.benchmarks[:] = []
    for params, extra_info, samples in benchmark_entries(run):
        name = f"{params['case']}@{params['impl']}"
        names = {"name": name, "fullname": name, "param": name, "group": params["case"]}
        fixture = SimpleNamespace(
            **names, params=params, extra_info=extra_info, cprofile_stats=None, has_error=False
        )
        result = Metadata(fixture, 1, {"timer": extra_info["clock"]})
        for sample in samples:
            result.update(sample)
        session.benchmarks.append(result)
    session.json = run.folder / BENCHMARK_FILE if session.benchmarks else None
    session.logger.level = session.logger.QUIET


def finish(config: pytest.Config) -> None:
    """Copies benchmark.json to --benchmark-json, once pytest-benchmark has saved it."""
    session, wanted = _session(config), config.option.benchmark_json
    if wanted and session.json and wanted.resolve() != session.json.resolve():
        Path(wanted).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(session.json, wanted)
    if not (session.compare or session.histogram or config.option.verbose > 0):
        session.groups = None  # a table for each case would bury the summary


def _session(config: pytest.Config) -> Any:
    return config._benchmarksession  # type: ignore[attr-defined]


def stop_session(session: pytest.Session, reason: str) -> None:
    session.shouldstop = reason
    distribution: Any = session.config.pluginmanager.getplugin("dsession")
    if distribution:
        distribution.shouldstop, distribution._max_worker_restart = reason, 0


def fork_workers(config: pytest.Config) -> None:
    """Has xdist start its local workers with `start_python`, which spares them the imports."""

    def create_io(spec: Any, execmodel: Any) -> Any:
        if not spec.popen or spec.python or sys.platform != "linux":
            return usual(spec, execmodel)
        code = gateway_io.popen_bootstrapline
        process = start_python("clquant-worker", code, os.environ, piped=True)
        pipes: Any = object.__new__(gateway_io.Popen2IOMaster)
        gateway_base.Popen2IO.__init__(pipes, process.stdin, process.stdout, execmodel)
        pipes.popen = process
        return pipes

    usual, patch = gateway_io.create_io, pytest.MonkeyPatch()
    patch.setattr(gateway_io, "create_io", create_io)
    config.add_cleanup(patch.undo)


def process_of(node: Any) -> "Process | None":
    process: Process | None = getattr(node.gateway._io, "popen", None)
    return process
