"""A plain copy of float32 elements, the yardstick of the benchmark: copy.cl."""

from suite.backend.launch import Launch, Tensor
from suite.impl.skeletons.map import Channels, plan_map
from suite.impl.skeletons.planning import Kernel
from suite.impl.tuning import Target


def plan_copy(target: Target, count: int) -> list[Launch]:
    # map.h reads a table of scales, which a copy ignores. So any buffer serves, as one entry.
    channels = Channels(Tensor("src"), line_steps=count, run_steps=count)
    kernel = Kernel("skeletons/map/copy.cl", "copy")
    return plan_map(target, kernel, Tensor("src"), Tensor("dst"), channels, count)
