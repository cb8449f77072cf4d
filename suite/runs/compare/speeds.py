"""Decides what got slower or faster, allowing for changes in the machine's own speed.

docs/comparing.md gives the reasoning.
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
from suite.runs.compare.setups import same_platform
from suite.runs.compare.shifts import Estimates, Floats, Mask, shifts_of, trimmed
from suite.runs.folder import Run, Setup
from suite.runs.record import COPY_LAYER, DEVICE_LAYERS, Key

_MEMORY, _COMPUTE, _LAUNCH = "memory-bound", "compute-bound", "launch-bound"
_MEMORY_BOUND_SHARE = 1 / 3  # of the best copy rate
# How much a launch varies from one process to the next, on the host's cores and on a GPU.
_HOST_JITTER_S, _GPU_JITTER_S = 200e-6, 2e-6
_LAUNCH_BOUND_JITTERS = 5
_KEY = ["stage", "case", "impl"]
_OF_TIMING = ("clock", "median_s", "gb_per_s", "footprint_bytes", "form")
_FALSE_DISCOVERY_RATE = 0.05
_MIN_CONTROL_CASES = 3
# A new driver may itself have slowed the copies, so they explain at most this much drift.
_MAX_HOST_DRIFT, _MAX_GPU_DRIFT = math.log(1.5), math.log(1.1)


@dataclass(frozen=True)
class Speeds:
    findings: pd.DataFrame = field(default_factory=pd.DataFrame)
    copies: dict[str, float] = field(default_factory=dict)  # new time over old, by copy method
    typical: dict[str, float] = field(default_factory=dict)  # the median case's, by bottleneck


def compare_speeds(old: Run, new: Run, keys: Collection[Key], threshold: float) -> Speeds:
    """`threshold` is the log of the least ratio that matters."""
    if not keys:
        return Speeds()
    cases, logs = _shared_timings(old, new, keys)
    cases["change"] = np.diff(trimmed(logs).mean)
    other_clocks = cases[cases.clock != cases.clock_new]
    other_clocks = other_clocks.assign(outcome=Change.OTHER_CLOCKS, note="")
    cases = cases.drop(other_clocks.index)
    copies, cases = cases[cases.layer == COPY_LAYER], cases[~cases.layer.isin(DEVICE_LAYERS)]
    tester = _Tester(old.setup, new.setup, threshold, copies.change.median() if len(copies) else 0)
    # Cases with the same bottleneck and clock suffer alike from a busy machine.
    groups = cases.groupby(["bound", "clock"], sort=False)
    tests = [test for _, similar in groups for test in tester.tests_of(similar, logs)]
    findings = _findings(pd.concat(tests, ignore_index=True), threshold) if tests else None
    methods = [case.rpartition("-")[2] for case in copies.case]
    typical = cases.groupby("bound", sort=False).change.median()
    return Speeds(
        pd.concat([findings, other_clocks]).rename(columns={"clock": "old", "clock_new": "new"}),
        dict(zip(methods, map(math.exp, copies.change), strict=True)),
        dict(zip(typical.index, map(math.exp, typical), strict=True)),
    )


def _shared_timings(old: Run, new: Run, keys: Collection[Key]) -> tuple[pd.DataFrame, Floats]:
    """A row for each key, with its clock and bottleneck; and the log times of their rounds."""
    before, after = (_rounds(run, keys) for run in (old, new))
    old_best, new_best = (
        rounds.loc[rounds.groupby(_KEY, sort=False).median_s.idxmin()] for rounds in (before, after)
    )
    cases = old_best.merge(new_best, on=_KEY, suffixes=("", "_new"))
    device = old.setup.device
    copies = (record.timing for record in old.records.values() if record.layer == COPY_LAYER)
    peak = max((timing.gb_per_s for timing in copies if timing), default=0)
    cases["on_host"] = (cases.clock == "wall") | (device.kind != "gpu")
    cases["jitter_s"] = np.where(cases.on_host, _HOST_JITTER_S, _GPU_JITTER_S)
    is_short = cases.median_s < _LAUNCH_BOUND_JITTERS * cases.jitter_s
    is_large = cases.footprint_bytes >= device.memory_bound_bytes
    is_streaming = is_large & (cases.gb_per_s >= _MEMORY_BOUND_SHARE * peak)
    cases["bound"] = np.select([is_short, is_streaming], [_LAUNCH, _MEMORY], _COMPUTE)
    cases["note"] = (cases.form + ", now " + cases.form_new).where(cases.form != cases.form_new, "")
    seconds = [
        rounds.pivot(index=_KEY, columns="round", values="median_s").reindex(
            index=pd.MultiIndex.from_frame(cases[_KEY]),
            columns=sorted({*before["round"], *after["round"]}),
        )
        for rounds in (before, after)
    ]
    return cases, np.log(np.stack(seconds, axis=1))


def _rounds(run: Run, keys: Collection[Key]) -> pd.DataFrame:
    """A row for each timed round. Of a case timed by two clocks, only the commoner one's."""
    rounds = pd.DataFrame(
        {**key._asdict(), "layer": key.layer}
        | {name: getattr(record.timing, name) for name in _OF_TIMING}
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
        """One test for each of these similar cases, and one for each kernel's cases together."""
        similar = logs[cases.index]
        unchanged = cases.impl.map(self._is_unchanged).to_numpy(bool)
        records = cases.to_dict("records")
        for positions in cases.groupby(["impl", "layer"], sort=False).indices.values():
            is_own = np.isin(np.arange(len(cases)), positions)
            rows, own = [records[at] | {"cases": 1} for at in positions], similar[is_own]
            if len(rows) > 1:  # add the median case, which shows a small change in all of them
                note = f"{len(rows)} {rows[0]['bound']} cases together"
                together = {"case": f"{rows[0]['layer']}-*", "cases": len(rows), "note": note}
                rows.append(rows[0] | together)
                own = np.concatenate([own, shifts.median_case(own)])
            counts = [row["cases"] for row in rows]
            measured = shifts_of(own, similar, counts)
            tested, control_shift = self._shifts(own, counts, similar, is_own, unchanged)
            (old_s, new_s), sign = np.exp(trimmed(own).mean.T), np.copysign(1, tested.mean)
            least_shift = self._least_shift(rows[0], old_s, control_shift is not None)
            # Of the drifts that are plausible, the one that explains the most.
            drifts = self._drifts(rows[0], control_shift)
            drift = np.where(sign > 0, max(drifts), min(drifts))
            # A one-sided t-test of how far the shift goes beyond the drift and the least shift.
            excess = sign * (tested.mean - drift) - least_shift
            p_value = scipy.stats.t.sf(excess / np.sqrt(tested.variance), tested.freedom)
            yield pd.DataFrame(rows).assign(
                old_s=old_s,
                new_s=new_s,
                change=measured.mean,
                variance=measured.variance,
                freedom=measured.freedom,
                drift=drift,
                p_value=np.where(sign * measured.mean > least_shift, p_value, 1),
                has_single_round=np.isfinite(own).sum(axis=-1).min(axis=1) == 1,
            )

    def _shifts(
        self, own: Floats, counts: list[int], similar: Floats, is_own: Mask, unchanged: Mask
    ) -> tuple[Estimates, float | None]:
        """The shifts to test, and the median shift of the control cases if there are enough.

        Control cases are the similar cases of other kernels whose code and driver did not change.
        """
        is_control, control_shift = unchanged & ~is_own, None
        if is_control.sum() >= _MIN_CONTROL_CASES:
            controls = similar[is_control]
            own = shifts.without_common_noise(own, controls)
            similar = shifts.without_common_noise(similar, controls)
            others = shifts_of(similar[is_control], similar)
            control_shift = float(np.median(others.mean))
        else:
            others = shifts_of(similar[~is_own], similar)
        tested = shifts_of(own, similar, counts)
        if len(others.mean) >= _MIN_CONTROL_CASES and self._is_one_device:
            tested = tested._replace(variance=tested.variance + shifts.between_run_variance(others))
        return tested, control_shift

    def _least_shift(self, case: dict[Any, Any], old_s: Floats, has_controls: bool) -> Floats:
        """The smallest shift that counts as a change."""
        least = np.maximum(self.threshold, np.log1p(case["jitter_s"] / old_s))
        # Other programs may share the host's cores. Add a margin if no control case measures
        # their load, and another if the set-up is the same, so that a real change is unlikely.
        if case["on_host"] and not has_controls:
            least += shifts.HOST_MARGIN
        if case["on_host"] and self._is_unchanged(case["impl"]):
            least += shifts.HOST_MARGIN
        return np.asarray(least)

    def _drifts(self, case: dict[Any, Any], control_shift: float | None) -> list[float]:
        """The shifts that a change in the machine's own speed could have caused."""
        if control_shift is not None:
            is_streaming = case["bound"] == _MEMORY
            return [control_shift, self.copies_shift] if is_streaming else [control_shift]
        if same_platform(self.old, self.new):
            return [0, self.copies_shift]
        if not self._is_one_device:
            return [0]
        limit = _MAX_HOST_DRIFT if case["on_host"] else _MAX_GPU_DRIFT
        return [0, max(-limit, min(self.copies_shift, limit))]

    @property
    def _is_one_device(self) -> bool:
        """Two drivers may name one processor differently, so any two CPUs may be one."""
        old, new = self.old.device, self.new.device
        return old.name == new.name or old.kind == new.kind == "cpu"

    def _is_unchanged(self, label: str) -> bool:
        is_same_code = self.old.code_of(label) == self.new.code_of(label)
        return is_same_code and same_platform(self.old, self.new)


def _findings(tests: pd.DataFrame, threshold: float) -> pd.DataFrame:
    is_single = tests.cases == 1
    # Tests of whole kernels are corrected separately, or the many single cases would hide them.
    p_value = tests.groupby(is_single).p_value.transform(scipy.stats.false_discovery_control)
    low, high = shifts.interval(Estimates(*tests[["change", "variance", "freedom"]].to_numpy().T))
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
        # Two very different rounds give an interval so wide that exp would overflow.
        **{name: np.exp(np.minimum(log, 100)) for name, log in logs.items()},
    )
    return findings.sort_values("cases", key=lambda cases: cases == 1, kind="stable")
