"""The groups in a QDQ model that a runtime runs as one operator on integers."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from tilewright.allocator.formats.models.onnx.nodes import bodies_of, kind_of

_QUANTIZE = ("QuantizeLinear", "com.microsoft.QuantizeLinear")
_DEQUANTIZE = ("DequantizeLinear", "com.microsoft.DequantizeLinear")
_CLAMPS = ("Clip", "Relu")
_UNARY = """AveragePool Clip Expand Flatten Gather GlobalAveragePool LeakyRelu MaxPool Relu Reshape Resize
    Sigmoid Slice Softmax Split Squeeze Tile Transpose Unsqueeze"""
# The inputs that must be dequantized, for each operator that has an integer form.
_OPERANDS = (
    dict.fromkeys(_UNARY.split(), slice(1))
    | dict.fromkeys(("Add", "Conv", "Gemm", "MatMul", "Mul"), slice(2))
    | {"Concat": slice(None), "Where": slice(1, 3)}
)


@dataclass(frozen=True)
class Fusion:
    """`absorbed` are the float tensors that are never stored.

    `reads` has what each fused operator reads from memory, by its position in the graph. `writers` has
    that position for each quantized result, and `sources` the quantized form of each dequantized tensor.
    """

    absorbed: set[str] = field(default_factory=set)
    reads: dict[int, list[str]] = field(default_factory=dict)
    writers: dict[str, int] = field(default_factory=dict)
    sources: dict[str, str] = field(default_factory=dict)


def find_fusion(graph: Any) -> Fusion:
    """A group is an operator whose operands are dequantized, and whose results are only quantized again."""
    nodes, fusion = list(graph.node), Fusion()
    dequantizers = {node.output[0]: at for at, node in enumerate(nodes) if kind_of(node) in _DEQUANTIZE}
    readers: dict[str, list[int | None]] = defaultdict(list)
    for at, node in enumerate(nodes):
        for name in node.input:
            readers[name].append(at)
    for name in _needed_whole(graph):
        readers[name].append(None)

    def way_to_quantizer(name: str) -> list[int]:
        match readers[name]:
            case [int(at)] if nodes[at].input[0] == name and kind_of(nodes[at]) in _QUANTIZE:
                return [at]
            case [int(at)] if nodes[at].input[0] == name and kind_of(nodes[at]) in _CLAMPS:
                rest = way_to_quantizer(nodes[at].output[0])
                return rest and [at, *rest]
        return []

    for at, node in enumerate(nodes):
        operands = _OPERANDS.get(kind_of(node))
        if operands is None or not all(name in dequantizers for name in node.input[operands]):
            continue
        if all(ways := [way_to_quantizer(name) for name in node.output]):
            fusion.writers.update({nodes[way[-1]].output[0]: at for way in ways})
            fusion.absorbed.update(nodes[later].input[0] for way in ways for later in way)
            fusion.reads[at] = [
                source
                for name in node.input
                for source in (nodes[dequantizers[name]].input if name in dequantizers else [name])
            ]
    for name, at in dequantizers.items():
        fusion.sources[name] = nodes[at].input[0]
        if readers[name] and all(reader in fusion.reads for reader in readers[name]):
            fusion.absorbed.add(name)
    return fusion


def _needed_whole(graph: Any) -> Iterator[str]:
    """A graph's outputs, and all that its bodies read."""
    yield from (each.name for each in graph.output)
    for node in graph.node:
        for body in bodies_of(node).values():
            yield from (name for inner in body.node for name in inner.input)
            yield from _needed_whole(body)
