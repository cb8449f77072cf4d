"""The shapes of a model's tensors, from one run by its own runtime.

The run has a process of its own, because a runtime may crash or hang on a user's model.
"""

import importlib.util
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path

import msgspec
import numpy as np

from suite.tensor.types import Array, DType, Shape

_MOST_SECONDS = 600
# By the kind of model: its runtime's name and package.
_RUNTIMES = {"onnx": ("ONNX Runtime", "onnxruntime"), "tflite": ("LiteRT", "ai_edge_litert")}


class RealRun(msgspec.Struct, frozen=True):
    # By ONNX's name or LiteRT's index: the type, as NumPy names it, and the shape.
    tensors: dict[str, tuple[str, Shape]] = {}
    failure: str = ""
    has_started: bool = False  # the runtime took the model, so a failure may lie in the inputs

    @property
    def note(self) -> str:
        if self.failure:
            return f"some shapes cannot be inferred, and no run gave them: {self.failure}"
        return "some shapes cannot be inferred, so all are from one run on made-up inputs"


def real_run(kind: str, path: Path, inputs: Mapping[str, Shape]) -> RealRun:
    """Runs the model once. `inputs` gives the shapes of the inputs with dynamic dimensions."""
    runtime, package = _RUNTIMES[kind]
    if not importlib.util.find_spec(package):
        return RealRun(failure=f"{runtime} is not installed (pip install {package})")
    with tempfile.TemporaryDirectory() as folder:
        answer = Path(folder, "answer.json")
        command = [sys.executable, "-P", "-m", f"{__package__}.{kind}_run", str(path), str(answer)]
        try:
            given = msgspec.json.encode(inputs)
            done = subprocess.run(command, input=given, capture_output=True, timeout=_MOST_SECONDS)
        except subprocess.TimeoutExpired:
            return RealRun(failure=f"{runtime} took over {_MOST_SECONDS} s")
        if not done.returncode:
            return msgspec.json.decode(answer.read_bytes(), type=RealRun)
    last_words = done.stderr.decode(errors="replace").strip().rpartition("\n")[2][:300]
    return RealRun(failure=f"{runtime} ended with status {done.returncode}. {last_words}".strip())


def failed(kind: str, error: Exception, has_started: bool) -> RealRun:
    words = " ".join(str(error).split())[:400]
    return RealRun(failure=f"{_RUNTIMES[kind][0]} says: {words}", has_started=has_started)


def made_up_input(dtype: DType, shape: Shape) -> Array:
    """Integers and scalars are 1, a valid token, mask or length. Other floats are small."""
    if dtype.kind != "f" or np.prod(shape) == 1:
        return np.ones(shape, dtype)
    return np.random.default_rng(0).normal(0, 0.1, shape).astype(dtype)


def answer_with(run_once: Callable[[Path, Mapping[str, Shape]], RealRun]) -> None:
    """The main function of the process that `real_run` starts."""
    path, answer = map(Path, sys.argv[1:])
    inputs = msgspec.json.decode(sys.stdin.buffer.read(), type=dict[str, Shape])
    answer.write_bytes(msgspec.json.encode(run_once(path, inputs)))
