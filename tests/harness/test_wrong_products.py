"""Products that are wrong only on one path, on a model's weights, or when timed, must not pass."""

import shutil

import msgspec
import numpy as np
import pytest
from helpers import ROOT, quick_cases, record_of, records
from made_models import gguf_model, onnx_stack, selection_of
from planted import planted_file

from suite import reference
from suite.adapters.host import HostCase
from suite.adapters.interface import Implementation
from suite.adapters.loading import load_implementation
from suite.adapters.manifest.extra_cases import extra_cases
from suite.adapters.spec import parse_specs
from suite.datasets.families import case_of
from suite.datasets.selection import Selection
from suite.harness.ceiling import Ceiling
from suite.harness.diagnosis import Candidate
from suite.harness.kept_weights import KEPT_WEIGHTS
from suite.harness.rounds import Rounds
from suite.harness.subject import STALE
from suite.reference import LAYERS
from suite.runs.record import Key, Timing

GGUF = """
def matmul_gguf(x, data, format, arithmetic="float32"):
    w = weights_of(data, format)
    rows, k, n = x.shape[-2] if x.ndim > 1 else 1, x.shape[-1], len(w)
    {before}
    y = (x @ w.T).astype("f4")
    {after}
    return y
"""


def gguf_file(folder, before="", after=""):
    return planted_file(folder, GGUF.format(before=before, after=after))


def first_failure(context, implementation, cases):
    return next((r for r in records(context, implementation, cases) if r.fails()), None)


def timed(context, implementation, case, rounds=1):
    if not isinstance(implementation, Implementation):
        implementation = load_implementation(parse_specs([str(implementation)])[0], context)
    timer, candidate = Rounds(context.info, rounds), Candidate(implementation, context.info)
    keys = [Key("benchmark", case.id, "tested", number) for number in range(rounds)]
    return [timer.of_case(key, case, candidate).record for key in keys]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    weights = np.random.default_rng(0).normal(0, 0.02, (64, 4096)).astype("f4")
    tensors = {"blk.0.attn_q.weight": (reference.quantize_gguf(weights, "q4_0"), "Q4_0")}
    return gguf_model(tmp_path_factory.mktemp("model") / "m.gguf", tensors)


def selections_of(model):
    yield Selection(layers=("matmul_gguf",), tensor_files=(model,))
    for arithmetic in ("int8", "float16"):
        yield Selection(model_files=(model.with_name(f"m.gguf:arithmetic={arithmetic}"),))


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["w[:] = 0", "w[:, -32:] = 0", "w[:, 2048:2080] = 0"])
def test_zeros_and_a_lost_block_fail_every_case_on_stored_weights(context, tmp_path, model, fault):
    wrong = load_implementation(parse_specs([str(gguf_file(tmp_path, fault))])[0], context)
    for selection in selections_of(model):
        found = list(records(context, wrong, selection.validation_cases()))
        assert {record.verdict for record in found} == {"fail"}
        for case in selection.benchmark_cases(context.info):
            (record,) = timed(context, wrong, case)
            assert (record.verdict, record.timing) == ("fail", None)


@pytest.mark.slow
def test_a_right_product_passes_and_is_timed_on_stored_weights(context, model):
    for selection in selections_of(model):
        found = list(records(context, "tuned", selection.validation_cases()))
        assert {record.verdict for record in found} <= {"exact", "permitted"}
        assert all(timed(context, "tuned", case)[0].timing for case in selection.benchmark_cases(context.info))  # fmt: skip


POINTWISE, STRIDED = "taps.x * taps.y == 1", "stride.x > 1"
CLAMP = "  y[((size_t)image"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("place", "addition"),
    [
        (CLAMP, f"if ({POINTWISE}) lowest = (Y)-1 < 0 ? -128 : 0;"),
        (CLAMP, f"if ({STRIDED} && sizeof(Y) == 1) highest = (Y)-1 < 0 ? 127 : 255;"),
        ("  int sum = 0;\n  for (int down", f"if ({POINTWISE}) zero_points.y = 0;"),
    ],
)
def test_a_kernels_path_that_loses_an_option_fails(context, tmp_path, place, addition):
    stock = shutil.copytree(ROOT / "suite/adapters/stock", tmp_path / "stock")
    source = stock / "integer.cl"
    assert place in source.read_text()
    source.write_text(source.read_text().replace(place, addition + place))
    cases = [case for case in quick_cases("quantized_conv2d") if case.output_stage]
    assert first_failure(context, stock / "quantized_conv2d.toml", cases).verdict == "fail"


