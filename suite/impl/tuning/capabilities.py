"""What a device can do, as far as the kernels care. It follows from the stored device alone."""

from collections.abc import Collection
from dataclasses import dataclass

from suite.runs.device import DeviceInfo

# NVIDIA's compute capabilities.
_FIRST_WITH_DP4A, _FIRST_WITH_MMA = (6, 1), (8, 0)
_FIRST_WITH_BFLOATS, _FIRST_WITH_FLOAT8S = (8, 0), (9, 0)


@dataclass(frozen=True)
class Capabilities:
    info: DeviceInfo
    exact_divide: bool
    has_fma: bool
    has_doubles: bool
    dot: str  # the integer dot product instruction: see skeletons/common/dot.h
    has_tensor_cores: bool
    converts_bfloats: bool  # with NVIDIA's instruction
    converts_float8s: bool  # likewise


def capabilities_of(device: DeviceInfo, without: Collection[str] = ()) -> Capabilities:
    """The options soft-divide, no-fma and portable-dot in `without` each hide a capability."""
    dot = "KHRONOS" if "cl_khr_integer_dot_product" in device.extensions else "NATIVE"
    if device.compute_capability >= _FIRST_WITH_DP4A:
        dot = "NVIDIA"
    if "portable-dot" in without:
        dot = "PORTABLE"
    return Capabilities(
        info=device,
        exact_divide=device.exact_divide and "soft-divide" not in without,
        has_fma=device.has_fma and "no-fma" not in without,
        has_doubles="cl_khr_fp64" in device.extensions and "no-fma" not in without,
        dot=dot,
        has_tensor_cores=dot == "NVIDIA" and device.compute_capability >= _FIRST_WITH_MMA,
        converts_bfloats=device.compute_capability >= _FIRST_WITH_BFLOATS,
        converts_float8s=device.compute_capability >= _FIRST_WITH_FLOAT8S,
    )
