"""What changed between two runs: set-ups, verdicts and speeds."""

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass

import pandas as pd

from suite.runs.changes import Change, change_between, is_worse, worst_rounds
from suite.runs.compare.setups import Difference, differences
from suite.runs.compare.speeds import Speeds, compare_speeds
from suite.runs.evidence import is_exact, why_unfinished
from suite.runs.folder import Run
from suite.runs.record import ARITHMETIC_LAYER, COPY_LAYER, PROBE_LAYER, Key, Record, Verdict

# `old` and `new` hold verdicts, or for OTHER_CLOCKS the clocks. `ratio` is new time over old, with
# the 95% interval `low` to `high`. `drift` is the ratio that the machine's own speed may explain.
FINDING_COLUMNS = (
    *("outcome", "regression", "stage", "case", "layer", "impl", "old", "new"),
    *("old_s", "new_s", "ratio", "low", "high", "drift", "p_value", "note"),
)
# These measure the device, and are no result of an implementation.
_PEAK_LAYERS = (COPY_LAYER, ARITHMETIC_LAYER)
_REGRESSIONS = (Change.BROKE, Change.NEW_FAILURE, Change.NO_LONGER_RUNS, Change.SLOWER)


@dataclass(frozen=True)
class RunComparison:
    old: Run
    new: Run
    differences: list[Difference]
    shared: int  # results that both runs have, on the same inputs
    findings: pd.DataFrame  # with FINDING_COLUMNS, in the order of Change
    speeds: Speeds

    @property
    def regressions(self) -> int:
        return int(self.findings.regression.sum())

    @property
    def shortfalls(self) -> list[str]:
        """An unfinished run is never a pass, on either side."""
        sides = {"old": why_unfinished(self.old), "new": why_unfinished(self.new)}
        return [f"The {side} run is unfinished: {why}." for side, why in sides.items() if why]


@dataclass(frozen=True)
class Unpaired:
    run: Run
    failures: list[Record]  # only of a new run: with no old one to compare, each is a regression


def paired(old: Sequence[Run], new: Sequence[Run]) -> tuple[list[tuple[Run, Run]], list[Run]]:
    """The runs that belong together, and those that are left over."""
    if len(old) == len(new) == 1:
        return [(old[0], new[0])], []
    # Tried in this order, each on the runs that are still unpaired.
    pairing_keys: list[Callable[[Run], Hashable]] = [
        lambda run: (run.folder.parent.name, run.folder.name),
        lambda run: run.folder.name,
        lambda run: run.setup.device.identity,
        lambda run: (run.setup.device.full_name, run.setup.device.ordinal),
    ]
    pairs, old, new = [], list(old), list(new)
    for pairing_key in pairing_keys:
        for wanted in dict.fromkeys(map(pairing_key, old)):
            olds = [run for run in old if pairing_key(run) == wanted]
            news = [run for run in new if pairing_key(run) == wanted]
            if len(olds) == len(news) == 1:
                pairs.append((olds[0], news[0]))
                old.remove(olds[0])
                new.remove(news[0])
    return pairs, [*old, *new]


def without_counterpart(run: Run, *, is_new: bool, exact: bool) -> Unpaired:
    records = worst_rounds(run.records.values()).values() if is_new else ()
    failures = [record for record in records if record.fails(exact or is_exact(run, record.stage))]
    return Unpaired(run, failures)


def compare_runs(old: Run, new: Run, *, exact: bool, threshold: float) -> RunComparison:
    """`threshold` is the least change of speed that matters, as a fraction."""
    before, after = worst_rounds(old.records.values()), worst_rounds(new.records.values())
    rows, shared = [], []  # `shared` gets the keys that both runs have, on the same inputs
    unfinished = {key.in_any_round for key in new.missing}
    for key in before | after:
        was, now = before.get(key), after.get(key)  # the old record and the new one, or None
        # What failed under the new run's own --exact fails here too.
        is_strict = exact or is_exact(new, key.stage)
        outcome, note = None, ""
        if was and now and not _on_other_inputs(was, now, old.setup.seed == new.setup.seed):
            shared.append(key)
            outcome, note = _outcome(was, now, is_strict), now.headline
        elif now and now.fails(is_strict):  # a failure counts even with nothing to compare it to
            is_new = not was or is_worse(was, now, exact=is_strict)
            outcome = Change.NEW_FAILURE if is_new else Change.STILL_FAILS
            note = ": ".join(filter(None, [Change.OTHER_INPUTS if was else "", now.headline]))
        elif key.layer in _PEAK_LAYERS:
            continue  # these only measure the device, so one run may lack them
        elif was:
            outcome = Change.OTHER_INPUTS if now else _outcome_of_absence(was, new, unfinished)
        elif now and now.ran:
            outcome = Change.ONLY_NEW
        if outcome:
            verdicts = (record.verdict if record else "" for record in (was, now))
            rows.append((*key, key.layer, outcome, *verdicts, note))
    results = [(before[key], after[key]) for key in shared if key.layer not in _PEAK_LAYERS]
    shared_count = sum(was.is_evidence or now.is_evidence for was, now in results)  # with output
    # A wrong result has no speed, whichever round showed it.
    timed = {key for key in shared if before[key].timing and after[key].timing}
    wrong = {key for key in timed if before[key].verdict.fails() or after[key].verdict.fails()}
    speeds = compare_speeds(old, new, timed - wrong, math.log1p(threshold))  # it works in log time
    changes = pd.DataFrame(rows, columns=[*Key._fields, "layer", "outcome", "old", "new", "note"])
    findings = pd.concat([changes, speeds.findings], ignore_index=True)
    findings["regression"] = findings.outcome.isin(_REGRESSIONS)
    order = findings.outcome.map(list(Change).index).argsort(kind="stable")  # as Change lists them
    findings = findings.iloc[order].reindex(columns=FINDING_COLUMNS)
    return RunComparison(old, new, differences(old, new), shared_count, findings, speeds)


def _outcome_of_absence(old: Record, new: Run, unfinished: set[Key]) -> Change | None:
    """Why the new run has no record for a case of the old one."""
    if old.key.in_any_round in unfinished or old.stage in new.unstarted_stages:
        return Change.UNFINISHED
    if not old.ran:
        return None
    # A run plans no case of a layer that is not offered. A label not in `offers` offers them all.
    is_offered = old.layer in new.setup.offers.get(old.impl, [old.layer])
    return Change.ONLY_OLD if is_offered else Change.NO_LONGER_RUNS


def _on_other_inputs(old: Record, new: Record, same_seed: bool) -> bool:
    if old.input_digest and new.input_digest:
        return old.input_digest != new.input_digest
    # A crash or an unsupported case leaves no digest. Then the seed decides, except for a probe.
    return not same_seed and old.layer != PROBE_LAYER


def _outcome(old: Record, new: Record, exact: bool) -> Change | None:
    """What to list for a case that both runs have; None if there is nothing to list."""
    if old.verdict is Verdict.UNSUPPORTED:
        if new.verdict is Verdict.UNSUPPORTED:  # with a timing, it is a stand-in
            return Change.NO_LONGER_RUNS if old.timing and not new.timing else None
        return Change.BROKE if new.fails(exact) else Change.NOW_RUNS
    change = change_between(old, new, exact=exact)
    if change not in (Change.NONE, Change.INCOMPARABLE):
        return change
    if old.verdict is new.verdict or new.verdict is Verdict.UNSUPPORTED:
        return None  # here, UNSUPPORTED is of a case without output, and so no loss
    return Change.NOW_EXACT if new.verdict is Verdict.EXACT else Change.NOW_PERMITTED
