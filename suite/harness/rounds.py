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
from suite.harness.judgement import Judgement, judged
from suite.harness.result import Result, contained
from suite.harness.room import require_offered, within_room
from suite.harness.sample import Sample
from suite.harness.subject import Subject, failure_on_sharper_draws, failure_on_varied_input
from suite.harness.timing import measure
from suite.harness.varying import Varying
from suite.reference import LAYERS
from suite.runs.device import DeviceInfo
from suite.runs.record import COPY_LAYER, Key, Record, Timing, Verdict, record_for
from suite.tensor.info import TensorInfo

WRONG_LATER = "wrong only in a later run"
# Reading the cache's size once does not empty it, since it does not always drop its oldest line.
_CACHES_TO_EVICT = 3
_TURNS_IN_A_ROUND = 128  # more than a round has timed runs

Diagnose = Callable[[Key, Judgement], Result]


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
        """Keeps the latest subject, so that all implementations share its data and reference."""
        if self._subject is None or name != self._subject_name:
            self._subject, self._subject_name = subject, name
        return self._subject

    def of_case(self, key: Key, case: Case, candidate: Candidate) -> Result:
        def diagnose(key: Key, judgement: Judgement) -> Result:
            return diagnosed(key, case, candidate, judgement)

        call = functools.partial(case.call, candidate.seed)
        subject = Subject(LAYERS[case.layer], call, case.expected, case, candidate.seed)
        subject = self.shared(case.id, subject)

        def attempt() -> Result:
            require_offered(case, candidate.implementation)
            with within_room(case, candidate.implementation, self._device):
                prepare, clock = candidate.implementation.prepare, candidate.implementation.clock
                result = self.time(key, subject, prepare, diagnose, clock)
                candidate.history.append(case)
                return result

        result = contained(key, attempt).about(case)
        return result.amended(group=case.group, series=case.series, size=case.size)

    def time(
        self,
        key: Key,
        subject: Subject,
        prepare: Callable[[Problem], Prepared],
        diagnose: Diagnose = described,
        clock: Callable[[], float] = perf_counter,
    ) -> Result:
        # A pair that this process has judged already needs only its checksums compared.
        if known := self._verified.get(key.in_any_round):
            return self._repeat(key, subject, prepare, known)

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
        if is_judged and (failure := failure_on_sharper_draws(subject, prepared)):
            result = diagnose(key, failure)
            if failure.faults or not self._times_wrong(result):
                return result
        footprint = sample.layer.footprint_bytes(sample.call, sample.expected)
        varying = _varying(key, subject, prepared)
        with in_implementation():
            plain_run = _plain_run(prepared, first_run, varying)
            pace_s = min(first_run.wall_s, plain_run.wall_s)
            timing = self._measure(key, subject, prepared, footprint, pace_s, varying, plain_run)
        if is_judged and (
            failure := failure_on_varied_input(subject, prepared, varying, checksums)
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
        footprint: int,
        pace_s: float,
        varying: Varying,
        earlier: Reading | None = None,
    ) -> Timing:
        # In a model, the other layers' weights push this layer's out of the cache between runs.
        is_cold = subject.layer.has_cold_constants and footprint < self._device.memory_bound_bytes
        operations, is_copy = subject.layer.operations(subject.call), key.layer == COPY_LAYER
        is_on_device = bool(prepared.kernels) and not is_copy
        least_s = self._ceiling.least_s(footprint, operations, is_on_device=is_on_device)
        timing = measure(
            prepared,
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
        """Whether --time-failures applies: to wrong values, but not to a stray write."""
        return self._time_failures and result.record.mismatches > 0 and not result.spoils_process

    def _repeat(
        self,
        key: Key,
        subject: Subject,
        prepare: Callable[[Problem], Prepared],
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
            timing = self._measure(key, subject, prepared, footprint, known.pace_s, varying)
        work = {name: getattr(first, name) for name in ("bytes", "operations", "arithmetic")}
        timing = msgspec.structs.replace(timing, kernels=(), **work)
        result = Result(known.record).amended(round=key.round, timing=timing)
        if not known.record.verdict.fails():
            # The first round's record has the diagnosis.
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
        """Checks the round's last output by its checksum. Returns a result only if that changed."""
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


def _plain_run(prepared: Prepared, first: Reading, varying: Varying) -> Reading:
    """A run that holds no compile time: the first, if its kernels worked throughout."""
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
