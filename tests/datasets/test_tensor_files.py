import json
import pickle
import re
import struct
import zipfile

import gguf
import ml_dtypes
import numpy as np
import pytest
from helpers import records
from made_models import gguf_model
from rich.console import Console
from safetensors.numpy import save_file

from suite import reference
from suite.datasets.selection import Selection
from suite.datasets.shapes import parse_shape
from suite.reference.gguf.operands import FORMATS
from suite.report.summary import round_trips

X = np.linspace(-1, 3, 24).reshape(2, 3, 4)


@pytest.mark.slow
def test_every_usable_type_is_exact_and_the_rest_is_noted(context, tmp_path):
    types = ("float64", "float32", "float16", ml_dtypes.bfloat16, "uint8", "int16", "int64")
    tensors = {np.dtype(dtype).name: (X + 1).astype(dtype) for dtype in types}
    odd = {"scalar": np.array(2, "f4"), "wild": np.array([np.nan, np.inf, 3e38, -3e38], "f4")}
    save_file(
        {**tensors, **odd, "a b": np.zeros(3, "f4"), "a/b": np.ones(3, "f4")},
        tmp_path / "m.safetensors",
    )
    selection = Selection(tensor_files=(tmp_path / "m.safetensors",))
    assert selection.check() == ["Skipped 1 tensor of type I64: 'int64'."]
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


def saved_as_gguf(path, tensors, **options):
    return Selection(tensor_files=(gguf_model(path, tensors, **options),))


def test_a_gguf_file(context, tmp_path):
    x = np.random.default_rng(0).normal(size=(3, 64)).astype("f4")
    blocks = np.random.default_rng(0).integers(0, 256, (2, 210), "u1")
    tensors = {
        "floats": (x, None),
        "brain": (x.astype(ml_dtypes.bfloat16).view("u1"), "BF16"),
        "ragged": (x[:, :33].astype("f2"), None),
        "q4_0": (reference.quantize_gguf(x, "q4_0"), "Q4_0"),
        "q6_k": (blocks, "Q6_K"),
        "iq2_xxs": (np.zeros((3, 66), "u1"), "IQ2_XXS"),
    }
    selection = saved_as_gguf(tmp_path / "m.gguf", tensors)
    assert selection.check() == ["Skipped 1 tensor of type IQ2_XXS: 'iq2_xxs'."]
    cases = {case.id: case for case in selection.validation_cases() if case.tensor}
    layers = {n: {case.layer for case in cases.values() if case.tensor.name == n} for n in tensors}
    assert layers["q4_0"] == layers["q6_k"] == {"dequantize_gguf", "matmul_gguf"}
    assert layers["floats"] - layers["ragged"] == {"quantize_gguf", "dequantize_gguf"}
    assert {"dynamic_quantize", "hybrid_fully_connected"} < layers["ragged"]
    stored = cases["dequantize_gguf-uint8-q6_k-2x256-stored-m.q6_k"].call().inputs["data"]
    np.testing.assert_array_equal(stored, blocks, strict=True)
    brain = cases["quantize_gguf-bfloat16-q8_0-3x64-calibrated-m.brain"].call().inputs["x"]
    np.testing.assert_array_equal(brain, x.astype(ml_dtypes.bfloat16), strict=True)
    (path := tmp_path / "right.py").write_text("from suite.reference import *")
    found = {record.case: record for record in records(context, path, cases.values())}
    assert {record.verdict for record in found.values()} == {"exact"}
    for case, steps in {
        "quantize_gguf-float32-q8_0-3x64": 127,
        "quantize-float32-int4-3x64-axis-1-block32": 7,
        "dynamic_quantize-float32-3x64": 127,
    }.items():
        error = found[f"{case}-calibrated-m.floats"].round_trip.max_error
        assert 0.2 < error / (abs(x).max() / steps) < 0.6


def test_each_format_has_its_own_printed_error(context, tmp_path):
    np.save(tmp_path / "w.npy", np.random.default_rng(0).normal(size=(64, 64)))
    (path := tmp_path / "right.py").write_text("from suite.reference import *")
    cases = Selection(tensor_files=(tmp_path / "w.npy",)).validation_cases()
    console = Console(width=200, record=True)
    console.print(*round_trips(records(context, path, cases)))
    lines = [re.split(r"\s{2,}", line.strip())[1:] for line in console.export_text().splitlines()]
    decibels = {
        way: int(re.search(r"(\d+) dB", cell)[1])
        for ways, cells in zip(lines[1::2], lines[2::2], strict=True)
        for way, cell in zip(ways, cells, strict=True)
    }
    # Uniform noise of a step's width, for normal values with the peaks of so many samples.
    assert decibels == pytest.approx(
        {
            "quantize int8": 41,
            "quantize int8, per axis": 44,
            "quantize int4, blocks of 32": 20,
            "quantize float8_e4m3fn": 32,
            "dynamic_quantize": 41,
            "quantize_gguf q8_0": 45,
            "quantize_gguf q4_0": 21,
            "quantize_gguf mxfp4": 19,
            "range_quantize": 40,
            "quantize_symm8": 44,
        },
        abs=2,
    )


