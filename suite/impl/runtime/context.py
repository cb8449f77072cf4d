"""A device, with the launch parameters that the operators use on it."""

from suite.backend.opencl import DeviceLike, LocalBackend
from suite.impl.tuning import target_for


class BaseContext(LocalBackend):
    """Has the default parameters. The public `Context` can also read a tuning file."""

    def __init__(self, device: DeviceLike = None) -> None:
        super().__init__(device)
        self.target = target_for(self.info)
