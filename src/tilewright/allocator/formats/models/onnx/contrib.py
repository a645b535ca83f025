"""The outputs of onnxruntime's own operators, which its quantizers and optimizers put into models."""

from collections.abc import Callable, Sequence
from typing import Any

from onnx import TensorProto

from tilewright.allocator.formats.models.onnx.bounds import bounded_outputs
from tilewright.allocator.formats.models.onnx.nodes import Node, stand_in
from tilewright.allocator.formats.models.onnx.values import UNKNOWN, Value, between, high, product, total

_FLOAT, _INT32, _UINT8 = TensorProto.FLOAT, TensorProto.INT32, TensorProto.UINT8
_WINDOW = ("auto_pad", "kernel_shape", "pads", "strides")
_CONVOLUTION = (*_WINDOW, "dilations", "group")

Rule = Callable[[Node], list[Value]]


def contrib_outputs(node: Node) -> list[Value] | None:
    """None for any other operator."""
    # onnxruntime puts this one in the standard domain.
    if node.proto.domain != "com.microsoft" and node.kind != "SimplifiedLayerNormalization":
        return None
    rule = _RULES.get(node.proto.op_type)
    return rule(node) if rule and all(each.shape is not None for each in node.given) else []


def _like(
    kind: str,
    positions: Sequence[int] | slice = (0,),
    attributes: Sequence[str] = (),
    *,
    type_of: int | None = None,
    element_type: int | None = None,
) -> Rule:
    """The shape that a standard operator gives the inputs at `positions`.

    The type is that of the input at `type_of`, or else `element_type`, or else the first operand's.
    """

    def rule(node: Node) -> list[Value]:
        places = range(len(node.inputs))[positions] if isinstance(positions, slice) else positions
        first, *others = (node.input(place) for place in places)
        channels_last = node.attributes.get("channels_last") or node.proto.op_type.startswith("Nhwc")
        if channels_last:
            first = _channels_first(first)
        given = {name: node.attributes[name] for name in attributes if name in node.attributes}
        sides = bounded_outputs(stand_in(kind, [first, *others], **given))[0].sides
        if channels_last and sides:
            sides = (sides[0], *sides[2:], sides[1])
        chosen = UNKNOWN if type_of is None else node.input(type_of)
        return [Value(chosen.element_type or element_type or first.element_type, sides)]

    return rule


def _channels_first(value: Value) -> Value:
    batch, *space, channels = value.sides or ()
    return Value(value.element_type, (batch, channels, *space))


def _as_first(node: Node, *sides: Any) -> Value:
    return Value(node.input(0).element_type, sides)


def _packed_product(node: Node) -> list[Value]:
    columns = node.attributes["N" if node.attributes.get("transB", 1) else "K"]
    return [_as_first(node, *node.sides(0)[:-1], columns)]


def _fused_product(node: Node) -> list[Value]:
    operands = []
    for position, letter in enumerate("AB"):
        sides = node.sides(position)
        if len(sides) > 2 and node.attributes.get(f"transBatch{letter}"):
            sides = [*sides[1:-1], sides[0], sides[-1]]
        if node.attributes.get(f"trans{letter}"):
            sides[-2:] = reversed(sides[-2:])
        operands.append(_as_first(node, *sides))
    return _like("MatMul", (0, 1))(node.with_inputs(operands))


def _gathered_blocks(node: Node) -> list[Value]:
    sides, axis = node.sides(0), node.attributes.get("gather_axis", 0) % len(node.sides(0))
    if node.input(0).element_type == _UINT8:
        sides[-1] *= 8 // node.attributes.get("bits", 4)
    return [Value(node.input(2).element_type, (*sides[:axis], *node.sides(1), *sides[axis + 1 :]))]


def _normalized(node: Node) -> list[Value]:
    sides, axis = node.sides(0), node.attributes.get("axis", -1) % len(node.sides(0))
    same, statistic = _as_first(node, *sides), Value(_FLOAT, (*sides[:axis], *[1] * (len(sides) - axis)))
    if node.kind == "SimplifiedLayerNormalization":
        return [Value(node.input(1).element_type, same.sides), statistic]
    return [same, statistic, statistic, same]


def _embedded(node: Node) -> list[Value]:
    element_type = node.input(8 if node.proto.op_type.startswith("Q") else 2).element_type
    hidden = Value(element_type, (*node.sides(0), node.sides(2)[1]))
    return [hidden, Value(_INT32, tuple(node.sides(0)[:1])), hidden]


def _recurrent(node: Node) -> list[Value]:
    steps, batch, _ = node.sides(0)
    state = (node.sides(1)[0], batch, node.attributes["hidden_size"])
    return [_as_first(node, steps, *state), _as_first(node, *state), _as_first(node, *state)]


