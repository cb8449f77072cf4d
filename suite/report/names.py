"""What runs are called in a report."""

from collections.abc import Sequence

from suite.report.text import shortened
from suite.runs.folder import Run


def by_name(runs: Sequence[Run]) -> dict[str, Run]:
    return {f"[{number}] {_name(run)}": run for number, run in enumerate(runs, 1)}


def _name(run: Run) -> str:
    device = run.setup.device
    platform = device.platform.replace("Portable Computing Language", "PoCL")
    version = device.driver_version.removeprefix(f"{platform} ")
    return f"{shortened(device.name, 40)}, {shortened(platform, 24)} {shortened(version, 24)}"
