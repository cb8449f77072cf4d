"""A record on its way to the controller, and how an implementation's error becomes one."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import msgspec

from suite.adapters.interface import KernelUse
from suite.datasets.case import Case
from suite.errors import ImplementationError, UnsupportedError
from suite.runs.record import EXTREME, ORDINARY, Key, Record, Verdict, record_for


@dataclass(frozen=True)
class Replay:
    """What a command needs, besides the case itself, to show a failure again."""

    earlier_cases: tuple[str, ...] = ()
    repeat: int = 0
    whole_run: bool = False


@dataclass(frozen=True)
class Result:
    record: Record
    spoils_process: bool = False  # a driver error or a touched guard calls for a new process
    replay: Replay = Replay()

    def amended(self, **fields: object) -> "Result":
        return replace(self, record=msgspec.structs.replace(self.record, **fields))

    def with_traits_of(self, case: Case) -> "Result":
        """Adds the case's traits, from which a report tells what failures share."""
        if self.record.verdict is Verdict.UNSUPPORTED:
            return self
        data = EXTREME if case.is_extreme else ORDINARY
        return self.amended(traits=case.traits, data=data if self.record.fails(exact=True) else "")

    def with_kernel_use(self, use: KernelUse) -> "Result":
        """Adds what the trace saw. So far the record has only the kernels of the judged run."""
        result = self.amended(made_kernels=use.made, kernels=use.launched or self.record.kernels)
        if not self.record.verdict.fails():
            return result
        for error in reversed(use.errors):
            if error not in self.record.detail:
                result = result.with_line(error)
        if use.launched and (kernels := self.record.kernels or use.in_last_step):
            result = result.with_line(f"In {', '.join(kernels)}.").amended(failed_in=kernels)
        return result

    def with_line(self, line: str) -> "Result":
        """Inserts a line into the detail, after the first. Tables show only the first."""
        headline, *rest = self.record.detail.split("\n")
        return self.amended(detail="\n".join([headline, line, *rest]))


def contained(key: Key, attempt: Callable[[], Result]) -> Result:
    """Turns an implementation's error into a result. Any other error is raised."""
    try:
        return attempt()
    except (UnsupportedError, ImplementationError) as error:
        return result_of_error(key, error)


def result_of_error(key: Key, error: UnsupportedError | ImplementationError) -> Result:
    if isinstance(error, UnsupportedError):
        return Result(record_for(key, Verdict.UNSUPPORTED, detail=str(error)))
    verdict = Verdict.CRASH if error.crashed else Verdict.FAIL
    record = record_for(key, verdict, causes=(error.cause,), detail=error.detail)
    return Result(record, error.spoils_process)
