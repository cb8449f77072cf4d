"""Tiny models for the tests of --model. Scales are powers of two, so that runtimes agree."""

import gguf
import numpy as np

from suite.datasets.selection import Selection


def selection_of(path, *shapes, **options):
    selection = Selection(model_files=(path,), model_shapes=shapes, **options)
    selection.check()
    return selection


def node_cases(selection):
    return [case for case in selection.validation_cases() if case.pattern == "node"]


def left_out(selection):
    return {node.name: node.why_left_out for node in selection.nodes if node.why_left_out}


def multiplications(selection):
    return {node.name: node.multiplications for node in selection.nodes}


def weights(*shape, dtype="i1", seed=0):
    """Small enough for the runtimes that sum pairs in 16 bits."""
    return np.random.default_rng(seed).integers(-60 * (dtype == "i1"), 60, shape).astype(dtype)


def channel_scales(count):
    return np.exp2(-6.0 - np.arange(count) % 3).astype("f4")


def onnx_node(operator, inputs, output, **attributes):
    from onnx import helper

    return helper.make_node(operator, inputs.split(" "), output.split(), output, **attributes)


def onnx_model(path, nodes, inputs, constants, opset=21, **saving):
    """`inputs` has each one's type and shape. The last node gives the output."""
    import onnx
    from onnx import helper, numpy_helper

    declared = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape)
        for name, (dtype, shape) in inputs.items()
    ]
    stored = [numpy_helper.from_array(np.asarray(array), name) for name, array in constants.items()]
    outputs = [onnx.ValueInfoProto(name=nodes[-1].output[0])]
    opsets = [helper.make_opsetid("", opset), helper.make_opsetid("com.microsoft", 1)]
    graph = helper.make_graph(nodes, "graph", declared, outputs, stored)
    path.parent.mkdir(exist_ok=True)
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=10), path, **saving)
    return path


def onnx_stack(path, shape=("batch", 16), seed=0, **saving):
    """Quantizes, multiplies twice by 16x16 and once by 16x5, and dequantizes."""
    nodes = [
        onnx_node("QuantizeLinear", "x s z", "q"),
        onnx_node("QLinearMatMul", "q s z w1 ws z ys z", "first"),
        onnx_node("QLinearMatMul", "first s z w2 ws z ys z", "twin"),
        onnx_node("QLinearMatMul", "twin s z w3 ws z ys z", "last"),
        onnx_node("DequantizeLinear", "last ys z", "floats"),
        onnx_node("Softmax", "floats", "y"),
    ]
    constants = {
        "s": np.float32(0.5),
        "ws": np.float32(2**-6),
        "ys": np.float32(1),
        "z": np.int8(0),
    }
    constants |= {
        f"w{n}": weights(16, size, seed=seed + n) for n, size in enumerate((16, 16, 5), 1)
    }
    return onnx_model(path, nodes, {"x": ("f4", shape)}, constants, **saving)


def tflite_model(path, tensors, operators, inputs=(0,), edit=None):
    """A tensor is (shape or data, type, scale, zero point, axis), and -1 a dynamic size.

    An operator is (name, inputs, output, the options' class, the options).
    `edit` may change the model before it is written.
    """
    import flatbuffers
    from ai_edge_litert import schema_py_generated as schema

    graph = schema.SubGraphT(
        tensors=[], operators=[], inputs=list(inputs), outputs=[operators[-1][2]]
    )
    model = schema.ModelT(
        version=3, operatorCodes=[], subgraphs=[graph], buffers=[schema.BufferT()]
    )
    for number, (shape, type_name, *codes) in enumerate(tensors):
        tensor = schema.TensorT(name=f"t{number}", type=getattr(schema.TensorType, type_name))
        if isinstance(shape, np.ndarray):
            tensor.buffer = len(model.buffers)
            model.buffers.append(schema.BufferT(data=np.frombuffer(shape.tobytes(), "u1")))
            shape = shape.shape
        tensor.shape, tensor.shapeSignature = [abs(size) for size in shape], list(shape)
        if codes:
            scale, zero_point, axis = (*codes, 0)[:3]
            scales = np.ravel(scale).tolist()
            tensor.quantization = schema.QuantizationParametersT(
                scale=scales, zeroPoint=[zero_point] * len(scales), quantizedDimension=axis
            )
        graph.tensors.append(tensor)
    for number, (name, sources, target, *options) in enumerate(operators):
        code = getattr(schema.BuiltinOperator, name)
        model.operatorCodes.append(
            schema.OperatorCodeT(deprecatedBuiltinCode=min(code, 127), builtinCode=code)
        )
        operator = schema.OperatorT(opcodeIndex=number, inputs=sources, outputs=[target])
        if options:
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, options[0])
            operator.builtinOptions = getattr(schema, f"{options[0]}T")(**options[1])
        graph.operators.append(operator)
    if edit:
        edit(model)
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    path.write_bytes(builder.Output())
    return path


def gguf_model(path, tensors, counts=None, **options):
    """Each tensor is an array and, where that holds bytes, the name of its type."""
    writer = gguf.GGUFWriter(path, "llama", **options)
    for name, count in (counts or {}).items():
        writer.add_uint32(f"llama.{name}", count)
    writer.add_array("words", ["a", "bc", ""])
    writer.add_array("scores", [0.5, 1.5])
    for name, (data, stored) in tensors.items():
        writer.add_tensor(name, data, raw_dtype=stored and gguf.GGMLQuantizationType[stored])
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path
