"""How well each of a layer's known variants fits one judged output.

A *hit* is an element where the variant differs from the reference and equals what was returned.
A *near miss* is an element where the variant's code is one away from the returned code.
An element *contradicts* a variant if it is right, although the variant would have made it wrong.
An element's *mark* is EQUAL, REFUSED (wrong), or the number, from 1, of the rule that permits it.
The FREE_RULES accept any value, so their elements are no evidence.
`kind` selects the differences to explain: the wrong elements if `is_failure`, else the permitted
ones. It `allows_noise` for the wrong elements of a kernel, whose division may be inexact.
"""

import functools
import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from suite.harness.judge import EQUAL, REFUSED, bands_for, differs
from suite.harness.judgement import Judgement
from suite.reference import tolerance
from suite.reference.layer import Call, NotApplicableError, Tensors
from suite.tensor.types import FLOATS, Array, bits_of

_MOST_CHECKED_MISSES = 4096  # checking more of a variant's results against the rules is too slow
_VECTOR_WIDTHS = (4, 8, 16, 32, 64)
_HITS_FOR_A_NEAR_MISS = 8  # an inexact division may cause one near miss for every 8 hits
# A returned float matches a variant's within this share of the variant's distance to the reference.
_CLOSE_SHARE = 1 / 64
_FEW_ULPS = 2.0**-20  # without `allows_noise`, the two must also agree to this relative error


class Region(NamedTuple):
    """The part of an elementwise kernel that has the fault."""

    is_tail: bool
    of_each_row: bool  # if False, it is the tail or the vector body of the whole flat tensor
    vector_width: int


class Suspect(NamedTuple):
    variant: int  # its place in the layer's list
    region: Region | None = None


class DifferenceKind(NamedTuple):
    is_failure: bool
    allows_noise: bool  # a kernel's inexact division may have moved the results a little more


class Fit(NamedTuple):
    """How one variant fits an output. Each mask has an element for each difference to explain."""

    changes: Array  # the variant differs from the reference there
    hits: Array  # and equals what was returned
    near_misses: Array  # it is one code off there, which an inexact division excuses


