"""The devices that this process can see."""

import contextlib
import functools
import os
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import pyopencl as cl

from suite.agent.device_info import PLATFORM_QUERIES, Number, Text, device_info
from suite.devices.choice import in_listing_order, matching_index, no_device_advice
from suite.devices.drivers import add_linker_to_path, bundled_drivers_registered
from suite.errors import DriverError, InputError
from suite.runs.device import DeviceInfo

_SELF_TEST_SOURCE = "kernel void trial(global int *out) { out[0] = 42; }"
_opencl_pid: int | None = None  # the process that first used OpenCL


def describe(device: cl.Device) -> DeviceInfo:
    def ask(query: Text | Number) -> Any:
        owner: Any = device.platform if query in PLATFORM_QUERIES else device
        try:
            return owner.get_info(int(query))
        except cl.Error:  # OpenCL 1.1 lacks some queries
            return "" if isinstance(query, Text) else 0

    siblings = device.platform.get_devices()
    info = device_info(ask, ordinal=siblings.index(device) if device in siblings else 0)
    if info.kind != "cpu":
        return info
    # Drivers call every CPU with AVX-512 a Skylake, so NumPy is asked which extensions it lacks.
    lacking = np.show_config("dicts").get("SIMD Extensions", {}).get("not found", ())
    return msgspec.structs.replace(info, cpu_lacks=tuple(lacking), cpu_vnni=_cpu_vnni())


@functools.cache
def _cpu_vnni() -> tuple[str, ...]:
    flags = Path("/proc/cpuinfo").read_text().split() if sys.platform == "linux" else []
    return tuple(name for name in ("avx512_vnni", "avx_vnni") if name in flags)


def require_unforked() -> None:
    """A driver's threads do not survive a fork, so its next call would wait for ever."""
    if _opencl_pid not in (None, os.getpid()):
        raise DriverError(
            "OpenCL cannot be used in a forked child of a process that has used it. Start the "
            'child afresh, with multiprocessing.get_context("spawn"), or fork before the first call'
        )


def note_opencl_use() -> None:
    global _opencl_pid
    require_unforked()
    _opencl_pid = os.getpid()


@functools.cache
def visible_devices() -> list[cl.Device]:
    found: list[cl.Device] = []
    add_linker_to_path()
    with contextlib.suppress(cl.Error), bundled_drivers_registered():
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
        if not self_test_failure(device):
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


def self_test_failure(device: cl.Device) -> str:
    result = np.zeros(1, np.int32)
    try:
        context = cl.Context([device])
        queue = cl.CommandQueue(context)
        buffer = cl.Buffer(context, cl.mem_flags.WRITE_ONLY, result.nbytes)
        write_42 = built(cl.Program(context, _SELF_TEST_SOURCE), device).trial
        write_42(queue, (1,), None, buffer)
        cl.enqueue_copy(queue, result, buffer)
    except cl.Error as error:
        # pyopencl puts the build log after a line that ends in "<pyopencl.Device ...>:".
        return " ".join(str(error).rpartition(">:\n")[2].split())[:300]
    return "" if result[0] == 42 else "a trivial kernel gave a wrong result"
