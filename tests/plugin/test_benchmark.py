"""`pytest suite/benchmark`. These also pin the private names that the plugin leans on."""

import json

import msgspec
import pytest
from helpers import command, csv_rows, stored_run, validation

from suite.datasets.selection import Selection
from suite.report.tables import text_cell

SMALL = "--layer=quantize", "--case=quantize-float32-int8-8x64-s0.012345678-z3-random"


def benchmark(out, *options, **variables):
    words = "pytest", "suite/benchmark", f"--out={out}", *SMALL, "--rounds=2", *options
    return command(*words, **variables)


@pytest.mark.slow
def test_both_stages_share_a_run_folder(tmp_path):
    (tmp_path / "wrong.py").write_text("def quantize(x, s, z, t): return (x * 0).astype(t)")
    assert validation(tmp_path / "out", *SMALL, "--impl=tuned").returncode == 0
    implementations = "--impl=tuned", "--impl=numpy", f"--impl={tmp_path / 'wrong.py'}"
    assert benchmark(tmp_path / "out", *implementations, "--benchmark-json").returncode == 1
    folder = stored_run(tmp_path / "out").folder
    assert {path.name for path in folder.iterdir()} >= {
        *("run.json", "results.jsonl", "validation.csv", "benchmark.csv", "peak.csv"),
        *("benchmark.json", "throughput.png", "share_of_peak.png", "report.html"),
    }
    tuned, numpy, wrong = csv_rows(folder / "benchmark.csv")
    assert (tuned["bytes"], tuned["clock"], numpy["clock"]) == ("2560", "device", "wall")
    assert (tuned["in_cache"], tuned["fraction_of_peak"]) == ("True", "")
    assert float(tuned["gb_per_s"]) == pytest.approx(2560 / float(tuned["median_s"]) / 1e9, 1e-4)
    assert (wrong["verdict"], wrong["median_s"]) == ("fail", "")

    saved = json.loads((folder / "benchmark.json").read_text())
    assert saved["machine_info"]["device"]["name"]
    medians = [each["stats"]["median"] for each in saved["benchmarks"]]
    assert medians == pytest.approx([float(row["median_s"]) for row in (tuned, numpy)], 1e-4)
    compared = command("pytest_benchmark", "compare", folder / "benchmark.json")
    assert (compared.returncode, "@tuned" in compared.stdout) == (0, True)


@pytest.mark.slow
def test_json_at_a_path_and_a_crash_on_the_way(tmp_path):
    (tmp_path / "dies.py").write_text("import os\ndef quantize(*a): os.abort()")
    options = (
        f"--impl={tmp_path / 'dies.py'}",
        "--impl=tuned",
        f"--benchmark-json={tmp_path / 'b.json'}",
    )
    assert benchmark(tmp_path / "out", *options).returncode == 1
    rows = csv_rows(stored_run(tmp_path / "out").folder / "benchmark.csv")
    assert [row["verdict"] for row in rows] == ["crash", "exact"]
    assert len(json.loads((tmp_path / "b.json").read_text())["benchmarks"]) == 1
    run = stored_run(tmp_path / "out")
    assert run.setup.complete
    order = [(key.round, key.impl) for key in run.records]
    assert list(dict.fromkeys(order)) == [
        *((0, "driver"), (0, "dies"), (0, "tuned")),
        *((1, "driver"), (1, "tuned")),
    ]


