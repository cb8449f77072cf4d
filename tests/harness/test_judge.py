"""The judge, its explanations, and a layer that the harness has never heard of."""

import numpy as np
import pytest
from helpers import TIES, record_of, records

from suite import reference
from suite.adapters.interface import Observed, Prepared
from suite.datasets.selection import Selection
from suite.harness import timing
from suite.harness.diagnosis.places import pattern_of
from suite.harness.judgement import judged
from suite.harness.sample import Sample
from suite.reference import LAYERS
from suite.reference.layer import Call, Rules


def verdict(layer, inputs, parameters, *returned, rules=Rules(flushes_float32=False)):  # noqa: B008
    call = Call({name: np.array(each, "f4") for name, each in inputs.items()}, parameters)
    expected = LAYERS[layer].compute(call)
    outputs = {n: np.array(v, expected[n].dtype) for n, v in zip(expected, returned, strict=True)}
    return judged(Sample(LAYERS[layer], call, expected), Observed(outputs), rules).verdict


def quantized(x, scale, code, **more):
    parameters = {"scale": scale, "zero_point": 0, "dtype": "int8"}
    return verdict("quantize", {"x": [x]}, parameters, [code], **more)


def test_a_quotient_may_be_off_by_five_and_a_half_ulps():
    ulp = 2.0**-21  # of 6.5
    assert quantized(45.5, 7, 6) == "exact"
    assert quantized(45.5, 7, 7) == "permitted"
    assert quantized(45.5, 7, 8) == "fail"
    # The tie itself rounds to 6, so a 7 needs the float above it.
    assert quantized(45.5 - 24 * ulp, 7, 7) == "permitted"  # that is 4.4 ulps away
    assert quantized(45.5 - 32 * ulp, 7, 7) == "fail"  # 5.6 ulps
    assert quantized(45.5 - 32 * ulp, 7, 7, rules=Rules(quotient_ulps=6.5)) == "permitted"


def test_a_power_of_two_gets_no_allowance():
    assert quantized(0.625, 0.25, 3) == "fail"


def test_subnormals_may_be_flushed_only_where_the_rules_say():
    assert quantized(0.75 * 2.0**-126, 2.0**-126, 0) == "fail"
    assert quantized(0.75 * 2.0**-126, 2.0**-126, 0, rules=Rules()) == "permitted"


def test_nan_frees_its_own_code_and_reduction_only():
    assert quantized(np.nan, 0.5, -128) == "permitted"
    x = {"x": [[[[1, np.nan]]], [[[1, 2]]]]}
    assert verdict("min_max", x, {}, [[np.nan, 1], [1, 2]]) == "permitted"
    assert verdict("min_max", x, {}, [[1, 1], [np.nan, 2]]) == "fail"


def test_free_parameters_are_still_no_leaked_or_unwritten_values():
    largest, poison = np.finfo("f4").max, np.uint32(0x5A5A5A5A).view("f4")
    assert verdict("scale_factor_symm8", {"x": [[np.nan]]}, {}, [1]) == "permitted"
    assert verdict("scale_factor_symm8", {"x": [[np.nan]]}, {}, [-largest / 127]) == "fail"
    assert verdict("scale_factor_symm8", {"x": [[0]]}, {}, [poison]) == "fail"
    assert (
        verdict("range_quantize", {"x": [[[np.nan]]]}, {}, [[[0]]], [largest, -largest]) == "fail"
    )


def test_a_constant_block_must_come_back():
    x = {"x": [[[-3, -3]]]}
    assert verdict("range_quantize", x, {}, [[[0, 0]]], [-3, 5]) == "permitted"
    assert verdict("range_quantize", x, {}, [[[0, 0]]], [0, 1]) == "fail"
    assert verdict("quantize_symm8", {"x": [[0, 0]]}, {}, [[0, 0]], [1]) == "permitted"
    assert (
        verdict("quantize_symm8", {"x": [[-2, -2]]}, {}, [[-128, -128]], [2 / 128]) == "permitted"
    )
    assert verdict("quantize_symm8", {"x": [[0, 0]]}, {}, [[0, 1]], [1]) == "fail"


@pytest.mark.parametrize(
    ("where", "name"),
    [
        (np.s_[-3:], "only the tail"),
        (np.s_[2::4], "every nth element"),
        (np.s_[500:], "from an index on"),
        (np.s_[:], "everywhere"),
        (np.arange(1000) % 100 > 96, "only the tail of each row"),
    ],
)
def test_patterns(where, name):
    wrong, returned = np.zeros(1000, bool), np.zeros((10, 100), "i1")
    wrong[where] = True
    assert pattern_of("q", wrong, returned, returned + 1).name == f"wrong values: {name}"
    assert pattern_of("q", wrong, returned, returned).name == f"never written: {name}"


