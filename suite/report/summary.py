"""Text and tables for the terminal. Every command loads this, so it must not import pandas."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from suite.report.text import printable, shortened
from suite.runs.record import Record, RoundTrip

LONGEST_TEXT = 300
_MAX_ERROR_COLUMNS = 4


def plain(text: str) -> Text:
    """Text from drivers and users, without markup or a terminal's control characters."""
    return Text(printable(text))


def table_of(headers: Sequence[str], rows: Iterable[Sequence[object]], left: int = 1) -> Table:
    """The first `left` columns are text, the others numbers."""
    table = Table(box=None, pad_edge=False)
    for index, header in enumerate(headers):
        table.add_column(
            plain(shortened(header, 40)),
            justify="left" if index < left else "right",
            overflow="fold",
        )
    for row in rows:
        table.add_row(*(plain(shortened(str(cell), LONGEST_TEXT)) for cell in row))
    return table


def signal_to_noise_db(error: RoundTrip) -> float:
    return 20 * math.log10(error.signal_rms / error.rms_error) if error.rms_error else math.inf


def round_trips(records: Iterable[Record]) -> Iterator[RenderableType]:
    """Each tensor's error, by the first implementation that quantized it in each way."""
    errors: dict[str, dict[str, str]] = defaultdict(dict)
    for record in records:
        if error := record.round_trip:
            text = f"{error.max_error:.2g} ({signal_to_noise_db(error):.0f} dB)"
            errors[error.tensor].setdefault(f"{record.layer} {error.codes}".strip(), text)
    ways = sorted({way for row in errors.values() for way in row})
    if errors:
        yield plain("Round trip: the largest error, and the ratio of signal to noise")
    for start in range(0, len(ways), _MAX_ERROR_COLUMNS):
        shown = ways[start : start + _MAX_ERROR_COLUMNS]
        rows = ([name, *(row.get(way, "") for way in shown)] for name, row in errors.items())
        yield table_of(["tensor", *shown], (row for row in rows if any(row[1:])))
