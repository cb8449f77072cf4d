"""Asks LiteRT for the shapes that a .tflite file does not store: it holds one size of each."""

import contextlib
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from suite.datasets.nodes.real_run import RealRun, failed, made_up_input
from suite.tensor.types import Shape

_UNRESOLVED = re.compile(r"unresolved custom op.*Node number (\d+)", re.DOTALL)


def planned_shapes(
    path: Path, inputs: Mapping[int, Shape], outputs: Sequence[Sequence[int]]
) -> dict[int, Shape | None]:
    """The dynamic tensors' shapes from LiteRT's memory plan; None where only a run can tell.

    Planning stops at a custom or a dynamic operator. `outputs` has each operator's output indices.
    """
    planned = set()
    try:
        interpreter = _resized(path, inputs)
        interpreter.allocate_tensors()
        for tensor in interpreter.get_tensor_details():
            with contextlib.suppress(ValueError):  # raised for a tensor that got no memory
                interpreter.tensor(tensor["index"])()  # asks for the tensor's memory
                planned.add(tensor["index"])
    except (RuntimeError, ValueError) as error:
        if not (custom := _UNRESOLVED.search(str(error))):
            raise ValueError(f"LiteRT cannot give it this --shape: {error}") from None
        custom_node = int(custom[1])  # the operators before it have got their shapes
        planned = set(inputs).union(*outputs[:custom_node])
    return {
        tensor["index"]: tuple(tensor["shape"].tolist()) if tensor["index"] in planned else None
        for tensor in interpreter.get_tensor_details()
        if -1 in tensor["shape_signature"]  # -1 is a dynamic dimension
    }


def run_once(path: Path, inputs: Mapping[int, Shape]) -> RealRun:
    """Runs the model on made-up inputs, in the process that real_run.py starts."""
    try:
        interpreter = _resized(path, inputs)
        interpreter.allocate_tensors()
        for tensor in interpreter.get_input_details():
            data = made_up_input(np.dtype(tensor["dtype"]), tuple(tensor["shape"]))
            interpreter.set_tensor(tensor["index"], data)
        interpreter.invoke()
    except (RuntimeError, ValueError) as error:
        return failed("tflite", error, has_started=False)
    tensors = {
        tensor["index"]: (np.dtype(tensor["dtype"]).name, tuple(tensor["shape"].tolist()))
        for tensor in interpreter.get_tensor_details()
    }
    return RealRun(tensors)


def _resized(path: Path, inputs: Mapping[int, Shape]) -> Any:
    kernels = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    interpreter = Interpreter(str(path), experimental_op_resolver_type=kernels)
    for index, shape in inputs.items():
        interpreter.resize_tensor_input(index, shape)
    return interpreter
