"""Decides what got slower or faster, allowing for changes in the machine's own speed.

docs/comparing.md gives the reasoning. Arrays of `logs` hold log times by [case, run, round], the
old run first. A shift, or `change`, is the new log time minus the old. Drift is a shift of the
whole machine, as the plain copies and the control cases show it. Similar cases share a clock and a
bottleneck (`bound`). Control cases are similar cases of other kernels, whose code did not change.
"""

import math
import statistics
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import scipy  # type: ignore[import-untyped]

from suite.runs.changes import Change
from suite.runs.compare import shifts
from suite.runs.compare.shifts import Estimates, Floats, Mask, shifts_of, trimmed
from suite.runs.folder import DRIVER_LIBRARY, Run, Setup
from suite.runs.record import COPY_LAYER, DEVICE_LAYERS, Key

_MEMORY, _COMPUTE, _LAUNCH = "memory-bound", "compute-bound", "launch-bound"
_MEMORY_BOUND_SHARE = 1 / 3  # of the best copy rate
# How much a launch varies from one process to the next, on the host's cores and on a GPU.
_HOST_JITTER_S, _GPU_JITTER_S = 200e-6, 2e-6
_LAUNCH_BOUND_JITTERS = 5  # a case is launch-bound if it takes less than this many times the jitter
_KEY = ["stage", "case", "impl"]
_TIMING_FIELDS = ("clock", "median_s", "gb_per_s", "footprint_bytes", "form")
_FALSE_DISCOVERY_RATE = 0.05
_MIN_CONTROL_CASES = 3
_MAX_HOST_DRIFT, _MAX_GPU_DRIFT = math.log(1.5), math.log(1.1)


@dataclass(frozen=True)
class Speeds:
    findings: pd.DataFrame = field(default_factory=pd.DataFrame)
    copies: dict[str, float] = field(default_factory=dict)  # new time over old, by copy method
    typical: dict[str, float] = field(default_factory=dict)  # the median such ratio, by bottleneck


def compare_speeds(old: Run, new: Run, keys: Collection[Key], threshold: float) -> Speeds:
    """`threshold` is the log of the least ratio that matters."""
    if not keys:
        return Speeds()
    cases, logs = _shared_timings(old, new, keys)
    cases["change"] = np.diff(trimmed(logs).mean)  # the means are by [case, run]: new minus old
    other_clocks = cases[cases.clock != cases.clock_new]  # `clock` is the old run's
    other_clocks = other_clocks.assign(outcome=Change.OTHER_CLOCKS, note="")
    cases = cases.drop(other_clocks.index)  # not compared; the index still points into `logs`
    copies, cases = cases[cases.layer == COPY_LAYER], cases[~cases.layer.isin(DEVICE_LAYERS)]
    copies_shift = copies.change.median() if len(copies) else 0  # an estimate of the drift
    tester = _Tester(old.setup, new.setup, threshold, copies_shift)
    # Cases with the same bottleneck and clock suffer alike from a busy machine.
    groups = cases.groupby(["bound", "clock"], sort=False)
    tests = [test for _, similar in groups for test in tester.tests_of(similar, logs)]
    findings = _findings(pd.concat(tests, ignore_index=True), threshold) if tests else None
    methods = [case.rpartition("-")[2] for case in copies.case]  # a copy's id ends in its method
    typical = cases.groupby("bound", sort=False).change.median()
    clocks_as_old_and_new = {"clock": "old", "clock_new": "new"}  # for OTHER_CLOCKS findings
    return Speeds(
        findings=pd.concat([findings, other_clocks]).rename(columns=clocks_as_old_and_new),
        copies=dict(zip(methods, map(math.exp, copies.change), strict=True)),
        typical=dict(zip(typical.index, map(math.exp, typical), strict=True)),
    )


def _shared_timings(old: Run, new: Run, keys: Collection[Key]) -> tuple[pd.DataFrame, Floats]:
    """A row for each key, with its clock and bottleneck; and the log times of their rounds."""
    before, after = _rounds(old, keys), _rounds(new, keys)
    old_fastest = before.loc[before.groupby(_KEY, sort=False).median_s.idxmin()]
    new_fastest = after.loc[after.groupby(_KEY, sort=False).median_s.idxmin()]
    cases = old_fastest.merge(new_fastest, on=_KEY, suffixes=("", "_new"))  # no suffix: the old run
    device = old.setup.device
    copies = (record.timing for record in old.records.values() if record.layer == COPY_LAYER)
    peak = max((timing.gb_per_s for timing in copies if timing), default=0)
    cases["on_host"] = (cases.clock == "wall") | (device.kind != "gpu")
    cases["jitter_s"] = np.where(cases.on_host, _HOST_JITTER_S, _GPU_JITTER_S)
    is_short = cases.median_s < _LAUNCH_BOUND_JITTERS * cases.jitter_s
    is_large = cases.footprint_bytes >= device.memory_bound_bytes
    is_memory_bound = is_large & (cases.gb_per_s >= _MEMORY_BOUND_SHARE * peak)
    cases["bound"] = np.select([is_short, is_memory_bound], [_LAUNCH, _MEMORY], _COMPUTE)
    cases["note"] = (cases.form + ", now " + cases.form_new).where(cases.form != cases.form_new, "")
    case_keys = pd.MultiIndex.from_frame(cases[_KEY])
    round_numbers = sorted({*before["round"], *after["round"]})
    seconds = []  # for each run a table by [case, round], with NaN where it lacks the round
    for rounds in (before, after):
        table = rounds.pivot(index=_KEY, columns="round", values="median_s")
        seconds.append(table.reindex(index=case_keys, columns=round_numbers))
    return cases, np.log(np.stack(seconds, axis=1))


