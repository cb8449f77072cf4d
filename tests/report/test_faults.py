"""Failures are sorted into faults by their causes and their traits."""

import itertools

import msgspec
from helpers import quick_cases, records
from made_runs import failed, judged, lines_with, made_run, terminal_text, traced_run

from suite.report.contents import Contents

OPTIONS = ("dilations", "a bias", "a clamp", "uint8", "a batch", "padding", "strides")
ALL_TRAITS = [traits for size in range(1, 8) for traits in itertools.combinations(OPTIONS, size)]


def faults(failure_of):
    made = []
    for number, traits in enumerate(ALL_TRAITS):
        fields = failure_of(number, traits)
        verdict = "fail" if fields else "exact"
        made.append(judged(f"conv-{number}", verdict=verdict, traits=traits, **fields))
    failures = Contents([made_run(None, made)]).failures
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


UNSIGNED_ZERO_POINT = """
import numpy as np
def quantize(x, scale, zero_point, dtype):
    steps = np.nan_to_num(np.rint(x / np.float32(scale)))
    return np.clip(steps + zero_point % 256, -128, 127).astype(np.int8)
def dequantize(q, scale, zero_point, dtype):
    return (q.astype(np.float32) - zero_point % 256) * np.float32(scale)
"""


def test_a_zero_point_read_as_unsigned_is_one_fault_on_ordinary_data(context, tmp_path):
    (file := tmp_path / "own.py").write_text(UNSIGNED_ZERO_POINT)
    cases = quick_cases("quantize", "*-float32-int8-*") + quick_cases(
        "dequantize", "*-int8-float32-*"
    )
    (fault,) = Contents([made_run(None, list(records(context, file, cases)))]).failures.itertuples()
    assert fault.cause == "wrong values, only with a negative zero point"
    assert fault.layers == "quantize, dequantize"
    assert fault.about.endswith("ordinary data shows it")


def test_every_code_is_ordinary_data_and_every_float_is_not():
    assert not quick_cases("dequantize", "*-int8-float32-*-s0.7-z-128-every_value")[0].is_extreme
    assert quick_cases("quantize", "*-float16-int8-*-every_value")[0].is_extreme


def test_the_example_is_a_typical_case():
    wrong = {"verdict": "fail", "causes": ("x wraps",)}
    made = [judged(f"conv-{count}", mismatches=count, **wrong) for count in (1, 90, 63, 70, 80)]
    assert list(Contents([made_run(None, made)]).failures.case) == ["conv-70"]


def test_new_failures_stand_before_expected_ones_and_are_the_examples():
    causes = ["old"] * 3 + ["mixed"] * 2
    made = [failed(f"conv-{at}", "mine", cause) for at, cause in enumerate(causes)]
    made[:4] = [msgspec.structs.replace(record, is_expected=True) for record in made[:4]]
    mixed, old = Contents([made_run(None, made)]).failures.itertuples()
    assert (mixed.case, mixed.about, old.about) == ("conv-4", "1 new, 1 expected", "expected")
    assert len(lines_with(terminal_text(made_run(None, made), passed=False), "q[2]")) == 2
    assert "Every failure was expected" in terminal_text(made_run(None, made[:4]))
    assert "No new failure in this stage" in terminal_text(made_run(None, made))
