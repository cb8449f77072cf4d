"""Failures are sorted into faults by their causes and their traits."""

import itertools

from made_runs import judged, lines_with, made_run, terminal_text, traced_run

from suite.report.contents import Contents

OPTIONS = ("dilations", "a bias", "a clamp", "uint8", "a batch", "padding", "strides")
ALL_TRAITS = [traits for size in range(1, 8) for traits in itertools.combinations(OPTIONS, size)]


def faults(failure_of):
    records = []
    for number, traits in enumerate(ALL_TRAITS):
        fields = failure_of(number, traits)
        verdict = "fail" if fields else "exact"
        records.append(judged(f"conv-{number}", verdict=verdict, traits=traits, **fields))
    failures = Contents([made_run(None, records)]).failures
    return list(zip(failures.cause, failures.cases, failures.about, strict=True))


def test_symptoms_are_merged_by_their_traits_and_ordinary_data_come_first():
    def failure_of(number, traits):
        if {"dilations", "a bias"} <= set(traits):
            return {"causes": (f"wrong values: row {number}",), "data": "extreme", "nans": 1}
        if {"uint8", "padding"} <= set(traits):
            error = {"max_error": 3.0, "is_in_codes": True}
            return {"causes": ("never written: the border",), "data": "ordinary", **error}
        return {}

    first, second = faults(failure_of)
    assert first[0] == "never written: the border, only with uint8 and padding"
    assert first[1:] == (24, "off by up to 3 codes; ordinary data shows it")
    assert second == (
        "wrong values, only with dilations and a bias",
        32,
        "NaN; only extreme data shows it",
    )


def test_a_large_case_joins_the_cause_of_its_small_siblings():
    def failure_of(number, traits):
        if "uint8" not in traits:
            return {}
        if number % 2:
            return {"causes": ("wrong values: everywhere",), "likely_cause": "x wraps"}
        return {"causes": ("x wraps",)}

    assert faults(failure_of) == [("x wraps", 64, "only with uint8")]


def test_a_runtimes_failures_are_told_apart_by_kernel_and_unreached_kernels_are_listed():
    failures = Contents([traced_run()]).failures
    assert list(zip(failures.reason, failures.cases, strict=True)) == [
        ("truncation, in one_row", 2),
        ("truncation, in many_rows", 1),
    ]
    text = terminal_text(traced_run(), passed=False)
    assert lines_with(text, 4, 5, "kernels")
    assert lines_with(text, "<b>idle")
