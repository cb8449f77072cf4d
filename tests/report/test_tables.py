"""What the reports compute: one figure from the rounds, ratios and ranks."""

import pandas as pd
import pytest
from helpers import FROZEN, ROOT, csv_rows
from made_runs import SMALL, copied, judged, made_run, saved, steady, timed

from suite.report import load
from suite.report.bars import BarChart
from suite.report.faults import diagnosed_rows, symptom_of
from suite.report.names import by_name
from suite.report.page import write_files
from suite.report.peers import conclusion, ratios_of
from suite.report.ranks import ranking_of
from suite.report.rates import sweeps
from suite.report.results import results_of
from suite.runs.record import KernelSizes, Key

A, B, C = "alpha-float32-1000-random", "alpha-float32-2000-random", "beta-float32-1000-random"


def results(*runs):
    return results_of(by_name([made_run(None, records) for records in runs]))


def ranks(*runs):
    ranking = ranking_of(results(*(steady(*records) for records in runs)), {})
    overall = ranking.overall.sort_index()
    return ranking, [row.why_unranked or row.rank for row in overall.itertuples()]


def places(ranking, layer):
    rows = ranking.by_layer[ranking.by_layer.layer == layer].fillna({"time_s": 0})
    return [(row.why_unranked or row.rank, row.time_s) for row in rows.itertuples()]


def test_load_gives_a_row_for_each_result_finished_or_not(tmp_path):
    records = [judged(A, verdict="fail", causes=("one", "two"))]
    records += [timed(B, "tuned", seconds, round=at) for at, seconds in enumerate((1.0, 2.0, 9.0))]
    run = made_run(None, records, missing=[Key("benchmark", C, "tuned", at) for at in (0, 1)])
    table = load(str(saved(run, tmp_path / "run")), tmp_path, FROZEN)
    own = table[table.device == "Chip"].fillna({"median_s": 0})
    columns = ["driver", "stage", "case", "layer", "impl", "verdict", "diagnosis", "median_s"]
    assert own[columns].to_numpy().tolist() == [
        ["Platform 1.0", "validation", A, "alpha", "tuned", "fail", "one; two", 0],
        ["Platform 1.0", "benchmark", B, "alpha", "tuned", "exact", "", 2.0],
        ["Platform 1.0", "benchmark", C, "beta", "tuned", "unfinished", "", 0],
    ]
    assert (table.run.nunique(), len(table)) == (2, 3 + 20)


@pytest.mark.parametrize(
    ("runs", "cause"),
    [
        ([], "at least one"),
        ([[FROZEN]], "not list"),
        (["absent"], "no such folder"),
        ([ROOT / "docs"], "no run.json"),
    ],
)
def test_load_names_what_is_wrong(runs, cause):
    with pytest.raises(ValueError, match=cause):
        load(*runs)


def test_a_run_of_the_first_release_gets_its_series_and_sizes(tmp_path):
    shapes = ["1x32-n64", "1x256-n512", "32x256-n512", "64", "4096", "8x64"]
    records = [
        timed(f"alpha-float32-{shape}-s0.5-random", "tuned", 1.0, elements=0) for shape in shapes
    ]
    table = load(saved(made_run(None, records), tmp_path))
    assert list(pd.factorize(table.series)[0]) == [0, 0, 1, 2, 2, 3]
    assert list(table["size"]) == [2048, 131072, 131072, 64, 4096, 512]
    assert list(table.operations.dropna()) == [1 << 12, 1 << 18, 1 << 23]


def test_the_csv_has_one_row_for_all_rounds(tmp_path):
    kernels = (
        KernelSizes("first", ("-DWIDTH=16", "-DITEMS=4"), (512,), (64, 2), 0.25),
        KernelSizes("second", ("-DWIDTH=1",), (1,), None),
        KernelSizes("third", ("-DVECTORS=8",), (1,), (1,), 0.5),
    )
    first = {"build_s": 7.0, "form": "compiled", "kernels": kernels}
    records = [
        *(copied(seconds, round=at) for at, seconds in enumerate((0.01, 0.5, 1.0))),
        copied(0.8, "buffer_copy"),
        timed(A, "tuned", (9.0,) * 7, round=1, input_digest=""),
        timed(A, "tuned", (1.0, 1.0, 50.0), group="awkward", timing=first),
        timed(A, "tuned", 2.0, round=2, verdict="permitted"),
        timed(A, "flaky", 1.0, group="awkward"),
        judged(A, "flaky", "crash", stage="benchmark", round=1),
    ]
    write_files(made_run(tmp_path, records))
    tuned, flaky = csv_rows(tmp_path / "benchmark.csv")
    expected = {
        **{"median_s": "2", "rounds": "3", "samples": "11", "build_s": "7", "verdict": "permitted"},
        **{"peak_gb_per_s": "2", "fraction_of_peak": "0.25", "group": "awkward"},
        **{"form": "compiled", "work_group": "64x2 auto 1", "width": "16 1 none"},
        **{"items": "4 none 8", "launch_s": "0.25 none 0.5"},
    }
    assert {name: tuned[name] for name in expected} == expected
    assert (flaky["verdict"], flaky["median_s"], flaky["group"]) == ("crash", "", "awkward")
    assert [row["median_s"] for row in csv_rows(tmp_path / "peak.csv")] == ["0.5", "0.8"]


