"""The stock kernels of the products and of rescale, and faults planted in them."""

import shutil

import pytest
from helpers import described_as, first_failure, record_of, records
from reproducing import needs_c, reproduced

from suite.adapters.manifest.adapter import ManifestKernels
from suite.adapters.spec import STOCK_FOLDER
from suite.datasets.families import case_of
from suite.datasets.selection import Selection, first_of_each_kind
from suite.harness.sample import sample_of

Q4_0 = "matmul_gguf-q4_0-float32-3x96-n19-order_free"


def edited(folder, manifest, old, new):
    stock = shutil.copytree(STOCK_FOLDER, folder / "stock")
    (path,) = [each for each in stock.iterdir() if old in each.read_text()]
    path.write_text(path.read_text().replace(old, new))
    return stock / f"{manifest}.toml"


def cases_of(layer, *globs):
    return Selection(layers=(layer,), globs=globs).validation_cases()


@pytest.mark.slow
@pytest.mark.parametrize("layer", ["quantized_fully_connected", "quantized_conv2d", "rescale"])
def test_the_integer_kernels_are_exact(context, layer):
    cases = [*first_of_each_kind(cases_of(layer, "*-ties")), *cases_of(layer, "*-int8-*-sums-*")]
    found = records(context, "stock", [case for case in cases if not case.is_empty])
    assert {record.verdict for record in found} == {"exact"}


@pytest.mark.parametrize("format", ["q4_0", "q8_0"])
def test_the_products_are_exact_on_order_free_data(context, format):
    cases = cases_of("matmul_gguf", f"*-{format}-*-order_free")
    cases += cases_of("matmul_gguf_experts", "*-q8_0-*-order_free") if format == "q8_0" else []
    cases = [case for case in cases if case.k and not (case.is_empty or case.arrangement)]
    found = records(context, "stock", cases)
    assert {record.verdict for record in found} == {"exact"}


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("data + b * 18 + 2)", "data + b * 18 + 1)", ""),
        ("if (b >= blocks) return;", "if (b + 1 >= blocks) return;", ""),
        ("if (b >= blocks) return;", "", "wrote past the end"),
        ("read_imageui(codes, block)", "read_imageui(codes, block).xywz", ""),
        ("read_imageui(codes, block)", "read_imageui(codes, block & ~64)", ""),
        ("return;\n  float8 sums = 0.0f;\n  for (uint b = 0; b < k / 32; b++) {",
         "return;\n  ((global char *)scales)[0] ^= column + row == 0;\n  float8 sums = 0.0f;\n"
         "  for (uint b = 0; b < k / 32; b++) {", "changed its input"),
    ],
)  # fmt: skip
def test_a_fault_in_the_preparation_or_the_image_read_fails(context, tmp_path, old, new, cause):
    record = first_failure(context, edited(tmp_path, "matmul_q4_0", old, new), "matmul_gguf")
    assert "build error" not in record.causes
    assert cause in " ".join(record.causes)


@pytest.mark.slow
@needs_c
def test_export_carries_the_preparation_and_its_guards(tmp_path):
    assert "1 exact" in reproduced(tmp_path / "a", "--impl=stock", f"--case={Q4_0}").stdout
    manifest = edited(tmp_path, "matmul_q4_0", "if (b >= blocks) return;", "")
    done = reproduced(tmp_path / "b", f"--impl={manifest}", f"--case={Q4_0}")
    assert "wrote past the end" in done.stdout


def test_preparation_is_not_timed(context):
    sample = sample_of(case_of(Q4_0), 0)
    kernels = ManifestKernels([STOCK_FOLDER / "matmul_q4_0.toml"], context)
    prepared = kernels.prepare(sample.problem(for_timing=True))
    prepared.load(sample.call.inputs, sample.poison())
    assert len(prepared.timed_run().launches_s) == 1
    assert [each.entry for each in prepared.kernels] == ["matmul_q4_0"]
    assert (prepared.read().outputs["y"] == sample.expected["y"]).all()


@pytest.mark.parametrize(
    ("facts", "words"),
    [
        ({"max_image2d_size": (0, 0)}, "the device has no images"),
        ({"max_image_buffer_pixels": 56}, "57 pixels, and the device allows 56"),
    ],
)
def test_an_image_beyond_the_device_is_unsupported(context, facts, words):
    record = record_of(described_as(context, **facts), "stock", Q4_0)
    assert record.verdict == "unsupported"
    assert words in record.detail
    other = record_of(described_as(context, **facts), "stock", Q4_0.replace("q4_0", "q8_0"))
    assert other.verdict == "exact"


def test_the_manual_shows_a_stock_manifest():
    manual = (STOCK_FOLDER.parents[2] / "docs/manifests.md").read_text()
    assert (STOCK_FOLDER / "matmul_q8_0.toml").read_text() in manual