class Evidence:
    def __init__(self, judgement: Judgement) -> None:
        self._outcome, self.layer = judgement.outcome, judgement.sample.layer
        self._fits: dict[tuple[DifferenceKind, int], dict[Suspect, Fit]] = {}
        self._inside: dict[tuple[DifferenceKind, Region], Array] = {}
        self._errors: dict[DifferenceKind, Array] = {}
        self.case_digest = judgement.sample.digest
        source = judgement.sample.call.inputs[self.layer.source]
        with np.errstate(invalid="ignore"):  # the source may hold signalling NaNs
            self.reduces_nan = bool(self.layer.reduction) and bool(np.isnan(source).any())
        marks, outputs = judgement.comparison.marks, judgement.outcome.expected
        by_output = [marks.get(name, np.zeros(outputs[name].size, "u1")) for name in outputs]
        self._marks = np.concatenate(by_output)  # all outputs are treated as one flat array
        rules = enumerate(judgement.comparison.rules, 1)
        free_marks = [mark for mark, rule in rules if rule in tolerance.FREE_RULES]
        self._is_unjudged = np.isin(self._marks, free_marks)

    def differences(self, kind: DifferenceKind) -> Array:
        if kind.is_failure:
            return np.asarray(self._marks == REFUSED)
        return np.asarray((self._marks != EQUAL) & (self._marks != REFUSED) & ~self._is_unjudged)

    def suspects(self, kind: DifferenceKind) -> list[Suspect]:
        """The variants that explain some difference here, and that no element contradicts."""
        if not self.differences(kind).any():
            return []
        fits: dict[Suspect, Fit] = {}
        for number, (name, _) in enumerate(self.layer.variants):
            # Only a legal variant can explain a permitted difference. Its name begins with a rule.
            if kind.is_failure or name.startswith(tolerance.INEXACT_RULES):
                fits |= self._unrefuted_fits(kind, number)
        suspects = [suspect for suspect, fit in fits.items() if fit.hits.any()]
        # Whole-tensor suspects come first, so that they are named where a region fits too.
        return sorted(suspects, key=lambda s: (s.region is not None, s.variant, s.region))

    def refutes(self, suspect: Suspect, kind: DifferenceKind) -> bool:
        return suspect not in self._unrefuted_fits(kind, suspect.variant)

    def fit(self, suspect: Suspect, kind: DifferenceKind) -> Fit:
        return self._unrefuted_fits(kind, suspect.variant)[suspect]

    def _unrefuted_fits(self, kind: DifferenceKind, variant: int) -> dict[Suspect, Fit]:
        """The variant's fit to the whole output and to each region, unless contradicted there."""
        if (kind, variant) not in self._fits:
            with np.errstate(all="ignore"):
                self._fits[kind, variant] = self._computed_fits(kind, variant)
        return self._fits[kind, variant]

    def is_reproduced_by(self, suspect: Suspect, kind: DifferenceKind) -> bool:
        """Whether the suspect hits every difference, and equals the output everywhere else."""
        if suspect.region or self.refutes(suspect, kind) or not self.fit(suspect, kind).hits.all():
            return False
        if (outputs := self._outputs_of(suspect.variant)) is None:
            return False
        # Float sums depend on their order, so an inexact layer cannot be asked for equality.
        return self.layer.is_inexact or not differs(self._flat(outputs), self._returned).any()

    def _computed_fits(self, kind: DifferenceKind, variant: int) -> dict[Suspect, Fit]:
        to_explain, outputs = self.differences(kind), self._outputs_of(variant)
        if outputs is None:  # it changes nothing here, so this output is neither for nor against it
            nowhere = np.zeros(np.count_nonzero(to_explain), bool)
            neutral = Fit(changes=nowhere, hits=nowhere, near_misses=nowhere)
            return {Suspect(variant, region): neutral for region in self._regions(kind)}
        predicted = self._flat(outputs)
        changes = differs(predicted, self._expected) & ~self._is_unjudged
        matches = self._matches_returned(predicted, kind)
        hits, misses = changes & matches, changes & ~matches
        contradicts = self._contradictions(misses & ~to_explain, outputs, kind)
        is_one_code_off = ~self._is_float & (np.abs(predicted - self._returned) == 1)
        near_misses = is_one_code_off & (to_explain | contradicts)
        # A near miss is excused as noise if there are few, or else if a legal rounding gives it.
        due_to_rounding = np.zeros_like(near_misses)
        if kind.is_failure and near_misses.any() and (hits & to_explain).any():  # a slow test
            due_to_rounding = near_misses & self._matches_with_legal_rounding(variant)
        inexcusable = contradicts & ~near_misses
        # Selecting by a mask is slow, so it is done once and not for each region.
        changed, hit = changes[to_explain], hits[to_explain]
        near, rounded = near_misses[to_explain], due_to_rounding[to_explain]
        fits = {}
        for region, inside in self._regions(kind).items():
            if (inexcusable & inside).any():
                continue  # the variant is refuted in this region
            noise_limit = np.count_nonzero(hits & inside) // _HITS_FOR_A_NEAR_MISS
            is_noise = kind.allows_noise and np.count_nonzero(near_misses & inside) <= noise_limit
            if is_noise or not (contradicts & inside & ~due_to_rounding).any():
                own = self._differences_inside(kind, region)
                excused = near if is_noise else rounded
                fits[Suspect(variant, region)] = Fit(changed & own, hit & own, excused & own)
        return fits

    def _differences_inside(self, kind: DifferenceKind, region: Region | None) -> Array | bool:
        """For each difference, whether it lies in the region."""
        if region is None:
            return True
        if (kind, region) not in self._inside:
            inside = np.asarray(self._regions(kind)[region])
            self._inside[kind, region] = inside[self.differences(kind)]
        return self._inside[kind, region]

    def _matches_returned(self, predicted: Array, kind: DifferenceKind) -> Array:
        matches, error = ~differs(predicted, self._returned), np.abs(predicted - self._returned)
        if self.layer.is_inexact:
            # Whether an overflow ends as an infinity or as NaN depends on the order of the sum.
            both_overflow = ~np.isfinite(predicted) & ~np.isfinite(self._returned)
            matches |= (error <= self._rounding_bound) | both_overflow
        # A float is close if it is far nearer to the variant than the variant is to the reference.
        is_close = self._is_float & (error <= np.abs(predicted - self._expected) * _CLOSE_SHARE)
        is_close &= np.isfinite(predicted)  # every error is within a share of an infinite distance
        if kind.allows_noise:
            matches |= is_close
        elif kind.is_failure:  # a permitted difference gets no such leeway
            matches |= is_close & (error <= np.abs(predicted) * _FEW_ULPS)
        return matches

    def _contradictions(self, misses: Array, outputs: Tensors, kind: DifferenceKind) -> Array:
        """Of the elements where a variant's `outputs` were not returned, those that refute it."""
        if not kind.is_failure:  # a legal variant need not reproduce the wrong elements
            return np.asarray(misses & (self._marks != REFUSED))
        if 0 < np.count_nonzero(misses) <= _MOST_CHECKED_MISSES:
            # If the rules accept the variant's value too, the element is no evidence against it.
            return np.asarray(misses & ~self._is_legal(outputs, misses))
        return misses  # there are none, or too many to check, so all count

    def _matches_with_legal_rounding(self, variant: int) -> Array:
        """Where the variant gives the returned value on a call that is altered as rules allow."""
        matches = np.zeros(self._returned.size, bool)
        for call in self.layer.legal_twins(self._outcome.call):
            if outputs := self._outputs_of(variant, call):
                matches |= self._flat(outputs) == self._returned
        return matches

    def errors(self, kind: DifferenceKind) -> Array:
        if kind not in self._errors:
            mask = self.differences(kind)
            with np.errstate(all="ignore"):
                errors = np.abs(self._expected[mask] - self._returned[mask])
            self._errors[kind] = np.nan_to_num(errors, nan=np.inf)
        return self._errors[kind]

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
        """Whether the rules accept each element in `where`, a mask over all outputs joined."""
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
        (name,) = self.layer.outputs  # an inexact layer has one output
        bound = np.zeros(self._returned.size)
        for band in self.layer.allowances[name](self._outcome, np.arange(bound.size)):
            if band.rule not in tolerance.FREE_RULES:
                half_width = np.where(band.where, np.subtract(band.high, band.low) / 2, 0)
                bound = np.fmax(bound, half_width)  # fmax ignores the NaN of infinite ends
        return bound

    def _regions(self, kind: DifferenceKind) -> dict[Region | None, Array | bool]:
        """The masks of the regions. Only an elementwise kernel has a vector body and a tail."""
        layer = self.layer
        is_gguf_or_integer_layer = layer.explain is not None  # these work on blocks or on sums
        # `result` and `reduction` name outputs. They are equal if the main output is a reduction.
        is_elementwise = layer.result != layer.reduction and not is_gguf_or_integer_layer
        if kind.is_failure and is_elementwise:
            return _region_masks(self._outcome.expected[layer.result].shape, self._returned.size)
        return {None: True}  # the only region is the whole output (None), with every element

    @functools.cached_property
    def _is_float(self) -> Array:
        outputs = self._outcome.expected.values()
        return np.concatenate([np.full(output.size, output.dtype in FLOATS) for output in outputs])

    def _flat(self, outputs: Tensors) -> Array:
        return np.concatenate([np.ravel(outputs[n]).astype(np.float64) for n in self.layer.outputs])


@functools.lru_cache(maxsize=4)
def _region_masks(shape: tuple[int, ...], total: int) -> dict[Region | None, Array | bool]:
    """Masks over all `total` output elements: each tail or body that a result's shape allows."""
    size, index = math.prod(shape), np.arange(total)
    regions: dict[Region | None, Array | bool] = {None: True}
    for of_each_row, length in ((False, size), (True, shape[-1] if shape else 1)):
        column = index % max(length, 1)
        for width in _VECTOR_WIDTHS:
            in_tail = (column >= length // width * width) & (index < size)
            regions[Region(is_tail=True, of_each_row=of_each_row, vector_width=width)] = in_tail
            regions[Region(is_tail=False, of_each_row=of_each_row, vector_width=width)] = ~in_tail
    return regions
