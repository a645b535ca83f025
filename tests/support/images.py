"""Convolutional models of our own, whose values neither saturate nor die out."""

import math
import random

import numpy as np
from support.models import Net, make

SAME, VALID = 0, 1


class ImageNet(Net):
    """Each layer takes and returns a tensor. In int8, each result has a zero point of its own."""

    def __init__(self, dtype="int8", seed=0):
        super().__init__(dtype)
        self.chance = random.Random(seed)
        self.scale = 2**-12 if dtype == "int16" else 1 / 16

    def activation(self, shape):
        return self.tensor(shape, scale=self.scale, zero=self.chance.randint(-9, 9) * (self.dtype == "int8"))

    def image(self, *shape):
        self.graph.inputs.append(self.activation([1, *shape]))
        return self.graph.inputs[-1]

    def like(self, source, shape):
        tensor = self.tensor(shape)
        self.graph.tensors[tensor].quantization = self.graph.tensors[source].quantization
        return tensor

    def filters(self, shape, terms, channels, axis):
        """Weights and a bias, with a scale for each channel."""
        scale, values = 1 / (5 * math.sqrt(terms)), self.random.randint(-8, 9, shape)
        if self.dtype == "float32":
            return self.constant(values * scale), self.constant(self.random.uniform(-1, 1, channels))
        weights = self.constant(values, "int8")
        bias = self.constant(
            self.random.randint(-50, 50, channels), {"int8": "int32", "int16": "int64"}[self.dtype]
        )
        for tensor, each, dimension in ((weights, scale, axis), (bias, scale * self.scale, 0)):
            self.graph.tensors[tensor].quantization = make(
                "QuantizationParameters",
                scale=[each] * channels,
                zeroPoint=[0] * channels,
                quantizedDimension=dimension,
            )
        return weights, bias

    def windowed(self, source, size, stride, padding, dilation=(1, 1)):
        """The height and width of a result, and the options that lead to them."""
        reach = [(side - 1) * gap * (padding == VALID) for side, gap in zip(size, dilation, strict=True)]
        starts = np.subtract(self.shape(source)[1:3], reach)
        return list(-(-starts // stride)), {"padding": padding, "strideH": stride[0], "strideW": stride[1]}

    def convolve(self, source, channels, size=(3, 3), stride=(1, 1), padding=SAME, dilation=(1, 1)):
        """Depthwise, if `channels` is None."""
        sides, options = self.windowed(source, size, stride, padding, dilation)
        options |= {"dilationHFactor": dilation[0], "dilationWFactor": dilation[1]}
        depth, terms = self.shape(source)[3], math.prod(size)
        output = self.activation([1, *sides, channels or depth])
        if channels:
            inputs = [source, *self.filters([channels, *size, depth], terms * depth, channels, 0)]
            return self.apply("CONV_2D", inputs, output, "Conv2DOptions", **options)
        inputs = [source, *self.filters([1, *size, depth], terms, depth, 3)]
        return self.apply(
            "DEPTHWISE_CONV_2D", inputs, output, "DepthwiseConv2DOptions", depthMultiplier=1, **options
        )

    def pool(self, source, kind, size=(2, 2), stride=(2, 2), padding=VALID):
        sides, options = self.windowed(source, size, stride, padding)
        output = self.like(source, [1, *sides, self.shape(source)[3]])
        options |= {"filterHeight": size[0], "filterWidth": size[1]}
        return self.apply(kind, [source], output, "Pool2DOptions", **options)

    def pad(self, source, amounts):
        output = self.like(source, np.add(self.shape(source), np.sum(amounts, axis=1)))
        return self.apply("PAD", [source, self.constant(amounts, "int32")], output)

    def add(self, *inputs):
        shape = np.broadcast_shapes(*map(self.shape, inputs))
        return self.apply("ADD", inputs, self.activation(shape), "AddOptions")

    def transpose(self, source, order):
        output = self.like(source, [self.shape(source)[axis] for axis in order])
        return self.apply("TRANSPOSE", [source, self.constant(order, "int32")], output)

    def reshape(self, source, shape):
        return self.apply("RESHAPE", [source, self.constant(shape, "int32")], self.like(source, shape))


def bottleneck(net):
    """Three operators, whose inner tensors are far larger than the input and the result."""
    wide = net.convolve(net.convolve(net.image(32, 32, 1), 16), None)
    return net.convolve(wide, 2, (1, 1))
