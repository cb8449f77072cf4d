"""One process of the agent with a bridge open, and the errors that the bridge's statuses mean."""

import collections
import enum
import os
from dataclasses import dataclass, replace

from suite.adapters.trace.log import KernelLog
from suite.agent.protocol import Command
from suite.backend.remote import RemoteContext
from suite.errors import HostError, ImplementationError, InputError, UnsupportedError
from suite.runs.device import DeviceInfo

_MOST_MESSAGES, _MOST_LINES = 8, 6


class Status(enum.IntEnum):  # clquant_status
    OK, UNSUPPORTED, FAILED, BAD_OPTION, NO_MEMORY, STRAY_WRITE = range(6)


@dataclass(frozen=True)
class Library:
    path: str  # on the agent's machine
    options: dict[str, str]
    agent: str  # the command that starts the agent


class BridgeProcess:
    def __init__(self, library: Library, device: DeviceInfo, kernels: KernelLog) -> None:
        self.context = RemoteContext(library.agent, device)
        self.link = self.context.link
        self.declared: dict[str, str] = {}
        self._kernels = kernels
        self._libraries: list[str] = []
        self._messages = collections.deque[str](maxlen=_MOST_MESSAGES)
        self._unchecked: list[tuple[int, str]] = []  # commands' numbers, each with its purpose
        # The link refers to no method of this object, which could then never be freed.
        self.link.on_note = _NoteTaker(kernels, self.declared, self._libraries, self._messages)
        texts = [library.path, *(text for option in library.options.items() for text in option)]
        payload = b"".join(os.fsencode(text) + b"\0" for text in texts)
        self.check(self.link.send(Command.OPEN_BRIDGE, payload=payload), "open")
        self.declared_for_all = dict(self.declared)

    @property
    def is_alive(self) -> bool:
        return self.link.close.alive  # `close` is a weakref.finalize

    def supports(self, layer: str) -> bool:
        return bool(self.status(self.link.send(Command.SUPPORTS, payload=layer.encode()))[0])

    def library_checksums(self) -> dict[str, str]:
        """Of the bridge, and of the libraries that came with it, by their paths."""
        self.link.ask(Command.LIBRARIES)
        pairs = (note.partition(" ") for note in self._libraries)
        return {path: checksum for checksum, _, path in pairs}

    def begin_case(self) -> None:
        self.check_all()
        self._messages.clear()
        self.declared.clear()
        self.declared.update(self.declared_for_all)
        self.link.send(Command.FORGET_LAUNCHES)

    def send(self, doing: str, command: Command, *values: int) -> None:
        """Does not wait. A failure is raised by a later call."""
        self._unchecked.append((self.link.send(command, *values), doing))

    def check_all(self, before: float = float("inf")) -> None:
        while self._unchecked and self._unchecked[0][0] < before:
            self.check(*self._unchecked.pop(0))

    def status(self, number: int) -> tuple[int, bytes]:
        """Waits for a command's status, and returns it with the rest of the reply."""
        self.check_all(before=number)
        try:
            (status,), rest = self.link.words_of(self.link.reply(number), 1)
        except ImplementationError as death:  # its own last words say more than the signal does
            cause, *printed = death.detail.splitlines()
            raise replace(death, detail="\n".join([cause, *self._messages, *printed])) from None
        return status, rest

    def check(self, number: int, doing: str, accepted: Status = Status.OK) -> tuple[int, bytes]:
        """As `status`, but raises the error for any status other than OK and `accepted`."""
        status, rest = self.status(number)
        if status in (Status.OK, accepted):
            return status, rest
        reason = self.take_reason()
        self._unchecked.clear()
        if status == Status.UNSUPPORTED and doing in ("open", "prepare"):
            raise UnsupportedError(reason)
        if doing != "prepare":
            self.link.close()  # the runtime may have lost its context
        if status == Status.BAD_OPTION and doing == "open":
            raise InputError(reason)
        if status == Status.NO_MEMORY:
            raise HostError(f"the runtime is out of memory: {reason}")
        if self._kernels.build_error:
            raise ImplementationError("build error", f"{self._kernels.build_error}\n{reason}")
        raise ImplementationError(f"the runtime fails to {doing}", reason)

    def take_reason(self) -> str:
        """The bridge's latest message, and then its earlier ones."""
        *earlier, latest = list(self._messages) or ["the bridge gives no reason"]
        self._messages.clear()
        return "\n".join(dict.fromkeys([latest, *earlier]))


@dataclass
class _NoteTaker:
    kernels: KernelLog
    declared: dict[str, str]
    libraries: list[str]
    messages: collections.deque[str]

    def __call__(self, kind: str, text: str) -> None:
        if kind == "declare":
            key, _, value = text.partition("=")
            self.declared[key] = value
        elif kind == "library":
            self.libraries.append(text)
        elif kind != "log":
            self.kernels.note(kind, text)
        elif lines := text.strip().splitlines():
            # A compiler's log may follow the first line. Only its errors are kept.
            errors = [line for line in lines[1:] if "error" in line.lower()]
            self.messages.append("\n".join([lines[0], *(errors or lines[1:])[:_MOST_LINES]]))
