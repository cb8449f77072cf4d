"""Runs the manual's commands and Python examples, and follows its links."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import stand_ins
from helpers import FROZEN, ROOT, TIES, command, default_device, example_manifest
from made_models import gguf_model, onnx_model, onnx_node, tflite_model, weights
from safetensors.numpy import save_file

from suite import reference
from suite.devices.drivers import environment_for

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
THESE_TESTS = "scripts/test"  # the one command that is left out, since it is running
# The examples' kernel has a fault to find, unless a baseline expects it.
FAILING = re.compile(r"run (?!.* --baseline ).*examples/quantize\.toml|\./reproduce")
# pip then resolves against what is installed, and changes nothing. It reads this 0 as "no isolation".
DRY_INSTALL = {"PIP_DRY_RUN": "1", "PIP_NO_INDEX": "1", "PIP_NO_BUILD_ISOLATION": "0"}
# So that a command which would run a whole tier takes seconds. The first key in a line decides.
SMALL_CASES = {
    "examples/": TIES,
    "ggml": "matmul_gguf-q8_0-int8-2x96-n19-order_free",
    "matmul": "matmul_gguf-q8_0-int8-2x96-n19-order_free",
    "": "quantize-float32-int8-2048-s0.25-random",
}


def blocks(page, language):
    return re.findall(rf"^ *```{language}\n(.*?)^ *```", page.read_text(), re.S | re.M)


def commands(page):
    lines = (line.partition(" # ")[0] for text in blocks(page, "sh") for line in text.splitlines())
    return [line.strip() for line in lines if line.strip() and not line.startswith(THESE_TESTS)]


def narrowed(line):
    line = line.replace("scripts/run", "clquant run")
    cases = f"--case {next(case for key, case in SMALL_CASES.items() if key in line)}"
    if "--layer builtins" in line:
        cases = "--case 'builtins-loops-*'"
    elif re.search("--(case|model|tensors)", line):
        cases = ""
    line = line.replace("clquant tune", f"clquant tune --minutes 0.1 {cases}")
    return re.sub(r"clquant run|^pytest .*", rf"\g<0> --rounds 1 --tier smoke {cases}", line)


@pytest.fixture
def folder(tmp_path):
    """It has the files that the manual names."""
    for name in ("examples", "suite"):
        (tmp_path / name).symlink_to(ROOT / name)
    manifest = example_manifest(tmp_path).read_text()
    (tmp_path / "my.toml").write_text(f"{manifest}\n{blocks(ROOT / 'docs/tuning.md', 'toml')[0]}")
    (tmp_path / "reports").mkdir()
    (tmp_path / "reports/published").symlink_to(ROOT / "reports/published")
    for name in ("reports/OLD", "reports/NEW", "reports/A", "reports/B"):
        shutil.copytree(FROZEN, tmp_path / name)
    floats = np.random.default_rng(0).standard_normal((4, 32), np.float32)
    save_file({"w": floats}, tmp_path / "model.safetensors")
    for name in ("model-Q4_K_M.gguf", "llama-Q4_K_M.gguf"):
        data = reference.quantize_gguf(floats, "q4_0")
        gguf_model(tmp_path / name, {"blk.0.attn_q.weight": (data, "Q4_0")})
    return tmp_path


def add_models(folder):
    pytest.importorskip("ai_edge_litert")
    nodes, inputs = [onnx_node("QuantizeLinear", "x s", "q")], {"x": ("f4", ("batch", "tokens"))}
    onnx_model(folder / "model_quantized.onnx", nodes, inputs, {"s": np.float32(0.5)})
    tensors = [
        ((2, 8), "INT8", 0.05, -7),
        (weights(4, 8), "INT8", 0.01, 0),
        ((2, 4), "INT8", 0.1, 3),
    ]
    product = "FULLY_CONNECTED", [0, 1, -1], 2, "FullyConnectedOptions", {}
    for name in ("net.tflite", "person_detect.tflite"):
        tflite_model(folder / name, tensors, [product])


@pytest.mark.slow
@pytest.mark.parametrize("page", [each for each in PAGES if commands(each)], ids=lambda p: p.stem)
def test_the_commands_work(page, folder):
    lines = commands(page)
    if any("--model" in line or "--impl onnxruntime" in line for line in lines):
        add_models(folder)
    if any("ggml" in line for line in lines) and not stand_ins.add_llama_cpp(folder):
        pytest.skip("llama.cpp is not installed")
    if page.stem == "drivers":
        stand_ins.add_driver_project(folder)
    if page.stem == "bridges" and not Path("/usr/include/CL/cl.h").exists():
        pytest.skip("OpenCL's headers are not installed")
    if any("--impl torch" in line for line in lines):
        pytest.importorskip("torch")
    for name in ("before", "after") if page.stem == "reports" else ():
        shutil.copytree(FROZEN, folder / name)
    # The reproducer and the agent find their driver through the system's loader.
    is_in_c = page.stem in ("verdicts", "phones")
    outer = environment_for(default_device().library) if is_in_c else os.environ
    variables = {name: each for name, each in outer.items() if not name.startswith("PYTEST_")}
    programs = str(folder / "bin"), str(Path(sys.executable).parent), variables["PATH"]
    variables |= stand_ins.add_programs(folder) | DRY_INSTALL | {"PATH": os.pathsep.join(programs)}
    assignments = []
    for line in lines:
        shutil.rmtree(folder / "both", ignore_errors=True)
        script = stand_ins.localized("\n".join([*assignments, narrowed(line)]), folder)
        assignments += [line] if re.match(r"\w+=", line) else []
        cwd = ROOT if line.startswith("pip") else folder
        done = subprocess.run(
            script, shell=True, cwd=cwd, env=variables, capture_output=True, text=True
        )
        assert "does not provide the extra" not in done.stderr
        wanted = 1 if FAILING.search(line) else 0
        assert done.returncode == wanted, f"{line}\n{done.stdout[-2000:]}{done.stderr[-2000:]}"


@pytest.mark.slow
def test_the_readmes_sample_is_what_its_command_prints(tmp_path):
    (line,) = (line for line in commands(PAGES[0]) if "examples/" in line)
    printed = command("suite", "run", *shlex.split(line)[1:], f"--out={tmp_path}").stdout
    assert " ".join(blocks(PAGES[0], "text")[0].split()) in " ".join(printed.split())


@pytest.mark.slow
@pytest.mark.parametrize(
    "code",
    [code for page in PAGES for code in blocks(page, "python")],
    ids=lambda code: code.split("\n")[0],
)
def test_the_python_examples_run(code, folder, monkeypatch):
    monkeypatch.chdir(folder)
    exec(code, {})


@pytest.mark.parametrize(
    "page", [*PAGES, ROOT / "reports/published/README.md"], ids=lambda p: p.stem
)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [
                re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings
            ], file
