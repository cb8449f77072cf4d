"""Runs the manual's commands and Python examples, and follows its links."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import FROZEN, ROOT, TIES
from made_models import gguf_model, onnx_model, onnx_node, tflite_model, weights
from safetensors.numpy import save_file

from suite import reference
from suite.devices.drivers import environment_for
from suite.devices.survey import survey

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# These need another device, machine or program, or would install or run these tests again.
NOT_RUN = re.compile(
    r"--device gpu|gpu\.json|\badb\b|ssh=|\$NDK|libOpenCL_mine|backend=opencl"
    r"|^pip |^\. |^scripts/test"
)
# The examples' kernel has a fault to find, unless a baseline expects it.
FAILING = re.compile(r"run (?!.* --baseline ).*examples/quantize\.toml|\./reproduce")
# So that a command which would run a whole tier takes seconds. The first key in a line decides.
SMALL_CASES = {
    "examples/": TIES,
    "matmul": "matmul_gguf-q8_0-int8-2x96-n19-order_free",
    "": "quantize-float32-int8-2048-s0.25-random",
}


def blocks(page, language):
    return re.findall(rf"^ *```{language}\n(.*?)^ *```", page.read_text(), re.S | re.M)


def commands(page):
    lines = (line.partition(" # ")[0] for text in blocks(page, "sh") for line in text.splitlines())
    return [line.strip() for line in lines if line.strip() and not NOT_RUN.search(line.strip())]


def narrowed(line):
    line = line.replace("scripts/run", "clquant run")
    if not line.startswith(("clquant run", "pytest")):
        return line
    more = "--rounds 1 --tier smoke"
    if "--layer builtins" in line:
        more += " --case 'builtins-loops-*'"
    elif not re.search("--(case|model|tensors)", line):
        more += f" --case {next(case for key, case in SMALL_CASES.items() if key in line)}"
    own, dashes, passed_on = line.partition(" -- ")
    return f"{own} {more}{dashes}{passed_on}"


@pytest.fixture
def folder(tmp_path):
    """It has the files that the manual names."""
    for name in ("examples", "suite"):
        (tmp_path / name).symlink_to(ROOT / name)
    (tmp_path / "reports").mkdir()
    (tmp_path / "reports/published").symlink_to(ROOT / "reports/published")
    for name in ("reports/OLD", "reports/NEW", "reports/A", "reports/B"):
        shutil.copytree(FROZEN, tmp_path / name)
    floats = np.random.default_rng(0).standard_normal((4, 32), np.float32)
    save_file({"w": floats}, tmp_path / "model.safetensors")
    for name in ("model-Q4_K_M.gguf", "llama-Q4_K_M.gguf"):
        data = reference.quantize_gguf(floats, "q4_0")
        gguf_model(tmp_path / name, {"blk.0.attn_q.weight": (data, "Q4_0")})
    if program := shutil.which("llama-quantize"):
        (tmp_path / "build").symlink_to(Path(program).resolve().parent.parent)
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
    if any("ggml:" in line for line in lines) and not (folder / "build").exists():
        pytest.skip("llama.cpp is not installed")
    if page.stem == "bridges" and not Path("/usr/include/CL/cl.h").exists():
        pytest.skip("OpenCL's headers are not installed")
    if any("--impl torch" in line for line in lines):
        pytest.importorskip("torch")
    for name in ("before", "after") if page.stem == "reports" else ():
        shutil.copytree(FROZEN, folder / name)
    # The reproducer finds its driver through the system's loader.
    outer = (
        environment_for(survey().choose(None).library) if page.stem == "verdicts" else os.environ
    )
    variables = {name: each for name, each in outer.items() if not name.startswith("PYTEST_")}
    variables["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{variables['PATH']}"
    for line in lines:
        shutil.rmtree(folder / "both", ignore_errors=True)
        done = subprocess.run(
            narrowed(line), shell=True, cwd=folder, env=variables, capture_output=True, text=True
        )
        wanted = 1 if FAILING.search(line) else 0
        assert done.returncode == wanted, f"{line}\n{done.stdout[-2000:]}{done.stderr[-2000:]}"


@pytest.mark.slow
@pytest.mark.parametrize(
    "code",
    [code for page in PAGES for code in blocks(page, "python") if not NOT_RUN.search(code)],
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
