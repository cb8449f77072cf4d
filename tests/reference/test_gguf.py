"""The reference's GGUF bytes and floats against the gguf package's."""

import gguf
import numpy as np
import pytest
from gguf_weights import by_the_package
from helpers import quick_cases

from suite import reference
from suite.reference.gguf.operands import FORMATS

WRITABLE = [name for name, format in FORMATS.items() if format.writable]

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def blocks_of_cases(layer, format, length):
    cases = quick_cases(layer, f"*-{format}-*")
    inputs = (next(iter(case.call().inputs.values())) for case in cases)
    return [array.reshape(-1, length)[:4096] for array in inputs]


@pytest.mark.parametrize("format", WRITABLE)
def test_bytes(format):
    x = np.concatenate(blocks_of_cases("quantize_gguf", format, 32), dtype="f4")
    peaks = abs(x).max(axis=1)
    x = x[np.isfinite(peaks) & ((peaks == 0) | (peaks >= 2.0**-120))]
    wanted = gguf.quants.quantize(x, gguf.GGMLQuantizationType[format.upper()])
    np.testing.assert_array_equal(reference.quantize_gguf(x, format), wanted, strict=True)


@pytest.mark.parametrize("format", FORMATS)
def test_floats(format):
    data = np.concatenate(blocks_of_cases("dequantize_gguf", format, FORMATS[format].nbytes))
    wanted = by_the_package(data, format)
    np.testing.assert_array_equal(reference.dequantize_gguf(data, format), wanted, strict=True)


@pytest.mark.parametrize(
    ("format", "peak", "head", "codes"),
    [
        ("q8_0", -1e-37, [0, 0], 0),
        ("q4_0", 1e-37, [0, 0x80], 0x88),
        ("q4_0", -1e-37, [0, 0], 0x88),
        ("mxfp4", 7e-37, [0], 0),
        *(("q8_0", peak, [0, 0x7E], 0) for peak in (np.inf, -np.nan)),
        *(("q4_0", peak, [0, 0x7E], 0x88) for peak in (-np.inf, np.nan)),
        *(("mxfp4", peak, [255], 0) for peak in (np.inf, np.nan)),
    ],
)
def test_blocks_outside_the_defined_range(format, peak, head, codes):
    data = reference.quantize_gguf([1e-38] * 31 + [peak], format).tolist()
    assert data == head + [codes] * (FORMATS[format].nbytes - len(head))
