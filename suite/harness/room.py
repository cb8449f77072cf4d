"""Refuses a case that is too large for the host or too slow for the device, before it runs."""

import contextlib
import math
from collections.abc import Iterator

import psutil

from suite.adapters.interface import Implementation
from suite.datasets.case import Case
from suite.datasets.values import REPEATED
from suite.errors import HostError, ImplementationError, UnsupportedError
from suite.harness.boundary import in_implementation
from suite.harness.sample import sample_of
from suite.host import address_space_left, memory_limit
from suite.runs.device import DeviceInfo

# The host holds each tensor as made, as sent, as read back, and the device's may be there too.
_COPIES = 4
# Aimed patterns are worked out in float64, for every element.
_AIMING_BYTES = 48
_CHEAP_PATTERNS = ("random", "planted", "every_value", "calibrated", REPEATED)
# The share of the memory that a case may ask for, on a machine that does nothing else.
_USABLE_SHARE = 0.75
_LARGE_BYTES = 1 << 28

# Operating systems reset a GPU whose kernel runs for two seconds.
_LONGEST_LAUNCH_S = 1.0
_SURELY_QUICK_ELEMENTS = 1 << 22
_SHRINK_FACTORS = (256, 16)


@contextlib.contextmanager
def within_room(case: Case, implementation: Implementation, device: DeviceInfo) -> Iterator[None]:
    """A case that can never fit is unsupported. One that does not fit just now is a HostError."""
    needed, limit = _host_bytes(case), memory_limit()
    size = math.prod(case.shape) * case.dtype.itemsize
    sizes = f"the input has {size:,} bytes, and judging it takes about {needed:,} on the host"
    too_large = UnsupportedError(
        f"too large: {sizes}, where the limit is {limit:,}. "
        f"The device allows buffers of {device.max_buffer_bytes:,}"
    )
    if needed > _USABLE_SHARE * limit and needed > _LARGE_BYTES:
        raise too_large
    if needed > (free := psutil.virtual_memory().available):
        raise HostError(f"too little memory is free: {sizes}, where {free:,} are free")
    if device.kind == "gpu" and device.has_watchdog and implementation.has_kernels:
        _require_short_launches(case, implementation)
    try:
        yield
    except (MemoryError, HostError) as error:
        # Under `ulimit` a second try would end the same way.
        is_limited = address_space_left() is not None and needed > _LARGE_BYTES
        if is_limited and "memory" in f"{type(error).__name__} {error}".lower():
            raise too_large from None
        raise


def _host_bytes(case: Case) -> int:
    count = math.prod(case.shape)
    # Without a stated output type, a one-byte input turns into float32 and others into bytes.
    output = case.out_dtype.itemsize if case.out_dtype is not None else 4 // case.dtype.itemsize
    aiming = 0 if case.pattern in _CHEAP_PATTERNS else _AIMING_BYTES
    needed = count * max(_COPIES * (case.dtype.itemsize + output), aiming)
    return needed + _COPIES * (case.weight_count + 4 * case.outputs * math.prod(case.shape[:-1]))


def _require_short_launches(case: Case, implementation: Implementation) -> None:
    """Estimates from smaller sizes. A small one leaves the GPU half idle, so it errs upwards."""
    if case.elements <= _SURELY_QUICK_ELEMENTS or case.tensor:
        return
    per_element = 0.0
    for smaller in map(case.shrunk, _SHRINK_FACTORS):
        if per_element * smaller.elements > _LONGEST_LAUNCH_S:
            break
        per_element = _longest_launch(smaller, implementation) / smaller.elements
        if per_element * case.elements <= _LONGEST_LAUNCH_S:
            return
    seconds = per_element * case.elements
    raise UnsupportedError(
        f"too slow: by smaller sizes, one launch would take about {seconds:.1f} s, "
        "and a GPU's watchdog may reset it after 2 s"
    )


def _longest_launch(case: Case, implementation: Implementation) -> float:
    """0 where the smaller case does not run: the real one will say why."""
    problem = sample_of(case, 0).problem(for_timing=True)
    with contextlib.suppress(UnsupportedError, ImplementationError), in_implementation():
        prepared = implementation.prepare(problem)
        prepared.load_blank(problem.call.inputs, problem.outputs)
        prepared.run()
        reading = prepared.timed_run()
        return reading.wall_s if prepared.timer_problem() else max(reading.launches_s, default=0)
    return 0.0
