"""Each runtime's known difference is found and named."""

import importlib.util

import pytest
from helpers import TIES, quick_cases, record_of, records

from suite.adapters.spec import parse_specs
from suite.reference.layer import LAYERS

pytestmark = pytest.mark.filterwarnings("ignore:torch.quantize_per_tensor")
PACKAGES = {"litert": "ai_edge_litert"}
HUGE = "quantize-float32-uint8-2x37x13x27-s0.5-z101-huge"
UINT8_TIES = "quantize-float32-uint8-2x37x13x27-s0.25-z101-ties"


@pytest.mark.parametrize(
    ("peer", "case", "cause"),
    [
        ("onnxruntime", TIES, None),
        ("onnxruntime", HUGE, None),
        ("onnxruntime", "dequantize-int8-float32-17x17-s0.012345678-z3-axis-1-every_value", None),
        ("onnxruntime", "min_max-float32-41x3x7x13-planted", None),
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


@pytest.mark.parametrize("layer", LAYERS)
def test_numpy_offers_every_layer(context, layer):
    found = [record.verdict for record in records(context, "numpy", quick_cases(layer)[:40])]
    assert "exact" in found
    assert "fail" not in found


def test_a_missing_package_names_its_extra(monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(ValueError, match="the `peers` extra"):
        parse_specs(["litert"])[0].digest()


def test_equal_labels_are_refused():
    with pytest.raises(ValueError, match="the label tuned is taken"):
        parse_specs(["tuned", "tuned=stock"])
