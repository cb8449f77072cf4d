"""Times an implementation on a case, round after round, and checks each round's last output.

In each process, an implementation's first output on a case is judged in full. Later ones need no
reference: they must have its checksum, and are judged afresh if they do not.
A `Subject` holds the data to time. A `Turn` is one implementation's round on it, and varies the
input between timed runs. `pace_s` is an estimate of one run's seconds.
"""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from time import perf_counter

import msgspec

from suite.adapters.interface import Checksums, Fault, Prepared, Problem, Reading, checksums_of
from suite.datasets.case import Case
from suite.errors import UnsupportedError
from suite.harness.boundary import in_implementation
from suite.harness.ceiling import Ceiling
from suite.harness.diagnosis import Candidate, diagnosed
from suite.harness.diagnosis.describing import described
from suite.harness.result import Result, contained
from suite.harness.room import require_offered, within_room
from suite.harness.subject import Diagnose, Subject, Turn
from suite.harness.timing import measure
from suite.reference import LAYERS
from suite.runs.device import DeviceInfo
from suite.runs.record import COPY_LAYER, Key, Record, Timing
from suite.tensor.info import TensorInfo

WRONG_LATER = "wrong only in a later run"
_CACHES_TO_EVICT = 3  # reading one cache's worth is too little, as old lines may survive it


@dataclass(frozen=True)
class _Verified:
    """What the first round has found, for the later ones. It may be a failure that was timed."""

    record: Record
    outputs: dict[str, TensorInfo]
    checksums: Checksums
    pace_s: float


