"""A kernel that only multiplies, the yardstick for compute-bound products: peak.cl."""

import numpy as np

from suite.backend.launch import Launch, Tensor
from suite.impl.skeletons.planning import Dispatch, Kernel, launch_of, values
from suite.impl.skeletons.product import dot_macros
from suite.impl.skeletons.product.tiling import WARP, native_width
from suite.impl.tuning import Target

ONES_BYTES = 1024
# For each shape of work (see impl/tuning): the work-items of a compute unit, and their iterations.
_WORK = {"cpu": (128, 2048), "gpu": (1024, 512), "lanes": (256, 64)}
# These give enough sums to hide the latency of an instruction, and few enough for 16 registers.
_COLUMNS, _CHAINS = 2, 12  # peak.cl keeps 4 rows of _COLUMNS integer sums, or _CHAINS float sums
_STEPS = 8  # the multiply-adds on each float sum in one iteration


def plan_peak(target: Target, arithmetic: str) -> tuple[Launch, int]:
    """Reads `ones` and writes `totals`. Also gives the multiply-adds of one work-item."""
    items, iterations = _WORK[target.work_shape]
    integers = arithmetic == "int8"
    group = target.group(1 if target.cpu_shape else 128)
    on_tensor_cores = integers and target.has_tensor_cores and group >= WARP
    macros = {**dot_macros(target), "INTEGERS": int(integers), "TENSOR_CORES": int(on_tensor_cores)}
    # NVIDIA has the registers for more columns, so each load of a row serves more products.
    columns = 2 * _COLUMNS if macros["DOT"] == "NVIDIA" else _COLUMNS
    if target.has_vnni and native_width(target) == 16:  # its instruction has a long latency
        columns = _COLUMNS + 1
    macros |= {"COLUMNS": columns, "CHAINS": _CHAINS, "STEPS": _STEPS, "ITERATIONS": iterations}
    if on_tensor_cores:
        per_iteration = 4 * 16 * 32  # 4 tiles * a work-item's 16 sums in each * 32 bytes of K
    elif integers:
        per_iteration = 4 * columns * native_width(target) * 16  # 4 rows of sums * 16 bytes of K
    else:
        per_iteration = _CHAINS * native_width(target) * _STEPS
    kernel = Kernel("skeletons/product/peak.cl", "multiply_ones_only")
    (zero,), (one,) = values(np.uint32, 0), values(np.float32, 1)  # unknown to the compiler
    arguments = Tensor("ones"), Tensor("totals"), zero, one
    work = Dispatch(items * target.device.compute_units, group)
    return launch_of(target, kernel, macros, arguments, work), per_iteration * iterations
