"""A plain copy of float32 elements, the yardstick of the benchmark: kernels/copy.cl."""

from suite.impl.launch import Launch, Tensor
from suite.impl.maps import Channels, plan_map
from suite.impl.planning import Kernel
from suite.impl.tuning import Tuning


def plan_copy(tuning: Tuning, count: int) -> list[Launch]:
    # A copy has no parameters, so any readable buffer serves as its table.
    channels = Channels(Tensor("src"), length=count, run=count)
    kernel = Kernel("copy.cl", "copy")
    return plan_map(tuning, kernel, Tensor("src"), Tensor("dst"), channels, count)
