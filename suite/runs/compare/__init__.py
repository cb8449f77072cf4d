"""What changed between two runs: set-ups, verdicts and speeds."""

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import msgspec
import pandas as pd

from suite.runs.changes import Change, change_between, is_worse, worst_rounds
from suite.runs.compare.speeds import Speeds, compare_speeds
from suite.runs.evidence import is_exact, why_unfinished
from suite.runs.folder import DRIVER_LIBRARY, Run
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
_ABSENT = "none"


class Difference(NamedTuple):
    what: str
    old: str
    new: str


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
        is_strict = exact or is_exact(new, key.stage)  # the new run's own --exact holds here too
        if was and now and _on_same_inputs(was, now, old.setup.seed == new.setup.seed):
            shared.append(key)
            outcome, note = _change_to_list(was, now, is_strict), now.headline
        elif now and now.fails(is_strict):  # a failure counts even with nothing to compare it to
            is_new_failure = not was or is_worse(was, now, exact=is_strict)
            outcome = Change.NEW_FAILURE if is_new_failure else Change.STILL_FAILS
            note = ": ".join(filter(None, [Change.OTHER_INPUTS if was else "", now.headline]))
        elif key.layer in _PEAK_LAYERS:
            continue  # these only measure the device, so one run may lack them
        elif was and now:  # both runs have the case, but on different inputs
            outcome, note = Change.OTHER_INPUTS, ""
        elif was:  # only the old run has the case
            outcome, note = _outcome_of_absence(was, new, unfinished), ""
        else:  # only the new run has the case
            outcome, note = Change.ONLY_NEW if after[key].ran else None, ""  # None is not listed
        if outcome:
            verdicts = (record.verdict if record else "" for record in (was, now))
            rows.append((*key, key.layer, outcome, *verdicts, note))
    results = [(before[key], after[key]) for key in shared if key.layer not in _PEAK_LAYERS]
    evidence_count = sum(was.is_evidence or now.is_evidence for was, now in results)
    # A wrong result has no speed, whichever round showed it.
    timed = {key for key in shared if before[key].timing and after[key].timing}
    wrong = {key for key in timed if before[key].verdict.fails() or after[key].verdict.fails()}
    speeds = compare_speeds(old, new, timed - wrong, math.log1p(threshold))  # it works in log time
    changes = pd.DataFrame(rows, columns=[*Key._fields, "layer", "outcome", "old", "new", "note"])
    findings = pd.concat([changes, speeds.findings], ignore_index=True)
    findings["regression"] = findings.outcome.isin(_REGRESSIONS)
    order = findings.outcome.map(list(Change).index).argsort(kind="stable")  # as Change lists them
    findings = findings.iloc[order].reindex(columns=FINDING_COLUMNS)
    return RunComparison(old, new, differences(old, new), evidence_count, findings, speeds)


def _outcome_of_absence(old: Record, new: Run, unfinished: set[Key]) -> Change | None:
    if old.key.in_any_round in unfinished or old.stage in new.unstarted_stages:
        return Change.UNFINISHED
    if not old.ran:
        return None
    offered_layers = new.setup.offers.get(old.impl)  # None means that it offers all layers
    is_offered = offered_layers is None or old.layer in offered_layers
    return Change.ONLY_OLD if is_offered else Change.NO_LONGER_RUNS


def _on_same_inputs(old: Record, new: Record, same_seed: bool) -> bool:
    if old.input_digest and new.input_digest:
        return old.input_digest == new.input_digest
    # A crash or a refusal leaves no digest. Equal seeds then mean equal inputs. Probes use no seed.
    return same_seed or old.layer == PROBE_LAYER


def _change_to_list(old: Record, new: Record, exact: bool) -> Change | None:
    """For a case that both runs have on the same inputs. None means that nothing is listed."""
    if old.verdict is Verdict.UNSUPPORTED:
        if new.verdict is Verdict.UNSUPPORTED:  # only the loss of a stand-in's timing is listed
            return Change.NO_LONGER_RUNS if old.timing and not new.timing else None
        return Change.BROKE if new.fails(exact) else Change.NOW_RUNS
    change = change_between(old, new, exact=exact)
    if change not in (Change.NONE, Change.INCOMPARABLE):
        return change  # it broke, was fixed, still fails or no longer runs
    # NONE means that both pass. INCOMPARABLE means that a case without output is now unsupported.
    if old.verdict is new.verdict or new.verdict is Verdict.UNSUPPORTED:
        return None
    return Change.NOW_EXACT if new.verdict is Verdict.EXACT else Change.NOW_PERMITTED


def differences(old: Run, new: Run) -> list[Difference]:
    # A run without digests is of the first release. What it did not record is not known to differ.
    have_digests = bool(old.setup.digests and new.setup.digests)
    before, after = (_facts(run, with_later_fields=have_digests) for run in (old, new))
    changed = []
    for name in before | after:
        if before.get(name, _ABSENT) != after.get(name, _ABSENT):
            changed.append(Difference(name, before.get(name, _ABSENT), after.get(name, _ABSENT)))
    had, has = set(old.setup.device.extensions), set(new.setup.device.extensions)
    if had != has:
        only_old, only_new = _text(sorted(had - has)), _text(sorted(has - had))
        changed.append(Difference("extensions that the other lacks", only_old, only_new))
    return changed


def _facts(run: Run, *, with_later_fields: bool) -> dict[str, str]:
    """The set-up in words. Later fields are those that were added after the first release."""
    setup = run.setup
    fields = msgspec.structs.fields(setup.device)  # later ones have defaults, so are not `required`
    names = (field.name for field in fields if field.required or with_later_fields)
    device = {name: getattr(setup.device, name) for name in names}
    del device["extensions"]  # `differences` compares them one by one
    # Some drivers report the memory that happens to be free.
    device["memory_bytes"] = f"{setup.device.memory_bytes / 2**30:.0f} GiB"
    facts = {
        "device": device.pop("name"),
        "driver": f"{device.pop('platform')} {device.pop('driver_version')}",
        DRIVER_LIBRARY: setup.driver_digest and setup.driver_digest[:16],  # of --driver, cut short
        **{f"device's {name}": value for name, value in device.items()},
        **setup.environment,
        "tuning": setup.digests.get("tuning"),
        "system": setup.system,
        "suite version": setup.suite_version,
        "suite's code": setup.suite_digest,
        **{f"kernels of {label}": digest for label, digest in setup.implementations.items()},
        "seed": setup.seed,
        "stages": sorted(setup.options),  # the options are stored by stage
        "clocks": sorted({record.timing.clock for record in run.records.values() if record.timing}),
        "unfinished results": len({key.in_any_round for key in run.missing}),
        **(setup.digests if with_later_fields else {}),  # its DRIVER_LIBRARY, if any, wins
    }
    options: dict[str, set[str]] = {}
    for stored in setup.options.values():
        for name, value in stored.items():
            options.setdefault(f"option {name}", set()).add(_text(value))
    facts |= {name: " / ".join(sorted(values)) for name, values in options.items()}
    return {name: _text(value) for name, value in facts.items()}


def _text(value: object) -> str:
    if isinstance(value, list | tuple):
        return ", ".join(map(str, value)) or _ABSENT
    return _ABSENT if value is None else str(value)