def _attention(node: Node) -> list[Value]:
    is_quantized = node.proto.op_type == "QAttention"
    batch, length, _ = node.sides(0)
    width = node.attributes.get("qkv_hidden_sizes", [node.sides(1)[1] // 3])[-1]
    heads, past = node.attributes["num_heads"], node.sides(8 if is_quantized else 4)
    cached = past[3] if past else 0
    if not node.attributes.get("past_present_share_buffer"):
        cached = total([cached, length])
    element_type = node.input(2 if is_quantized else 0).element_type
    return [
        Value(element_type, (batch, length, width)),
        Value(element_type, (2, batch, heads, cached, width // heads)),
    ]


def _multi_head_attention(node: Node) -> list[Value]:
    query, key, value, past = (node.sides(position) for position in (0, 1, 2, 6))
    heads = node.attributes["num_heads"]
    if len(query) != 3 or len(value) not in (3, 4) or node.input(8).sides is not None:
        return []  # Packed inputs and shared caches are for GPUs.
    keys, key_width, value_width = (
        (key[1], key[2] // heads, value[2] // heads) if len(key) == 3 else (key[2], key[3], value[3])
    )
    cached = (query[0], heads, total([past[2], keys]) if past else keys)
    return [
        _as_first(node, *query[:2], heads * value_width),
        _as_first(node, *cached, key_width),
        _as_first(node, *cached, value_width),
        _as_first(node, query[0], heads, query[1], cached[2]),
    ]


def _group_query_attention(node: Node) -> list[Value]:
    batch, length, width = node.sides(0)
    heads, groups = node.attributes["num_heads"], node.attributes["kv_num_heads"]
    head_width = width // (heads if node.sides(1) else heads + 2 * groups)
    past = node.sides(3) or [batch, groups, 0, head_width]
    # The cache keeps its length if that is enough for the total, which is an input.
    stated = node.input(6).elements
    most = high(total([past[2], node.sides(1)[1] if node.sides(1) else length]))
    cached = between(past[2], max(high(past[2]), high(stated[0]) if stated else most))
    if stated and isinstance(stated[0], int) and isinstance(past[2], int):
        cached = high(cached)
    present = Value(node.input(3).element_type or node.input(0).element_type, (*past[:2], cached, past[3]))
    return [_as_first(node, batch, length, product([heads, head_width])), present, present]


_SAME_SHAPE = """BiasAdd BiasGelu BiasSoftmax FastGelu Gelu GroupNorm MoE QLinearLeakyRelu QLinearSigmoid
    QLinearSoftmax QMoE QuickGelu RotaryEmbedding"""

_RULES: dict[str, Rule] = {
    **{name: lambda node: [_as_first(node, *node.sides(0))] for name in _SAME_SHAPE.split()},
    "Attention": _attention,
    "DequantizeLinear": _like("Identity", type_of=1),
    "DynamicQuantizeLSTM": _recurrent,
    "DynamicQuantizeMatMul": _like("MatMul", (0, 1)),
    "EmbedLayerNormalization": _embedded,
    "FusedConv": _like("Conv", (0, 1), _CONVOLUTION),
    "FusedGemm": _like("Gemm", (0, 1), ("transA", "transB")),
    "FusedMatMul": _fused_product,
    "GatherBlockQuantized": _gathered_blocks,
    "GemmFastGelu": _like("MatMul", (0, 1)),
    "GroupQueryAttention": _group_query_attention,
    "MatMulBnb4": _packed_product,
    "MatMulInteger16": _like("MatMul", (0, 1), element_type=_INT32),
    "MatMulIntegerToFloat": _like("MatMul", (0, 1), type_of=2),
    "MatMulNBits": _packed_product,
    "MultiHeadAttention": _multi_head_attention,
    "NhwcMaxPool": _like("MaxPool", (0,), (*_WINDOW, "ceil_mode", "dilations")),
    "QAttention": _attention,
    "QEmbedLayerNormalization": _embedded,
    "QGemm": _like("Gemm", (0, 3), ("transA", "transB"), type_of=8, element_type=_FLOAT),
    "QLinearAdd": _like("Add", (0, 3)),
    "QLinearAveragePool": _like("AveragePool", (0,), (*_WINDOW, "ceil_mode")),
    "QLinearConcat": _like("Concat", slice(2, None, 3), ("axis",)),
    "QLinearConv": _like("Conv", (0, 3), _CONVOLUTION, type_of=7),
    "QLinearGlobalAveragePool": _like("GlobalAveragePool"),
    "QLinearMul": _like("Mul", (0, 3)),
    "QLinearReduceMean": _like("ReduceMean", (0,), ("axes", "keepdims")),
    "QLinearWhere": _like("Sum", (0, 1, 4), type_of=1),
    "QuantizeLinear": _like("Identity", type_of=2, element_type=_UINT8),
    "SimplifiedLayerNormalization": _normalized,
    "SkipLayerNormalization": _normalized,
    "SkipSimplifiedLayerNormalization": _normalized,
}