@pytest.mark.parametrize(
    ("body", "wanted", "word"),
    [
        ("def quantize(x, s, z, t): return right(x, s, z, t)", "exact", ""),
        ("def other(): pass", "unsupported", "defines no quantize"),
        ("def quantize(*a): raise NotImplementedError('later')", "unsupported", "later"),
        ("def quantize(*a): return 1 / 0", "fail", "ZeroDivisionError"),
        ("def quantize(*a): raise SystemExit(0)", "fail", "SystemExit"),
        ("def quantize(*a): return right(*a).ravel()", "fail", "must be int8 of shape"),
        ("def quantize(*a): return right(*a).astype('i4')", "fail", "q is int32"),
        ("def quantize(*a): right(*a)", "fail", "q is object"),
        ("def quantize(*a): return right(*a, rounding='half_away')", "fail", "(0x"),
    ],
)
def test_python_file(context, tmp_path, body, wanted, word):
    (path := tmp_path / "own.py").write_text(
        f"from suite.reference import quantize as right\n{body}"
    )
    record = record_of(context, path, TIES)
    assert record.verdict == wanted
    assert word in record.detail


def test_a_missing_keyword_is_unsupported(context):
    record = record_of(context, "examples/reciprocal.py", TIES.replace("-ties", "-axis1-ties"))
    assert (record.verdict, record.detail) == ("unsupported", "the function takes no axis=")


def test_a_case_too_large_is_unsupported_with_its_sizes(context):
    (record,) = records(
        context, "tuned", Selection(shapes=((1 << 18, 1 << 18),)).validation_cases()[:1]
    )
    assert record.verdict == "unsupported"
    assert "274,877,906,944 bytes" in record.detail


def test_data_follow_from_the_id_and_the_seed():
    (case,) = Selection(globs=(TIES,)).validation_cases()
    first, again, reseeded, second = (case.call(*a).inputs["x"] for a in ((0,), (0,), (1,), (0, 1)))
    np.testing.assert_array_equal(first, again)
    assert (first != reseeded).any()
    assert (first != second).any()
    assert len(np.unique(reference.quantize(first, 0.25, 3))) == 256


def sample_n_times(run, rounds):
    for _ in range(rounds):
        run()


class Timed(Prepared):
    def __init__(self, reading, problem=""):
        self.run, self.timer_problem = lambda: reading, lambda: problem

    load = run = read = None


@pytest.mark.parametrize(
    ("prepared", "clock", "note"),
    [
        (Timed(1e-9), "device", ""),
        (Timed(None), "wall", ""),
        (Timed(1e-9, "it reads 1 ns"), "wall", "it reads 1 ns"),
        (Timed(3600.0), "wall", "disagrees with the wall clock"),
    ],
)
def test_an_unusable_timer_gives_way_to_the_wall_clock(prepared, clock, note):
    measured = timing.measure(prepared, sample_n_times, 8)
    assert measured.clock == clock
    assert note in measured.clock_note
    assert (measured.median_s == 1e-9) == (clock == "device")


class IdleGpu(Prepared):
    """Its timer starts early, unless the run has waited in the queue."""

    head_starts, is_busy = 0, False
    load = read = None

    def keep_busy(self):
        self.head_starts, self.is_busy = self.head_starts + 1, True
        return True

    def run(self):
        was_busy, self.is_busy = self.is_busy, False
        return 1e-9 if was_busy else 4e-9


@pytest.mark.parametrize(("pace_s", "reading"), [(1e-3, 1e-9), (1.0, 4e-9)])
def test_a_short_run_on_a_gpu_is_timed_from_its_queue(pace_s, reading):
    assert set(timing.measure(IdleGpu(), sample_n_times, 8, pace_s=pace_s).samples_s) == {reading}


def test_the_timer_is_checked_on_the_run_without_a_head_start():
    gpu = IdleGpu()
    gpu.run = lambda: 1e-9 if gpu.head_starts else 3600.0
    measured = timing.measure(gpu, lambda run, count: run(), 8, pace_s=0.019)
    assert "disagrees" in measured.clock_note


def test_a_gpu_on_the_wall_clock_gets_no_head_start():
    gpu = IdleGpu()
    gpu.timer_problem = lambda: "it reads 1 ns"
    assert timing.measure(gpu, sample_n_times, 8).clock == "wall"
    assert gpu.head_starts == 0


def test_a_python_file_may_end_in_capitals(context, tmp_path):
    (path := tmp_path / "OWN.PY").write_text("from suite.reference import min_max")
    assert record_of(context, path, "min_max-float32-12x1x1x66007-seams").verdict == "exact"
