"""Describes a device from its driver's answers, whether pyopencl or the agent asked for them."""

import enum
import sys
from collections.abc import Callable
from typing import Any

from suite.runs.device import DeviceInfo

_CPU, _GPU = 2, 4  # CL_DEVICE_TYPE_*
_DENORM, _INF_NAN, _ROUND_TO_NEAREST, _FMA, _EXACT_DIVIDE = 1, 2, 4, 32, 128  # CL_FP_*


class Text(enum.IntEnum):  # the CL_PLATFORM_* and CL_DEVICE_* queries whose answers are strings
    PLATFORM_VERSION, PLATFORM_NAME = 0x0901, 0x0902
    NAME, VENDOR, DRIVER_VERSION, PROFILE = 0x102B, 0x102C, 0x102D, 0x102E
    VERSION, EXTENSIONS, OPENCL_C_VERSION = 0x102F, 0x1030, 0x103D


class Number(enum.IntEnum):
    """The CL_DEVICE_* queries whose answers are numbers. MAX_WORK_ITEM_SIZES gives a list."""

    TYPE, MAX_COMPUTE_UNITS, PLATFORM = 0x1000, 0x1002, 0x1031
    MAX_WORK_GROUP_SIZE, MAX_WORK_ITEM_SIZES = 0x1004, 0x1005
    MAX_MEM_ALLOC_SIZE, GLOBAL_MEM_CACHE_SIZE, GLOBAL_MEM_SIZE = 0x1010, 0x101E, 0x101F
    LOCAL_MEM_SIZE, HOST_UNIFIED_MEMORY = 0x1023, 0x1035
    SINGLE_FP_CONFIG, HALF_FP_CONFIG, NATIVE_VECTOR_WIDTH_FLOAT = 0x101B, 0x1033, 0x103A
    IMAGE_SUPPORT, IMAGE_MAX_BUFFER_SIZE = 0x1016, 0x1040
    IMAGE2D_MAX_WIDTH, IMAGE2D_MAX_HEIGHT = 0x1011, 0x1012
    CAPABILITY_MAJOR_NV, CAPABILITY_MINOR_NV, KERNEL_EXEC_TIMEOUT_NV = 0x4000, 0x4001, 0x4005


PLATFORM_QUERIES = Text.PLATFORM_VERSION, Text.PLATFORM_NAME


def device_info(
    ask: Callable[[Text | Number], Any],
    ordinal: int,
    most_bytes: int = sys.maxsize,
    most_buffer_bytes: int = sys.maxsize,
) -> DeviceInfo:
    """`ask` gives the answer to a query, or 0 for a number that the driver does not know.

    The last two arguments limit the memory, where the process cannot use all that is reported.
    """
    fp_flags, extensions = ask(Number.SINGLE_FP_CONFIG), tuple(ask(Text.EXTENSIONS).split())
    memory = min(ask(Number.GLOBAL_MEM_SIZE), most_bytes)
    item_sizes = tuple(ask(Number.MAX_WORK_ITEM_SIZES))
    kinds = [kind for kind, bit in (("cpu", _CPU), ("gpu", _GPU)) if ask(Number.TYPE) & bit]
    optional: dict[str, Any] = {}
    if "cl_khr_fp16" in extensions:
        optional["keeps_half_subnormals"] = bool(ask(Number.HALF_FP_CONFIG) & _DENORM)
    if "cl_nv_device_attribute_query" in extensions:
        major, minor = ask(Number.CAPABILITY_MAJOR_NV), ask(Number.CAPABILITY_MINOR_NV)
        optional["compute_capability"] = major, minor
        optional["has_watchdog"] = bool(ask(Number.KERNEL_EXEC_TIMEOUT_NV))
    if ask(Number.IMAGE_SUPPORT):
        optional["max_image2d_size"] = ask(Number.IMAGE2D_MAX_WIDTH), ask(Number.IMAGE2D_MAX_HEIGHT)
        optional["max_image_buffer_pixels"] = ask(Number.IMAGE_MAX_BUFFER_SIZE)
    return DeviceInfo(  # each `min` also keeps a driver's absurd answer within bounds
        name=ask(Text.NAME).strip(),
        kind=kinds[0] if kinds else "other",
        vendor=ask(Text.VENDOR),
        platform=ask(Text.PLATFORM_NAME),
        platform_version=ask(Text.PLATFORM_VERSION),
        ordinal=ordinal,
        driver_version=ask(Text.DRIVER_VERSION),
        opencl_version=ask(Text.VERSION),
        opencl_c_version=ask(Text.OPENCL_C_VERSION),
        embedded_profile=ask(Text.PROFILE) != "FULL_PROFILE",
        compute_units=ask(Number.MAX_COMPUTE_UNITS),
        memory_bytes=memory,
        max_buffer_bytes=min(ask(Number.MAX_MEM_ALLOC_SIZE), most_buffer_bytes, memory),
        reported_cache_bytes=min(ask(Number.GLOBAL_MEM_CACHE_SIZE), memory),
        local_memory_bytes=min(ask(Number.LOCAL_MEM_SIZE), memory),
        max_work_group=min(ask(Number.MAX_WORK_GROUP_SIZE), item_sizes[0]),
        float_width=min(ask(Number.NATIVE_VECTOR_WIDTH_FLOAT), 1 << 16),  # an arbitrary cap
        exact_divide=bool(fp_flags & _EXACT_DIVIDE),
        has_fma=bool(fp_flags & _FMA),
        keeps_subnormals=bool(fp_flags & _DENORM),
        extensions=extensions,
        max_work_item_sizes=item_sizes,
        rounds_to_nearest=bool(fp_flags & _ROUND_TO_NEAREST),
        has_inf_nan=bool(fp_flags & _INF_NAN),
        **optional,
    )
