"""The other side of isolated.py. It loads no OpenCL, so that the trace comes before any loader."""

from collections.abc import Callable

from suite.adapters.interface import Implementation, Prepared, Problem
from suite.adapters.trace.layer import own_trace
from suite.reference.layer import Rules, Tensors


class Server:
    """Methods that are not defined here go to the latest case."""

    _case: Prepared

    def start(self, make: Callable[[], Implementation]) -> None:
        self._trace = own_trace()
        self._implementation = make()

    def prepare(self, problem: Problem) -> tuple[Rules, str]:
        vars(self).pop("_case", None)  # frees its tensors first
        self._forget_launches()
        self._implementation.require_taken(problem.call.arrangement)
        self._case = self._implementation.prepare(problem)
        return self._case.rules, self._case.form

    def load(self, inputs: Tensors, poison: Tensors) -> None:
        self._case.load(inputs, poison)
        self._forget_launches()

    def timed_run(self, spin_source: bytes, iterations: int) -> tuple[float, str]:
        """The seconds by the wall clock, and the trace's lines."""
        if not self._trace:
            return self._case.timed_run().wall_s, ""
        self._trace.trace_start_timing(spin_source, iterations)
        try:
            wall_s = self._case.timed_run().wall_s
        finally:
            lines = self._trace.trace_stop_timing()
        return wall_s, lines.decode(errors="replace")

    def _forget_launches(self) -> None:
        if self._trace:
            self._trace.trace_forget_launches()

    def __getattr__(self, method: str) -> object:
        return getattr(vars(self)["_case"], method)
