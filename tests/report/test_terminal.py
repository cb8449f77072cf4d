"""The facts in the closing summary and on the page: numbers, names and their order."""

import pytest
from helpers import csv_rows
from made_runs import (
    SMALL,
    arithmetic_peak,
    copied,
    failed,
    judged,
    lines_with,
    made_run,
    page_lines,
    product,
    steady,
    ten_runs,
    terminal_text,
    timed,
)

from suite.report.contents import Contents
from suite.report.page import page_of, write_files
from suite.runs.folder import Node
from suite.runs.record import Key

A, B, C = "alpha-1", "alpha-2", "beta-1"
TIMES = "\N{MULTIPLICATION SIGN}"


def test_one_summary_covers_all_runs_and_ends_with_the_result():
    runs = ten_runs()
    text = terminal_text(runs[3], runs[4], runs[8], passed=False)
    assert lines_with(text, "Intel Xeon", "PoCL 7.1", "PoCL 3.0", 1.33)
    assert lines_with(text, "quantize", 14.1, 0.94, 18.8, 0.94, 0.28, 0.94)
    # The driver's own failure comes first.
    assert [line.split()[-1] for line in lines_with(text, "$ clquant run")] == [
        "driver",
        "onnxruntime",
        "torch",
    ]
    assert lines_with(
        text, "$ clquant run --only validation --case quantize-float32-9 --impl torch"
    )
    lines = text.splitlines()
    assert lines_with(lines[-13], "FAILED", 1, "driver", 2, "implementations")
    assert lines[-1].endswith("report.html")
    assert len(lines) < 61


LACKING = {"missing": [Key("validation", B, "tuned")]}


@pytest.mark.parametrize(
    ("records", "more", "passed", "in_terminal", "state"),
    [
        ([judged(A)], {}, True, ["PASSED", 1], "pass"),
        ([judged(A)], {}, False, ["FAILED"], "pass"),
        ([], {}, False, ["FAILED"], "untested"),
        (
            [judged(A, is_empty=True), copied(1.0)],
            {},
            False,
            ["tuned", "not", "judged"],
            "untested",
        ),
        ([timed(A, "tuned", 1.0)], {}, True, ["PASSED", 1, "benchmark"], "pass"),
        ([judged(A, verdict="crash", stage="benchmark")], {}, False, [1, "crash", "alpha"], "fail"),
        ([failed("builtins-fma", "driver", "x")], {}, True, ["PASSED", "No new"], "fail"),
        ([judged(A)], LACKING, False, ["unfinished", 1, 2], "unfinished"),
        ([judged(A)], {"setup": {"stages": ("benchmark",)}}, True, ["benchmark"], "unfinished"),
        ([judged(A)], {"setup": {"troubles": ("disk full",)}}, True, ["disk full"], "unfinished"),
    ],
)
def test_only_a_finished_run_with_evidence_passes(records, more, passed, in_terminal, state):
    run = made_run(None, records, **more)
    text = terminal_text(run, passed=passed)
    assert lines_with(text, *in_terminal)
    assert bool(lines_with(text, "UNFINISHED")) == (state == "unfinished")
    assert f'<h1 class="{state}">' in page_of(Contents([run]), [])
    if state == "unfinished":
        assert lines_with(page_lines(run), *in_terminal)


def test_with_exact_a_permitted_result_is_listed_as_a_failure():
    run = made_run(None, [failed(A, "own", "inexact division", "permitted")])
    assert lines_with(terminal_text(run), "own", 1, "permitted", "inexact division")
    assert not lines_with(terminal_text(run), "clquant run")
    run.setup.options["validation"]["exact"] = True
    assert lines_with(terminal_text(run, passed=False), "clquant run", A, "own")
    assert lines_with(page_lines(run), "permitted", "--exact", "own", "inexact division")


@pytest.mark.parametrize("layers", [[], ["builtins", "alpha"]])
def test_the_drivers_profile_is_shown_when_it_is_asked_for(layers):
    run = made_run(
        None, [judged(A), judged("builtins-fma-float32", "driver", detail="as specified")]
    )
    run.setup.options["validation"]["layers"] = layers
    assert bool(lines_with(terminal_text(run), "fma", "exact", "as specified")) == bool(layers)


def test_many_cases_make_one_row_on_one_clock():
    records = [copied(0.495)]
    for size in range(1, 100):
        records.append(timed(f"alpha-{size}", "tuned", size / 99, size=size * 10**7, wall=2.0))
        records.append(timed(f"alpha-{size}", "host", 6.0, size=size * 10**7, clock="wall"))
    text = terminal_text(made_run(None, records))
    assert lines_with(text, "alpha", "2.00 s w", 0.49, 0.25, "6.00 s w", "3.00")
    assert len(text.splitlines()) < 15


