"""Runs one implementation on one case, and gives the record."""

import functools
import math

import numpy as np

from suite.adapters.interface import Fault, Implementation, Observed
from suite.datasets.case import Case
from suite.harness.diagnosis import diagnose
from suite.harness.explanation import first_differences
from suite.harness.judge import compare
from suite.harness.result import Result, contained
from suite.harness.room import require_host_room
from suite.harness.round_trip import round_trip
from suite.harness.sample import Sample, sample_of
from suite.reference.layer import Outcome, Rules, Tensors
from suite.runs.device import DeviceInfo
from suite.runs.record import Key, Verdict, record_for
from suite.tensor.types import bits_of

STALE_STATE = "wrong only in the second run"


_remembered_sample = functools.lru_cache(maxsize=2)(sample_of)


def validate(
    key: Key, case: Case, implementation: Implementation, seed: int, device: DeviceInfo
) -> Result:
    """Prepares once, then runs on each draw. The first of the worst results stands."""

    def attempt() -> Result:
        require_host_room(case, device)
        # Implementations take turns on a case, and share its draws unless those are huge.
        is_small = math.prod(case.shape) + case.weight_count < 1 << 25
        source = _remembered_sample if is_small else sample_of
        results: list[Result] = []
        prepared = None
        for draw in range(case.draws):
            sample = source(case, seed, draw)
            prepared = prepared or implementation.prepare(sample.problem())
            prepared.load(sample.call.inputs, sample.poison())
            prepared.run()
            observed = prepared.read()
            results.append(judged(key, sample, observed, prepared.rules))
            if results[-1].record.verdict.fails():
                break
            if case.tensor and not draw:
                error = round_trip(case, sample.layer, sample.call, observed.outputs)
                results[0] = results[0].amended(round_trip=error)
            del sample, observed  # a large draw must be gone before the next is made
        if not case.parts:
            return _worst(results)
        records = [result.record for result in results]
        totals = {n: sum(getattr(each, n) for each in records) for n in ("elements", "mismatches")}
        return _worst(results).amended(**totals)

    return contained(key, attempt)


def judged(key: Key, sample: Sample, observed: Observed, rules: Rules) -> Result:
    layer, elements = sample.layer, sum(each.size for each in sample.expected.values())
    misshapen = _misshapen(sample.expected, observed.outputs)
    faults = [*observed.faults, *misshapen]
    causes, lines = list[str](), list[str]()
    verdict, counts = Verdict.FAIL, {}
    if not misshapen:
        outcome = Outcome(sample.call, sample.expected, observed.outputs, rules)
        comparison = compare(layer, outcome)
        counts = {"mismatches": comparison.mismatches, "max_error": comparison.max_error}
        if comparison.verdict is Verdict.PERMITTED:
            faults += _unwritten(sample, observed.outputs)
        verdict = Verdict.FAIL if faults else comparison.verdict
        if comparison.mismatches and comparison.verdict is verdict:
            found = diagnose(layer, outcome, comparison, sample.poison())
            causes += [cause.name for cause in found]
            beyond = f"{comparison.refused:,} beyond" if comparison.refused else "all within"
            lines.append(
                f"{comparison.mismatches:,} of {elements:,} elements differ, "
                f"{beyond} what the rules allow: {'; '.join(map(str, found))}"
            )
            lines += first_differences(layer, outcome, comparison)
    record = record_for(
        key,
        verdict,
        input_digest=sample.digest,
        elements=elements,
        causes=tuple(dict.fromkeys([*(fault.cause for fault in faults), *causes])),
        detail="\n".join([*(fault.detail for fault in faults), *lines]),
        **counts,
    )
    return Result(record, any(fault.touched_guard for fault in faults))


def _worst(results: list[Result]) -> Result:
    order = [Verdict.EXACT, Verdict.PERMITTED, Verdict.FAIL]
    first = results[0].record
    worst = max(results, key=lambda each: order.index(each.record.verdict))
    if worst is results[0]:
        return worst
    record = worst.record
    detail = f"in run {results.index(worst) + 1}, on other data: {record.detail}"
    unexplained = record.verdict.fails() and record.causes[0].startswith("wrong values")
    causes = (STALE_STATE,) if unexplained and worst is results[1] else record.causes
    kept = {"input_digest": first.input_digest, "round_trip": first.round_trip}
    return worst.amended(detail=detail, causes=causes, **kept)


def _unwritten(sample: Sample, returned: Tensors) -> list[Fault]:
    """Where any value goes, one must still be written. A narrow type may hit the poison."""
    counts = {
        name: np.count_nonzero(bits_of(returned[name]) == bits_of(poison))
        for name, poison in sample.poison().items()
        if poison.itemsize >= 4
    }
    return [
        Fault("never written", f"{name}: {count:,} elements were never written")
        for name, count in counts.items()
        if count
    ]


def _misshapen(expected: Tensors, returned: Tensors) -> list[Fault]:
    return [
        Fault(
            f"wrong {'type' if got.dtype != wanted.dtype else 'shape'}",
            f"{name} is {got.dtype} of shape {got.shape}, "
            f"and must be {wanted.dtype} of shape {wanted.shape}",
        )
        for name, wanted in expected.items()
        if ((got := returned[name]).dtype, got.shape) != (wanted.dtype, wanted.shape)
    ]
