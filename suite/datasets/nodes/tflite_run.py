"""Asks LiteRT for the shapes that a .tflite file does not store: it holds one size of each."""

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

    `outputs` holds each operator's output indices, in order.
    """
    try:
        interpreter = _resized(path, inputs)
        planned = _plan(interpreter, inputs, outputs)
    except (RuntimeError, ValueError) as error:
        raise ValueError(f"LiteRT cannot give it this --shape: {error}") from None
    return {
        tensor["index"]: tuple(tensor["shape"].tolist()) if tensor["index"] in planned else None
        for tensor in interpreter.get_tensor_details()
        if -1 in tensor["shape_signature"]
    }


def run_once(path: Path, inputs: Mapping[str, Shape]) -> RealRun:
    """Runs the model on made-up inputs, in the process that real_run.py starts."""
    try:
        interpreter = _resized(path, {int(index): shape for index, shape in inputs.items()})
        interpreter.allocate_tensors()
        for tensor in interpreter.get_input_details():
            data = made_up_input(np.dtype(tensor["dtype"]), tuple(tensor["shape"]))
            interpreter.set_tensor(tensor["index"], data)
        interpreter.invoke()
    except (RuntimeError, ValueError) as error:
        return failed("tflite", error, has_started=False)
    return RealRun(
        {
            str(tensor["index"]): (np.dtype(tensor["dtype"]).name, tuple(tensor["shape"].tolist()))
            for tensor in interpreter.get_tensor_details()
        }
    )


def _resized(path: Path, inputs: Mapping[int, Shape]) -> Any:
    kernels = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    interpreter = Interpreter(str(path), experimental_op_resolver_type=kernels)
    for index, shape in inputs.items():
        interpreter.resize_tensor_input(index, shape)
    return interpreter


def _plan(
    interpreter: Any, inputs: Mapping[int, Shape], outputs: Sequence[Sequence[int]]
) -> set[int]:
    """Returns the tensors that got a shape. Planning stops at a custom or a dynamic operator."""
    try:
        interpreter.allocate_tensors()
    except RuntimeError as error:
        if not (custom := _UNRESOLVED.search(str(error))):
            raise
        return set(inputs).union(*outputs[: int(custom[1])])
    indices = (tensor["index"] for tensor in interpreter.get_tensor_details())
    return {index for index in indices if _has_memory(interpreter, index)}


def _has_memory(interpreter: Any, index: int) -> bool:
    try:
        interpreter.tensor(index)()
    except ValueError:
        return False
    return True
