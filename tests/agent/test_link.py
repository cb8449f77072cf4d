"""The pipe to the agent: its faults, and both parsers under seeded noise."""

import base64
import io
import os
import random
import re
import shutil
import string
import struct
import subprocess
import zlib
from pathlib import Path

import msgspec
import psutil
import pytest
from agents import SANITIZED
from helpers import clquant

from suite.adapters.bridge.wire import description_of
from suite.adapters.interface import outline_of
from suite.agent import link as link_module
from suite.agent.description import devices_of, self_test_failure
from suite.agent.link import Link, LinkError
from suite.agent.protocol import Command, Kind, command_head, words
from suite.agent.source import agent_version
from suite.agent.wire import MARK, MalformedError, escaped, read_frames
from suite.datasets.families import case_of
from suite.devices import survey
from suite.errors import DriverError, HostError, ImplementationError, InputError

BASE64 = f"{string.ascii_uppercase}{string.ascii_lowercase}{string.digits}+/".encode()


def digits(data):
    return bytes(0x80 + BASE64.index(c) for c in base64.b64encode(data + bytes(-len(data) % 3)))


def frame(kind, number=0, payload=b""):
    head = struct.pack("<III", kind, number, len(payload))
    return MARK + digits(head + struct.pack("<I", zlib.crc32(head + payload))) + digits(payload)


def frames_in(data):
    found = read_frames(io.BytesIO(data), bytearray())
    return [frame for frame in found if frame.kind not in (Kind.MOVING, Kind.IDLE)]


def saying(tmp_path, data):
    """A command that prints these bytes and ends."""
    (tmp_path / "said").write_bytes(data)
    return f"cat '{tmp_path / 'said'}'"


HELLO = frame(Kind.HELLO, 0, f"{agent_version()} 8 0 Linux aarch64".encode())


