"""The context that users create: a device, and optionally a tuning file for it."""

import warnings
from pathlib import Path

from suite.backend.opencl import DeviceLike
from suite.impl.runtime.operator import BaseContext
from suite.impl.settings import tuned_entries
from suite.impl.skeletons.product.dot_check import checked_target


class Context(BaseContext):
    """`device` is what `--device` takes, a `pyopencl.Device`, or a queue of the caller's own.

    `tuning` is a file that `clquant tune` wrote for that device.
    """

    def __init__(self, device: DeviceLike = None, tuning: str | Path | None = None) -> None:
        super().__init__(device)
        if tuning is not None:
            entries, left_out = tuned_entries(Path(tuning).expanduser(), self.info)
            for note in left_out:
                warnings.warn(note, stacklevel=2)
            self.target = checked_target(self, tuning=entries)
