"""Moves bytes to and from an agent's buffers, and sends as few of them as it can.

Large tensors repeat a pool of values, and implementations take turns on the same data. So an
upload sends one period, which stays on the device for a while. A download sends checksums of what
the host expects, and brings back only the chunks that differ.
"""

import collections
import hashlib
from collections.abc import Callable, Iterator

import numpy as np
from zlib_ng.zlib_ng import crc32

from suite.agent.link import Link
from suite.agent.protocol import CHUNK, PIECE, Command
from suite.tensor.types import Array

_BLOCK = 512  # less than this is sent as it is
_LEAST_PERIODIC, _LONGEST_PERIOD, _SLAB = 1 << 13, 1 << 26, 1 << 22
_ANCHOR_BYTES, _SAMPLES = 64, 256


class Uploader:
    """Keeps what it has sent in a ring buffer on the device, in `slot`."""

    def __init__(self, link: Link, slot: int, nbytes: int) -> None:
        self._link, self._slot, self._capacity = link, slot, max(nbytes, PIECE)
        # Positions count on through the laps of the ring.
        self._head = 0
        self._kept = collections.OrderedDict[bytes, int]()
        link.send(Command.NEW_BUFFER, slot, self._capacity)

    def write(self, buffer: int, start: int, data: Array) -> None:
        period = period_of(data)
        for part, repeats in _runs(_repeated_blocks(data, period), _BLOCK, data.size):
            if repeats:
                self._repeat(buffer, start + part.start, len(part), period)
                continue
            for at in range(part.start, part.stop, PIECE):
                self._write_piece(buffer, start + at, data[at : min(at + PIECE, part.stop)])

    def overwrite(self, buffer: int, start: int, data: Array) -> None:
        """As `write`, where the buffer probably holds the data with every byte flipped alike."""
        link, asked = self._link, []
        for at in range(0, data.size, PIECE):
            piece = data[at : at + PIECE]
            values = buffer, start + at, piece.size, int(piece[0])
            asked.append(link.send(Command.FLIP, *values, payload=_checksums(piece)))
        differs = np.frombuffer(b"".join(map(link.reply, asked)), np.uint8) != 0
        if differs.size != -(-data.size // CHUNK):
            link.refuse("a reply of a wrong length")
        if differs.mean() > 0.5:
            self.write(buffer, start, data)
            return
        for part, is_wrong in _runs(differs, CHUNK, data.size):
            if is_wrong:
                self.write(buffer, start + part.start, data[part.start : part.stop])

    def _repeat(self, buffer: int, start: int, count: int, period: int) -> None:
        """A copy may not overlap itself, so each takes all the whole periods that are there."""
        done = 0
        while done < count:
            step = min(period + done, count - done)
            self._link.send(Command.COPY, buffer, start - period, buffer, start + done, step)
            done += step

    def _write_piece(self, buffer: int, start: int, piece: Array) -> None:
        if piece.size <= _BLOCK:
            self._link.send(Command.WRITE, buffer, start, payload=piece.data)
            return
        key = hashlib.sha256(piece.data).digest()
        if key not in self._kept:
            self._keep(key, piece)
        place = self._kept[key] % self._capacity
        self._link.send(Command.COPY, self._slot, place, buffer, start, piece.size)

    def _keep(self, key: bytes, piece: Array) -> None:
        if self._head % self._capacity + piece.size > self._capacity:
            self._head += -self._head % self._capacity
        self._link.send(Command.WRITE, self._slot, self._head % self._capacity, payload=piece.data)
        self._kept[key] = self._head
        self._head += piece.size
        while next(iter(self._kept.values())) < self._head - self._capacity:
            self._kept.popitem(last=False)


def download(link: Link, buffer: int, part: range, likely: Array | None) -> Callable[[], Array]:
    """Asks now, and returns what fetches the bytes."""
    asked = {}
    for at in range(0, len(part), PIECE):
        known = b"" if likely is None else _checksums(likely[at : at + PIECE])
        count = min(PIECE, len(part) - at)
        asked[at] = link.send(Command.READ, buffer, part.start + at, count, payload=known)

    def fetch() -> Array:
        data = np.empty(len(part), np.uint8) if likely is None else likely.copy()
        for at, number in asked.items():
            piece, reply = data[at : at + PIECE], np.frombuffer(link.reply(number), np.uint8)
            chunks = -(-piece.size // CHUNK)
            differs, fresh = reply[:chunks] != 0, reply[chunks:]
            if differs.size == chunks and likely is not None and not (differs.any() or fresh.size):
                continue
            is_fresh = differs.repeat(CHUNK)[: piece.size]
            count = np.count_nonzero(is_fresh)
            if (
                differs.size < chunks
                or count != fresh.size
                or (likely is None and count < piece.size)
            ):
                link.refuse("a reply of a wrong length")
            piece[is_fresh] = fresh
        return data

    return fetch


def period_of(data: Array) -> int:
    """The distance at which most bytes repeat, by a few tries; 0 if none is found."""
    if data.size < _LEAST_PERIODIC:
        return 0
    head = data[: _LONGEST_PERIOD + _SLAB].tobytes()
    best, best_share = 0, 0.0
    for fraction in (0.003, 0.11, 0.29):
        at = int(min(data.size, _SLAB) * fraction)
        period = head.find(head[at : at + _ANCHOR_BYTES], at + 1) - at
        if period <= 0:
            continue
        places = np.linspace(0, data.size - period - _ANCHOR_BYTES, _SAMPLES, dtype=np.int64)
        places = places[:, None] + np.arange(_ANCHOR_BYTES)
        share = float((data[places] == data[places + period]).all(axis=1).mean())
        if share > best_share:
            best, best_share = period, share
        if share > 0.9:
            break
    return best


def _repeated_blocks(data: Array, period: int) -> Array:
    """For each block, whether it equals the bytes that lie one period before it."""
    repeats = np.zeros(-(-data.size // _BLOCK), bool)
    end = data.size // _BLOCK * _BLOCK if period else 0
    for at in range(-(-period // _BLOCK) * _BLOCK, end, _SLAB):
        stop = min(at + _SLAB, end)
        same = data[at:stop].view(np.uint64) == data[at - period : stop - period].view(np.uint64)
        repeats[at // _BLOCK : stop // _BLOCK] = same.reshape(-1, _BLOCK // 8).all(axis=1)
    return repeats


def _runs(flags: Array, unit: int, size: int) -> Iterator[tuple[range, bool]]:
    """The ranges of bytes over which the units' flag stays the same."""
    starts = [0, *(np.flatnonzero(np.diff(flags)) + 1).tolist()] if size else []
    for first, last in zip(starts, [*starts[1:], flags.size], strict=False):
        yield range(first * unit, min(last * unit, size)), bool(flags[first])


def _checksums(piece: Array) -> bytes:
    view = piece.data
    return np.array(
        [crc32(view[at : at + CHUNK]) for at in range(0, piece.size, CHUNK)], "<u4"
    ).tobytes()
