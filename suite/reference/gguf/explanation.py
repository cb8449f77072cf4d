"""Shows a wrong element in the format's own terms: its block, that block's scale, and its code."""

import numpy as np

from suite.reference.gguf.operands import format_of
from suite.reference.gguf.reading import READERS
from suite.reference.gguf.writing import first_peak
from suite.reference.layer import Outcome


def written(outcome: Outcome, byte: int) -> str:
    format = format_of(outcome.call.parameters["format"])
    block, place = divmod(byte, format.nbytes)
    x = outcome.call.inputs["x"].reshape(-1, format.elements)[block].astype(np.float32)
    got, expected = (
        READERS[format.name].fields(side["data"].reshape(-1, format.nbytes)[block : block + 1])
        for side in (outcome.returned, outcome.expected)
    )
    # The scale's bytes come first, and then one or two codes in each byte.
    first = place - (format.nbytes - format.code_bytes)
    if first < 0:
        return (
            f"block {block}, whose peak is {first_peak(x[None]).item():.9g}: "
            f"got scale {got.scales.item():.9g}, expected {expected.scales.item():.9g}"
        )
    codes = "; ".join(
        f"element {at}, x = {x[at]:.9g}: "
        f"got code {got.codes.flat[at]}, expected {expected.codes.flat[at]}"
        for at in range(first, format.elements, format.code_bytes)
        if got.codes.flat[at] != expected.codes.flat[at]
    )
    return f"block {block}, scale {got.scales.item():.9g}, {codes}"


def read(outcome: Outcome, element: int) -> str:
    format = format_of(outcome.call.parameters["format"])
    block, at = divmod(element, format.elements)
    data = outcome.call.inputs["data"].reshape(-1, format.nbytes)[block : block + 1]
    with np.errstate(invalid="ignore"):  # an infinite scale may meet a factor of 0
        fields = READERS[format.name].fields(data)
    sub_block = at // fields.codes.shape[-1]
    offset = "" if fields.offsets is None else f", offset {fields.offsets.flat[sub_block]:.9g}"
    got, expected = (side["x"].flat[element] for side in (outcome.returned, outcome.expected))
    return (
        f"block {block}, element {at}: scale {fields.scales.flat[sub_block]:.9g}{offset}, "
        f"code {fields.codes.flat[at]}, got {got:.9g}, expected {expected:.9g}"
    )
