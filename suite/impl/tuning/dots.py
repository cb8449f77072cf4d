"""The integer dot product instructions that a device reports, by their names in common/dot.h."""

import re

from suite.runs.device import DeviceInfo

NEED_NO_CHECK = "NVIDIA", "NATIVE", "PORTABLE"  # every release is validated with these
_FIRST_WITH_DP4A = 6, 1  # NVIDIA's compute capability
_BY_EXTENSION = {
    "cl_qcom_dot_product8": "QUALCOMM",
    "cl_arm_integer_dot_product_accumulate_int8": "ARM_ACCUMULATING",
    "cl_arm_integer_dot_product_int8": "ARM",
}
# AMD's drivers have no extension for it, and name a device by its instruction set.
_BY_NAME = {
    r"gfx1[12]\d\w\b": "AMD_MIXED",  # RDNA 3 and 4
    r"gfx(90[68a]|9[45]\d|101[12]|103\d)\b": "AMD_SIGNED",  # Vega 20, CDNA and RDNA 2
}


def vendor_dots(device: DeviceInfo) -> list[str]:
    reported = [dot for name, dot in _BY_EXTENSION.items() if name in device.extensions]
    return reported + [dot for name, dot in _BY_NAME.items() if re.match(name, device.name)]


def dots_of(device: DeviceInfo) -> list[str]:
    """The best comes first. The last works on every device."""
    if device.compute_capability >= _FIRST_WITH_DP4A:
        return ["NVIDIA"]
    standard = ["KHRONOS"] if "cl_khr_integer_dot_product" in device.extensions else []
    return [*standard, *vendor_dots(device), "NATIVE"]
