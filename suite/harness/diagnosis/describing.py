"""Makes a judgement's record. For each output that differs, `marks` says which elements are EQUAL,
REFUSED (wrong) or permitted. A *fault* is a defect other than a value, such as a stray write.
"""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from suite.harness.diagnosis.places import Cause, along_axes, count_of, pattern_of
from suite.harness.judge import EQUAL, REFUSED, Comparison
from suite.harness.judgement import Judgement
from suite.harness.result import Result
from suite.reference.layer import Call, Layer, Outcome, Role
from suite.runs.record import Key, record_for
from suite.tensor.types import CODES, FLOAT_CODES, FLOATS, Array, bits_of

_SHOWN_PER_OUTPUT = 5
_INTEGER_CODE_TYPES = [dtype for dtype in CODES if dtype not in FLOAT_CODES]


def described(key: Key, judgement: Judgement, causes: Sequence[Cause] = ()) -> Result:
    sample, comparison, faults = judgement.sample, judgement.comparison, judgement.faults
    elements = sum(output.size for output in sample.expected.values())
    lines = [fault.detail for fault in faults]
    # Permitted differences are not worth showing beside a fault.
    if comparison.refused or (comparison.mismatches and not faults):
        causes = causes or _places_of_wrong_elements(judgement) or [Cause("within the rules")]
        beyond = f"{comparison.refused:,} beyond" if comparison.refused else "all within"
        counts = f"{comparison.mismatches:,} of {elements:,} elements differ"
        lines.append(f"{counts}, {beyond} what the rules allow: {'; '.join(map(str, causes))}")
        lines += _first_differences(sample.layer, judgement.outcome, comparison)
    if lines and sample.draw:
        lines[0] = f"in run {sample.draw + 1}, on other data: {lines[0]}"
    names = [*(fault.cause for fault in faults), *(cause.name for cause in causes)]
    differing_dtypes = [sample.expected[name].dtype for name in comparison.marks]
    are_all_codes = all(dtype in _INTEGER_CODE_TYPES for dtype in differing_dtypes)
    record = record_for(
        key,
        judgement.verdict,
        input_digest=sample.digest,
        is_unavoidable=comparison.is_unavoidable and not faults,
        elements=elements,
        mismatches=comparison.mismatches,
        max_error=comparison.max_error,
        is_in_codes=len(differing_dtypes) > 0 and are_all_codes,  # so max_error counts codes
        nans=comparison.nans,
        infinities=comparison.infinities,
        arithmetics=comparison.arithmetics,
        kernels=judgement.kernels,
        causes=tuple(dict.fromkeys(names)),
        detail="\n".join(lines),
    )
    return Result(record, judgement.spoils_process)


def _places_of_wrong_elements(judgement: Judgement) -> list[Cause]:
    sample, layer, causes = judgement.sample, judgement.sample.layer, []
    for name, marks in judgement.comparison.marks.items():
        if not (wrong := marks == REFUSED).any():
            continue
        returned, poison = judgement.outcome.returned[name], sample.poison()[name]
        is_reduced_output = name == layer.reduction  # `reduction` is an output's name, or ""
        # GGUF conversions and integer products have `explain`, and only the products reduce.
        is_block_format = layer.explain is not None and not layer.reduction
        if layer.output_axes:
            causes.append(along_axes(name, wrong, returned, poison, layer.output_axes))
        elif is_reduced_output and layer.by_group(sample.call, returned).shape[1] <= 2:
            # With only one or two results for each input row, any pattern would be chance.
            causes.append(count_of(name, wrong, returned, poison))
        elif is_block_format:
            blocks = layer.by_group(sample.call, returned)  # [block, element]
            causes.append(pattern_of(name, wrong, blocks, poison, row="block"))
        else:
            causes.append(pattern_of(name, wrong, returned, poison))
    return causes


def _first_differences(layer: Layer, outcome: Outcome, comparison: Comparison) -> Iterator[str]:
    """Yields a line for each of the first wrong elements, or else of the permitted ones."""
    # One example is enough if all differences are unavoidable, as from the order of a sum.
    most_shown = 1 if comparison.is_unavoidable else _SHOWN_PER_OUTPUT
    for name, marks in comparison.marks.items():
        is_shown = (marks == REFUSED) if comparison.refused else (marks != EQUAL)
        expected, returned = outcome.expected[name], outcome.returned[name]
        # Only a stretch from the first such element is searched, to keep the index array small.
        start = int(is_shown.argmax())
        for flat in start + np.flatnonzero(is_shown[start : start + (1 << 24)])[:most_shown]:
            place = tuple(map(int, np.unravel_index(flat, expected.shape)))
            if layer.explain:
                yield f"  {name}{list(place)}: {layer.explain(outcome, int(flat))}"
                continue
            got, wanted = _text(returned[place]), _text(expected[place])
            origin = _origin(layer, outcome.call, expected, int(flat))
            bounds = _allowed_range_text(layer, outcome, name, flat)
            yield f"  {name}{list(place)}: {origin}, got {got}, expected {wanted}{bounds}"


def _origin(layer: Layer, call: Call, output: Array, flat: int) -> str:
    """Describes the input behind output element `flat`: one element, or the range of several."""
    # If the only output is a reduction, no input maps to it one to one, even with equal shapes.
    is_pure_reduction = layer.reduction and len(layer.outputs) == 1

    def origin_in(name: str) -> str:
        activation = call.inputs[name]
        if not layer.groups:  # the layer is elementwise, and may broadcast its inputs
            activation = np.broadcast_to(activation, output.shape)
        if activation.shape == output.shape and not is_pure_reduction:
            return f"{name} = {_text(activation.flat[flat], hexadecimal=True)}"
        outputs_per_group = layer.by_group(call, output).shape[1]
        return _range_text(name, layer.by_group(call, activation)[flat // outputs_per_group])

    return ", ".join(map(origin_in, layer.with_role(Role.ACTIVATION)))


def _range_text(name: str, covered: Array) -> str:
    with np.errstate(invalid="ignore"):
        values = covered.astype(np.float32)
    if np.isnan(values).all():
        return f"{name} holds only NaN"
    ends = (int(np.nanargmin(values)), int(np.nanargmax(values)))
    low, high = (f"{_text(covered[at], hexadecimal=True)} at {at}" for at in ends)
    return f"{name} spans {low} to {high}"


def _allowed_range_text(layer: Layer, outcome: Outcome, name: str, flat: int) -> str:
    """Shows the first band that holds the expected value, and is finite and wider than a point."""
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
    if not is_float and not hexadecimal:  # a float always shows its bits, an integer on request
        return decimal
    return f"{decimal} (0x{int(bits_of(element)):0{digits}x})"