class Rounds:
    def __init__(self, device: DeviceInfo, count: int, time_failures: bool = False) -> None:
        self._device, self.count, self._time_failures = device, count, time_failures
        self._first_rounds: dict[Key, _Verified] = {}
        self._latest: dict[str, Subject] = {}
        self._ceiling = Ceiling(device)  # rejects times that the device cannot reach

    def shared(self, name: str, subject: Subject) -> Subject:
        """Keeps the latest subject, so that all implementations share its data and reference."""
        if name not in self._latest:
            self._latest = {name: subject}  # drops the previous subject's data
        return self._latest[name]

    def of_case(self, key: Key, case: Case, candidate: Candidate) -> Result:
        implementation = candidate.implementation
        call = functools.partial(case.call, candidate.seed)
        subject = Subject(LAYERS[case.layer], call, case=case, seed=candidate.seed)
        subject = self.shared(case.id, subject)
        diagnose = functools.partial(diagnosed, case, candidate)

        def attempt() -> Result:
            require_offered(case, implementation)
            with within_room(case, implementation, self._device):  # refuses a case too large
                prepare, clock = implementation.prepare, implementation.clock
                result = self.time(key, subject, prepare, diagnose, clock)
                candidate.history.append(case)
                return result

        result = contained(key, attempt).with_traits_of(case)  # an error becomes a result
        result = result.with_kernel_use(implementation.take_kernel_use())
        return result.amended(group=case.group, series=case.series, size=case.size)

    def time(
        self,
        key: Key,
        subject: Subject,
        prepare: Callable[[Problem], Prepared],
        diagnose: Diagnose = described,
        clock: Callable[[], float] = perf_counter,
    ) -> Result:
        """Judges and times the first round. A later one is timed, and has its checksum checked."""
        if known := self._first_rounds.get(key.in_any_round):  # a later round
            problem = Problem(subject.layer.signature, subject.call, known.outputs, for_timing=True)
            with in_implementation():
                turn = Turn(key, subject, prepare(problem))
            return self._later_round(turn, known)

        layer, sample = subject.layer, subject.sample
        problem, poison = sample.problem(for_timing=True), sample.poison()
        with in_implementation():
            started = clock()
            prepared = prepare(problem)
            build_s = clock() - started
            prepared.load(sample.call.inputs, poison)
            prepared.expect(sample.expected)
            del poison  # frees its memory
            first_run = prepared.timed_run()
            observed = prepared.read()
        turn, checksums = Turn(key, subject, prepared), checksums_of(observed.outputs)
        result = turn.result_of(observed, diagnose)
        if result.record.verdict.fails() and not self._may_time_failure(result, observed.faults):
            return result
        del observed  # frees its memory before the timing
        is_judged_right = not prepared.stand_in and not result.record.verdict.fails()
        if is_judged_right and (failure := turn.failure_on_extra_draws()):
            result = diagnose(key, failure)
            if not self._may_time_failure(result, failure.faults):
                return result

        footprint = layer.footprint_bytes(sample.call, sample.expected)
        with in_implementation():
            warm_run = turn.reading_without_compile_time(first_run)
            pace_s = min(first_run.wall_s, warm_run.wall_s)
            timing = self._measure(turn, footprint, pace_s, warm_run)
        if is_judged_right and (failure := turn.failure_on_varied_input(checksums)):
            return described(key, failure)  # it returned a stale result, so the cause is known
        timing = msgspec.structs.replace(
            timing,
            bytes=layer.least_bytes(sample.call, sample.expected, self._device.on_chip_bytes),
            operations=layer.operations(sample.call),
            arithmetic=layer.arithmetic(sample.call),
            build_s=build_s,
            first_run_s=first_run.wall_s,
        )
        record = result.amended(timing=timing).record
        known = _Verified(record, dict(problem.outputs), checksums, min(pace_s, timing.wall_s))
        self._first_rounds[key.in_any_round] = known
        return self._with_last_output_checked(Result(record, replay=result.replay), turn, known)

    def _measure(
        self, turn: Turn, footprint: int, pace_s: float, earlier: Reading | None = None
    ) -> Timing:
        layer, prepared, is_copy = turn.subject.layer, turn.prepared, turn.key.layer == COPY_LAYER
        # In a model, other layers evict the weights from the cache. Large weights need no eviction.
        must_evict = layer.has_cold_constants and footprint < self._device.memory_bound_bytes
        operations = layer.operations(turn.subject.call)
        uses_device = bool(prepared.kernels) or is_copy
        obeys_copy_rate = uses_device and not is_copy  # the measured copies limit other kernels
        least_s = self._ceiling.least_s(footprint, operations, obeys_copy_rate=obeys_copy_rate)
        timing = measure(
            prepared,
            footprint,
            self.count,  # of rounds
            pace_s,
            earlier,  # a run that is already done, and may serve as the first sample
            evicted_bytes=_CACHES_TO_EVICT * self._device.cache_bytes if must_evict else 0,
            has_governor=self._device.is_mobile_gpu and uses_device,  # its clock drops when idle
            vary=turn.vary_input,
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

    def _may_time_failure(self, result: Result, faults: Sequence[Fault] = ()) -> bool:
        """Whether --time-failures applies: to wrong values, but not to a stray write."""
        if faults or result.spoils_process:
            return False
        return self._time_failures and result.record.mismatches > 0

    def _later_round(self, turn: Turn, known: _Verified) -> Result:
        """Times a later round. Only the first round's record lists the kernels."""
        first_timing = known.record.timing
        assert first_timing is not None
        with in_implementation():
            # The outputs are blanked, since reused memory may hold the right answer already.
            turn.prepared.load_blank(turn.subject.call.inputs, known.outputs)
            if first_timing.kernels and not turn.prepared.kernels:
                turn.prepared.timed_run()  # a runtime's launches are known only once it has run
            timing = self._measure(turn, first_timing.footprint_bytes, known.pace_s)
        work = {name: getattr(first_timing, name) for name in ("bytes", "operations", "arithmetic")}
        timing = msgspec.structs.replace(timing, kernels=(), **work)
        result = Result(known.record).amended(round=turn.key.round, timing=timing)
        if not known.record.verdict.fails():  # a pass is explained only in the first round
            stand_in_note = turn.prepared.stand_in  # empty if it computes the layer itself
            result = result.amended(causes=(), detail=stand_in_note)
        return self._with_last_output_checked(result, turn, known)

    def _with_last_output_checked(self, timed: Result, turn: Turn, known: _Verified) -> Result:
        """Returns `timed` if the last output is as in the first round, or else judges it afresh."""
        prepared, timing = turn.prepared, timed.record.timing
        with in_implementation():
            if turn.has_varied:
                turn.restore_input()
                prepared.run()
            if known.record.verdict.fails():  # wrong values are known, so look for stray writes
                is_as_before = not prepared.read_outputs().faults
            else:
                is_as_before = prepared.outputs_match(known.checksums)
            if is_as_before:
                return timed
            observed = prepared.read()
        result = turn.result_of(observed, described)  # `described` explains without any reruns
        if not result.record.verdict.fails():
            return result.amended(timing=timing)
        result = result.with_line("An earlier run on the same data was not wrong in this way.")
        result = result.amended(causes=(WRONG_LATER, *result.record.causes))
        return result.amended(timing=timing) if self._may_time_failure(result) else result
