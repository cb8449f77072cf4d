"""Through the agent, a device gives the verdicts that it gives here."""

import shutil

import msgspec
import numpy as np
import pytest
from helpers import TIES, command, example_manifest, records, stored_run

from suite.adapters.interface import checksums_of
from suite.adapters.layout import layout_of
from suite.adapters.opencl import OpenCLCase, Plan
from suite.adapters.spec import STOCK_FOLDER
from suite.adapters.tuned import Tuned
from suite.backend.launch import Image, Launch, Tensor
from suite.backend.remote import RemoteContext
from suite.datasets.families import case_of
from suite.devices.survey import survey_agent
from suite.harness.sample import sample_of
from suite.harness.timing import measure
from suite.tensor.info import info_of

SMALL = "quantize-float32-int8-{}-s0.25-z3-ties"
LARGE = "quantize-float32-int8-2097157-s0.012345678-z3-random"
START = "int i = get_global_id(0) * 4;"


def both(context, remote, implementation, *ids):
    cases = [case_of(name) for name in ids]
    here, there = (list(records(backend, implementation, cases)) for backend in (context, remote))
    assert there == here
    return here


def test_the_device_is_described_as_it_is_here_but_for_the_hosts_cpu(agent, device):
    (found,) = (
        listed for listed in survey_agent(agent).devices if listed.info.title == device.info.title
    )
    sizes = {name: getattr(found.info, name) for name in ("memory_bytes", "max_buffer_bytes")}
    assert found.info == msgspec.structs.replace(device.info, cpu_lacks=(), cpu_vnni=(), **sizes)
    assert 0 < found.info.memory_bytes <= device.info.memory_bytes


@pytest.mark.slow
@pytest.mark.parametrize(
    ("implementation", "ids"),
    [
        ("tuned", [TIES, LARGE, SMALL.format(0), "min_max-float32-1x1x2097157-planted"]),
        ("stock", [TIES, "quantize_symm8-float32-521x4099-planted"]),
        (
            "stock",
            [f"matmul_gguf-{format}-float32-2x256-n24-order_free" for format in ("q4_0", "q8_0")],
        ),
    ],
)
def test_right_kernels_pass(context, remote, implementation, ids):
    found = both(context, remote, implementation, *ids)
    assert {record.verdict for record in found} <= {"exact", "permitted"}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (("(rint(", "(round("), "ties away from zero"),
        (("i < n; i++", "0; i++"), "never written"),
        ((START, START + " if (!i) q[n] = q[-1] = 0;"), "wrote past the end"),
        ((START, START + " if (i + 8 > n) ((global float *)x)[0] = 9;"), "changed its input"),
    ],
)
def test_planted_faults_fail_alike(context, remote, tmp_path, edit, cause):
    small, _ = both(context, remote, example_manifest(tmp_path, edit), TIES, LARGE)
    assert cause in " ".join(small.causes)


def test_a_2d_image_is_written_and_read(remote):
    source = """kernel void twice(read_only image2d_t x, write_only image2d_t y) {
      int2 at = (int2)(get_global_id(0), get_global_id(1));
      write_imagef(y, at, 2 * read_imagef(x, at));
    }"""
    x = np.arange(7 * 3 * 4, dtype=np.float32)
    images = tuple(Image(Tensor(name), "RGBA", "FLOAT", 7, 3) for name in "xy")
    launch = Launch(source, (), "twice", images, (7, 3), None)
    assert not remote.misfit(launch)
    case = OpenCLCase(remote, Plan([launch], dict.fromkeys("xy", layout_of(info_of(x)))))
    case.load({"x": x}, {"y": -x})
    case.evict_cache(1 << 20)
    assert len(case.timed_run().launches_s) == 1
    observed = case.read()
    assert (observed.outputs["y"].tolist(), observed.faults) == ((2 * x).tolist(), [])


@pytest.mark.slow
def test_a_gpus_cold_samples_take_one_round_trip(agent, device, monkeypatch, counting_link):
    monkeypatch.setattr("suite.backend.remote.Link", counting_link)
    gpu = RemoteContext(agent, msgspec.structs.replace(device.info, kind="gpu"))
    sample = sample_of(case_of(TIES), 0)
    prepared = Tuned(gpu).prepare(sample.problem(for_timing=True))
    prepared.load(sample.call.inputs, sample.poison())
    for _ in range(2):  # the first also builds the eviction and the head start
        before = gpu._agent.link.round_trips
        timing = measure(prepared, 1, pace_s=1e-3, evicted_bytes=1 << 20)
    assert (gpu._agent.link.round_trips - before, len(timing.samples_s)) == (1, 24)
    assert prepared.outputs_match(checksums_of(sample.expected))
    assert not prepared.outputs_match(checksums_of(sample.poison()))


