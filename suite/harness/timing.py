"""Takes one round's samples of a prepared case.

A sample has one *plain* run. An idle GPU's timer also counts its wait for the host, so there a
sample has a second run, *queued* behind other work. `pace_s` is about what one run takes.
"""

import math
import statistics
from collections.abc import Callable
from typing import NamedTuple

import msgspec

from suite.adapters.interface import Prepared, Reading
from suite.runs.record import Timing

# These limits are for all rounds of a case together.
_SAMPLING_SECONDS = 0.3
_FEWEST_SAMPLES, _MOST_SAMPLES = 3, 50
_MOST_COLD_SAMPLES = 24  # an eviction takes far longer than most runs
# A run longer than _WARM_UP_SECONDS gets no warm-up: a cold start hardly changes its time.
_WARM_UP_SECONDS, _MOST_WARM_UPS = 0.03, 2
_SELF_WARMING_RUN_S = 1.0  # so long a run brings an idle device to full speed by itself
_QUEUED_BELOW_S = 0.02  # in a longer run, the microseconds of waiting do not matter
# A phone's GPU raises its clock by steps under load, so it is warmed by bursts of runs. That ends
# when 3 bursts in a row agree within 3%, or after 30 bursts or 3 seconds.
_BURST_SECONDS, _MOST_RUNS_IN_A_BURST, _TIMED_RUNS_IN_A_BURST = 0.1, 2000, 5
_STEADY_BURSTS, _STEADY_RATIO, _MOST_BURSTS, _MOST_SECONDS = 3, 1.03, 30, 3.0


class _Sample(NamedTuple):
    plain: Reading
    queued: Reading | None = None  # on a GPU, the same run, queued behind other work

    @property
    def on_device(self) -> Reading:
        """The queued run, unless it outlasts the plain run's wall time and so includes waiting."""
        if self.queued and (self.queued.device_s or 0) <= self.plain.wall_s:
            return self.queued
        return self.plain


def measure(
    prepared: Prepared,
    nbytes: int,
    rounds: int = 1,
    pace_s: float = 0.0,
    earlier: Reading | None = None,
    evicted_bytes: int = 0,
    has_governor: bool = False,
    vary: Callable[[], None] = lambda: None,
    least_s: float = 0.0,
) -> Timing:
    """Warms up, and times one round's runs. A `pace_s` of 0 is measured first.

    An `earlier` run is reused as the first sample, if it needed no warm-up and no eviction.
    `evicted_bytes` of other data are read before each timed run, which then finds a cold cache.
    A device that `has_governor` lowers its clock when idle, and is warmed for longer.
    `vary` changes the input before each timed run. No run can take less than `least_s`.
    """
    timer_problem = prepared.timer_problem()
    pace_s = pace_s or prepared.timed_run().wall_s
    must_raise_clock = has_governor and pace_s < _SELF_WARMING_RUN_S
    if must_raise_clock:
        pace_s = _warmed_until_steady(prepared, pace_s)
    for _ in range(min(int(_WARM_UP_SECONDS / pace_s), _MOST_WARM_UPS)):
        prepared.run()
    was_warmed_up = must_raise_clock or pace_s <= _WARM_UP_SECONDS  # by either step above
    samples = [_Sample(earlier)] if earlier and not (was_warmed_up or evicted_bytes) else []

    most_samples = _MOST_COLD_SAMPLES if evicted_bytes else _MOST_SAMPLES
    samples_in_all_rounds = max(_FEWEST_SAMPLES, min(_SAMPLING_SECONDS / pace_s, most_samples))
    count = math.ceil(samples_in_all_rounds / rounds)  # in this round
    may_queue = not timer_problem and pace_s < _QUEUED_BELOW_S

    def before_run() -> None:
        vary()
        if evicted_bytes:
            prepared.evict_cache(evicted_bytes)

    def request_sample() -> list[Callable[[], Reading]]:
        """Returns what fetches the plain run's reading and, on a GPU, the queued run's."""
        nonlocal may_queue
        before_run()
        fetches = [prepared.ask_timed_run()]
        if may_queue:
            before_run()
            may_queue = prepared.keep_busy()  # False if the device has no queue to fill
            if may_queue:
                fetches.append(prepared.ask_timed_run())
        return fetches

    # A remote device gets all requests before any answer is awaited, which saves round trips.
    requests = [request_sample() for _ in range(count - len(samples))]
    samples += [_Sample(*(fetch() for fetch in request)) for request in requests]
    wall_times = [sample.plain.wall_s for sample in samples]
    readings = [sample.on_device for sample in samples]
    device_times = [reading.device_s for reading in readings if reading.device_s is not None]
    launch_times = [reading.launches_s for reading in readings]
    timer_problem = timer_problem or _timer_problem(samples, least_s)
    uses_device_clock = bool(device_times) and not timer_problem
    kernels = prepared.kernels
    # A traced runtime may launch other kernels from one run to the next.
    if uses_device_clock and all(len(seconds) == len(kernels) for seconds in launch_times):
        times_by_launch = zip(*launch_times, strict=True)  # from [run, launch] to [launch, run]
        kernels = tuple(
            msgspec.structs.replace(kernel, seconds=_rounded(statistics.median(seconds)))
            for kernel, seconds in zip(kernels, times_by_launch, strict=False)
        )
    return Timing(
        clock="device" if uses_device_clock else "wall",
        clock_note=timer_problem,
        samples_s=tuple(map(_rounded, device_times if uses_device_clock else wall_times)),
        wall_s=_rounded(statistics.median(wall_times)),
        bytes=nbytes,  # the caller corrects this where a layer moves more than its footprint
        footprint_bytes=nbytes,
        upload_s=_rounded(prepared.upload_s),
        download_s=_rounded(prepared.download_s),
        is_cold=evicted_bytes > 0,
        form=prepared.form,
        is_chain=prepared.is_chain,
        kernels=kernels,
    )


