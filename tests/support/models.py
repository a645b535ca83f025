"""Small TFLite models of our own, made with the runtime's schema, and a way to run them.

As a script, it writes config/examples/model.tflite.
"""

import os
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

from tilewright.allocator.formats.models.tflite.runtime import loads

EXAMPLE = Path(__file__).resolve().parents[2] / "config/examples/model.tflite"
PLAN = b"OfflineMemoryAllocation"

needs_runtime = pytest.mark.skipif(
    not find_spec("tflite_micro") and not os.environ.get("CI"), reason="tflite-micro is not installed"
)


def schema():
    from tflite_micro.tensorflow.lite.micro.python import schema_py_generated

    return schema_py_generated


def make(table, **fields):
    made = getattr(schema(), f"{table}T")()
    assert fields.keys() <= vars(made).keys()
    vars(made).update(fields)
    return made


def pack(model):
    import flatbuffers

    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def unpack(data):
    return schema().ModelT.InitFromPackedBuf(data, 0)


def with_offsets(data, offsets):
    """The model with this plan, written without any of our code."""
    model = unpack(data)
    words = np.array([0, 1, len(offsets), *offsets], "<i4")
    others = [entry for entry in model.metadata or () if entry.name != PLAN]
    model.metadata = [*others, make("Metadata", name=PLAN, buffer=len(model.buffers))]
    model.buffers.append(make("Buffer", data=words.view(np.uint8)))
    return pack(model)


def tensor_count(data):
    return sum(len(graph.tensors) for graph in unpack(data).subgraphs)


class Net:
    """A model under construction. Tensors and operators go to the subgraph that was begun last."""

    def __init__(self, dtype="float32"):
        self.model = make("Model", version=3, operatorCodes=[], subgraphs=[], buffers=[make("Buffer")])
        self.dtype, self.random = dtype, np.random.RandomState(0)
        self.begin()

    def begin(self):
        self.graph = make("SubGraph", tensors=[], inputs=[], outputs=[], operators=[])
        self.model.subgraphs.append(self.graph)

    def tensor(self, shape, dtype=None, scale=1 / 16, zero=0, **fields):
        dtype = dtype or self.dtype
        fields.setdefault("name", f"t{len(self.graph.tensors)}")
        if dtype != "float32":
            fields["quantization"] = make("QuantizationParameters", scale=[scale], zeroPoint=[zero])
        kind = getattr(schema().TensorType, dtype.upper())
        self.graph.tensors.append(make("Tensor", shape=list(shape), type=kind, **fields))
        return len(self.graph.tensors) - 1

    def input(self, shape, dtype=None, **fields):
        self.graph.inputs.append(self.tensor(shape, dtype, **fields))
        return self.graph.inputs[-1]

    def constant(self, values, dtype=None, **fields):
        values = np.array(values, dtype or self.dtype)
        self.model.buffers.append(make("Buffer", data=np.frombuffer(values.tobytes(), np.uint8)))
        return self.tensor(values.shape, values.dtype.name, buffer=len(self.model.buffers) - 1, **fields)

    def weights(self, *shape):
        values = self.random.randint(-8, 9, shape)
        return self.constant(values / 16 if self.dtype == "float32" else values, scale=1 / 32)

    def shape(self, tensor):
        return self.graph.tensors[tensor].shape

    def apply(self, name, inputs, output, options=None, **fields):
        """Add an operator. `output` is a tensor, or the shape of a new one."""
        output = output if isinstance(output, int) else self.tensor(output)
        code = getattr(schema().BuiltinOperator, name, 32)
        custom = name if code == 32 else None
        self.model.operatorCodes.append(
            make("OperatorCode", builtinCode=code, deprecatedBuiltinCode=min(code, 127), customCode=custom)
        )
        operator = make("Operator", opcodeIndex=len(self.model.operatorCodes) - 1)
        operator.inputs, operator.outputs = inputs, [output]
        if options:
            operator.builtinOptionsType = getattr(schema().BuiltinOptions, options)
            operator.builtinOptions = make(options, **fields)
        self.graph.operators.append(operator)
        return output

    def dense(self, source, width, **fields):
        rows, depth = self.shape(source)
        inputs = [source, self.weights(width, depth), -1]
        return self.apply(
            "FULLY_CONNECTED", inputs, self.tensor([rows, width], **fields), "FullyConnectedOptions"
        )

    def finish(self, *outputs):
        self.graph.outputs = list(outputs)
        return pack(self.model)


def wasteful(net):
    """Layers on which the runtime, by placing the largest tensor first, leaves a hole."""
    layer = net.input([64, 12], name="input")
    for name, width in (("narrow", 8), ("middle", 8), ("wide", 16), ("output", 4)):
        layer = net.dense(layer, width, name=name)
    return layer


def example():
    net = Net("int8")
    return net.finish(wasteful(net))


def run(data, capfd, invocations=4):
    """The head of the real arena, all of it, and the outputs of several invocations in a row."""
    from tflite_micro import runtime

    interpreter = runtime.Interpreter.from_bytes(data, arena_size=1 << 22)
    graph, random, outputs = unpack(data).subgraphs[0], np.random.default_rng(1), []
    for turn in range(invocations):
        for index in range(len(graph.inputs)):
            details = interpreter.get_input_details(index)
            dtype, shape = np.dtype(details["dtype"]), details["shape"]
            # Full-range noise saturates some models, and faint noise leaves others silent.
            top = 2 if dtype.kind in "fb" else np.iinfo(dtype).max >> turn % 2 * 3
            interpreter.set_input(random.uniform(-top * (dtype.kind != "u"), top, shape).astype(dtype), index)
        interpreter.invoke()
        outputs.append([interpreter.get_output(index).tobytes() for index in range(len(graph.outputs))])
    capfd.readouterr()
    interpreter.print_allocations()
    total, head = (int(line.split()[-2]) for line in capfd.readouterr().err.splitlines()[:2])
    return head, total, outputs


def assert_least_arena(data, arena, slack=0):
    """The real interpreter loads the model in this arena, and in none that is over `slack` bytes smaller."""
    assert loads(data, arena), f"{arena} is too small"
    assert not loads(data, arena - slack - 16), f"{arena} is too large"


if __name__ == "__main__":
    EXAMPLE.write_bytes(example())
