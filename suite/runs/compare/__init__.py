"""What changed between two runs: set-ups, verdicts and speeds."""

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass

from suite.runs.changes import Change, change_between, standing
from suite.runs.compare.findings import Finding, Outcome
from suite.runs.compare.setups import Difference, differences
from suite.runs.compare.speeds import Speeds, compare_speeds
from suite.runs.folder import Run
from suite.runs.record import COPY_LAYER, PROBE_LAYER, Key, Record, Verdict

_OUTCOMES = {
    Change.BROKE: Outcome.BROKE,
    Change.FIXED: Outcome.FIXED,
    Change.STILL_FAILS: Outcome.STILL_FAILS,
    Change.NO_LONGER_RUNS: Outcome.NO_LONGER_RUNS,
}


@dataclass(frozen=True)
class Comparison:
    old: Run
    new: Run
    differences: list[Difference]
    shared: int  # results that both runs have, on the same inputs
    verdicts: list[Finding]
    speeds: Speeds

    @property
    def findings(self) -> list[Finding]:
        order = list(Outcome)
        found = [*self.verdicts, *self.speeds.findings]
        return sorted(found, key=lambda each: order.index(each.outcome))

    @property
    def regressions(self) -> list[Finding]:
        return [each for each in self.findings if each.outcome.is_regression]

    @property
    def shortfalls(self) -> list[str]:
        """An unfinished run is never a pass, on either side."""
        sides = {"old": self.old.shortfall, "new": self.new.shortfall}
        return [f"The {side} run is unfinished: {why}." for side, why in sides.items() if why]


def paired(old: Sequence[Run], new: Sequence[Run]) -> tuple[list[tuple[Run, Run]], list[Run]]:
    """The runs that belong together, and those that are left over."""
    if len(old) == len(new) == 1:
        return [(old[0], new[0])], []
    likenesses: list[Callable[[Run], Hashable]] = [
        lambda run: (run.folder.parent.name, run.folder.name),
        lambda run: run.folder.name,
        lambda run: run.setup.device.identity,
        lambda run: (run.setup.device.name, run.setup.device.ordinal),
    ]
    pairs, old, new = [], list(old), list(new)
    for likeness in likenesses:
        for wanted in dict.fromkeys(map(likeness, old)):
            olds, news = ([run for run in side if likeness(run) == wanted] for side in (old, new))
            if len(olds) == len(news) == 1:
                pairs.append((olds[0], news[0]))
                old.remove(olds[0])
                new.remove(news[0])
    return pairs, [*old, *new]


def compare_runs(old: Run, new: Run, *, exact: bool, threshold: float) -> Comparison:
    """`threshold` is the least change of speed that matters, as a fraction."""
    before, after = standing(old.records.values()), standing(new.records.values())
    findings, shared = [], list[Key]()
    unfinished = {key.in_any_round for key in new.missing}
    for key in before | after:
        if key.layer == COPY_LAYER and not (key in before and key in after):
            continue
        if key not in after:
            if outcome := _outcome_of_absence(before[key], new, unfinished):
                findings.append(Finding(outcome, key, before[key].verdict))
        elif key not in before:
            if after[key].ran:
                findings.append(Finding(Outcome.ONLY_NEW, key, "", after[key].verdict))
        elif _on_other_inputs(before[key], after[key], old.setup.seed == new.setup.seed):
            findings.append(Finding(Outcome.OTHER_INPUTS, key))
        else:
            shared.append(key)
            if outcome := _outcome(before[key], after[key], exact):
                verdicts = before[key].verdict, after[key].verdict
                findings.append(Finding(outcome, key, *verdicts, note=after[key].headline))
    # A wrong result has no speed, whichever round showed it.
    right = [key for key in shared if _has_speed(before[key]) and _has_speed(after[key])]
    speeds = compare_speeds(old, new, right, math.log1p(threshold))
    count = sum(
        key.layer != COPY_LAYER and (before[key].is_evidence or after[key].is_evidence)
        for key in shared
    )
    return Comparison(old, new, differences(old, new), count, findings, speeds)


def _has_speed(record: Record) -> bool:
    return record.timing is not None and not record.verdict.fails()


def _outcome_of_absence(old: Record, new: Run, unfinished: set[Key]) -> Outcome | None:
    if old.key.in_any_round in unfinished or old.stage in new.unstarted_stages:
        return Outcome.UNFINISHED
    if not old.ran:
        return None
    # A run plans no case of a layer that the implementation does not offer.
    is_offered = old.layer in new.setup.offers.get(old.impl, [old.layer])
    return Outcome.ONLY_OLD if is_offered else Outcome.NO_LONGER_RUNS


def _on_other_inputs(old: Record, new: Record, same_seed: bool) -> bool:
    if old.input_digest and new.input_digest:
        return old.input_digest != new.input_digest
    # A crash or an unsupported case leaves no digest; the seed then speaks for the data.
    return not same_seed and old.layer != PROBE_LAYER


def _outcome(old: Record, new: Record, exact: bool) -> Outcome | None:
    if old.verdict is Verdict.UNSUPPORTED:
        if new.verdict is Verdict.UNSUPPORTED:
            return Outcome.NO_LONGER_RUNS if old.timing and not new.timing else None
        return Outcome.BROKE if new.verdict.fails(exact) else Outcome.NOW_RUNS
    if outcome := _OUTCOMES.get(change_between(old, new, exact=exact)):
        return outcome
    if old.verdict is new.verdict or new.verdict is Verdict.UNSUPPORTED:
        return None
    return Outcome.NOW_EXACT if new.verdict is Verdict.EXACT else Outcome.NOW_PERMITTED
