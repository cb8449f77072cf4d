"""Runs an .onnx file once, with a Shape node behind each tensor. real_run.py starts this."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import onnx
import onnxruntime

from suite.datasets.files.paths import file_beside
from suite.datasets.nodes.onnx_weights import dtype_of
from suite.datasets.nodes.real_run import RealRun, failed, made_up_input
from suite.tensor.types import Shape

# What ONNX Runtime calls the types that its Shape takes in every opset.
_TYPES = {
    "tensor(float)": "float32",
    "tensor(double)": "float64",
    **{f"tensor({name})": name for name in ("float16", "bool")},
    **{f"tensor({u}int{bits})": f"{u}int{bits}" for u in ("", "u") for bits in (8, 16, 32, 64)},
}


def run_once(path: Path, inputs: Mapping[str, Shape]) -> RealRun:
    model = onnx.load_model(path, "protobuf", load_external_data=False)
    graph, has_started = model.graph, False
    folder = _resolve_links(graph, path)
    # The controller and its workers must find the same shapes, even behind a random node.
    onnxruntime.set_seed(0)
    try:
        _set_outputs(graph, [name for node in graph.node for name in node.output if name])
        outputs = _session(model, folder).get_outputs()
        types = {output.name: _TYPES[output.type] for output in outputs if output.type in _TYPES}
        # Only the shapes become outputs: the tensors themselves would all stay in memory.
        probes = [f"{name} (its shape)" for name in types]
        for name, probe in zip(types, probes, strict=True):
            graph.node.append(onnx.helper.make_node("Shape", [name], [probe]))
        _set_outputs(graph, probes)
        session, has_started = _session(model, folder), True
        declared = {value.name: value.type.tensor_type for value in graph.input}
        feed = {
            value.name: made_up_input(
                dtype_of(declared[value.name].elem_type), inputs.get(value.name, value.shape)
            )
            for value in session.get_inputs()
        }
        shapes = [tuple(shape.tolist()) for shape in session.run(probes, feed)]
    except Exception as error:  # its errors share no other base
        return failed("onnx", error, has_started)
    return RealRun(dict(zip(types, zip(types.values(), shapes, strict=True), strict=True)))


def _resolve_links(graph: Any, path: Path) -> str:
    """Resolves links to external data, which ONNX Runtime refuses. Returns the data's folder."""
    entries = (entry for tensor in graph.initializer for entry in tensor.external_data)
    places = [entry for entry in entries if entry.key == "location"]
    files = [file_beside(path, place.value, "external data").resolve() for place in places]
    folder = os.path.commonpath([path.parent.resolve(), *files])
    for place, file in zip(places, files, strict=True):
        place.value = str(file.relative_to(folder))
    return folder


def _set_outputs(graph: Any, names: list[str]) -> None:
    del graph.output[:]
    graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)


def _session(model: Any, folder: str) -> Any:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    # In this order a Shape node runs as soon as it can, which frees its input.
    options.execution_order = onnxruntime.ExecutionOrder.PRIORITY_BASED
    options.add_session_config_entry("session.model_external_initializers_file_folder_path", folder)
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return onnxruntime.InferenceSession(
        model.SerializeToString(), options, providers=["CPUExecutionProvider"]
    )
