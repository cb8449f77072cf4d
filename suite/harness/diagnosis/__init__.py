"""Says why an output differs. A cause is named only where further runs bear it out.

First `naming` looks for known rules that explain the case, and that similar cases confirm. Failing
that, `state` runs the case alone, `naming` tries small cases in place of a large one, `precision`
tries coarser arithmetics, and `losses` finds ignored inputs. The rest is described by its place.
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
    result = described(key, judgement)
    if judgement.verdict is Verdict.EXACT or judgement.spoils_process or not candidate.may_rerun:
        return result
    return candidate.run_diagnosis(result, lambda: _diagnosis(case, candidate, result, judgement))


def _diagnosis(case: Case, candidate: Candidate, result: Result, judgement: Judgement) -> Result:
    key = result.record.key
    if judgement.verdict is Verdict.PERMITTED:
        return described(key, judgement, permitted.causes(case, candidate, judgement))
    causes, unconfirmed_variant = naming.causes(case, candidate, judgement)
    if causes:
        return described(key, judgement, causes)
    is_unwritten = any(cause.startswith(NEVER_WRITTEN) for cause in result.record.causes)
    result, depends_on_state = state.examined(result, case, candidate, judgement.sample)
    if depends_on_state or is_unwritten:
        return result  # earlier runs, or elements never written, explain the failure in full
    is_from_a_model = case.pattern == NODE
    try_small = is_from_a_model or not naming.meets_every_variant(judgement)
    wrong_only = naming.failure_kind(candidate)  # selects wrong elements, not permitted ones
    if try_small and (names := naming.names_on_similar_cases(case, candidate, wrong_only)):
        result = result.with_line(f"Small cases of this kind fail too: {'; '.join(names)}.")
        return result.amended(likely_cause=names[0])
    causes = precision.causes(case, candidate, judgement) or losses.causes(candidate, judgement)
    if causes:
        result = described(key, judgement, causes)
    return result.amended(likely_cause=unconfirmed_variant)


def diagnosed_error(
    key: Key, case: Case, candidate: Candidate, error: ImplementationError
) -> Result:
    """Adds to the detail whether an error occurs only after earlier cases. Its cause is kept."""
    result = result_of_error(key, error)
    if not (candidate.implementation.keeps_state and candidate.history and candidate.may_rerun):
        return result
    rerun = candidate.run_diagnosis(result, lambda: state.examined(result, case, candidate)[0])
    return rerun.amended(causes=result.record.causes)
