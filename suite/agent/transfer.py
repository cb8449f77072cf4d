"""Moves bytes to and from an agent's buffers, and sends as few of them as it can.

An upload sends only what does not repeat. That stays on the device for a while, since
implementations take turns on the same data. A download sends checksums of what the host expects,
and brings back only the chunks that differ.
"""

import collections
import hashlib
from collections.abc import Callable, Iterator

import numpy as np
from zlib_ng.zlib_ng import crc32

from suite.agent.link import Link
from suite.agent.protocol import CHUNK, PIECE, Command
from suite.agent.repeats import BLOCK, as_scaled, period_of, repeated_blocks, scaled_period_of
from suite.tensor.types import Array


class _Ring:
    """The latest pieces, by their digests, in a buffer on the device."""

    def __init__(self, link: Link, slot: int, nbytes: int) -> None:
        self._link, self._slot, self._capacity = link, slot, max(nbytes, PIECE)
        # Positions count on through the laps of the ring.
        self._head = 0
        self._kept = collections.OrderedDict[bytes, int]()
        link.send(Command.NEW_BUFFER, slot, self._capacity)

    def keep(self, key: bytes, buffer: int, start: int, size: int) -> None:
        if key in self._kept:
            return
        if self._head % self._capacity + size > self._capacity:
            self._head += -self._head % self._capacity
        self._link.send(Command.COPY, buffer, start, self._slot, self._head % self._capacity, size)
        self._kept[key] = self._head
        self._head += size
        while next(iter(self._kept.values())) < self._head - self._capacity:
            self._kept.popitem(last=False)

    def recall(self, key: bytes, buffer: int, start: int, size: int) -> bool:
        if key in self._kept:
            place = self._kept[key] % self._capacity
            self._link.send(Command.COPY, self._slot, place, buffer, start, size)
        return key in self._kept


class Uploader:
    """Keeps `nbytes` of what it has written on the device, in two slots."""

    def __init__(self, link: Link, slots: tuple[int, int], nbytes: int) -> None:
        self._link = link
        # What was cheap to make must not push out what was sent, which the next round needs again.
        self._sent, self._derived = (_Ring(link, slot, nbytes // 2) for slot in slots)

    def write(self, buffer: int, start: int, data: Array) -> None:
        period = period_of(data)
        scaled_period = 0 if period or data.size <= PIECE else scaled_period_of(data)
        for part, repeats in _runs(repeated_blocks(data, period), BLOCK, data.size):
            if repeats:
                self._repeat(buffer, start + part.start, len(part), period)
                continue
            for at in range(part.start, part.stop, PIECE):
                piece = data[at : min(at + PIECE, part.stop)]
                distance = scaled_period if piece.size <= scaled_period <= at else 0
                self._write_piece(buffer, start + at, piece, data[at - distance : at])

    def overwrite(self, buffer: int, start: int, data: Array) -> None:
        """As `write`, where the buffer probably holds the data with every byte flipped alike."""
        link, asked = self._link, []
        for at in range(0, data.size, PIECE):
            piece = data[at : at + PIECE]
            key = hashlib.sha256(piece.data).digest()
            if not self._recalled(key, buffer, start + at, piece.size):
                values = buffer, start + at, piece.size, int(piece[0])
                number = link.send(Command.FLIP, *values, payload=_checksums(piece))
                asked.append((start + at, piece, key, number))
        answers = [np.frombuffer(link.reply(number), np.uint8) != 0 for *_, number in asked]
        if 2 * sum(map(np.count_nonzero, answers)) > data.size / CHUNK:
            self.write(buffer, start, data)
            return
        for (at, piece, key, _), differs in zip(asked, answers, strict=True):
            if differs.size != -(-piece.size // CHUNK):
                link.refuse("a reply of a wrong length")
            for part, is_wrong in _runs(differs, CHUNK, piece.size):
                if is_wrong:
                    wrong = piece[part.start : part.stop]
                    link.send(Command.WRITE, buffer, at + part.start, payload=wrong.data)
            self._derived.keep(key, buffer, at, piece.size)

    def _repeat(self, buffer: int, start: int, count: int, period: int) -> None:
        """A copy may not overlap itself, so each takes all the whole periods that are there."""
        done = 0
        while done < count:
            step = min(period + done, count - done)
            self._link.send(Command.COPY, buffer, start - period, buffer, start + done, step)
            done += step

    def _write_piece(self, buffer: int, start: int, piece: Array, before: Array) -> None:
        """`before` precedes it in the buffer, and may start with the same floats, scaled."""
        link = self._link
        if piece.size <= BLOCK:
            link.send(Command.WRITE, buffer, start, payload=piece.data)
            return
        key = hashlib.sha256(piece.data).digest()
        if self._recalled(key, buffer, start, piece.size):
            return
        done = piece.size // BLOCK * BLOCK
        if before.size and len(payload := as_scaled(piece[:done], before[:done])) < done:
            values = buffer, start - before.size, done, start, crc32(piece[:done].data)
            link.send(Command.SCALE, *values, payload=payload)
        else:
            done = 0
        if done < piece.size:
            link.send(Command.WRITE, buffer, start + done, payload=piece[done:].data)
        (self._derived if done else self._sent).keep(key, buffer, start, piece.size)

    def _recalled(self, key: bytes, buffer: int, start: int, size: int) -> bool:
        return any(ring.recall(key, buffer, start, size) for ring in (self._sent, self._derived))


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
