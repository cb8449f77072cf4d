"""Keeps a phone's GPU busy until its governor has raised the clock."""

import math
import statistics

from suite.adapters.interface import Prepared

# A governor looks at the load every 10 to 100 ms, and may raise the clock by one step each time.
_BURST_SECONDS, _MOST_RUNS_IN_A_BURST, _TIMED_RUNS_IN_A_BURST = 0.1, 2000, 5
_STEADY_BURSTS, _STEADY_RATIO, _MOST_BURSTS, _MOST_SECONDS = 3, 1.03, 30, 3.0


def warmed_until_steady(prepared: Prepared, pace_s: float) -> float:
    """Returns the wall time that a run takes by then."""
    has_timer, times, spent_s = not prepared.timer_problem(), list[float](), 0.0
    while not _is_steady(times) and len(times) < _MOST_BURSTS and spent_s < _MOST_SECONDS:
        count = _runs_in_a_burst(pace_s)
        for _ in range(count - _TIMED_RUNS_IN_A_BURST):
            prepared.run()
        # They are asked for together, so that the GPU does not wait for a round trip.
        fetches = [prepared.ask_timed_run() for _ in range(min(count, _TIMED_RUNS_IN_A_BURST))]
        readings = [fetch() for fetch in fetches]
        pace_s = statistics.median(reading.wall_s for reading in readings)
        times.append(min((has_timer and run.device_s) or run.wall_s for run in readings))
        spent_s += count * pace_s
    if prepared.is_remote:
        # The GPU fell idle during the last round trip. These runs are sent with the timed ones.
        for _ in range(_runs_in_a_burst(pace_s)):
            prepared.run()
    return pace_s


def _runs_in_a_burst(pace_s: float) -> int:
    return min(math.ceil(_BURST_SECONDS / pace_s), _MOST_RUNS_IN_A_BURST)


def _is_steady(times: list[float]) -> bool:
    last = times[-_STEADY_BURSTS:]
    return len(last) == _STEADY_BURSTS and max(last) <= _STEADY_RATIO * min(last)
