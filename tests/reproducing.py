"""Exports cases, then compiles and runs the reproducer."""

import os
import shutil
import subprocess

import pytest
from helpers import command

from suite.devices.drivers import environment_for
from suite.devices.survey import survey

HAS_OPENCL_HEADERS = (
    shutil.which("cc")
    and not subprocess.run(
        ["cc", "-E", "-"], input=b"#include <CL/cl.h>", capture_output=True, check=False
    ).returncode
)
needs_c = pytest.mark.skipif(
    not HAS_OPENCL_HEADERS and not os.environ.get("CI"), reason="needs cc and OpenCL's headers"
)


def reproduced(out, *options, program="suite", **variables):
    exported = command(program, "export", f"--out={out}", *options, **variables)
    assert exported.returncode == 0, exported.stdout
    strict = "-std=c99", "-pedantic", "-Wall", "-Werror"
    subprocess.run(
        ["cc", *strict, "reproduce.c", "-o", "reproduce", "-lOpenCL"], cwd=out, check=True
    )
    environment = environment_for(survey().choose(None).library)
    return subprocess.run(["./reproduce"], cwd=out, env=environment, capture_output=True, text=True)
