"""Fixtures for the tests of the agent and of bridges. All their C runs under the sanitizers."""

import os
import shlex
import shutil
import subprocess

import pytest
from helpers import default_device

from suite.agent.source import write_source
from suite.backend.remote import RemoteContext

STRICT = "-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror"
SANITIZED = "-O1", "-g", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"
# A kernel's crash is the driver's, and must end the process as it does without a sanitizer.
SETTINGS = (
    "ASAN_OPTIONS=handle_segv=0:detect_leaks=0:alloc_dealloc_mismatch=0:new_delete_type_mismatch=0"
)


@pytest.fixture(scope="session")
def source(tmp_path_factory):
    if os.name != "posix" or not (shutil.which("cc") or os.environ.get("CI")):
        pytest.skip("needs cc")
    write_source(folder := tmp_path_factory.mktemp("agent"))
    return folder


@pytest.fixture(scope="session")
def compile_agent(source):
    def compile_with(compiler, name, *options):
        files = sorted(source.glob("*.c"))
        command = [compiler, *STRICT, *options, *files, "-o", source / name, "-ldl", "-lm"]
        subprocess.run(command, check=True)
        return shlex.quote(str(source / name))

    return compile_with


@pytest.fixture(scope="session")
def program(compile_agent):
    return f"{SETTINGS} {compile_agent('cc', 'sanitized', *SANITIZED)}"


@pytest.fixture(scope="session")
def device():
    return default_device()


@pytest.fixture(scope="session")
def agent(program, device):
    """The command of an agent on the default device's driver."""
    return f"{program} {shlex.quote(device.library)}"


@pytest.fixture(scope="module")
def remote(agent, device):
    return RemoteContext(agent, device.info)