def _rounds(run: Run, keys: Collection[Key]) -> pd.DataFrame:
    """A row for each timed round. If a case's rounds differ in clock, the commoner is kept."""
    rounds = pd.DataFrame(
        {**key._asdict(), "layer": key.layer}
        | {name: getattr(record.timing, name) for name in _TIMING_FIELDS}
        for key, record in run.records.items()
        if record.timing and key.in_any_round in keys
    )
    return rounds[rounds.clock == rounds.groupby(_KEY).clock.transform(statistics.mode)]


@dataclass(frozen=True)
class _Tester:
    """Tests whether a shift in log time exceeds both the threshold and the machine's drift."""

    old: Setup
    new: Setup
    threshold: float
    copies_shift: float

    def tests_of(self, cases: pd.DataFrame, logs: Floats) -> Iterator[pd.DataFrame]:
        """Tests each case, and each kernel's median case. A kernel is an implementation's layer."""
        similar_logs = logs[cases.index]
        is_unchanged = cases.impl.map(self._is_unchanged).to_numpy(bool)
        records = cases.to_dict("records")
        for positions in cases.groupby(["impl", "layer"], sort=False).indices.values():
            in_kernel = np.isin(np.arange(len(cases)), positions)
            kernel_logs = similar_logs[in_kernel]
            rows = [records[at] | {"cases": 1} for at in positions]
            if len(rows) > 1:  # add the median case, which shows a small change in all of them
                note = f"{len(rows)} {rows[0]['bound']} cases together"
                together = {"case": f"{rows[0]['layer']}-*", "cases": len(rows), "note": note}
                rows.append(rows[0] | together)
                kernel_logs = np.concatenate([kernel_logs, shifts.median_case(kernel_logs)])
            case_counts = [row["cases"] for row in rows]
            # The measured shift is reported. The test uses one corrected for round-to-round noise.
            measured = shifts_of(kernel_logs, similar_logs, case_counts)
            is_other, is_control = ~in_kernel, ~in_kernel & is_unchanged
            corrected, control_shift = self._corrected_shifts(
                kernel_logs, case_counts, similar_logs, is_other, is_control
            )
            old_s, new_s = np.exp(trimmed(kernel_logs).mean.T)
            sign = np.copysign(1, corrected.mean)  # 1 for slower, -1 for faster
            least_shift = self._least_shift(rows[0], old_s, control_shift is not None)
            # Of the drifts that are plausible, the one that explains the most.
            drifts = self._drifts(rows[0], control_shift)
            drift = np.where(sign > 0, max(drifts), min(drifts))
            # A one-sided t-test of how far the shift goes beyond the drift and the least shift.
            excess = sign * (corrected.mean - drift) - least_shift
            p_value = scipy.stats.t.sf(excess / np.sqrt(corrected.variance), corrected.freedom)
            is_large_enough = sign * measured.mean > least_shift  # even without the correction
            round_counts = np.isfinite(kernel_logs).sum(axis=-1)  # by [case, run]
            yield pd.DataFrame(rows).assign(
                old_s=old_s,
                new_s=new_s,
                change=measured.mean,
                variance=measured.variance,
                freedom=measured.freedom,
                drift=drift,
                p_value=np.where(is_large_enough, p_value, 1),
                has_single_round=round_counts.min(axis=1) == 1,
            )

    def _corrected_shifts(
        self, logs: Floats, case_counts: list[int], pool: Floats, is_other: Mask, is_control: Mask
    ) -> tuple[Estimates, float | None]:
        """One kernel's shifts without the machine's noise, and the controls' median shift."""
        # `pool` has the logs of all similar cases. The masks mark other kernels' and control cases.
        has_controls = is_control.sum() >= _MIN_CONTROL_CASES
        if has_controls:
            control_logs = pool[is_control]
            logs = shifts.without_common_noise(logs, control_logs)
            pool = shifts.without_common_noise(pool, control_logs)
        corrected = shifts_of(logs, similar=pool, case_counts=case_counts)
        # The shifts of the controls, or without enough controls those of all other kernels' cases.
        others = shifts_of(pool[is_control if has_controls else is_other], similar=pool)
        control_shift = float(np.median(others.mean)) if has_controls else None
        # On one device, scatter among `others` is noise. Between two devices it may be real.
        if len(others.mean) >= _MIN_CONTROL_CASES and self._may_be_one_device:
            variance = corrected.variance + shifts.between_run_variance(others)
            corrected = corrected._replace(variance=variance)
        return corrected, control_shift

    def _least_shift(self, case: dict[Any, Any], old_s: Floats, has_controls: bool) -> Floats:
        """The least shift that counts as a change: the threshold, or the jitter as a log ratio."""
        least = np.maximum(self.threshold, np.log1p(case["jitter_s"] / old_s))
        if case["on_host"] and not has_controls:  # nothing measures the load of other programs
            least += shifts.HOST_MARGIN
        if case["on_host"] and self._is_unchanged(case["impl"]):  # such code rarely changes speed
            least += shifts.HOST_MARGIN
        return np.asarray(least)

    def _drifts(self, case: dict[Any, Any], control_shift: float | None) -> list[float]:
        """Candidates for the drift, with 0 for none. A change must go beyond all of them."""
        if control_shift is not None:  # the copies count only if memory bounds the case as well
            is_memory_bound = case["bound"] == _MEMORY
            return [control_shift, self.copies_shift] if is_memory_bound else [control_shift]
        if same_platform(self.old, self.new):  # same device and driver: the copies' shift is drift
            return [0, self.copies_shift]
        if not self._may_be_one_device:  # the copies of two devices say nothing about drift
            return [0]
        # Another driver may itself have changed the copies, so at most `limit` counts as drift.
        limit = _MAX_HOST_DRIFT if case["on_host"] else _MAX_GPU_DRIFT
        return [0, max(-limit, min(self.copies_shift, limit))]

    @property
    def _may_be_one_device(self) -> bool:
        """Two drivers may name one processor differently, so any two CPUs may be one."""
        old, new = self.old.device, self.new.device
        return old.name == new.name or old.kind == new.kind == "cpu"

    def _is_unchanged(self, label: str) -> bool:
        is_same_code = self.old.code_of(label) == self.new.code_of(label)
        return is_same_code and same_platform(self.old, self.new)