def test_a_wrong_result_shows_its_time_and_gets_no_ratio_or_rank():
    run = made_run(
        None, [copied(1.0), timed(A, "own", 0.5, verdict="fail"), timed(A, "tuned", 2.0)]
    )
    assert lines_with(terminal_text(run), A, "2.00 s", "0.50", "0.50", "500 ms", "wrong")
    assert lines_with(page_lines(run), "own", "wrong", "wrong", "500 ms")
    assert TIMES not in terminal_text(run) + page_lines(run)


def test_products_count_against_the_peak_that_bounds_them(tmp_path):
    records = [copied(0.1), arithmetic_peak("int8", 100), arithmetic_peak("float32", 10)]
    records += [product(A, "tuned", 0.2, 4e9), product(B, "tuned", 2.0, 4e9 * 4, "float32")]
    records += [timed(C, "tuned", 0.125)]
    write_files(run := made_run(tmp_path, records))
    columns = (
        "gop_per_s",
        "peak_gop_per_s",
        "fraction_of_arithmetic_peak",
        "fraction_of_peak",
        "bound",
    )
    assert [[row[name] for name in columns] for row in csv_rows(tmp_path / "benchmark.csv")] == [
        ["20", "100", "0.2", "0.5", "memory"],
        ["8", "10", "0.8", "0.05", "arithmetic"],
        ["", "", "", "0.8", ""],
    ]
    assert [row["gop_per_s"] for row in csv_rows(tmp_path / "peak.csv")] == ["", "100", "10"]
    assert (tmp_path / "roofline.png").read_bytes().startswith(b"\x89PNG")
    assert lines_with(terminal_text(run), B, "2.00 s", "0.50", "8.00", "0.80", "arithmetic")
    for text in (terminal_text(run), page_lines(run)):
        assert lines_with(text, 2, "0.50", A)  # the lowest share of the copy rate
    assert "float32 peak" in page_lines(run)


def test_a_products_two_rows_are_told_apart():
    rows = lines_with(terminal_text(ten_runs()[3]), "matmul_gguf", "ms")
    assert ["(arithmetic)" in row for row in rows] == [False, True]


def test_a_float16_product_counts_against_the_float32_peak():
    records = [
        copied(0.1),
        arithmetic_peak("float32", 10),
        product(B, "tuned", 2.0, 16e9, "float16"),
    ]
    text = terminal_text(made_run(None, records))
    assert lines_with(text, B, "2.00 s", "0.50", "8.00", "0.80", "arithmetic")
    assert lines_with(text, "copy", "10.0 GB/s", "float32", "10.0 Gop/s")


def test_two_devices_nodes_stand_side_by_side_on_one_clock(tmp_path):
    nodes = (Node("net.onnx", "first", "Conv", A, A),)
    by_wall = timed(A, "ort", 3.0, clock="wall")
    runs = [
        made_run(
            tmp_path / name,
            [timed(A, "tuned", 0.1, wall=seconds), by_wall],
            setup={"nodes": nodes, "name": name},
        )
        for name, seconds in (("slow", 2.0), ("fast", 1.0))
    ]
    text = terminal_text(*runs)
    assert lines_with(text, "net.onnx", "slow", "wall")
    first_sum = lines_with(text, "net.onnx", "s", "wall", 1, 1)[0]
    assert lines_with(first_sum, "fast", "tuned", "1.00 s")
    assert lines_with(page_lines(*runs), "first", "Conv", "2.00 s", "3.00 s", "1.00 s", "3.00 s")


def test_a_models_fastest_device_is_the_one_with_the_least_sum(tmp_path):
    nodes = [Node("net.onnx", f"n{at}", "Conv", A, A) for at in range(3)]
    nodes += [Node("net.onnx", "last", "Cast", C, C), Node("net.onnx", "relu", "Relu")]
    runs = [
        made_run(
            tmp_path / name,
            steady(timed(A, "tuned", often), timed(C, "tuned", once)),
            setup={"nodes": tuple(nodes), "name": name},
        )
        for name, often, once in (("slow", 2.6, 0.2), ("fast", 1.0, 2.0))
    ]
    for text in (terminal_text(*runs), page_lines(*runs)):
        assert lines_with(text, "fast", "slow", "1.60", "4 nodes")
    assert lines_with(page_lines(*runs), "1 more node")


def test_a_failing_node_is_not_hidden_among_its_equals():
    nodes = [Node("net.onnx", f"n{at}", "Conv", f"alpha-n{at}", A) for at in range(3)]
    records = [judged("alpha-n0"), failed("alpha-n1", "tuned", "ties"), judged("alpha-n2")]
    run = made_run(None, [*records, timed(A, "tuned", 1.0)], setup={"nodes": tuple(nodes)})
    text = terminal_text(run, passed=False)
    assert lines_with(text, "n0", 1, "Conv", "exact", "1.00 s", "wrong elsewhere")
    assert lines_with(text, "n1", "Conv", "fail", "1.00 s", "wrong")


