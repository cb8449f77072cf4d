"""Who wins: by one clock, beyond the noise, on like hardware, and only with right results."""

import numpy as np
import pytest
from helpers import csv_rows
from made_runs import (
    POCL,
    arithmetic_peak,
    copied,
    failed,
    lines_with,
    made_run,
    noisy,
    page_words,
    product,
    steady,
    terminal_text,
    timed,
)

from suite.report import bars, curves, overview
from suite.report.contents import Contents
from suite.report.page import write_files, write_report

A, B = "alpha-1", "alpha-2"
TIMES = "\N{MULTIPLICATION SIGN}"


def driver(version, records, **device):
    return made_run(None, records, platform=POCL, driver_version=version, **device)


def speeds(*runs):
    """As the picture and the page's first table give them."""
    return {run.name: (run.heading, run.speed.text) for run in overview.statuses(Contents(runs))}


def ranks_in_one_run(**rounds):
    records = [record for impl, seconds in rounds.items() for record in noisy(A, impl, *seconds)]
    overall = Contents([made_run(None, records)]).rankings["implementations"].overall
    return list(overall.sort_index()["rank"])


@pytest.mark.parametrize(
    ("slower", "ranks"),
    [
        ((1.05, 1.051, 1.049, 1.05), [1, 2]),
        ((1.3, 0.9, 1.6, 1.2), [1, 1]),
        ((1.5,), [1, 1]),
        ((5.0,), [1, 2]),
    ],
    ids=["small and steady", "large and noisy", "one round", "one round, far behind"],
)
def test_ranks_differ_only_beyond_the_noise_of_the_rounds(slower, ranks):
    assert ranks_in_one_run(a=(1.0, 1.001, 0.999, 1.0), b=slower) == ranks


def test_no_rank_parts_two_that_the_noise_does_not():
    rounds = {"a": (1.0,) * 4, "b": (1.2,), "c": (1.4,) * 4, "d": (9.0,) * 4}
    assert ranks_in_one_run(**rounds) == [1, 1, 1, 4]
    assert ranks_in_one_run(a=rounds["a"], c=rounds["c"]) == [1, 2]


@pytest.mark.slow
def test_equal_kernels_seldom_get_different_ranks():
    rng = np.random.default_rng(0)
    pairs = rng.lognormal(0, 0.1, (40, 2, 3)).tolist()
    assert sum(ranks_in_one_run(a=a, b=b) != [1, 1] for a, b in pairs) <= 4


@pytest.mark.slow
def test_the_terminal_the_tables_and_the_picture_show_the_same_tie(tmp_path):
    rounds = {"3.0": (1.0, 1.2, 0.9), "7.1": (1.02, 0.95, 1.1), "9.0": (9.0, 9.1, 9.2)}
    runs = [driver(version, noisy(A, "tuned", *seconds)) for version, seconds in rounds.items()]
    assert [text for _, text in speeds(*runs).values()] == [
        *["tied for fastest"] * 2,
        f"9.10{TIMES} as long",
    ]
    for text in (terminal_text(*runs), page_words(*runs)):
        assert lines_with(text, "tie", "PoCL 3.0", "PoCL 7.1")
    assert "PoCL 7.1 tuned =1 1.02 s =1 1.02 s PoCL 9.0 tuned #3" in page_words(*runs)
    write_report(runs, tmp_path)
    assert {(row["run"], row["rank"]) for row in csv_rows(tmp_path / "ranks.csv")} == {
        ("1", "1"),
        ("2", "1"),
        ("3", "3"),
    }


@pytest.mark.parametrize(("kind", "text"), [("cpu", "tied for fastest"), ("gpu", "fastest")])
def test_a_few_percent_between_two_runs_count_only_by_a_gpus_clock(kind, text):
    runs = [
        driver(version, steady(timed(A, "tuned", seconds), rounds=6), kind=kind)
        for version, seconds in (("3.0", 1.0), ("7.1", 1.05))
    ]
    assert next(iter(speeds(*runs).values())) == ("Drivers on Chip", text)


@pytest.mark.parametrize(
    ("other", "hardware"),
    [
        ({"name": "Big chip"}, "Big chip"),
        ({"cpu_lacks": ("X86_V4",)}, "Chip (2)"),
        ({"compute_units": 64}, "Chip (2)"),
    ],
)
def test_a_driver_on_other_hardware_is_not_ranked_as_a_driver(other, hardware):
    runs = [
        driver(version, steady(timed(A, "tuned", seconds)), **device)
        for version, seconds, device in (("3.0", 4.0, {}), ("7.1", 2.0, {}), ("9.0", 1.0, other))
    ]
    assert speeds(*runs) == {
        "PoCL 7.1": ("Drivers on Chip", "fastest"),
        "PoCL 3.0": ("Drivers on Chip", f"2.00{TIMES} as long"),
        "PoCL 9.0": ("Other CPUs", "no rival on this hardware"),
    }
    text = terminal_text(*runs)
    assert lines_with(text, "CPU", hardware, "PoCL 9.0", "Chip", "2.00")
    assert lines_with(text, "driver", "Chip", "PoCL 7.1", "PoCL 3.0")
    assert f"{hardware} with PoCL 9.0 tuned #1" in page_words(*runs)


