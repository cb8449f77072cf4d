"""One running agent: sends commands, and waits for replies or for the reason why none comes.

Between replies the agent sends heartbeats: WORKING while its driver is busy, MOVING while bytes
cross the link, and IDLE while it waits for commands. The link is *silent* if no frame arrives.
"""

import collections
import contextlib
import math
import queue
import re
import struct
import sys
import threading
import time
import weakref
from collections.abc import Callable
from typing import Any, NoReturn

from suite.agent.protocol import MOST_PAYLOAD, Command, Frame, Kind, command_head, text_of
from suite.agent.source import agent_version
from suite.agent.wire import OTHER_VERSION, MalformedError, escaped, read_frames
from suite.errors import DriverError, HostError, ImplementationError, UnsupportedError
from suite.processes.starting import start_command, status_within

# A login may be slow. After it the agent sends a frame twice a second, even if its driver hangs.
START_SECONDS, SILENCE_SECONDS = 60.0, 30.0
_ANNOUNCE_AFTER_SECONDS, _TICK_SECONDS, _EXIT_WAIT_SECONDS = 1.5, 0.25, 2.0
_MOST_WAITING_FRAMES, _BATCH_BYTES = 16, 1 << 16
_SIGNALS_FROM_OUTSIDE = (1, 2, 9, 15)  # SIGHUP, SIGINT, SIGKILL, SIGTERM: no crash raises these
_OUT_OF_MEMORY = (-4, -6)  # CL_MEM_OBJECT_ALLOCATION_FAILURE, CL_OUT_OF_HOST_MEMORY
_HEARTBEATS = Kind.WORKING, Kind.MOVING

# Each is called with True after _ANNOUNCE_AFTER_SECONDS of silence, and with False when data move.
# A worker restarts its time limit on such calls, so that slow transfers do not count as a hang.
SILENCE_OBSERVERS: list[Callable[[bool], None]] = []


class LinkError(HostError):
    """The agent cannot be reached, or cannot be understood. No later case would fare better."""


class _Process:  # the agent's command, with a thread for each of its three pipes
    def __init__(self, command: str, quiet: bool) -> None:
        self._popen: Any = start_command(command)
        self._quiet, self._has_ended = quiet, False
        self.outgoing = queue.SimpleQueue[bytes | memoryview | None]()  # None closes the pipe
        self.frames = queue.Queue[Frame | str](_MOST_WAITING_FRAMES)  # a str says why no more come
        self.stray_text = bytearray()  # the latest text between frames
        self._last_errors = collections.deque[bytes](maxlen=3)
        threading.Thread(target=self._write, daemon=True).start()
        threading.Thread(target=self._read_frames, daemon=True).start()
        self._stderr_thread = threading.Thread(target=self._read_stderr, daemon=True)
        self._stderr_thread.start()

    def end(self) -> None:
        """Closes the agent's input, which ends it. One that lingers is killed."""
        self._has_ended = True
        self.outgoing.put(None)
        status_within(self._popen, _EXIT_WAIT_SECONDS)
        self._popen.kill()
        self._popen.wait()

    def last_error_lines(self) -> list[str]:
        self._stderr_thread.join(_EXIT_WAIT_SECONDS)
        return [text_of(line).strip() for line in list(self._last_errors)]

    def _write(self) -> None:
        with contextlib.suppress(OSError), self._popen.stdin as stream:  # `_read_frames` reports it
            while (data := self.outgoing.get()) is not None:
                stream.write(escaped(bytes(data)))
                stream.flush()
                del data  # it may be a view of a large tensor

    def _read_frames(self) -> None:
        has_started = False
        with self._popen.stdout as stream:
            try:
                for frame in read_frames(stream, self.stray_text):
                    has_started = True
                    if frame.kind is Kind.IDLE:
                        continue  # IDLE counts as silence, so that lost commands cause a timeout
                    if frame.kind in _HEARTBEATS and not self.frames.empty():
                        continue  # the frame that is waiting already shows that the agent lives
                    self._pass_on(frame)
                self._pass_on("the link broke" if has_started else "no agent started")
            except MalformedError as error:
                self._pass_on(f"the agent sent {error}")

    def _pass_on(self, item: Frame | str) -> None:
        while not self._has_ended:  # tries again for as long as the queue is full
            with contextlib.suppress(queue.Full):
                self.frames.put(item, timeout=_TICK_SECONDS)
                return

    def _read_stderr(self) -> None:
        with self._popen.stderr as stream:
            while line := stream.readline(300):
                if line.strip():
                    self._last_errors.append(line)
                if not self._quiet:
                    with contextlib.suppress(OSError, ValueError):
                        sys.stderr.write(text_of(line))


