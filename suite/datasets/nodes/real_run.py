"""The shapes of a model's tensors, from one run by its own runtime.

The run has a process of its own, because a runtime may crash or hang on a user's model.
"""

import importlib.util
from pathlib import Path
from typing import Any, cast

import msgspec
import numpy as np

from suite.errors import HostError, ImplementationError, UnsupportedError
from suite.processes.child import call_in_child
from suite.tensor.types import Array, DType, Shape

_MOST_SECONDS = 600
# By the kind of model: its runtime's name and package.
_RUNTIMES = {"onnx": ("ONNX Runtime", "onnxruntime"), "tflite": ("LiteRT", "ai_edge_litert")}


class RealRun(msgspec.Struct, frozen=True):
    # By ONNX's name or LiteRT's index: the type, as NumPy names it, and the shape.
    tensors: dict[Any, tuple[str, Shape]] = {}
    failure: str = ""
    has_started: bool = False  # the runtime took the model, so a failure may lie in the inputs

    @property
    def note(self) -> str:
        if self.failure:
            return f"some shapes cannot be inferred, and no run gave them: {self.failure}"
        return "some shapes cannot be inferred, so all are from one run on made-up inputs"


def real_run(kind: str, path: Path, inputs: dict[Any, Shape]) -> RealRun:
    """Runs the model once. `inputs` gives the shapes of the inputs with dynamic dimensions."""
    runtime, package = _RUNTIMES[kind]
    if not importlib.util.find_spec(package):
        return RealRun(failure=f"{runtime} is not installed (pip install {package})")
    function = f"{__package__}.{kind}_run:run_once"
    try:
        return cast(RealRun, call_in_child(function, path, inputs, timeout=_MOST_SECONDS))
    except TimeoutError:
        return RealRun(failure=f"{runtime} took over {_MOST_SECONDS} s")
    except (HostError, ImplementationError, UnsupportedError) as error:
        reason = str(getattr(error, "detail", error)).partition("\n")[0]
        return RealRun(failure=f"{runtime} ended: {reason[:300]}")


def failed(kind: str, error: Exception, has_started: bool) -> RealRun:
    words = " ".join(str(error).split())[:400]
    return RealRun(failure=f"{_RUNTIMES[kind][0]} says: {words}", has_started=has_started)


def made_up_input(dtype: DType, shape: Shape) -> Array:
    """Integers and scalars are 1, which is a valid token, mask or length. Floats are small."""
    if dtype.kind != "f" or np.prod(shape) == 1:
        return np.ones(shape, dtype)
    return np.random.default_rng(0).normal(0, 0.1, shape).astype(dtype)
