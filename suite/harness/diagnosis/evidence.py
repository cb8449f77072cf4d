"""How well each of a layer's known variants fits one judged output.

A *hit* is an element where the variant differs from the reference and equals what was returned.
An element *contradicts* a variant if it is right, although the variant would have made it wrong.
"""

import functools
import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from suite.harness.judge import EQUAL, REFUSED, bands_for, differs
from suite.harness.judgement import Judgement
from suite.reference import tolerance
from suite.reference.layer import Call, NotApplicableError, Tensors
from suite.tensor.types import FLOATS, Array, bits_of

# Testing which of a variant's results are legal takes too long for more differences than this.
_MOST_LEGAL_DIFFERENCES = 4096
_VECTOR_WIDTHS = (4, 8, 16, 32, 64)
# An inexact division moves a few codes by one, so one miss is excused for so many hits.
_HITS_FOR_A_NEAR_MISS = 8
# An inexact division moves a float by at most this share of what the fault does.
_FLOAT_NOISE = 1 / 64
_FEW_ULPS = 2.0**-20


class Region(NamedTuple):
    """The part of an elementwise kernel that has the fault."""

    is_tail: bool
    of_each_row: bool
    vector_width: int


class Suspect(NamedTuple):
    variant: int  # its place in the layer's list
    region: Region | None = None


class Question(NamedTuple):
    about_failures: bool  # if False, the permitted differences are to be explained
    allows_noise: bool  # a kernel's inexact division may have moved the results a little more


@dataclass(frozen=True)
class Fit:
    """How one variant fits an output. Each mask has an element for each difference to explain."""

    changes: Array  # the variant differs from the reference there
    hits: Array  # and equals what was returned
    near_misses: Array  # it is one code off there, which an inexact division excuses


