"""What a report says of a traced runtime's kernels."""

import pytest
from made_runs import failed, judged, made_run, page_words, timed

from suite.report.contents import Contents
from suite.runs.record import KernelSizes


def launched(case, seconds_by_kernel, **fields):
    sizes = [KernelSizes(name, (), (1,), None, own) for name, own in seconds_by_kernel.items()]
    seconds, kernels = sum(seconds_by_kernel.values()), ("load", *seconds_by_kernel)
    timing = {"kernels": tuple(sizes)}
    return timed(case, "mine", seconds, timing=timing, kernels=kernels, **fields)


def by_kernel(records):
    return Contents([made_run(None, records)]).kernels.set_index("kernel")


def test_times_are_set_against_tuned_and_divided_among_the_kernels():
    table = by_kernel([
        launched("a-1", {"multiply": 1.5, "finish": 0.5}, made_kernels=("load", "idle")),
        launched("a-2", {"multiply": 8.0}),
        *(timed(case, "tuned", 1.0) for case in ("a-1", "a-2")),
    ])  # fmt: skip
    assert table.cases.to_dict() == {"finish": 1, "idle": 0, "load": 2, "multiply": 2}
    assert table.time_over_tuned.dropna().to_dict() == pytest.approx({"finish": 2, "multiply": 4})
    assert table.share_of_time.dropna().to_dict() == {"finish": 0.25, "multiply": 0.875}


def test_where_tuned_has_only_a_wall_time_both_sides_use_that_clock():
    mine = launched("a-1", {"multiply": 1.0}, made_kernels=("multiply",), wall=6.0)
    table = by_kernel([mine, timed("a-1", "tuned", 2.0, clock="wall")])
    assert table.time_over_tuned["multiply"] == pytest.approx(3)


def test_no_failure_is_hidden_behind_a_pass():
    kernels = {"kernels": ("load", "multiply"), "made_kernels": ("load", "multiply")}
    wrong = judged("a-1", "mine", "fail", failed_in=("multiply",), causes=("ties",), **kernels)
    words = page_words(made_run(None, [wrong, failed("a-2", "mine", "build error")]))
    assert "multiply 1 ✗ fails 1 ties" in words
    assert "load 1 ? unknown" in words
    assert "Not in this table: 1 failure" in words