@pytest.mark.parametrize("verdict", ["fail", "crash", "permitted"])
def test_what_fails_validation_wins_nothing(tmp_path, verdict):
    times = {"tuned": 2.0, "broken": 0.1, "right": 4.0}
    records = steady(copied(1.0), *(timed(A, *item) for item in times.items()))
    run = made_run(tmp_path, [*records, failed(B, "broken", "ties", verdict)])
    run.setup.options["validation"]["exact"] = True
    write_files(run)
    columns = "other", "other_verdict", "fastest_peer"
    assert [[row[name] for name in columns] for row in csv_rows(tmp_path / "peers.csv")] == [
        ["broken", "wrong elsewhere", "False"],
        ["right", "exact", "True"],
    ]
    terminal, page = terminal_text(run, passed=False), page_words(run)
    for text in (terminal, page):
        assert lines_with(text, "fastest peer", "2.00")
    assert lines_with(terminal, "100 ms", "wrong elsewhere")
    assert lines_with(terminal, "tuned", "right", "2.00", "1 case")
    assert lines_with(terminal, "Fastest", "tuned", "right", "2.00")
    assert "10.00 wrong elsewhere" in page
    (group,) = curves.throughput(Contents([run]).results, "impl")
    assert group.legend == ["tuned", "right"]


def test_a_driver_that_fails_a_probe_is_not_the_fastest():
    broken = [*steady(timed(A, "tuned", 1.0)), failed("builtins-fma", "driver", "x")]
    runs = [driver("3.0", broken), driver("7.1", steady(timed(A, "tuned", 2.0)))]
    assert speeds(*runs)["PoCL 3.0"] == ("Drivers on Chip", "no rank: driver fails")
    assert lines_with(terminal_text(*runs, passed=False), "Fastest", "Chip", "PoCL 7.1")


def test_a_main_implementation_that_fails_validation_beats_no_peer():
    records = [timed(A, "own", 0.1), timed(A, "torch", 4.0), failed(B, "own", "ties")]
    run = made_run(None, records)
    assert TIMES not in terminal_text(run, passed=False) + page_words(run)


def test_plots_and_shares_set_rates_by_one_clock_side_by_side():
    records = [copied(0.1, wall=0.2), timed(A, "tuned", 0.25, wall=1.0)]
    results = Contents([made_run(None, [*records, timed(A, "host", 0.5, clock="wall")])]).results
    ((plot,),) = (group.plots for group in curves.throughput(results, "impl"))
    assert (plot.title, plot.series) == (
        "alpha, wall clock",
        {"tuned": [(1e9, 1)], "host": [(1e9, 2)]},
    )
    assert plot.limits["copy rate"][0][1] == 5
    for chart in (bars.shares_by_layer(results, "impl"), bars.shares_by_case(results)):
        assert list(chart.values.text) == ["0.20", "0.40"]


@pytest.mark.parametrize("copy_s", [1e-3, 1e3], ids=["below the peak", "above the peak"])
def test_every_point_lies_within_its_axes(copy_s):
    records = [copied(copy_s), arithmetic_peak("int8", 100)]
    for impl, seconds in (("tuned", 0.1), ("own", 9.0)):
        # The small case measures only the launch, and lies far below the other.
        records += [product(A, impl, 1e-3, 1e3, size=1000), product(B, impl, seconds, 1e11)]
    results = Contents([made_run(None, records)]).results
    for group in (*curves.throughput(results, "impl"), *curves.rooflines(results)):
        for plot in group.plots:
            for line in (*plot.series.values(), *plot.limits.values()):
                assert all(plot.x.low <= x <= plot.x.high for x, _ in line)
                assert all(plot.y.low < y < plot.y.high for _, y in line)


def test_a_chart_of_runs_says_whose_times_it_shows():
    runs = [
        driver(version, [copied(0.1), *(timed(A, impl, 1.0) for impl in impls)])
        for version, impls in (("3.0", ["acl", "tuned"]), ("7.1", ["own"]))
    ]
    compared = Contents(runs).compared
    (group,) = curves.throughput(compared, "run")
    assert group.legend == ["PoCL 3.0: tuned", "PoCL 7.1: own"]
    assert bars.shares_by_layer(compared, "run").columns == group.legend


def test_only_cases_that_memory_bounds_make_a_run_much_slower():
    peaks = [copied(0.02), arithmetic_peak("int8", 100)]
    runs = [
        driver("1.0", [*peaks, timed(A, "tuned", 0.025)]),
        driver("2.0", [*peaks, product(A, "tuned", 2.0, 1e11)]),
        driver("3.0", [*peaks, timed(A, "tuned", 1e-3, size=1000)]),
        driver("4.0", [*peaks, timed(A, "tuned", 2.0)]),
    ]
    groups = curves.throughput(Contents(runs).compared, "run")
    assert {group.title: group.legend for group in groups} == {
        "CPUs": ["PoCL 1.0: tuned", "PoCL 2.0: tuned", "PoCL 3.0: tuned"],
        "Much slower CPUs": ["PoCL 4.0: tuned"],
    }


def test_a_row_of_the_joint_times_has_one_clock(tmp_path):
    on_device = [timed(A, "tuned", 1.0, wall=5.0), timed(B, "tuned", 2.0, wall=6.0)]
    runs = [driver("3.0", on_device), driver("7.1", [timed(A, "tuned", 4.0, clock="wall")])]
    write_report(runs, tmp_path)
    columns = "case", "1 tuned", "2 tuned", "clock"
    assert [[row[name] for name in columns] for row in csv_rows(tmp_path / "times.csv")] == [
        [A, "5", "4", "wall"],
        [B, "2", "", "device"],
    ]
    assert lines_with(terminal_text(*runs), "alpha", "0.20 GB/s w", "0.25 GB/s w")


def test_a_run_that_times_only_a_stand_in_has_no_speed():
    run = driver("3.0", [timed(A, "torch", 1.0, verdict="unsupported")])
    assert speeds(run) == {"PoCL 3.0": ("CPU", "not timed")}
