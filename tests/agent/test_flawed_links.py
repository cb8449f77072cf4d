"""The agent behind Windows' adb.exe, a slow link, and programs that print to its output."""

import shlex
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import command, example_manifest, stored_run

from suite.agent import link as link_module
from suite.agent.description import self_test_failure
from suite.agent.link import Link, LinkError
from suite.agent.protocol import Command
from suite.agent.transfer import download


def behind(kind, agent):
    return shlex.join([sys.executable, str(Path(__file__).with_name("relay.py")), kind, agent])


def there_and_back(link, data):
    assert self_test_failure(link, 0) == ""
    link.send(Command.NEW_BUFFER, 9, len(data))
    link.send(Command.WRITE, 9, 0, payload=data)
    return download(link, 9, range(len(data)), None)().tobytes()


@pytest.mark.parametrize("kind", ["windows", "chatty"])
def test_every_byte_crosses_in_both_directions(mock, kind):
    pairs = np.arange(1 << 16, dtype="u2").tobytes()
    data = pairs + b"\x1b" * 70_001 + b"\r\n\x1a" * 9 + b"\r"
    assert there_and_back(Link(behind(kind, mock), quiet=True), data) == data


def test_a_program_that_keeps_printing_beside_the_agent_is_skipped(mock):
    data = np.random.default_rng(0).bytes(3 << 20)
    link = Link(f"while echo 'a line of the log'; do :; done & {mock}; kill $!", quiet=True)
    assert there_and_back(link, data) == data


def test_an_agent_that_no_command_reaches_is_not_taken_for_a_hung_driver(mock, monkeypatch):
    link = Link(behind("deaf", mock), quiet=True)
    monkeypatch.setattr(link_module, "SILENCE_SECONDS", 1.0)
    with pytest.raises(LinkError, match="nothing came from the agent"):
        link.ask(Command.LIST)


@pytest.mark.slow
def test_neither_upload_nor_download_counts_against_a_limit(mock):
    link, data = Link(behind("slow", mock), quiet=True), np.random.default_rng(0).bytes(250_000)
    link.ask(Command.LIST)
    link.longest_wait_s = 1.5
    assert there_and_back(link, data) == data


@pytest.mark.slow
def test_a_right_kernel_passes_over_a_link_that_takes_longer_than_the_limit(agent, tmp_path):
    case = "quantize-float32-int8-300007-s0.012345678-z3-random"
    options = f"--impl={example_manifest(tmp_path)}", f"--case={case}", "--case-timeout=8"
    words = f"--agent={behind('slow', agent)}", f"--out={tmp_path / 'out'}", "--only=validation"
    done = command("suite", "run", *words, *options)
    verdicts = [record.verdict for record in stored_run(tmp_path / "out").stage("validation")]
    assert verdicts == ["exact"], done.stdout
