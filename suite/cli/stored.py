"""The commands that read stored runs. They need no OpenCL."""

import enum
import os
import shutil
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import msgspec
import typer
from rich.table import Table

from suite.cli.common import FAILED, WRONG_CALL, console, say, stop
from suite.errors import InputError
from suite.plugin.options import EXACT_HELP
from suite.report import PAGE_FILE
from suite.runs.claiming import out_folder, require_writable
from suite.runs.evidence import why_unfinished
from suite.runs.folder import SETUP_FILE, Run, read_runs

_CONTENTS_FILE = ".report-files"  # names a report's files, which the next report there may replace
_THRESHOLD_HELP = "The least change of speed that matters."
_OUT_HELP = "Default: a new reports/<time>."


class Format(enum.StrEnum):
    TERMINAL = "terminal"
    CSV = "csv"
    MARKDOWN = "markdown"


def report(
    runs: Annotated[list[str], typer.Argument(metavar="[NAME=]RUN...")],
    out: Annotated[Path | None, typer.Option(metavar="DIR", help=_OUT_HELP)] = None,
) -> None:
    """Write one page on these runs, with CSV files and plots beside it."""
    by_folder = {run.folder.resolve(): run for word in runs for run in _named_runs(word)}
    with out_folder(out) as folder:
        say(f"Report: {_publish_report(list(by_folder.values()), folder)}")


def compare(
    old: Annotated[Path, typer.Argument(metavar="OLD")],
    new: Annotated[Path, typer.Argument(metavar="NEW")],
    form: Annotated[Format, typer.Option("--format")] = Format.TERMINAL,
    exact: Annotated[bool, typer.Option("--exact", help=EXACT_HELP)] = False,
    threshold: Annotated[float, typer.Option(metavar="PERCENT", help=_THRESHOLD_HELP)] = 10,
) -> None:
    """List what broke, what was fixed, and what got slower or faster."""
    from suite.report import comparison  # imported late, as pandas and scipy are slow to load
    from suite.runs.compare import compare_runs, paired, without_counterpart

    if not 0 <= threshold <= 1000:
        raise InputError(f"--threshold {threshold}: it must be from 0 to 1000")
    old_runs, new_runs = read_runs(old), read_runs(new)
    pairs, left_over = paired(old_runs, new_runs)
    if not pairs:
        names = "".join(f"\n  {run.folder}" for run in left_over)
        raise InputError(f"cannot tell which runs belong together; name two of:{names}")
    results = [compare_runs(*pair, exact=exact, threshold=threshold / 100) for pair in pairs]
    unpaired = [without_counterpart(run, is_new=run in new_runs, exact=exact) for run in left_over]
    if form is Format.TERMINAL:
        for part in comparison.for_terminal(results, unpaired):
            console.print(part, soft_wrap=not isinstance(part, Table))
    else:
        render = comparison.as_csv if form is Format.CSV else comparison.as_markdown
        sys.stdout.buffer.write(render(results, unpaired).encode(errors="replace"))
    if any(map(why_unfinished, (*old_runs, *new_runs))):
        stop("an unfinished run is no pass: finish it with `clquant run --resume`", FAILED)
    if any(pair.regressions for pair in results) or any(lone.failures for lone in unpaired):
        raise typer.Exit(FAILED)
    if not any(pair.shared for pair in results):
        stop("the runs share no case: none has the same label and inputs in both", WRONG_CALL)


def close_run(runs: Sequence[Run], out: Path, *, passed: bool) -> None:
    """The end of `clquant run`: a joint report if there are several runs, and the summary."""
    from suite.report.terminal import closing_summary

    pages = [run.folder / PAGE_FILE for run in runs]
    if len(runs) > 1:
        try:
            pages = [_publish_report(runs, out)]
        except (InputError, OSError) as error:
            say(f"No joint report: {error}")  # the runs are saved, and their status matters more
    for part in closing_summary(runs, pages, passed=passed) if runs else ():
        console.print()
        console.print(part, soft_wrap=not isinstance(part, Table))


def _named_runs(word: str) -> list[Run]:
    """`word` is RUN or NAME=RUN. A folder whose own name holds an = is still found."""
    name, equals, path = word.partition("=")
    if not equals or os.path.exists(word):  # noqa: PTH110  (never raises)
        return read_runs(Path(word))
    if not name.strip() or not path:
        raise InputError(f"{word}: give a run folder, or NAME=RUN")
    runs = read_runs(Path(path).expanduser())
    for run in runs:
        run.setup = msgspec.structs.replace(run.setup, name=name)
    return runs


def _publish_report(runs: Sequence[Run], out: Path) -> Path:
    """Replaces an earlier report in `out`, and nothing else. Returns the page's path."""
    from suite.report.page import write_report

    require_writable(out)
    if (out / SETUP_FILE).exists():  # `out` is a run folder
        return write_report(runs, out)  # raises unless the report is on that folder's run
    file_list = out / _CONTENTS_FILE
    old_names = file_list.read_text(errors="replace").splitlines() if file_list.is_file() else []
    existing_files = {path.name: path for path in out.glob("*")}
    with tempfile.TemporaryDirectory() as draft:
        page = write_report(runs, Path(draft))
        new_names = sorted(path.name for path in Path(draft).iterdir())
        for name in new_names:
            if (path := existing_files.get(name)) and name not in old_names:
                raise InputError(f"{path} is not from an earlier report: choose another --out")
        for name in {*old_names, _CONTENTS_FILE} & existing_files.keys():
            existing_files[name].unlink()
        out.mkdir(parents=True, exist_ok=True)
        file_list.write_text("".join(f"{name}\n" for name in new_names))
        for name in new_names:
            shutil.copyfile(Path(draft, name), out / name)
    return out / page.name
