"""What LiteRT, ONNX Runtime and PyTorch share: their cases, and the choice of the fastest form."""

import abc
import math
import time
from collections.abc import Callable, Hashable, Sequence
from typing import Self, TypeAlias

import numpy as np

from suite.adapters.host import changed_inputs
from suite.adapters.interface import Fault, Implementation, Observed, Prepared, Problem
from suite.errors import UnsupportedError
from suite.reference.layer import Tensors
from suite.tensor.packing import packed, unpacked
from suite.tensor.types import Array

WRONG_STAND_IN = "wrong by its own definition"
_SECONDS_PER_FORM = 0.1
_FEWEST_RUNS, _MOST_RUNS = 3, 20


class PeerCase(Prepared):
    """A case whose tensors live in a runtime's own buffers."""

    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        self._loaded_inputs = problem.call.inputs

    @abc.abstractmethod
    def _bytes_of_inputs(self) -> Tensors:
        """The input buffers, as views if they are on the host. A model's constants are left out."""

    @abc.abstractmethod
    def _bytes_of_outputs(self) -> Tensors: ...

    def with_rows_of(self, problem: Problem) -> Self:
        """Keeps the prepared weights for a problem that differs only in its number of rows."""
        self._problem = problem
        return self

    def overwrite_start(self, name: str, values: Array) -> bool:
        data = packed(values)
        self._bytes_of_inputs()[name][: data.size] = data
        return True

    def read(self) -> Observed:
        data, infos = self._bytes_of_outputs(), self._problem.outputs
        outputs = {name: unpacked(data[name], info) for name, info in infos.items()}
        return Observed(outputs, self._changed_inputs())

    def flaw(self) -> str:
        """Why the latest run rules this form out of the benchmark; empty if nothing does."""
        faults = self.read().faults if self.stand_in else []  # only a stand-in checks itself
        return faults[0].cause if faults else ""

    def _changed_inputs(self) -> list[Fault]:
        buffers = self._bytes_of_inputs()
        loaded = {name: packed(self._loaded_inputs[name]) for name in buffers}
        return changed_inputs(loaded, buffers)

    def _has_new_constants(self, inputs: Tensors) -> bool:
        constants = self._problem.layer.constants
        return any(inputs[name] is not self._loaded_inputs[name] for name in constants)


Form: TypeAlias = Callable[[], PeerCase]  # prepares a case in one of the ways that a runtime has


class Runtime(Implementation):
    """A library that packs a product's weights once, and runs them on any number of rows."""

    keeps_weights = True

    def __init__(self) -> None:
        self._latest_case: PeerCase | None = None
        # For each case, each form's seconds or why it is unusable. Later rounds reuse them.
        self._timings: dict[Hashable, list[float | str]] = {}

    @abc.abstractmethod
    def forms(self, problem: Problem) -> Sequence[Form]:
        """Validation judges the first, the most native. The benchmark times the fastest."""

    def prepare(self, problem: Problem) -> Prepared:
        if problem.keeps_weights and self._latest_case:  # that case loaded the same weights
            return self._latest_case.with_rows_of(problem)
        self._latest_case = None  # frees its tensors first
        forms = self.forms(problem)
        has_choice = problem.for_timing and len(forms) > 1
        self._latest_case = self._fastest(problem, forms) if has_choice else forms[0]()
        return self._latest_case

    def _fastest(self, problem: Problem, forms: Sequence[Form]) -> PeerCase:
        key = _fingerprint(problem)
        if key not in self._timings:
            self._timings[key] = [_seconds_or_refusal(form, problem) for form in forms]
        timings = self._timings[key]
        seconds = [math.inf if isinstance(timing, str) else timing for timing in timings]
        # If no form is usable, the first is prepared anyway, so the caller meets any error it has.
        fastest_case = forms[seconds.index(min(seconds))]()
        refusals = [timing for timing in timings if isinstance(timing, str)]
        fastest_case.form = "; ".join([fastest_case.form, *refusals])  # a text for reports
        return fastest_case


def _seconds_or_refusal(prepare_form: Form, problem: Problem) -> float | str:
    try:
        prepared = prepare_form()
        prepared.load_blank(problem.call.inputs, problem.outputs)
        prepared.run()
    except UnsupportedError as error:
        return str(error)
    if flaw := prepared.flaw():
        return f"{prepared.form} is {flaw}"
    samples, deadline = list[float](), time.perf_counter() + _SECONDS_PER_FORM
    # A form runs at least _FEWEST_RUNS times, and then until the deadline or _MOST_RUNS.
    while len(samples) < (_MOST_RUNS if time.perf_counter() < deadline else _FEWEST_RUNS):
        prepared.keep_busy()  # so that a GPU's timer does not count the time to enqueue
        reading = prepared.timed_run()
        samples.append(reading.device_s or reading.wall_s)
    return min(samples)


def _fingerprint(problem: Problem) -> Hashable:
    """Recognizes a case in a later round. A false match could only affect which form is timed."""
    arguments = {**problem.call.inputs, **problem.call.parameters}
    arrays = {name: np.asarray(value) for name, value in arguments.items()}
    return problem.layer.name, *(
        (name, array.dtype, array.shape, str(array.flat[:16].tolist()))
        for name, array in arrays.items()
    )
