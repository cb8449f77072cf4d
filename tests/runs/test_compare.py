"""Comparisons of seeded synthetic runs, whose truth is known."""

import csv
import io
import re

import numpy as np
import pytest
from helpers import FROZEN, clquant, stored_run
from made_runs import saved
from msgspec.structs import replace

from suite.runs.changes import Change
from suite.runs.compare import compare_runs, differences, paired
from suite.runs.folder import Run
from suite.runs.record import Key, Timing, Verdict, record_for

SETUP = replace(stored_run(FROZEN).setup, implementations={"tuned": "a", "stock": "a"})
EDITED = replace(SETUP, implementations={"tuned": "b", "stock": "a"})
UPDATED = replace(SETUP, device=replace(SETUP.device, driver_version="9"))
LAYERS = [f"layer{number}" for number in range(6)]
# The sizes of a sweep, by their bytes and a quick kernel's seconds.
SIZES = [(1 << 13, 2e-5), (1 << 19, 6e-5), (1 << 25, 2e-3), *[(1 << 28, 0.015)] * 4]


def run_of(records, setup=SETUP, folder=FROZEN):
    return Run(
        folder,
        setup,
        [record.key for record in records],
        {record.key: record for record in records},
    )


def result(case, verdict="exact", digest="same", **fields):
    return record_for(
        Key("validation", case, "tuned"), Verdict(verdict), input_digest=digest, **fields
    )


def timed(case, impl, round_, seconds, nbytes=1 << 28, clock="device", samples=3):
    sizes = {"bytes": nbytes, "footprint_bytes": nbytes}
    timing = Timing(clock=clock, samples_s=(seconds,) * samples, wall_s=seconds, **sizes)
    key = Key("benchmark", case, impl, round_)
    return record_for(key, Verdict.EXACT, input_digest="same", timing=timing)


def machine(seed, noise, setup=SETUP, slowdown=lambda layer, impl: 1, rounds=4):
    """At a noise of 0.1, runs drift by 30%, rounds stall, and launches jump by factors."""
    rng = np.random.default_rng(seed)
    whole, memory, launch = rng.normal(0, noise, 3) * (1, 1, 5)
    cases = [(f"copy-float32-{n}", "driver", 1 << 29, 0.02, memory) for n in range(3)]
    for layer in LAYERS:
        for number, (nbytes, seconds) in enumerate(SIZES):
            for impl, factor in (("tuned", 1), ("stock", 8)):
                own = memory * (nbytes == 1 << 28 and factor == 1) + rng.normal(0, noise / 3)
                own += (launch + rng.normal(0, 2 * noise)) * (seconds * factor < 1e-4)
                cases.append((f"{layer}-float32-{number}", impl, nbytes, seconds * factor, own))
    records = []
    for round_ in range(rounds):
        now = whole + rng.normal(0, noise / 2)
        for case, impl, nbytes, seconds, own in cases:
            stall = rng.exponential(5 * noise) * (rng.random() < 0.08)
            seconds *= np.exp(now + own + rng.normal(0, noise * 0.7) + stall)
            seconds *= slowdown(case.partition("-")[0], impl)
            records.append(timed(case, impl, round_, float(seconds), nbytes))
    return run_of(records, setup)


def compared(old, new, exact=False):
    return compare_runs(old, new, exact=exact, threshold=0.1)


def kernels(comparison, outcome):
    return {(f.layer, f.impl) for f in comparison.findings.itertuples() if f.outcome == outcome}


def one_kernel(factor):
    return lambda layer, impl: factor if (layer, impl) == ("layer2", "tuned") else 1


@pytest.mark.parametrize("setup", [SETUP, EDITED, UPDATED], ids=["same", "edited", "updated"])
@pytest.mark.slow
def test_noise_raises_no_regression(setup):
    for seed in range(10):
        assert not compared(machine(seed, 0.1), machine(100 + seed, 0.1, setup)).regressions


