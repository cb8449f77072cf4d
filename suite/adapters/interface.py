"""What validation and benchmark ask of any implementation."""

import abc
import time
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple, TypeAlias

import numpy as np
from zlib_ng.zlib_ng import crc32

from suite.adapters.cache import evict_host_cache
from suite.datasets.case import Case
from suite.errors import UnsupportedError
from suite.reference import LAYERS
from suite.reference.layer import Call, Rules, Signature, Tensors
from suite.runs.record import KernelSizes
from suite.tensor.info import TensorInfo, info_of
from suite.tensor.packing import packed
from suite.tensor.types import Array, DType, Shape

WROTE_BEFORE = "wrote before the start"
WROTE_PAST = "wrote past the end"
WROTE_PADDING = "wrote into the padding between rows"
WROTE_OUTSIDE = "wrote outside its output"  # as a bridge reports it
CHANGED_INPUT = "changed its input"
_BLANK_BYTE = 0x01  # repeated, this byte is a valid element of every type


@dataclass(frozen=True)
class Problem:
    """What an implementation is told of a case. Use `call` for shapes and parameters only."""

    layer: Signature
    call: Call
    outputs: Mapping[str, TensorInfo]
    for_timing: bool = False  # then tensors are dense and aligned
    keeps_weights: bool = False  # the previous case loaded the same weights, which may be reused

    @property
    def tensors(self) -> dict[str, TensorInfo]:
        """The inputs, then the outputs."""
        inputs = {name: info_of(self.call.inputs[name]) for name in self.layer.inputs}
        return {**inputs, **self.outputs}

    @property
    def source(self) -> Array:
        return self.call.inputs[self.layer.source]

    @property
    def result(self) -> TensorInfo:
        return self.outputs[self.layer.result]


@dataclass(frozen=True)
class Fault:
    """Something wrong besides the outputs' values."""

    cause: str
    detail: str

    @property
    def touched_guard(self) -> bool:
        return self.cause in (WROTE_BEFORE, WROTE_PAST, WROTE_PADDING, WROTE_OUTSIDE)


@dataclass(frozen=True)
class Observed:
    outputs: Tensors
    faults: list[Fault] = field(default_factory=list)
    kernels: tuple[str, ...] = ()  # the OpenCL kernels that computed the outputs


class KernelUse(NamedTuple):
    """What the trace saw of a runtime during one case."""

    launched: tuple[str, ...] = ()  # also for loading and reading
    in_last_step: tuple[str, ...] = ()  # of those: loading, running or reading may have crashed
    made: tuple[str, ...] = ()  # for the first time
    errors: tuple[str, ...] = ()  # builds and launches that failed


class Reading(NamedTuple):
    wall_s: float
    device_s: float | None  # by the device's own timer, if it has one
    launches_s: tuple[float, ...] = ()  # each kernel's share, by the same timer


class Checksum(NamedTuple):
    dtype: DType
    shape: Shape
    crc: int  # of its bytes on a device


Checksums: TypeAlias = Mapping[str, Checksum]


def checksums_of(outputs: Tensors) -> Checksums:
    checksums = {}
    for name, output in outputs.items():
        crc = 0 if output.dtype.hasobject else crc32(packed(output).data)
        checksums[name] = Checksum(output.dtype, output.shape, crc)
    return checksums


