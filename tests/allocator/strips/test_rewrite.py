"""Any cut of any network gives the same bits in the real interpreter, even one that no search would pick."""

import random
from collections import Counter
from itertools import pairwise

import numpy as np
import pytest
from support.images import SAME, VALID, ImageNet, bottleneck
from support.models import make, needs_runtime, pack, run, unpack

from tilewright.allocator.formats.models.settings import ModelSettings
from tilewright.allocator.formats.models.tflite.model import read_tflite
from tilewright.allocator.solvers.limits import Clock, WorkLimit
from tilewright.allocator.strips.costs import Costs, Cut
from tilewright.allocator.strips.region import Style
from tilewright.allocator.strips.rewrite import rewrite
from tilewright.allocator.strips.writer import write_model

pytestmark = needs_runtime


def random_layer(net, source):
    chance, (_, height, width, depth) = net.chance, net.shape(source)
    size = [chance.choice([1, 2, 3, 3, 5]) for _ in "hw"]
    stride = [chance.choice([1, 1, 2, 3]) if side > 16 else 1 for side in (height, width)]
    padding = chance.choice([SAME, VALID]) if min(height, width) > 10 else SAME
    match chance.randrange(13):
        case 0 | 1 | 2 | 3:
            dilation = [chance.choice([1, 1, 2]) for _ in "hw"]
            return net.convolve(source, chance.choice([None, 2, 3]), size, stride, padding, dilation)
        case 4:
            return net.pool(source, chance.choice(["MAX_POOL_2D", "AVERAGE_POOL_2D"]), size, stride, padding)
        case 5:
            return net.pad(source, [[0, 0], *net.random.randint(0, 3, (2, 2)), [0, chance.randrange(2)]])
        case 6:
            return net.add(source, net.convolve(net.convolve(source, None, size), depth))
        case 7:
            shape = chance.choice([[depth], [height, 1, 1], [1, 1, width, depth], [1, height, width, 1]])
            return net.add(source, net.weights(*shape))
        case 8:
            other = net.pool(source, "MAX_POOL_2D", size, (1, 1), SAME)
            joined = net.like(source, [1, height, width, 2 * depth])
            return net.apply("CONCATENATION", [source, other], joined, "ConcatenationOptions", axis=-1)
        case 9:
            return net.transpose(source, [0, 2, 1, 3])
        case 10:
            return net.reshape(net.reshape(source, [height, width * depth]), net.shape(source))
        case 11:
            inputs = [source, *net.filters([3, depth], depth, 3, 0)]
            output = net.activation([1, height, width, 3])
            return net.apply("FULLY_CONNECTED", inputs, output, "FullyConnectedOptions", keepNumDims=True)
    output = net.activation(net.shape(source))
    return net.apply("LEAKY_RELU", [source], output, "LeakyReluOptions", alpha=0.5)


def random_network(seed):
    net = ImageNet(("int8", "float32", "int16")[seed % 3], seed)
    tensors = [net.image(net.chance.randint(12, 40), net.chance.randint(6, 30), 2)]
    for _ in range(net.chance.randint(1, 6)):
        tensors.append(random_layer(net, tensors[-1]))
    return net.finish(*{tensors[-1], net.chance.choice(tensors[1:] + tensors[-1:] * 4)})


def costs_of(data):
    return Costs(read_tflite(data, "model", None, ModelSettings()), WorkLimit(Clock(float("inf"))))


def cut_at(region, style, stops):
    """None where the search would not be allowed to cut."""
    is_allowed = all(region.can_cut_at(style, stop) for stop in stops[:-1]) and all(
        region.strip(style, start, stop) for start, stop in pairwise((0, *stops))
    )
    return Cut(region, style, tuple(stops), 0, 0, 0) if is_allowed else None


def random_cuts(costs, chance):
    count = len(costs.operators)
    edges = sorted({0, count, chance.randint(0, count)})
    for first, end in pairwise(edges):
        if region := costs.region(first, end - 1):
            shares = [chance.choice([0, 0.5, 1]) for _ in Style._fields]
            style = Style(*(frozenset(n for n in range(count) if chance.random() < p) for p in shares))
            convolutions = {each.number for each in costs.operators if "CONV" in each.kind}
            style = style._replace(padded=style.padded & convolutions)
            stops = chance.sample(range(1, region.rows), min(chance.randint(1, 4), region.rows - 1))
            if cut := cut_at(region, style, [*sorted(stops), region.rows]):
                yield cut


def split(costs, cuts):
    return write_model(costs.file, rewrite(costs.file, cuts))


@pytest.mark.parametrize("first_seed", range(0, 150, 50))
def test_random_cuts_keep_every_bit(capfd, first_seed):
    kinds = Counter()
    for seed in range(first_seed, first_seed + 50):
        costs, chance = costs_of(data := random_network(seed)), random.Random(seed)
        expected = run(data, capfd, 2)[2]
        assert len(set(expected[1][-1])) > 8, "the outputs must vary to show a fault"
        for _ in range(3):
            if cuts := list(random_cuts(costs, chance)):
                assert run(split(costs, cuts), capfd, 2)[2] == expected, seed
                kinds.update(each.operator.kind for cut in cuts for each in cut.region.readers)
    assert len(kinds) == 11
    assert kinds.total() > 250


@pytest.mark.parametrize("strips", [10, 11, 20, 32])
def test_more_strips_than_one_concatenation_takes(capfd, strips):
    net = ImageNet()
    costs = costs_of(data := net.finish(bottleneck(net)))
    cut = cut_at(costs.region(0, 2), Style(), [*range(1, strips), 32])
    assert run(split(costs, [cut]), capfd)[2] == run(data, capfd)[2]


def test_names_signatures_metadata_and_alignment_stay():
    net = ImageNet()
    old = unpack(net.finish(output := bottleneck(net)))
    old.description = b"made for a test"
    old.buffers.append(make("Buffer", data=np.frombuffer(b"1.5.0", np.uint8)))
    old.metadata = [make("Metadata", name=b"min_runtime_version", buffer=len(old.buffers) - 1)]
    old.signatureDefs = [make("SignatureDef", outputs=[make("TensorMap", name=b"y", tensorIndex=output)])]
    costs = costs_of(data := pack(old))
    written = split(costs, [cut_at(costs.region(0, 2), Style(), [16, 32])])
    assert written.index(data) % 64 == 0

    new = unpack(written)
    [entry], [signature], [graph] = new.metadata, new.signatureDefs, new.subgraphs
    assert (new.description, entry.name) == (old.description, b"min_runtime_version")
    assert new.buffers[entry.buffer].data.tobytes() == b"1.5.0"
    assert [signature.outputs[0].tensorIndex] == list(graph.outputs) == [output]
    assert graph.tensors[output].name == old.subgraphs[0].tensors[output].name
