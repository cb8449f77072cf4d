"""What the host and the agent say to each other. c/commands.c and c/main.c are the other side.

The host sends commands: a head, some 64-bit words and a payload, all little-endian. They count
from 1. Most get no reply, so many travel together. The host names each buffer, image, program and
kernel by its *slot*, an index that it chooses in the agent's table of SLOTS objects.

The agent sends frames, each with a checksum. wire.py says how both look in the pipe.
"""

import enum
import struct
from typing import NamedTuple

MOST_PAYLOAD, SLOTS = 1 << 23, 1 << 16
# One command moves at most PIECE bytes. A READ has one checksum for every CHUNK bytes.
PIECE, CHUNK = 1 << 20, 1 << 12


class Command(enum.IntEnum):
    """Each comment reads: the command's words; its payload -> its reply."""

    LIST = 1  # -> count of devices
    QUERY_DEVICE = 2  # device, cl_device_info -> clGetDeviceInfo's bytes, or none
    QUERY_PLATFORM = 3  # device, cl_platform_info -> clGetPlatformInfo's bytes, or none
    OPEN = 4  # device -> nothing
    FORMATS = 5  # is_2d (0 or 1) -> cl_image_formats
    BUILD = 6  # slot; options, NUL byte, source -> status, nanoseconds, the log or kernels' names
    # FACTS replies with the argument count, the largest group and the local bytes, followed by a
    # line for each parameter if those are wanted. For an unknown kernel the reply is empty.
    FACTS = 7  # program, wants_parameters (0 or 1); kernel's name -> see above
    NEW_BUFFER = 8  # slot, bytes, margin
    NEW_IMAGE = 9  # slot, channel order, channel type, bytes, width, height or 0
    NEW_KERNEL = 10  # slot, program, rank, 3 global sizes, 3 local sizes or 0; kernel's name
    SET_MEMORY = 11  # kernel, index, slot
    SET_VALUE = 12  # kernel, index; value
    SET_LOCAL = 13  # kernel, index, bytes
    RELEASE = 14  # slot
    WRITE = 15  # buffer, start; bytes
    FILL = 16  # buffer, start, count, byte
    COPY = 17  # buffer, start, other buffer, start, count
    READ = 18  # buffer, start, count; chunks' checksums -> which chunks differ, and their bytes
    CHECKSUM = 19  # buffer, start, count -> CRC-32
    START = 20  # no words; a list of `Step`s, which the agent enqueues without waiting
    RUN = 21  # as START, but the agent waits for their end
    TIMED_RUN = 22  # as RUN -> nanoseconds by the wall clock, each launch's start and end
    # A bridge. Its data pass through a buffer. Each status is a clquant_status.
    OPEN_BRIDGE = 23  # no words; its path, and then keys and values, with NULs between -> status
    SUPPORTS = 24  # no words; a layer's name -> 0 or 1
    LIBRARIES = 25  # -> nothing, after a note for each library that came with the bridge
    PREPARE_CASE = 26  # buffer with its description, count -> status
    WRITE_TENSOR = 27  # buffer, count, tensor -> status
    READ_TENSOR = 28  # buffer, count, tensor -> status
    RUN_CASE = 29  # -> status
    TIME_CASE = 30  # iterations of a head start; its source -> status, nanoseconds, trace.h's lines
    FORGET_LAUNCHES = 31  # the note `forgot` follows, and then each kernel's next launch is noted
    EVICT_HOST = 32  # count of bytes to read, which empties the CPU's caches
    EVICT_BY_BRIDGE = 33  # count of bytes that the runtime is to read on its own device -> status


class Step(enum.IntEnum):
    """What one step of a run does. A step is four words: this, and those in the comment."""

    LAUNCH = 1  # kernel
    TO_IMAGE = 2  # image, buffer
    FROM_IMAGE = 3  # image, buffer
    COPY_BUFFER = 4  # buffer, other buffer, count


class Kind(enum.IntEnum):
    """The kinds of frame. A comment says what the payload holds, or what the frame means."""

    HELLO = 1  # as text: version, bytes of a pointer, bytes of memory, system
    REPLY = 3
    NOTE = 10  # as text: log, declare, library or one of trace.h's kinds; a space; its subject
    # One of these comes twice a second, while there is nothing else.
    WORKING = 2  # the driver is carrying out a command
    MOVING = 8  # bytes have crossed the link
    IDLE = 9  # the agent waits for commands, and none has come
    # The agent ends with any of these.
    FAILED = 4  # as text: an OpenCL call's status, and its name
    REFUSED = 5  # why
    ENDED = 6  # as text: the signal that killed the driver's process, or 0, and its name
    CUT_OFF = 7  # its input has ended


class Frame(NamedTuple):
    kind: Kind
    number: int
    payload: bytes


def words(*values: int) -> bytes:
    return struct.pack(f"<{len(values)}Q", *values)


def command_head(command: Command, values: tuple[int, ...], payload_bytes: int) -> bytes:
    return struct.pack("<HHI", command, len(values), payload_bytes) + words(*values)


def text_of(data: bytes) -> str:
    return data.partition(b"\0")[0].decode(errors="replace")
