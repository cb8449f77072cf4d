"""Memory and work on a remote device, through the agent, which knows each object by its *slot*."""

import re
import struct
import weakref
from collections.abc import Callable, Sequence

import pyopencl as cl

from suite.agent.description import devices_of
from suite.agent.link import Link, LinkError
from suite.agent.protocol import SLOTS, Command, Step, text_of, words
from suite.agent.transfer import Uploader, download
from suite.backend.arguments import ARGUMENT_INFO, KernelFacts
from suite.backend.images import ImageCopy, with_image_copies
from suite.backend.interface import Backend, Memory, Places, Times, Work, require_arguments
from suite.backend.launch import Constant, Image, Launch, Local, Offset, Scratch, Tensor, Value
from suite.errors import DriverError, HostError, ImplementationError, UnsupportedError
from suite.runs.device import DeviceInfo
from suite.tensor.types import Array, bytes_of

# The uploader's cache takes a sixteenth of the device's memory, up to this many bytes.
_CACHE_SHARE, _MOST_CACHED_BYTES = 16, 1 << 29


class _AgentProcess:  # one process of the agent, and the objects that it holds
    def __init__(self, command: str, info: DeviceInfo) -> None:
        self.link = link = Link(command, status_name=_status_name)
        found = [device.identity for device in devices_of(link)]
        if info.identity not in found:
            raise LinkError(f"--agent {command!r}: {info.title} is gone")
        link.ask(Command.OPEN, found.index(info.identity))
        self._free = list(reversed(range(1, SLOTS)))  # slot 0 is the uploader's
        self._dropped: list[int] = []  # released later: garbage collection may interrupt a command
        cached = min(info.memory_bytes // _CACHE_SHARE, info.max_buffer_bytes, _MOST_CACHED_BYTES)
        self.uploader = Uploader(link, 0, cached)
        self.programs: dict[tuple[str, tuple[str, ...]], tuple[int, str]] = {}

    def new_slot(self, owner: object) -> int:
        """A free slot for an object on the device, which is released once `owner` is gone."""
        while self._dropped:
            self._free.append(self._dropped.pop())
            self.link.send(Command.RELEASE, self._free[-1])
        if not self._free:
            self.link.close()
            raise HostError(f"the agent holds {SLOTS:,} objects, which is its limit")
        slot = self._free.pop()
        weakref.finalize(owner, self._dropped.append, slot)
        return slot


class _RemoteMemory(Memory):
    def __init__(self, agent: _AgentProcess, nbytes: int, margin: int = 0) -> None:
        self._agent, self._link, self.buffer = agent, agent.link, agent.new_slot(self)
        self._link.send(Command.NEW_BUFFER, self.buffer, nbytes, margin, doing="allocating")

    def write(self, start: int, data: Array) -> None:
        self._agent.uploader.write(self.buffer, start, data)

    def fill(self, part: range, byte: int) -> None:
        self._link.send(Command.FILL, self.buffer, part.start, len(part), byte)

    def read(self, part: range, likely: Callable[[], Array] | None = None) -> Callable[[], Array]:
        return download(self._link, self.buffer, part, likely() if likely else None)

    def checksum(self, part: range) -> int:
        reply = self._link.ask(Command.CHECKSUM, self.buffer, part.start, len(part))
        (crc,), _ = self._link.words_of(reply, 1)
        return crc


class _RemoteWork(Work):
    def __init__(self, link: Link, doing: str, memories: list[Memory]) -> None:
        self._link, self._doing = link, doing
        self.memories = memories  # kept alive here, as a kernel does not keep its arguments alive
        self.preparation = self.steps = b""

    def prepare(self) -> None:
        self._link.send(Command.RUN, payload=self.preparation, doing="running the preparation")

    def start(self) -> None:
        self._link.send(Command.START, payload=self.steps, doing=self._doing)

    def run(self) -> None:
        self._link.send(Command.RUN, payload=self.steps, doing=self._doing)

    def timed_run(self) -> Times:
        return self.ask_timed_run()()

    def ask_timed_run(self) -> Callable[[], Times]:
        number = self._link.send(Command.TIMED_RUN, payload=self.steps, doing=self._doing)
        return lambda: self._times(number)

    def _times(self, number: int) -> Times:
        (wall_ns,), spans = self._link.words_of(self._link.reply(number), 1)
        if wall_ns < 0 or len(spans) % 16:  # a span is two 8-byte times
            self._link.refuse("times that make no sense")
        return Times(max(wall_ns, 1) * 1e-9, list(struct.iter_unpack("<QQ", spans)))


class RemoteContext(Backend):
    """Starts the agent when it is first needed, and again after a driver's crash or error."""

    is_remote = True

    def __init__(self, command: str, info: DeviceInfo) -> None:
        super().__init__(info)
        self.command, self._building_s = command, 0.0
        self._latest: _AgentProcess | None = None
        self._formats: dict[bool, list[tuple[int, int]]] = {}

    @property
    def _agent(self) -> _AgentProcess:
        if self._latest is None or not self._latest.link.close.alive:  # or its link has closed
            try:
                self._latest = _AgentProcess(self.command, self.info)
            except (DriverError, ImplementationError) as error:
                reason = error.detail if isinstance(error, ImplementationError) else error
                raise HostError(f"the device cannot be opened: {reason}") from None
        return self._latest

    @property
    def link(self) -> Link:
        return self._agent.link

    def close(self) -> None:
        if self._latest:
            self._latest.link.close()

    def allocate(self, nbytes: int, margin: int = 0) -> Memory:
        return _RemoteMemory(self._agent, nbytes, margin)

    def work(
        self, launches: Sequence[Launch], places: Places, preparation: Sequence[Launch] = ()
    ) -> Work:
        agent, steps, places = self._agent, with_image_copies(preparation, launches), dict(places)
        for name, nbytes in steps.scratch_bytes.items():
            if name not in places:
                places[name] = self.allocate(nbytes), 0  # scratch has no offset
        doing = f"running {', '.join(launch.entry for launch in launches)}"
        work = _RemoteWork(agent.link, doing, [memory for memory, _ in places.values()])
        image_slots = {image: agent.new_slot(work) for image in steps.images}
        for image, slot in image_slots.items():
            sizes = image.nbytes, image.width, image.height or 0
            agent.link.send(Command.NEW_IMAGE, slot, *image.format, *sizes)

        def encoded(step: Launch | ImageCopy) -> bytes:  # zeros pad each step to four words
            if isinstance(step, Launch):
                return words(Step.LAUNCH, self._kernel(step, work, places, image_slots), 0, 0)
            kind = Step.TO_IMAGE if step.to_image else Step.FROM_IMAGE
            memory, _ = places[step.image.over.name]  # the buffer that the image stands for
            return words(kind, image_slots[step.image], memory.buffer, 0)

        work.preparation = b"".join(map(encoded, steps.preparation))
        work.steps = b"".join(map(encoded, steps.run))
        return work

    def copy_work(self, source: Memory, target: Memory, nbytes: int) -> Work:
        work = _RemoteWork(self._agent.link, "copying", [source, target])
        work.steps = words(Step.COPY_BUFFER, source.buffer, target.buffer, nbytes)
        return work

    def _seconds(self) -> float:
        return self._building_s  # this clock advances only by the agent's build times

    def _kernel(
        self, launch: Launch, work: _RemoteWork, places: Places, image_slots: dict[Image, int]
    ) -> int:
        """Creates the launch's kernel with all its arguments, and returns the kernel's slot."""
        require_arguments(launch, self._facts(launch).argument_count)
        link, kernel, rank = self._agent.link, self._agent.new_slot(work), len(launch.global_size)
        # NEW_KERNEL takes three global and three local sizes, with zeros for those not given.
        sizes = [*launch.global_size, 0, 0][:3] + [*(launch.local_size or ()), 0, 0, 0][:3]
        if max(*sizes, launch.local_bytes) >= 2 ** (8 * link.pointer_bytes):
            raise UnsupportedError(f"{launch.entry} has a size that the agent's size_t cannot hold")
        program, _ = self._program(launch)
        link.send(Command.NEW_KERNEL, kernel, program, rank, *sizes, payload=launch.entry.encode())

        def send(command: Command, *values: int, payload: bytes = b"") -> None:
            doing = "setting the kernels' arguments"
            link.send(command, kernel, *values, payload=payload, doing=doing)

        for index, argument in enumerate(launch.arguments):
            match argument:
                case Tensor(name) | Scratch(name):
                    memory, _ = places[name]
                    send(Command.SET_MEMORY, index, memory.buffer)
                case Offset(name):
                    _, offset = places[name]
                    send(Command.SET_VALUE, index, payload=words(offset))
                case Value(data):
                    send(Command.SET_VALUE, index, payload=data.tobytes())
                case Local(nbytes):
                    send(Command.SET_LOCAL, index, nbytes)
                case Constant(data):
                    work.memories.append(memory := self.allocate(data.nbytes))
                    memory.write(0, bytes_of(data))
                    send(Command.SET_MEMORY, index, memory.buffer)
                case Image():
                    send(Command.SET_MEMORY, index, image_slots[argument])
        return kernel

    def _program(self, launch: Launch) -> tuple[int, str]:
        """The slot of the launch's program, which is built once, and its kernels' names."""
        agent, key = self._agent, (launch.source, launch.options)
        if key not in agent.programs:
            slot, text = agent.new_slot(agent), f"{' '.join(launch.options)}\0{launch.source}"
            reply = agent.link.ask(Command.BUILD, slot, payload=text.encode())
            (status, took_ns), log_or_names = agent.link.words_of(reply, 2)
            self._building_s += max(took_ns, 0) * 1e-9
            if status:
                agent.link.send(Command.RELEASE, slot)
                self._raise_for_build(launch, status, text_of(log_or_names))
            agent.programs[key] = slot, text_of(log_or_names)
        return agent.programs[key]

    def _raise_for_build(self, launch: Launch, status: int, log: str) -> None:
        if status == cl.status_code.OUT_OF_HOST_MEMORY:
            self._agent.link.raise_for_status(status, "clBuildProgram", f"building {launch.entry}")
        has_include_option = any(option.startswith("-I") for option in launch.options)
        if has_include_option and re.search(r"not found|No such file|cannot open", log):
            needs = f"{launch.entry} needs headers from an -I option"
            raise UnsupportedError(f"{needs}, which the agent's driver cannot see")
        raise self._build_failure(launch, f"clBuildProgram failed: {_status_name(status)}\n\n{log}")

    def _ask_facts(self, launch: Launch) -> KernelFacts:
        link, (program, names) = self._agent.link, self._program(launch)
        with_parameters = ARGUMENT_INFO in launch.options
        reply = link.ask(Command.FACTS, program, with_parameters, payload=launch.entry.encode())
        if not reply:
            raise self._no_such_kernel(launch, names)
        (count, group_limit, local_bytes), text = link.words_of(reply, 3)
        lines = re.findall(r"(?m)^(\d{1,10}) (\d{1,10}) (\S*) (.*)$", text_of(text))
        found = [(name, type, int(address), int(access)) for address, access, name, type in lines]
        return KernelFacts(count, group_limit, local_bytes, found if len(found) == count else [])

    def _image_formats(self, is_2d: bool) -> list[tuple[int, int]]:
        if is_2d not in self._formats:
            listed = self._agent.link.ask(Command.FORMATS, is_2d)
            self._formats[is_2d] = list(struct.iter_unpack("<II", listed[: len(listed) // 8 * 8]))
        return self._formats[is_2d]


def _status_name(status: int) -> str:
    names = {code: name for name, code in vars(cl.status_code).items() if name.isupper()}
    return names.get(status, f"status {status}")
