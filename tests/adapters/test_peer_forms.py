"""What the benchmark times of a peer: its fastest form, or a stand-in that is right."""

import functools

import numpy as np
import pytest

from suite.adapters.interface import Fault, Observed, Prepared
from suite.adapters.loading import load_implementation
from suite.adapters.peers.case import PeerCase, Runtime
from suite.adapters.spec import parse_specs
from suite.errors import UnsupportedError
from suite.harness.judgement import judged
from suite.harness.sample import Sample
from suite.reference import LAYERS
from suite.reference.layer import Call


def sample(layer, inputs, **parameters):
    call = Call(inputs, parameters)
    return Sample(LAYERS[layer], call, LAYERS[layer].compute(call))


def product(seed=0, largest=127):
    generator = np.random.default_rng(seed)
    x = generator.normal(size=(2, 3, 301)).astype(np.float32)
    weights = generator.integers(-largest, largest + 1, (19, 301), np.int8)
    scales, bias = np.linspace([0.01, -3], [0.5, 3], 19, dtype=np.float32).T
    inputs = {"x": x, "weights": weights}
    return sample("hybrid_fully_connected", inputs, weight_scale=scales, bias=bias)


def peer(text):
    pytest.importorskip(text.partition(":")[0])
    return load_implementation(parse_specs([text])[0], None)


def observed(prepared, drawn):
    prepared.load(drawn.call.inputs, drawn.poison())
    prepared.run()
    return prepared.read()


def verdict(prepared, drawn):
    return judged(drawn, observed(prepared, drawn), prepared.rules).verdict


class Scripted(Prepared):
    flaw = PeerCase.flaw

    def __init__(self, form, seconds, runs, faults=()):
        self.form, self.seconds, self.runs, self.faults = form, seconds, runs, list(faults)
        self.stand_in = "another operator" * bool(faults)

    def load(self, inputs, poison):
        pass

    def run(self):
        self.runs.append(self.form)
        if self.seconds is None:
            raise UnsupportedError("no compiler")
        return self.seconds

    def read(self):
        return Observed({}, self.faults)


class ScriptedRuntime(Runtime):
    def prepared(self, problem, forms):
        self._forms = forms
        return self.prepare(problem)

    def forms(self, problem):
        return self._forms


def scripted(runs, **seconds):
    return [functools.partial(Scripted, *timing, runs) for timing in seconds.items()]


def test_the_fastest_form_is_timed_and_tried_once_for_each_case():
    runtime, runs = ScriptedRuntime(), []
    forms = scripted(runs, own=3.0, fast=1.0, slow=2.0)
    assert runtime.prepared(product().problem(), forms).form == "own"
    assert not runs
    assert runtime.prepared(product().problem(for_timing=True), forms).form == "fast"
    runs.clear()
    assert runtime.prepared(product().problem(for_timing=True), forms).form == "fast"
    assert not runs
    forms = scripted(runs, own=3.0, fast=4.0, slow=2.0)
    assert runtime.prepared(product(seed=1).problem(for_timing=True), forms).form == "slow"


def test_a_form_that_drops_out_is_named():
    wrong = functools.partial(Scripted, "default", 1.0, [], [Fault("saturated", "")])
    forms = [wrong, *scripted([], eager=2.0, compiled=None)]
    prepared = ScriptedRuntime().prepared(product().problem(for_timing=True), forms)
    assert prepared.form == "eager; default is saturated; no compiler"


@pytest.mark.parametrize(
    ("layer", "parameters", "operators"),
    [
        ("quantize", {"scale": 0.25}, ["QuantizeLinear", "Cast, QuantizeLinear"]),
        ("quantize", {"scale": 0.7}, ["Cast, QuantizeLinear"]),
        ("quantize_symm8", {}, ["Cast, Abs, ReduceMax, Div, Q", "Cast, Abs, ReduceMax, Div, Un"]),
    ],
)
def test_each_of_onnxruntimes_forms_is_exact(layer, parameters, operators):
    x = np.random.default_rng(0).normal(0, 9, (5, 37)).astype(np.float16)
    given = parameters and parameters | {"zero_point": 3, "dtype": "int8"}
    drawn = sample(layer, {"x": x}, **given)
    cases = [form() for form in peer("onnxruntime").forms(drawn.problem())]
    for prepared, form in zip(cases, operators, strict=True):
        assert prepared.form.startswith(form)
        assert verdict(prepared, drawn) == "exact"


@pytest.mark.parametrize("largest", [63, 127])
def test_a_stand_in_is_right_by_its_own_definition_on_each_draw(largest):
    prepared = peer("onnxruntime").prepare(product(0, largest).problem(for_timing=True))
    assert "DynamicQuantizeMatMul" in prepared.stand_in
    for drawn in (product(0, largest), product(1, largest)):
        found, ours = observed(prepared, drawn), drawn.expected["y"]
        assert not found.faults
        assert 0 < np.abs(found.outputs["y"] - ours).max() < 0.03 * np.abs(ours).max()


def test_a_stand_in_that_is_slightly_wrong_is_a_fault():
    drawn = product()
    prepared = peer("onnxruntime").prepare(drawn.problem(for_timing=True))
    observed(prepared, drawn)
    prepared._buffers["y"].view(np.float32)[7] *= 1.00001
    assert [fault.detail[:12] for fault in prepared.read().faults] == ["y: 1 of 114 "]


@pytest.mark.filterwarnings("ignore:`torch.jit.script_method` is deprecated")
@pytest.mark.slow
def test_torch_compiles_a_blocked_and_packed_case(monkeypatch):
    # Spares the test programs that PyTorch builds first, which take longer than the case.
    monkeypatch.setenv("TORCHINDUCTOR_VEC_ISA_OK", "1")
    x = np.random.default_rng(0).normal(size=(3, 37)).astype(np.float16)
    scales = np.float32(2) ** -np.arange(9, dtype=np.float32).reshape(3, 3)
    parameters = {"scale": scales, "zero_point": 1, "dtype": "int4", "axis": 1, "block_size": 16}
    drawn = sample("quantize", {"x": x}, **parameters)
    prepared = peer("torch:compile").prepare(drawn.problem())
    assert (prepared.form, verdict(prepared, drawn)) == ("torch.compile", "exact")
