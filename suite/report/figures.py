"""What follows from a run's timings: the peak, and each timing's share of it."""

from collections import Counter

from suite.runs.folder import Run
from suite.runs.record import BENCHMARK, COPY_LAYER, Record, Timing


def timings(run: Run, *, copies: bool = False) -> list[tuple[Record, Timing]]:
    return [
        (record, record.timing)
        for record in run.stage(BENCHMARK)
        if record.timing and (record.layer == COPY_LAYER) == copies
    ]


def peak_gb_per_s(run: Run) -> float | None:
    return max((timing.gb_per_s for _, timing in timings(run, copies=True)), default=None)


def fits_cache(run: Run, timing: Timing) -> bool:
    """Whether a cache may have served part of it. Such a rate says nothing of the memory."""
    return timing.footprint_bytes < run.setup.device.memory_bound_bytes


def fraction_of_peak(run: Run, timing: Timing, peak: float | None) -> float | None:
    return None if peak is None or fits_cache(run, timing) else timing.gb_per_s / peak


def kind_of(record: Record) -> str:
    """A case's id without its shape: the same for one series over sizes."""
    words = record.case.split("-")
    at = next(index for index, word in enumerate(words) if word[:1].isdigit() or word == "scalar")
    return " ".join([*words[:at], f"rank {words[at].count('x') + 1}", *words[at + 1 :]])


def headline_timing(timed: list[tuple[Record, Timing]]) -> Timing | None:
    """Among one layer's timings: the largest of the sweep, or of all where there is no sweep."""
    kinds = Counter(kind_of(record) for record, _ in timed)
    if not kinds:
        return None
    return max(timed, key=lambda each: (kinds[kind_of(each[0])], each[1].footprint_bytes))[1]
