"""Times one implementation on one case, once its output has been verified."""

import functools
import statistics
import time
from collections.abc import Callable
from typing import TypeAlias

import msgspec

from suite.adapters.interface import Implementation, Prepared
from suite.adapters.opencl import OpenCLCase
from suite.datasets.case import Case
from suite.harness.result import Result, contained
from suite.harness.room import require_host_room
from suite.harness.sample import Sample, sample_of
from suite.harness.validation import judged
from suite.runs.device import DeviceInfo
from suite.runs.record import KernelSizes, Key, Timing

# Calls a function so many times. pytest-benchmark's `pedantic` is one.
Sampler: TypeAlias = Callable[[Callable[[], None], int], object]

_WARM_UP_RUNS = 2
_SAMPLING_SECONDS = 0.3
_FEWEST_SAMPLES, _MOST_SAMPLES = 5, 50


class Stopwatch:
    """A clock that advances by what each run took, on whichever clock that was measured."""

    def __init__(self) -> None:
        self._elapsed = 0.0

    def read(self) -> float:
        return self._elapsed

    def advance(self, seconds: float) -> None:
        self._elapsed += seconds


STOPWATCH = Stopwatch()


@functools.lru_cache(maxsize=1)
def _shared_sample(case: Case, seed: int) -> Sample:
    """Implementations take turns on a case, and share its data and its reference."""
    return sample_of(case, seed)


def benchmark(
    key: Key,
    case: Case,
    implementation: Implementation,
    seed: int,
    device: DeviceInfo,
    sampler: Sampler,
) -> Result:
    def attempt() -> Result:
        require_host_room(case, device)
        sample = _shared_sample(case, seed)
        started = time.perf_counter()
        prepared = implementation.prepare(sample.problem(for_timing=True))
        build_s = time.perf_counter() - started
        prepared.load(sample.call.inputs, sample.poison())
        first_run_s, _ = _timed_run(prepared)
        result = judged(key, sample, prepared.read(), prepared.rules)
        if result.record.verdict.fails():
            return result
        tensors = (*sample.call.inputs.values(), *sample.expected.values())
        timing = msgspec.structs.replace(
            measure(prepared, sampler, sum(each.nbytes for each in tensors)),
            bytes=sample.layer.least_bytes(sample.call, sample.expected, device.on_chip_bytes),
            build_s=build_s,
            first_run_s=first_run_s,
        )
        return result.amended(timing=timing)

    return contained(key, attempt)


def measure(prepared: Prepared, sampler: Sampler, nbytes: int) -> Timing:
    warm = [_timed_run(prepared) for _ in range(_WARM_UP_RUNS)]
    note = prepared.timer_problem()
    readings = [(wall, device) for wall, device in warm if device is not None]
    if not note and any(not 0 < device <= 1.1 * wall for wall, device in readings):
        note = "the driver's timer disagrees with the wall clock on this case"
    on_device = bool(readings) and not note
    samples, walls = [], []

    def run_once() -> None:
        wall, device = _timed_run(prepared)
        walls.append(wall)
        samples.append(device if on_device and device else wall)
        STOPWATCH.advance(samples[-1])

    affordable = int(_SAMPLING_SECONDS / min(wall for wall, _ in warm))
    sampler(run_once, max(_FEWEST_SAMPLES, min(affordable, _MOST_SAMPLES)))
    launches = prepared.launches if isinstance(prepared, OpenCLCase) else ()
    return Timing(
        clock="device" if on_device else "wall",
        clock_note=note,
        samples_s=tuple(float(f"{each:.6g}") for each in samples),
        wall_s=statistics.median(walls),
        bytes=nbytes,
        footprint_bytes=nbytes,
        upload_s=prepared.upload_s,
        download_s=prepared.download_s,
        kernels=tuple(
            KernelSizes(each.entry, each.options, each.global_size, each.local_size)
            for each in launches
        ),
    )


def _timed_run(prepared: Prepared) -> tuple[float, float | None]:
    started = time.perf_counter()
    device = prepared.run()
    return time.perf_counter() - started, device
