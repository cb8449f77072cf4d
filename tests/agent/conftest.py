import shlex
import subprocess
from pathlib import Path

import pytest

from suite.agent.link import Link
from suite.agent.protocol import command_head


@pytest.fixture(scope="session")
def mock(source, program):
    """The command of an agent on tests/agent/mock_driver.c."""
    driver, library = Path(__file__).with_name("mock_driver.c"), source / "mock.so"
    subprocess.run(["cc", "-shared", "-fPIC", f"-I{source}", driver, "-o", library], check=True)
    return f"{program} {shlex.quote(str(library))}"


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