class Evidence:
    def __init__(self, judgement: Judgement) -> None:
        self._judgement, self.layer = judgement, judgement.sample.layer
        self._fits: dict[tuple[Question, int], dict[Suspect, Fit]] = {}
        self.case_digest = judgement.sample.digest
        source = judgement.sample.call.inputs[self.layer.source]
        self.has_nan = bool(self.layer.reduction) and bool(np.isnan(source).any())
        marks, outputs = judgement.comparison.marks, judgement.outcome.expected
        # All outputs are treated as one flat array.
        by_output = [marks.get(name, np.zeros(outputs[name].size, "u1")) for name in outputs]
        self._marks = np.concatenate(by_output)
        rules = enumerate(judgement.comparison.rules, 1)
        self._is_unjudged = np.isin(
            self._marks, [n for n, rule in rules if rule in tolerance.FREE_RULES]
        )

    def differences(self, question: Question) -> Array:
        """A mask of the elements to explain: the refused ones, or else the permitted ones."""
        if question.about_failures:
            return np.asarray(self._marks == REFUSED)
        return np.asarray((self._marks != EQUAL) & (self._marks != REFUSED) & ~self._is_unjudged)

    def suspects(self, question: Question) -> set[Suspect]:
        """The variants that explain some difference here, and that no element contradicts."""
        if not self.differences(question).any():
            return set()
        fits: dict[Suspect, Fit] = {}
        for number, (name, _) in enumerate(self.layer.variants):
            if question.about_failures or name.startswith(tolerance.INEXACT_RULES):
                fits |= self.fits(question, number)
        return {suspect for suspect, fit in fits.items() if fit.hits.any()}

    def fits(self, question: Question, variant: int) -> dict[Suspect, Fit]:
        """The variant's fit to the whole output and to each region, less those that are refuted."""
        if (question, variant) not in self._fits:
            with np.errstate(all="ignore"):
                self._fits[question, variant] = self._fitted(question, variant)
        return self._fits[question, variant]

    def is_given_by(self, suspect: Suspect, question: Question) -> bool:
        """Whether the suspect alone gives every element, the permitted differences too."""
        fit = self.fits(question, suspect.variant).get(suspect)
        if suspect.region or fit is None or not fit.hits.all():
            return False
        if (outputs := self._outputs_of(suspect.variant)) is None:
            return False
        if self.layer.is_inexact:
            return True  # float sums depend on their order, so equality cannot be asked for
        return not differs(self._flat(outputs), self._returned).any()

    def _fitted(self, question: Question, variant: int) -> dict[Suspect, Fit]:
        """Computes the variant, and keeps each region in which no element contradicts it."""
        to_explain, outputs = self.differences(question), self._outputs_of(variant)
        if outputs is None:  # it changes nothing here, so this output is neither for nor against it
            nothing = np.zeros(np.count_nonzero(to_explain), bool)
            regions = self._regions(question.about_failures)
            return {Suspect(variant, region): Fit(nothing, nothing, nothing) for region in regions}
        predicted, expected, returned = self._flat(outputs), self._expected, self._returned
        changes = differs(predicted, expected) & ~self._is_unjudged
        matches, error = ~differs(predicted, returned), np.abs(predicted - returned)
        near = np.zeros_like(matches)
        if self.layer.is_inexact:
            # Whether an overflow ends as an infinity or as NaN depends on the order of the sum.
            matches |= (error <= self._slack) | ~(np.isfinite(predicted) | np.isfinite(returned))
        is_slight = error <= np.abs(predicted - expected) * _FLOAT_NOISE
        if question.allows_noise:
            matches |= self._is_float & is_slight
            near = ~self._is_float & (error == 1)
        elif question.about_failures:
            matches |= self._is_float & is_slight & (error <= np.abs(predicted) * _FEW_ULPS)
        contradicts = changes & ~matches & ~to_explain
        if not question.about_failures:
            contradicts &= self._marks != REFUSED
        elif 0 < np.count_nonzero(contradicts) <= _MOST_LEGAL_DIFFERENCES:
            # Where the variant's own result is legal, the implementation may differ from it.
            contradicts &= ~self._is_legal(outputs, contradicts)

        hits, in_question, fits = changes & matches, to_explain | contradicts, {}
        # A code that is one off is excused if the variant gives it under a legal rounding error.
        # Testing that is slow, so only a variant that has hits gets the test.
        off_by_one = in_question & ~self._is_float & (error == 1)
        is_promising = question.about_failures and (hits & to_explain).any() and off_by_one.any()
        by_rounding = off_by_one & (is_promising and self._matches_with_legal_rounding(variant))
        for region, inside in self._regions(question.about_failures).items():
            excused = near & in_question & inside
            if np.count_nonzero(excused) * _HITS_FOR_A_NEAR_MISS > np.count_nonzero(hits & inside):
                excused = np.zeros_like(excused)
            excused |= by_rounding & inside
            if not (contradicts & inside & ~excused).any():
                masks = changes & inside, hits & inside, excused
                fits[Suspect(variant, region)] = Fit(*(mask[to_explain] for mask in masks))
        return fits

    def _matches_with_legal_rounding(self, variant: int) -> Array:
        """The elements that the variant gives if it is combined with a permitted difference."""
        twins = self.layer.legal_twins(self._judgement.outcome.call)
        found = np.zeros(self._marks.size, bool)
        for outputs in filter(None, (self._outputs_of(variant, call) for call in twins)):
            found |= self._flat(outputs) == self._returned
        return found

    def errors(self, question: Question) -> Array:
        """The size of each difference that the question is about."""
        mask = self.differences(question)
        expected, returned = self._expected[mask], self._returned[mask]
        with np.errstate(all="ignore"):
            return np.asarray(np.nan_to_num(np.abs(expected - returned), nan=np.inf))

    def _outputs_of(self, variant: int, call: Call | None = None) -> Tensors | None:
        """The variant's outputs. None if it does not apply here, or equals the reference."""
        outcome = self._judgement.outcome
        try:
            outputs = self.layer.compute(call or outcome.call, self.layer.variants[variant][1])
        except NotApplicableError:
            return None
        outputs = {
            name: np.asarray(outputs[name]).astype(right.dtype).reshape(right.shape)
            for name, right in outcome.expected.items()
        }
        is_same = (bits_of(outputs[name]) == bits_of(outcome.expected[name]) for name in outputs)
        return None if all(map(np.all, is_same)) else outputs

    def _is_legal(self, outputs: Tensors, where: Array) -> Array:
        """Whether the rules accept these outputs, for the elements in `where`."""
        outcome = replace(self._judgement.outcome, returned=outputs)
        legal, start = np.zeros_like(where), 0
        for name, output in outputs.items():
            if (index := np.flatnonzero(where[start : start + output.size])).size:
                values = output.ravel()[index].astype(np.float64)
                for band in bands_for(self.layer, outcome, name, index):
                    legal[start + index] |= band.holds(values)
            start += output.size
        return legal

    @functools.cached_property
    def _expected(self) -> Array:
        return self._flat(self._judgement.outcome.expected)

    @functools.cached_property
    def _returned(self) -> Array:
        return self._flat(self._judgement.outcome.returned)

    @functools.cached_property
    def _slack(self) -> Array:
        """How far an inexact layer's own arithmetic may move each element, fault or no fault."""
        outcome, (name,) = self._judgement.outcome, self.layer.outputs
        slack = np.zeros(self._marks.size)
        for band in self.layer.allowances[name](outcome, np.arange(slack.size)):
            if band.rule not in tolerance.FREE_RULES:
                slack = np.fmax(slack, np.subtract(band.high, band.low) / 2 * band.where)
        return slack

    def _regions(self, with_parts: bool) -> dict[Region | None, Array | bool]:
        outcome = self._judgement.outcome
        shape = outcome.expected[self.layer.result].shape
        is_elementwise = self.layer.result != self.layer.reduction and not self.layer.explain
        return _regions(shape, self._marks.size) if with_parts and is_elementwise else {None: True}

    @functools.cached_property
    def _is_float(self) -> Array:
        outputs = self._judgement.outcome.expected.values()
        return np.concatenate([np.full(output.size, output.dtype in FLOATS) for output in outputs])

    def _flat(self, outputs: Tensors) -> Array:
        parts = [np.ravel(outputs[name]).astype(np.float64) for name in self.layer.outputs]
        return np.concatenate(parts)


@functools.lru_cache(maxsize=4)
def _regions(shape: tuple[int, ...], total: int) -> dict[Region | None, Array | bool]:
    """A mask for each tail or vector body that a kernel may have, and True for the whole.

    `shape` is the result's, and `total` counts the elements of all outputs.
    """
    size, index = math.prod(shape), np.arange(total)
    regions: dict[Region | None, Array | bool] = {None: True}
    for of_each_row, length in enumerate((size, shape[-1] if shape else 1)):
        column = index % max(length, 1)
        for width in _VECTOR_WIDTHS:
            in_tail = (column >= length // width * width) & (index < size)
            regions[Region(True, bool(of_each_row), width)] = in_tail
            regions[Region(False, bool(of_each_row), width)] = ~in_tail
    return regions
