"""A .tflite model as layers that can be run."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from math import prod

import numpy as np

from tilewright.arithmetic.convolution import Convolution
from tilewright.arithmetic.layer import Rounding
from tilewright.errors import TilewrightError
from tilewright.formats.models.flatbuffer import DamagedError
from tilewright.formats.models.tflite import Tensor, TfliteFile, parse_tflite
from tilewright.formats.models.tflite_values import constant_values, numpy_type
from tilewright.networks import elementwise, exponentials, movement, products, reductions
from tilewright.networks.node import Array, Node, Rule, Runtime, UnsupportedError, require_type

RULES: dict[str, Callable[[Node], Rule]] = {
    "CONV_2D": products.convolution,
    "DEPTHWISE_CONV_2D": products.depthwise,
    "FULLY_CONNECTED": products.dense,
    "ADD": elementwise.add,
    "SUB": elementwise.add,
    "MUL": elementwise.multiply,
    "QUANTIZE": elementwise.to_integers,
    "DEQUANTIZE": elementwise.to_reals,
    "AVERAGE_POOL_2D": reductions.pool,
    "MAX_POOL_2D": reductions.pool,
    "MEAN": reductions.mean,
    "SOFTMAX": exponentials.softmax,
    "LOGISTIC": exponentials.logistic,
    "RESHAPE": movement.reshape,
    "SQUEEZE": movement.reshape,
    "EXPAND_DIMS": movement.reshape,
    "SHAPE": movement.shape,
    "PAD": movement.pad,
    "PADV2": movement.pad,
    "TRANSPOSE": movement.transpose,
    "CONCATENATION": movement.concatenation,
    "PACK": movement.pack,
    "SLICE": movement.box,
    "STRIDED_SLICE": movement.strided_slice,
    "RESIZE_NEAREST_NEIGHBOR": movement.resize_nearest,
}
NUMBER_TYPES = ("int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "float32")

_MOST_VALUES = 1 << 29


@dataclass(frozen=True)
class Layer:
    """An operator of the main subgraph. One that has no `rule` may say what it has that the rules `lack`."""

    node: Node
    rule: Rule | None
    lack: str | None = None

    @classmethod
    def of(cls, node: Node) -> "Layer":
        if node.operator.kind not in RULES:
            return cls(node, None)
        try:
            require_type(node.output, NUMBER_TYPES)
            layer = cls(node, RULES[node.operator.kind](node))
            for tensor in layer.inputs:
                require_type(tensor, NUMBER_TYPES)
                if tensor.is_variable or tensor.is_sparse:
                    raise UnsupportedError(f"a {'variable' if tensor.is_variable else 'sparse'} input")
        except UnsupportedError as error:
            return cls(node, None, str(error))
        return layer

    @property
    def index(self) -> int:
        return self.node.operator.number

    @property
    def kind(self) -> str:
        return self.node.operator.kind

    @property
    def label(self) -> str:
        return f"{self.kind} with {self.lack}" if self.lack else self.kind

    @property
    def reads(self) -> list[int]:
        """The numbers of the tensors that its rule takes."""
        wanted = self.node.operator.inputs[: self.rule.arity] if self.rule else ()
        return [number for number in wanted if number is not None]

    @property
    def writes(self) -> tuple[int, ...]:
        return self.node.operator.outputs

    @property
    def inputs(self) -> list[Tensor]:
        return [self.node.file.tensors[number] for number in self.reads]

    @property
    def convolution(self) -> Convolution | None:
        return self.rule.how if self.rule and isinstance(self.rule.how, Convolution) else None

    def run(self, inputs: Sequence[Array], multiply: products.Multiply) -> dict[str, Array]:
        """Its `output` and, for a product, its `sums`."""
        assert self.rule
        tensor, how, results = self.node.output, self.rule.how, {}
        if isinstance(how, Convolution):
            sums, output = products.convolve(how, inputs[0], multiply)
            results["sums"] = sums.reshape(tensor.shape)
        else:
            output = np.asarray(how(*inputs))
            if output.squeeze().shape != tuple(side for side in tensor.shape if side != 1):
                raise DamagedError(f"it gives the shape {list(output.shape)}, not {list(tensor.shape)}")
        return results | {"output": output.astype(numpy_type(tensor)).reshape(tensor.shape)}


@dataclass(frozen=True)
class Network:
    """`constants` has those that layers read as inputs, by their numbers."""

    name: str
    file: TfliteFile
    layers: list[Layer]
    constants: dict[int, Array]

    @property
    def inputs(self) -> tuple[int, ...]:
        return self.file.subgraphs[0].inputs

    @property
    def input_tensors(self) -> list[Tensor]:
        return [self.file.tensors[number] for number in self.inputs]


@contextmanager
def naming_faults(name: str, node: Node | None = None) -> Iterator[None]:
    """Operands that do not fit their operator make NumPy raise, wherever the rules do not check them."""
    place = f"{name}, layer {node.operator.number} ({node.operator.kind})" if node else name
    try:
        yield
    except (DamagedError, ValueError, IndexError, TypeError, ArithmeticError) as error:
        raise TilewrightError(f"{place}: is not usable: {error}. Copy or convert the model again.") from None
    except TilewrightError as error:
        error.args = (f"{place}: {error}",)
        raise


def read_network(data: bytes, name: str, runtime: Runtime, roundings: Mapping[str, Rounding]) -> Network:
    """`roundings` go by the kind of operator."""
    if data[4:8] != b"TFL3":
        raise TilewrightError(f"{name}: is not a .tflite model. Convert it to one, with int8 quantization.")
    with naming_faults(name):
        file = parse_tflite(data)
        if "COMPRESSION_METADATA" in file.metadata:
            raise TilewrightError("its weights are compressed. Give the model from before that step.")
        _check_size(sum(tensor.elements for tensor in file.tensors))
    layers, constants, known = [], {}, set(file.subgraphs[0].inputs)
    for operator in file.subgraphs[0].operators:
        node = Node(file, operator, runtime, roundings.get(operator.kind))
        with naming_faults(name, node):
            layers.append(layer := Layer.of(node))
            for number, tensor in zip(layer.reads, layer.inputs, strict=True):
                if tensor.is_constant or not tensor.elements:
                    constants[number] = constant_values(file, tensor)
                elif number not in known:
                    raise DamagedError(f"it reads the tensor {tensor.name}, which nothing has written")
            if layer.convolution:
                _check_size(prod(products.product_shape(layer.convolution)[:3]))
        known.update(layer.writes)
    return Network(name, file, layers, constants)


def _check_size(values: int) -> None:
    if values > _MOST_VALUES:
        raise TilewrightError(
            f"needs {values:,} values in memory, and the limit is 2^29. Convert it with a smaller input."
        )
