"""The one-call functions take arrays as users have them, and refuse bad arguments."""

import ml_dtypes
import numpy as np
import pyopencl.array as cla
import pytest

from suite import impl, reference

both = pytest.mark.parametrize("module", [reference, impl], ids=["reference", "opencl"])
X = np.array([[0.25, 0.75, -3], [1.25, 100, -0.75]], np.float32)
CODES = np.array([[1, 3, -5], [3, 127, -1]], np.int8)


@both
@pytest.mark.parametrize(
    "given",
    [X.tolist(), X.astype(">f4"), X.astype("f8"), np.asfortranarray(X), X.repeat(2, 1)[:, ::2]],
    ids=["list", "big-endian", "float64", "fortran", "strided"],
)
def test_any_array(module, given):
    before = np.array(given)
    np.testing.assert_array_equal(module.quantize(given, 0.5, 1), CODES, strict=True)
    np.testing.assert_array_equal(given, before)


@both
def test_lists_of_codes_scalars_and_empty_tensors(module):
    assert module.dequantize([0, 100], 0.5, 200).tolist() == [-100, -50]
    np.testing.assert_array_equal(module.quantize(2.5, 1), np.array(2, np.int8), strict=True)
    assert module.quantize(np.empty((3, 0), "f4"), 1).shape == (3, 0)
    assert module.min_max(np.empty((0, 1, 2, 3), "f4")).shape == (0, 2)
    assert module.scale_factor_symm8([1, -254]) == 2


@both
def test_acl_type_names_and_single_parameters(module):
    assert module.quantize(X, [0.5], [1], "QASYMM16", axis=7).dtype == np.uint16
    assert module.dequantize(CODES, 1, dtype="F16").dtype == np.float16


@both
def test_scales_may_be_powers_of_two_in_e8m0(module):
    scales = np.array([0.25, 8], ml_dtypes.float8_e8m0fnu)
    q = module.quantize([1, 1, -24], scales, 0, "float4_e2m1fn", axis=0, block_size=2)
    assert q.tolist() == [4, 4, -3]


@both
@pytest.mark.parametrize(
    ("layer", "arguments", "keywords", "message"),
    [
        ("quantize", (X, 0), {}, "scale is 0: it must be finite and above zero"),
        ("quantize", (X, "1"), {}, "scale is '1'"),
        ("quantize", (X, True), {}, "scale is True"),
        ("quantize", (X, 1j), {}, "scale is 1j"),
        ("quantize", (X, 1, 128), {}, "zero_point is 128: .* -128 to 127"),
        ("quantize", (X, [1, 2]), {"axis": 1}, "scale has shape .* axis 1"),
        ("quantize", (X, 1, 0, "int7"), {}, "unknown type 'int7'"),
        ("quantize", (X, 1), {"rounding": "up"}, "rounding is 'up'"),
        ("quantize", (CODES, 1), {}, "x has type int8"),
        ("quantize", ([[1], [2, 3]], 1), {}, "x is not an array"),
        ("dequantize", ([2**31], 1), {}, "q spans"),
        ("requantize", (CODES, -1, 0, 1), {}, "src_scale is -1"),
        ("requantize", (X, 1, 0, 1), {}, "q has type float32"),
        ("min_max", (X,), {}, "rank must be 3"),
        ("range_dequantize", ([[[1]]], [1, 2, 3]), {}, "pairs is"),
        ("quantize_symm8", (np.empty((2, 0)),), {}, "at least one element"),
    ],
)
def test_bad_arguments(module, layer, arguments, keywords, message):
    with pytest.raises(ValueError, match=message):
        getattr(module, layer)(*arguments, **keywords)


def test_device_arrays_stay_on_the_device_at_any_offset(context):
    x = np.linspace(-3, 5, 1003, dtype=np.float32)
    q, scale = impl.quantize_symm8(cla.to_device(context.queue, x)[3:])
    assert isinstance(q, cla.Array)
    np.testing.assert_array_equal(q.get(), reference.quantize_symm8(x[3:])[0])
    assert scale.get() == np.float32(5) / 127
    with pytest.raises(ValueError, match="contiguous"):
        impl.quantize(cla.to_device(context.queue, x)[::2], 1)


def test_unknown_device_lists_the_devices():
    with pytest.raises(ValueError, match=r"no device matches 'nonesuch'. The devices are:\n  0: "):
        impl.quantize(X, 1, device="nonesuch")


@pytest.mark.parametrize("module", [reference, impl])
def test_a_tensor_that_numpy_cannot_take_is_a_value_error(module):
    torch = pytest.importorskip("torch")
    for tensor in (torch.ones(1, dtype=torch.bfloat16), torch.nn.Parameter(torch.ones(1))):
        for arguments in ((tensor, 1), ([1.0], tensor)):
            with pytest.raises(ValueError, match=r"^(x|scale) is"):
                module.quantize(*arguments)
