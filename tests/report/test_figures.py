"""What the reports compute: one figure from the rounds, ratios and ranks."""

import pytest
from helpers import csv_rows
from made_runs import SMALL, copied, judged, made_run, timed

from suite.report.charts import Bar, Chart, Line
from suite.report.entrants import entrants_of, studies_of
from suite.report.figures import benchmark_of
from suite.report.page import write_files
from suite.report.peers import side_by_side
from suite.report.ranking import ranking_of
from suite.runs.record import KernelSizes

A, B, C = "alpha-float32-1000-random", "alpha-float32-2000-random", "beta-float32-1000-random"


def ranks(*runs):
    ranking = ranking_of(entrants_of(studies_of([made_run(None, records) for records in runs])))
    contests = {contest.layer: contest for contest in ranking.contests}
    return contests, [place.rank or place.why_unranked for place in ranking.overall]


def places(contest):
    return [(place.rank or place.why_unranked, place.seconds) for place in contest.places]


def test_the_csv_has_one_row_for_all_rounds(tmp_path):
    kernels = (
        KernelSizes("first", ("-DWIDTH=16", "-DITEMS=4"), (512,), (64, 2)),
        KernelSizes("second", ("-DWIDTH=1",), (1,), None),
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
        **{"form": "compiled", "work_group": "64x2 auto", "width": "16 1", "items": "4 none"},
    }
    assert {name: tuned[name] for name in expected} == expected
    assert (flaky["verdict"], flaky["median_s"], flaky["group"]) == ("crash", "", "awkward")
    assert [row["median_s"] for row in csv_rows(tmp_path / "peak.csv")] == ["0.5", "0.8"]


def test_rounds_on_different_clocks_are_all_read_from_the_wall():
    rounds = [timed(A, "tuned", 1.0, wall=4.0), timed(A, "tuned", 6.0, clock="wall", round=1)]
    (merged,) = benchmark_of(made_run(None, rounds)).timed
    assert (merged.timing.clock, merged.timing.median_s) == ("wall", 5.0)


def test_the_headline_is_the_largest_case_of_the_sweep():
    def case(shape, size, group, ending=""):
        return timed(f"alpha-float32-{shape}{ending}-random", "tuned", 1.0, size=size, group=group)

    records = [
        *(case(f"1x{size}-n{size}", size, "regular") for size in (10, 20)),
        case("32x20-n20", 25, "regular"),
        case("1x30", 30, "regular", "-axis0"),
        *(case(f"{size}x33", size, "awkward") for size in (40, 50, 60)),
    ]
    assert benchmark_of(made_run(None, records)).headlines["alpha"].case == records[1].case


def test_ratios_use_like_clocks_and_only_real_peers_count(tmp_path):
    records = [
        timed(A, "stock", 0.5, wall=100.0),
        *(timed(case, "tuned", 1.0, wall=2.0) for case in (A, B, C)),
        timed(A, "tuned:no-fma", 0.25),
        timed(A, "host", 16.0, clock="wall", verdict="permitted"),
        timed(A, "card", 32.0, wall=33.0),
        timed(B, "card", 0.5, wall=9.0),
        timed(C, "card", 16.0),
        timed(C, "host", 0.2, clock="wall", verdict="unsupported"),
        *(timed("beta-float32-1-random", impl, 1.0, size=SMALL) for impl in ("tuned", "host")),
    ]
    write_files(run := made_run(tmp_path, records))
    columns = "case", "other", "other_verdict", "clock", "ratio", "fastest_peer"
    assert [tuple(row[name] for name in columns) for row in csv_rows(tmp_path / "peers.csv")] == [
        (A, "stock", "exact", "device", "0.5", "False"),
        (A, "tuned:no-fma", "exact", "device", "0.25", "False"),
        (A, "host", "permitted", "wall", "8", "True"),
        (A, "card", "exact", "device", "32", "False"),
        (B, "card", "exact", "device", "0.5", "True"),
        (C, "card", "exact", "device", "16", "True"),
        (C, "host", "stand-in", "wall", "0.1", "False"),
    ]
    mean, layer, case = side_by_side(benchmark_of(run)).conclusion()
    assert (" 4.00" in mean, "alpha, 2.00" in layer, f"{B}, 0.50" in case) == (True,) * 3


def test_ranks_count_only_the_cases_that_all_share():
    contests, overall = ranks(
        [timed(A, "tuned", 2.0), timed(B, "tuned", 0.1), timed(C, "tuned", 1.0)],
        [timed(A, "tuned", 1.0), timed(B, "tuned", 9.0, input_digest="x"), timed(C, "tuned", 4.0)],
        [timed(A, "tuned", 0.1, input_digest="another seed")],
    )
    assert contests["alpha"].cases == [A]
    assert places(contests["alpha"]) == [(2, 2.0), (1, 1.0), ("other cases", None)]
    assert overall == [1, 2, "other cases"]


def test_runs_that_share_nothing_get_no_ranks():
    assert ranks([timed(A, "tuned", 2.0)], [timed(B, "tuned", 1.0)])[1] == ["other cases"] * 2


def test_neither_a_wrong_result_nor_a_stand_in_is_ranked():
    contests, overall = ranks(
        [
            *(timed(case, "tuned", 3.0, wall=4.0) for case in (A, C)),
            *(timed(case, "wrong", 1.0) for case in (A, C)),
            judged(B, "wrong", "fail"),
            timed(A, "near", 2.0, clock="wall", verdict="unsupported"),
        ]
    )
    assert places(contests["alpha"]) == [(1, 3.0), ("wrong result", 1.0), ("stand-in", 2.0)]
    assert places(contests["beta"]) == [(2, 3.0), (1, 1.0), ("not timed", None)]
    assert overall == [1, "wrong result", "stand-in"]


@pytest.mark.parametrize(("clock", "expected"), [("device", [1, 2]), ("wall", [2, 1])])
def test_one_wall_clock_puts_all_on_it(clock, expected):
    contests, overall = ranks([timed(A, "a", 1.0, wall=5.0)], [timed(A, "b", 2.0, clock=clock)])
    assert (contests["alpha"].clock, overall) == (clock, expected)


@pytest.mark.parametrize(("ratio", "is_cut"), [(3, False), (16, False), (40, True), (0.01, True)])
def test_a_chart_says_when_it_cuts_a_bar_off(ratio, is_cut):
    chart = Chart("Speed", "A note.", ["peer"], [Line("", "a", [Bar(ratio)])], of_ratios=True)
    assert ("cut off" in chart.caption) == is_cut
