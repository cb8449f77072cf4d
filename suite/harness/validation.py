"""Validates a case, or a configuration to refuse. `contained` turns an error into a result."""

from dataclasses import dataclass, field, replace
from typing import Any

from suite import impl
from suite.datasets.case import USUAL_DRAWS, Case
from suite.datasets.family import Refusal
from suite.errors import ImplementationError
from suite.harness.boundary import in_implementation
from suite.harness.diagnosis import Candidate, diagnosed, diagnosed_error
from suite.harness.diagnosis.describing import described
from suite.harness.diagnosis.state import INTERMITTENT
from suite.harness.judgement import Judgement, Runs
from suite.harness.kept_weights import can_reuse_weights, reuse_failure
from suite.harness.result import Replay, Result, contained
from suite.harness.room import require_offered, within_room
from suite.harness.round_trip import round_trip
from suite.runs.record import Key, Verdict, record_for


def validate(key: Key, case: Case, candidate: Candidate, repeat: int = 1) -> Result:
    """Runs the case `repeat` times. Each time runs all of its draws, up to the first failure."""

    def attempt() -> Result:
        require_offered(case, candidate.implementation)
        with within_room(case, candidate.implementation, candidate.device):  # refuses a huge case
            try:
                return _worst_of_runs(key, case, candidate, repeat)
            except ImplementationError as error:
                return diagnosed_error(key, case, candidate, error)
            finally:
                candidate.history.append(case)

    result = contained(key, attempt).with_kernel_use(candidate.implementation.take_kernel_use())
    return result.amended(is_empty=case.is_empty).with_traits_of(case)


@dataclass
class _Tally:
    """What the record keeps of the draws, which may be too large to keep themselves."""

    key: Key
    case: Case
    worst: Judgement | None = None  # None while every draw is exact
    latest: Result | None = None  # the result of the latest draw that was exact
    fields: dict[str, Any] = field(default_factory=dict)  # of the record, gathered over the draws

    def add(self, judgement: Judgement, is_first_run: bool) -> None:
        sample, comparison, fields = judgement.sample, judgement.comparison, self.fields
        if is_first_run and sample.draw == 0:
            fields["input_digest"] = sample.digest
            if not judgement.verdict.fails():
                returned = judgement.outcome.returned
                fields["round_trip"] = round_trip(self.case, sample.layer, sample.call, returned)
        # A case with extra draws is a sweep: its draws are parts of one input, so counts add up.
        if is_first_run and self.case.draws > USUAL_DRAWS:
            elements = sum(output.size for output in sample.expected.values())
            fields["elements"] = fields.get("elements", 0) + elements
            fields["mismatches"] = fields.get("mismatches", 0) + comparison.mismatches
        # The record keeps the declared arithmetics within whose bounds every draw has stayed.
        always_met = fields.get("arithmetics", comparison.arithmetics)
        fields["arithmetics"] = tuple(name for name in always_met if name in comparison.arithmetics)
        if judgement.verdict is Verdict.EXACT:
            self.latest = described(self.key, judgement)
        elif self.worst is None or (judgement.verdict.fails() and not self.worst.verdict.fails()):
            self.worst = judgement


def _worst_of_runs(key: Key, case: Case, candidate: Candidate, repeat: int) -> Result:
    runner, tally = Runs(candidate.implementation), _Tally(key, case)
    runs_done = runs_failed = 0
    is_process_unfit = False
    one_row_sample = None  # a passed draw of one row, whose weights are later run on more rows
    while runs_done < repeat and not is_process_unfit:
        for judgement in runner.every_draw(case, candidate.seed):
            tally.add(judgement, is_first_run=not runs_done)
            if judgement.verdict.fails():
                runs_failed, is_process_unfit = runs_failed + 1, judgement.spoils_process
                break
            if can_reuse_weights(candidate.implementation, judgement.sample):
                one_row_sample = judgement.sample
            del judgement  # a large draw must be gone before the next is made
        runs_done += 1

    failure_on_reuse = None
    if one_row_sample and runs_failed == 0:
        failure_on_reuse = reuse_failure(key, candidate, one_row_sample)
    if failure_on_reuse:
        result = failure_on_reuse
    elif tally.worst is None:  # every draw was exact
        assert tally.latest is not None
        result = tally.latest
    elif 0 < runs_failed < runs_done:  # an intermittent failure is described, but not diagnosed
        result = replace(described(key, tally.worst), replay=Replay(repeat=repeat))
        result = result.amended(causes=(INTERMITTENT, *result.record.causes))
    else:
        result = diagnosed(case, candidate, key, tally.worst)
    if runs_failed and repeat > 1:
        detail = f"wrong in {runs_failed} of {runs_done} runs: {result.record.detail}"
        result = result.amended(detail=detail)
    result = replace(result, spoils_process=result.spoils_process or is_process_unfit)
    return result.amended(**tally.fields)


def check_refusal(key: Key, refusal: Refusal) -> Result:
    def attempt() -> Result:
        with in_implementation():
            status = getattr(impl, refusal.operator).validate(*refusal.infos, **refusal.options)
        if not status and refusal.word in status.reason:  # a status is false if it refuses
            return Result(record_for(key, Verdict.EXACT, detail=f"refused: {status.reason}"))
        detail = f"the reason must name {refusal.word}: {status.reason or 'it was accepted'}"
        return Result(record_for(key, Verdict.FAIL, causes=("not refused",), detail=detail))

    return contained(key, attempt)
