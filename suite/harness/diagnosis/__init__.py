"""Says why an output differs. A cause is named only where further runs bear it out.

First `naming` looks for known rules that explain the case, and that similar cases confirm. Failing
that, `state` runs the case alone, `precision` tries a product as a coarser arithmetic, and `losses`
finds the inputs that a reduction lost. What is left is described by where it lies.
`running_diagnosis` saves a result in case a rerun crashes, and yields `with_process_state`, which
marks the final result if a rerun has left the process unfit for further cases.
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
    with candidate.running_diagnosis(undiagnosed) as with_process_state:
        if judgement.verdict is Verdict.PERMITTED:
            causes = permitted.causes(case, candidate, judgement)
            return with_process_state(described(key, judgement, causes))
        causes, unconfirmed_variant = naming.causes(case, candidate, judgement)
        if causes:
            return with_process_state(described(key, judgement, causes))
        result, depends_on_state = state.examined(undiagnosed, case, candidate, judgement.sample)
        is_unwritten = any(cause.startswith(NEVER_WRITTEN) for cause in undiagnosed.record.causes)
        if depends_on_state or is_unwritten:
            return with_process_state(result)
        is_large = case.pattern == NODE or not naming.is_small(judgement)  # NODE: of a real model
        failures = naming.failure_kind(candidate)  # selects wrong elements, not permitted ones
        if is_large and (names := naming.names_on_similar_cases(case, candidate, failures)):
            result = result.with_line(f"Small cases of this kind fail too: {'; '.join(names)}.")
            return with_process_state(result.amended(likely_cause=names[0]))
        causes = precision.causes(case, candidate, judgement) or losses.causes(candidate, judgement)
        if causes:
            result = described(key, judgement, causes)
        return with_process_state(result.amended(likely_cause=unconfirmed_variant))


def diagnosed_error(
    key: Key, case: Case, candidate: Candidate, error: ImplementationError
) -> Result:
    """Reruns tell whether an exception or crash needs earlier cases. The error stays the cause."""
    result = result_of_error(key, error)
    if not (candidate.implementation.keeps_state and candidate.history and candidate.may_rerun):
        return result
    with candidate.running_diagnosis(result) as with_process_state:
        rerun, _ = state.examined(result, case, candidate, failed_sample=None)
        return with_process_state(rerun.amended(causes=result.record.causes))
