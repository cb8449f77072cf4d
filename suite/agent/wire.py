"""How commands and frames cross a pipe that may alter or add text. c/wire.c is the other side.

Windows' adb.exe treats its streams as text: it changes line ends, and its input ends at 0x1A.
So commands travel with those bytes escaped.

Other programs may print to the agent's output at any moment, even within a frame. So a frame
travels as a mark and base-64 digits, all in bytes that start no character of UTF-8. Whatever is
text can then be taken out.
"""

import base64
import codecs
import io
import math
import re
import string
import struct
from collections.abc import Iterator

from zlib_ng.zlib_ng import crc32

from suite.agent.protocol import MOST_PAYLOAD, Frame, Kind

MARK = b"\xff\xfe\xfd"
_HEAD, _CHECKSUM_BYTES = struct.Struct("<IIII"), 4  # kind, command's number, length, checksum
_DIGITS = f"{string.ascii_uppercase}{string.ascii_lowercase}{string.digits}+/".encode()
_TO_BASE64 = (b"?" * 0x80 + _DIGITS).ljust(256, b"?")  # maps byte 0x80 + d to digit d, others to ?
_TEXT = re.compile("[^\udc80-\udcff]+")  # surrogateescape decodes non-UTF-8 bytes into this range
_ESCAPE, _FLIPPED_BIT = 0x1B, 0x40
_UNSAFE = _ESCAPE, 0x0A, 0x0D, 0x1A  # the escape first, because the others add more of it
_OTHER_GREETING = b"\xffclq"  # how an agent of another version starts its output
_CHUNK_BYTES, _MOST_OPENING_TEXT, _KEPT_TEXT = 1 << 16, 1 << 20, 300
OTHER_VERSION = "a greeting of another version: build it anew from `clquant agent`"


class MalformedError(Exception):
    """Its message completes "the agent sent ..."."""


def escaped(commands: bytes) -> bytes:
    for byte in _UNSAFE:
        commands = commands.replace(bytes([byte]), bytes([_ESCAPE, byte ^ _FLIPPED_BIT]))
    return commands


def read_frames(stream: io.BufferedIOBase, skipped: bytearray) -> Iterator[Frame]:
    """Yields frames until the stream ends. The latest text between frames is left in `skipped`.

    While a frame arrives in parts, this makes up MOVING frames, so a slow transfer is no timeout.
    """
    decoder = codecs.getincrementaldecoder("utf-8")("surrogateescape")
    pending, total_bytes, has_seen_frame = bytearray(), 0, False
    while chunk := stream.read1(_CHUNK_BYTES):
        decoded = decoder.decode(chunk)  # the frames' bytes are not UTF-8, and become surrogates
        text = decoded.encode(errors="ignore")  # drops the surrogates
        # This drops the text, and turns the surrogates back into the frames' bytes.
        frame_bytes = _TEXT.sub("", decoded).encode("ascii", "surrogateescape")
        skipped[:] = (skipped + text)[-_KEPT_TEXT:]
        pending += frame_bytes
        total_bytes += len(chunk)
        while frame := _pop_frame(pending):
            has_seen_frame = True
            yield frame
        if has_seen_frame:
            if frame_bytes and pending.startswith(MARK):  # more of an unfinished frame has come
                yield Frame(Kind.MOVING, 0, b"")
        elif _OTHER_GREETING in chunk:  # this check and the next apply before the first frame
            raise MalformedError(OTHER_VERSION)
        elif total_bytes > _MOST_OPENING_TEXT:  # the program is probably not an agent
            raise MalformedError("a megabyte of something else than replies")


def _pop_frame(pending: bytearray) -> Frame | None:
    """Removes the first frame, once it is whole, and whatever precedes it."""
    if (start := pending.find(MARK)) < 0:
        del pending[: -(len(MARK) - 1)]  # keep the last bytes, which may be the start of a mark
        return None
    del pending[:start]
    if len(pending) < (head_end := len(MARK) + _digit_count(_HEAD.size)):
        return None
    head = _decoded(pending[len(MARK) : head_end], _HEAD.size)
    kind, command_number, length, checksum = _HEAD.unpack(head)
    if length > MOST_PAYLOAD:
        raise MalformedError(f"a reply of {length:,} bytes, and the limit is {MOST_PAYLOAD:,}")
    if len(pending) < (end := head_end + _digit_count(length)):
        return None
    payload = _decoded(pending[head_end:end], length)
    del pending[:end]
    if crc32(payload, crc32(head[:-_CHECKSUM_BYTES])) != checksum or kind not in list(Kind):
        raise MalformedError("a damaged reply")
    return Frame(Kind(kind), command_number, payload)


def _digit_count(nbytes: int) -> int:
    """Four digits hold three bytes, and zeros fill up a last group of fewer bytes."""
    return math.ceil(nbytes / 3) * 4


def _decoded(digits: bytearray, nbytes: int) -> bytes:
    try:
        return base64.b64decode(digits.translate(_TO_BASE64), validate=True)[:nbytes]
    except ValueError:
        raise MalformedError("a damaged reply") from None
