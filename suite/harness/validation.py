"""Runs one implementation on one case, and gives the record."""

from dataclasses import replace

from suite.datasets.case import USUAL_DRAWS, Case
from suite.errors import ImplementationError
from suite.harness.diagnosis import Candidate, diagnosed, diagnosed_error
from suite.harness.diagnosis.describing import described
from suite.harness.diagnosis.state import INTERMITTENT
from suite.harness.judgement import Judgement, judgements
from suite.harness.result import Replay, Result, contained
from suite.harness.room import require_offered, within_room
from suite.harness.round_trip import round_trip
from suite.runs.record import Key, Verdict

_BEST_TO_WORST = [Verdict.EXACT, Verdict.PERMITTED, Verdict.FAIL]


def validate(key: Key, case: Case, candidate: Candidate, repeat: int = 1) -> Result:
    """A run is all of the case's draws, and ends at its first failure."""

    def attempt() -> Result:
        require_offered(case, candidate.implementation)
        with within_room(case, candidate.implementation, candidate.device):
            try:
                return _worst_of_runs(key, case, candidate, repeat)
            except ImplementationError as error:
                return diagnosed_error(key, case, candidate, error)
            finally:
                candidate.history.append(case)

    return contained(key, attempt).amended(is_empty=case.is_empty)


def _worst_of_runs(key: Key, case: Case, candidate: Candidate, repeat: int) -> Result:
    worst: Judgement | None = None
    first: dict[str, object] = {}
    wrong_runs, mismatches, elements = set[int](), 0, 0
    draws = list(range(case.draws)) * repeat
    number = -1
    # Not `enumerate`, which would hold a large draw while the next is made.
    for judgement in judgements(candidate.implementation, case, candidate.seed, draws):
        number += 1
        sample = judgement.sample
        if not number:
            first["input_digest"] = sample.digest
        if not number and not judgement.verdict.fails():
            returned = judgement.outcome.returned
            first["round_trip"] = round_trip(case, sample.layer, sample.call, returned)
        if number < case.draws:
            mismatches += judgement.comparison.mismatches
            elements += sum(each.size for each in sample.expected.values())
        if worst is None or _rank(judgement) > _rank(worst):
            worst = judgement
        if judgement.verdict.fails():
            wrong_runs.add(number // case.draws)
            if repeat == 1 or judgement.spoils_process:
                break
        if worst.verdict is Verdict.EXACT and number + 1 < len(draws):
            worst = None
        del judgement, sample

    assert worst is not None
    runs = number // case.draws + 1
    if 0 < len(wrong_runs) < runs:
        result = described(key, worst)
        result = replace(result, replay=Replay(repeat=repeat))
        result = result.amended(causes=(INTERMITTENT, *result.record.causes))
    else:
        result = diagnosed(key, case, candidate, worst)
    if wrong_runs and repeat > 1:
        detail = f"wrong in {len(wrong_runs)} of {runs} runs: {result.record.detail}"
        result = result.amended(detail=detail)
    if case.draws > USUAL_DRAWS:
        result = result.amended(elements=elements, mismatches=mismatches)
    return result.amended(**first)


def _rank(judgement: Judgement) -> int:
    return _BEST_TO_WORST.index(judgement.verdict)