def _timer_problem(samples: list[_Sample], least_s: float) -> str:
    """Why the device's times are not believable, or "". No run can take less than `least_s`."""
    if all(sample.plain.device_s is None for sample in samples):
        return ""
    for sample in samples:
        most_s = 1.1 * sample.plain.wall_s  # 10% is for the clocks' errors
        is_plausible = sample.plain.device_s is not None and 0 < sample.plain.device_s <= most_s
        if not (is_plausible and sample.on_device.device_s):  # a time of 0 or None is no time
            return "the driver's timer disagrees with the wall clock on this case"
    if statistics.median(sample.on_device.device_s or 0 for sample in samples) < least_s:
        return "the driver's timer gives a rate that the device cannot have"
    # Any one run may be held up, so every queued run must be clearly (1.5 times) too long.
    if all(queued and (queued.device_s or 0) > 1.5 * plain.wall_s for plain, queued in samples):
        return "the driver's timer adds the work that precedes a run in its queue"
    return ""


def _rounded(seconds: float) -> float:
    return float(f"{seconds:.6g}")


def _warmed_until_steady(prepared: Prepared, pace_s: float) -> float:
    """Runs bursts until their minimum times are steady. Returns a run's wall time by then."""
    has_timer, minima, spent_s = not prepared.timer_problem(), list[float](), 0.0
    while not _is_steady(minima) and len(minima) < _MOST_BURSTS and spent_s < _MOST_SECONDS:
        count = _runs_in_a_burst(pace_s)
        for _ in range(count - _TIMED_RUNS_IN_A_BURST):
            prepared.run()
        # The timed runs are requested together, so that the GPU does not wait for a round trip.
        fetches = [prepared.ask_timed_run() for _ in range(min(count, _TIMED_RUNS_IN_A_BURST))]
        readings = [fetch() for fetch in fetches]
        pace_s = statistics.median(reading.wall_s for reading in readings)
        minima.append(min(r.device_s if has_timer and r.device_s else r.wall_s for r in readings))
        spent_s += count * pace_s
    if prepared.is_remote:
        # The GPU idled during the last round trip, so one more burst precedes the timed runs.
        for _ in range(_runs_in_a_burst(pace_s)):
            prepared.run()
    return pace_s


def _runs_in_a_burst(pace_s: float) -> int:
    return min(math.ceil(_BURST_SECONDS / pace_s), _MOST_RUNS_IN_A_BURST)


def _is_steady(minima: list[float]) -> bool:
    last = minima[-_STEADY_BURSTS:]
    return len(last) == _STEADY_BURSTS and max(last) <= _STEADY_RATIO * min(last)
