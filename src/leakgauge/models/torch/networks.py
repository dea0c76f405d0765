"""The architectures of the built-in networks."""

import math

import torch
from torch import Tensor, nn

from leakgauge.models.presets import DENSE, NetworkConfig

_ANGLES = 8
_SCALES = (1, 2)
_POOL = 4
_WAVELETS_PER_CHANNEL = 1 + _ANGLES * len(_SCALES)


class Wavelets(nn.Module):
    """Local brightness, and the strength of edges by direction and scale, at a quarter the size.

    This is the first order of a scattering transform, which Tramèr and Boneh (2021) found to beat
    learned features under differential privacy.
    """

    filters: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("filters", _morlets(), persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        planes = nn.functional.pad(x.flatten(0, 1)[:, None], [5] * 4, mode="replicate")
        real, imaginary = nn.functional.conv2d(planes, self.filters, stride=2).chunk(2, dim=1)
        edges = (real.square() + imaginary.square() + 1e-8).sqrt()
        edges = nn.functional.avg_pool2d(edges, 3, _POOL // 2, 1, count_include_pad=False)
        light = nn.functional.adaptive_avg_pool2d(planes[..., 5:-5, 5:-5], edges.shape[2:])  # type: ignore[arg-type]
        maps = nn.functional.group_norm(
            torch.cat([light, edges], dim=1), _WAVELETS_PER_CHANNEL, eps=1e-3
        )
        return maps.reshape(len(x), -1, *maps.shape[2:])


def _wavelet_side(side: int) -> int:
    return math.ceil(side / _POOL)


def _morlets() -> Tensor:
    y, x = torch.meshgrid(torch.arange(-5.0, 6), torch.arange(-5.0, 6), indexing="ij")
    waves = []
    for scale in _SCALES:
        for angle in torch.arange(_ANGLES) * math.pi / _ANGLES:
            along, across = x * angle.cos() + y * angle.sin(), y * angle.cos() - x * angle.sin()
            envelope = torch.exp(-(along**2 + across**2 / 4) / (2 * (0.8 * scale) ** 2))
            envelope /= envelope.sum()
            wave = torch.exp(0.75j * math.pi * along / scale)
            waves.append(envelope * (wave - (envelope * wave).sum()))
    stacked = torch.stack(waves)[:, None]
    return torch.cat([stacked.real, stacked.imag])


ACTIVATION_LAYERS = {"relu": nn.ReLU, "tanh": nn.Tanh, "sigmoid": nn.Sigmoid, "gelu": nn.GELU}
_CNN_HIDDEN = 128
# Larger feature maps are averaged down to this side, so that the dense layers stay small.
_MAX_MAP = 7


def build_network(
    name: str, config: NetworkConfig, shape: tuple[int, ...], outputs: int
) -> nn.Sequential:
    """A fresh network for inputs of `shape`: (features,) or (channels, height, width)."""
    layers: list[nn.Module] = []
    if name in DENSE:
        size, hidden = shape[0], [config.width] * config.depth
    else:
        channels, *sides = shape
        if config.wavelets:
            layers.append(Wavelets())
            channels, sides = channels * _WAVELETS_PER_CHANNEL, list(map(_wavelet_side, sides))
        convolutions, size = (_cnn if name == "cnn" else _lenet)(config, channels, sides)
        layers += [*convolutions, nn.Flatten()]
        hidden = [_CNN_HIDDEN] if name == "cnn" and config.depth else []
    for units in hidden:
        layers += [nn.Linear(size, units), ACTIVATION_LAYERS[config.activation]()]
        size = units
    network = nn.Sequential(*layers, nn.Linear(size, outputs))
    for weight in network.parameters() if config.init_range else ():
        nn.init.uniform_(weight, -config.init_range, config.init_range)
    return network


def _cnn(config: NetworkConfig, channels: int, sides: list[int]) -> tuple[list[nn.Module], int]:
    """The convolutions, and the number of their outputs."""
    layers: list[nn.Module] = []
    for level in range(config.depth):
        wider = config.width * 2 ** min(level, 3)
        layers += [nn.Conv2d(channels, wider, 3, padding=1), ACTIVATION_LAYERS[config.activation]()]
        channels = wider
        if min(sides) > 1:
            layers.append(nn.MaxPool2d(2))
            sides = [side // 2 for side in sides]
    if max(sides) > _MAX_MAP:
        sides = [min(side, _MAX_MAP) for side in sides]
        layers.append(nn.AdaptiveAvgPool2d((sides[0], sides[1])))
    return layers, channels * math.prod(sides)


def _lenet(config: NetworkConfig, channels: int, sides: list[int]) -> tuple[list[nn.Module], int]:
    """As in Deep Leakage from Gradients (Zhu, Liu and Han 2019): strides, and no pooling."""
    layers: list[nn.Module] = []
    for level in range(config.depth):
        stride = 2 if level < 2 else 1
        convolution = nn.Conv2d(channels, config.width, 5, stride=stride, padding=2)
        layers += [convolution, ACTIVATION_LAYERS[config.activation]()]
        channels, sides = config.width, [math.ceil(side / stride) for side in sides]
    return layers, channels * math.prod(sides)
