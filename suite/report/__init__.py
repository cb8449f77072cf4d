"""Tables, plots and a page, made from run folders alone."""

from pathlib import Path
from typing import TYPE_CHECKING

from suite.errors import InputError
from suite.runs.folder import Run, read_runs

if TYPE_CHECKING:
    import pandas as pd

PAGE_FILE = "report.html"


def load(*runs: str | Path) -> "pd.DataFrame":
    """A row for each result of these run folders, or of the run folders directly below them.

    docs/reports.md lists the columns. Raises ValueError if a folder cannot be read.
    """
    # Imported here, because every command and every worker loads this package.
    from suite.report.names import by_name
    from suite.report.results import results_of

    if not runs:
        raise InputError("load needs at least one run folder")
    found: dict[Path, Run] = {}
    for path in runs:
        if not isinstance(path, str | Path):
            raise InputError(f"load takes the paths of run folders, not {type(path).__name__}")
        found |= {run.folder.resolve(): run for run in read_runs(Path(path).expanduser())}
    return results_of(by_name(list(found.values())))
