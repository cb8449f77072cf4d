"""Names a known variant if it reproduces each wrong element of a case, and similar cases agree.

A variant that fits a few elements of one case proves nothing: most wrong variants fit a few. But
a second fault in a similar case must not keep the first fault from being named.
An `Evidence` is one judged output, and `kind` is a filter for its wrong or permitted differences.
Of those, a suspect *changes* the ones where it differs from the reference, *hits* the ones where it
also equals what was returned, and has a *near miss* where it is one code off.
"""

import numpy as np

from suite.datasets.case import Case
from suite.harness.diagnosis.candidate import Candidate
from suite.harness.diagnosis.evidence import DifferenceKind, Evidence, Suspect
from suite.harness.diagnosis.places import Cause
from suite.harness.judgement import Judgement
from suite.reference.mistakes import MOST_PRODUCTS
from suite.tensor.types import Array

# Above these the variants would take long, and smaller cases name the same causes.
_MOST_ELEMENTS, _MOST_WEIGHT_BYTES, _MOST_OPERATIONS = 1 << 20, 1 << 20, 1 << 28
_MOST_VARIANTS = 3
_FEWEST_HITS, _FEWEST_CASES = 16, 2  # a named variant needs 16 hits in all, or hits in 2 cases
_ANOTHER_FAULT_RATIO = 4  # an error this many times the variant's comes from another fault
# After 3 confirmations, a variant that reproduces an output is named without running more cases.
_ENOUGH_CONFIRMATIONS = 3


def causes(case: Case, candidate: Candidate, judgement: Judgement) -> tuple[list[Cause], str]:
    """Returns (the confirmed variants, ""), or else ([], a variant that only this case shows)."""
    if judgement.faults or not is_small(judgement):
        return [], ""
    evidence, kind = Evidence(judgement), failure_kind(candidate)
    if names := confirmed_variants(case, candidate, evidence, kind):
        return [Cause(name) for name in names], ""
    for suspect in evidence.suspects(kind):
        if evidence.is_reproduced_by(suspect, kind):
            return [], _names(evidence, [suspect])[0]
    return [], ""


def names_on_similar_cases(case: Case, candidate: Candidate, kind: DifferenceKind) -> list[str]:
    """For a case too large to diagnose: the variants that similar small cases confirm."""
    similar = [other for other in candidate.on_similar_cases(case) if not other.reduces_nan]
    for evidence in (other for other in similar if other.differences(kind).any()):
        others = [other for other in similar if other is not evidence]
        if suspects := _supported(evidence, others, kind):
            return _names(evidence, suspects)
    return []


def is_small(judgement: Judgement) -> bool:
    layer, call = judgement.sample.layer, judgement.sample.call
    elements = sum(output.size for output in judgement.outcome.expected.values())
    nbytes = sum(call.inputs[name].nbytes for name in layer.constants)
    is_quick = nbytes <= _MOST_WEIGHT_BYTES and layer.operations(call) <= _MOST_OPERATIONS
    return elements <= _MOST_ELEMENTS and is_quick


def meets_every_variant(judgement: Judgement) -> bool:
    """Whether no variant is skipped for the case's size."""
    multiply_adds = judgement.sample.layer.operations(judgement.sample.call) // 2
    return is_small(judgement) and multiply_adds <= MOST_PRODUCTS


def confirmed_variants(
    case: Case, candidate: Candidate, evidence: Evidence, kind: DifferenceKind
) -> list[str]:
    confirmations = candidate.confirmed[case.layer, kind]  # by suspect, from earlier cases
    for suspect, count in confirmations.most_common():
        if count >= _ENOUGH_CONFIRMATIONS and evidence.is_reproduced_by(suspect, kind):
            return _names(evidence, [suspect])
    if not _explaining(evidence, evidence.suspects(kind), kind):
        return []  # even unconfirmed suspects cannot explain it, so run no similar cases
    others = [e for e in candidate.on_similar_cases(case) if e.case_digest != evidence.case_digest]
    if not evidence.reduces_nan:  # a NaN in a reduction may add faults that this case lacks
        others = [other for other in others if not other.reduces_nan]
    suspects = _supported(evidence, others, kind)
    confirmations.update(suspects)
    return _names(evidence, suspects)


def failure_kind(candidate: Candidate) -> DifferenceKind:
    """Selects the wrong elements. Kernels are allowed the noise of an inexact division."""
    return DifferenceKind(is_failure=True, allows_noise=candidate.implementation.has_kernels)


def _supported(evidence: Evidence, others: list[Evidence], kind: DifferenceKind) -> list[Suspect]:
    """The suspects that together explain `evidence`, from among those that `others` support."""
    suspects = evidence.suspects(kind)
    support = {suspect: _support(suspect, evidence, others, kind) for suspect in suspects}
    supported = [suspect for suspect in suspects if support[suspect] > 0]
    ranked = sorted(supported, key=lambda suspect: -support[suspect])
    return _explaining(evidence, ranked, kind)