def test_rounds_on_different_clocks_are_all_read_from_the_wall():
    rounds = [timed(A, "tuned", 1.0, wall=4.0), timed(A, "tuned", 6.0, clock="wall", round=1)]
    (merged,) = results(rounds).itertuples()
    assert (merged.clock, merged.median_s) == ("wall", 5.0)


def test_a_layer_is_represented_by_the_largest_case_of_its_longest_regular_series():
    def case(series, size, group="regular"):
        return timed(
            f"alpha-{series}{size}", "tuned", 1.0, elements=size, series=series, group=group
        )

    records = [case("a", 20), case("a", 10), case("b", 30)]
    records += [case("c", size, "awkward") for size in (40, 50, 60)]
    sweep = sweeps(results(records))
    assert dict(zip(sweep.case, sweep.is_largest, strict=True)) == {
        "alpha-a20": True,
        "alpha-a10": False,
    }


def test_a_layers_ratios_use_one_clock_and_only_real_peers_count(tmp_path):
    records = [
        timed(A, "stock", 0.5, wall=100.0),
        *(timed(case, "tuned", 1.0, wall=2.0) for case in (A, B, C)),
        timed(A, "tuned:no-fma", 0.25),
        timed(A, "host", 16.0, clock="wall", verdict="permitted"),
        timed(A, "card", 32.0, wall=33.0),
        timed(B, "card", 0.5, wall=9.0),
        timed(C, "card", 16.0),
        *(
            timed("gamma-1", impl, seconds, wall=9.0)
            for impl, seconds in (("tuned", 1), ("card", 2))
        ),
        timed(C, "host", 0.2, clock="wall", verdict="unsupported"),
        *(timed("beta-float32-1-random", impl, 1.0, size=SMALL) for impl in ("tuned", "host")),
    ]
    write_files(made_run(tmp_path, records))
    columns = "case", "other", "other_verdict", "clock", "ratio", "fastest_peer"
    assert [tuple(row[name] for name in columns) for row in csv_rows(tmp_path / "peers.csv")] == [
        (A, "stock", "exact", "wall", "50", "False"),
        (A, "tuned:no-fma", "exact", "wall", "0.125", "False"),
        (A, "host", "permitted", "wall", "8", "True"),
        (A, "card", "exact", "wall", "16.5", "False"),
        (B, "card", "exact", "wall", "4.5", "True"),
        (C, "card", "exact", "wall", "8", "True"),
        (C, "host", "stand-in", "wall", "0.1", "False"),
        ("gamma-1", "card", "exact", "device", "2", "True"),
    ]
    mean, case = conclusion(ratios_of(results(records)))
    assert (" 4.90" in mean, "gamma, 2.00" in mean, "gamma-1, 2.00" in case) == (True,) * 3


def test_ranks_count_only_the_cases_that_all_share():
    ranking, overall = ranks(
        [timed(A, "tuned", 2.0), timed(B, "tuned", 0.1), timed(C, "tuned", 1.0)],
        [timed(A, "tuned", 1.0), timed(B, "tuned", 9.0, input_digest="x"), timed(C, "tuned", 4.0)],
        [timed(A, "tuned", 0.1, input_digest="another seed")],
    )
    assert ranking.cases == [A, C]
    assert places(ranking, "alpha") == [(2, 2.0), (1, 1.0), ("other cases", 0)]
    assert overall == [1, 2, "other cases"]


def test_runs_that_share_nothing_get_no_ranks():
    assert ranks([timed(A, "tuned", 2.0)], [timed(B, "tuned", 1.0)])[1] == ["other cases"] * 2


def test_neither_a_wrong_result_nor_a_stand_in_is_ranked():
    ranking, overall = ranks(
        [
            *(timed(case, "tuned", 3.0, wall=4.0) for case in (A, C)),
            *(timed(case, "wrong", 1.0) for case in (A, C)),
            judged(B, "wrong", "fail"),
            timed(A, "near", 2.0, clock="wall", verdict="unsupported"),
        ]
    )
    assert places(ranking, "alpha") == [(1, 4.0), ("wrong result", 1.0), ("stand-in", 2.0)]
    assert places(ranking, "beta") == [(2, 3.0), (1, 1.0), ("not timed", 0)]
    assert overall == [1, "wrong result", "stand-in"]


@pytest.mark.parametrize(("clock", "expected"), [("device", [1, 2]), ("wall", [2, 1])])
def test_one_wall_clock_puts_all_on_it(clock, expected):
    ranking, overall = ranks([timed(A, "a", 1.0, wall=5.0)], [timed(A, "b", 2.0, clock=clock)])
    assert (set(ranking.by_layer.clock), overall) == ({clock}, expected)


@pytest.mark.parametrize(("ratio", "is_cut"), [(3, False), (16, False), (40, True), (0.01, True)])
def test_a_chart_says_when_it_cuts_a_bar_off(ratio, is_cut):
    chart = BarChart("Speed", "A note.", pd.DataFrame({"value": [ratio]}), of_ratios=True)
    assert ("cut off" in chart.caption) == is_cut


def test_stored_causes_are_parsed_into_names_and_symptoms():
    stored = ["wrong values: scattered", "fused | inexact division", "inexact division, by 1 ulp"]
    records = [judged(f"alpha-{at}", causes=(cause,)) for at, cause in enumerate(stored)]
    causes = [cause for row in diagnosed_rows(results(records)) for cause in row.causes]
    assert [(cause, symptom_of(cause)) for cause in causes] == [
        ("wrong values: scattered", "wrong values"),
        ("inexact division", ""),
        ("inexact division, by 1 ulp", ""),
    ]