class Link:
    """Threads do all reading and writing, so only `reply` ever waits. An error closes the link."""

    def __init__(
        self, command: str, *, quiet: bool = False, status_name: Callable[[int], str] = str
    ) -> None:
        self._command, self._status_name = command, status_name
        self._last_sent = self._flushed_number = self._last_answered = 0  # commands' numbers
        self.longest_wait_s = math.inf  # in a run, the controller's watchdog ends a hang
        self.on_note: Callable[[str, str], None] = lambda kind, text: None
        self._doing_by_number: dict[int, str] = {}  # each command's purpose, for error messages
        self._replies: dict[int, bytes] = {}
        self._batch = bytearray()
        self._process = _Process(command, quiet)
        self.close = weakref.finalize(self, self._process.end)
        self._greet()

    def send(
        self, command: Command, *values: int, payload: bytes | memoryview = b"", doing: str = ""
    ) -> int:
        """Returns the command's number. The payload must not change until a reply has come."""
        if len(payload) > MOST_PAYLOAD:
            message = f"the agent takes sources and values up to {MOST_PAYLOAD:,} bytes"
            raise UnsupportedError(message)
        self._last_sent += 1
        if doing:
            self._doing_by_number[self._last_sent] = doing
        self._batch += command_head(command, values, len(payload))
        if len(payload) < _BATCH_BYTES:
            self._batch += payload
        else:
            self._flush()
            self._process.outgoing.put(payload)
        if len(self._batch) >= _BATCH_BYTES:
            self._flush()
        return self._last_sent

    def reply(self, number: int) -> bytes:
        """Waits for the reply to this command. Earlier replies are stored until asked for."""
        if number > self._flushed_number:  # the command may still be waiting in the batch
            self._flushed_number = self._last_sent
            self._flush()
        deadline = time.monotonic() + self.longest_wait_s
        while number not in self._replies:
            frame = self._next_frame(SILENCE_SECONDS)
            # Replies come in the order of their commands, but not every command has a reply.
            is_in_order = self._last_answered < frame.number <= number
            if frame.kind is Kind.REPLY and is_in_order:
                self._last_answered, self._replies[frame.number] = frame.number, frame.payload
            elif frame.kind is Kind.NOTE:
                kind, _, text = text_of(frame.payload).partition(" ")
                self.on_note(kind, text)
            elif frame.kind not in _HEARTBEATS:  # an error, or a reply out of order
                self._raise_for(frame)
            if frame.kind in (Kind.REPLY, Kind.MOVING):  # progress restarts the time limits
                _tell_observers(is_silent=False)
                deadline = time.monotonic() + self.longest_wait_s
            elif time.monotonic() > deadline:  # only WORKING has come, as from a hung driver
                self.close()
                raise DriverError(f"it gave no answer in {self.longest_wait_s:g} s")
        self._doing_by_number = {n: text for n, text in self._doing_by_number.items() if n > number}
        return self._replies.pop(number)

    def ask(self, command: Command, *values: int, payload: bytes = b"", doing: str = "") -> bytes:
        return self.reply(self.send(command, *values, payload=payload, doing=doing))

    def words_of(self, reply: bytes, count: int) -> tuple[tuple[int, ...], bytes]:
        """A reply's first words, signed, and the rest of it."""
        if len(reply) < 8 * count:
            self.refuse("a reply that is too short")
        return struct.unpack_from(f"<{count}q", reply), reply[8 * count :]

    def refuse(self, what: str) -> NoReturn:
        self._give_up(f"the agent sent {what}")

    def raise_for_status(self, status: int, call: str, doing: str = "") -> NoReturn:
        self.close()
        message = ": ".join(filter(None, [doing, f"{call} failed", self._status_name(status)]))
        if status in _OUT_OF_MEMORY:
            raise HostError(f"the agent's device is out of memory: {message}")
        raise DriverError(message)

    def _greet(self) -> None:
        frame = self._next_frame(START_SECONDS)
        version, _, facts = text_of(frame.payload).partition(" ")
        if frame.kind is not Kind.HELLO or version != agent_version():
            self.refuse(OTHER_VERSION)
        if not (match := re.fullmatch(r"([48]) (\d{1,20}) (.*)", facts)):
            self.refuse("a greeting that makes no sense")
        self.pointer_bytes, self.memory_bytes = int(match[1]), int(match[2])
        self.system: str = match[3]

    def _flush(self) -> None:
        self._process.outgoing.put(bytes(self._batch))
        self._batch.clear()

    def _next_frame(self, patience_s: float) -> Frame:
        """Waits in ticks and not by the clock, so that suspending the machine is no timeout."""
        silent_s = 0.0
        while True:
            try:
                frame = self._process.frames.get(timeout=_TICK_SECONDS)
                break
            except queue.Empty:
                silent_s += _TICK_SECONDS
            if silent_s == _ANNOUNCE_AFTER_SECONDS:
                _tell_observers(is_silent=True)
            if silent_s >= patience_s:
                self._give_up(f"nothing came from the agent for {patience_s:g} s")
        if isinstance(frame, str):  # the agent's output has ended, and this text says why
            self._give_up(frame)
        if silent_s >= _ANNOUNCE_AFTER_SECONDS:
            _tell_observers(is_silent=False)
        return frame

    def _raise_for(self, frame: Frame) -> NoReturn:
        text = text_of(frame.payload)[:4000]
        if frame.kind is Kind.CUT_OFF:
            self._give_up("the link broke")
        if frame.kind is Kind.REFUSED:
            self._give_up(f"the agent says: {text}")
        match = re.fullmatch(r"(?P<number>-?\d{1,9}) (?P<name>.*)", text)
        if match and frame.kind is Kind.FAILED:
            status, call = int(match["number"]), match["name"]
            self.raise_for_status(status, call, self._doing_by_number.get(frame.number, ""))
        if match and frame.kind is Kind.ENDED:
            self._raise_for_death(int(match["number"]), match["name"])
        self.refuse("a reply out of turn")

    def _raise_for_death(self, signal: int, description: str) -> NoReturn:
        self.close()
        if signal in _SIGNALS_FROM_OUTSIDE:
            raise HostError("the agent was killed from outside, as happens when memory runs out")
        cause = f"the process died: {description}"
        detail = "\n".join([cause, *self._process.last_error_lines()])
        raise ImplementationError(cause, detail, crashed=True)

    def _give_up(self, why: str) -> NoReturn:
        self.close()
        printed = text_of(bytes(self._process.stray_text)).splitlines()[-2:]
        printed += self._process.last_error_lines()
        if printed and "\n" not in why:  # a reason of several lines is detailed enough
            why += f". Its last words: {' '.join(printed)}"
        raise LinkError(f"--agent {self._command!r}: {why}")


def _tell_observers(is_silent: bool) -> None:
    for observer in SILENCE_OBSERVERS:
        observer(is_silent)
