"""Checks that an operator refuses a bad configuration, and says why."""

from suite import impl
from suite.datasets.family import Refusal
from suite.harness.boundary import in_implementation
from suite.harness.result import Result, contained
from suite.runs.record import Key, Verdict, record_for


def check_refusal(key: Key, refusal: Refusal) -> Result:
    def attempt() -> Result:
        with in_implementation():
            status = getattr(impl, refusal.operator).validate(*refusal.infos, **refusal.options)
        if not status and refusal.word in status.reason:
            return Result(record_for(key, Verdict.EXACT, detail=f"refused: {status.reason}"))
        detail = f"the reason must name {refusal.word}: {status.reason or 'it was accepted'}"
        return Result(record_for(key, Verdict.FAIL, causes=("not refused",), detail=detail))

    return contained(key, attempt)
