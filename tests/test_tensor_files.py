import pickle
import struct
import zipfile

import ml_dtypes
import numpy as np
import pytest
from helpers import records
from safetensors.numpy import save_file

from suite.datasets.selection import Selection
from suite.datasets.shapes import parse_shape

X = np.linspace(-1, 3, 24).reshape(2, 3, 4)


def test_every_usable_type_is_exact_and_the_rest_is_noted(context, tmp_path):
    types = ("float64", "float32", "float16", ml_dtypes.bfloat16, "uint8", "int16", "int64")
    tensors = {np.dtype(each).name: (X + 1).astype(each) for each in types}
    odd = {"scalar": np.array(2, "f4"), "wild": np.array([np.nan, np.inf, 3e38, -3e38], "f4")}
    save_file(
        {**tensors, **odd, "a b": np.zeros(3, "f4"), "a/b": np.ones(3, "f4")},
        tmp_path / "m.safetensors",
    )
    selection = Selection(tensor_files=(tmp_path / "m.safetensors",))
    assert selection.check_files() == ["m.safetensors: skipped 'int64', of type I64"]
    cases = selection.validation_cases()
    assert len({case.tensor.label for case in cases}) == 10
    assert {case.layer for case in cases if case.tensor.name == "int16"} == {
        "dequantize",
        "requantize",
    }
    found = {record.case: record for record in records(context, "tuned", cases)}
    assert {record.verdict for record in found.values()} == {"exact"}
    error = found["quantize-float32-int8-2x3x4-calibrated-m.float32"].round_trip
    assert 0.4 * 4 / 255 < error.max_error <= 0.501 * 4 / 255


@pytest.mark.parametrize("saved", [X.astype(">f4"), np.asfortranarray(X.astype("f4")), X])
def test_files_as_users_save_them(tmp_path, saved):
    np.save(tmp_path / "x.npy", saved)
    np.savez_compressed(tmp_path / "y.npz", saved)
    for name in ("x.npy", "y.npz"):
        case = Selection(tensor_files=(tmp_path / name,)).validation_cases()[0]
        np.testing.assert_array_equal(case.call().inputs["x"], X.astype("f4"), strict=True)


def npy_header(shape):
    text = repr({"descr": "<f4", "fortran_order": False, "shape": shape}).encode()
    return b"\x93NUMPY\x01\x00" + struct.pack("<H", len(text)) + text


@pytest.mark.parametrize(
    ("name", "contents", "message"),
    [
        ("x.npy", None, "cannot read .*No such file"),
        ("x.safetensors", None, "cannot read .*No such file"),
        ("x.pt", b"", "a tensor file ends in"),
        ("x.npy", b"", "truncated"),
        ("x.npy", npy_header((100,)) + bytes(8), "truncated: 8 of 400 bytes"),
        ("x.npy", pickle.dumps([1.0]), "pickle"),
        ("x.npy", npy_header((1 << 40,)), "the limit for a tensor is 4 GiB"),
        ("x.npz", b"PK\x03\x04", "truncated"),
        ("x.safetensors", struct.pack("<Q", 1 << 60), "truncated, or no safetensors file"),
    ],
)
def test_bad_files(tmp_path, name, contents, message):
    if contents is not None:
        (tmp_path / name).write_bytes(contents)
    with pytest.raises(ValueError, match=message):
        Selection(tensor_files=(tmp_path / name,)).check_files()


def test_bad_archives(tmp_path):
    np.savez(tmp_path / "objects.npz", x=np.array([{}], object))
    with zipfile.ZipFile(tmp_path / "bomb.npz", "w") as archive:
        archive.writestr("x.npy", npy_header((1 << 34,)))
    np.savez(tmp_path / "damaged.npz", x=np.ones(9000))
    data = bytearray((tmp_path / "damaged.npz").read_bytes())
    data[60000] ^= 1
    (tmp_path / "damaged.npz").write_bytes(data)
    for name, message in {"objects": "pickled", "bomb": "limit", "damaged": "damaged"}.items():
        with pytest.raises(ValueError, match=f"npz: .*{message}"):
            Selection(tensor_files=(tmp_path / f"{name}.npz",)).check_files()


@pytest.mark.parametrize(
    "text", ["1x3x224", "1X3X224", " 1 x 3 x 224 ", "(1, 3, 224)", "[1,3,224]"]
)
def test_shapes_as_users_type_them(text):
    assert parse_shape(text) == (1, 3, 224)


@pytest.mark.parametrize("text", ["", "3x", "3x-1", "0x4", "2.5", "axb", "999999x999999"])
def test_bad_shapes(text):
    with pytest.raises(ValueError, match="--shape"):
        parse_shape(text)


def test_a_tensor_of_too_many_axes_is_skipped(tmp_path):
    np.savez(tmp_path / "x.npz", deep=np.ones((1,) * 40), flat=X)
    notes = Selection(tensor_files=(tmp_path / "x.npz",)).check_files()
    assert notes == ["x.npz: skipped 'deep', of over 32 axes"]