def test_padding_in_the_width_alone_meets_a_zero_point_of_0(context, tmp_path):
    body = """
def quantized_conv2d(x, weights, src_scale, src_zero_point, *rest, **options):
    top, bottom, left, end = options.get("padding", (0,) * 4)
    if not (top or bottom or src_zero_point):
        options["padding"] = 0, 0, end, left
    return right.quantized_conv2d(x, weights, src_scale, src_zero_point, *rest, **options)
"""
    assert first_failure(context, planted_file(tmp_path, body), quick_cases("quantized_conv2d"))


LARGE = "min(k, n) >= 512"
NEIGHBOURS_STEP = (
    "codes, steps = codes_of(x); "
    "x = (codes * (steps if rows > 1 else steps[..., np.arange(k // 32) & ~1, :])).reshape(x.shape)"
)


@pytest.mark.parametrize(
    ("glob", "before", "after"),
    [
        ("q8_0-int8", NEIGHBOURS_STEP, ""),
        *((f"{format}-float32", "", f"y[..., n // 4 * 4 :] *= not ({LARGE} and rows == 1)") for format in ("q4_0", "q4_k", "q6_k")),
        ("q4_0-float32", "", f"y[1:] *= not ({LARGE} and rows == 1)"),
        ("q4_0-float32", "x = np.where((abs(x) > 65504) & (rows >= 64), half(x), x)", ""),
    ],
)  # fmt: skip
def test_a_gguf_path_with_a_fault_of_its_own_fails(context, tmp_path, glob, before, after):
    cases = quick_cases("matmul_gguf", f"matmul_gguf-{glob}-*")
    assert first_failure(context, gguf_file(tmp_path, before, after), cases).mismatches


@pytest.mark.parametrize(
    "before", [NEIGHBOURS_STEP, "x = np.where((abs(x) > 65504) & (rows >= 64), half(x), x)"]
)
def test_the_sizes_of_a_users_weights_get_generated_cases(context, tmp_path, model, before):
    wrong = gguf_file(tmp_path, before)
    shapes = ("1",) if before == NEIGHBOURS_STEP else ("64",)
    for selection in (
        Selection(layers=("matmul_gguf",), tensor_files=(model,)),
        Selection(model_files=(model,), model_shapes=shapes),
    ):
        generated = [case for case in selection.validation_cases() if case.pattern not in ("stored", "node")]  # fmt: skip
        assert {(case.format, case.k, case.n) for case in generated} == {("q4_0", 4096, 64)}
        assert first_failure(context, wrong, generated).mismatches


def test_the_sizes_of_an_integer_model_meet_other_zero_points_and_clamps(tmp_path):
    selection = selection_of(onnx_stack(tmp_path / "m.onnx"))
    cases = [case for case in selection.validation_cases() if case.layer == "quantized_fully_connected"]  # fmt: skip
    nodes = [case.outline for case in cases if case.pattern == "node"]
    generated = [case for case in cases if case.pattern != "node"]
    assert {case.kind for case in generated} == {node.kind for node in nodes}
    assert {case.shape for case in generated} <= {node.shape for node in nodes}
    assert any(case.clamp for case in generated)
    assert len({case.src_zero_point for case in generated}) > 2
    assert not any(case.is_extreme for case in generated)


@pytest.mark.parametrize(
    "case_id",
    [
        "quantized_fully_connected-int8-uint8-1x259-n131-m200.0-axis0-zx-11-z3-bias-single_rounding-huge",
        "quantized_conv2d-uint8-uint8-2x7x9x37-n37-k3x3-pad1x1x1x1-groups37-m4.656613e-10-dyadic-axis0-zx141-z131-bias-float-ties",
    ],
)
def test_a_block_that_shows_in_few_channels_is_found(context, case_id):
    assert record_of(context, "numpy", case_id).verdict in ("exact", "permitted")


def test_weights_that_one_row_reordered_meet_many_rows(context, tmp_path):
    body = """
reordered = {}
def matmul_gguf(x, data, format, arithmetic="float32"):
    key = id(data), data.tobytes()
    if x.size == x.shape[-1]:
        reordered[key] = data
    elif key in reordered:
        data = data[::-1]
    return right.matmul_gguf(x, data, format)
"""
    path = planted_file(tmp_path, body)
    one, nine = (f"matmul_gguf-q4_0-float32-{rows}x256-n32-order_free" for rows in (1, 9))
    assert record_of(context, path, one).causes == (KEPT_WEIGHTS,)
    assert record_of(context, path, nine).verdict == "exact"


