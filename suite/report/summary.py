"""Text and tables for the terminal. Every command loads this, so it must not import pandas."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from suite.report.text import printable, shortened
from suite.runs.record import Record

LONGEST_TEXT = 300
_MAX_ERROR_COLUMNS = 4


def plain(text: str, style: str = "") -> Text:
    """Text from drivers and users, without markup or a terminal's control characters."""
    return Text(printable(text), style)


def table_of(headers: Sequence[str], rows: Iterable[Sequence[object]], left: int = 1) -> Table:
    """The first `left` columns are text, the others numbers."""
    table = Table(box=None, pad_edge=False)
    for header in headers:
        table.add_column(plain(shortened(header, 40)), justify="right", overflow="fold")
    for column in table.columns[:left]:
        column.justify = "left"
    for row in rows:
        table.add_row(*(plain(shortened(str(cell), LONGEST_TEXT)) for cell in row))
    return table


def round_trips(records: Iterable[Record]) -> Iterator[RenderableType]:
    errors: dict[str, dict[str, str]] = defaultdict(dict)
    for record in records:
        if error := record.round_trip:
            text = f"{error.max_error:.2g} ({error.signal_to_noise_db:.0f} dB)"
            errors[error.tensor].setdefault(f"{record.layer} {error.codes}".strip(), text)
    columns = sorted({column for row in errors.values() for column in row})
    if errors:
        yield plain("Round trip: the largest error, and the ratio of signal to noise")
    for start in range(0, len(columns), _MAX_ERROR_COLUMNS):
        shown = columns[start : start + _MAX_ERROR_COLUMNS]
        rows = ([name, *(row.get(column, "") for column in shown)] for name, row in errors.items())
        yield table_of(["tensor", *shown], (row for row in rows if any(row[1:])))
