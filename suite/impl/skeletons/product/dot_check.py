"""Tries a GPU's dot product instruction on the device, before any kernel relies on it."""

from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from suite.backend.interface import Backend
from suite.backend.launch import Launch, Tensor
from suite.backend.opencl import driver_errors
from suite.errors import BuildError, DriverError
from suite.impl.skeletons.planning import Dispatch, Kernel, launch_of, values
from suite.impl.tuning import Target, target_for
from suite.impl.tuning.dots import NEED_NO_CHECK, dots_of
from suite.impl.tuning.entries import Entry
from suite.tensor.types import Array, bytes_of

FUNCTIONS = "one word", "four words", "four words below 128"  # as dot_check.cl tries them
_ITEMS = 256


def checked_target(
    context: Backend, options: Collection[str] = (), tuning: Sequence[Entry] = ()
) -> Target:
    """As `target_for`, with the best of the device's instructions that proves right."""
    target = target_for(context.info, options, tuning)
    if target.dot in NEED_NO_CHECK or target.cpu_shape:
        return target
    *to_check, fallback = (replace(target, dot=dot) for dot in dots_of(context.info))
    return next((choice for choice in to_check if _is_right(context, choice)), fallback)


def plan_check(target: Target) -> Launch:
    """Reads `operands` and writes `out`."""
    kernel = Kernel("skeletons/product/dot_check.cl", "check_dot_products")
    (count,) = values(np.uint32, _ITEMS)
    arguments = Tensor("operands"), Tensor("out"), count
    on_a_gpu = replace(target, work_shape="gpu", settings={})
    return launch_of(
        on_a_gpu, kernel, {"DOT": target.dot, "WIDTH": 4}, arguments, Dispatch(_ITEMS, 1)
    )


def operands_and_results() -> tuple[Array, Array]:
    """Extreme bytes, and sums near both ends of int32, where they must wrap."""
    rng = np.random.default_rng(0)
    pool = [0, 1, 127, 128, 129, 255, *rng.integers(0, 256, 10)]
    octets = rng.choice(pool, (_ITEMS, 6, 4, 4)).astype(np.uint8)  # [item, vector, lane, byte]
    octets[:, 5][octets[:, 5] == 128] = 129  # `plus_dots` takes no -128
    words = octets.view(np.uint32)[..., 0]
    words[:, 0] = rng.choice([0, 2**31 - 9, 2**31 + 9, 2**32 - 9], (_ITEMS, 4))
    unsigned, signed = octets[:, 1:5].astype(np.int64), octets.view(np.int8).astype(np.int64)
    products = [
        (unsigned[:, 0] * signed[:, 2]).sum(axis=-1),
        np.einsum("iwlb,iwb->il", unsigned, signed[:, 5]),
        np.einsum("iwlb,iwb->il", unsigned & 127, signed[:, 5]),
    ]
    return words, (words[:, 0] + np.stack(products)).astype(np.uint32).reshape(len(FUNCTIONS), -1)


def _is_right(context: Backend, target: Target) -> bool:
    operands, expected = operands_and_results()
    given, out = context.allocate(operands.nbytes), context.allocate(expected.nbytes)
    try:
        with driver_errors("checking the dot product"):
            given.write(0, bytes_of(operands))
            context.work([plan_check(target)], {"operands": (given, 0), "out": (out, 0)}).run()
            return np.array_equal(out.read(range(expected.nbytes))(), bytes_of(expected))
    except (BuildError, DriverError):
        return False