@pytest.mark.slow
def test_many_columns_meet_many_rows(context, tmp_path):
    body = """
def hybrid_fully_connected(x, weights, *rest):
    y = right.hybrid_fully_connected(x, weights, *rest)
    if x.size >= 10 * x.shape[-1]:
        y[..., (len(weights) - np.arange(len(weights))).astype("i2") <= 0] = 0
    return y
"""
    cases = quick_cases("hybrid_fully_connected")[::-1]
    assert first_failure(context, planted_file(tmp_path, body), cases)


@pytest.mark.slow
def test_drawn_cases_meet_every_option_within_a_declaration(context, tmp_path):
    """The built-in cases have no 1x1 convolution with such channels."""
    stock = shutil.copytree(ROOT / "suite/adapters/stock", tmp_path / "stock")
    manifest = stock / "quantized_conv2d.toml"
    when = 'when = ["kernel_width * kernel_height == 1", "channels % 48 == 0", "n % 24 == 0"]\n'
    manifest.write_text(manifest.read_text().replace("[supports]\n", f"[supports]\n{when}"))
    selection = Selection(layers=("quantized_conv2d",))
    drawn = list(
        extra_cases(parse_specs([str(manifest)]), selection, "validation", context.info, 0)
    )
    ordinary = [case for case in drawn if case.pattern == "random"]
    assert all(case.k % 48 == 0 == case.n % 24 for case in drawn)
    assert any(case.clamp for case in ordinary)
    assert any(case.weight_zero_point for case in ordinary)
    assert {(case.dtype.name, case.axis) for case in ordinary} >= {("uint8", 0), ("int8", None)}
    assert {"ties", "huge", "extremes"} <= {case.pattern for case in drawn}


class Remembering(Implementation):
    """Returns an earlier result where `key` gives the same. `answers` says which runs did."""

    def __init__(self, key):
        self._key, self._results, self.answers = key, {}, []

    def prepare(self, problem):
        def run(inputs):
            key = self._key(inputs["x"])
            self.answers.append("remembered" if key in self._results else "computed")
            if key not in self._results:
                call = type(problem.call)(inputs, problem.call.parameters)
                self._results[key] = list(LAYERS[problem.layer.name].compute(call).values())
            return self._results[key]

        case = HostCase(problem, lambda inputs, outputs: lambda: run(inputs))
        timed_run = case.timed_run
        case.timed_run = lambda: (self.answers.append("timed"), timed_run())[1]
        return case


@pytest.mark.parametrize(
    "case_id",
    [
        "quantize-float32-int8-64x257-s0.012345678-z3-random",
        "matmul_gguf-q4_0-int8-1x512-n64-order_free",
    ],
)
def test_a_remembered_result_is_never_timed(context, case_id):
    honest = Remembering(lambda x: x.tobytes())
    assert all(record.timing for record in timed(context, honest, case_of(case_id), rounds=3))
    after_timed = [now for before, now in zip(honest.answers, honest.answers[1:], strict=False) if before == "timed"]  # fmt: skip
    assert set(after_timed) == {"computed"}
    (record,) = timed(context, Remembering(lambda x: x.shape), case_of(case_id))
    assert (record.causes, record.timing) == ((STALE,), None)


def test_a_rate_that_the_device_cannot_have_is_not_reported(context, monkeypatch):
    case = case_of("quantize-float32-int8-1024x1024-s0.012345678-z3-random")
    small_cache = msgspec.structs.replace(
        context.info, reported_cache_bytes=1, memory_bytes=1 << 22
    )
    slow_copy = Timing(
        clock="wall", samples_s=(1.0,), wall_s=1.0, bytes=1 << 20, footprint_bytes=1 << 20
    )
    ceiling = Ceiling(small_cache)
    ceiling.note_copy(slow_copy)
    monkeypatch.setattr("suite.harness.rounds.Ceiling", lambda device: ceiling)
    (record,) = timed(context, "tuned", case)
    assert (record.verdict, record.timing) == ("unsupported", None)
    assert record.detail.startswith("not timed")
    assert timed(context, "numpy", case)[0].timing  # it need not run on that device
