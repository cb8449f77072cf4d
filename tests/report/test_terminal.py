"""The closing summary, and the findings that it shares with the page."""

import re

import pytest
from helpers import csv_rows
from made_runs import (
    SMALL,
    arithmetic_peak,
    copied,
    failed,
    judged,
    made_run,
    page_words,
    product,
    steady,
    ten_runs,
    terminal_text,
    timed,
)

from suite.report.page import write_files
from suite.runs.folder import Node
from suite.runs.record import Key

A, B, C = "alpha-1", "alpha-2", "beta-1"
TIMES = "\N{MULTIPLICATION SIGN}"


def lines_of(*runs, passed=True):
    return [" ".join(line.split()) for line in terminal_text(*runs, passed=passed).splitlines()]


def test_one_summary_covers_all_runs_and_ends_with_the_result():
    runs = ten_runs()
    lines = lines_of(runs[3], runs[4], runs[8], passed=False)[6:]  # after the stages' own lines
    assert f"Fastest driver on Intel Xeon: PoCL 7.1. PoCL 3.0 takes 1.33{TIMES} as long." in lines
    assert "quantize 14.1 GB/s (0.94) 18.8 GB/s (0.94) 0.28 GB/s (0.94)" in lines
    assert [line for line in lines if line.startswith("What fails")] == [
        "What fails on Rusticl 22.3: the driver itself",
        "What fails on PoCL 3.0: onnxruntime",
        "What fails on PoCL 3.0: torch",
    ]
    assert "$ clquant run --only validation --case quantize-float32-9 --impl torch" in lines
    assert (lines[-13], lines[-1]) == (
        "FAILED: 1 driver and 2 implementations fail.",
        "Report: report.html",
    )
    assert len(lines) < 55


@pytest.mark.parametrize(
    ("records", "more", "passed", "in_terminal", "on_page"),
    [
        ([judged(A)], {}, True, "PASSED: Nothing fails in 1 result.", "No layer was timed"),
        ([judged(A)], {}, False, "FAILED: No result is wrong", "Nothing fails"),
        ([], {}, False, "FAILED: No case was judged", "No case was judged"),
        (
            [judged(A, is_empty=True), copied(1.0)],
            {},
            False,
            "tuned was not judged",
            "No case was judged",
        ),
        (
            [timed(A, "tuned", 1.0)],
            {},
            True,
            "only the benchmark's cases",
            "only the benchmark's cases",
        ),
        (
            [judged(A, verdict="crash", stage="benchmark")],
            {},
            False,
            "1 case (crash): no diagnosis",
            "tuned fails",
        ),
        (
            [failed("builtins-fma", "driver", "x")],
            {},
            True,
            "PASSED: No new failure",
            "The driver, Platform 1.0, fails",
        ),
        (
            [judged(A)],
            {"missing": [Key("validation", B, "tuned")]},
            False,
            "UNFINISHED",
            "lacks 1 of 2 planned results",
        ),
        (
            [judged(A)],
            {"setup": {"stages": ("benchmark",)}},
            True,
            "UNFINISHED",
            "Unfinished, so no pass",
        ),
        (
            [judged(A)],
            {"setup": {"troubles": ("the disk is full",)}},
            True,
            "UNFINISHED",
            "unfinished : the disk is full",
        ),
    ],
)
def test_only_a_finished_run_with_evidence_passes(records, more, passed, in_terminal, on_page):
    run = made_run(None, records, **more)
    assert in_terminal in " ".join(lines_of(run, passed=passed))
    assert on_page in page_words(run)


def test_with_exact_a_permitted_result_is_listed_as_a_failure():
    run = made_run(None, [failed(A, "own", "inexact division", "permitted")])
    assert "own passes 1 case (1 permitted, such as for inexact division)" in terminal_text(run)
    run.setup.options["validation"]["exact"] = True
    assert "$ clquant run --only validation --case alpha-1 --impl own" in lines_of(
        run, passed=False
    )
    assert "only permitted, with --exact" in page_words(run)


@pytest.mark.parametrize("layers", [[], ["builtins", "alpha"]])
def test_the_drivers_profile_is_shown_when_it_is_asked_for(layers):
    run = made_run(
        None, [judged(A), judged("builtins-fma-float32", "driver", detail="as specified")]
    )
    run.setup.options["validation"]["layers"] = layers
    assert ("fma exact as specified" in lines_of(run)) == bool(layers)


def test_many_cases_make_one_row_on_one_clock():
    records = [copied(0.495)]
    for size in range(1, 100):
        records.append(timed(f"alpha-{size}", "tuned", size / 99, size=size * 10**7, wall=2.0))
        records.append(timed(f"alpha-{size}", "host", 6.0, size=size * 10**7, clock="wall"))
    lines = lines_of(made_run(None, records))
    assert f"alpha 2.00 s w 0.49 0.25 6.00 s w 3.00{TIMES}" in lines
    assert len(lines) < 15


def test_a_wrong_result_shows_its_time_and_gets_no_ratio_or_rank():
    run = made_run(
        None, [copied(1.0), timed(A, "own", 0.5, verdict="fail"), timed(A, "tuned", 2.0)]
    )
    assert "alpha-1 2.00 s 0.50 0.50 500 ms (wrong)" in lines_of(run, passed=False)
    assert "own wrong result wrong result 500 ms" in page_words(run)
    assert TIMES not in terminal_text(run) + page_words(run)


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
    assert "alpha-2 2.00 s 0.50 8.00 0.80 arithmetic" in lines_of(run)
    for text in (terminal_text(run), page_words(run)):
        assert "Lowest share of the copy rate in 2 large cases: 0.50, alpha-1" in text
    assert "float32 peak" in page_words(run)


