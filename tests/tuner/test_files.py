"""Tuning files and the table of defaults."""

import json
import re
from pathlib import Path

import msgspec
import numpy as np
import pytest
from helpers import SECOND_RELEASE, command, stored_run
from programs import designs, launches_of

from suite import impl, reference
from suite.adapters.interface import outline_of
from suite.adapters.tunings import class_of
from suite.errors import InputError
from suite.impl.catalog import DESIGNS, TUNED_LAYERS, layer_digest
from suite.impl.settings import legal_settings, require_legal, tuned_entries
from suite.impl.tuning import WORK_SHAPES, target_for
from suite.impl.tuning.defaults import table
from suite.impl.tuning.entries import Entry, WorkClass
from suite.impl.tuning.file import blank_tuning
from suite.runs.compare import differences
from suite.runs.device import DeviceInfo
from suite.tensor import TensorInfo

CASE = "quantize-float32-int8-4099-s0.25-z3-ties"
SETTINGS = {"shape": "gpu", "map.group": 32}


def written(path, context, encoding="utf-8", entry=None, **changes):
    blank = msgspec.to_builtins(blank_tuning(context.info, "tuned"))
    entry = {"layer": "quantize", "size": "tiny", "settings": SETTINGS, **(entry or {})}
    path.write_text(json.dumps(blank | {"entries": [entry]} | changes), encoding)
    return path


def launches(context, count):
    operator = impl.Quantize()
    codes = TensorInfo((count,), "int8", 0.25, 3)
    operator.configure(context, TensorInfo((count,), "float32"), codes)
    return [(launch.options, launch.local_size) for launch in operator.launches]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_context_heeds_an_entry_for_its_class_alone(tmp_path, context, encoding):
    tuned = impl.Context(context.device, tuning=written(tmp_path / "t.json", context, encoding))
    assert launches(tuned, 4099)[0][1] == (32,) != launches(context, 4099)[0][1]
    assert launches(tuned, 1 << 15) == launches(context, 1 << 15)
    x = np.linspace(-40, 40, 4099, dtype=np.float32)
    got = impl.quantize(x, 0.25, 3, "int8", device=tuned)
    np.testing.assert_array_equal(got, reference.quantize(x, 0.25, 3, "int8"))


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"device": "Mali"}, "for another device .* is for Mali"),
        ({"driver": "Other 9"}, "for another driver"),
        ({"implementation": "my.toml"}, "tunes my.toml"),
        ({"format": 2}, "format"),
        ({"entrys": []}, "unknown field `entrys`"),
        ({"entry": {"layer": "quantise"}}, "'quantise' is none of"),
        ({"entry": {"size": "huge"}}, r"'huge' - at `entries\[0\].size"),
        ({"entry": {"rows": "one"}}, "quantize, one row, tiny"),
        ({"entry": {"variant": "depthwise"}}, "quantize, depthwise, tiny"),
        ({"entry": {"settings": {"map.grupe": 1}}}, "'map.grupe' is no setting"),
        ({"entry": {"settings": {"map.group": 32, "shape": "tpu"}}}, 'shape is "tpu"'),
        ({"entry": {"settings": SETTINGS | {"map.group": 48}}}, "is 48: with the shape gpu .* 32"),
        ({"entry": {"settings": SETTINGS | {"map.vectors": True}}}, "map.vectors is true"),
    ],
)
def test_a_file_that_does_not_fit_is_refused(tmp_path, context, changes, words):
    with pytest.raises(InputError, match=words):
        impl.Context(context.device, tuning=written(tmp_path / "t.json", context, **changes))


def test_a_file_that_the_second_release_wrote_keeps_every_setting():
    file, device = SECOND_RELEASE / "tuning.json", stored_run(SECOND_RELEASE / "run").setup.device
    entries, notes = tuned_entries(file, device)
    stored = json.loads(file.read_text())["entries"]
    assert ([entry.settings for entry in entries], notes) == ([e["settings"] for e in stored], [])
    x, weights = TensorInfo((512, 1024), "int8"), TensorInfo((8, 1024), "int8")
    design = DESIGNS["quantized_fully_connected"](
        x, weights, src_scale=1, src_zero_point=0, weight_scale=1, scale=1
    )
    (launch,) = design.plan(target_for(device, (), entries).for_work(design.work))
    assert {"-DTILE_M=6", "-DVECTORS=1"} <= set(launch.options)


def test_a_file_of_an_earlier_release_is_used(tmp_path, context):
    file = written(tmp_path / "t.json", context, kernels="2360f9fd66411f34")
    assert launches(impl.Context(context.device, tuning=file), 4099)[0][1] == (32,)


@pytest.mark.parametrize(
    ("entry", "words", "applies"),
    [
        ({"settings": SETTINGS | {"map.gone": 1}}, "'map.gone' is no setting", True),
        ({"settings": SETTINGS | {"map.vectors": 3}}, "map.vectors is 3", True),
        ({"settings": SETTINGS | {"shape": "tpu"}}, 'shape is "tpu"', False),
        ({"layer": "gone"}, "'gone' is none of", False),
    ],
)
def test_what_is_no_longer_legal_is_named_and_left_out(tmp_path, context, entry, words, applies):
    released = written(tmp_path / "a.json", context, entry=entry, kernels="2360f9fd66411f34")
    edited = written(tmp_path / "b.json", context, entry=entry | {"digest": "0" * 16})
    for file in (released, edited):
        with pytest.warns(UserWarning, match=f"left out: .*{words}"):
            tuned = impl.Context(context.device, tuning=file)
        assert (launches(tuned, 4099)[0][1] == (32,)) == applies
    current = written(
        tmp_path / "c.json", context, entry=entry | {"digest": layer_digest("quantize")}
    )
    if "layer" not in entry:
        with pytest.raises(InputError, match=words):
            impl.Context(context.device, tuning=current)


