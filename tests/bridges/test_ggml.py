"""`--impl ggml`, on the build beside the llama-quantize on the PATH, such as conda-forge's."""

import os
import shutil
from dataclasses import replace
from pathlib import Path

import gguf
import numpy as np
import pytest
from helpers import offer, quick_cases, record_of, records, stored_run, validation

from suite.adapters.bridge.source import SOURCE_FOLDER
from suite.adapters.loading import load_implementation
from suite.adapters.spec import parse_specs
from suite.datasets.families import case_of
from suite.errors import ImplementationError, InputError
from suite.harness.sample import sample_of
from suite.reference.gguf.operands import FORMATS
from suite.tensor.info import TensorInfo

OVERFLOW = "the sum of a block of x overflows float16"
ARITHMETICS = {"cpu": "int8", "blas": "float32"}


@pytest.fixture(scope="module")
def ggml():
    if not (program := shutil.which("llama-quantize")):
        assert not os.environ.get("CI"), "CI must install llama.cpp"
        pytest.skip("llama.cpp is not installed")
    return f"ggml:lib={Path(program).resolve().parent.parent}"


@pytest.fixture
def fake_build(tmp_path):
    folder = tmp_path / "My build, the 2nd"
    (folder / "bin").mkdir(parents=True)
    for name in ("libggml.so", "libggml-base.so"):
        (folder / "bin" / name).write_text("no library")
    return folder


@pytest.mark.slow
def test_the_cpu_back_end_fails_only_where_its_block_sums_overflow(context, ggml):
    layers = "matmul_gguf", "matmul_gguf_experts"
    cases = [case for layer in layers for case in quick_cases(layer, "*-int8-*", arranged=True)]
    found = list(records(context, ggml, [case for case in cases if case.k and not case.is_empty]))
    failed = {record.case.split("-")[1]: record for record in found if record.fails(exact=True)}
    assert {name: each.causes for name, each in failed.items()} == {
        "q4_1": (OVERFLOW,),
        "q5_1": (OVERFLOW,),
    }
    # It quantizes x in the weights' own blocks, and those of 256 lose the steps of shorter ones.
    order_free = [record for record in found if record.case.endswith("order_free")]
    inexact = {record.case.split("-")[1] for record in order_free if record.verdict != "exact"}
    assert inexact == {name for name, format in FORMATS.items() if format.elements == 256}


def test_it_reads_and_writes_blocks(context, ggml):
    ids = [f"dequantize_gguf-uint8-{format}-9x512-any_bytes" for format in FORMATS]
    ids += [f"quantize_gguf-float32-{format}-47x96-random" for format in ("q4_0", "mxfp4")]
    assert {each.verdict for each in records(context, ggml, map(case_of, ids))} == {"exact"}


ARRANGED = {
    "x_view": "matmul_gguf-q4_0-int8-2x3x64-n5-x_view-order_free",
    "data_view": "matmul_gguf-q8_0-int8-4x3x64-n5-b2-data_view-order_free",
    "ids": "matmul_gguf_experts-q4_0-int8-3x2x64-n5-e8-u2-order_free",
    "read": "dequantize_gguf-uint8-q4_k-9x512-rows32-random",
    "written": "quantize_gguf-float32-q4_0-9x64-rows32-planted",
    "restored": "quantize_gguf-float32-q4_0-9x64-rows64-restored-planted",
}
# Stands between the bridge and ggml: views lose their pitch, and indices their lowest bit.
CARELESS = """
#include <string.h>
#include "ggml_api.h"
const char *ggml_get_name(const Tensor *);
__typeof__(ggml_view_4d) __real_ggml_view_4d;
__typeof__(ggml_backend_tensor_set) __real_ggml_backend_tensor_set;
Tensor *__wrap_ggml_view_4d(Context *c, Tensor *whole, int64_t a, int64_t b, int64_t d, int64_t e,
                            size_t pitch, size_t matrix, size_t batch, size_t offset) {
  return __real_ggml_view_4d(c, whole, a, b, d, e, pitch / 2, matrix, batch, offset);
}
void __wrap_ggml_backend_tensor_set(Tensor *tensor, const void *data, size_t offset, size_t size) {
  if (!strcmp(ggml_get_name(tensor), "k_idxs") || !strcmp(ggml_get_name(tensor), "inp_tokens"))
    for (size_t at = 0; at < size; at += 4) ((char *)data)[at] &= ~1;
  __real_ggml_backend_tensor_set(tensor, data, offset, size);
}
"""


