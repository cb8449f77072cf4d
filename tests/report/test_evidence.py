"""What a verdict rests on: enough cases, the right model, and how much of that model."""

import pytest
from helpers import csv_rows
from made_runs import failed, judged, lines_with, made_run, page_words, steady, terminal_text, timed

from suite.report.contents import Contents
from suite.report.page import write_files, write_report
from suite.runs.folder import Node

A, B = "alpha-1", "beta-1"
FILE = "model_quantized.onnx"


def run_of_cases(count, label="own", **options):
    options = {"tier": "quick", "implementations": [label], **options}
    setup = {"offers": {label: ("alpha",)}, "options": {"validation": options}}
    return made_run(None, [judged(f"alpha-{at}", label) for at in range(count)], setup=setup)


def test_the_page_does_not_call_thin_evidence_right():
    run = run_of_cases(5)
    words = page_words(run)
    assert "? Nothing fails in 5 results, but the evidence is thin" in words
    assert "own took only 5 of the 30 cases of alpha that a pass should rest on" in words
    assert ("? Thin evidence own" in words, "✓ Right" in words) == (True, False)
    assert lines_with(terminal_text(run), "own", 5, "thin")


@pytest.mark.parametrize(
    ("run", "is_thin"),
    [
        (run_of_cases(29), True),
        (run_of_cases(30), False),
        (run_of_cases(5, tier="smoke"), True),
        (run_of_cases(5, "torch"), True),
        (run_of_cases(5, "torch", tier="smoke"), False),
        (run_of_cases(5, cases=["alpha-*"]), False),
        (run_of_cases(5, layers=["beta"]), False),
    ],
)
def test_evidence_is_thin_where_a_whole_tier_gave_few_cases(run, is_thin):
    words = page_words(run)
    assert ("Thin evidence" in words, "✓ Right" in words) == (is_thin, not is_thin)


@pytest.mark.parametrize(
    ("records", "why"),
    [
        ([judged(A, "own", "unsupported", detail="no int8")], "Unsupported, 1 case: no int8"),
        ([], "None of the selected layers is offered"),
    ],
)
def test_the_page_is_no_pass_where_nothing_of_a_users_file_was_judged(records, why):
    offers = {"own": ("alpha",) if records else ()}
    setup = {"implementations": {"tuned": "", "own": ""}, "offers": offers}
    words = page_words(made_run(None, [judged(A), *records], setup=setup))
    assert ("Nothing of own was judged" in words, why in words) == (True, True)
    assert "Nothing fails" not in words


def model_run(name, seconds, file=FILE, sizes="", **digests):
    setup = {
        "name": name,
        "nodes": (Node(file, "first", "MatMul", A, A),),
        "digests": {f"file {file}": digests.pop("digest", "a" * 16)}
        | {f"file {other}": digest for other, digest in digests.items()},
        "options": {"benchmark": {"models": {file: sizes}}},
    }
    return made_run(None, steady(timed(A, "tuned", seconds)), setup=setup)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ({}, {"digest": "b" * 16}),
        ({"weights": "1"}, {"weights": "2"}),
        ({"sizes": "x=1x8"}, {"sizes": "x=1x512"}),
    ],
    ids=["the file", "its external weights", "its input's size"],
)
def test_different_models_of_one_name_are_not_compared(tmp_path, first, second):
    runs = [model_run("one", 144e-6, **first), model_run("two", 7.21e-3, **second)]
    write_report(runs, tmp_path)
    nodes, times = (csv_rows(tmp_path / name) for name in ("nodes.csv", "times.csv"))
    assert len({row["model"] for row in nodes}) == 2
    assert [(row["1 tuned"], row["2 tuned"]) for row in times] == [
        ("0.000144", ""),
        ("", "0.00721"),
    ]
    assert {row["rank"] for row in (*nodes, *csv_rows(tmp_path / "ranks.csv"))} == {""}
    assert page_words(*runs).count("Node by node") == 2


def test_one_model_under_two_names_stands_side_by_side():
    nodes = Contents([model_run("one", 1.0), model_run("two", 2.0, "copy.onnx")]).nodes
    assert nodes[["model", "rank"]].to_numpy().tolist() == [[FILE, 1], [FILE, 2]]


def test_a_models_nodes_and_sums_are_by_one_clock():
    nodes = (Node(FILE, "first", "Conv", A, A), Node(FILE, "last", "Gemm", B, B))
    records = [timed(A, "tuned", 1.0, wall=5.0), timed(B, "tuned", 1.0, wall=2.0)]
    records += [timed(A, "ort", 3.0, clock="wall"), judged(B, "ort", "unsupported")]
    words = page_words(made_run(None, steady(*records), setup={"nodes": nodes}))
    ratio = "0.60\N{MULTIPLICATION SIGN}"
    assert f"first Conv ✓ exact 5.00 s 71% ✓ exact 3.00 s 100% {ratio} ort last" in words
    assert "tuned 7.00 s wall clock all 2" in words


def run_with_counts(folder, right, wrong, unsupported, left_out):
    nodes = (
        Node(FILE, "right", "Conv", A, A, multiplications=right),
        Node(FILE, "wrong", "Conv", B, B, multiplications=wrong),
        Node(FILE, "declined", "Conv", "gamma-1", "gamma-1", multiplications=unsupported),
        Node(FILE, "lstm", "LSTM", why_left_out="no layer", multiplications=left_out),
    )
    records = [judged(A), failed(B, "tuned", "ties"), judged("gamma-1", verdict="unsupported")]
    return made_run(folder, records, setup={"nodes": nodes})


@pytest.mark.parametrize(
    ("counts", "facts"),
    [
        ((5, 4, 11, 80), ["9%", FILE]),
        ((5, 4, 0, 0), ["100%"]),
        ((9999, 0, 0, 1), ["over 99%"]),
        ((1, 0, 0, 9999), ["under 1%"]),
        ((0, 0, 0, 7), ["0%"]),
        ((1, 0, 1, None), ["50%", FILE, "1 node", "unknown"]),
        ((0, 0, None, None), [FILE, "2 nodes", "unknown"]),
    ],
)
def test_beside_the_verdict_stands_the_share_of_multiplications_judged(tmp_path, counts, facts):
    write_files(run := run_with_counts(tmp_path, *counts))
    for text in (terminal_text(run).replace("\n", " "), page_words(run)):
        assert lines_with(text, "tuned", "fails", 1, 2, *facts)
    assert [row["multiplications"] for row in csv_rows(tmp_path / "nodes.csv")] == [
        "" if count is None else str(count) for count in counts
    ]


def test_a_run_without_counts_says_nothing_of_multiplications():
    run = run_with_counts(None, None, None, None, None)
    assert "multiplications" not in terminal_text(run) + page_words(run)
