"""The end of a stage, for the terminal."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from suite.report import charts
from suite.report.figures import (
    Benchmark,
    Measurement,
    benchmark_of,
    grouped,
    one_for_all_rounds,
    ours_first,
)
from suite.report.findings import findings_of, profile_of
from suite.report.peers import WALL_MARK, side_by_side
from suite.report.tables import signal_to_noise_db
from suite.report.text import duration, one_line, printable, shortened
from suite.runs.folder import Run
from suite.runs.record import COPY_LAYER, PROBE_LAYER, Record, Verdict

_MOST_CAUSES = 12
_MOST_CASES = 24
_MOST_ERROR_COLUMNS = 4
_LONGEST_TEXT = 300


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
        table.add_row(*(plain(shortened(str(cell), _LONGEST_TEXT)) for cell in row))
    return table


def verdict_table(records: Sequence[Record]) -> Iterator[RenderableType]:
    counts: dict[str, dict[str, Counter[Verdict]]] = defaultdict(lambda: defaultdict(Counter))
    for record in one_for_all_rounds(records):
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
    findings = findings_of(one_for_all_rounds(records))
    for (impl, verdict), found in grouped(findings, lambda each: (each.impl, each.verdict)).items():
        lines = [f"{shortened(impl, _LONGEST_TEXT)}, {verdict}:"]
        for finding in found[:_MOST_CAUSES]:
            cause, layers = shortened(finding.cause, _LONGEST_TEXT), ", ".join(finding.layers)
            lines.append(f"{len(finding.records):6}  {cause}  [{one_line(layers)}]")
            if verdict.fails():
                shown = finding.example.detail.splitlines()[:12] if with_examples else []
                lines += [f"        {shortened(line, _LONGEST_TEXT)}" for line in shown]
                lines.append(f"        {one_line(finding.example.replay)}")
        if len(found) > _MOST_CAUSES:
            lines.append(f"        and {len(found) - _MOST_CAUSES} rarer causes, in the CSV file")
        yield plain("\n".join(lines))


def driver_profile(records: Sequence[Record]) -> Iterator[RenderableType]:
    if profile := profile_of(records):
        rows = ((topic, record.verdict, record.headline) for topic, record in profile.items())
        yield table_of(["built-in", "verdict", "what the driver does"], rows, left=3)


def round_trips(records: Sequence[Record]) -> Iterator[RenderableType]:
    """Each tensor's error, by the first implementation that quantized it in each way."""
    errors: dict[str, dict[str, str]] = defaultdict(dict)
    for record in records:
        if error := record.round_trip:
            text = f"{error.max_error:.2g} ({signal_to_noise_db(error):.0f} dB)"
            errors[error.tensor].setdefault(f"{record.layer} {error.codes}".strip(), text)
    ways = sorted({way for row in errors.values() for way in row})
    if errors:
        yield plain("Round trip: the largest error, and the ratio of signal to noise")
    for start in range(0, len(ways), _MOST_ERROR_COLUMNS):
        shown = ways[start : start + _MOST_ERROR_COLUMNS]
        rows = ([name, *(row.get(way, "") for way in shown)] for name, row in errors.items())
        yield table_of(["tensor", *shown], (row for row in rows if any(row[1:])))


def speeds(run: Run) -> Iterator[RenderableType]:
    benchmark = benchmark_of(run)
    if benchmark.timed or any(each.wrong_timing for each in benchmark.measurements):
        yield from _times(benchmark)
    if lines := [*_peak(benchmark), *_lowest_shares(benchmark), *_clock_notes(benchmark)]:
        yield plain("\n".join(lines))
    if peers := side_by_side(benchmark):
        chart = charts.ratios_by_layer(peers)
        rows = ([line.label, *(bar.text or "-" for bar in line.bars)] for line in chart.lines)
        yield plain(f"{chart.title}.\n{chart.note}")
        yield table_of(["layer", *chart.columns], rows, left=1 + len(chart.columns))
        if lines := [*peers.stand_ins(), *peers.conclusion()]:
            yield plain("\n".join(lines))


