"""Probes pass on a sound driver, and fail when their built-in is swapped for a faulty one."""

from dataclasses import replace

import pytest

from suite.harness.probes import PROBES, run_probe
from suite.runs.record import Key

BY_NAME = {probe.id.removeprefix("builtins-"): probe for probe in PROBES}
# Real faults of a driver that scripts/test may install: see docs/findings.md.
KNOWN_FAULTS = {("Intel(R) OpenCL", "nan_conversions-uint")}


def probed(context, name, right="", wrong=""):
    def design(context):
        experiment = BY_NAME[name].design(context)
        assert right in experiment.launch.source
        source = experiment.launch.source.replace(right, wrong)
        return replace(experiment, launch=replace(experiment.launch, source=source))

    probe = replace(BY_NAME[name], design=design) if right else BY_NAME[name]
    return run_probe(Key("validation", probe.id, "driver"), probe, context).record


@pytest.mark.slow
@pytest.mark.parametrize("name", BY_NAME)
def test_no_probe_fails_here_but_for_known_faults(context, name):
    record = probed(context, name)
    is_known = (context.info.platform, name) in KNOWN_FAULTS
    assert is_known or not record.verdict.fails(), record.detail
    assert record.verdict == "unsupported" or BY_NAME[name].rule in record.detail


@pytest.mark.parametrize(
    ("name", "right", "wrong", "verdict", "words"),
    [
        ("conversions-char", "3, _sat_rtp)", "3, _sat_rte)", "fail", "convert_char_sat_rtp"),
        ("rounding-rint_round", "round(a)", "rint(a)", "fail", "round differs"),
        ("rounding-rint_round", "round(a)", "rint(a)", "fail", "round at width 1, operands"),
        ("division-plain", "a / b", "a * (1 / b)", "permitted", "is inexact for 2"),
        ("division-plain", "a / b", "a / b * 1.000001f", "fail", "worst error 1"),
        ("fma-rounded_once", "fma(a, b, c)", "fma(a, b, c * 0) + c", "fail", "fma differs"),
        ("contraction-off", "a * b + c", "fma(a, b, c)", "fail", "is fused"),
        ("subnormals-float32", "fma(a, b, c)", "a * 0", "fail", "flushed by fma"),
        ("extremes-fmin_fmax_clamp", "fmin(a, b)", "a < b ? a : b", "fail", "fmin differs"),
        ("shifts-int", "a >> b", "a >> b >> 1", "fail", ">> differs"),
        ("half-stores", "to, _rtz)", "to, _rte)", "fail", "vstore_half_rtz differs"),
        ("reductions-group7", "(left + 1) / 2]", "left / 2]", "fail", "differs"),
        ("loops-long", "state != 0", "turns < 65535", "fail", "stops after 65,535"),
    ],
)
def test_a_faulty_built_in_is_found(context, name, right, wrong, verdict, words):
    record = probed(context, name, right, wrong)
    assert record.verdict == verdict
    assert words in record.detail
