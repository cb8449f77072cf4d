"""The devices that this process can see."""

import contextlib
import functools
import os
import tempfile
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyopencl as cl

from suite.devices.advice import no_device_advice
from suite.devices.choice import in_listing_order, matching_index
from suite.devices.drivers import (
    VENDORS_VARIABLE,
    installed_drivers,
    offer_linker,
    unregistered_drivers,
)
from suite.errors import DriverError, InputError
from suite.runs.device import DeviceInfo

_TRIAL_SOURCE = "kernel void trial(global int *out) { out[0] = 42; }"
_loaded_by: int | None = None  # the process that first used OpenCL


def describe(device: cl.Device) -> DeviceInfo:
    kinds = (("cpu", cl.device_type.CPU), ("gpu", cl.device_type.GPU))
    siblings = device.platform.get_devices()
    floats, extensions = device.single_fp_config, tuple(device.extensions.split())
    return DeviceInfo(
        name=device.name.strip(),
        kind=next((kind for kind, bit in kinds if device.type & bit), "other"),
        vendor=device.vendor,
        platform=device.platform.name,
        platform_version=device.platform.version,
        ordinal=siblings.index(device) if device in siblings else 0,
        driver_version=device.driver_version,
        opencl_version=device.version,
        opencl_c_version=device.opencl_c_version,
        embedded_profile=device.profile != "FULL_PROFILE",
        compute_units=device.max_compute_units,
        memory_bytes=device.global_mem_size,
        max_buffer_bytes=device.max_mem_alloc_size,
        reported_cache_bytes=device.global_mem_cache_size,
        local_memory_bytes=device.local_mem_size,
        max_work_group=min(device.max_work_group_size, device.max_work_item_sizes[0]),
        float_width=device.native_vector_width_float,
        exact_divide=bool(floats & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT),
        has_fma=bool(floats & cl.device_fp_config.FMA),
        keeps_subnormals=bool(floats & cl.device_fp_config.DENORM),
        extensions=extensions,
        max_work_item_sizes=tuple(device.max_work_item_sizes),
        rounds_to_nearest=bool(floats & cl.device_fp_config.ROUND_TO_NEAREST),
        has_inf_nan=bool(floats & cl.device_fp_config.INF_NAN),
        keeps_half_subnormals="cl_khr_fp16" not in extensions
        or bool(device.half_fp_config & cl.device_fp_config.DENORM),
        cpu_lacks=_host_cpu_lacks() if device.type & cl.device_type.CPU else (),
        **_nvidia_attributes(device, extensions),
        **_image_limits(device),
    )


def _image_limits(device: cl.Device) -> dict[str, Any]:
    limits: dict[str, Any] = {}
    with contextlib.suppress(cl.Error):  # OpenCL 1.1 knows only the first
        if device.image_support:
            limits["max_image2d_size"] = device.image2d_max_width, device.image2d_max_height
            limits["max_image_buffer_pixels"] = device.image_max_buffer_size
    return limits


def _host_cpu_lacks() -> tuple[str, ...]:
    """Drivers call every CPU with AVX-512 a Skylake, so NumPy is asked."""
    return tuple(np.show_config("dicts").get("SIMD Extensions", {}).get("not found", ()))


def _nvidia_attributes(device: cl.Device, extensions: tuple[str, ...]) -> dict[str, Any]:
    if "cl_nv_device_attribute_query" not in extensions:
        return {}
    capability = device.compute_capability_major_nv, device.compute_capability_minor_nv
    return {"compute_capability": capability, "has_watchdog": bool(device.kernel_exec_timeout_nv)}


def require_unforked() -> None:
    """A driver's threads do not survive a fork, so its next call would wait for ever."""
    if _loaded_by not in (None, os.getpid()):
        raise DriverError(
            "OpenCL cannot be used in a forked child of a process that has used it. Start the "
            'child afresh, with multiprocessing.get_context("spawn"), or fork before the first call'
        )


def note_use() -> None:
    global _loaded_by
    require_unforked()
    _loaded_by = os.getpid()


@functools.cache
def visible_devices() -> list[cl.Device]:
    found: list[cl.Device] = []
    offer_linker()
    with contextlib.suppress(cl.Error), _own_drivers_registered():
        for platform in cl.get_platforms():
            with contextlib.suppress(cl.Error):
                found += platform.get_devices()
    return in_listing_order(found, describe)


def find_device(wanted: str | int | None) -> cl.Device:
    devices = visible_devices()
    if wanted is not None:
        return devices[matching_index(str(wanted), [describe(device) for device in devices])]
    if os.environ.get("PYOPENCL_CTX"):
        try:
            return cl.choose_devices(interactive=False)[0]
        except (cl.Error, RuntimeError) as error:
            raise InputError(f"PYOPENCL_CTX names no device: {error}") from None
    for device in devices:
        if not trial_problem(device):
            return device
    raise InputError(no_device_advice())


def device_described_by(info: DeviceInfo) -> cl.Device:
    for device in visible_devices():
        if describe(device).identity == info.identity:
            return device
    raise DriverError(f"{info.title} is gone")


def built(program: cl.Program, device: cl.Device, options: Sequence[str] = ()) -> cl.Program:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", cl.CompilerWarning)
        # pyopencl's cache tells drivers apart by version, which two builds may share.
        program.build(list(options), [device], cache_dir=False)  # type: ignore[arg-type]
    return program


def trial_problem(device: cl.Device) -> str:
    """Why the device cannot build and run a kernel; empty if it can."""
    result = np.zeros(1, np.int32)
    try:
        context = cl.Context([device])
        queue = cl.CommandQueue(context)
        buffer = cl.Buffer(context, cl.mem_flags.WRITE_ONLY, result.nbytes)
        built(cl.Program(context, _TRIAL_SOURCE), device).trial(queue, (1,), None, buffer)
        cl.enqueue_copy(queue, result, buffer)
    except cl.Error as error:
        # A build's log follows pyopencl's account of the call and the device.
        return " ".join(str(error).rpartition(">:\n")[2].split())[:300]
    return "" if result[0] == 42 else "a trivial kernel gave a wrong result"


@contextlib.contextmanager
def _own_drivers_registered() -> Iterator[None]:
    """The loader reads one folder, once. This shows it the drivers that have no file there."""
    chosen = os.environ.get(VENDORS_VARIABLE)
    if (chosen and not Path(chosen).is_dir()) or not unregistered_drivers():
        yield
        return
    with tempfile.TemporaryDirectory() as folder:
        for index, library in enumerate(installed_drivers()):
            Path(folder, f"{index}.icd").write_bytes(os.fsencode(library))
        os.environ[VENDORS_VARIABLE] = folder
        try:
            yield
        finally:
            if chosen is None:
                del os.environ[VENDORS_VARIABLE]
            else:
                os.environ[VENDORS_VARIABLE] = chosen