@pytest.mark.slow
def test_a_kernel_that_takes_half_as_long_again_is_found_and_no_other():
    runs = [(machine(n, 0.06), machine(100 + n, 0.06, EDITED, one_kernel(1.5))) for n in range(10)]
    found = [kernels(compared(old, new), Change.SLOWER) for old, new in runs]
    assert found.count({("layer2", "tuned")}) >= 9
    assert kernels(compared(*runs[0][::-1]), Change.FASTER) == {("layer2", "tuned")}


def test_rounds_that_are_slow_for_all_cases_hide_no_change():
    def with_slow_rounds(run, factors):
        timings = ((record, record.timing) for record in run.records.values())
        records = [
            timed(r.case, r.impl, r.round, t.median_s * factors[r.round], t.bytes)
            for r, t in timings
        ]
        return run_of(records, run.setup)

    old = with_slow_rounds(machine(0, 0.02), (1, 2, 1.4, 3))
    new = with_slow_rounds(machine(1, 0.02, EDITED, one_kernel(1.5)), (2.5, 1.3, 1, 2))
    assert kernels(compared(old, new), Change.SLOWER) == {("layer2", "tuned")}


def test_another_tuning_counts_as_changed_code_for_tuned_alone():
    def slower(setup):
        new = machine(1, 0.002, setup, lambda _, impl: 1.14 if impl == "tuned" else 1)
        return kernels(compared(machine(0, 0.002), new), Change.SLOWER)

    assert slower(SETUP) == set()
    retuned = slower(replace(SETUP, digests={"tuning": "1"}))
    assert retuned == slower(EDITED) == {(layer, "tuned") for layer in LAYERS}


def test_an_arithmetic_peak_is_no_result_and_no_news():
    old = run_of([result("a-1"), timed("arithmetic-int8", "driver", 0, 1)])
    peaks = [timed(f"arithmetic-{name}", "driver", 0, 99) for name in ("int8", "float32")]
    found = compared(old, run_of([result("a-1"), *peaks]))
    assert (found.shared, len(found.findings)) == (1, 0)


def test_a_quiet_machine_shows_small_changes_and_that_the_rest_is_the_same():
    def outcomes(factor):
        new = machine(1, 0.002, EDITED, one_kernel(factor))
        return set(compared(machine(0, 0.002), new).findings.outcome)

    assert outcomes(1.04) == {Change.SAME_SPEED}
    # At a few microseconds, a quarter more is within a launch's jitter.
    assert outcomes(1.25) == {Change.SAME_SPEED, Change.SLOWER, Change.INCONCLUSIVE}


def test_the_interval_holds_the_true_ratio_as_often_as_it_says():
    rng = np.random.default_rng(0)
    keys = [(f"a-{case}", "tuned", round_) for case in range(400) for round_ in range(4)]
    old, new = (
        run_of([timed(*key, factor * float(rng.lognormal(0, 0.1))) for key in keys])
        for factor in (1, 1.3)
    )
    findings = compared(old, new).findings
    assert 0.92 < np.mean((findings.low < 1.3) & (findings.high > 1.3)) < 0.99


@pytest.mark.parametrize(("factor", "outcome"), [(1.5, Change.INCONCLUSIVE), (30, Change.SLOWER)])
def test_many_samples_do_not_make_up_for_a_single_round(factor, outcome):
    old, new = (run_of([timed("a-1", "tuned", 0, seconds, samples=50)]) for seconds in (1, factor))
    assert list(compared(old, new).findings.outcome) == [outcome]


