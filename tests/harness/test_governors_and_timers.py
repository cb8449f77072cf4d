"""Timing on models of a phone's GPU, and of a driver that times whole batches."""

import pytest

from suite.adapters.interface import Prepared, Reading
from suite.backend.interface import Times
from suite.backend.timer import timer_problem
from suite.harness.timing import measure


class GovernedGpu(Prepared):
    """Its clock goes up a step after each 100 ms of work, from a fifth of the highest."""

    load = read = None

    def __init__(self, fastest_s, slowness=lambda busy_s: 5 / min(1 + busy_s // 0.1, 5)):
        self.fastest_s, self.slowness, self.busy_s = fastest_s, slowness, 0.0

    def timed_run(self):
        seconds = self.fastest_s * self.slowness(self.busy_s)
        self.busy_s += seconds
        return Reading(seconds + 2e-5, seconds)

    run = timed_run


@pytest.mark.parametrize("fastest_s", [5e-5, 1e-3, 0.04])
def test_a_governed_gpu_is_timed_at_its_highest_clock(fastest_s):
    gpu = GovernedGpu(fastest_s)
    first = gpu.timed_run()
    timing = measure(gpu, 1, 3, first.wall_s, first, has_governor=True)
    assert set(timing.samples_s) == {fastest_s}
    assert gpu.busy_s < 1.5


def test_warming_ends_although_the_times_never_settle():
    gpu = GovernedGpu(1e-3, lambda busy_s: 1 + busy_s)
    assert measure(gpu, 1, has_governor=True).samples_s
    assert 2.5 < gpu.busy_s < 4


class BatchingGpu(Prepared):
    """A kernel of 6 µs, whose event also spans what was queued before it."""

    load = read = None

    def __init__(self, *head_starts_s):
        self.head_starts_s, self.queued_s = list(head_starts_s), 0.0

    def keep_busy(self):
        self.head_starts_s.append(self.head_starts_s.pop(0))
        self.queued_s = self.head_starts_s[-1]
        return True

    def timed_run(self):
        queued_s, self.queued_s = self.queued_s, 0.0
        return Reading(49e-6 + queued_s, 6e-6 + queued_s)

    run = timed_run


def test_a_timer_that_adds_the_head_start_is_not_used():
    timing = measure(BatchingGpu(733e-6), 1)
    assert (timing.clock, timing.median_s, timing.wall_s) == ("wall", 49e-6, 49e-6)
    assert "adds the work that precedes a run" in timing.clock_note


def test_no_sample_passes_the_wall_time_where_only_some_runs_share_a_batch():
    timing = measure(BatchingGpu(733e-6, 733e-6, 0), 1)
    assert (timing.clock, set(timing.samples_s)) == ("device", {6e-6})


class Driver:
    """It is its own work: a launch of 30 ms, and one of 5 µs."""

    def __init__(self, spans):
        self.timed_run = self.run = lambda: Times(0.031, spans)

    def work(self, launches, places):
        assert len(launches) == 2
        return self


@pytest.mark.parametrize(
    ("spans", "problem"),
    [
        ([(0, 30_000_000), (30_000_000, 30_005_000)], ""),
        ([(0, 30_005_000)] * 2, "the driver's timer gives each command the times of its whole batch"),
        ([(2, 3)] * 2, "the driver's timer reads 1e-09 s for work that takes 0.031 s"),
        ([], "the driver's events carry no times"),
    ],
)  # fmt: skip
def test_a_drivers_timer_must_tell_two_launches_apart(spans, problem):
    assert timer_problem(Driver(spans)) == problem
