"""The child process of `suite.devices.survey`: prints what the loaded driver offers."""

import ctypes
import os
import sys

import msgspec
import pyopencl as cl

from suite.devices.drivers import VENDORS_VARIABLE
from suite.devices.platforms import describe, find_device, trial_problem, visible_devices
from suite.devices.survey import ANSWER_MARK, Answer, Device


def answer() -> Answer:
    if "--from-environment" in sys.argv:
        return Answer([Device(describe(find_device(None)))])
    devices = [Device(describe(device), trial_problem(device)) for device in visible_devices()]
    return Answer(devices) if devices else Answer(problem=_why_no_device())


def _why_no_device() -> str:
    try:
        return f"platform {cl.get_platforms()[0].name} has no device"
    except (cl.Error, IndexError):
        pass
    try:
        # The loader keeps quiet about a library that it cannot open.
        ctypes.CDLL(os.environ[VENDORS_VARIABLE])
    except (KeyError, OSError) as error:
        return str(error) if isinstance(error, OSError) else "no platform"
    return "the library offers no OpenCL platform"


if __name__ == "__main__":
    print(ANSWER_MARK + msgspec.json.encode(answer()).decode(), flush=True)
