"""Lists an agent's devices, and tests one. `Text` and `Number` are enums of clGet*Info queries."""

import struct
from typing import Any

from suite.agent.device_info import PLATFORM_QUERIES, Number, Text, device_info
from suite.agent.link import Link
from suite.agent.protocol import Command, Step, text_of, words
from suite.runs.device import DeviceInfo

_MOST_DEVICES = 64
_BEYOND_ANY_LIMIT = 1 << 48  # no real device has a limit this large
# What a 32-bit process can map beside its driver, in all and in one piece.
_MOST_BYTES_32, _MOST_BUFFER_BYTES_32 = 1536 << 20, 512 << 20
_SELF_TEST_SOURCE = b"kernel void trial(global int *out) { out[0] = 42; }"


def devices_of(link: Link) -> list[DeviceInfo]:  # in the order by which OPEN numbers them
    (count,), _ = link.words_of(link.ask(Command.LIST), count=1)
    if not 0 <= count <= _MOST_DEVICES:
        link.refuse(f"a list of {count:,} devices")
    devices, platforms = [], list[int]()
    for index in range(count):
        answers = _answers(link, index)
        platform = answers[Number.PLATFORM]
        devices.append(_described(link, answers, ordinal=platforms.count(platform)))
        platforms.append(platform)
    return devices


def _answers(link: Link, index: int) -> dict[Text | Number, Any]:
    """Sends every query before it waits for a reply, so that all take one round trip."""
    sent: dict[Text | Number, int] = {}
    for query in (*Text, *Number):
        command = Command.QUERY_PLATFORM if query in PLATFORM_QUERIES else Command.QUERY_DEVICE
        sent[query] = link.send(command, index, query)
    return {query: _decoded(link, query, link.reply(number)) for query, number in sent.items()}


def _decoded(link: Link, query: Text | Number, data: bytes) -> str | int | list[int]:
    if isinstance(query, Text):
        return text_of(data)
    if query is Number.MAX_WORK_ITEM_SIZES:
        size = link.pointer_bytes
        return [int.from_bytes(data[at : at + size], "little") for at in (0, size, 2 * size)]
    return int.from_bytes(data[:8], "little") % _BEYOND_ANY_LIMIT  # bounds an absurd answer


def _described(link: Link, answers: dict[Text | Number, Any], ordinal: int) -> DeviceInfo:
    most_bytes = most_buffer_bytes = _BEYOND_ANY_LIMIT  # so large that it caps nothing
    if link.pointer_bytes == 4:
        most_bytes, most_buffer_bytes = _MOST_BYTES_32, _MOST_BUFFER_BYTES_32
    if answers[Number.HOST_UNIFIED_MEMORY] and link.memory_bytes:
        # Some drivers report all of a phone's memory, much of which its system needs.
        most_bytes = min(most_bytes, link.memory_bytes // 2)
    info = device_info(answers.__getitem__, ordinal, most_bytes, most_buffer_bytes)
    limits = info.compute_units, info.max_work_group, info.max_buffer_bytes
    if not all(0 < limit < _BEYOND_ANY_LIMIT for limit in (*limits, *info.max_work_item_sizes)):
        link.refuse(f"limits for {info.name[:80]!r} that no device has")
    return info


def self_test_failure(link: Link, index: int) -> str:
    """Why the device cannot build and run a kernel, and copy as uploads do; empty if it can."""
    program, kernel, buffer = range(3)  # the slots by which the agent will know them
    link.ask(Command.OPEN, index)
    reply = link.ask(Command.BUILD, program, payload=b"\0" + _SELF_TEST_SOURCE)  # with no options
    (status, _nanoseconds), log = link.words_of(reply, count=2)
    if status:
        return " ".join(text_of(log).split())[:300] or f"a build failed with status {status}"
    data = bytes(range(64))
    link.send(Command.NEW_BUFFER, buffer, len(data))
    link.send(Command.WRITE, buffer, 0, payload=data)
    link.send(Command.COPY, buffer, 5, buffer, 30, 21)  # 21 unaligned bytes: [5:26] to [30:51]
    # The kernel named "trial" gets rank 1 and global size 1. The omitted sizes count as zeros.
    link.send(Command.NEW_KERNEL, kernel, program, 1, 1, payload=b"trial")
    link.send(Command.SET_MEMORY, kernel, 0, buffer)  # as argument 0
    link.send(Command.RUN, payload=words(Step.LAUNCH, kernel, 0, 0))  # zeros pad it to 4 words
    result = link.ask(Command.READ, buffer, 0, len(data))[1:]  # a flag byte precedes the data
    if result[:4] != struct.pack("<i", 42):  # the kernel writes 42 over the first four bytes
        return "a trivial kernel gave a wrong result"
    is_copied = result[4:] == data[4:30] + data[5:26] + data[51:]  # bytes 30 to 50 are the copy
    return "" if is_copied else "a copy within a buffer gave wrong bytes"