def test_a_big_endian_gguf_file(tmp_path):
    tensors = {"floats": (X.astype("f4"), None), "blocks": (np.zeros(34, "u1"), "Q8_0")}
    selection = saved_as_gguf(tmp_path / "m.gguf", tensors, endianess=gguf.GGUFEndian.BIG)
    assert selection.check() == ["Skipped 1 tensor of type q8_0, big-endian: 'blocks'."]
    x = selection.validation_cases()[0].call().inputs["x"]
    np.testing.assert_array_equal(x, X.astype("f4"), strict=True)


def gguf_start(tensors, keys, version=3):
    return b"GGUF" + struct.pack("<IQQ", version, tensors, keys)


def gguf_array(item_type, length):
    return struct.pack("<QcIIQ", 1, b"k", 9, item_type, length)


def gguf_tensor(stored_type, length):
    return struct.pack("<QcIQIQ", 1, b"t", 1, length, stored_type, 0)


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
        ("x.gguf", None, "cannot read .*No such file"),
        ("x.gguf", b"", "truncated, or no GGUF file"),
        ("x.gguf", gguf_start(0, 0, version=1), "version 1"),
        ("x.gguf", gguf_start(1, 1), "header is truncated"),
        ("x.gguf", gguf_start(1 << 60, 0), "tensors: the limit is 10,000"),
        ("x.gguf", gguf_start(0, 1 << 60), "keys: the limit is 10,000"),
        ("x.gguf", gguf_start(0, 1) + gguf_array(0, 1 << 60), "header is truncated"),
        ("x.gguf", gguf_start(0, 1) + gguf_array(8, 1 << 60), "strings: the limit"),
        ("x.gguf", gguf_start(0, 1) + gguf_array(9, 1), "nested arrays"),
        ("x.gguf", gguf_start(0, 2) + gguf_array(0, 0) * 2, "metadata are damaged"),
        ("x.gguf", gguf_start(1, 0) + gguf_tensor(0, 100), "truncated: 0 of 400 bytes"),
        ("x.gguf", gguf_start(1, 0) + gguf_tensor(0, 1 << 40), "the limit for a tensor is 4 GiB"),
        ("x.gguf", gguf_start(1, 0) + gguf_tensor(2, 33), "Q4_0 needs rows of 32"),
        ("x.gguf", gguf_start(2, 0) + gguf_tensor(0, 0) * 2, "'t' twice"),
        ("x.gguf", gguf_start(1, 0) + gguf_tensor(999, 1), "1 tensor of type number 999: 't'"),
        ("x.npz", b"PK\x03\x04", "truncated"),
        ("x.safetensors", struct.pack("<Q", 1 << 60), "truncated, or no safetensors file"),
    ],
)
def test_bad_files(tmp_path, name, contents, message):
    if contents is not None:
        (tmp_path / name).write_bytes(contents)
    with pytest.raises(ValueError, match=message):
        Selection(tensor_files=(tmp_path / name,)).check()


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
            Selection(tensor_files=(tmp_path / f"{name}.npz",)).check()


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
    notes = Selection(tensor_files=(tmp_path / "x.npz",)).check()
    assert notes == ["Skipped 1 tensor of over 32 axes: 'deep'."]


def labels(*paths):
    selection = Selection(tensor_files=paths)
    selection.check()
    return sorted({case.tensor.label for case in selection.validation_cases()})


def sharded(folder, **shards):
    folder.mkdir(exist_ok=True)
    index = folder / "model.safetensors.index.json"
    index.write_text(json.dumps({"metadata": {}, "weight_map": shards}))
    return index


