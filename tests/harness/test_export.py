"""The reproducer is compiled and run, and must agree with the suite."""

import shutil

import pytest
from format_kernels import manifest_for
from helpers import ROOT, TIES, command, example_manifest
from reproducing import needs_c, reproduced

pytestmark = needs_c


@pytest.mark.slow
def test_passing_cases(tmp_path):
    globs = (
        TIES,
        "deq*-int8-*float16-2x37x13x27-s300*",
        "quantize_*-float16-41x273-nan",
        "*-7x262335-signs",
    )
    done = reproduced(
        tmp_path / "out", "--impl=tuned", "--case=builtins-half-*", *(f"--case={g}" for g in globs)
    )
    assert (done.returncode, done.stdout.splitlines()[-1]) == (0, "8 exact, 0 permitted, 0 fail")


def test_a_failing_case(tmp_path):
    case = "--case=quantize-float32-int8-3-s0.25-z3-ties", f"--case={TIES}"
    done = reproduced(tmp_path / "out", "--impl=examples/quantize.toml", *case)
    assert done.returncode == 1
    assert "]: got " in done.stdout


@pytest.mark.slow
def test_permitted_results_padding_and_guards(tmp_path):
    stock = shutil.copytree(ROOT / "suite/adapters/stock", tmp_path / "stock")
    source, options = (
        stock / "symm8.cl",
        [f"--impl={stock / 'quantize_symm8.toml'}", "--case=*float32-41x273-ties"],
    )
    source.write_text(source.read_text().replace("/ 127;", "* (1.0f / 127) * 1.0000002f;"))
    assert "0 exact, 1 permitted, 0 fail" in reproduced(tmp_path / "a", *options).stdout
    assert reproduced(tmp_path / "b", *options, "--exact").returncode == 1
    source.write_text(source.read_text().replace("i + 4 <= length", "i < length"))
    assert "q: wrote outside its elements" in reproduced(tmp_path / "c", *options).stdout


def test_exact_lets_the_order_of_summation_pass(tmp_path):
    case = "--case=matmul_gguf-q8_0-float32-2x256-n24-model"
    done = reproduced(tmp_path / "out", "--impl=stock", case, "--exact")
    assert (done.returncode, done.stdout.splitlines()[-1]) == (0, "0 exact, 1 permitted, 0 fail")


def test_nothing_is_overwritten(tmp_path):
    (tmp_path / "mine").touch()
    done = command("suite", "export", f"--out={tmp_path}", f"--case={TIES}")
    assert (done.returncode, "is not empty" in done.stdout) == (2, True)


@pytest.mark.slow
def test_packed_codes(tmp_path):
    case = "--case=quantize-float32-int4-5x11x27-s0.25-z-3-axis1-block3-ties"
    done = reproduced(tmp_path / "a", f"--impl={manifest_for(tmp_path, 'quantize')}", case)
    assert (done.returncode, done.stdout.splitlines()[-1]) == (0, "1 exact, 0 permitted, 0 fail")
    last_is_lost = manifest_for(tmp_path, "quantize", "i < size", "i < size - 1")
    done = reproduced(tmp_path / "b", f"--impl={last_is_lost}", case)
    assert done.returncode == 1
    assert "q[1484]: got 0, expected" in done.stdout


@pytest.mark.slow
def test_every_kind_of_output(tmp_path):
    globs = (
        "quantize-float32-float8_e5m2-5x11x27-*-nan",
        "quantize-float32-float4_e2m1fn-31-*",
        "quantize-float32-uint2-31-*",
        "dequantize-int4-float32-31-*",
        "dynamic_quantize-float32-5x11x27-zero_point_up",
        "hybrid_fully_connected-float32-17x67-n19-s0.012345678-axis0-bias-nan",
        "quantize_gguf-float32-q4_0-47x96-half_scales",
    )
    done = reproduced(tmp_path / "out", "--impl=tuned", *(f"--case={glob}" for glob in globs))
    assert (done.returncode, done.stdout.splitlines()[-1]) == (0, "7 exact, 0 permitted, 0 fail")


@pytest.mark.slow
def test_images_and_preparation(tmp_path):
    for number, format in enumerate(("q4_0", "q8_0")):
        case = f"--case=matmul_gguf-{format}-float32-2x256-n24-order_free"
        done = reproduced(tmp_path / str(number), "--impl=stock", case)
        assert done.stdout.splitlines()[-1] == "1 exact, 0 permitted, 0 fail"
    assert any("\nto_image " in each.read_text() for each in tmp_path.glob("*/cases.txt"))


def test_a_failed_build_fails_each_case_and_shows_its_log(tmp_path):
    manifest = example_manifest(tmp_path, ("(rint(", "(nonsense("))
    cases = "--case=quantize-float32-int8-3-s0.25-z3-ties", f"--case={TIES}"
    done = reproduced(tmp_path / "out", f"--impl={manifest}", *cases)
    assert (done.returncode, done.stdout.splitlines()[-1]) == (1, "0 exact, 0 permitted, 2 fail")
    assert "nonsense" in done.stdout
