"""Runs one implementation on one case, and gives the record."""

import functools
import math
import traceback
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import msgspec
import numpy as np

import suite
from suite.adapters.interface import Fault, Implementation, Observed, Problem
from suite.datasets import sweeps
from suite.datasets.case import Case
from suite.errors import BuildError, DriverError, InputError, UnsupportedError
from suite.harness.diagnosis import diagnose
from suite.harness.explanation import first_differences
from suite.harness.judge import compare
from suite.harness.room import require_host_room
from suite.harness.round_trip import round_trip
from suite.reference.layer import LAYERS, Call, Layer, Outcome, Rules, Tensors
from suite.runs.device import DeviceInfo
from suite.runs.record import Key, Record, Verdict, record_for
from suite.tensor.info import info_of
from suite.tensor.types import Array

STALE_STATE = "wrong only in the second run"


@dataclass(frozen=True)
class Result:
    record: Record
    # After a driver error or a touched guard, nothing in this process can be trusted.
    spoils_process: bool = False


@dataclass(frozen=True)
class Sample:
    """One draw of a case, with the right answer."""

    layer: Layer
    call: Call
    expected: Tensors
    draw: int = 0

    @functools.cached_property
    def digest(self) -> str:
        """The first draw stands for all."""
        if self.draw:
            return ""
        checksum = 0
        for name, value in sorted({**self.call.inputs, **self.call.parameters}.items()):
            checksum = zlib.crc32(
                _bytes_of(np.asarray(value)).data, zlib.crc32(name.encode(), checksum)
            )
        return f"{checksum:08x}"

    def poison(self) -> dict[str, Array]:
        """Far from the right value in every element, so that none passes unwritten."""
        return {
            name: (_bytes_of(each) ^ np.uint8(0x5A)).view(each.dtype).reshape(each.shape)
            for name, each in self.expected.items()
        }

    def problem(self, for_timing: bool = False) -> Problem:
        outputs = {name: info_of(each) for name, each in self.expected.items()}
        return Problem(self.layer, self.call, outputs, for_timing)


def sample_of(case: Case, seed: int, draw: int = 0) -> Sample:
    layer, call = LAYERS[case.layer], case.call(seed, draw)
    return Sample(
        layer, call, sweeps.expectation(layer, call) if case.parts else layer.compute(call), draw
    )


_remembered_sample = functools.lru_cache(maxsize=2)(sample_of)


def validate(
    key: Key, case: Case, implementation: Implementation, seed: int, device: DeviceInfo
) -> Result:
    """Prepares once, then runs on each draw. The first of the worst results stands."""

    def attempt() -> Result:
        require_host_room(case, device)
        # Implementations take turns on a case, and share its draws unless those are huge.
        source = _remembered_sample if math.prod(case.shape) < 1 << 25 else sample_of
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
                error = round_trip(case.tensor.label, sample.layer, sample.call, observed.outputs)
                results[0] = _amended(results[0], round_trip=error)
            del sample, observed  # a large draw must be gone before the next is made
        if not case.parts:
            return _worst(results)
        records = [result.record for result in results]
        totals = {n: sum(getattr(each, n) for each in records) for n in ("elements", "mismatches")}
        return _amended(_worst(results), **totals)

    return contained(key, attempt)


def judged(key: Key, sample: Sample, observed: Observed, rules: Rules) -> Result:
    layer, elements = sample.layer, sum(each.size for each in sample.expected.values())
    misshapen = _misshapen(sample.expected, observed.outputs)
    faults = [*observed.faults, *misshapen]
    causes, lines = [fault.cause for fault in faults], [fault.detail for fault in faults]
    verdict, counts = Verdict.FAIL, {}
    if not misshapen:
        outcome = Outcome(sample.call, sample.expected, observed.outputs, rules)
        comparison = compare(layer, outcome)
        counts = {"mismatches": comparison.mismatches, "max_error": comparison.max_error}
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
        causes=tuple(dict.fromkeys(causes)),
        detail="\n".join(lines),
        **counts,
    )
    return Result(record, any(fault.touched_guard for fault in faults))


def contained(key: Key, attempt: Callable[[], Result]) -> Result:
    """Whatever the implementation raises becomes this case's verdict."""

    def failure(cause: str, detail: str) -> Record:
        # Drivers and users may write anything, and a record must still be valid text.
        detail = detail.encode(errors="replace").decode()
        return record_for(key, Verdict.FAIL, causes=(cause,), detail=detail)

    try:
        return attempt()
    except (UnsupportedError, NotImplementedError) as error:
        return Result(record_for(key, Verdict.UNSUPPORTED, detail=str(error) or "not implemented"))
    except BuildError as error:
        return Result(failure("build error", str(error)))
    except DriverError as error:
        return Result(failure("driver error", str(error)), spoils_process=True)
    except InputError as error:
        return Result(failure("bad input", str(error)))
    except (Exception, SystemExit) as error:
        own = str(Path(suite.__file__).parent)
        frames = traceback.extract_tb(error.__traceback__)
        theirs = [frame for frame in frames if not frame.filename.startswith(own)] or frames[-1:]
        name = type(error).__name__
        where = "".join(traceback.format_list(theirs[-3:])).rstrip()
        return Result(failure(f"raised {name}", f"{name}: {error}\n{where}"))


def _worst(results: list[Result]) -> Result:
    order = [Verdict.EXACT, Verdict.PERMITTED, Verdict.FAIL]
    first, worst = (
        results[0].record,
        max(results, key=lambda each: order.index(each.record.verdict)),
    )
    if worst is results[0]:
        return worst
    record = worst.record
    detail = f"in run {results.index(worst) + 1}, on other data: {record.detail}"
    unexplained = record.verdict.fails() and record.causes[0].startswith("wrong values")
    causes = (STALE_STATE,) if unexplained and worst is results[1] else record.causes
    kept = {"input_digest": first.input_digest, "round_trip": first.round_trip}
    return _amended(worst, detail=detail, causes=causes, **kept)


def _amended(result: Result, **fields: object) -> Result:
    return Result(msgspec.structs.replace(result.record, **fields), result.spoils_process)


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


def _bytes_of(array: Array) -> Array:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)
