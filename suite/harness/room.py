"""Refuses a case that the host cannot hold, before any of its data are made."""

import math

import psutil

from suite.datasets.case import Case
from suite.datasets.values import REPEATED
from suite.errors import UnsupportedError
from suite.runs.device import DeviceInfo

# The host holds each tensor as made, as sent, as read back, and the device's may be there too.
_COPIES = 4
# Aimed patterns are worked out in float64, for every element.
_AIMING_BYTES = 48
_CHEAP_PATTERNS = ("random", "planted", "every_value", "calibrated", REPEATED)


def require_host_room(case: Case, device: DeviceInfo) -> None:
    count = math.prod(case.shape)
    # Without a stated output type, a one-byte input turns into float32 and others into bytes.
    output = case.out_dtype.itemsize if case.out_dtype is not None else 4 // case.dtype.itemsize
    aiming = 0 if case.pattern in _CHEAP_PATTERNS else _AIMING_BYTES
    needed = count * max(_COPIES * (case.dtype.itemsize + output), aiming)
    needed += _COPIES * (case.weight_count + 4 * case.outputs * math.prod(case.shape[:-1]))
    if needed > (free := psutil.virtual_memory().available):
        raise UnsupportedError(
            f"too large: the input has {count * case.dtype.itemsize:,} bytes, and judging it takes "
            f"about {needed:,} on the host, where {free:,} are free. "
            f"The device allows buffers of {device.max_buffer_bytes:,}"
        )