def same_platform(old: Setup, new: Setup) -> bool:
    old_library, new_library = old.digests.get(DRIVER_LIBRARY), new.digests.get(DRIVER_LIBRARY)
    return (
        (old_library is None or new_library is None or old_library == new_library)
        and old.driver_digest == new.driver_digest  # of the file given with --driver, or None
        and old.device.identity == new.device.identity
        and old.device.driver_version == new.device.driver_version
        and old.environment == new.environment
    )


def _findings(tests: pd.DataFrame, threshold: float) -> pd.DataFrame:
    """`threshold` is a log ratio. Each p-value tests that a change exceeds it, beyond the drift."""
    is_single = tests.cases == 1  # `cases` is a count; other rows are a kernel's median case
    # The two sorts of rows are corrected for multiple testing separately.
    p_value = tests.groupby(is_single).p_value.transform(scipy.stats.false_discovery_control)
    mean, variance, freedom = tests[["change", "variance", "freedom"]].to_numpy().T
    low, high = shifts.interval(Estimates(mean, variance, freedom))
    is_significant = p_value < _FALSE_DISCOVERY_RATE
    is_same = (-threshold < low) & (high < threshold)
    outcome = np.select(
        [is_significant & (tests.change > 0), is_significant, is_same],
        [Change.SLOWER, Change.FASTER, Change.SAME_SPEED],
        Change.INCONCLUSIVE,
    )
    is_drift = (tests.change.abs() > threshold) & ((tests.change - tests.drift).abs() < threshold)
    why = np.select([tests.has_single_round, is_drift], ["a single round", "may be drift"], "")
    why = np.where(outcome == Change.INCONCLUSIVE, why, "")
    logs: dict[str, Any] = {"ratio": tests.change, "low": low, "high": high, "drift": tests.drift}
    findings = tests.assign(
        outcome=outcome,
        p_value=p_value,
        old_s=tests.old_s.where(is_single),
        new_s=tests.new_s.where(is_single),
        note=["; ".join(filter(None, notes)) for notes in zip(tests.note, why, strict=True)],
        # These log columns become ratios. The cap keeps exp from overflowing on a wide interval.
        **{name: np.exp(np.minimum(log, 100)) for name, log in logs.items()},
    )
    return pd.concat([findings[~is_single], findings[is_single]])
