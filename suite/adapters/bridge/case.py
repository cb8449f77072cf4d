"""A case that a bridge has prepared. Every transfer passes through one buffer of the agent."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from suite.adapters.bridge.process import BridgeProcess, Status
from suite.adapters.bridge.wire import description_of
from suite.adapters.cache import evict_host_cache
from suite.adapters.host import changed_inputs
from suite.adapters.interface import WROTE_OUTSIDE, Checksums, Fault, Observed, Problem, Reading
from suite.adapters.trace.log import KernelLog
from suite.adapters.trace.timing import TracedCase
from suite.agent.protocol import Command, text_of
from suite.backend.interface import Backend
from suite.backend.timer import spin_source
from suite.reference.layer import Tensors
from suite.tensor.packing import packed, stored_as, unpacked
from suite.tensor.types import Array


class BridgeCase(TracedCase):
    def __init__(
        self, process: BridgeProcess, problem: Problem, device: Backend, log: KernelLog
    ) -> None:
        super().__init__(device)
        self._process, self._link, self._problem, self._log = process, process.link, problem, log
        self.is_remote = device.is_remote
        self._sizes = {name: stored_as(info).nbytes for name, info in problem.tensors.items()}
        self._inputs: Tensors = {}  # as they were last loaded
        self._expected: Tensors = {}
        self._granted: dict[str, bool] = {}  # the bridge's first answer to each optional request
        largest = max(description_of(problem).size, *self._sizes.values())
        process.context.require_room(largest)
        self._buffer = process.context.allocate(largest)
        self._prepare(problem)

    def _prepare(self, problem: Problem) -> None:
        self._process.begin_case()
        self._buffer.write(0, description := description_of(problem))
        number = self._link.send(Command.PREPARE_CASE, self._buffer.buffer, description.size)
        self._process.check(number, "prepare")

    def _transfer(self, name: str, nbytes: int) -> tuple[int, int, int]:
        return self._buffer.buffer, nbytes, list(self._sizes).index(name)

    def load(self, inputs: Tensors, poison: Tensors) -> None:
        # A runtime may repack its weights, so they are written once. Others need a new preparation.
        written = self._problem.layer.constants if self._inputs else ()
        if not all(np.array_equal(inputs[name], self._inputs[name]) for name in written):
            self._prepare(replace(self._problem, keeps_weights=False))
            written = ()
        self._inputs, self._expected, tensors = inputs, {}, {**inputs, **poison}
        for name, nbytes in self._sizes.items():
            if name not in written:
                self._buffer.write(0, packed(tensors[name]))
                self._process.send("write", Command.WRITE_TENSOR, *self._transfer(name, nbytes))
        self._link.send(Command.FORGET_LAUNCHES)

    def overwrite_start(self, name: str, values: Array) -> bool:
        request = f"write a part of {name}"
        if not self._granted.get(request, True):
            return False
        self._buffer.write(0, data := packed(values))
        return self._grants(request, Command.WRITE_TENSOR, *self._transfer(name, data.size))

    def _grants(self, request: str, command: Command, *values: int) -> bool:
        """Sends an optional request, unless it was declined. Only the first answer is awaited."""
        if request not in self._granted:
            number = self._link.send(command, *values)
            status, _ = self._process.check(number, request, accepted=Status.UNSUPPORTED)
            self._granted[request] = status == Status.OK
        elif self._granted[request]:
            self._process.send(request, command, *values)
        return self._granted[request]

    def expect(self, outputs: Tensors) -> None:
        self._expected = outputs

    def run(self) -> None:
        self._process.send("run", Command.RUN_CASE)

    def timed_run(self) -> Reading:
        return self._request_timed_run()()

    def ask_timed_run(self) -> Callable[[], Reading]:
        return self._request_timed_run() if self.is_remote else super().ask_timed_run()

    def _request_timed_run(self) -> Callable[[], Reading]:
        iterations = self._take_head_start()
        source = spin_source().encode() if iterations else b""
        number = self._link.send(Command.TIME_CASE, iterations, payload=source)

        def fetch() -> Reading:
            _, reply = self._process.check(number, "run")
            (wall_ns,), lines = self._link.words_of(reply, 1)
            try:
                return self._reading(max(wall_ns, 1) * 1e-9, text_of(lines))
            except ValueError:
                self._link.refuse("times that make no sense")

        return fetch

    def evict_cache(self, nbytes: int) -> None:
        if self.kernels:
            self._evict_device_cache(self._process.context, nbytes)
        elif not self._grants("empty its cache", Command.EVICT_BY_BRIDGE, nbytes):
            self._evict_cpu_cache(nbytes)

    def _evict_cpu_cache(self, nbytes: int) -> None:
        if self.is_remote:
            self._link.send(Command.EVICT_HOST, nbytes)
        else:
            self._process.check_all()  # earlier runs must have ended
            evict_host_cache(nbytes)

    def read(self) -> Observed:
        observed = self.read_outputs()
        faults = list(observed.faults)
        for name, tensor in self._inputs.items():
            if self._fetch(name, accepted=Status.UNSUPPORTED) == Status.OK:
                faults += changed_inputs(self._inputs, {name: self._download(name, likely=tensor)})
        self._link.send(Command.FORGET_LAUNCHES)
        return replace(observed, faults=faults)

    def read_outputs(self) -> Observed:
        self._process.check_all()
        kernels, outputs, faults = self._log.of_latest_run(), {}, []
        for name in self._problem.outputs:
            if self._fetch(name, accepted=Status.STRAY_WRITE) != Status.OK:
                how = self._process.take_reason().partition("\n")[0]
                faults.append(Fault(WROTE_OUTSIDE, f"{name}: {WROTE_OUTSIDE}: {how}"))
            outputs[name] = self._download(name, likely=self._expected.get(name))
        self._expected = {}  # the expected outputs serve as guesses only once
        self._link.send(Command.FORGET_LAUNCHES)
        return Observed(outputs, faults, kernels)

    def outputs_match(self, checksums: Checksums) -> bool:
        return all(
            self._fetch(name, accepted=Status.STRAY_WRITE) == Status.OK
            and self._buffer.checksum(range(self._sizes[name])) == checksums[name].crc
            for name in self._problem.outputs
        )

    def _fetch(self, name: str, accepted: Status) -> int:
        """Has the bridge read a tensor into the agent's buffer, and returns the status."""
        number = self._link.send(Command.READ_TENSOR, *self._transfer(name, self._sizes[name]))
        return self._process.check(number, "read", accepted)[0]

    def _download(self, name: str, likely: Array | None) -> Array:
        guess = None if likely is None else lambda: packed(likely)
        data = self._buffer.read(range(self._sizes[name]), guess)()
        return unpacked(data, self._problem.tensors[name])
