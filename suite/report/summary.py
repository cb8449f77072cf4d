"""The end of a stage, for the terminal."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from suite.report import figures
from suite.report.tables import signal_to_noise_db
from suite.runs.folder import Run
from suite.runs.record import COPY_LAYER, EITHER, PROBE_LAYER, Record, Verdict

_MOST_CAUSES = 12
_MOST_TIMINGS = 40


def plain(text: str) -> Text:
    """Text from drivers and users, without markup or a terminal's control characters."""
    return Text(re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "?", text))


def table_of(headers: Sequence[str], rows: Iterable[Sequence[object]], left: int = 1) -> Table:
    """The first `left` columns are text, the others numbers."""
    table = Table(box=None, pad_edge=False)
    for index, header in enumerate(headers):
        table.add_column(
            plain(header), justify="left" if index < left else "right", overflow="fold"
        )
    for row in rows:
        table.add_row(*(plain(str(cell)) for cell in row))
    return table


def verdict_table(records: Sequence[Record]) -> Iterator[RenderableType]:
    counts: dict[str, dict[str, Counter[Verdict]]] = defaultdict(lambda: defaultdict(Counter))
    for record in records:
        if record.layer not in (COPY_LAYER, PROBE_LAYER):
            counts[record.layer][record.impl][record.verdict] += 1
    labels = list(dict.fromkeys(label for row in counts.values() for label in row))

    def cell(count: Counter[Verdict]) -> str:
        return ", ".join(f"{count[verdict]} {verdict}" for verdict in Verdict if count[verdict])

    if counts:
        rows = ([layer, *(cell(row[label]) for label in labels)] for layer, row in counts.items())
        yield table_of(["layer", *labels], rows, left=1 + len(labels))


def causes(records: Sequence[Record], *, with_examples: bool) -> Iterator[RenderableType]:
    """Groups the cases that are not exact by why, failures first."""
    groups: dict[tuple[str, Verdict], dict[str, list[Record]]] = defaultdict(
        lambda: defaultdict(list)
    )
    support = Counter(
        (record.impl, _rule(name))
        for record in records
        for cause in record.causes
        for name in cause.split(EITHER)
    )
    for record in records:
        if record.layer != PROBE_LAYER or record.verdict.fails():
            for cause in record.causes:
                likeliest = max(
                    cause.split(EITHER), key=lambda name: support[record.impl, _rule(name)]
                )
                groups[record.impl, record.verdict][likeliest].append(record)
    for (impl, verdict), by_cause in sorted(
        groups.items(), key=lambda each: not each[0][1].fails()
    ):
        lines = [f"{impl}, {verdict}:"]
        ranked = sorted(by_cause.items(), key=lambda each: -len(each[1]))
        for cause, cases in ranked[:_MOST_CAUSES]:
            layers = ", ".join(dict.fromkeys(record.layer for record in cases))
            lines.append(f"{len(cases):6}  {cause}  [{layers}]")
            if verdict.fails():
                example = min(cases, key=lambda record: len("".join(record.causes)))
                shown = example.detail.splitlines()[:12] if with_examples else []
                lines += [f"        {line}" for line in (*shown, example.replay)]
        if len(ranked) > _MOST_CAUSES:
            lines.append(f"        and {len(ranked) - _MOST_CAUSES} rarer causes, in the CSV file")
        yield plain("\n".join(lines))


def _rule(name: str) -> str:
    """A cause without the place where it applies."""
    return name.partition(", ")[0]


def driver_profile(records: Sequence[Record]) -> Iterator[RenderableType]:
    """One line for each topic of the probes: the worst that was found."""
    topics: dict[str, list[Record]] = defaultdict(list)
    for record in records:
        if record.layer == PROBE_LAYER:
            topics[record.case.split("-")[1]].append(record)
    order = ["unsupported", "exact", "permitted", "timeout", "crash", "fail"]
    worst = {
        topic: max(probes, key=lambda each: order.index(each.verdict))
        for topic, probes in topics.items()
    }
    if worst:
        rows = ((topic, record.verdict, record.headline) for topic, record in worst.items())
        yield table_of(["built-in", "verdict", "what the driver does"], rows, left=3)


def round_trips(records: Sequence[Record]) -> Iterator[RenderableType]:
    """Each tensor's error, by the first implementation that quantized it in each way."""
    errors: dict[str, dict[str, str]] = defaultdict(dict)
    for record in records:
        if error := record.round_trip:
            per_axis = "-axis" in record.case.removesuffix(error.tensor)
            text = f"{error.max_error:.2g} ({signal_to_noise_db(error):.0f} dB)"
            errors[error.tensor].setdefault(record.layer + " per axis" * per_axis, text)
    ways = list(dict.fromkeys(way for row in errors.values() for way in row))
    if errors:
        yield plain("Round trip: the largest error, and the ratio of signal to noise")
        rows = ([name, *(row.get(way, "") for way in ways)] for name, row in errors.items())
        yield table_of(["tensor", *ways], rows)


def speeds(run: Run) -> Iterator[RenderableType]:
    timed, peak = figures.timings(run), figures.peak_gb_per_s(run)
    shown = [each for each in timed if not figures.fits_cache(run, each[1])] or timed
    largest = {id(t) for _, t in sorted(shown, key=lambda e: -e[1].footprint_bytes)[:_MOST_TIMINGS]}
    rows = [
        (
            record.case,
            record.impl,
            f"{timing.median_s * 1e3:.3f}",
            f"{timing.gb_per_s:,.1f}",
            f"{share:.2f}" if (share := figures.fraction_of_peak(run, timing, peak)) else "cache",
        )
        for record, timing in shown
        if id(timing) in largest
    ]
    if rows:
        yield table_of(["largest cases", "impl", "ms", "GB/s", "of peak"], rows, left=2)
    if copies := figures.timings(run, copies=True):
        cached = " The device's memory is too small to rule out its cache." * figures.fits_cache(
            run, copies[0][1]
        )
        yield plain(f"The peak is the best copy rate: {peak:,.1f} GB/s.{cached}")
    notes = Counter(timing.clock_note for _, timing in timed if timing.clock_note)
    for note, count in notes.items():
        yield plain(f"{count} timings are by the wall clock: {note}")
