"""overview.png: the verdicts of several runs, for a reader who knows nothing of clquant."""

import math
import textwrap
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from suite.report.columns import STOCK, TUNED, UNFINISHED
from suite.report.curves import BLUE, FAINT, INK, RULE, Label, Line
from suite.report.overview import DRIVERS_ON, FAIL, PASS, THIN, UNTESTED, ImplStatus, RunStatus
from suite.report.pictures import MIN_WIDTH, Picture
from suite.report.ranks import NOT_TIMED
from suite.report.text import one_line, rate, shortened

_SIGNS = {PASS: "✓", FAIL: "✗", UNFINISHED: "?", THIN: "?", UNTESTED: "\N{EN DASH}"}
_COLOURS = {PASS: "#14632e", FAIL: "#a31b0b", UNFINISHED: "#6b4700", THIN: "#6b4700"}
_WORST_FIRST = FAIL, UNFINISHED, THIN, PASS, UNTESTED
_VERBS = {FAIL: "fails", PASS: "passes"}
_OWN_KERNELS = {TUNED: "clquant's fast kernels", STOCK: "clquant's plain kernels"}
_NOTES = (
    "A probe tests one built-in of OpenCL C. A case is one layer with its types, shape and data.",
    "The peak is the device's rate at copying or at pure arithmetic. "
    "Speeds are medians over the layers.",
)
_VERDICT_X, _SPEED_X, _BAR_WIDTH, _ROW_HEIGHT = 210, 540, 100, 41


class Row(NamedTuple):
    name: str
    about: str
    status: ImplStatus
    where: str = ""  # the run that `status` is of
    elsewhere: str = ""  # how it does in the other runs


def png(runs: Sequence[RunStatus]) -> bytes:
    picture = Picture(MIN_WIDTH, "Who computes quantized layers right, and how fast")
    drivers = driver_runs(runs)
    is_all_tuned = all(run.speed.impl in (TUNED, "") for run in drivers)
    speed_title = "Speed of clquant's kernels" if is_all_tuned else "Speed"
    if drivers:
        _add_titles(picture, "OpenCL drivers", "Are its built-in functions right?", speed_title)
    for run in drivers:
        _add_speed(picture, run, rank_in_words(run, drivers), names_impl=not is_all_tuned)
        _add_row(picture, Row(run.name, run.about, run.driver))
    if rows := implementation_rows(runs):
        picture.top += 12
        _add_titles(picture, "Kernels and runtimes", "Are its results right?", "In which run")
        for row in rows:
            where = Label(0, 18, shortened(row.where, 32), colour=INK, size=12)
            picture.add(_SPEED_X, where, Label(0, 34, row.elsewhere))
            _add_row(picture, row)
    picture.top += 6
    for note in _NOTES:
        picture.add_row(16, Label(0, 14, note))
    return picture.png()


def driver_runs(runs: Sequence[RunStatus]) -> list[RunStatus]:
    """Those with probes. One without, as of a model, adds a row only if no other has its speed."""
    probed = [run for run in runs if run.driver.state != UNTESTED]
    timed = [run for run in runs if run.speed.text != NOT_TIMED]
    covered = {run.platform for run in probed if run in timed}
    return [run for run in runs if run in probed or (run in timed and run.platform not in covered)]


def rank_in_words(run: RunStatus, shown: Sequence[RunStatus]) -> str:
    """Empty if the picture shows no rival, as when a driver ties only with its own other runs."""
    ranked = [other for other in shown if other.speed.rank and other.heading == run.heading]
    if run not in ranked or len(ranked) < 2:
        return ""
    rivals = "on this device" if run.heading.startswith(DRIVERS_ON) else "among GPUs"
    return f"{run.speed.text} {rivals}"


def implementation_rows(runs: Sequence[RunStatus]) -> list[Row]:
    """Each implementation by its worst run, or among equals by the one with the most cases."""
    by_impl = defaultdict(list)
    for run in runs:
        for status in run.impls:
            by_impl[status.impl].append((status, run.name))
    rows = []
    for impl, own in by_impl.items():
        own.sort(key=lambda pair: (_WORST_FIRST.index(pair[0].state), -pair[0].tally.judged))
        (worst, run_name), *others = own
        counts = Counter(status.state for status, _ in others)
        phrases = [f"{verb} in {counts[state]}" for state, verb in _VERBS.items() if counts[state]]
        elsewhere = f"{' and '.join(phrases)} more" if phrases else ""
        rows.append(Row(impl, _OWN_KERNELS.get(impl, ""), worst, run_name, elsewhere))
    return sorted(rows, key=lambda row: row.status.state != PASS)


def _add_titles(picture: Picture, *titles: str) -> None:
    places = zip((0, _VERDICT_X, _SPEED_X), titles, strict=False)
    labels = (Label(x, 18, title, colour=BLUE, size=13, is_bold=True) for x, title in places)
    picture.add_row(26, *labels)


def _add_row(picture: Picture, row: Row) -> None:
    state = row.status.state
    verdict = shortened(f"{_SIGNS[state]} {row.status.text}", 40)
    reason = textwrap.shorten(one_line(next(iter(row.status.reasons), "")), 56, placeholder="…")
    picture.add_row(
        _ROW_HEIGHT,
        picture.separator,
        Label(0, 18, shortened(row.name, 21), colour=INK, size=14, is_bold=True),
        Label(0, 34, shortened(row.about, 34)),
        Label(_VERDICT_X, 18, verdict, colour=_COLOURS.get(state, FAINT), size=14, is_bold=True),
        Label(_VERDICT_X, 34, reason),
    )


def _add_speed(picture: Picture, run: RunStatus, rank: str, names_impl: bool) -> None:
    speed, remarks = run.speed, []
    if math.isnan(speed.share):
        text = speed.text if speed.text == NOT_TIMED else "no share of the peak"
        picture.add(_SPEED_X, Label(0, 18, text, size=12))
    else:
        track = Line([(0, 13), (_BAR_WIDTH, 13)], RULE, width=12)
        bar = Line([(0, 13), (_BAR_WIDTH * min(speed.share, 1), 13)], BLUE, width=12)
        text = f"{speed.share:.0%} of peak"
        share = Label(_BAR_WIDTH + 8, 18, text, colour=INK, size=14, is_bold=True)
        picture.add(_SPEED_X, track, bar, share)
        impl = f"{shortened(speed.impl, 12)}: " if names_impl else ""
        remarks.append(f"{impl}{rate(speed.gb_per_s)} GB/s")
    if rank:
        remarks.append(rank)
    picture.add(_SPEED_X, Label(0, 34, shortened(", ".join(remarks), 44)))
