"""Refuses a case before it runs: one that is not offered, too large, or too slow for a GPU."""

import contextlib
import math
from collections.abc import Iterator

import psutil

from suite.adapters.interface import Implementation, outline_of
from suite.datasets.case import Case
from suite.datasets.values import REPEATED
from suite.errors import HostError, ImplementationError, UnsupportedError
from suite.harness.boundary import in_implementation
from suite.harness.sample import sample_of
from suite.host import address_space_left, memory_limit
from suite.reference import LAYERS
from suite.runs.device import DeviceInfo

_COPIES = 4  # of a tensor on the host: as made, as sent, on the device, and as read
_PATTERN_BYTES = 48  # temporary bytes for each element, to make data that lie on ties and edges
_CHEAP_PATTERNS = ("random", "planted", "every_value", "calibrated", REPEATED)
_USABLE_SHARE = 0.75  # of the memory: what a case may ask for on an otherwise idle machine
_LARGE_BYTES = 1 << 28

_LONGEST_LAUNCH_S = 1.0  # operating systems reset a GPU whose kernel runs for two seconds
_SURELY_QUICK_ELEMENTS = 1 << 22
_SHRINK_FACTORS = (256, 16)  # a large case is first timed at 1/256 of its size, then at 1/16


def require_offered(case: Case, implementation: Implementation) -> None:
    """Raises UnsupportedError early, so that no data are made for a case that is not offered."""
    implementation.require_taken(case.arrangement)
    if implementation.has_kernels and not case.tensor:  # peers and users' tensors are checked later
        problem = outline_of(case)  # its types and shapes, without data
        with in_implementation():
            implementation.require_offered(problem)


@contextlib.contextmanager
def within_room(case: Case, implementation: Implementation, device: DeviceInfo) -> Iterator[None]:
    """A case that can never fit is unsupported. One that does not fit just now is a HostError."""
    needed, limit = _host_bytes(case), memory_limit()
    size = sum(tensor.nbytes for tensor in case.inputs.values())
    sizes = f"the input has {size:,} bytes, and judging it takes about {needed:,} on the host"
    too_large = UnsupportedError(
        f"too large: {sizes}, where the limit is {limit:,}. "
        f"The device allows buffers of {device.max_buffer_bytes:,}"
    )
    is_large = needed > _LARGE_BYTES  # a small case is never unsupported, however low the limit
    if is_large and needed > _USABLE_SHARE * limit:
        raise too_large
    if needed > (free := psutil.virtual_memory().available):
        raise HostError(f"too little memory is free: {sizes}, where {free:,} are free")
    if device.kind == "gpu" and device.has_watchdog and implementation.has_kernels:
        _require_short_launches(case, implementation)
    try:
        yield
    except (MemoryError, HostError) as error:
        has_ulimit = address_space_left() is not None  # then a second try would end the same way
        is_out_of_memory = "memory" in f"{type(error).__name__} {error}".lower()
        if is_large and has_ulimit and is_out_of_memory:
            raise too_large from None
        raise


def _host_bytes(case: Case) -> int:
    tensors = (*case.inputs.values(), *case.outputs.values())
    to_make_data = 0 if case.pattern in _CHEAP_PATTERNS else _PATTERN_BYTES * math.prod(case.shape)
    return max(_COPIES * sum(tensor.nbytes for tensor in tensors), to_make_data)


def _require_short_launches(case: Case, implementation: Implementation) -> None:
    """Times ever larger shrunk copies of the case, until one predicts a short enough launch."""
    if case.size <= _SURELY_QUICK_ELEMENTS or case.tensor:  # a user's tensor cannot be shrunk
        return
    work, seconds_per_work = _work(case), 0.0
    for smaller in map(case.shrunk, _SHRINK_FACTORS):
        if seconds_per_work * _work(smaller) > _LONGEST_LAUNCH_S:
            break  # even this shrunk copy would be too slow, so the case is refused
        seconds_per_work = _longest_launch(smaller, implementation) / _work(smaller)
        if seconds_per_work * work <= _LONGEST_LAUNCH_S:
            return  # the full size is quick enough
    seconds = seconds_per_work * work  # an overestimate, as it scales up the fixed overhead too
    raise UnsupportedError(
        f"too slow: by smaller sizes, one launch would take about {seconds:.1f} s, "
        "and a GPU's watchdog may reset it after 2 s"
    )


def _work(case: Case) -> int:
    """What a launch's time grows with: a product's operations, or else the elements."""
    return LAYERS[case.layer].operations(outline_of(case).call) or case.size


def _longest_launch(case: Case, implementation: Implementation) -> float:
    """The seconds of the case's longest launch. 0 if it does not run, which is reported later."""
    problem = sample_of(case, 0).problem(for_timing=True)
    with contextlib.suppress(UnsupportedError, ImplementationError), in_implementation():
        prepared = implementation.prepare(problem)
        prepared.load_blank(problem.call.inputs, problem.outputs)
        prepared.run()
        reading = prepared.timed_run()
        return reading.wall_s if prepared.timer_problem() else max(reading.launches_s, default=0)
    return 0.0
