"""Every tensor of a model, from the real runtimes and from our engine."""

import os
from importlib.util import find_spec

import pytest

from tilewright import matmul
from tilewright.networks.model import read_network

MICRO, LITERT = RUNTIMES = ("tflite-micro", "litert-reference")

needs_runtimes = pytest.mark.skipif(
    not (find_spec("tflite_micro") and find_spec("ai_edge_litert")) and not os.environ.get("CI"),
    reason="tflite-micro or ai-edge-litert is not installed",
)


def real_tensors(data, runtime, inputs):
    """A function from a tensor's number to its values after one invocation."""
    if runtime == MICRO:
        from tflite_micro.python.tflite_micro.runtime import Interpreter, InterpreterConfig

        micro = Interpreter.from_bytes(
            data, arena_size=1 << 24, intrepreter_config=InterpreterConfig.kPreserveAllTensors
        )
        for position, values in enumerate(inputs):
            micro.set_input(values, position)
        micro.invoke()
        return lambda number: micro.GetTensor(number, 0)["tensor_data"].copy()

    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    litert = Interpreter(
        model_content=data,
        experimental_op_resolver_type=OpResolverType.BUILTIN_REF,
        experimental_preserve_all_tensors=True,
    )
    litert.allocate_tensors()
    for details, values in zip(litert.get_input_details(), inputs, strict=True):
        litert.set_tensor(details["index"], values)
    litert.invoke()
    return litert.get_tensor


def our_tensors(data, runtime, inputs, **roundings):
    network = read_network(data, "model", runtime, roundings)
    values = network.constants | dict(zip(network.inputs, inputs, strict=True))
    for layer in network.layers:
        assert layer.rule, layer.label
        values[layer.writes[0]] = layer.run([values[number] for number in layer.reads], matmul)["output"]
    return {layer.writes[0]: values[layer.writes[0]] for layer in network.layers}
