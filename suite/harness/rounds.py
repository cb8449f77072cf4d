"""Times an implementation on a case, round after round, and checks each round's last output.

The first output that a process gets from the pair is judged in full. Later ones need no reference:
they must have its checksum, and are judged afresh if they do not. In between, each timed run of a
case gets an input of its own.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from time import perf_counter

import msgspec

from suite.adapters.interface import (
    Checksums,
    Fault,
    Observed,
    Prepared,
    Problem,
    Reading,
    checksums_of,
)
from suite.datasets.case import Case
from suite.errors import UnsupportedError
from suite.harness.boundary import in_implementation
from suite.harness.ceiling import Ceiling
from suite.harness.diagnosis import Candidate, diagnosed
from suite.harness.diagnosis.describing import described
from suite.harness.judge import Comparison, differs
from suite.harness.judgement import Judgement, judged, run_on
from suite.harness.result import Result, contained
from suite.harness.room import require_offered, within_room
from suite.harness.sample import Sample
from suite.harness.sharpness import Sharpness
from suite.harness.timing import Sampler, measure
from suite.harness.varying import Varying
from suite.reference import LAYERS
from suite.reference.layer import Call, Layer, Tensors
from suite.runs.device import DeviceInfo
from suite.runs.record import COPY_LAYER, Key, Record, Timing, Verdict, record_for
from suite.tensor.info import TensorInfo
from suite.tensor.packing import stored_as

WRONG_LATER = "wrong only in a later run"
STALE = "returns an earlier result for a new input"
# Once is too little: a cache does not always drop its oldest line.
_CACHES_TO_EVICT = 3
_TURNS_IN_A_ROUND = 128  # more than a round has timed runs

Diagnose = Callable[[Key, Judgement], Result]


@dataclass
class Subject:
    """What is timed. Its data and its reference are made when first needed."""

    layer: Layer
    make_call: Callable[[], Call]
    make_expected: Callable[[Call], Tensors] | None = None  # a quicker way than the layer's own
    case: Case | None = None  # of a benchmark result, which then gets every check
    seed: int = 0

    @functools.cached_property
    def call(self) -> Call:
        return self.make_call()

    @functools.cached_property
    def sample(self) -> Sample:
        return self.sample_on(self.call)

    def sample_on(self, call: Call) -> Sample:
        expected = (self.make_expected or self.layer.compute)(call)
        is_litert_node = self.case is not None and self.case.is_litert_node
        return Sample(self.layer, call, expected, is_litert_node=is_litert_node)


@dataclass(frozen=True)
class _Verified:
    record: Record
    outputs: dict[str, TensorInfo]
    checksums: Checksums
    pace_s: float


class Rounds:
    def __init__(self, device: DeviceInfo, count: int, time_failures: bool = False) -> None:
        self._device, self.count, self._time_failures = device, count, time_failures
        self._verified: dict[Key, _Verified] = {}
        self._subject: Subject | None = None
        self._subject_name = ""
        self._ceiling = Ceiling(device)

    def shared(self, name: str, subject: Subject) -> Subject:
        """Implementations take turns on a case, and share its data and its reference."""
        if self._subject is None or name != self._subject_name:
            self._subject, self._subject_name = subject, name
        return self._subject

    def of_case(self, key: Key, case: Case, candidate: Candidate, sampler: Sampler) -> Result:
        def diagnose(key: Key, judgement: Judgement) -> Result:
            return diagnosed(key, case, candidate, judgement)

        call = functools.partial(case.call, candidate.seed)
        subject = Subject(LAYERS[case.layer], call, case.expected, case, candidate.seed)
        subject = self.shared(case.id, subject)

        def attempt() -> Result:
            require_offered(case, candidate.implementation)
            with within_room(case, candidate.implementation, self._device):
                prepare, clock = candidate.implementation.prepare, candidate.implementation.clock
                result = self.time(key, subject, prepare, sampler, diagnose, clock)
                candidate.history.append(case)
                return result

        result = contained(key, attempt).about(case)
        return result.amended(group=case.group, series=case.series, size=case.size)

    def time(
        self,
        key: Key,
        subject: Subject,
        prepare: Callable[[Problem], Prepared],
        sampler: Sampler,
        diagnose: Diagnose = described,
        clock: Callable[[], float] = perf_counter,
    ) -> Result:
        if known := self._verified.get(key.in_any_round):
            return self._repeat(key, subject, prepare, sampler, known)

        sample = subject.sample
        problem, poison = sample.problem(for_timing=True), sample.poison()
        with in_implementation():
            started = clock()
            prepared = prepare(problem)
            build_s = clock() - started
            prepared.load(sample.call.inputs, poison)
            prepared.expect(sample.expected)
            del poison
            first_run = prepared.timed_run()
            observed = prepared.read()
        checksums = checksums_of(observed.outputs)
        result = _judged(key, sample, prepared, observed, diagnose)
        if result.record.verdict.fails() and (observed.faults or not self._times_wrong(result)):
            return result
        del observed
        is_judged = not (prepared.stand_in or result.record.verdict.fails())
        if is_judged and (failure := _failure_on_sharper_draws(subject, prepared)):
            result = diagnose(key, failure)
            if failure.faults or not self._times_wrong(result):
                return result
        tensors = (*sample.call.inputs.values(), *sample.expected.values())
        footprint = sum(stored_as(tensor).nbytes for tensor in tensors)
        varying = _varying(key, subject, prepared)
        with in_implementation():
            plain_run = _plain_run(prepared, first_run, varying)
            pace_s = min(first_run.wall_s, plain_run.wall_s)
            timing = self._measure(
                key, subject, prepared, sampler, footprint, pace_s, varying, plain_run
            )
        if is_judged and (
            failure := _failure_on_varied_input(subject, prepared, varying, checksums)
        ):
            return described(key, failure)
        timing = msgspec.structs.replace(
            timing,
            bytes=sample.layer.least_bytes(
                sample.call, sample.expected, self._device.on_chip_bytes
            ),
            operations=sample.layer.operations(sample.call),
            arithmetic=sample.layer.arithmetic(sample.call),
            build_s=build_s,
            first_run_s=first_run.wall_s,
        )
        record = result.amended(timing=timing).record
        known = _Verified(record, dict(problem.outputs), checksums, min(pace_s, timing.wall_s))
        self._verified[key.in_any_round] = known
        later = self._checked_again(key, subject, prepared, known, timing, varying)
        return later or Result(record, replay=result.replay)

    def _measure(
        self,
        key: Key,
        subject: Subject,
        prepared: Prepared,
        sampler: Sampler,
        footprint: int,
        pace_s: float,
        varying: Varying,
        earlier: Reading | None = None,
    ) -> Timing:
        # A model reads its other layers' weights between two runs of this one.
        is_cold = subject.layer.has_cold_constants and footprint < self._device.memory_bound_bytes
        operations, is_copy = subject.layer.operations(subject.call), key.layer == COPY_LAYER
        is_on_device = bool(prepared.kernels) and not is_copy
        least_s = self._ceiling.least_s(footprint, operations, is_on_device=is_on_device)
        timing = measure(
            prepared,
            sampler,
            footprint,
            self.count,
            pace_s,
            earlier,
            evicted_bytes=_CACHES_TO_EVICT * self._device.cache_bytes if is_cold else 0,
            has_governor=self._device.is_mobile_gpu and bool(prepared.kernels or is_copy),
            vary=varying.next,
            least_s=least_s,
        )
        if timing.median_s < least_s:
            raise UnsupportedError(
                f"not timed: a run seems to take {timing.median_s:.3g} s, "
                f"and this device needs at least {least_s:.3g} s for it"
            )
        if is_copy:
            self._ceiling.note_copy(timing)
        return timing

    def _times_wrong(self, result: Result) -> bool:
        """Only wrong values are timed: not a stray write, nor an output of another shape."""
        return self._time_failures and result.record.mismatches > 0 and not result.spoils_process

    def _repeat(
        self,
        key: Key,
        subject: Subject,
        prepare: Callable[[Problem], Prepared],
        sampler: Sampler,
        known: _Verified,
    ) -> Result:
        first = known.record.timing
        assert first is not None
        problem = Problem(subject.layer.signature, subject.call, known.outputs, for_timing=True)
        with in_implementation():
            prepared = prepare(problem)
            # Reused memory may hold the right answer already.
            prepared.load_blank(subject.call.inputs, known.outputs)
            varying, footprint = _varying(key, subject, prepared), first.footprint_bytes
            timing = self._measure(
                key, subject, prepared, sampler, footprint, known.pace_s, varying
            )
        work = {name: getattr(first, name) for name in ("bytes", "operations", "arithmetic")}
        timing = msgspec.structs.replace(timing, kernels=(), **work)
        result = Result(known.record).amended(round=key.round, timing=timing)
        if not known.record.verdict.fails():
            # Why it is not exact has been said once.
            result = result.amended(causes=(), detail=prepared.stand_in)
        return self._checked_again(key, subject, prepared, known, timing, varying) or result

    def _checked_again(
        self,
        key: Key,
        subject: Subject,
        prepared: Prepared,
        known: _Verified,
        timing: Timing,
        varying: Varying,
    ) -> Result | None:
        """None if the case's own input still gives what was judged, or if that was wrong."""
        with in_implementation():
            if varying.has_varied:
                varying.restore()
                prepared.run()
            if known.record.verdict.fails():
                if not prepared.read_outputs().faults:
                    return None
            elif prepared.outputs_match(known.checksums):
                return None
            observed = prepared.read()
        result = _judged(key, subject.sample, prepared, observed, described)
        if not result.record.verdict.fails():
            return result.amended(timing=timing)
        result = result.with_line("An earlier run on the same data was not wrong in this way.")
        result = result.amended(causes=(WRONG_LATER, *result.record.causes))
        return result.amended(timing=timing) if self._times_wrong(result) else result