def test_padding_is_guarded(context, remote, tmp_path):
    stock = shutil.copytree(STOCK_FOLDER, tmp_path / "stock")
    source = stock / "symm8.cl"
    source.write_text(source.read_text().replace("i + 4 <= length", "i < length"))
    ids = "quantize_symm8-float32-41x273-ties", "quantize_symm8-float32-521x4099-planted"
    for record in both(context, remote, stock / "quantize_symm8.toml", *ids):
        assert "padding" in " ".join(record.causes)


@pytest.mark.parametrize(
    ("edit", "words"),
    [
        ((START, "int i = nonsense;"), "nonsense"),
        (("void quantize", "void other"), "there are: other"),
        (("int n)", "int n, int more)"), "takes 6 arguments"),
        (("int n)", "long n)"), "argument 4 of quantize is `long n`, and is given a value"),
        (("float scale", "int scale"), "argument 2 of quantize is `int scale`"),
        (('"x" }', '"x", image = "float" }'), "argument 0 of quantize is `global float* x`"),
    ],
)
def test_the_drivers_errors_are_named(remote, tmp_path, edit, words):
    (record,) = records(remote, example_manifest(tmp_path, edit), [case_of(TIES)])
    assert (record.verdict, words in record.detail) == ("fail", True), record.detail


def run(agent, out, *options):
    return command("suite", "run", f"--agent={agent}", f"--out={out}", *options)


@pytest.mark.slow
def test_a_crash_and_a_hang_cost_one_case_each(agent, tmp_path):
    faults = " if (n == 5) q[1L << 40] = 1; while (n == 6) ((volatile global char *)q)[0]++;"
    manifest = example_manifest(tmp_path, (START, START + faults))
    cases = [f"--case={SMALL.format(n)}" for n in (4, 5, 7, 6, 8)]
    options = f"--impl={manifest}", "--only=validation", "--case-timeout=8"
    assert run(agent, tmp_path / "out", *options, *cases).returncode == 1
    found = {record.case: record for record in stored_run(tmp_path / "out").stage("validation")}
    verdicts = [found[SMALL.format(n)].verdict for n in range(4, 9)]
    assert verdicts == ["exact", "crash", "timeout", "exact", "exact"]
    assert "--agent" in found[SMALL.format(5)].replay


@pytest.mark.slow
def test_a_pulled_cable_leaves_a_run_that_can_be_finished(agent, tmp_path):
    cases = [f"--case={SMALL.format(n)}" for n in range(3001, 3009)]
    options = f"--impl={example_manifest(tmp_path)}", "--only=validation", *cases
    cut = run(f"dd bs=1 count=100000 2>/dev/null | {agent}", tmp_path / "out", *options)
    assert (cut.returncode, "the link broke" in cut.stdout) == (3, True), cut.stdout
    unfinished = stored_run(tmp_path / "out")
    assert unfinished.missing
    assert {record.verdict for record in unfinished.stage("validation")} == {"exact"}
    assert run(agent, tmp_path / "out", *options, "--resume").returncode == 0
    assert [record.verdict for record in stored_run(tmp_path / "out").stage("validation")] == [
        "exact"
    ] * 8


@pytest.mark.slow
def test_the_benchmark_is_timed_on_the_device_and_copies_throughout(remote, agent, tmp_path):
    cases = [f"--case={SMALL.format(n)}" for n in range(4096, 4104)]
    options = f"--impl={example_manifest(tmp_path)}", "--only=benchmark", "--rounds=1", *cases
    done = run(agent, tmp_path / "out", *options)
    assert done.returncode == 0, done.stdout
    timed = stored_run(tmp_path / "out").stage("benchmark")
    assert {(record.verdict, record.timing.clock) for record in timed} == {("exact", "device")}
    moments = [record.at_s for record in timed if record.key.layer == "copy"]
    assert moments == sorted(moments)
    assert moments[0] > 0
    layers = "".join(record.key.layer[0] for record in timed)
    assert layers.count("qc") == 3, layers
