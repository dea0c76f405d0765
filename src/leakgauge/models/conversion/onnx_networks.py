"""A built-in network, with the encoding of its inputs, as an ONNX graph."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from leakgauge.data.schema import CategoricalColumn, NumericColumn, Schema, channels_first
from leakgauge.errors import InputError
from leakgauge.models.conversion.onnx_builder import DOUBLE, FLOAT, GraphBuilder
from leakgauge.models.presets import DENSE
from leakgauge.models.torch.networks import Wavelets
from leakgauge.models.torch.trained import TrainedNetwork
from leakgauge.stats.arrays import Values

_PLAIN = {nn.ReLU: "Relu", nn.Tanh: "Tanh", nn.Sigmoid: "Sigmoid", nn.Flatten: "Flatten"}


def network_graph(network: TrainedNetwork) -> GraphBuilder:
    graph, metadata = GraphBuilder(), network.metadata
    assert metadata.encoding is not None
    x, sample = _encode(graph, metadata.encoding), torch.zeros(1, *metadata.encoding.inputs)
    if metadata.network in DENSE:
        x, sample = graph.add("Flatten", x), sample.flatten(1)
    for layer in network.module.children():
        x = _layer(graph, layer, x, sample.shape[1:])
        with torch.no_grad():
            sample = layer(sample)
    x = graph.add("Cast", x, to=DOUBLE)
    if metadata.classes is None:
        graph.output_number(x, metadata.centre, metadata.scale)
    else:
        graph.output_classes(x, network.classes_)
    return graph


def _encode(graph: GraphBuilder, schema: Schema) -> str:
    """Declare the inputs, and do what `Schema.encode` does."""
    if schema.shape is not None and not schema.columns:
        return graph.input("x", FLOAT, schema.shape)
    if schema.shape is not None and schema.images:
        pixel, shape = schema.columns[0], schema.shape
        assert isinstance(pixel, NumericColumn)
        x = _scaled(graph, graph.add("Cast", graph.input("x", FLOAT, shape), to=DOUBLE), pixel)
        order = np.arange(math.prod(shape)).reshape(1, *shape)
        if not np.array_equal(channels_first(order).ravel(), order.ravel()):
            x = graph.add("Transpose", x, perm=[0, 3, 1, 2])
        return graph.add("Reshape", x, [-1, *schema.inputs])
    is_text = {column.name: isinstance(column, CategoricalColumn) for column in schema.columns}
    parts, inputs = [], graph.columns(is_text, by_name=schema.shape is None)
    for x, column in zip(inputs, schema.columns, strict=True):
        if isinstance(column, NumericColumn):
            parts.append(_scaled(graph, x, column))
            if column.flagged:
                parts.append(graph.add("Cast", graph.add("Not", graph.is_finite(x)), to=FLOAT))
        elif column.values:
            own = graph.add("Equal", graph.positions(x, column.values), np.arange(column.width))
            parts.append(graph.add("Cast", own, to=FLOAT))
    return graph.add("Concat", *parts, axis=1)


def _scaled(graph: GraphBuilder, x: str, column: NumericColumn) -> str:
    x = graph.add("Where", graph.is_finite(x), x, float(column.fill))
    for operator, end in (("Max", column.low), ("Min", column.high)):
        if end is not None:
            x = graph.add(operator, x, float(end))
    x = graph.add("Div", graph.add("Sub", x, float(column.centre)), float(column.scale))
    return graph.add("Cast", x, to=FLOAT)


def _layer(graph: GraphBuilder, layer: nn.Module, x: str, shape: torch.Size) -> str:
    """Add a layer, whose input for one record has this shape."""
    match layer:
        case _ if type(layer) in _PLAIN:
            return graph.add(_PLAIN[type(layer)], x)
        case nn.Linear():
            return graph.add("Gemm", x, _array(layer.weight), _array(layer.bias), transB=1)
        case nn.Conv2d() if layer.bias is not None:
            weights = _array(layer.weight), _array(layer.bias)
            return graph.add("Conv", x, *weights, strides=layer.stride, pads=layer.padding * 2)
        case nn.MaxPool2d():
            sizes, strides = [layer.kernel_size] * 2, [layer.stride] * 2
            return graph.add("MaxPool", x, kernel_shape=sizes, strides=strides)
        case nn.AdaptiveAvgPool2d():
            return _adaptive_mean(graph, x, shape[1:], layer(torch.zeros(shape)).shape[1:])
        case nn.GELU():
            below = graph.add("Erf", graph.add("Mul", x, np.float32(0.5**0.5)))
            doubled = graph.add("Mul", x, graph.add("Add", below, np.float32(1)))
            return graph.add("Mul", doubled, np.float32(0.5))
        case Wavelets():
            return _wavelets(graph, layer, x, shape)
    raise InputError(f"A {type(layer).__name__} layer has no ONNX form here. Use predict or serve.")


def _adaptive_mean(graph: GraphBuilder, x: str, before: torch.Size, after: torch.Size) -> str:
    """Average by two matrices, since ONNX has no pooling with windows of unequal size."""
    down, across = (
        _array(nn.functional.adaptive_avg_pool1d(torch.eye(old), new))
        for old, new in zip(before, after, strict=True)
    )
    return graph.add("MatMul", graph.add("MatMul", down.T, x), across)


def _wavelets(graph: GraphBuilder, layer: Wavelets, x: str, shape: torch.Size) -> str:
    """Follow `Wavelets.forward`."""
    sides, half = shape[1:], len(layer.filters) // 2
    result = layer(torch.zeros(1, *shape)).shape[1:]
    planes = graph.add("Reshape", x, [-1, 1, *sides])
    padded = graph.add("Pad", planes, [0, 0, 5, 5] * 2, mode="edge")
    waves = [graph.add("Conv", padded, _array(f), strides=[2, 2]) for f in layer.filters.chunk(2)]
    power = graph.add("Add", *(graph.add("Mul", wave, wave) for wave in waves))
    edges = graph.add("Sqrt", graph.add("Add", power, np.float32(1e-8)))
    edges = graph.add("AveragePool", edges, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    maps = graph.add("Concat", _adaptive_mean(graph, planes, sides, result[1:]), edges, axis=1)
    ones = np.ones(1 + half, np.float32)
    maps = graph.add("InstanceNormalization", maps, ones, 0 * ones, epsilon=1e-3)
    return graph.add("Reshape", maps, [-1, *result])


def _array(tensor: Tensor) -> Values:
    return tensor.detach().cpu().numpy()
