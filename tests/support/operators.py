"""Models of one operator, with seeded random shapes, options and quantization, and one small network.

`python -m support.operators`, in tests/, writes the network to config/examples/network.tflite.
"""

import numpy as np
from support.models import EXAMPLE, Net, make, schema

NETWORK = EXAMPLE.with_name("network.tflite")


class Case(Net):
    """`feed` has values for the inputs. Scales are often powers of two, so that roundings meet ties."""

    def __init__(self, dtype, seed):
        super().__init__(dtype)
        self.random, self.feed = np.random.RandomState(seed), []
        self.has_ties = seed % 3 == 0

    def pick(self, *choices):
        return choices[self.random.randint(len(choices))]

    def sides(self, count, low=1, high=6):
        return self.random.randint(low, high, count).tolist()

    def scale(self, typical):
        scale = typical * 2 ** self.random.uniform(-1, 1)
        return float(2 ** np.round(np.log2(scale)) if self.has_ties else scale)

    def quantized(self, typical, dtype=None):
        """`typical` is the scale that bytes would have."""
        dtype = dtype or self.dtype
        if dtype in ("int16", "int32"):
            return {"dtype": dtype, "scale": self.scale(typical / 256), "zero": 0}
        zero = self.random.randint(-100, 60) + 128 * (dtype == "uint8")
        return {"dtype": dtype, "scale": self.scale(typical), "zero": zero}

    def noise(self, shape, dtype=None):
        span = np.iinfo(dtype or self.dtype)
        return self.random.randint(span.min, span.max + 1, shape).astype(span.dtype)

    def fed(self, shape, **fields):
        self.feed.append(self.noise(shape, fields.get("dtype")))
        return self.input(shape, **fields)

    def indices(self, values):
        return self.constant(values, "int32")

    def activation(self):
        return {"fusedActivationFunction": self.pick(0, 0, 1, 2, 3)}

    def sliding(self, taps, dilation=(1, 1)):
        """The sides of an image and of the output, and the options."""
        strides, padding = self.sides(2, 1, 4), self.pick(0, 1)
        spans = (np.array(taps) - 1) * dilation + 1
        sides = self.sides(2, 1, 10) + (spans - 1) * padding
        counts = -(-(sides - (spans - 1) * padding) // strides)
        options = {"padding": padding, "strideH": strides[0], "strideW": strides[1], **self.activation()}
        return sides.tolist(), counts.tolist(), options

    def product(self, name, shapes, axis, table, options, variant=None, source=None):
        """It reads the tensor `source`, or else a new input."""
        input_shape, weight_shape, output_shape = shapes
        channels, is_unsigned = weight_shape[axis], self.dtype == "uint8"
        source = self.fed(input_shape, **self.quantized(0.05)) if source is None else source
        top = 8 if variant == "int4" else 128
        values = self.random.randint(-top + (top > 8), top, weight_shape)
        if variant == "int4":
            nibbles = np.append(values & 15, [0] * (values.size % 2)).astype(np.uint8)
            weights = self.constant(nibbles[::2] | nibbles[1::2] << 4, "uint8")
            self.graph.tensors[weights].type = schema().TensorType.INT4
            self.graph.tensors[weights].shape = weight_shape
        else:
            weights = self.constant(values + 128 * is_unsigned, "uint8" if is_unsigned else "int8")
        scales = [self.scale(1 / top) for _ in range(1 if is_unsigned else self.pick(1, channels))]
        zeros = [self.random.randint(100, 150) * is_unsigned] * len(scales)
        self.graph.tensors[weights].quantization = make(
            "QuantizationParameters", scale=scales, zeroPoint=zeros, quantizedDimension=axis
        )
        inputs = [source, weights]
        if variant != "no bias":
            is_wide = self.dtype == "int16" and variant != "int32 bias"
            values = self.random.randint(-3000, 3000, channels) * (256 if self.dtype == "int16" else 1)
            inputs.append(self.constant(values, "int64" if is_wide else "int32"))
            products = (
                np.float32(self.graph.tensors[source].quantization.scale) * np.float32(scales)
            ).tolist()
            self.graph.tensors[inputs[-1]].quantization = make(
                "QuantizationParameters", scale=products, zeroPoint=[0] * len(scales)
            )
        if variant == "int32 bias":
            options |= {"quantizedBiasType": schema().TensorType.INT32} if "Depthwise" not in table else {}
        output = self.tensor(output_shape, **self.quantized(0.04 * np.sqrt(np.prod(weight_shape) / channels)))
        return self.apply(name, inputs, output, table, **options)


def convolution(net, variant=None):
    taps, dilation, (batches, depth, columns) = net.sides(2, 1, 5), net.sides(2, 1, 3), net.sides(3)
    groups = net.pick(2, 3) if variant == "groups" else 1
    sides, counts, options = net.sliding(taps, dilation)
    options |= {"dilationHFactor": dilation[0], "dilationWFactor": dilation[1]}
    shapes = (
        [batches, *sides, depth * groups],
        [columns * groups, *taps, depth],
        [batches, *counts, columns * groups],
    )
    return net.product("CONV_2D", shapes, 0, "Conv2DOptions", options, variant)


def depthwise(net, variant=None):
    taps, dilation, (batches, depth, copies) = net.sides(2, 1, 5), net.sides(2, 1, 3), net.sides(3, 1, 4)
    sides, counts, options = net.sliding(taps, dilation)
    options |= {"dilationHFactor": dilation[0], "dilationWFactor": dilation[1], "depthMultiplier": copies}
    shapes = [batches, *sides, depth], [1, *taps, depth * copies], [batches, *counts, depth * copies]
    return net.product("DEPTHWISE_CONV_2D", shapes, 3, "DepthwiseConv2DOptions", options, variant)


def dense(net, variant=None):
    (*outer, depth, columns), keeps = net.sides(4, 2, 20), net.pick(False, True)
    shapes = [*outer, depth], [columns, depth], [*(outer if keeps else [outer[0] * outer[1]]), columns]
    options = {"keepNumDims": keeps, **net.activation()}
    return net.product("FULLY_CONNECTED", shapes, 0, "FullyConnectedOptions", options, variant)


def binary(net, name):
    shape = net.sides(4, 2, 8)
    other = net.pick(shape, shape[3:], [shape[0], 1, 1, shape[3]], [1], [shape[1], 1, 1])
    fields = net.quantized(0.03)
    second = net.pick(net.fed, lambda sides, **more: net.constant(net.noise(sides), **more))(other, **fields)
    inputs = [net.fed(shape, **net.quantized(0.03)), second][:: net.pick(1, -1)]
    output = net.tensor(shape, **net.quantized(0.1))
    options = net.activation() | ({} if name == "MUL" else {"potScaleInt16": False})
    return net.apply(name, inputs, output, f"{name.title()}Options", **options)


def pool(net, name):
    taps, (batches, depth), fields = net.sides(2, 1, 5), net.sides(2), net.quantized(0.05)
    sides, counts, options = net.sliding(taps)
    image, output = (
        net.fed([batches, *sides, depth], **fields),
        net.tensor([batches, *counts, depth], **fields),
    )
    return net.apply(
        name, [image], output, "Pool2DOptions", filterHeight=taps[0], filterWidth=taps[1], **options
    )


def mean(net, _=None):
    shape, keeps, fields = net.sides(4, 2, 12), net.pick(False, True), net.quantized(0.05)
    axes = net.pick([1, 2], [2, 1], [1], [-1], [0, 2], [1, 1])
    reduced = np.zeros(shape).sum(tuple(set(axes)), keepdims=keeps).shape
    output = net.tensor(reduced, **net.pick(fields, net.quantized(0.04)))
    return net.apply(
        "MEAN", [net.fed(shape, **fields), net.indices(axes)], output, "ReducerOptions", keepDims=keeps
    )


def softmax(net, dtype=None):
    shape, span = [*net.sides(net.pick(1, 3), 2, 8), net.pick(2, 10, 200)], np.iinfo(dtype or net.dtype)
    source = net.fed(shape, **net.quantized(net.pick(0.01, 0.05, 0.2, 1, 40)))
    output = net.tensor(shape, dtype, scale=2.0**-span.bits, zero=span.min)
    return net.apply("SOFTMAX", [source], output, "SoftmaxOptions", beta=net.pick(1.0, 1.0, 0.7))


def logistic(net, _=None):
    source = net.fed([4, 512], **net.quantized(net.pick(0.002, 0.02, 0.05, 0.2, 1, 10)))
    return net.apply("LOGISTIC", [source], net.tensor([4, 512], scale=1 / 256, zero=np.iinfo(net.dtype).min))


def quantize(net, dtype):
    fields = net.quantized(0.05, net.dtype if dtype == "float32" else dtype)
    if dtype != "float32":
        return net.apply("QUANTIZE", [net.fed([999], **net.quantized(0.05))], net.tensor([999], **fields))
    net.feed.append(np.float32(net.noise([999]) * net.pick(0.5, 1.5) * fields["scale"]))
    return net.apply("QUANTIZE", [net.input([999], "float32")], net.tensor([999], **fields))


def dequantize(net, _=None):
    return net.apply("DEQUANTIZE", [net.fed([999], **net.quantized(0.05))], net.tensor([999], "float32"))


def move(net, name):
    shape, fields = net.sides(4, 2, 8), net.quantized(0.05)
    inputs, example, table, options = [net.fed(shape, **fields)], np.zeros(shape), None, {}
    match name:
        case "PAD" | "PADV2":
            margins = net.random.randint(0, 3, (4, 2))
            inputs += [
                net.indices(margins),
                *([net.constant(net.noise([1]), **fields)] if name == "PADV2" else []),
            ]
            example = np.pad(example, margins)
        case "TRANSPOSE":
            inputs.append(net.indices(order := net.random.permutation(4)))
            example = example.transpose(order)
        case "CONCATENATION" | "PACK":
            inputs += [net.fed(shape, **fields), net.constant(net.noise(shape), **fields)]
            table, options = f"{name.title()}Options", {"axis": net.random.randint(-4, 4)}
            example = (np.stack if name == "PACK" else np.concatenate)([example] * 3, options["axis"])
            options |= {"valuesCount": 3} if name == "PACK" else {}
        case "SLICE":
            inputs += [net.indices([0, 1, 0, 1]), net.indices([1, -1, 2, 1])]
            example = example[:1, 1:, :2, 1:2]
        case "STRIDED_SLICE":
            parts = [net.pick(1, -1, *np.s_[:, 1:, :-1, ::2, ::-1, -1:0:-2, -20:20:3]) for _ in range(3)] + [
                np.s_[:]
            ]
            slices = [part if isinstance(part, slice) else slice(part, part + 1) for part in parts]
            bounds = [(each.start or 0, each.stop or 0, each.step or 1) for each in slices]
            inputs += map(net.indices, zip(*bounds, strict=True))
            flags = {
                "beginMask": [each.start is None for each in slices],
                "endMask": [each.stop is None for each in slices],
                "shrinkAxisMask": [isinstance(part, int) for part in parts],
            }
            table, options = (
                "StridedSliceOptions",
                {key: int(np.dot(flags[key], [1, 2, 4, 8])) for key in flags},
            )
            example = example[tuple(parts)]
        case "RESIZE_NEAREST_NEIGHBOR":
            inputs.append(net.indices(size := net.sides(2, 1, 20)))
            table, options = (
                "ResizeNearestNeighborOptions",
                net.pick({}, {"alignCorners": 1}, {"halfPixelCenters": 1}),
            )
            example = np.zeros([shape[0], *size, shape[3]])
        case "EXPAND_DIMS":
            inputs.append(net.indices([1]))
            example = example[:, None]
    return net.apply(name, inputs, net.tensor(example.shape, **fields), table, **options)


def small_network():
    """A residual block of a separable convolution, and a classifier. Its weights are random."""
    net, block, ones = Case("int8", 1), [1, 12, 12, 16], {"strideH": 1, "strideW": 1}
    image = net.input([1, 24, 24, 3], scale=0.05, zero=-10, name="image")
    options = {"strideH": 2, "strideW": 2, "fusedActivationFunction": 1}
    stem = net.product("CONV_2D", (None, [16, 3, 3, 3], block), 0, "Conv2DOptions", options, source=image)
    shapes, options = (None, [1, 3, 3, 16], block), ones | {"depthMultiplier": 1}
    layer = net.product("DEPTHWISE_CONV_2D", shapes, 3, "DepthwiseConv2DOptions", options, source=stem)
    layer = net.product("CONV_2D", (None, [16, 1, 1, 16], block), 0, "Conv2DOptions", ones, source=layer)
    fields = {"scale": 0.3, "zero": -20}
    layer = net.apply("ADD", [stem, layer], net.tensor(block, **fields), "AddOptions")
    window = dict.fromkeys(("filterHeight", "filterWidth", "strideH", "strideW"), 4)
    layer = net.apply(
        "AVERAGE_POOL_2D", [layer], net.tensor([1, 3, 3, 16], **fields), "Pool2DOptions", **window
    )
    layer = net.apply("RESHAPE", [layer, net.indices([1, 144])], net.tensor([1, 144], **fields))
    shapes = None, [10, 144], [1, 10]
    layer = net.product("FULLY_CONNECTED", shapes, 0, "FullyConnectedOptions", {}, source=layer)
    scores = net.tensor([1, 10], scale=1 / 256, zero=-128, name="scores")
    return net.finish(net.apply("SOFTMAX", [layer], scores, "SoftmaxOptions", beta=0.1))


if __name__ == "__main__":
    NETWORK.write_bytes(small_network())
