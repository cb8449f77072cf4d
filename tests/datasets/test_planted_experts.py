"""Faults planted in products with a stack of weights, and who is offered such cases."""

import shutil

import pytest
from helpers import python_file, quick_cases, record_of, records

from suite.adapters.spec import STOCK_FOLDER

# As runtimes do it: the rows are grouped by expert, and each group is cut into tiles.
GROUPED = """
def matmul_gguf_experts(x, data, ids, format, *, arithmetic="float32"):
    y, flat = np.zeros((ids.size, data.shape[1]), "f4"), ids.ravel()
    for expert in range(len(data)):
        pairs = np.flatnonzero(flat == expert)
        for start in range(0, len(pairs), 32):
            tile = pairs[start : start + 32]
            rows = x[tile // ids.shape[1], tile % x.shape[1]]
            y[tile] = right.matmul_gguf(rows, data[expert], format)
    return y.reshape(*ids.shape, data.shape[1])

BATCHED_WEIGHTS = True
def matmul_gguf(x, data, format, *, arithmetic="float32"):
    batches = x.reshape(-1, *x.shape[-2:])
    share = len(batches) // len(data)
    y = [right.matmul_gguf(rows, data[i // share], format) for i, rows in enumerate(batches)]
    return np.reshape(y, (*x.shape[:-1], -1))
"""
EXPERTS = "matmul_gguf_experts", "*-q4_0-*"
BATCHED = "matmul_gguf", "*-q[48]_0-*-b[0-9]-order_free"
SIGNED = "np.flatnonzero(flat.astype('i1') == expert)"
FIRST_OF_A_TOKEN = "np.flatnonzero((ids == expert) & ((ids == expert).cumsum(1) == 1))"
STALE_IDS = "vars(np).setdefault(f'ids{ids.shape}{data.shape}', ids.copy()).ravel()"


def failure_of(context, folder, cases, old="", new=""):
    assert old in GROUPED
    option = python_file(folder, GROUPED.replace(old, new))
    found = records(context, option.removeprefix("--impl="), quick_cases(*cases, arranged=True))
    return next((record for record in found if record.fails()), None)


@pytest.mark.slow
@pytest.mark.parametrize("cases", [EXPERTS, BATCHED], ids=["experts", "batched"])
def test_the_right_code_passes(context, tmp_path, cases):
    assert failure_of(context, tmp_path, cases) is None


@pytest.mark.slow
@pytest.mark.parametrize(
    ("cases", "old", "new", "cause"),
    [
        (EXPERTS, "np.flatnonzero(flat == expert)", FIRST_OF_A_TOKEN, "a token repeats"),
        (EXPERTS, "np.flatnonzero(flat == expert)", SIGNED, ""),
        (EXPERTS, "tile % x.shape[1]", "0", "first row of x for all its slots"),
        (EXPERTS, "tile % x.shape[1]", "np.minimum(tile % ids.shape[1], x.shape[1] - 1)", ""),
        (EXPERTS, "len(pairs), 32)", "min(len(pairs), 32), 32)", "later tokens are left out"),
        (EXPERTS, "range(len(data))", "range(min(len(data), 255))", ""),
        (EXPERTS, "ids.ravel()", STALE_IDS, "only in the second run"),
        (BATCHED, "i // share", "i % len(data)", "take the matrices in turn"),
        (BATCHED, "i // share", "min(i, len(data) - 1)", ""),
    ],
)
def test_a_planted_fault_fails(context, tmp_path, cases, old, new, cause):
    failure = failure_of(context, tmp_path, cases, old, new)
    assert cause in " ".join([*failure.causes, failure.likely_cause])


def test_batched_weights_and_views_go_only_to_code_that_takes_them(context, tmp_path):
    batched = "matmul_gguf-q8_0-float32-3x2x64-n5-b3-order_free"
    view = "matmul_gguf-q8_0-float32-2x64-n5-x_view-order_free"
    python_file(tmp_path, "matmul_gguf = right.matmul_gguf")
    assert record_of(context, tmp_path / "own.py", batched).detail == "it takes no batched weights"
    assert record_of(context, "tuned", view).detail == "it takes no x view"
    manifest = STOCK_FOLDER / "matmul_q8_0.toml"
    assert record_of(context, manifest, batched).detail == "supports.batched_weights is not set"
    shutil.copy(STOCK_FOLDER / "matmul_q8_0.cl", tmp_path)
    claim = manifest.read_text().replace("[supports]", "[supports]\nbatched_weights = true")
    (tmp_path / "claim.toml").write_text(claim)
    record = record_of(context, tmp_path / "claim.toml", batched)
    assert "the first matrix for all batches" in (*record.causes, record.likely_cause)
