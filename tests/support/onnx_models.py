"""Small ONNX models, and what onnxruntime makes of them."""

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

from tilewright.allocator.formats.models.onnx.model import trace

onnxruntime.set_default_logger_severity(4)


def parse(text, version=17, ir_version=8):
    return onnx.parser.parse_model(
        f'<ir_version: {ir_version}, opset_import: ["": {version}, "mine": 1, "com.microsoft": 1]> {text}'
    )


def one_node(kind, inputs, outputs=1, version=17, **attributes):
    """The model and its feeds. The first input is fed, the others are initializers, and None is omitted."""
    names = ["" if value is None else f"in{at}" for at, value in enumerate(inputs)]
    domain, _, op_type = kind.rpartition(".")
    results = [f"out{at}" for at in range(outputs)]
    first = helper.make_tensor_value_info(
        "in0", helper.np_dtype_to_tensor_dtype(inputs[0].dtype), inputs[0].shape
    )
    graph = helper.make_graph(
        [helper.make_node(op_type, names, results, domain=domain, **attributes)],
        "g",
        [first],
        [onnx.ValueInfoProto(name=name) for name in results],
        [
            numpy_helper.from_array(np.asarray(value), name)
            for name, value in zip(names, inputs, strict=True)
            if name
        ][1:],
    )
    versions = [helper.make_opsetid("", version), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, opset_imports=versions, ir_version=8), {"in0": inputs[0]}


def session_of(model, optimized_path=None):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    levels = onnxruntime.GraphOptimizationLevel
    options.graph_optimization_level = (
        levels.ORT_ENABLE_EXTENDED if optimized_path else levels.ORT_DISABLE_ALL
    )
    options.optimized_model_filepath = optimized_path or ""
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def produced(model, feeds):
    """The feeds and every tensor that onnxruntime computes in the main graph, by name."""
    exposed = onnx.ModelProto()
    exposed.CopyFrom(model)
    names = [name for node in model.graph.node for name in node.output if name]
    del exposed.graph.output[:], exposed.graph.value_info[:]
    exposed.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    values = zip(names, session_of(exposed).run(names, feeds), strict=True)
    return feeds | {name: value for name, value in values if value is not None}


def sizes(model, fuse_qdq=False, **shapes):
    return {each.label: each.size for each in trace(model.SerializeToString(), shapes, {}, fuse_qdq).tensors}


def assert_exact(model, feeds, **shapes):
    planned, real = sizes(model, **shapes), produced(model, feeds)
    assert {name: planned[name] for name in planned.keys() & real.keys()} == {
        name: real[name].nbytes for name in planned.keys() & real.keys()
    }
    assert {each.name for each in model.graph.output} <= planned.keys() & real.keys()


def survives(model, values, buffers, addresses):
    """Whether each value, stored at its offset, is intact whenever a node of the main graph reads it."""
    offsets = {each.label: at for each, at in zip(buffers, addresses, strict=True)}
    arena = bytearray(max(addresses) + max(each.size for each in buffers))
    steps = [((), [each.name for each in model.graph.input])]
    steps += [(node.input, node.output) for node in model.graph.node]
    for reads, writes in [*steps, ([each.name for each in model.graph.output], ())]:
        if not all(
            arena.startswith(values[name].tobytes(), offsets[name]) for name in offsets.keys() & reads
        ):
            return False
        for name in offsets.keys() & writes:
            arena[offsets[name] : offsets[name] + values[name].nbytes] = values[name].tobytes()
    return True