def test_a_products_two_rows_are_told_apart():
    rows = [line for line in lines_of(ten_runs()[3]) if line.startswith("matmul_gguf ")]
    assert ["(arithmetic)" in row for row in rows] == [False, True]


def test_a_float16_product_counts_against_the_float32_peak():
    records = [
        copied(0.1),
        arithmetic_peak("float32", 10),
        product(B, "tuned", 2.0, 16e9, "float16"),
    ]
    lines = lines_of(made_run(None, records))
    assert "alpha-2 2.00 s 0.50 8.00 0.80 arithmetic" in lines
    assert "Peaks: copy 10.0 GB/s, float32 10.0 Gop/s." in lines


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
    lines = lines_of(*runs)
    assert "The nodes of net.onnx on slow, by the wall clock" in lines
    at = lines.index("model run implementation sum clock nodes")
    assert lines[at + 1] == "net.onnx fast tuned 1.00 s wall 1 of 1"
    assert re.search(r"first Conv\D*2.00 s\D*3.00 s\D*1.00 s\D*3.00 s", page_words(*runs))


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
    wanted = f"slow takes 1.60{TIMES} as long. That is by the sum of the 4 nodes that they share"
    for text in (terminal_text(*runs), page_words(*runs)):
        assert wanted in text
    assert "1 more node could not be judged" in page_words(*runs)


def test_a_failing_node_is_not_hidden_among_its_equals():
    nodes = [Node("net.onnx", f"n{at}", "Conv", f"alpha-n{at}", A) for at in range(3)]
    records = [judged("alpha-n0"), failed("alpha-n1", "tuned", "ties"), judged("alpha-n2")]
    run = made_run(None, [*records, timed(A, "tuned", 1.0)], setup={"nodes": tuple(nodes)})
    lines = lines_of(run, passed=False)
    assert "n0 and 1 equal Conv exact, 1.00 s (wrong elsewhere)" in lines
    assert "n1 Conv fail, 1.00 s (wrong)" in lines


def test_without_an_arithmetic_peak_no_product_is_named_as_the_lowest_share():
    records = [
        copied(0.1),
        product(A, "tuned", 9.0, 1e12),
        timed(B, "tuned", 0.2),
        timed(C, "tuned", 0.1),
    ]
    assert "in 2 large cases: 0.50, alpha-2" in terminal_text(made_run(None, records))


def test_cases_that_peers_run_only_as_chains_stay_out_of_the_headline():
    chain = {"timing": {"is_chain": True}}
    records = [timed(case, "tuned", 1.0) for case in (A, B, C)]
    records += [timed(A, "torch", 2.0), timed(B, "torch", 9.0), timed(B, "ort", 8.0, **chain)]
    records += [timed(C, "torch", 50.0, **chain), timed("beta-0", "torch", 1.0, size=SMALL)]
    run = made_run(None, records)
    for text in (terminal_text(run), page_words(run)):
        assert f"Over the fastest peer: 4.00{TIMES}, the geometric mean of 2 cases" in text
        assert f"only a chain of uncompiled operators: 50.0{TIMES}, in 1 case" in text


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
    lines = lines_of(run, passed=False)
    assert lines[(at := lines.index("node operator tuned own")) + 1 : at + 6] == [
        "first and 1 equal Conv exact, 1.00 s exact, 2.00 s",
        "last Gemm exact, 4.00 s fail, 3.00 s (wrong)",
        "sum over 3 nodes 6.00 s 4.00 s",
        "The sum of own lacks 1 of 3 nodes.",
        "Left out, 2 nodes: not quantized (2 Relu)",
    ]
    columns = "node", "impl", "verdict", "median_s", "is_summed", "why_left_out"
    assert [[row[name] for name in columns] for row in csv_rows(tmp_path / "nodes.csv")][4:7] == [
        ["last", "tuned", "exact", "4", "True", ""],
        ["last", "own", "fail", "3", "False", ""],
        ["relu1", "", "left out", "", "False", "not quantized"],
    ]
    words = page_words(run)
    assert "tuned 6.00 s device clock all 3" in words
    assert "own 4.00 s device clock lacks 1 of 3" in words
    assert "2 nodes: not quantized (2 Relu) relu1, relu2" in words


@pytest.mark.parametrize(
    ("rates", "warning"),
    [
        ([10, 10, 10, 6, 7, 6], "The copy rate fell by 40% after 40 s"),
        ([10, 10, 9.5, 9, 8.5, 8, 7.5, 7, 6.5], "after 60 s of the benchmark and stayed down"),
        ([10, 10, 6, 6, 6, 10, 10], ""),  # it came back
        ([10, 10, 10, 10, 6], ""),  # a single slow round
        ([10, 10, 9, 9, 9], ""),
        ([2, 4, 1.7], "One round copied at 4.00 GB/s"),
    ],
)
def test_a_copy_rate_that_falls_for_good_or_jumps_is_reported(rates, warning):
    records = [copied(1 / rate, round=at, at_s=10.0 * (at + 1)) for at, rate in enumerate(rates)]
    run = made_run(None, records)
    for text in (terminal_text(run), page_words(run)):
        assert warning in text
        assert ("rate fell" in text or "One round" in text) == bool(warning)