@pytest.mark.slow
def test_a_layers_digest_covers_every_file_of_its_kernels(context):
    root = Path(impl.__file__).parent
    names = {
        name: {
            file.name
            for folder in (*layer.folders, "skeletons/common")
            for file in (root / folder).rglob("*")
        }
        for name, layer in TUNED_LAYERS.items()
    }
    sources = {
        (design.layer, launch.source)
        for _, design in designs()
        for launch in launches_of(design, context.target)
    }
    for layer, source in sources:
        assert set(re.findall(r'#line \d+ "(.*)"', source)) <= names[layer], layer
    assert "gguf.cl" not in names["quantize"]


@pytest.mark.parametrize(
    "text",
    [b"", b'{"device": "a"', b"[]", b"\xff\x00\x80", b"[" * 99_999, b'{"a": 1, "a": 2}'],
    ids=range(6),
)
def test_a_damaged_file_is_refused(tmp_path, context, text):
    (tmp_path / "t.json").write_bytes(text)
    with pytest.raises(InputError, match=r"t\.json is damaged"):
        impl.Context(context.device, tuning=tmp_path / "t.json")


def test_later_entries_override_and_settings_stay_with_their_shape(context):
    entries = [
        Entry(settings={"shape": "gpu", "map.group": 64, "map.vectors": 8}),
        Entry(layer="min_max", settings={"shape": "cpu"}),
        Entry(size="large", settings={"shape": "gpu", "map.group": 32}),
    ]
    target = target_for(
        msgspec.structs.replace(context.info, platform="", vendor="", name=""), (), entries
    )
    assert target.for_work(WorkClass("min_max", "small")).settings == {"shape": "cpu"}
    large = target.for_work(WorkClass("min_max", "large"))
    assert large.settings == {"shape": "gpu", "map.group": 32, "map.vectors": 8}
    assert (
        target_for(context.info, ["cpu-shape"], entries).for_work(WorkClass("", "large")).cpu_shape
    )


def test_the_table_of_defaults_is_legal():
    for devices in table():
        assert devices.facts.keys() <= set(DeviceInfo.__struct_fields__)
        for entry in devices.entries:
            legal = {"shape": WORK_SHAPES, **legal_settings(entry.settings["shape"])}
            require_legal("defaults.toml", entry, DESIGNS, legal)


@pytest.mark.slow
def test_an_operator_and_the_tuner_agree_on_each_class():
    assert all(design.work == class_of(outline_of(case)) for case, design in designs())
    found = {design.work for _, design in designs()}
    assert {work.kernel for work in found} == {"", "int8", "float", "dense", "depthwise"}
    assert {work.rows for work in found} == {"", "one", "few", "many"}


@pytest.mark.slow
def test_a_run_uses_and_records_the_file_for_its_device(tmp_path, context):
    outdated = {"settings": SETTINGS | {"map.gone": 1}}
    own = written(tmp_path / "own.json", context, entry=outdated, kernels="2360f9fd66411f34")
    other = written(tmp_path / "other.json", context, device="Mali")

    def run(out, *more):
        words = "suite/benchmark", "--impl=tuned", f"--case={CASE}", "--rounds=1", "--tier=smoke"
        return command("pytest", *words, f"--out={tmp_path / out}", *more)

    done = run("tuned", f"--tuning={other}", f"--tuning={own}")
    assert (done.returncode, "'map.gone'" in done.stdout) == (0, True), done.stdout
    assert run("plain").returncode == 0
    tuned, plain = stored_run(tmp_path / "tuned"), stored_run(tmp_path / "plain")
    (record,) = (record for record in tuned.records.values() if record.case == CASE)
    assert record.timing.kernels[0].local_size == (32,)
    assert {"tuning", "kernels of tuned"} <= {
        difference.what for difference in differences(plain, tuned)
    }
    assert "differs in" in run("tuned", "--resume").stdout


@pytest.mark.slow
@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["run", "--impl=stock", "--tuning=own.json"], "which no --impl names"),
        (["run", "--tuning=none.json"], "none.json: No such file"),
        (["run", "--tuning=own.json", "--tuning=same.json"], "give one of them"),
        (["tune", "--out=own.json"], "own.json exists"),
        (["tune", "--out=own.json", "--tuning=own.json", f"--case={CASE}"], "written by hand"),
        (["tune", "--out=new.json", "--minutes=nan"], "must be above 0"),
        (["tune", "--out=new.json", "--impl=numpy"], "only tuned and manifests"),
        (["tune", "--out=new.json", "--case=none*"], "no case matches"),
    ],
)
def test_a_wrong_call_is_refused(tmp_path, context, words, message):
    for name in ("own.json", "same.json"):
        written(tmp_path / name, context)
    done = command("suite", *words, cwd=tmp_path)
    assert (done.returncode, message in done.stdout) == (2, True), done.stdout
    assert {file.name for file in tmp_path.iterdir()} == {"own.json", "same.json"}


@pytest.mark.slow
def test_an_export_is_planned_with_the_tuning(tmp_path, context):
    tuning = f"--tuning={written(tmp_path / 't.json', context)}"
    command("suite", "export", "--impl=tuned", f"--case={CASE}", tuning, f"--out={tmp_path / 'e'}")
    assert re.search(r"^launch 1 \d+ 32$", (tmp_path / "e/cases.txt").read_text(), re.MULTILINE)
