"""The highest rates that a device can reach. A run that seems faster is not reported."""

from suite.runs.device import DeviceInfo
from suite.runs.record import Timing

# Some ten times what any device has, its caches and tensor cores included.
_MOST_BYTES_PER_S, _MOST_OPERATIONS_PER_S = 1e14, 5e16
# A kernel that only reads may be twice as fast as a copy, and other work may have slowed the copy.
_MOST_TIMES_COPY_RATE = 3


class Ceiling:
    def __init__(self, device: DeviceInfo) -> None:
        self._device = device
        self._copy_bytes_per_s = 0.0  # the best rate so far of a copy too large for the cache

    def note_copy(self, timing: Timing) -> None:
        if timing.footprint_bytes >= self._device.memory_bound_bytes:
            rate = timing.bytes / min(timing.samples_s)  # `bytes` counts those read and written
            self._copy_bytes_per_s = max(self._copy_bytes_per_s, rate)

    def least_s(self, footprint_bytes: int, operations: int, *, obeys_copy_rate: bool) -> float:
        """The shortest believable time. `obeys_copy_rate` is true for any kernel but a copy."""
        exceeds_cache = footprint_bytes >= self._device.memory_bound_bytes
        bytes_per_s = _MOST_BYTES_PER_S
        if obeys_copy_rate and exceeds_cache and self._copy_bytes_per_s > 0:
            bytes_per_s = _MOST_TIMES_COPY_RATE * self._copy_bytes_per_s
        return max(footprint_bytes / bytes_per_s, operations / _MOST_OPERATIONS_PER_S)
