"""Says why outputs differ: by known variants that reproduce them, else by where they differ."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from suite.harness.judge import EQUAL, REFUSED, Comparison, differs
from suite.harness.patterns import Cause, pattern_of
from suite.reference import tolerance
from suite.reference.layer import Layer, Outcome, Tensors
from suite.runs.record import EITHER
from suite.tensor.types import Array

# Above this the variants would take long, and smaller cases name the same causes.
MAX_ELEMENTS = 1 << 20
# Under these rules any value goes, so such elements speak neither for a variant nor against it.
_FREE_RULES = (tolerance.NAN, tolerance.UNJUDGED, tolerance.CONSTANT, tolerance.UNDEFINED)
# Two faults at once spoil some of each other's elements.
_LEAST_AGREEMENT = 0.6
_PERMITTED_RULES = (tolerance.DIVISION, tolerance.FUSED, tolerance.ASSOCIATION, tolerance.FLUSHED)
_TELLING_HITS = 8
_VECTOR_WIDTHS = (4, 8, 16, 32, 64)


@dataclass(frozen=True)
class _Suspect:
    name: str
    touches: Array  # where it differs from the reference
    hits: Array  # and there equals what was returned


def diagnose(
    layer: Layer, outcome: Outcome, comparison: Comparison, poison: Tensors
) -> list[Cause]:
    """For a failure, the causes of what is refused; else those of what is permitted."""
    marks, causes = comparison.marks, list[Cause]()
    if sum(each.size for each in outcome.expected.values()) <= MAX_ELEMENTS:
        causes, marks = _by_variants(layer, outcome, comparison)
    for name, left in marks.items():
        if (refused := left == REFUSED).any():
            causes.append(pattern_of(name, refused, outcome.returned[name], poison[name]))
        elif not comparison.refused:
            causes += [Cause(rule) for n, rule in enumerate(comparison.rules, 1) if n in left]
    return list({cause.name: cause for cause in causes}.values())


def _by_variants(
    layer: Layer, outcome: Outcome, comparison: Comparison
) -> tuple[list[Cause], dict[str, Array]]:
    """Greedily picks variants, and returns the marks of what they leave unexplained."""
    sizes = {name: outcome.expected[name].size for name in layer.outputs}
    marks = np.concatenate(
        [comparison.marks.get(n, np.zeros(size, "u1")) for n, size in sizes.items()]
    )
    free_numbers = [n for n, rule in enumerate(comparison.rules, 1) if rule in _FREE_RULES]
    free = np.isin(marks, free_numbers)
    unexplained = marks == REFUSED if comparison.refused else (marks != EQUAL) & ~free

    causes = []
    failed = bool(comparison.refused)
    suspects = (
        list(_suspects(layer, outcome, marks == EQUAL, free, failed)) if unexplained.any() else []
    )
    explained = np.zeros_like(unexplained)
    while credible := [
        each
        for each in suspects
        if (each.hits & unexplained).any()
        and (each.hits & ~explained).sum() >= _LEAST_AGREEMENT * (each.touches & ~explained).sum()
    ]:
        best = max(credible, key=lambda each: ((each.hits & unexplained).sum(), each.hits.sum()))
        causes.append(_cause(best, credible, unexplained) if failed else Cause(best.name))
        explained |= best.touches
        unexplained &= ~best.touches
    parts = np.split(np.where(explained, EQUAL, marks), np.cumsum(list(sizes.values()))[:-1])
    return causes, dict(zip(sizes, parts, strict=True))


def _cause(best: _Suspect, credible: list[_Suspect], unexplained: Array) -> Cause:
    """A few elements fit several rules. All are named then, and other cases decide."""
    hits, rivals = best.hits & unexplained, dict[str, str]()
    for each in credible if hits.sum() < _TELLING_HITS else [best]:
        if (each.hits >= hits).all():
            rivals.setdefault(each.name.partition(", ")[0], each.name)
    return Cause(EITHER.join(rivals.values()))


def _suspects(
    layer: Layer, outcome: Outcome, right: Array, free: Array, failed: bool
) -> Iterator[_Suspect]:
    """Variants that no right element contradicts: anywhere, or in a tail or a body alone."""
    expected, returned = _flat(layer, outcome.expected), _flat(layer, outcome.returned)
    regions = (
        list(_regions(outcome.expected[layer.outputs[0]].shape, expected.size)) if failed else []
    )
    partial = []
    for name, variant in layer.variants:
        # A few permitted differences fit wrong rules too, by chance.
        if not failed and not name.startswith(_PERMITTED_RULES):
            continue
        try:
            values = _flat(layer, layer.compute(outcome.call, variant))
        except ValueError:
            continue  # such as a scale whose lost digits were all of them
        touches = differs(values, expected) & ~free
        hits, contradicted = touches & ~differs(values, returned), touches & right
        if not contradicted.any():
            yield _Suspect(name, touches, hits)
            continue
        for place, region in regions:
            if (hits & region).any() and not (contradicted & region).any():
                partial.append(_Suspect(f"{name}, {place}", touches & region, hits & region))
    yield from partial


def _regions(shape: tuple[int, ...], total: int) -> Iterator[tuple[str, Array]]:
    size, index = int(np.prod(shape)), np.arange(total)
    for length in {size, *shape[-1:]}:
        for tail_start in {length // width * width for width in _VECTOR_WIDTHS} - {0, length}:
            in_tail = (index % length >= tail_start) & (index < size)
            yield "only in the tail", in_tail
            yield "only in the vector body", ~in_tail


def _flat(layer: Layer, outputs: Tensors) -> Array:
    with np.errstate(invalid="ignore"):
        return np.concatenate(
            [np.ravel(outputs[name]).astype(np.float64) for name in layer.outputs]
        )