@pytest.mark.slow
def test_a_resumed_run_judges_afresh_and_retries_no_failure(tmp_path):
    (tmp_path / "own.py").write_text(
        "import os\nfrom suite.reference import quantize as right\n"
        "def quantize(*a): return right(*a) + (os.environ['WRONG'] == str(len(a[0])))"
    )
    options = (
        f"--impl={tmp_path / 'own.py'}",
        SMALL[1].replace("8x64", "9x64"),
        "-n0",
        "-k",
        "not of_copy",
    )
    assert benchmark(tmp_path / "out", *options, WRONG="9").returncode == 1
    results = stored_run(tmp_path / "out").folder / "results.jsonl"
    results.write_bytes(results.read_bytes()[:-1])
    refused = benchmark(tmp_path / "out", *options, "--resume", "--rounds=3")
    assert "differs in: rounds" in refused.stdout
    assert benchmark(tmp_path / "out", *options, "--resume", WRONG="8").returncode == 1
    found = stored_run(tmp_path / "out").stage("benchmark")
    assert [(each.round, each.verdict, bool(each.timing)) for each in found] == [
        (0, "exact", True),
        (0, "fail", False),
        (1, "fail", False),
    ]


@pytest.mark.parametrize(
    ("kind", "gib", "cache_mib", "largest"),
    [
        ("cpu", 16, 32, 26),
        ("cpu", 256, 128, 28),
        ("cpu", 256, 384, 29),
        ("gpu", 80, 4, 28),
        ("gpu", 2, 0, 26),
    ],
)
def test_the_sweep_passes_the_cache_and_fits_the_memory(context, kind, gib, cache_mib, largest):
    sizes = {"memory_bytes": gib << 30, "max_buffer_bytes": gib << 28}
    device = msgspec.structs.replace(
        context.info, kind=kind, reported_cache_bytes=cache_mib << 20, **sizes
    )
    cases = Selection(globs=("requantize-uint8-*",)).benchmark_cases(device)
    counts = [case.shape[0] for case in cases if case.group == "regular"]
    assert (counts[0] < 1 << 13, counts[-1]) == (True, 1 << largest)


@pytest.mark.parametrize("tier", ["quick", "full"])
def test_a_cpu_with_a_huge_cache_gets_neither_a_gpus_cases_nor_a_huge_input(context, tier):
    sizes = {"memory_bytes": 256 << 30, "max_buffer_bytes": 64 << 30}
    cpu, gpu = (
        msgspec.structs.replace(context.info, kind=kind, reported_cache_bytes=300 << 20, **sizes)
        for kind in ("cpu", "gpu")
    )

    def batches(device):
        cases = Selection(tier, ("quantized_conv2d",)).benchmark_cases(device)
        return {case.shape[0] for case in cases}

    assert (batches(cpu), batches(gpu)) == ({1}, {32})
    cases = Selection().benchmark_cases(cpu)
    assert not [case.id for case in cases if "512x4096-n14336" in case.id]
    assert max(info.nbytes for case in cases for info in case.inputs.values()) <= 1 << 30


def test_text_stays_text_in_a_spreadsheet():
    assert [text_cell(each) for each in ("=1+1", "@x", "fine", -1.5)] == [
        "'=1+1",
        "'@x",
        "fine",
        "-1.5",
    ]


@pytest.mark.slow
def test_a_validated_kernel_that_takes_no_benchmark_case_passes(tmp_path):
    (tmp_path / "own.py").write_text(
        "from suite.reference import quantize as right\n"
        "def quantize(x, s, z, t):\n"
        "    if t != 'uint8': raise NotImplementedError\n"
        "    return right(x, s, z, t)"
    )
    options = f"--impl={tmp_path / 'own.py'}", "-n0"
    taken = "--case=quantize-float32-uint8-8x64-s0.25-random"
    assert validation(tmp_path / "out", taken, *options).returncode == 0
    done = benchmark(tmp_path / "out", *options, "-k", "not of_copy")
    assert (done.returncode, "Nothing was timed" in done.stdout) == (0, True)


@pytest.mark.slow
def test_a_run_of_a_peak_alone_says_so(tmp_path):
    options = "--only=benchmark", "--case=arithmetic-float32", "--rounds=1", f"--out={tmp_path}"
    done = command("suite", "run", *options)
    assert "PASSED: Only the peaks were measured." in done.stdout, done.stdout