@pytest.mark.parametrize(
    ("copies", "layers", "status"), [(1.4, 1.4, 0), (1, 1.4, 1), (3, 3, 1)], ids=str
)
@pytest.mark.slow
def test_a_driver_that_slows_everything_does_not_vanish_as_drift(tmp_path, copies, layers, status):
    new = machine(1, 0.002, UPDATED, lambda layer, _: copies if layer == "copy" else layers)
    done = clquant("compare", saved(machine(0, 0.002), tmp_path / "a"), saved(new, tmp_path / "b"))
    assert done.exit_code == status
    assert f"Copies: 0 {copies:.1f}" in done.output
    assert status or "Much got slower at once" in done.output
    assert done.output.index("Language 9") < done.output.index("Copies")


@pytest.mark.parametrize(
    ("old", "new", "outcome", "with_exact"),
    [
        ("exact", "fail", "broke", "broke"),
        ("permitted", "crash", "broke", "broke"),
        ("unsupported", "fail", "broke", "broke"),
        ("timeout", "exact", "fixed", "fixed"),
        ("fail", "crash", "still fails", "still fails"),
        ("exact", "permitted", "exact to permitted", "broke"),
        ("permitted", "exact", "permitted to exact", "fixed"),
        ("exact", "unsupported", "no longer runs", "no longer runs"),
        ("unsupported", "exact", "now runs", "now runs"),
    ],
)
def test_changes_of_verdict(old, new, outcome, with_exact):
    runs = run_of([result("a-1", old)]), run_of([result("a-1", new)])
    assert [compared(*runs, exact).findings.outcome.item() for exact in (False, True)] == [
        outcome,
        with_exact,
    ]


def test_what_is_not_alike_is_not_compared():
    late_failure = record_for(Key("benchmark", "late-1", "tuned", 1), Verdict.CRASH)
    old = [result("data-1"), result("gone-1"), timed("clock-1", "tuned", 0, 1)]
    new = [result("data-1", "exact", "other"), result("added-1")]
    new += [timed("clock-1", "tuned", 0, 99, clock="wall"), timed("late-1", "tuned", 0, 1e-3)]
    found = compared(run_of([*old, timed("late-1", "tuned", 0, 1)]), run_of([*new, late_failure]))
    assert [(row.layer, row.outcome) for row in found.findings.itertuples()] == [
        ("late", "broke"),
        ("data", "on different inputs"),
        ("clock", "on different clocks"),
        ("gone", "only in old"),
        ("added", "only in new"),
    ]
    assert ("clocks", "device", "device, wall") in found.differences


def test_runs_without_a_shared_case_are_a_wrong_call(tmp_path):
    old = saved(run_of([result("a-1"), timed("copy-1", "driver", 0, 1)]), tmp_path / "old")
    new = run_of(
        [result("a-1", "exact", ""), timed("copy-1", "driver", 0, 1)], replace(SETUP, seed=1)
    )
    done = clquant("compare", old, saved(new, tmp_path / "new"))
    assert (done.exit_code, "share no case" in done.stderr) == (2, True)


def compared_by_command(tmp_path, old, new, *more):
    done = clquant("compare", saved(old, tmp_path / "old"), saved(new, tmp_path / "new"), *more)
    return done.exit_code, " ".join(done.stdout.split())


CRASHED_COPY = record_for(Key("benchmark", "copy-1", "driver"), Verdict.CRASH, detail="why")


@pytest.mark.parametrize("shared", [[], [result("b-1")]], ids=["alone", "beside a shared case"])
@pytest.mark.parametrize(
    ("old", "new", "setup"),
    [
        ([result("a-1")], result("a-1", "fail", "other", detail="why"), SETUP),
        ([result("a-1")], result("a-1", "crash", "", detail="why"), replace(SETUP, seed=1)),
        ([], result("a-1", "timeout", detail="why"), SETUP),
        ([], CRASHED_COPY, SETUP),
    ],
    ids=["another tensor", "another seed", "a new case", "a new copy"],
)
def test_a_failure_without_its_like_in_the_old_run_is_a_regression(
    tmp_path, old, new, setup, shared
):
    status, text = compared_by_command(
        tmp_path, run_of([*shared, *old]), run_of([*shared, new], setup)
    )
    assert (status, "1 regression" in text, "No regression" in text) == (1, True, False)
    assert re.search(f"New failure: 1 .*{new.case} .*{new.verdict} .*why", text)


