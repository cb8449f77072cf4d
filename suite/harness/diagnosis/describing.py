"""Turns a judgement into its record. Each output element has a *mark*: REFUSED if it is wrong."""

from collections.abc import Sequence

from suite.harness.diagnosis.elements import first_differences
from suite.harness.diagnosis.places import Cause, along_axes, pattern_of
from suite.harness.judge import REFUSED
from suite.harness.judgement import Judgement
from suite.harness.result import Result
from suite.runs.record import Key, record_for
from suite.tensor.types import CODES, FLOAT_CODES

_INTEGER_CODE_TYPES = [dtype for dtype in CODES if dtype not in FLOAT_CODES]


def described(key: Key, judgement: Judgement, causes: Sequence[Cause] = ()) -> Result:
    """Without `causes`, wrong elements are described by where they lie."""
    sample, comparison, faults = judgement.sample, judgement.comparison, judgement.faults
    elements = sum(output.size for output in sample.expected.values())
    lines = [fault.detail for fault in faults]
    # If a fault, such as a stray write, fails the case, merely permitted differences are left out.
    if comparison.mismatches and comparison.verdict is judgement.verdict:
        causes = causes or _places(judgement) or [Cause("within the rules")]
        beyond = f"{comparison.refused:,} beyond" if comparison.refused else "all within"
        lines.append(
            f"{comparison.mismatches:,} of {elements:,} elements differ, "
            f"{beyond} what the rules allow: {'; '.join(map(str, causes))}"
        )
        lines += first_differences(sample.layer, judgement.outcome, comparison)
    if lines and sample.draw:
        lines[0] = f"in run {sample.draw + 1}, on other data: {lines[0]}"
    names = [*(fault.cause for fault in faults), *(cause.name for cause in causes)]
    differing_outputs = [sample.expected[name] for name in comparison.marks]
    record = record_for(
        key,
        judgement.verdict,
        input_digest=sample.digest,
        is_unavoidable=comparison.is_unavoidable and not faults,  # only a product's own rounding
        elements=elements,
        mismatches=comparison.mismatches,
        max_error=comparison.max_error,
        is_in_codes=bool(differing_outputs)
        and all(output.dtype in _INTEGER_CODE_TYPES for output in differing_outputs),
        nans=comparison.nans,
        infinities=comparison.infinities,
        arithmetics=comparison.arithmetics,
        causes=tuple(dict.fromkeys(names)),
        detail="\n".join(lines),
    )
    return Result(record, judgement.spoils_process)


def _places(judgement: Judgement) -> list[Cause]:
    """For each output with refused elements, where in it they lie."""
    sample, layer, causes = judgement.sample, judgement.sample.layer, []
    for name, marks in judgement.comparison.marks.items():
        if not (wrong := marks == REFUSED).any():
            continue
        returned, poison = judgement.outcome.returned[name], sample.poison()[name]
        if layer.output_axes:
            causes.append(along_axes(name, wrong, returned, poison, layer.output_axes))
            continue
        last_axis_name = "row"
        if name == layer.reduction and layer.by_group(sample.call, returned).shape[1] <= 2:
            last_axis_name = ""  # only count them: with 1 or 2 results a row, places are chance
        elif layer.explain and not layer.reduction:  # a GGUF conversion, which works in blocks
            returned, last_axis_name = layer.by_group(sample.call, returned), "block"
        causes.append(pattern_of(name, wrong, returned, poison, last_axis_name))
    return causes
