"""Names a known variant if it gives every wrong element of a case, and similar cases confirm it.

A variant that fits a few elements of one case proves nothing: most wrong variants fit a few. But
a similar case may have a second fault, which must not cost the first its name.
"""

from collections.abc import Sequence

import numpy as np

from suite.datasets.case import Case
from suite.harness.diagnosis.candidate import Candidate
from suite.harness.diagnosis.evidence import Evidence, Question, Suspect
from suite.harness.diagnosis.places import Cause
from suite.harness.judgement import Judgement
from suite.tensor.types import Array

# Above these the variants would take long, and smaller cases name the same causes.
_MOST_ELEMENTS, _MOST_WEIGHT_BYTES, _MOST_OPERATIONS = 1 << 20, 1 << 20, 1 << 28
_MOST_VARIANTS = 3
# A variant must explain this much: so many elements, or some in so many cases.
_FEWEST_HITS, _FEWEST_CASES = 16, 2
# An error that is so many times larger than the variant's own comes from another fault.
_ANOTHER_FAULT = 4
# A variant that similar cases have confirmed so often need only give the output at hand.
_PROVEN = 3


def causes(case: Case, candidate: Candidate, judgement: Judgement) -> tuple[list[Cause], str]:
    """The confirmed variants that explain a failure, or else one that gives it unconfirmed.

    A report uses the second only if other cases of the run have confirmed it.
    """
    if judgement.faults or not is_small(judgement):
        return [], ""
    own, question = Evidence(judgement), about_failures(candidate)
    if names := confirmed_variants(case, candidate, own, question):
        return [Cause(name) for name in names], ""
    fitting = (s for s in _in_order(own.suspects(question)) if own.is_given_by(s, question))
    return [], next((own.layer.variants[suspect.variant][0] for suspect in fitting), "")


def names_on_similar_cases(case: Case, candidate: Candidate, question: Question) -> list[str]:
    """For a case too large to diagnose: the variants that small cases of its kind confirm."""
    evidence = [one for one in candidate.on_similar_cases(case) if not one.has_nan]
    for own in (one for one in evidence if one.differences(question).any()):
        if suspects := _supported(own, [one for one in evidence if one is not own], question):
            return _names(own, suspects)
    return []


def is_small(judgement: Judgement) -> bool:
    layer, call = judgement.sample.layer, judgement.sample.call
    elements = sum(output.size for output in judgement.outcome.expected.values())
    nbytes = sum(call.inputs[name].nbytes for name in layer.constants)
    is_quick = nbytes <= _MOST_WEIGHT_BYTES and layer.operations(call) <= _MOST_OPERATIONS
    return elements <= _MOST_ELEMENTS and is_quick


def confirmed_variants(
    case: Case, candidate: Candidate, own: Evidence, question: Question
) -> list[str]:
    """The names of the variants that explain this case, if similar cases confirm them."""
    counts = candidate.confirmed[case.layer, question]
    for suspect, count in counts.most_common():
        if count >= _PROVEN and own.is_given_by(suspect, question):
            return _names(own, [suspect])
    if not _covering(own, _in_order(own.suspects(question)), question):
        return []
    others = [one for one in candidate.on_similar_cases(case) if one.case_digest != own.case_digest]
    # No variant can foresee what faulty code does with a NaN, so such cases do not count.
    suspects = _supported(own, [one for one in others if own.has_nan or not one.has_nan], question)
    counts.update(suspects)
    return _names(own, suspects)


def about_failures(candidate: Candidate) -> Question:
    return Question(about_failures=True, allows_noise=candidate.implementation.has_kernels)


def _supported(own: Evidence, others: Sequence[Evidence], question: Question) -> list[Suspect]:
    """The suspects that together explain `own`, from among those that `others` support."""
    support = {
        suspect: strength
        for suspect in _in_order(own.suspects(question))
        if (strength := _support(suspect, own, others, question))
    }
    ranked = sorted(support, key=support.__getitem__, reverse=True)
    return _covering(own, ranked, question)