def test_it_takes_views_batches_experts_and_scattered_rows(context, ggml):
    found = records(context, ggml, map(case_of, ARRANGED.values()))
    assert [record.verdict for record in found] == ["exact"] * len(ARRANGED)


@pytest.mark.slow
def test_a_runtime_that_misplaces_rows_fails(context, ggml, bridge, tmp_path):
    folder = Path(ggml.partition("=")[2], "lib")
    (tmp_path / "careless.c").write_text(CARELESS)
    options = tmp_path / "careless.c", f"-I{SOURCE_FOLDER / 'ggml'}", f"-L{folder}", "-lggml"
    linking = f"-Wl,-rpath,{folder},--wrap=ggml_view_4d,--wrap=ggml_backend_tensor_set"
    library = bridge("ggml", *options, "-lggml-base", linking, sanitized=False)
    found = records(context, f"bridge:lib={library}", map(case_of, ARRANGED.values()))
    by_name = dict(zip(ARRANGED, found, strict=True))
    assert {record.verdict for record in by_name.values()} == {"fail"}
    for name in ("written", "restored"):
        assert "wrote outside its output" in by_name[name].causes


def test_it_is_judged_in_the_arithmetic_that_it_declares(context, ggml):
    case = "matmul_gguf-q4_0-float32-17x512-n24-model"
    assert "computes in int8" in record_of(context, ggml, case).detail
    record = record_of(context, f"{ggml},arithmetic=float32", case)
    assert record.causes == ("undeclared precision: int8 arithmetic",)


def test_another_back_end(context, ggml):
    small, large = (f"matmul_gguf-q6_k-float32-{rows}x256-n32-order_free" for rows in (1, 33))
    assert record_of(context, f"{ggml},backend=BLAS", large).verdict == "exact"
    assert "has no MUL_MAT" in record_of(context, f"{ggml},backend=BLAS", small).detail


@pytest.mark.parametrize(("backend", "by_the_host"), [("cpu", []), ("blas", [1 << 22] * 2)])
def test_a_back_end_empties_its_own_cache_if_it_can(
    context, ggml, bridge, monkeypatch, tmp_path, backend, by_the_host
):
    evicted, libraries = [], Path(ggml.partition("=")[2]) / "lib"
    monkeypatch.setattr("suite.adapters.bridge.case.evict_host_cache", evicted.append)
    tell = f'FILE *log = fopen("{tmp_path}/read", "a");'
    tell += 'fprintf(log, "%zu ", ggml_nbytes(ggml_get_tensor(eviction.arena.context, "other")));'
    edits = [
        ("void ggml_free(", "Tensor *ggml_get_tensor(Context *, const char *);\nvoid ggml_free("),
        ("? compute(eviction.graph)", f"? ({{ {tell} fclose(log); compute(eviction.graph); }})"),
    ]
    link = f"-L{libraries}", "-lggml", "-lggml-base", f"-Wl,-rpath,{libraries}"
    spec = f"bridge:lib={bridge('ggml', *link, edits=edits, sanitized=False)},backend={backend}"
    sample = sample_of(case_of(f"matmul_gguf-q4_0-{ARITHMETICS[backend]}-33x256-n32-order_free"), 0)
    prepared = load_implementation(parse_specs([spec])[0], context).prepare(sample.problem())
    prepared.load(sample.call.inputs, sample.poison())
    (tmp_path / "read").touch()
    for _ in range(2):
        prepared.evict_cache(1 << 22)
        prepared.run()
    assert np.array_equal(prepared.read().outputs["y"], sample.expected["y"])
    by_ggml = [int(size) for size in (tmp_path / "read").read_text().split()]
    assert evicted == by_the_host
    assert [size >= 1 << 22 for size in by_ggml] == [True] * (2 - len(by_the_host))


def test_repacking_can_be_turned_off(context, ggml):
    problem = sample_of(case_of("matmul_gguf-q4_0-int8-1x256-n32-order_free"), 0).problem()
    implementation = load_implementation(parse_specs([f"{ggml},repack=no,threads=3"])[0], context)
    assert implementation.prepare(problem).form == "MUL_MAT on CPU"


