"""Shows the first differing elements. Each has a *mark*: EQUAL, REFUSED (wrong) or a rule's."""

import math
from collections.abc import Iterator

import numpy as np

from suite.harness.judge import EQUAL, REFUSED, Comparison
from suite.reference.layer import Call, Layer, Outcome, Role
from suite.tensor.types import FLOAT_CODES, FLOATS, Array, bits_of

SHOWN = 5


def first_differences(layer: Layer, outcome: Outcome, comparison: Comparison) -> Iterator[str]:
    """Refused elements if there are any, else permitted ones."""
    count = 1 if comparison.is_unavoidable else SHOWN  # one is enough for a product's own rounding
    for name, marks in comparison.marks.items():
        shown = marks == REFUSED if comparison.refused else marks != EQUAL
        expected, returned = outcome.expected[name], outcome.returned[name]
        # Only a stretch from the first such element is searched, to keep the index array small.
        start = int(shown.argmax())
        for flat in start + np.flatnonzero(shown[start : start + (1 << 24)])[:count]:
            place = tuple(map(int, np.unravel_index(flat, expected.shape)))
            if layer.explain:
                yield f"  {name}{list(place)}: {layer.explain(outcome, int(flat))}"
                continue
            got, wanted = _text(returned[place]), _text(expected[place])
            origin = _origin(layer, outcome.call, expected, int(flat))
            yield (
                f"  {name}{list(place)}: {origin}, got {got}, expected {wanted}"
                f"{_also_accepted(layer, outcome, name, flat)}"
            )


def _origin(layer: Layer, call: Call, output: Array, flat: int) -> str:
    """For each activation, the element behind this output, or the extremes of those behind it."""
    is_pure_reduction = layer.reduction and len(layer.outputs) == 1  # no codes beside its result

    def origin_in(name: str) -> str:
        activation = call.inputs[name]
        if activation.shape == output.shape and not is_pure_reduction:
            return f"{name} = {_text(activation.flat[flat], hexadecimal=True)}"
        if not layer.groups:  # it reduces no rows or blocks of the source
            return _span(name, activation.ravel())
        group = flat // layer.by_group(call, output).shape[1]
        return _span(name, layer.by_group(call, activation)[group])

    return ", ".join(map(origin_in, layer.with_role(Role.ACTIVATION)))


def _span(name: str, covered: Array) -> str:
    with np.errstate(invalid="ignore"):
        values = covered.astype(np.float32)
    if np.isnan(values).all():
        return f"{name} holds only NaN"
    ends = (int(np.nanargmin(values)), int(np.nanargmax(values)))
    low, high = (f"{_text(covered[at], hexadecimal=True)} at {at}" for at in ends)
    return f"{name} spans {low} to {high}"


def _also_accepted(layer: Layer, outcome: Outcome, name: str, flat: int) -> str:
    if name not in layer.allowances:
        return ""
    wanted = float(outcome.expected[name].ravel()[flat])
    with np.errstate(all="ignore"):
        for band in layer.allowances[name](outcome, np.array([flat])):
            low, high = (float(np.ravel(end)[0]) for end in (band.low, band.high))
            if np.all(band.where) and low <= wanted <= high and 0 < high - low < math.inf:
                return f" (the rules allow {low:.9g} to {high:.9g})"
    return ""


def _text(element: Array, hexadecimal: bool = False) -> str:
    element = np.asarray(element)
    digits = 2 * element.itemsize
    is_float = element.dtype in FLOATS + FLOAT_CODES
    decimal = f"{float(element):.9g}" if is_float else str(int(element))
    if not is_float and not hexadecimal:
        return decimal
    return f"{decimal} (0x{int(bits_of(element)):0{digits}x})"
