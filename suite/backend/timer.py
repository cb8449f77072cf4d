"""Checks the device's timer, and provides the work that precedes a timed run."""

import functools
from pathlib import Path

import numpy as np

from suite.backend.interface import Backend, Times, Work
from suite.backend.launch import Launch, Scratch, Tensor, Value
from suite.backend.opencl import driver_errors
from suite.sources import read_source

_SPIN_FILE, _EVICT_FILE = Path(__file__).with_name("spin.cl"), Path(__file__).with_name("evict.cl")
_LONG_ENOUGH_S = 0.02  # a run of this length makes the cost of launching it negligible
_ITERATIONS_OF_A_CHECK = 1024
_WORK_ITEMS_OF_A_CHECK = [4**power for power in range(3, 16)]
_HEAD_START_S = 0.0005  # long enough for Python to enqueue a whole run
_SPIN_ITERATIONS = [1 << power for power in range(12, 25)]
_VECTOR_BYTES, _VECTORS_FOR_A_CPU_ITEM = 16, 1024


@functools.lru_cache(maxsize=4)
def timer_problem(context: Backend) -> str:
    """Why the device's timer cannot be trusted, or nothing if it agrees with the wall clock."""
    with driver_errors("checking the timer"):
        for work_items in _WORK_ITEMS_OF_A_CHECK:
            runs = _warm_runs(context, work_items)  # each is a long launch and a trivial one
            if min(run.wall_s for run in runs) >= _LONG_ENOUGH_S:
                break
    if any(len(run.spans) != 2 for run in runs):  # each of the two launches should have a span
        return "the driver's events carry no times"
    # The host can be held up at any time, so one good reading is enough.
    if not any(0.5 * run.wall_s <= run.launches_s[0] <= 1.1 * run.wall_s for run in runs):
        wall, device = runs[0].wall_s, runs[0].launches_s[0]
        return f"the driver's timer reads {device:.3g} s for work that takes {wall:.3g} s"
    # The second launch does almost nothing, so it cannot take as long as the first.
    if all(run.launches_s[1] > 0.9 * run.launches_s[0] for run in runs):
        return "the driver's timer gives each command the times of its whole batch"
    return ""


def head_start(context: Backend) -> Work:
    """Keeps the device busy for a moment, so that Python can enqueue a whole run behind it."""
    return context.work([_spin(head_start_iterations(context))], {})


def eviction(context: Backend, nbytes: int) -> Work:
    """Work that evicts the cache, by reading a new buffer of about `nbytes`."""
    vectors = _VECTORS_FOR_A_CPU_ITEM if context.info.kind == "cpu" else 1
    items = max(min(nbytes, context.info.max_buffer_bytes) // (_VECTOR_BYTES * vectors), 1)
    zeros = context.allocate(size := items * vectors * _VECTOR_BYTES)
    zeros.fill(range(size), 0)
    arguments = Tensor("zeros"), Value(np.array(vectors, np.uint32))
    launch = Launch(read_source(_EVICT_FILE), (), "evict", arguments, (items,), None)
    return context.work([launch], {"zeros": (zeros, 0)})


@functools.lru_cache(maxsize=4)
def head_start_iterations(context: Backend) -> int:
    for iterations in _SPIN_ITERATIONS:
        spinner = context.work([_spin(iterations)], {})
        if min(spinner.timed_run().device_s or 0 for _ in range(3)) >= _HEAD_START_S:
            break
    return iterations


@functools.cache
def spin_source() -> str:
    return read_source(_SPIN_FILE)


def _spin(iterations: int, work_items: int = 1) -> Launch:
    arguments = Scratch("unused", 4), Value(np.array(iterations, np.uint32))
    return Launch(spin_source(), (), "spin", arguments, (work_items,), None)


def _warm_runs(context: Backend, work_items: int) -> list[Times]:
    """Three timings of a long launch followed by a short one, with the quickest first."""
    work = context.work([_spin(_ITERATIONS_OF_A_CHECK, work_items), _spin(1)], {})
    work.run()
    return sorted(work.timed_run() for _ in range(3))
