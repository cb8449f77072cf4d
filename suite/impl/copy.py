"""A plain copy of float32 elements, the yardstick of the benchmark: kernels/copy.cl."""

from suite.impl.launch import Launch, Tensor
from suite.impl.planning import Kernel, plan_map
from suite.impl.tuning import Tuning
from suite.tensor.types import FLOAT32


def plan_copy(tuning: Tuning, count: int) -> list[Launch]:
    kernel, src = Kernel("copy.cl", "copy", FLOAT32, FLOAT32), Tensor("src")
    # A copy has no parameters, so any readable buffer serves as its table.
    return plan_map(tuning, kernel, src, Tensor("dst"), src, count=count, run=count, channels=1)
