"""A device, with the launch parameters that the operators use on it."""

from pathlib import Path

from suite.backend.opencl import DeviceLike, LocalBackend
from suite.impl.tuning import target_for
from suite.impl.tuning.file import tuned_entries


class Context(LocalBackend):
    """`device` is what `--device` takes, a `pyopencl.Device`, or a queue of the caller's own.

    `tuning` is a file that `clquant tune` wrote for that device.
    """

    def __init__(self, device: DeviceLike = None, tuning: str | Path | None = None) -> None:
        super().__init__(device)
        entries = [] if tuning is None else tuned_entries(Path(tuning).expanduser(), self.info)
        self.target = target_for(self.info, tuning=entries)