def _times(benchmark: Benchmark) -> Iterator[RenderableType]:
    """Every case where they are few, and else each layer's headline."""
    wrong = [each.record for each in benchmark.measurements if each.wrong_timing]
    records = [*(each.record for each in benchmark.timed), *wrong]
    of_case, labels = benchmark.of_case, ours_first(record.impl for record in records)
    shown = {record.case: record.case for record in records}
    title, header = "The median time, and its share of the peak.", "case"
    if len(shown) > _MOST_CASES:
        by_size = sorted(wrong, key=lambda record: record.elements)
        headlines = {record.layer: record for record in by_size} | benchmark.headlines
        shown = {layer: record.case for layer, record in headlines.items()}
        title, header = f"{title} Each layer's largest regular case; the CSV file has all.", "layer"
    mixed = len({each.timing.clock for each in benchmark.timed}) > 1
    title += f" {WALL_MARK}: by the wall clock, not the device's." * mixed
    rows = []
    for name, case in shown.items():
        first = of_case[case].get(labels[0])
        rate = f"{first.timing.gb_per_s:,.1f}" if first and first.record.timing else ""
        rows.append([name, *(_time(of_case[case].get(label), mixed) for label in labels), rate])
    yield plain(title)
    yield table_of([header, *labels, f"{labels[0]}, GB/s"], rows)


def _time(measured: Measurement | None, mixed_clocks: bool) -> str:
    if measured and measured.wrong_timing:
        return f"{duration(measured.wrong_timing.median_s)} (wrong)"
    if measured is None or measured.record.timing is None:
        return measured.standing if measured and measured.record.verdict.fails() else "-"
    on_wall = mixed_clocks and measured.timing.clock == "wall"
    time = duration(measured.timing.median_s) + f" {WALL_MARK}" * on_wall
    if measured.is_stand_in or measured.in_cache:
        return f"{time} {'stand-in' if measured.is_stand_in else '(cache)'}"
    return f"{time} ({measured.share:.2f})" if measured.share else time


def _peak(benchmark: Benchmark) -> Iterator[str]:
    if peak := benchmark.peak_gb_per_s:
        cached = all(each.in_cache for each in benchmark.copies)
        doubt = " The device's memory is too small to rule out its cache." * cached
        yield f"The peak is the best copy rate: {peak:,.1f} GB/s.{doubt}"
    if benchmark.peak_doubt:
        yield benchmark.peak_doubt


def _lowest_shares(benchmark: Benchmark) -> Iterator[str]:
    large = [each for each in benchmark.timed if each.fraction_of_peak]
    own = (each for each in large if each.record.impl == benchmark.labels[0])
    for group, found in grouped(own, lambda each: each.record.group).items():
        if len(found) > 1:
            lowest, *higher = sorted(found, key=lambda each: each.share or 0)
            # A layer that arithmetic bounds would otherwise hide all the others.
            others = [each for each in higher if each.record.layer != lowest.record.layer]
            cases = " ".join(filter(None, ["large", shortened(group, 40), "cases"]))
            yield (
                f"Lowest share of {shortened(lowest.record.impl, 40)} in {len(found)} {cases}: "
                + _share_and_case(lowest)
            )
            if others:
                yield f"  Of the other layers: {_share_and_case(others[0])}"


def _share_and_case(measured: Measurement) -> str:
    return f"{measured.share:.2f}, {shortened(measured.record.case, 100)}"


def _clock_notes(benchmark: Benchmark) -> Iterator[str]:
    notes = Counter(each.timing.clock_note for each in benchmark.timed if each.timing.clock_note)
    for note, count in notes.items():
        yield f"{count} timings are by the wall clock: {shortened(note, _LONGEST_TEXT)}"