@pytest.mark.slow
def test_stored_weights_pass_with_exact(tmp_path, ggml):
    writer = gguf.GGUFWriter(tmp_path / "model.gguf", "llama")
    weights, kind = (
        np.random.default_rng(0).normal(0, 0.02, (2, 24, 96)),
        gguf.GGMLQuantizationType.Q5_0,
    )
    writer.add_tensor("experts", gguf.quants.quantize(weights.astype("f4"), kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    options = "--impl", ggml, "--tensors", tmp_path / "model.gguf", "--layer=matmul_gguf", "--exact"
    done = validation(tmp_path / "out", *options)
    assert done.returncode == 0, done.stdout
    judged = {
        each.case: each.causes
        for each in stored_run(tmp_path / "out").stage("validation")
        if each.ran and "-stored-" in each.case
    }
    assert judged == {
        f"matmul_gguf-q5_0-int8-{rows}x96-n48-stored-model.experts": (
            "rounding within the bound for int8",
        )
        for rows in (1, 8, 32, 64)
    }


def test_a_failed_assertion_is_quoted(context, ggml):
    sample = sample_of(case_of("matmul_gguf-q4_0-int8-1x256-n32-order_free"), 0)
    problem = replace(sample.problem(), outputs={"y": TensorInfo((1, 512), "float32")})
    prepared = load_implementation(parse_specs([ggml])[0], context).prepare(problem)
    prepared.load(sample.call.inputs, {"y": np.ones((1, 512), "f4")})
    with pytest.raises(ImplementationError) as raised:
        prepared.read()
    assert raised.value.crashed
    assert "tensor write out of bounds" in raised.value.detail


@pytest.mark.slow
def test_a_user_compiles_the_bridge_and_runs_it_through_an_agent(ggml, bridge, remote):
    folder = Path(ggml.partition("=")[2], "lib")
    library = bridge("ggml", f"-L{folder}", "-lggml", "-lggml-base", f"-Wl,-rpath,{folder}")
    ids = [
        "matmul_gguf-q4_0-int8-1x256-n32-order_free",
        "matmul_gguf-q8_0-int8-2x3x96-n19-order_free",
    ]
    ids += ["dequantize_gguf-uint8-q4_k-9x512-any_bytes", "quantize_gguf-float32-q4_0-47x96-random"]
    ids += ARRANGED.values()
    found = records(remote, f"bridge:lib={library},threads=2", map(case_of, ids))
    assert [record.verdict for record in found] == ["exact"] * len(ids)


def test_it_needs_a_compiler_and_says_so(ggml, monkeypatch):
    monkeypatch.setenv("CC", "no-such-cc")
    with pytest.raises(InputError, match="needs a C compiler, and there is no no-such-cc"):
        offer(ggml)


def test_an_unknown_back_end_is_refused_with_the_known_ones(ggml):
    with pytest.raises(InputError, match=r"no back end hexagon with a device\. It has: .*cpu"):
        offer(f"{ggml},backend=hexagon")


def test_a_library_that_does_not_load_is_refused(fake_build):
    with pytest.raises(InputError, match=r"cannot load .*libggml\.so"):
        offer(f"ggml:lib={fake_build}")


def test_options_as_people_type_them(fake_build):
    texts = [f"GGML: Backend = OpenCL, lib={fake_build}/,threads=4", f"old=ggml:lib={fake_build}"]
    first, second = parse_specs(texts)
    assert (first.label, second.label) == ("ggml:opencl,threads-4", "old")
    assert first.path == second.path == fake_build / "bin"


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("ggml", "lib=DIR"),
        ("ggml:{}", "lib=DIR"),
        ("ggml:dir={}", "lib=DIR"),
        ("ggml:lib={},threads=0", "threads=N"),
        ("ggml:lib={},threads=513", "at most 512"),
        ("ggml:lib={},arithmetic=int4", "float16"),
        ("ggml:lib={0},lib={0}", "lib=DIR"),
        ("ggml:lib={}/none", "no folder"),
        ("ggml:lib={}/..", "no shared libggml"),
    ],
)
def test_bad_options(fake_build, text, words):
    with pytest.raises(InputError, match=words):
        parse_specs([text.format(fake_build)])
