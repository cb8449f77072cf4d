"""Every agent of these tests runs under the address and undefined-behaviour sanitizers."""

import os
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

from suite.agent.link import Link
from suite.agent.protocol import command_head
from suite.agent.source import write_source
from suite.devices.survey import survey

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
def mock(source, program):
    """The command of an agent on tests/agent/mock_driver.c."""
    driver, library = Path(__file__).with_name("mock_driver.c"), source / "mock.so"
    subprocess.run(["cc", "-shared", "-fPIC", f"-I{source}", driver, "-o", library], check=True)
    return f"{program} {shlex.quote(str(library))}"


@pytest.fixture(scope="session")
def device():
    return survey().choose(None)


@pytest.fixture(scope="session")
def agent(program, device):
    """The command of an agent on the default device's driver."""
    return f"{program} {shlex.quote(device.library)}"


class CountingLink(Link):
    sent_bytes = received_bytes = round_trips = 0

    def send(self, command, *values, payload=b"", doing=""):
        self.sent_bytes += len(command_head(command, values, len(payload))) + len(payload)
        return super().send(command, *values, payload=payload, doing=doing)

    def reply(self, number):
        self.round_trips += number > self._flushed_number
        payload = super().reply(number)
        self.received_bytes += len(payload)
        return payload


@pytest.fixture
def counting_link():
    """A kind of Link that counts what crosses it."""
    return CountingLink