def _varying(key: Key, subject: Subject, prepared: Prepared) -> Varying:
    name = subject.layer.source if subject.case else None
    return Varying(prepared, subject.call, name, key.round * _TURNS_IN_A_ROUND)


def _failure_on_sharper_draws(subject: Subject, prepared: Prepared) -> Judgement | None:
    """Leaves the case's own input loaded."""
    if subject.case is None:
        return None
    sharpness = Sharpness(subject.case, subject.seed, prepared.rules)
    sharpness.note(subject.sample)
    failure, has_run = None, False
    for sample in sharpness.further_samples():
        judgement, has_run = judged(sample, run_on(sample, prepared), prepared.rules), True
        if judgement.verdict.fails():
            failure = judgement
            break
    if has_run and not (failure and failure.faults):
        run_on(subject.sample, prepared)
    return failure


def _failure_on_varied_input(
    subject: Subject, prepared: Prepared, varying: Varying, checksums: Checksums
) -> Judgement | None:
    """A reference for the last timed run is made only if its output is the first run's."""
    with in_implementation():
        if not (varying.has_varied and prepared.outputs_match(checksums)):
            return None
        observed = prepared.read_outputs()
    sample = subject.sample_on(varying.latest_call())
    judgement = judged(sample, observed, prepared.rules)
    # The bound of a long sum may be too wide to notice, but a new term always changes it.
    has_new_sums = subject.layer.is_inexact and any(
        differs(right, subject.sample.expected[name]).any()
        for name, right in sample.expected.items()
    )
    if not (has_new_sums or judgement.verdict.fails()):
        return None
    fault = Fault(STALE, f"it {STALE}: the first elements changed, and the output did not")
    return Judgement(sample, judgement.outcome, Comparison(), [fault])


def _plain_run(prepared: Prepared, first: Reading, varying: Varying) -> Reading:
    """A first run may have compiled. It has not if its kernels worked nearly all the time."""
    if not prepared.timer_problem() and sum(first.launches_s) > 0.9 * first.wall_s:
        return first
    varying.next()
    return prepared.timed_run()


def _judged(
    key: Key, sample: Sample, prepared: Prepared, observed: Observed, diagnose: Diagnose
) -> Result:
    if not prepared.stand_in:
        return diagnose(key, judged(sample, observed, prepared.rules))
    faults = observed.faults
    record = record_for(
        key,
        Verdict.FAIL if faults else Verdict.UNSUPPORTED,
        input_digest=sample.digest,
        causes=tuple(dict.fromkeys(fault.cause for fault in faults)),
        detail="\n".join([*(fault.detail for fault in faults), prepared.stand_in]),
    )
    return Result(record, any(fault.touched_guard for fault in faults))