def test_a_case_that_fails_on_both_inputs_is_listed_as_still_failing():
    found = compared(run_of([result("a-1", "fail")]), run_of([result("a-1", "fail", "other")]))
    (row,) = found.findings.itertuples()
    assert (row.outcome, row.note, row.regression) == ("still fails", "on different inputs", False)


def test_what_failed_by_the_new_runs_own_exact_is_a_regression():
    strict = replace(SETUP, options={"validation": {"exact": True}})
    found = compared(run_of([result("a-1")]), run_of([result("a-1", "permitted")], strict))
    assert list(found.findings.outcome) == ["broke"]


def test_trouble_that_left_cases_without_a_verdict_is_no_pass():
    new = run_of([result("a-1")], replace(SETUP, troubles=("the disk is full",)))
    assert compared(run_of([result("a-1")]), new).shortfalls == [
        "The new run is unfinished: the disk is full."
    ]


@pytest.mark.parametrize("form", ["terminal", "markdown", "csv"])
def test_a_failure_on_a_device_that_only_the_new_side_has_is_a_regression(tmp_path, form):
    added = replace(SETUP, device=replace(SETUP.device, name="added"))
    for side in ("old", "new"):
        saved(run_of([result("a-1")]), tmp_path / side / "first")
    saved(run_of([result("b-1", "fail", detail="why")], added), tmp_path / "new" / "second")
    done = clquant("compare", tmp_path / "old", tmp_path / "new", f"--format={form}")
    assert done.exit_code == 1
    assert re.search("b-1.*tuned.*fail.*why", done.stdout)
    assert clquant("compare", tmp_path / "new", tmp_path / "old").exit_code == 0


def test_devices_are_paired_across_a_driver_update(tmp_path):
    def on(name, setup):
        named = replace(setup, device=replace(setup.device, name=name))
        return run_of([], named, tmp_path / f"{name}-{setup.device.driver_version}")

    old, new = [on(name, SETUP) for name in "abc"], [on(name, UPDATED) for name in "ba"]
    assert paired(old, new) == ([(old[0], new[1]), (old[1], new[0])], [old[2]])


def test_names_stay_text_in_every_format(tmp_path):
    name = "=a|`<b>[red]\x1b[2J @all"
    setup = replace(SETUP, device=replace(SETUP.device, name=name))
    old = saved(run_of([result(name)]), tmp_path / "old")
    new = saved(run_of([result(name, "fail", detail=name)], setup), tmp_path / "new")
    terminal, markdown, table = (
        clquant("compare", old, new, f"--format={form}").stdout
        for form in ("terminal", "markdown", "csv")
    )
    assert "\x1b" not in terminal + markdown + table
    assert "<b>[red]" in terminal
    assert "| `=a\\|'<b>[red]?[2J @all` |" in markdown
    assert markdown.startswith("## =a\\|\\`\\<b\\>\\[red\\]?\\[2J @\u200ball")
    row = list(csv.DictReader(io.StringIO(table)))[-1]
    assert (row["outcome"], row["regression"], row["case"][:3]) == ("broke", "True", "'=a")


def test_what_the_first_release_did_not_record_is_no_difference():
    def found(old, new):
        return [difference.what for difference in differences(run_of([], old), run_of([], new))]

    device = replace(SETUP.device, max_image2d_size=(64, 64))
    later = replace(SETUP, device=device, digests={"package numpy": "2.4"})
    assert found(SETUP, later) == found(later, SETUP) == []
    assert found(SETUP, replace(later, digests={"tuning": "a"})) == ["tuning"]
    other = replace(SETUP, digests={"package numpy": "2.5"})
    assert found(later, other) == ["device's max_image2d_size", "package numpy"]
