"""Every tensor of the reference models, against the real runtimes."""

import numpy as np
import pytest
from support.models import pack, unpack
from support.operators import NETWORK, small_network
from support.runtimes import LITERT, MICRO, RUNTIMES, needs_runtimes, real_tensors

import tilewright

pytestmark = [needs_runtimes, pytest.mark.filterwarnings("ignore:not computed")]

COVERED = """ad01_int8 hello_world_int8 kws_ref_model mcunet_vww micro_speech_quantized person_detect
    pretrainedResnet_quant simple_add_model vww_96_int8"""
# These have operators without a rule. LiteRT does not have all of them either.
PARTLY_COVERED = {
    "trained_lstm_int8": RUNTIMES,
    "dtln_noise_suppression": RUNTIMES,
    "hey_mycroft": RUNTIMES,
    "keyword_scrambled": [MICRO],
}


def load(shared, name, runtime):
    path = next(shared.glob(f"*/reference/**/{name}.tflite"))
    model = unpack(path.read_bytes())
    # person_detect's biases name an axis that they lack, which LiteRT refuses.
    for tensor in model.subgraphs[0].tensors if runtime == LITERT else ():
        if tensor.quantization and tensor.shape is not None and len(tensor.shape) == 1:
            tensor.quantization.quantizedDimension = 0
    return path, model.subgraphs[0], pack(model) if name == "person_detect" else path.read_bytes()


def noise(graph, spread):
    """Full-range noise saturates some models, so there is a faint one too."""
    random = np.random.default_rng(spread)
    for tensor in (graph.tensors[number] for number in graph.inputs):
        values = random.integers(-spread, spread, tensor.shape)
        yield {0: np.float32(values / 128), 7: np.int16(values * 256), 9: np.int8(values)}[tensor.type]


@pytest.mark.parametrize("runtime", RUNTIMES)
@pytest.mark.parametrize("name", COVERED.split())
def test_every_tensor_is_the_runtimes(shared, name, runtime):
    path, graph, data = load(shared, name, runtime)
    for spread in (128, 20):
        real = real_tensors(data, runtime, inputs := list(noise(graph, spread)))
        result = tilewright.network(path, inputs, runtime=runtime)
        for operator, arrays in zip(graph.operators, result.arrays, strict=True):
            np.testing.assert_array_equal(arrays["output"], real(operator.outputs[0]), strict=True)


@pytest.mark.parametrize(
    ("name", "runtime"), [(key, each) for key in PARTLY_COVERED for each in PARTLY_COVERED[key]]
)
def test_the_layers_after_a_dump_are_the_runtimes(shared, name, runtime):
    path, graph, data = load(shared, name, runtime)
    real = real_tensors(data, runtime, inputs := list(noise(graph, 128)))
    with pytest.raises(tilewright.TilewrightError, match=r"cannot be computed: .*(LSTM|SVDF|READ_VARIABLE)"):
        tilewright.network(path, inputs, runtime=runtime)
    outputs = {index: each.outputs[0] for index, each in enumerate(graph.operators) if len(each.outputs)}
    dumps = {index: real(number) for index, number in outputs.items() if graph.tensors[number].type != 13}
    result = tilewright.network(path, inputs, runtime=runtime, dumps=dumps)
    assert {layer["matches"] for layer in result.layers if layer["computed"]} == {True}
    assert all(
        np.array_equal(arrays["output"], dumps[index]) for index, arrays in enumerate(result.arrays) if arrays
    )


def test_the_example_is_the_one_that_its_script_writes():
    assert NETWORK.read_bytes() == small_network()