@pytest.mark.parametrize(
    "shape", ["{}", "echo Welcome; printf 'no newline'; {}", "{} 2>&1", "{{ {}; }} 2>&1 | cat"]
)
def test_text_of_a_login_or_a_driver_leaves_the_stream_whole(mock, shape):
    (device,) = survey.survey_agent(shape.format(mock)).devices
    assert (device.info.name, device.info.kind, device.problem) == ("Mock", "gpu", "")


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"error: no devices found\n", "no agent started. Its last words: error: no devices found"),
        (frame(Kind.HELLO, 0, b"0123 8 0 Linux"), "of another version"),
        (frame(Kind.HELLO, 0, f"{agent_version()} 3".encode()), "a greeting that makes no sense"),
        (b"\xffclq\r\n\x1a\n\x01", "another version: build it anew"),
        (HELLO, "the link broke"),
        (
            HELLO + MARK + digits(struct.pack("<4I", 3, 1, 4 * 10**9, 0)),
            "a reply of 4,000,000,000 bytes",
        ),
        (HELLO + frame(Kind.REPLY, 1, words(1))[:-3] + b"\xbf" * 3, "a damaged reply"),
        (HELLO + frame(Kind.REPLY, 1, b"1"), "a reply that is too short"),
        (HELLO + frame(Kind.REPLY, 9, words(1)), "a reply out of turn"),
        (HELLO + frame(Kind.REPLY, 1, words(10**9)), "a list of 1,000,000,000 devices"),
        (b"y\n" * 600_000, "a megabyte of something else"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_wrong_reply_gets_one_message(tmp_path, data, message):
    with pytest.raises(InputError, match=message):
        survey.survey_agent(saying(tmp_path, data))


def test_what_cannot_start_gets_one_message(program, tmp_path):
    for words_typed, message in [
        (["devices", "--agent=no-such-command"], "no agent started. Its last words: "),
        (["devices", f"--agent={program} {tmp_path}/none.so"], "no OpenCL driver"),
        (["devices", f"--agent={program} libm.so.6"], "it has no clGetPlatformIDs"),
        (["run", "--agent=a", "--impl=numpy"], "--impl numpy would run here"),
        (["run", "--agent=a", "--driver=b"], "--driver names a file here"),
        (["agent", f"--out={tmp_path.parent}"], "is not empty"),
    ]:
        done = clquant(*words_typed)
        assert (done.exit_code, message in done.output) == (2, True), done.output


@pytest.mark.parametrize(
    ("variable", "error", "message"),
    [
        ("MOCK_FAULT", ImplementationError, "the process died: Segmentation fault"),
        ("MOCK_EXIT", ImplementationError, "the process died: it exited"),
        ("MOCK_KILL", HostError, "killed from outside"),
    ],
)
def test_the_agent_says_how_its_driver_died(mock, variable, error, message):
    with pytest.raises(error) as raised:
        self_test_failure(Link(f"{variable}=clBuildProgram {mock}", quiet=True), 0)
    assert message in getattr(raised.value, "cause", str(raised.value))
    assert not isinstance(raised.value, LinkError)


@pytest.mark.slow
def test_a_hung_driver_is_told_from_a_silent_pipe_and_ends_with_its_input(
    mock, tmp_path, monkeypatch
):
    monkeypatch.setattr(link_module, "SILENCE_SECONDS", 2.0)
    monkeypatch.setattr(link_module, "SILENCE_OBSERVERS", [(heard := []).append])
    before = set(psutil.Process().children(recursive=True))
    link = Link(f"MOCK_HANG=clBuildProgram {mock}", quiet=True)
    link.ask(Command.LIST)
    started = set(psutil.Process().children(recursive=True)) - before
    link.longest_wait_s = 2.5
    with pytest.raises(DriverError, match="no answer"):
        self_test_failure(link, 0)
    alive = psutil.wait_procs(started, 10)[1]
    assert len(started) >= 2
    assert not [process for process in alive if process.status() != psutil.STATUS_ZOMBIE]

    silent = Link(f"{saying(tmp_path, HELLO)}; cat 3>&1 >/dev/null")
    with pytest.raises(LinkError, match="nothing came from the agent for 2 s"):
        silent.ask(Command.LIST)
    assert heard[-1] is True


@pytest.mark.skipif(not Path("/proc/self/oom_score_adj").exists(), reason="needs Linux")
def test_the_agent_is_the_first_to_be_killed_for_memory(mock):
    before = set(psutil.Process().children(recursive=True))
    link = Link(mock, quiet=True)
    link.ask(Command.LIST)
    started = set(psutil.Process().children(recursive=True)) - before
    agents = [process for process in started if process.name() == "sanitized"]
    scores = [Path(f"/proc/{process.pid}/oom_score_adj").read_text() for process in agents]
    assert scores == ["1000\n"] * 2


def test_a_device_gets_half_of_a_shared_memory_and_what_32_bits_reach(mock):
    link = Link(mock, quiet=True)
    link.memory_bytes = 6 << 30
    assert devices_of(link)[0].memory_bytes == 3 << 30
    link.pointer_bytes = 4
    (info,) = devices_of(link)
    assert (info.memory_bytes, info.max_buffer_bytes) == (1536 << 20, 512 << 20)


DESCRIPTION = description_of(outline_of(case_of("quantize-float32-int8-7-s0.25-ties"))).tobytes()
CONVERSATION = [
    (Command.LIST, (), b""),
    (Command.QUERY_DEVICE, (0, 0x102B), b""),
    (Command.QUERY_PLATFORM, (0, 0x0902), b""),
    (Command.OPEN, (0,), b""),
    (Command.FORMATS, (1,), b""),
    (Command.BUILD, (0,), b"-w\0kernel"),
    (Command.FACTS, (0, 1), b"trial"),
    (Command.NEW_BUFFER, (1, 9000, 64), b""),
    (Command.NEW_IMAGE, (2, 1, 1, 16, 2, 2), b""),
    (Command.NEW_KERNEL, (3, 0, 1, 1, 0, 0, 1, 0, 0), b"trial"),
    (Command.SET_MEMORY, (3, 0, 1), b""),
    (Command.SET_VALUE, (3, 1), b"1234"),
    (Command.SET_LOCAL, (3, 2, 64), b""),
    (Command.FILL, (1, 0, 9000, 7), b""),
    (Command.WRITE, (1, 3), b"bytes"),
    (Command.COPY, (1, 0, 1, 100, 50), b""),
    (Command.READ, (1, 1, 8999), b"12345678"),
    (Command.CHECKSUM, (1, 0, 9000), b""),
    (Command.START, (), words(2, 2, 1, 0)),
    (Command.RUN, (), words(3, 2, 1, 0)),
    (Command.TIMED_RUN, (), words(1, 3, 0, 0)),
    (Command.OPEN_BRIDGE, (), b"./bridge.so\0form\0plain\0"),
    (Command.SUPPORTS, (), b"quantize"),
    (Command.LIBRARIES, (), b""),
    (Command.WRITE, (1, 0), DESCRIPTION),
    (Command.PREPARE_CASE, (1, len(DESCRIPTION)), b""),
    (Command.WRITE_TENSOR, (1, 28, 0), b""),
    (Command.RUN_CASE, (), b""),
    (Command.EVICT_HOST, (4096,), b""),
    (Command.EVICT_BY_BRIDGE, (4096,), b""),
    (Command.TIME_CASE, (0,), b""),
    (Command.READ_TENSOR, (1, 7, 1), b""),
    (Command.FORGET_LAUNCHES, (), b""),
    *((Command.RELEASE, (slot,), b"") for slot in range(4)),
]
ODD_NUMBERS = 0, 1, 2, 3, 4, 512, 9000, 65535, 65536, 2**20, 2**20 + 1, 2**32, 2**63, 2**64 - 1


def encoded(commands):
    plain = b"".join(command_head(c, values, len(data)) + data for c, values, data in commands)
    return escaped(plain)


def noisy(rng, data):
    data = bytearray(data)
    at = rng.randrange(len(data))
    data[at : at + rng.choice([0, 1, 1, 1, 9, len(data)])] = rng.randbytes(
        rng.choice([0, 1, 1, 1, 8])
    )
    return bytes(data)


def mutated(rng):
    commands = list(CONVERSATION)
    at = rng.randrange(len(commands))
    command, values, data = commands[at]
    match rng.randrange(5):
        case 0:
            return noisy(rng, encoded(commands))
        case 1:
            commands.insert(rng.randrange(len(commands)), commands[at])
        case 2:
            commands[at] = command, values, noisy(rng, data or b"?")
        case _:
            odd = tuple(rng.choice(ODD_NUMBERS) if rng.random() < 0.4 else v for v in values)
            commands[at] = command, odd, data
    return encoded(commands)


@pytest.mark.slow
def test_no_noise_upsets_the_agent(mock, source, tmp_path):
    bridge = Path(__file__).with_name("mock_bridge.c")
    options = *SANITIZED, "-shared", "-fPIC", f"-I{source}"
    subprocess.run(["cc", *options, bridge, "-o", tmp_path / "bridge.so"], check=True)

    def kinds_for(data):
        (tmp_path / "input").write_bytes(data)
        with (tmp_path / "input").open("rb") as file:
            done = subprocess.run(
                mock, shell=True, cwd=tmp_path, stdin=file, capture_output=True, timeout=60
            )
        found = frames_in(done.stdout)
        assert not re.search(b"Sanitizer|runtime error", done.stderr), done.stderr.decode()
        assert (found[-1].kind, found[-1].payload[:2]) == (Kind.ENDED, b"0 ")
        return {reply.kind for reply in found}

    assert {command for command, _, _ in CONVERSATION} == set(Command)
    assert not kinds_for(encoded(CONVERSATION)) & {Kind.FAILED, Kind.REFUSED}
    seen = set().union(*(kinds_for(mutated(random.Random(seed))) for seed in range(350)))
    assert seen >= {Kind.FAILED, Kind.REFUSED}


def test_no_noise_gives_the_host_a_frame_that_was_not_sent():
    sent = HELLO + frame(Kind.WORKING) + frame(Kind.REPLY, 1, bytes(range(40)))
    refused = 0
    for seed in range(3000):
        try:
            assert set(frames_in(noisy(random.Random(seed), sent))) <= set(frames_in(sent))
        except MalformedError:
            refused += 1
    assert refused > 1000


@pytest.mark.slow
def test_no_senseless_reply_raises_anything_but_one_message(mock, tmp_path):
    recorded = tmp_path / "recorded"
    link = Link(f"{mock} | tee '{recorded}'", quiet=True)
    devices_of(link)
    link.close()
    refused = 0
    for seed in range(150):
        rng, replies = random.Random(seed), frames_in(recorded.read_bytes())
        at = rng.randrange(len(replies))
        payload = rng.choice([noisy(rng, replies[at].payload or b"?"), words(2**64 - 1), b""])
        replies[at] = replies[at]._replace(payload=payload)
        try:
            link = Link(saying(tmp_path, b"".join(frame(*reply) for reply in replies)))
            for info in devices_of(link):
                assert msgspec.json.decode(msgspec.json.encode(info), type=type(info)) == info
        except LinkError:
            refused += 1
    assert 0 < refused < 150


def test_it_compiles_without_warnings_for_32_bit_arm(compile_agent):
    if not (shutil.which("arm-linux-gnueabihf-gcc") or os.environ.get("CI")):
        pytest.skip("needs arm-linux-gnueabihf-gcc")
    assert compile_agent("arm-linux-gnueabihf-gcc", "arm", "-O2")