def _names(evidence: Evidence, suspects: list[Suspect]) -> list[str]:
    names = []
    for variant, region in suspects:
        name, _ = evidence.layer.variants[variant]
        if region:
            name += ", only in the tail" if region.is_tail else ", only in the vector body"
        names.append(name)
    return list(dict.fromkeys(names))


def _support(
    suspect: Suspect, evidence: Evidence, others: list[Evidence], kind: DifferenceKind
) -> int:
    """How many elements the suspect explains in all. 0 if too few, or if a case is against it."""
    largest_hit_error = evidence.errors(kind)[evidence.fit(suspect, kind).hits].max()
    others = [other for other in others if not _is_masked(suspect, largest_hit_error, other, kind)]
    all_evidence = [evidence, *others]
    if any(other.refutes(suspect, kind) for other in others):
        return 0  # in some case, an element that the suspect would have changed is right
    if suspect.region and not any(_shows_region(suspect, each, kind) for each in all_evidence):
        return 0  # no case shows that the fault is confined to the region
    for other in others:
        is_against = _counts_against(suspect, largest_hit_error, other, kind)
        if is_against and not _is_explained(other, all_evidence, kind):
            return 0  # that case has errors that neither this suspect nor any other explains
    hits_by_case = [int(each.fit(suspect, kind).hits.sum()) for each in all_evidence]
    is_enough = sum(hits_by_case) >= _FEWEST_HITS or np.count_nonzero(hits_by_case) >= _FEWEST_CASES
    return sum(hits_by_case) if is_enough else 0


def _is_masked(suspect: Suspect, worst: float, other: Evidence, kind: DifferenceKind) -> bool:
    """Whether a second, much larger fault gives all of `other`, and so undoes the suspect there."""
    if not (kind.is_failure and other.refutes(suspect, kind)):
        return False
    is_larger = other.errors(kind).max(initial=0) / _ANOTHER_FAULT_RATIO > worst
    return is_larger and any(other.is_reproduced_by(s, kind) for s in other.suspects(kind))


def _counts_against(suspect: Suspect, worst: float, other: Evidence, kind: DifferenceKind) -> bool:
    """Whether `other` has errors that the suspect misses, and that look like no second fault.

    `worst` is the largest error that the suspect explains in the case that is being diagnosed.
    """
    fit = other.fit(suspect, kind)
    unexplained_errors = other.errors(kind)[~(fit.hits | fit.near_misses)]
    if unexplained_errors.size == 0:
        return False
    if suspect.region:
        return True  # a region fits too easily by chance, so it gets no excuse
    if unexplained_errors.max() / _ANOTHER_FAULT_RATIO > worst:
        return False  # errors so much larger come from another fault
    if worst <= 1 and not other.layer.is_inexact:
        return True  # both cases are off by a few codes, which one other rounding could explain
    return bool(fit.changes.any())  # if the suspect changes none of them, they are a second fault


def _shows_region(suspect: Suspect, output: Evidence, kind: DifferenceKind) -> bool:
    """Whether this one output has the variant's error inside the region, and lacks it outside."""
    everywhere = Suspect(suspect.variant, region=None)
    return bool(output.fit(suspect, kind).hits.any()) and output.refutes(everywhere, kind)


def _is_explained(output: Evidence, outputs: list[Evidence], kind: DifferenceKind) -> bool:
    """Whether suspects that none of `outputs` refutes give every difference of this output."""
    # A product's legal roundings all differ at the same ties, so some mix of them would always fit.
    is_product = bool(output.layer.declarable_arithmetics)
    if is_product and not kind.is_failure:
        return False
    suspects = output.suspects(kind)
    credible = [s for s in suspects if not any(other.refutes(s, kind) for other in outputs)]
    return bool(_explaining(output, credible, kind))


def _explaining(evidence: Evidence, ranked: list[Suspect], kind: DifferenceKind) -> list[Suspect]:
    """Picks up to three suspects that together give every difference. Empty if none do."""
    fits = {suspect: evidence.fit(suspect, kind) for suspect in ranked}
    # In a long sum, any two variants together change every output, and would fit anything.
    most_suspects = 1 if evidence.layer.is_inexact else _MOST_VARIANTS
    unexplained = np.ones(np.count_nonzero(evidence.differences(kind)), bool)
    chosen: list[Suspect] = []

    def explained(suspect: Suspect) -> Array:
        return np.asarray((fits[suspect].hits | fits[suspect].near_misses) & unexplained)

    while unexplained.any():
        useful = [suspect for suspect in ranked if (fits[suspect].hits & unexplained).any()]
        if not useful or len(chosen) == most_suspects:
            return []
        chosen.append(max(useful, key=lambda suspect: explained(suspect).sum()))
        unexplained &= ~explained(chosen[-1])
        # Where two chosen faults meet, neither variant gives the result alone, so that is excused.
        changed_by_several = np.sum([fits[suspect].changes for suspect in chosen], axis=0) >= 2
        unexplained &= ~changed_by_several
    return chosen
