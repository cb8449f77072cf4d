"""Takes one round's samples of a prepared case."""

import collections
import math
import statistics
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import msgspec

from suite.adapters.interface import Prepared, Reading
from suite.harness.warming import warmed_until_steady
from suite.runs.record import Timing

# Calls a function so many times. pytest-benchmark's `pedantic` is one.
Sampler: TypeAlias = Callable[[Callable[[], None], int], object]

# For all rounds together.
_SAMPLING_SECONDS = 0.3
_FEWEST_SAMPLES, _MOST_SAMPLES = 3, 50
_MOST_COLD_SAMPLES = 24  # an eviction takes far longer than most runs
# A run that outlasts the warm-up's share hardly notices a cold start, and gets none.
_WARM_UP_SECONDS, _MOST_WARM_UPS = 0.03, 2
_RAISES_THE_CLOCK_S = 1.0  # a run of this length does that by itself
# An idle GPU starts its timer microseconds before a kernel, and waits for the host between two.
# Runs short enough to show that are timed again from its queue; the wall time is the plain run's.
_QUEUED_BELOW_S = 0.02


class _Sample(NamedTuple):
    plain: Reading
    queued: Reading | None = None  # on a GPU, the same run behind a head start

    @property
    def on_device(self) -> Reading:
        """A time from the queue counts only within the wall time that is stored beside it."""
        if self.queued and (self.queued.device_s or 0) <= self.plain.wall_s:
            return self.queued
        return self.plain


class Stopwatch:
    """A clock that advances by what each run took, on whichever clock that was measured."""

    def __init__(self) -> None:
        self._elapsed = 0.0

    def read(self) -> float:
        return self._elapsed

    def advance(self, seconds: float) -> None:
        self._elapsed += seconds


STOPWATCH = Stopwatch()


def plain_sampler(run: Callable[[], None], count: int) -> None:
    for _ in range(count):
        run()


def measure(
    prepared: Prepared,
    sampler: Sampler,
    nbytes: int,
    rounds: int = 1,
    pace_s: float = 0.0,
    earlier: Reading | None = None,
    evicted_bytes: int = 0,
    has_governor: bool = False,
    vary: Callable[[], None] = lambda: None,
    least_s: float = 0.0,
) -> Timing:
    """`pace_s` is about what a run takes, where that is known.

    An `earlier` run is the first sample, if runs are so long that it would have had no warm-up.
    `evicted_bytes` of other data are read before each timed run, which then finds a cold cache.
    A device that `has_governor` lowers its clock when idle, and is warmed for longer.
    `vary` changes the input before each timed run. No run can take less than `least_s`.
    """
    note = prepared.timer_problem()
    pace_s = pace_s or prepared.timed_run().wall_s
    if has_governor and pace_s < _RAISES_THE_CLOCK_S:
        pace_s, earlier = warmed_until_steady(prepared, pace_s), None
    for _ in range(min(int(_WARM_UP_SECONDS / pace_s), _MOST_WARM_UPS)):
        prepared.run()
    samples: list[_Sample] = []
    taken = [earlier] if earlier and pace_s > _WARM_UP_SECONDS and not evicted_bytes else []

    in_all = max(_FEWEST_SAMPLES, min(_SAMPLING_SECONDS / pace_s, _MOST_SAMPLES))
    count = math.ceil((min(in_all, _MOST_COLD_SAMPLES) if evicted_bytes else in_all) / rounds)
    may_queue = not note and pace_s < _QUEUED_BELOW_S
    # For each sample, what fetches its plain run and, on a GPU, its run from the queue.
    asked = collections.deque[list[Callable[[], Reading]]]()

    def set_the_scene() -> None:
        vary()
        if evicted_bytes:
            prepared.evict_cache(evicted_bytes)

    def ask() -> list[Callable[[], Reading]]:
        nonlocal may_queue
        if taken:
            return [iter([taken.pop()]).__next__]
        set_the_scene()
        runs = [prepared.ask_timed_run()]
        if may_queue:
            set_the_scene()
            may_queue = prepared.keep_busy()
        return [*runs, prepared.ask_timed_run()] if may_queue else runs

    def run_once() -> None:
        if not asked:
            asked.extend(ask() for _ in range(count if prepared.is_remote else 1))
        samples.append(sample := _Sample(*(fetch() for fetch in asked.popleft())))
        STOPWATCH.advance((not note and sample.on_device.device_s) or sample.plain.wall_s)

    sampler(run_once, count)
    walls = [sample.plain.wall_s for sample in samples]
    readings = [sample.on_device for sample in samples]
    devices = [reading.device_s for reading in readings if reading.device_s is not None]
    launches = [reading.launches_s for reading in readings]
    note = note or _timer_problem(samples, least_s)
    on_device = bool(devices) and not note
    return Timing(
        clock="device" if on_device else "wall",
        clock_note=note,
        samples_s=tuple(_rounded(each) for each in (devices if on_device else walls)),
        wall_s=_rounded(statistics.median(walls)),
        bytes=nbytes,
        footprint_bytes=nbytes,
        upload_s=_rounded(prepared.upload_s),
        download_s=_rounded(prepared.download_s),
        is_cold=evicted_bytes > 0,
        form=prepared.form,
        is_chain=prepared.is_chain,
        kernels=tuple(
            msgspec.structs.replace(kernel, seconds=_rounded(statistics.median(seconds)))
            for kernel, seconds in zip(prepared.kernels, zip(*launches, strict=True), strict=False)
        )
        if on_device and any(launches)
        else prepared.kernels,
    )


def _timer_problem(samples: list[_Sample], least_s: float) -> str:
    """Why the device's times of this case cannot be believed; empty if they can, or it has none."""
    if all(sample.plain.device_s is None for sample in samples):
        return ""
    if not all(
        0 < (sample.plain.device_s or 0) <= 1.1 * sample.plain.wall_s and sample.on_device.device_s
        for sample in samples
    ):
        return "the driver's timer disagrees with the wall clock on this case"
    if statistics.median(sample.on_device.device_s or 0 for sample in samples) < least_s:
        return "the driver's timer gives a rate that the device cannot have"
    # The device may be held up in any one run, so all must show it.
    if all(queued and (queued.device_s or 0) > 1.5 * plain.wall_s for plain, queued in samples):
        return "the driver's timer adds the work that precedes a run in its queue"
    return ""


def _rounded(seconds: float) -> float:
    return float(f"{seconds:.6g}")