def test_without_an_arithmetic_peak_no_product_is_named_as_the_lowest_share():
    records = [
        copied(0.1),
        product(A, "tuned", 9.0, 1e12),
        timed(B, "tuned", 0.2),
        timed(C, "tuned", 0.1),
    ]
    assert lines_with(terminal_text(made_run(None, records)), 2, "0.50", B)


def test_cases_that_peers_run_only_as_chains_stay_out_of_the_headline():
    chain = {"timing": {"is_chain": True}}
    records = [timed(case, "tuned", 1.0) for case in (A, B, C)]
    records += [timed(A, "torch", 2.0), timed(B, "torch", 9.0), timed(B, "ort", 8.0, **chain)]
    records += [timed(C, "torch", 50.0, **chain), timed("beta-0", "torch", 1.0, size=SMALL)]
    run = made_run(None, records)
    for text in (terminal_text(run), page_lines(run)):
        assert lines_with(text, "peer", "4.00", "2 cases")
        assert lines_with(text, "chain", "50.0", "1 case")


def test_a_models_nodes_are_listed_and_summed(tmp_path):
    nodes = [Node("net.onnx", name, "Conv", f"alpha-{name}", A) for name in ("first", "twin")]
    nodes += [Node("net.onnx", "last", "Gemm", "beta-last", C)]
    nodes += [Node("net.onnx", f"relu{at}", "Relu", why_left_out="not quantized") for at in (1, 2)]
    records = [judged(node.case, impl) for node in nodes[:2] for impl in ("tuned", "own")]
    records += [judged("beta-last"), failed("beta-last", "own", "ties")]
    records += [
        timed(A, "tuned", 1.0),
        timed(C, "tuned", 4.0),
        timed(A, "own", 2.0),
        timed(C, "own", 3.0),
    ]
    write_files(run := made_run(tmp_path, records, setup={"nodes": tuple(nodes)}))
    text = terminal_text(run, passed=False)
    rows = [
        ("node", "tuned", "own"),
        ("first", 1, "Conv", "exact", "1.00 s", "exact", "2.00 s"),
        ("last", "Gemm", "exact", "4.00 s", "fail", "3.00 s", "wrong"),
        (3, "6.00 s", "4.00 s"),
        ("own", 1, 3),  # the nodes that its sum lacks
        (2, "not quantized", "2 Relu"),
    ]
    assert lines_with(text.replace("\n", " "), *(fact for row in rows for fact in row))
    assert all(lines_with(text, *row) for row in rows)
    columns = "node", "impl", "verdict", "median_s", "is_summed", "why_left_out"
    assert [[row[name] for name in columns] for row in csv_rows(tmp_path / "nodes.csv")][4:7] == [
        ["last", "tuned", "exact", "4", "True", ""],
        ["last", "own", "fail", "3", "False", ""],
        ["relu1", "", "left out", "", "False", "not quantized"],
    ]
    page = page_lines(run)
    assert lines_with(page, "tuned", "6.00 s", "device", "all", 3)
    assert lines_with(page, "own", "4.00 s", "device", 1, 3)
    assert lines_with(page.replace("\n", " "), 2, "not quantized", "2 Relu", "relu1", "relu2")


@pytest.mark.parametrize(
    ("rates", "facts"),
    [
        ([10, 10, 10, 6, 7, 6], ["40%", "40 s"]),
        ([10, 10, 9.5, 9, 8.5, 8, 7.5, 7, 6.5], ["60 s"]),
        ([10, 10, 6, 6, 6, 10, 10], []),  # it came back
        ([10, 10, 10, 10, 6], []),  # a single slow round
        ([10, 10, 9, 9, 9], []),
        ([2, 4, 1.7], ["4.00 GB/s"]),
    ],
)
def test_a_copy_rate_that_falls_for_good_or_jumps_is_reported(rates, facts):
    records = [copied(1 / rate, round=at, at_s=10.0 * (at + 1)) for at, rate in enumerate(rates)]
    run = made_run(None, records)
    (warnings,) = Contents([run]).timing_warnings.values()
    assert len(warnings) == bool(facts)
    if facts:
        assert lines_with(terminal_text(run), *facts)
        assert lines_with(page_lines(run), *facts)


def test_the_commonest_reasons_for_unsupported_are_given():
    made = [
        judged(f"quantize-{reason}-{at}", "mine", "unsupported", detail=f"it takes no {reason}")
        for count, reason in enumerate(["int2", "int4", "blocks", "float16", "axis"], 1)
        for at in range(count)
    ]
    text = terminal_text(made_run(None, [judged("quantize-0", "mine"), *made]))
    assert lines_with(text, 5, "mine", "axis")
    assert lines_with(text, 3, "mine", "blocks")
    assert lines_with(text, 2, "more reasons")
    assert "int4" not in text