def test_shards_by_folder_by_index_or_one_by_one(tmp_path):
    index = sharded(tmp_path, a="s1.safetensors", b="s2.safetensors", c="s2.safetensors")
    save_file({"a": X}, tmp_path / "s1.safetensors")
    save_file({"b": X, "c": X}, tmp_path / "s2.safetensors")
    shards = sorted(tmp_path.glob("*.safetensors"))
    save_file({"a": X}, tmp_path / "consolidated.safetensors")
    for paths in ([tmp_path], [index], shards, [index, tmp_path / "x/../s1.safetensors"]):
        assert labels(*paths) == ["s1.a", "s2.b", "s2.c"]
    index.unlink()
    (tmp_path / "._s1.safetensors").write_bytes(b"what macOS leaves on a memory stick")
    (tmp_path / "config.json").write_text("{}")
    assert labels(tmp_path) == ["consolidated.a", "s1.a", "s2.b", "s2.c"]


def test_bad_folders_and_indexes(tmp_path):
    save_file({"a": X}, tmp_path / "outside.safetensors")
    (tmp_path / "empty").mkdir()
    (tmp_path / "config.json").write_text('{"layers": 3}')
    for path, message in {
        sharded(tmp_path / "a", a="gone.safetensors").parent: "shard 'gone.safetensors' is missing",
        sharded(tmp_path / "b", a="../outside.safetensors"): "lies outside its folder",
        sharded(tmp_path / "c"): "names no shard",
        tmp_path / "empty": "holds no file that ends in .npy",
        tmp_path / "config.json": "no index of shards",
        tmp_path / "gone.json": "cannot read .*No such file",
    }.items():
        with pytest.raises(ValueError, match=message):
            labels(path)


def test_only_tensors_that_would_share_a_label_get_their_folder_into_it(tmp_path):
    paths = [tmp_path / name / "w.npz" for name in "abc"]
    for number, (path, name) in enumerate(zip(paths, "xxy", strict=True)):
        path.parent.mkdir()
        np.savez(path, **{name: X + number})
    assert labels(paths[0], paths[2]) == ["w.x", "w.y"]
    assert labels(*paths) == ["a.w.npz.x", "b.w.npz.x", "w.y"]
    selection = Selection(tensor_files=tuple(paths), globs=("quantize-*b.w.npz.x",))
    assert list(selection.files) == ["a/w.npz", "b/w.npz", "c/w.npz"]
    x = selection.validation_cases()[0].call().inputs["x"]
    np.testing.assert_array_equal(x, (X + 1).astype("f4"))


def test_float8_tensors_are_dequantized(context, tmp_path):
    codes = np.arange(256, dtype="u1").reshape(8, 32)
    tensors = {name: codes.view(name) for name in ("float8_e4m3fn", "float8_e5m2")}
    save_file({"first": np.zeros(3, "i8"), **tensors}, tmp_path / "m.safetensors")
    cases = Selection(tensor_files=(tmp_path / "m.safetensors",)).validation_cases()
    assert [case.id for case in cases] == [
        f"dequantize-{name}-float32-8x32-calibrated-m.{name}" for name in tensors
    ]
    for case in cases:
        np.testing.assert_array_equal(case.call().inputs["q"].view("u1"), codes)
    assert {record.verdict for record in records(context, "tuned", cases)} == {"exact"}


def test_skipped_tensors_are_summed_up_by_reason(tmp_path):
    for name in "ab":
        counts = {f"{name}{n}": np.zeros(2, "i8") for n in range(40)}
        np.savez(tmp_path / f"{name}.npz", x=X, **counts, **{f"no_{name}": np.zeros(0)})
    assert Selection(tensor_files=(tmp_path,)).check() == [
        "Skipped 80 tensors of type int64: 'a0', 'a1', 'a2' and 77 more.",
        "Skipped 2 tensors without elements: 'no_a', 'no_b'.",
    ]


def test_int32_tensors_are_dequantized(context, tmp_path):
    save_file({"sums": (X * 1e5).astype("i4")}, tmp_path / "m.safetensors")
    cases = Selection(tensor_files=(tmp_path / "m.safetensors",)).validation_cases()
    assert {case.layer for case in cases} == {"dequantize"}
    assert {record.verdict for record in records(context, "tuned", cases)} == {"exact"}


def test_every_block_format_is_dequantized_and_multiplied(tmp_path):
    tensors = {n: (np.zeros((3, format.nbytes), "u1"), n.upper()) for n, format in FORMATS.items()}
    selection = saved_as_gguf(tmp_path / "m.gguf", tensors)
    assert selection.check() == []
    assert {(case.layer, case.format) for case in selection.validation_cases()} == {
        (layer, name) for layer in ("dequantize_gguf", "matmul_gguf") for name in FORMATS
    }
