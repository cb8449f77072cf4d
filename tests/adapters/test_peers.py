"""Each runtime's known difference is found and named."""

import importlib.util

import pytest
from helpers import TIES, quick_cases, record_of, records

from suite.adapters.spec import parse_specs
from suite.reference import LAYERS

pytestmark = pytest.mark.filterwarnings("ignore:torch.quantize_per_tensor")
PACKAGES = {"litert": "ai_edge_litert"}
HUGE = "quantize-float32-uint8-2x37x13x27-s0.5-z101-huge"
UINT8_TIES = "quantize-float32-uint8-2x37x13x27-s0.25-z101-ties"
INT4_TIES = "quantize-float32-int4-5x11x27-s0.25-z-3-ties"
FLOAT4_TIES = "quantize-float32-float4_e2m1fn-5x11x27-s0.25-ties"
FLOAT8_EDGES = "quantize-float32-float8_e4m3fn-5x11x27-s0.5-edges"
FLOAT16_TIES = "quantize-float16-int8-2x37x13x27-s0.25-z3-ties"
SHORT_BLOCKS = "dequantize-int4-float32-5x11x27-s0.012345678-z-3-axis1-block3-every_value"
INT32 = "dequantize-int32-float32-5x11x27-s0.012345678-random"
DYNAMIC = "dynamic_quantize-float32-5x11x27-ties"
PRODUCT = "hybrid_fully_connected-float32-17x67-n19-s0.012345678-axis0-bias-random"
Q8_0 = "quantize_gguf-float32-q8_0-47x96-signs"
Q6_K = "dequantize_gguf-uint8-q6_k-9x512-any_bytes"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("peer", "case", "cause"),
    [
        ("onnxruntime", TIES, None),
        ("onnxruntime", HUGE, None),
        ("onnxruntime", "dequantize-int8-float32-17x17-s0.012345678-z3-axis-1-every_value", None),
        ("onnxruntime", "min_max-float32-41x3x7x13-planted", None),
        ("onnxruntime", "dynamic_quantize-float32-5x11x27-nan", "a NaN makes the reduction lose"),
        ("onnxruntime", "scale_factor_symm8-float32-41x273-nan", "a NaN makes the reduction lose"),
        *(
            (peer, case, None)
            for peer in ("numpy", "onnxruntime", "torch")
            for case in (INT4_TIES, FLOAT8_EDGES, FLOAT16_TIES, SHORT_BLOCKS, INT32, DYNAMIC)
        ),
        ("gguf", Q8_0, None),
        ("gguf", Q6_K, None),
        ("torch", FLOAT4_TIES, None),
        ("torch", PRODUCT, None),
        ("torch", TIES, "zero point before rounding"),
        ("torch", "min_max-float32-41x3x7x13-planted", None),
        ("litert", UINT8_TIES, None),
        ("litert:builtin", HUGE, "no saturation beyond int32"),
        ("litert:builtin", "quantize-float32-uint8-31-s0.25-z101-ties", "ties away from zero"),
        ("litert:reference", UINT8_TIES, "ties away from zero"),
        ("litert:reference", HUGE, "no saturation beyond int32"),
    ],
)
def test_peer(context, peer, case, cause):
    name = peer.partition(":")[0]
    pytest.importorskip(PACKAGES.get(name, name))
    record = record_of(context, peer, case)
    assert record.verdict == ("fail" if cause else "exact"), record.detail
    assert (cause or "") in record.headline


@pytest.mark.parametrize(
    ("peer", "case", "reason"),
    [
        ("onnxruntime", FLOAT4_TIES, "takes no float4_e2m1fn"),
        ("onnxruntime", PRODUCT, "nearest operator, DynamicQuantizeMatMul"),
        ("torch", Q8_0, "has no quantize_gguf"),
        ("gguf", TIES, "has no quantize"),
        ("litert", INT4_TIES, "takes no int4"),
        ("litert", "quantize-float32-int8-*-block3-*", "take no blocks"),
        ("litert", PRODUCT, "has no hybrid_fully_connected"),
    ],
)
def test_what_a_peer_lacks_is_unsupported(context, peer, case, reason):
    pytest.importorskip(PACKAGES.get(peer, peer))
    record = next(records(context, peer, quick_cases(case.partition("-")[0], case)))
    assert record.verdict == "unsupported"
    assert reason in record.detail


@pytest.mark.parametrize("peer", ["onnxruntime", "torch"])
@pytest.mark.parametrize("layer", ["range_quantize", "range_dequantize", "quantize_symm8"])
def test_a_layer_made_of_several_operators(context, peer, layer):
    pytest.importorskip(peer)
    found = records(context, peer, quick_cases(layer, "*-random")[:6])
    assert {record.verdict for record in found} == {"exact"}


@pytest.mark.parametrize("layer", LAYERS)
@pytest.mark.slow
def test_numpy_offers_every_layer(context, layer):
    found = [record.verdict for record in records(context, "numpy", quick_cases(layer)[:40])]
    assert "exact" in found
    assert "fail" not in found


def test_a_missing_package_names_its_extra(monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(ValueError, match="the `peers` extra"):
        parse_specs(["litert"])[0].package_versions()


def test_equal_labels_are_refused():
    with pytest.raises(ValueError, match="the label tuned is taken"):
        parse_specs(["tuned", "tuned=stock"])
