"""Times an implementation on a case, round after round, and never a wrong result.

The first round that a process runs of the pair is judged in full. Later ones need no reference:
their outputs must be those that were judged, and are judged afresh if they are not.
"""

import functools
import time
from collections.abc import Callable
from dataclasses import dataclass

import msgspec
import psutil

from suite.adapters.interface import Implementation, Observed, Prepared, Problem
from suite.adapters.opencl import OpenCLCase
from suite.datasets.case import Case
from suite.datasets.pools import KeptPools
from suite.harness.result import Result, contained
from suite.harness.room import require_host_room
from suite.harness.sample import Sample
from suite.harness.timing import Reading, Sampler, measure, timed_run
from suite.harness.validation import judged
from suite.reference.layer import LAYERS, Call, Layer, Tensors
from suite.runs.device import DeviceInfo
from suite.runs.record import Key, Record, Verdict, record_for
from suite.tensor.info import TensorInfo
from suite.tensor.packing import stored_as
from suite.tensor.passes import checksum

# For values that later rounds would draw again: at most this, and this part of the free memory.
_MOST_KEPT_BYTES, _KEPT_PART = 512 << 20, 16


@dataclass
class Subject:
    """What is timed. Its data and its reference are made when first needed."""

    layer: Layer
    make_call: Callable[[], Call]

    @functools.cached_property
    def call(self) -> Call:
        return self.make_call()

    @functools.cached_property
    def sample(self) -> Sample:
        return Sample(self.layer, self.call, self.layer.compute(self.call))


@dataclass(frozen=True)
class _Verified:
    record: Record
    outputs: dict[str, TensorInfo]
    checksums: dict[str, object]
    pace_s: float


class Rounds:
    def __init__(self, device: DeviceInfo, count: int) -> None:
        self._device, self.count = device, count
        self._verified: dict[Key, _Verified] = {}
        self._subject: Subject | None = None
        self._subject_name = ""
        room = min(_MOST_KEPT_BYTES, psutil.virtual_memory().available // _KEPT_PART)
        self._pools = KeptPools(room if count > 1 else 0)

    def shared(self, name: str, subject: Subject) -> Subject:
        """Implementations take turns on a case, and share its data and its reference."""
        if self._subject is None or name != self._subject_name:
            self._subject, self._subject_name = subject, name
        return self._subject

    def of_case(
        self, key: Key, case: Case, seed: int, implementation: Implementation, sampler: Sampler
    ) -> Result:
        def make_call() -> Call:
            with self._pools.in_use():
                return case.call(seed)

        subject = self.shared(case.id, Subject(LAYERS[case.layer], make_call))

        def attempt() -> Result:
            require_host_room(case, self._device)
            return self.time(key, subject, implementation.prepare, sampler)

        return contained(key, attempt).amended(group=case.group)

    def time(
        self, key: Key, subject: Subject, prepare: Callable[[Problem], Prepared], sampler: Sampler
    ) -> Result:
        if known := self._verified.get(key.in_any_round):
            problem = Problem(subject.layer, subject.call, known.outputs, for_timing=True)
            return self._repeat(key, subject, prepare(problem), sampler, known)

        sample = subject.sample
        problem = sample.problem(for_timing=True)
        started = time.perf_counter()
        prepared = prepare(problem)
        build_s = time.perf_counter() - started
        prepared.load(sample.call.inputs, sample.poison())
        first_run = timed_run(prepared)
        observed = prepared.read()
        result = _judged(key, sample, prepared, observed)
        if result.record.verdict.fails():
            return result
        checksums = _checksums(observed.outputs)
        del observed
        tensors = (*sample.call.inputs.values(), *sample.expected.values())
        footprint = sum(stored_as(each).nbytes for each in tensors)
        plain_run = _plain_run(prepared, first_run)
        pace_s = min(first_run.wall_s, plain_run.wall_s)
        timing = msgspec.structs.replace(
            measure(prepared, sampler, footprint, self.count, pace_s, plain_run),
            bytes=sample.layer.least_bytes(
                sample.call, sample.expected, self._device.on_chip_bytes
            ),
            build_s=build_s,
            first_run_s=first_run.wall_s,
        )
        result = result.amended(timing=timing)
        self._verified[key.in_any_round] = _Verified(
            result.record, dict(problem.outputs), checksums, min(pace_s, timing.wall_s)
        )
        return result

    def _repeat(
        self, key: Key, subject: Subject, prepared: Prepared, sampler: Sampler, known: _Verified
    ) -> Result:
        first = known.record.timing
        assert first is not None
        # Reused memory may hold the right answer already.
        prepared.load_blank(subject.call.inputs, known.outputs)
        timing = msgspec.structs.replace(
            measure(prepared, sampler, first.footprint_bytes, self.count, known.pace_s),
            bytes=first.bytes,
            kernels=(),
        )
        observed = prepared.read_outputs() if isinstance(prepared, OpenCLCase) else prepared.read()
        if observed.faults or _checksums(observed.outputs) != known.checksums:
            result = _judged(key, subject.sample, prepared, prepared.read())
            return result if result.record.verdict.fails() else result.amended(timing=timing)
        # Why it is not exact has been said once.
        said = {"causes": (), "detail": prepared.stand_in}
        return Result(known.record).amended(round=key.round, timing=timing, **said)


def _plain_run(prepared: Prepared, first: Reading) -> Reading:
    """A first run may have compiled. It has not if its kernels worked nearly all the time."""
    if (
        isinstance(prepared, OpenCLCase)
        and not prepared.timer_problem()
        and prepared.busy_seconds() > 0.9 * first.wall_s
    ):
        return first
    return timed_run(prepared)


def _judged(key: Key, sample: Sample, prepared: Prepared, observed: Observed) -> Result:
    if not prepared.stand_in:
        return judged(key, sample, observed, prepared.rules)
    faults = observed.faults
    record = record_for(
        key,
        Verdict.FAIL if faults else Verdict.UNSUPPORTED,
        input_digest=sample.digest,
        causes=tuple(dict.fromkeys(fault.cause for fault in faults)),
        detail="\n".join([*(fault.detail for fault in faults), prepared.stand_in]),
    )
    return Result(record, any(fault.touched_guard for fault in faults))


def _checksums(outputs: Tensors) -> dict[str, object]:
    return {name: (each.dtype, each.shape, checksum(each)) for name, each in outputs.items()}
