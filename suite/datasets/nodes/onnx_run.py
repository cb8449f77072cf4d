"""Runs an .onnx file once, with a Shape node behind each tensor. real_run.py starts this."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import onnx
import onnxruntime

from suite.datasets.files.paths import file_beside
from suite.datasets.nodes.onnx_weights import dtype_of
from suite.datasets.nodes.real_run import RealRun, failed, made_up_input
from suite.tensor.types import Shape

# The tensor types that the Shape operator accepts in every opset, by ONNX Runtime's names.
_INTEGERS = "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"
_TYPES = {f"tensor({name})": name for name in (*_INTEGERS, "float16", "bool")}
_TYPES |= {"tensor(float)": "float32", "tensor(double)": "float64"}


def run_once(path: Path, inputs: Mapping[str, Shape]) -> RealRun:
    model = onnx.load_model(path, "protobuf", load_external_data=False)
    graph = model.graph
    has_started = False  # once it is true, a failure may be due to the inputs' sizes
    folder = _resolve_links(graph, path)
    # The controller and its workers must find the same shapes, even behind a random node.
    onnxruntime.set_seed(0)
    try:
        names = [name for node in graph.node for name in node.output if name]
        outputs = _session(model, folder, names).get_outputs()  # never run: it only infers types
        types = {output.name: _TYPES[output.type] for output in outputs if output.type in _TYPES}
        # Only the shapes become outputs: the tensors themselves would all stay in memory.
        probes = {name: f"{name} (its shape)" for name in types}
        graph.node.extend(onnx.helper.make_node("Shape", [name], [probes[name]]) for name in types)
        session = _session(model, folder, probes.values())
        has_started = True
        declared = {value.name: value.type.tensor_type for value in graph.input}
        feed = {
            value.name: made_up_input(
                dtype_of(declared[value.name].elem_type), inputs.get(value.name, value.shape)
            )
            for value in session.get_inputs()
        }
        shapes = dict(zip(types, session.run(list(probes.values()), feed), strict=True))
    except Exception as error:  # ONNX Runtime's errors share no other base class
        return failed("onnx", error, has_started)
    return RealRun({name: (types[name], tuple(shapes[name].tolist())) for name in types})


def _resolve_links(graph: Any, path: Path) -> str:
    """Resolves links to external data, which ONNX Runtime refuses. Returns the data's folder."""
    entries = (entry for tensor in graph.initializer for entry in tensor.external_data)
    places = [entry for entry in entries if entry.key == "location"]
    files = [file_beside(path, place.value, "external data").resolve() for place in places]
    folder = os.path.commonpath([path.parent.resolve(), *files])
    for place, file in zip(places, files, strict=True):
        place.value = str(file.relative_to(folder))
    return folder


def _session(model: Any, folder: str, outputs: Iterable[str]) -> Any:
    del model.graph.output[:]
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in outputs)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    # In this order a Shape node runs as soon as it can, which frees its input.
    options.execution_order = onnxruntime.ExecutionOrder.PRIORITY_BASED
    options.add_session_config_entry("session.model_external_initializers_file_folder_path", folder)
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return onnxruntime.InferenceSession(
        model.SerializeToString(), options, providers=["CPUExecutionProvider"]
    )
