"""Says why an output differs. A cause is named only where further runs bear it out.

First `naming` looks for known rules that explain the case, and that similar cases confirm. Failing
that, `state` runs the case alone, `precision` tries a product as a coarser arithmetic, and `losses`
finds the inputs that a reduction lost. What is left is described by where it lies.
"""

from suite.datasets.case import NODE, Case
from suite.errors import ImplementationError
from suite.harness.diagnosis import losses, naming, permitted, precision, state
from suite.harness.diagnosis.candidate import Candidate
from suite.harness.diagnosis.describing import described
from suite.harness.judgement import Judgement
from suite.harness.result import Result, result_of_error
from suite.runs.record import NEVER_WRITTEN, Key, Verdict

__all__ = ["Candidate", "diagnosed", "diagnosed_error"]


def diagnosed(case: Case, candidate: Candidate, key: Key, judgement: Judgement) -> Result:
    undiagnosed = described(key, judgement)
    if judgement.verdict is Verdict.EXACT or judgement.spoils_process or not candidate.may_rerun:
        return undiagnosed
    with candidate.following_up(undiagnosed) as finished:
        if judgement.verdict is Verdict.PERMITTED:
            return finished(described(key, judgement, permitted.causes(case, candidate, judgement)))
        causes, unconfirmed = naming.causes(case, candidate, judgement)
        if causes:
            return finished(described(key, judgement, causes))
        result, depends_on_state = state.examined(undiagnosed, case, candidate, judgement.sample)
        is_unwritten = any(cause.startswith(NEVER_WRITTEN) for cause in undiagnosed.record.causes)
        if depends_on_state or is_unwritten:
            return finished(result)
        is_too_large = case.pattern == NODE or not naming.is_small(judgement)
        question = naming.about_failures(candidate)
        if is_too_large and (names := naming.names_on_similar_cases(case, candidate, question)):
            result = result.with_line(f"Small cases of this kind fail too: {'; '.join(names)}.")
            return finished(result.amended(likely_cause=names[0]))
        causes = precision.causes(case, candidate, judgement) or losses.causes(candidate, judgement)
        if causes:
            result = described(key, judgement, causes)
        return finished(result.amended(likely_cause=unconfirmed))


def diagnosed_error(
    key: Key, case: Case, candidate: Candidate, error: ImplementationError
) -> Result:
    """The result of an exception or a crash, which may need earlier cases in order to show."""
    result = result_of_error(key, error)
    if not (candidate.implementation.keeps_state and candidate.history and candidate.may_rerun):
        return result
    with candidate.following_up(result) as finished:
        examined, _ = state.examined(result, case, candidate, None)
        return finished(examined.amended(causes=result.record.causes))
