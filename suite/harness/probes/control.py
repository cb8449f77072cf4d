"""Probes of barriers, loops and dot products (control.cl). Each cites its specification section."""

from dataclasses import replace
from functools import partial

import numpy as np

from suite.backend.interface import Backend
from suite.backend.launch import Local, Value
from suite.errors import UnsupportedError
from suite.harness.probes.experiment import Experiment, Probe, probe_launch
from suite.impl.skeletons.product import dot_check
from suite.impl.tuning import target_for
from suite.impl.tuning.dots import vendor_dots
from suite.tensor.types import Array

_GROUPS, _SIZES = 5, (1, 3, 7, 33, 100, 255)  # a reduction's work-groups, and their sizes
_BARRIER_SECTION = "Synchronization Functions"
_launch = partial(probe_launch, "control.cl")


def _reduction(size: int, context: Backend) -> Experiment:
    launch = replace(_launch("REDUCTION", _GROUPS * size, Local(4 * size)), local_size=(size,))
    if size > context.info.max_work_group:
        raise UnsupportedError(f"work-groups hold {context.info.max_work_group} at most")
    operands = np.random.default_rng(size).integers(-1000, 1000, (_GROUPS, size), np.int32)
    sums = operands.sum(axis=1, dtype=np.int32)[None]
    return Experiment(launch, operands, sums, ["barrier and local memory"])


def _loops(context: Backend) -> Experiment:
    # Around and beyond 65,535, where some drivers cut a loop short.
    turns = np.array([1000, 65_535, 65_536, 70_000, 300_000], np.uint32)

    def describe(returned: Array) -> str:
        cut = returned[0] != turns
        if cut.any():
            return f"a loop of {turns[cut][-1]:,} turns stops after {returned[0][cut][-1]:,}"
        return f"a loop of {turns[-1]:,} turns runs to its end"

    return Experiment(_launch("LOOP", turns.size), turns, turns[None], ["while"], describe=describe)


def _dot_products(context: Backend) -> Experiment:
    if "cl_khr_integer_dot_product" not in context.info.extensions:
        raise UnsupportedError("the device does not offer cl_khr_integer_dot_product")
    rng, count = np.random.default_rng(0), 1024
    pool = [0, 1, 127, 128, 255, *rng.integers(0, 256, 11)]
    octets = rng.choice(pool, (3, count, 4)).astype(np.uint8)
    operands = octets.view(np.uint32)[..., 0]
    signed, unsigned = octets.view(np.int8).astype(np.int64), octets.astype(np.int64)
    # Accumulators: 0, and values near both ends of int32, where the sum must saturate.
    operands[2] = rng.choice([0, 2**31 - 9, 2**31 + 9], count)
    both_signed = (signed[0] * signed[1]).sum(axis=1)
    accumulated = both_signed + operands[2].view(np.int32)
    results = {
        "dot_4x8packed_ss_int": both_signed,
        "dot_4x8packed_uu_uint": (unsigned[0] * unsigned[1]).sum(axis=1),
        "dot_4x8packed_us_int": (unsigned[0] * signed[1]).sum(axis=1),
        "dot_acc_sat_4x8packed_ss_int": np.clip(accumulated, -(2**31), 2**31 - 1),
    }
    launch = _launch("DOT", count, Value(np.array(count, np.uint32)), options=("-cl-std=CL3.0",))
    return Experiment(launch, operands, np.array(list(results.values()), np.int32), list(results))


def _vendor_dot_products(context: Backend) -> Experiment:
    """The check by which `tuned` decides whether to use the built-in."""
    if not (dots := vendor_dots(context.info)):
        raise UnsupportedError("the device offers no dot product of Arm, Qualcomm or AMD")
    launch = dot_check.plan_check(replace(target_for(context.info), dot=dots[0]))
    return Experiment(launch, *dot_check.operands_and_results(), dot_check.FUNCTIONS)


PROBES = [
    *(Probe("reductions", f"group{n}", _BARRIER_SECTION, partial(_reduction, n)) for n in _SIZES),
    Probe("loops", "long", "Iteration statements, as in C99", _loops),
    Probe("dot_products", "packed", "cl_khr_integer_dot_product", _dot_products),
    Probe("dot_products", "vendor", "the vendor's extension or built-in", _vendor_dot_products),
    # The timer has no kernel: `run_probe` compares its events with the wall clock.
    Probe("timer", "events", "Profiling Operations on Memory Objects and Kernels", design=None),
]
