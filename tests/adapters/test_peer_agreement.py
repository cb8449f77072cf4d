"""Add, multiply and matmul_blocks in the stock kernels, and in the runtimes themselves."""

import pytest
from helpers import quick_cases, record_of, records

PACKAGES = {"litert": "ai_edge_litert", "stock": "pyopencl"}


@pytest.mark.slow
@pytest.mark.parametrize("layer", ["quantized_add", "quantized_mul"])
@pytest.mark.parametrize(
    "peer", ["stock", "numpy", "onnxruntime", "torch", "litert", "litert:reference"]
)
def test_a_peer_agrees_on_bytes(context, peer, layer):
    name = peer.partition(":")[0]
    pytest.importorskip(PACKAGES.get(name, name))
    cases = [*quick_cases(layer, "*-int8-*-every_pair"), *quick_cases(layer, "*-int8-*-b*-random")]
    found = [record.verdict for record in records(context, peer, cases)]
    assert set(found) <= {"exact", "permitted", "unsupported"}
    assert found.count("unsupported") < len(found) / 2


def test_literts_product_of_int16_overflows_its_left_shift(context):
    pytest.importorskip("ai_edge_litert")
    record = record_of(context, "litert:reference", "quantized_mul-int16-4099-m5.3-small_steps")
    assert record.causes == ("the left shift overflows int32",)


@pytest.mark.slow
@pytest.mark.parametrize("peer", ["stock", "numpy", "onnxruntime", "torch", "litert"])
def test_a_peer_agrees_on_block_scaled_weights(context, peer):
    pytest.importorskip(PACKAGES.get(peer, peer))
    cases = [case for case in quick_cases("matmul_blocks") if case.size < 1 << 14]
    found = [record.verdict for record in records(context, peer, cases)]
    assert set(found) <= {"exact", "permitted", "unsupported"}
    assert len(found) - found.count("unsupported") >= 10
