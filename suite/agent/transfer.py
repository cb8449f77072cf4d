"""Moves bytes to and from an agent's buffers, and sends as few of them as it can.

Large test tensors repeat one pool of values, so an upload sends repeated blocks once. What was sent
is cached on the device, since several implementations run on the same data. A download sends
checksums of what the host expects, and brings back only the chunks that differ.

One command moves at most a *piece* (1 MiB), and each *chunk* (4 KiB) of it has a checksum. The
*period* is the distance at which data repeat, or 0. Repeats are sought by *block* (512 bytes). A
*slot* is a buffer's number in the agent. COPY takes: source, its start, target, its start, bytes.
"""

import collections
import hashlib
import math
from collections.abc import Callable, Iterator

import numpy as np
from zlib_ng.zlib_ng import crc32

from suite.agent.link import Link
from suite.agent.protocol import CHUNK, PIECE, Command
from suite.tensor.types import Array

_BLOCK, _BLOCK_WORDS = 512, 64  # in bytes and in uint64s. A block is copied or sent as a whole
_LEAST_BYTES_TO_SEARCH, _LONGEST_PERIOD, _SCAN_BYTES = 1 << 13, 1 << 26, 1 << 22
_PROBE_BYTES, _SAMPLES = 64, 256  # a period is tested on 256 runs of 64 bytes


class Uploader:
    """Writes to buffers, and caches the latest pieces in a ring buffer of `nbytes` in `slot`."""

    def __init__(self, link: Link, slot: int, nbytes: int) -> None:
        self._link, self._ring, self._capacity = link, slot, max(nbytes, PIECE)
        self._end = 0  # the position after the newest piece. Positions never wrap around
        self._positions = collections.OrderedDict[bytes, int]()  # by a piece's digest
        link.send(Command.NEW_BUFFER, slot, self._capacity)

    def write(self, buffer: int, start: int, data: Array) -> None:
        period = _period_of(data)
        for part, repeats in _runs(_repeated_blocks(data, period), data.size):
            if repeats:
                self._repeat(buffer, start + part.start, len(part), period)
                continue
            for at in range(part.start, part.stop, PIECE):
                self._write_piece(buffer, start + at, data[at : min(at + PIECE, part.stop)])

    def _repeat(self, buffer: int, start: int, count: int, period: int) -> None:
        """Repeats the period before `start`, in doubling copies: none may overlap its source."""
        done = 0
        while done < count:
            step = min(period + done, count - done)
            source, target = (buffer, start - period), (buffer, start + done)
            self._link.send(Command.COPY, *source, *target, step)
            done += step

    def _write_piece(self, buffer: int, start: int, piece: Array) -> None:
        digest = hashlib.sha256(piece.data).digest()
        if digest in self._positions:
            ring_offset = self._positions[digest] % self._capacity
            self._link.send(Command.COPY, self._ring, ring_offset, buffer, start, piece.size)
            return
        self._link.send(Command.WRITE, buffer, start, payload=piece.data)
        if piece.size > _BLOCK:  # a smaller piece is cheap to send again
            self._cache(digest, buffer, start, piece.size)

    def _cache(self, digest: bytes, buffer: int, start: int, size: int) -> None:
        # Positions, such as `_end` after the newest piece, only grow: the offset in the ring is
        # position % capacity. A piece that would cross the ring's edge goes to offset 0 instead.
        if self._end % self._capacity + size > self._capacity:
            self._end = (self._end // self._capacity + 1) * self._capacity
        self._link.send(Command.COPY, buffer, start, self._ring, self._end % self._capacity, size)
        self._positions[digest] = self._end
        self._end += size
        # Forget the pieces that have just been overwritten.
        while next(iter(self._positions.values())) < self._end - self._capacity:
            self._positions.popitem(last=False)


def download(link: Link, buffer: int, part: range, likely: Array | None) -> Callable[[], Array]:
    """Requests the bytes, and returns a function that waits for them. `likely` guesses them."""
    requests = {}
    for at in range(0, len(part), PIECE):
        checksums = b"" if likely is None else _checksums(likely[at : at + PIECE])
        count = min(PIECE, len(part) - at)
        requests[at] = link.send(Command.READ, buffer, part.start + at, count, payload=checksums)

    def fetch() -> Array:
        data = np.empty(len(part), np.uint8) if likely is None else likely.copy()
        for at, number in requests.items():
            piece, reply = data[at : at + PIECE], np.frombuffer(link.reply(number), np.uint8)
            chunk_count = math.ceil(piece.size / CHUNK)  # the reply has a flag for each chunk first
            chunk_is_sent, received = reply[:chunk_count] != 0, reply[chunk_count:]
            is_complete = likely is not None or chunk_is_sent.all()  # no guess: all must be sent
            if reply.size < chunk_count or not is_complete:
                link.refuse("a reply of a wrong length")
            if chunk_is_sent.any() or received.size > 0:  # otherwise the guess was right
                byte_is_sent = chunk_is_sent.repeat(CHUNK)[: piece.size]
                if np.count_nonzero(byte_is_sent) != received.size:
                    link.refuse("a reply of a wrong length")
                piece[byte_is_sent] = received
        return data

    return fetch


def _period_of(data: Array) -> int:
    """The distance at which many bytes repeat, or 0 if none is found.

    Three short runs of bytes each suggest the distance to their next occurrence. Each distance is
    tested at a sample of places, and the one with the largest share of matches wins.
    """
    if data.size < _LEAST_BYTES_TO_SEARCH:
        return 0
    head = data[: _LONGEST_PERIOD + _SCAN_BYTES].tobytes()
    best, best_share = 0, 0.1  # a period must hold at more than a tenth of the places
    for fraction in (0.003, 0.11, 0.29):  # arbitrary places, well apart
        at = int(min(data.size, _SCAN_BYTES) * fraction)
        next_at = head.find(head[at : at + _PROBE_BYTES], at + 1)
        if next_at == -1:
            continue
        period = next_at - at
        places = np.linspace(0, data.size - period - _PROBE_BYTES, _SAMPLES, dtype=np.int64)
        places = places[:, None] + np.arange(_PROBE_BYTES)
        share = float((data[places] == data[places + period]).all(axis=1).mean())
        if share > best_share:
            best, best_share = period, share
        if share > 0.9:
            break
    return best


def _repeated_blocks(data: Array, period: int) -> Array:
    """For each block, whether it equals the bytes that lie one period before it."""
    repeats = np.zeros(math.ceil(data.size / _BLOCK), bool)
    end = data.size // _BLOCK * _BLOCK if period else 0  # without a period, nothing repeats
    for at in range(math.ceil(period / _BLOCK) * _BLOCK, end, _SCAN_BYTES):
        stop = min(at + _SCAN_BYTES, end)
        same = data[at:stop].view(np.uint64) == data[at - period : stop - period].view(np.uint64)
        repeats[at // _BLOCK : stop // _BLOCK] = same.reshape(-1, _BLOCK_WORDS).all(axis=1)
    return repeats


def _runs(flags: Array, size: int) -> Iterator[tuple[range, bool]]:
    """The ranges of bytes whose blocks all have the same flag, each with that flag."""
    starts = [0, *(np.flatnonzero(np.diff(flags)) + 1).tolist()] if size else []
    for first, last in zip(starts, [*starts[1:], flags.size], strict=False):
        yield range(first * _BLOCK, min(last * _BLOCK, size)), bool(flags[first])


def _checksums(piece: Array) -> bytes:
    sums = [crc32(piece.data[at : at + CHUNK]) for at in range(0, piece.size, CHUNK)]
    return np.array(sums, "<u4").tobytes()