def _names(own: Evidence, suspects: Sequence[Suspect]) -> list[str]:
    names = []
    for variant, region in suspects:
        name = own.layer.variants[variant][0]
        if region:
            name += ", only in the tail" if region.is_tail else ", only in the vector body"
        names.append(name)
    return list(dict.fromkeys(names))


def _support(
    suspect: Suspect, own: Evidence, others: Sequence[Evidence], question: Question
) -> int:
    """How many elements the suspect explains in all. 0 if too few, or if a case is against it."""
    own_fit = own.fits(question, suspect.variant)[suspect]
    largest_error = own.errors(question)[own_fit.hits].max()
    hits_by_case = [int(own_fit.hits.sum())]
    if _is_refuted(suspect, others, question):
        return 0
    for other in others:
        fit = other.fits(question, suspect.variant)[suspect]
        unexplained = other.errors(question)[~(fit.hits | fit.near_misses)]
        changes_nothing = not fit.changes.any() and (largest_error > 1 or own.layer.is_inexact)
        # Errors of about the suspect's own size point to a relative of it that we do not know.
        # Others are of another fault. A region fits too easily by chance for that excuse.
        is_far_larger = unexplained.max(initial=0) > _ANOTHER_FAULT * largest_error
        is_another_fault = changes_nothing or is_far_larger
        is_excused = not unexplained.size or (is_another_fault and not suspect.region)
        if not is_excused and not _is_explained(other, [own, *others], question):
            return 0
        hits_by_case += [int(fit.hits.sum())] if fit.hits.any() else []
    is_enough = sum(hits_by_case) >= _FEWEST_HITS or len(hits_by_case) >= _FEWEST_CASES
    return sum(hits_by_case) if is_enough else 0


def _is_refuted(suspect: Suspect, evidence: Sequence[Evidence], question: Question) -> bool:
    """Whether some output is right where the suspect would be wrong."""
    return any(suspect not in output.fits(question, suspect.variant) for output in evidence)


def _is_explained(output: Evidence, evidence: Sequence[Evidence], question: Question) -> bool:
    """Whether suspects that none of the evidence refutes give every difference of this output."""
    if not question.about_failures and output.layer.declarable_arithmetics:
        return False  # output stages differ at the same ties, so a mix of them fits anything
    suspects = _in_order(output.suspects(question))
    credible = [suspect for suspect in suspects if not _is_refuted(suspect, evidence, question)]
    return bool(_covering(output, credible, question))


def _in_order(suspects: set[Suspect]) -> list[Suspect]:
    """Sorts whole-tensor suspects first, so that they are named where a region fits too."""
    return sorted(suspects, key=lambda one: (one.region is not None, one.variant, one.region))


def _covering(evidence: Evidence, ranked: Sequence[Suspect], question: Question) -> list[Suspect]:
    """Picks up to three suspects that together give every difference. Empty if none do."""
    fits = {suspect: evidence.fits(question, suspect.variant)[suspect] for suspect in ranked}
    # In a long sum, any two variants together change every output, and would fit anything.
    most_suspects = 1 if evidence.layer.is_inexact else _MOST_VARIANTS
    unexplained = np.ones(np.count_nonzero(evidence.differences(question)), bool)
    chosen: list[Suspect] = []

    def explained(suspect: Suspect) -> Array:
        return np.asarray((fits[suspect].hits | fits[suspect].near_misses) & unexplained)

    while unexplained.any():
        useful = [suspect for suspect in ranked if (fits[suspect].hits & unexplained).any()]
        if not useful or len(chosen) == most_suspects:
            return []
        chosen.append(max(useful, key=lambda suspect: explained(suspect).sum()))
        unexplained &= ~explained(chosen[-1])
        # Where two faults meet, neither variant gives the result alone.
        unexplained &= np.sum([fits[suspect].changes for suspect in chosen], axis=0) < 2
    return chosen
