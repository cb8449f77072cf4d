"""Throughput against size, and the share of the peak by layer."""

import itertools
import math
from collections import defaultdict

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, LogLocator

from suite.report.figures import fits_cache, headline_timing, kind_of, peak_gb_per_s, timings
from suite.runs.folder import Run
from suite.runs.record import Record, Timing

# Colours that colour-blind readers tell apart; markers and hatches say the same again.
_COLOURS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#555555")
_MARKERS = "os^Dv<>"
_HATCHES = ("", "//", "..", "xx", "\\\\", "++", "oo")
_MOST_COLUMNS = 4

Timed = list[tuple[Record, Timing]]


def write_plots(run: Run) -> None:
    by_layer: dict[str, Timed] = defaultdict(list)
    for record, timing in timings(run):
        by_layer[record.layer].append((record, timing))
    if not by_layer:
        return
    labels = list(dict.fromkeys(record.impl for record, _ in timings(run)))
    # Names come from drivers and users: a dollar sign must not start a formula.
    with mpl.rc_context({"text.parse_math": False, "font.size": 9}):
        _throughput(run, by_layer, labels).savefig(run.folder / "throughput.png", dpi=110)
        if peak := peak_gb_per_s(run):
            _shares(run, by_layer, labels, peak).savefig(run.folder / "share_of_peak.png", dpi=110)


def _throughput(run: Run, by_layer: dict[str, Timed], labels: list[str]) -> Figure:
    columns = min(_MOST_COLUMNS, len(by_layer))
    rows = math.ceil(len(by_layer) / columns)
    figure = Figure((max(3.2 * columns, 7), 2.7 * rows + 1), layout="constrained")
    grid = figure.subplots(rows, columns, sharex=True, sharey=True, squeeze=False)
    for axes, layer in itertools.zip_longest(grid.flat, by_layer):
        if layer is None:
            axes.set_axis_off()
            continue
        for number, label in enumerate(labels):
            _series(
                axes, [each for each in by_layer[layer] if each[0].impl == label], label, number
            )
        if peak := peak_gb_per_s(run):
            axes.axhline(peak, color="black", ls="--", lw=1, label=f"peak copy, {peak:,.1f} GB/s")
        axes.set(title=layer, xscale="log", yscale="log")
        axes.grid(alpha=0.25)
    left, right = grid[0, 0].get_xlim()
    for axes in grid.flat[: len(by_layer)]:
        edge = min(max(run.setup.device.memory_bound_bytes, left), right)
        axes.axvspan(left, edge, color="0.93", zorder=0, label="may be served by a cache")
        axes.set_xlim(left, right)
        axes.xaxis.set_major_locator(LogLocator(numticks=5))
        axes.xaxis.set_major_formatter(EngFormatter(unit="B"))
        axes.yaxis.set_major_formatter("{x:g}")
        axes.tick_params(which="minor", labelleft=False, labelbottom=False)
    for axes in grid[-1]:
        axes.set_xlabel("size of all tensors")
    for axes in grid[:, 0]:
        axes.set_ylabel("GB/s")
    _finish(
        figure,
        f"Throughput against size (hollow: other types and shapes)\n{run.setup.device.title}",
    )
    return figure


def _series(axes: Axes, timed: Timed, label: str, number: int) -> None:
    """A line through cases that differ only in size; other cases stand alone, hollow."""
    kinds: dict[str, list[tuple[int, float]]] = defaultdict(list)
    for record, timing in timed:
        kinds[kind_of(record)].append((timing.footprint_bytes, timing.gb_per_s))
    colour, marker = _COLOURS[number % len(_COLOURS)], _MARKERS[number % len(_MARKERS)]
    for points in kinds.values():
        sizes, rates = zip(*sorted(points), strict=True)
        face = colour if len(points) > 1 else "none"
        axes.plot(sizes, rates, color=colour, marker=marker, ms=4, lw=1.2, mfc=face, label=label)


def _shares(run: Run, by_layer: dict[str, Timed], labels: list[str], peak: float) -> Figure:
    figure = Figure((8.5, 1.7 + len(by_layer) * (0.15 + 0.22 * len(labels))), layout="constrained")
    axes, height, cached = figure.subplots(), 0.8 / len(labels), False
    for number, label in enumerate(labels):
        places, shares, texts = [], [], []
        for row, timed in enumerate(by_layer.values()):
            if timing := headline_timing([each for each in timed if each[0].impl == label]):
                places.append(row - 0.4 + (number + 0.5) * height)
                shares.append(timing.gb_per_s / peak)
                texts.append(f"{shares[-1]:.2f}{' *' * fits_cache(run, timing)}")
                cached |= fits_cache(run, timing)
        style = number % len(_COLOURS)
        bars = axes.barh(places, shares, height, color=_COLOURS[style], hatch=_HATCHES[style])
        bars.set_label(label)
        axes.bar_label(bars, texts, padding=3)
    axes.axvline(1, color="black", ls="--", lw=1, label=f"peak copy, {peak:,.1f} GB/s")
    axes.set_yticks(np.arange(len(by_layer)), list(by_layer))
    axes.invert_yaxis()
    axes.margins(x=0.1)
    note = "\n* small enough for a cache, so no measure of the memory" * cached
    axes.set_xlabel(f"share of the peak, on each layer's largest regular case{note}")
    _finish(figure, f"Share of the peak by layer\n{run.setup.device.title}")
    return figure


def _finish(figure: Figure, title: str) -> None:
    entries: dict[str, mpl.artist.Artist] = {}
    for axes in figure.axes:
        for handle, label in zip(*axes.get_legend_handles_labels(), strict=True):
            entries.setdefault(label, handle)
    figure.legend(entries.values(), entries, loc="outside lower center", ncols=4, frameon=False)
    figure.suptitle(title)
