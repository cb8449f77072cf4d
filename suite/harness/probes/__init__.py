"""Probes: a test of its own for each OpenCL built-in that quantization kernels rely on."""

import numpy as np

from suite.adapters.opencl import OpenCLCase, Plan
from suite.adapters.rules import rules_for
from suite.backend.interface import Backend
from suite.backend.timer import timer_problem
from suite.errors import UnsupportedError
from suite.harness.boundary import in_implementation
from suite.harness.judge import EQUAL, REFUSED, Comparison, compare
from suite.harness.probes import arithmetic, control, memory
from suite.harness.probes.experiment import WIDTHS, Experiment, Probe
from suite.harness.result import Result, contained
from suite.reference.layer import Outcome, Rules
from suite.runs.record import Key, Verdict, record_for
from suite.tensor.types import Array

PROBES = [*arithmetic.PROBES, *memory.PROBES, *control.PROBES]
_SHOWN = 5


def design(probe: Probe, context: Backend) -> Experiment:
    assert probe.design is not None
    with np.errstate(all="ignore"):
        return probe.design(context)


def run_probe(key: Key, probe: Probe, context: Backend) -> Result:
    def result(verdict: Verdict, headline: str, *lines: str, **counts: object) -> Result:
        detail = "\n".join([headline, *lines, f"The rule: {probe.rule}."])
        causes = () if verdict is Verdict.EXACT else (f"built-in: {probe.topic}",)
        return Result(record_for(key, verdict, detail=detail, causes=causes, **counts))

    def timer() -> Result:
        with in_implementation():
            problem = timer_problem(context)
        if problem:
            return result(Verdict.FAIL, problem)
        return result(Verdict.EXACT, "events agree with the wall clock")

    def kernel() -> Result:
        if rules_for(context.info).relaxed_math:
            raise UnsupportedError("a variable asks every build for relaxed math")
        experiment = design(probe, context)
        sample, launch = experiment.sample(), experiment.launch
        with in_implementation():
            if misfit := context.misfit(launch):
                raise UnsupportedError(misfit)
            prepared = OpenCLCase(context, Plan([launch], experiment.layouts()))
            prepared.load(sample.call.inputs, sample.poison())
            prepared.expect(sample.expected)
            prepared.run()
            observed = prepared.read()
        if observed.faults:
            failed = result(Verdict.FAIL, *(fault.detail for fault in observed.faults))
            return Result(failed.record, spoils_process=True)
        outcome = Outcome(sample.call, sample.expected, observed.outputs, Rules())
        comparison = compare(sample.layer, outcome)
        with np.errstate(all="ignore"):
            lines = _findings(experiment, observed.outputs["out"], comparison)
        return result(
            comparison.verdict,
            *lines,
            input_digest=sample.digest,
            elements=experiment.expected.size,
            mismatches=comparison.mismatches,
            max_error=comparison.max_error,
        )

    return contained(key, kernel if probe.design else timer)


def _findings(experiment: Experiment, returned: Array, comparison: Comparison) -> list[str]:
    described = [experiment.describe(returned)] if experiment.describe else []
    if not comparison.mismatches:
        return described or ["as specified"]
    marks = comparison.marks["out"].reshape(returned.shape)  # EQUAL, REFUSED or a rule's number
    # These are the wrong results, or else the permitted ones. Each is (function, [width,] element).
    places = np.argwhere(marks == REFUSED if comparison.refused else marks != EQUAL)
    names = ", ".join(experiment.functions[function] for function in np.unique(places[:, 0]))
    has_widths, operands = marks.ndim == 3, experiment.operands
    widths = f" at widths {np.take(WIDTHS, np.unique(places[:, 1])).tolist()}" if has_widths else ""
    lines = [*described, f"{names} differs{widths}, in {len(places):,} of {marks.size:,} results"]
    for found in places[:_SHOWN]:
        place: tuple[int, ...] = tuple(found)
        # The operands' axes are [operand, element], but for a reduction they are [result, term].
        is_elementwise = np.size(operands, -1) == np.size(marks, -1)
        inputs = np.take(operands, place[-1], axis=-1 if is_elementwise else 0)
        shown = np.ravel(inputs)[:3].tolist()  # all operands, or a reduction's first 3 terms
        width = f" at width {WIDTHS[place[1]]}" if has_widths else ""
        lines.append(
            f"  {experiment.functions[place[0]]}{width}, operands {shown}: "
            f"got {returned[place]}, expected {experiment.expected[place]}"
        )
    return lines