class Prepared(abc.ABC):
    """One case, built and allocated. It may be loaded and run any number of times."""

    rules = Rules()
    upload_s = download_s = 0.0  # the transfer times of the latest `load` and `read`
    kernels: tuple[KernelSizes, ...] = ()  # the OpenCL launches of a run
    form: str = ""  # a few words on the form that the implementation runs, such as "torch.compile"
    is_chain = False  # that form is several operators in a row, which no compiler fuses
    # Set where the runtime's nearest operator is timed in the layer's place: a sentence on how it
    # differs. The layer's rules do not apply, so `read` checks it against its own definition.
    stand_in: str = ""
    is_remote = False  # it runs at the end of a pipe, where each answer takes a round trip

    def begin_draw(self, number: int) -> None:  # noqa: B027
        """Says which draw is loaded next. If this is never called, the draw is the first."""

    @abc.abstractmethod
    def load(self, inputs: Tensors, poison: Tensors) -> None:
        """Takes the inputs, and fills preallocated outputs with `poison`."""

    def load_blank(self, inputs: Tensors, outputs: Mapping[str, TensorInfo]) -> None:
        """As `load`, for when there is no poison: it fills the outputs with a fixed byte."""
        blanks = {
            name: np.full(info.nbytes, _BLANK_BYTE, np.uint8).view(info.dtype).reshape(info.shape)
            for name, info in outputs.items()
        }
        self.load(inputs, blanks)

    def overwrite_start(self, name: str, values: Array) -> bool:
        """Replaces the first elements of a loaded input. False if it cannot, and did nothing."""
        return False

    def expect(self, outputs: Tensors) -> None:  # noqa: B027
        """Tells a remote case the right outputs, so that `read` fetches only what differs."""

    @abc.abstractmethod
    def run(self) -> float | None:
        """Runs once and waits. May return the seconds by the device's own timer."""

    def timed_run(self) -> Reading:
        started = time.perf_counter()
        device_s = self.run()
        return Reading(time.perf_counter() - started, device_s)

    def ask_timed_run(self) -> Callable[[], Reading]:
        """Starts a timed run, and returns a function that waits for its reading."""
        reading = self.timed_run()
        return lambda: reading

    @abc.abstractmethod
    def read(self) -> Observed: ...

    def read_outputs(self) -> Observed:
        """As `read`, but leaves the inputs unchecked, which may be cheaper."""
        observed = self.read()
        faults = [fault for fault in observed.faults if fault.cause != CHANGED_INPUT]
        return replace(observed, faults=faults)

    def outputs_match(self, checksums: Checksums) -> bool:
        """Whether `read_outputs` would find no fault, and outputs with these checksums."""
        observed = self.read_outputs()
        return not observed.faults and checksums_of(observed.outputs) == checksums

    def evict_cache(self, nbytes: int) -> None:
        """Empties the cache of the device or the host, by reading `nbytes` of other data."""
        evict_host_cache(nbytes)

    def timer_problem(self) -> str:
        """Why the times that `run` returns cannot be trusted; empty if they can."""
        return ""

    def keep_busy(self) -> bool:
        """Occupies a GPU while Python enqueues the next run, and returns whether it did so."""
        return False


class Implementation(abc.ABC):
    layers: Collection[str] | None = None  # the names of the layers that it offers; None for all
    has_kernels = False  # it runs OpenCL kernels, whose compiler may divide inexactly and fuse
    keeps_state = False  # one case can leave something behind for the next
    keeps_weights = False  # it can reuse a case's prepared weights for another number of rows

    @abc.abstractmethod
    def prepare(self, problem: Problem) -> Prepared:
        """Raises UnsupportedError for a case that it does not offer."""

    def require_offered(self, problem: Problem) -> None:  # noqa: B027
        """May raise UnsupportedError before a case's data are made. The inputs here are zeros."""

    def takes(self, arrangement: str) -> bool:
        """Whether it is offered the cases with this key in their `arrangement`."""
        return False

    def require_taken(self, arrangement: Collection[str]) -> None:
        for key in arrangement:
            if not self.takes(key):
                raise UnsupportedError(f"it takes no {key.replace('_', ' ')}")

    def take_kernel_use(self) -> KernelUse:
        """What the trace has seen since the last call. Only bridges and Python files have one."""
        return KernelUse()

    def clock(self) -> float:
        """Seconds, for timing `prepare`."""
        return time.perf_counter()

    def afresh(self) -> "Implementation":
        """The same implementation, as it is before its first case."""
        return self


def outline_of(case: Case) -> Problem:
    """The case with zeros for inputs, which take no memory."""
    inputs = {n: np.broadcast_to(np.zeros((), i.dtype), i.shape) for n, i in case.inputs.items()}
    call = Call(inputs, case.parameters(), case.arrangement)
    return Problem(LAYERS[case.layer].signature, call, case.outputs)
