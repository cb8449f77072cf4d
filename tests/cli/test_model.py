"""--model from end to end."""

import json

import pytest
from helpers import clquant, command, csv_rows, python_file, replayed, stored_run
from made_models import onnx_stack

# It is wrong in the last product alone, and lacks dequantize.
OWN = """
quantize = right.quantize
def quantized_fully_connected(x, weights, *arguments, **options):
    y = right.quantized_fully_connected(x, weights, *arguments, **options)
    return y ^ 4 if len(weights) == 5 else y
"""


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    words = ["suite", "run", "--device=0", "--model", onnx_stack(folder / "my net.onnx")]
    words += [
        python_file(folder, OWN),
        "--rounds=1",
        "--tier=smoke",
        "--name=Board A",
        f"--out={folder / 'out'}",
    ]
    return folder, words, command(*words, "--shape=batch=3")


@pytest.mark.slow
def test_the_summary_the_csv_and_the_page_list_the_nodes(finished):
    folder, _, done = finished
    assert done.returncode == 1, done.stdout
    run = stored_run(folder / "out")
    rows = {row["node"]: row for row in csv_rows(run.folder / "nodes.csv")}
    assert {name: row["verdict"] for name, row in rows.items()} == {
        **dict.fromkeys(("q", "first", "twin"), "exact"),
        **{"last": "fail", "floats": "unsupported", "y": "left out"},
    }
    assert rows["twin"]["median_s"] == rows["first"]["median_s"] != ""
    assert rows["twin"]["case"] not in {record.case for record in run.stage("benchmark")}
    assert "The nodes of my net.onnx on Board A, with x=3x16" in done.stdout
    assert "lacks 2 of 5 nodes" in done.stdout
    assert "Left out, 1 node: no layer covers this operator (1 Softmax)" in done.stdout
    assert 'data-words="twin QLinearMatMul ' in (run.folder / "report.html").read_text()


@pytest.mark.slow
def test_a_failing_node_replays_alone(finished):
    folder, _, _ = finished
    failures = (r for r in stored_run(folder / "out").stage("validation") if r.verdict.fails())
    (record,) = (failure for failure in failures if "-node-" in failure.case)
    (again,) = replayed(record, folder).stage("validation")
    assert (again.case, again.input_digest, again.verdict) == (
        record.case,
        record.input_digest,
        "fail",
    )


@pytest.mark.slow
def test_resuming_needs_the_same_model_and_shape(finished):
    folder, words, _ = finished
    run = stored_run(folder / "out")
    lines = (run.folder / "results.jsonl").read_text().splitlines(keepends=True)
    kept = [line for line in lines if json.loads(line).get("case") != run.setup.nodes[2].case]
    (run.folder / "results.jsonl").write_text("".join(kept))
    resuming = [*words, "--resume", "--only=validation"]
    assert "differs in: the model's nodes" in command(*resuming, "--shape=4x16").stdout
    command(*resuming, "--shape=3x16")
    resumed = stored_run(folder / "out")
    assert (resumed.records.keys(), resumed.setup.nodes) == (run.records.keys(), run.setup.nodes)
    onnx_stack(folder / "my net.onnx", seed=5)
    assert "differs in: file my net.onnx" in command(*resuming, "--shape=3x16").stdout


@pytest.mark.slow
def test_a_node_is_exported(tmp_path):
    path, case = (
        onnx_stack(tmp_path / "m.onnx"),
        "quantized_fully_connected-int8-int8-1x16-n5-float-node-m.3",
    )
    done = command(
        "suite",
        "export",
        "--model",
        path,
        "--case",
        case,
        "--impl=stock",
        "--out",
        tmp_path / "out",
    )
    assert "Exported 1 case " in done.stdout
    assert f"case {case}@stock" in (tmp_path / "out" / "cases.txt").read_text()


@pytest.mark.slow
def test_no_host_sees_the_model(tmp_path):
    result = clquant("run", "--host=popen", "--model", onnx_stack(tmp_path / "m.onnx"))
    assert (result.exit_code, "--model needs this machine's files" in result.output) == (2, True)
