"""The device's own timer: whether it can be believed, and how to keep the host out of it."""

import functools
import time
from collections.abc import Sequence

import numpy as np
import pyopencl as cl

from suite.impl.runtime.context import Context, driver_errors
from suite.impl.runtime.executor import Executor
from suite.impl.runtime.files import own_source
from suite.impl.runtime.launch import Launch, Scratch, Value

# Long enough for the launch's own cost to vanish in it.
_LONG_ENOUGH_S = 0.02
_ITERATIONS_OF_A_CHECK = 1024
# Python enqueues a whole run in this time.
_HEAD_START_S = 0.0005
_SPIN_ITERATIONS = [1 << power for power in range(12, 25)]


def seconds_of(events: Sequence[cl.Event]) -> float | None:
    """From the first start to the last end, so the gaps between kernels count."""
    try:
        return float(events[-1].profile.end - events[0].profile.start) * 1e-9
    except cl.Error:
        return None


@functools.lru_cache(maxsize=4)
def timer_problem(context: Context) -> str:
    """Empty if events time a long piece of work as the wall clock does."""
    count = 64
    with driver_errors("checking the timer"):
        while (readings := _readings(context, count))[0][0] < _LONG_ENOUGH_S and count < 1 << 30:
            count *= 4
    # The host can be held up at any time, so one good reading is enough.
    if any(device and 0.5 * wall <= device <= 1.1 * wall for wall, device in readings):
        return ""
    wall, device = readings[0]
    if device is None:
        return "the driver's events carry no times"
    return f"the driver's timer reads {device:.3g} s for work that takes {wall:.3g} s"


def keep_busy(context: Context) -> cl.Event:
    """Enqueues a moment's work, so that what follows is in the queue before the device wants it."""
    return _spinner(context).enqueue(context.queue, {})[0]


@functools.lru_cache(maxsize=4)
def _spinner(context: Context) -> Executor:
    for iterations in _SPIN_ITERATIONS:
        spinner = Executor(context, [_spin(iterations)])
        events = [spinner.enqueue(context.queue, {})[0] for _ in range(3)]
        events[-1].wait()
        if min(seconds_of([each]) or 0 for each in events) >= _HEAD_START_S:
            break
    return spinner


def _spin(iterations: int, work_items: int = 1) -> Launch:
    arguments = Scratch("unused", 4), Value(np.array(iterations, np.uint32))
    return Launch(own_source("runtime/spin.cl"), (), "spin", arguments, (work_items,), None)


def _readings(context: Context, count: int) -> list[tuple[float, float | None]]:
    """Wall and device seconds of warm runs, the quickest first."""
    executor = Executor(context, [_spin(_ITERATIONS_OF_A_CHECK, count)])
    readings = []
    for _ in range(4):
        started = time.perf_counter()
        events = [executor.enqueue(context.queue, {})[0]]
        events[-1].wait()
        readings.append((time.perf_counter() - started, seconds_of(events)))
    return sorted(readings[1:], key=lambda reading: reading[0])
