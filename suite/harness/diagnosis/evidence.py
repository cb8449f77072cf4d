"""How well each of a layer's known variants fits one judged output.

A *hit* is an element where the variant differs from the reference and equals what was returned.
A *near miss* is an element where the variant's code is one away from the returned code.
An element *contradicts* a variant if it is right, although the variant would have made it wrong.
An element's *mark* is EQUAL, REFUSED (wrong), or the number, from 1, of the rule that permits it.
The FREE_RULES accept any value, so their elements are no evidence.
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
# An inexact division moves a few codes by one, so a variant may have one near miss in 8 hits.
_HITS_FOR_A_NEAR_MISS = 8
# A returned float matches a variant's within this share of the variant's distance to the reference.
_FLOAT_NOISE = 1 / 64
_FEW_ULPS = 2.0**-20  # where no noise is allowed, it must also be within this relative error


class Region(NamedTuple):
    """The part of an elementwise kernel that has the fault."""

    is_tail: bool
    of_each_row: bool  # if False, it is the tail or the vector body of the whole flat tensor
    vector_width: int


class Suspect(NamedTuple):
    variant: int  # its place in the layer's list
    region: Region | None = None


class DifferenceKind(NamedTuple):
    is_failure: bool  # if False, the permitted differences are to be explained
    allows_noise: bool  # a kernel's inexact division may have moved the results a little more


@dataclass(frozen=True)
class Fit:
    """How one variant fits an output. Each mask has an element for each difference to explain."""

    changes: Array  # the variant differs from the reference there
    hits: Array  # and equals what was returned
    near_misses: Array  # it is one code off there, which an inexact division excuses


class Evidence:
    def __init__(self, judgement: Judgement) -> None:
        self._outcome, self.layer = judgement.outcome, judgement.sample.layer
        self._fits: dict[tuple[DifferenceKind, int], dict[Suspect, Fit]] = {}
        self.case_digest = judgement.sample.digest
        source = judgement.sample.call.inputs[self.layer.source]
        self.reduces_nan = bool(self.layer.reduction) and bool(np.isnan(source).any())
        marks, outputs = judgement.comparison.marks, judgement.outcome.expected
        # All outputs are treated as one flat array.
        by_output = [marks.get(name, np.zeros(outputs[name].size, "u1")) for name in outputs]
        self._marks = np.concatenate(by_output)
        rules = enumerate(judgement.comparison.rules, 1)
        free_marks = [mark for mark, rule in rules if rule in tolerance.FREE_RULES]
        self._is_unjudged = np.isin(self._marks, free_marks)

    def differences(self, kind: DifferenceKind) -> Array:
        """A mask of the elements to explain: the refused ones, or else the permitted ones."""
        if kind.is_failure:
            return np.asarray(self._marks == REFUSED)
        return np.asarray((self._marks != EQUAL) & (self._marks != REFUSED) & ~self._is_unjudged)

    def suspects(self, kind: DifferenceKind) -> set[Suspect]:
        """The variants that explain some difference here, and that no element contradicts."""
        if not self.differences(kind).any():
            return set()
        fits: dict[Suspect, Fit] = {}
        for number, (name, _) in enumerate(self.layer.variants):
            is_legal_variant = name.startswith(tolerance.INEXACT_RULES)  # named after its rule
            if kind.is_failure or is_legal_variant:
                fits |= self.fits(kind, number)
        return {suspect for suspect, fit in fits.items() if fit.hits.any()}

    def fits(self, kind: DifferenceKind, variant: int) -> dict[Suspect, Fit]:
        """The variant's fit to the whole output and to each region, less those that are refuted."""
        if (kind, variant) not in self._fits:
            with np.errstate(all="ignore"):
                self._fits[kind, variant] = self._fitted(kind, variant)
        return self._fits[kind, variant]

    def is_reproduced_by(self, suspect: Suspect, kind: DifferenceKind) -> bool:
        """Whether the suspect hits every difference to explain, and gives all other elements."""
        fit = self.fits(kind, suspect.variant).get(suspect)
        if suspect.region or fit is None or not fit.hits.all():
            return False
        if (outputs := self._outputs_of(suspect.variant)) is None:
            return False
        # Float sums depend on their order, so an inexact layer cannot be asked for equality.
        return self.layer.is_inexact or not differs(self._flat(outputs), self._returned).any()

    def _fitted(self, kind: DifferenceKind, variant: int) -> dict[Suspect, Fit]:
        """Computes the variant, and keeps each region in which no element contradicts it."""
        to_explain, outputs = self.differences(kind), self._outputs_of(variant)
        if outputs is None:  # it changes nothing here, so this output is neither for nor against it
            nowhere = np.zeros(np.count_nonzero(to_explain), bool)
            neutral = Fit(changes=nowhere, hits=nowhere, near_misses=nowhere)
            return {Suspect(variant, region): neutral for region in self._regions(kind)}
        predicted, expected, returned = self._flat(outputs), self._expected, self._returned
        changes = differs(predicted, expected) & ~self._is_unjudged
        matches, error = ~differs(predicted, returned), np.abs(predicted - returned)
        near_misses = np.zeros_like(matches)
        if self.layer.is_inexact:
            # Whether an overflow ends as an infinity or as NaN depends on the order of the sum.
            both_overflow = ~(np.isfinite(predicted) | np.isfinite(returned))
            matches |= (error <= self._rounding_bound) | both_overflow
        is_slight = error <= np.abs(predicted - expected) * _FLOAT_NOISE
        if kind.allows_noise:  # a kernel's inexact division may add a small error
            matches |= self._is_float & is_slight
            near_misses = ~self._is_float & (error == 1)
        elif kind.is_failure:
            matches |= self._is_float & is_slight & (error <= np.abs(predicted) * _FEW_ULPS)
        contradicts = changes & ~matches & ~to_explain
        if not kind.is_failure:  # a wrong element says nothing about a legal variant
            contradicts &= self._marks != REFUSED
        elif 0 < np.count_nonzero(contradicts) <= _MOST_LEGAL_DIFFERENCES:
            # Where the variant's own result is legal, the implementation may differ from it.
            contradicts &= ~self._is_legal(outputs, contradicts)

        hits, disputed, fits = changes & matches, to_explain | contradicts, {}
        # A code that is one off is excused if the variant gives it under a legal rounding error.
        # Testing that is slow, so only a variant that has hits gets the test.
        off_by_one = disputed & ~self._is_float & (error == 1)
        is_promising = kind.is_failure and (hits & to_explain).any() and off_by_one.any()
        by_rounding = off_by_one & (is_promising and self._matches_with_legal_rounding(variant))
        for region, inside in self._regions(kind).items():
            excused = near_misses & disputed & inside
            if np.count_nonzero(excused) * _HITS_FOR_A_NEAR_MISS > np.count_nonzero(hits & inside):
                excused = np.zeros_like(excused)  # too many near misses for so few hits
            excused |= by_rounding & inside
            if not (contradicts & inside & ~excused).any():
                changed, hit = (changes & inside)[to_explain], (hits & inside)[to_explain]
                fits[Suspect(variant, region)] = Fit(changed, hit, near_misses=excused[to_explain])
        return fits

    def _matches_with_legal_rounding(self, variant: int) -> Array:
        """Where the variant matches on a *twin*: a call that differs only as the rules allow."""
        matches = np.zeros(self._returned.size, bool)
        for call in self.layer.legal_twins(self._outcome.call):
            if outputs := self._outputs_of(variant, call):
                matches |= self._flat(outputs) == self._returned
        return matches

    def errors(self, kind: DifferenceKind) -> Array:
        """The size of each difference of this kind."""
        mask = self.differences(kind)
        expected, returned = self._expected[mask], self._returned[mask]
        with np.errstate(all="ignore"):
            return np.asarray(np.nan_to_num(np.abs(expected - returned), nan=np.inf))

    def _outputs_of(self, variant: int, call: Call | None = None) -> Tensors | None:
        """The variant's outputs. None if it does not apply here, or equals the reference."""
        outcome, (_, function) = self._outcome, self.layer.variants[variant]
        try:
            outputs = self.layer.compute(call or outcome.call, function)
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
        outcome = replace(self._outcome, returned=outputs)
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
        return self._flat(self._outcome.expected)

    @functools.cached_property
    def _returned(self) -> Array:
        return self._flat(self._outcome.returned)

    @functools.cached_property
    def _rounding_bound(self) -> Array:
        """How far an inexact layer's own arithmetic may move each element, fault or no fault."""
        outcome, (name,) = self._outcome, self.layer.outputs
        bound = np.zeros(self._returned.size)
        for band in self.layer.allowances[name](outcome, np.arange(bound.size)):
            if band.rule not in tolerance.FREE_RULES:
                half_width = np.subtract(band.high, band.low) / 2 * band.where  # 0 where it is off
                bound = np.fmax(bound, half_width)  # fmax ignores the NaN of infinite ends
        return bound

    def _regions(self, kind: DifferenceKind) -> dict[Region | None, Array | bool]:
        layer = self.layer
        # Only GGUF and integer layers have `explain`, and they get no regions, nor do sums.
        if not kind.is_failure or layer.result == layer.reduction or layer.explain:
            return {None: True}  # no tail or vector body, only the whole output
        return _regions(self._outcome.expected[layer.result].shape, self._returned.size)

    @functools.cached_property
    def _is_float(self) -> Array:
        outputs = self._outcome.expected.values()
        return np.concatenate([np.full(output.size, output.dtype in FLOATS) for output in outputs])

    def _flat(self, outputs: Tensors) -> Array:
        return np.concatenate([np.ravel(outputs[n]).astype(np.float64) for n in self.layer.outputs])


@functools.lru_cache(maxsize=4)
def _regions(shape: tuple[int, ...], total: int) -> dict[Region | None, Array | bool]:
    """A mask for each tail or vector body that a kernel may have, and True for the whole.

    `shape` is the result's, and `total` counts the elements of all outputs.
    """
    size, index = math.prod(shape), np.arange(total)
    regions: dict[Region | None, Array | bool] = {None: True}
    for of_each_row, length in ((False, size), (True, shape[-1] if shape else 1)):
        column = index % max(length, 1)
        for width in _VECTOR_WIDTHS:
            in_tail = (column >= length // width * width) & (index < size)
            regions[Region(is_tail=True, of_each_row=of_each_row, vector_width=width)] = in_tail
            regions[Region(is_tail=False, of_each_row=of_each_row, vector_width=width)] = ~in_tail
    return regions
