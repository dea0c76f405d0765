"""The architectures of the built-in networks."""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields, replace

import torch
from torch import Tensor, nn

from leakgauge.errors import InputError, quote, suggestion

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


DENSE = ("mlp", "logistic")
ACTIVATIONS = {"relu": nn.ReLU, "tanh": nn.Tanh, "sigmoid": nn.Sigmoid, "gelu": nn.GELU}
_LARGEST = {"width": 16_384, "depth": 32, "epochs": 100_000, "batch_size": 10_000_000}
TRAINING_PARAMS = ("epochs", "batch_size", "learning_rate", "weight_decay")
_CNN_HIDDEN = 128
# Larger feature maps are averaged down to this side, so that the dense layers stay small.
_MAX_MAP = 7


@dataclass(frozen=True, kw_only=True)
class NetworkConfig:
    """A built-in network and how Adam trains it.

    Attributes:
        width: The units of a hidden layer, or the channels of the first convolution.
        depth: The number of hidden layers, or of convolutions. With 0 the network is linear.
        wavelets: Whether images first pass through fixed filters.
        init_range: lenet's first weights are uniform in ± this. With 0 they are torch's own.
    """

    width: int
    depth: int
    activation: str = "relu"
    wavelets: bool = False
    init_range: float = 0.0
    epochs: int
    batch_size: int
    learning_rate: float = 1e-3
    weight_decay: float = 0.0


NETWORK_PARAMS = [field.name for field in fields(NetworkConfig)]
ARCHITECTURE_PARAMS = [key for key in NETWORK_PARAMS if key not in TRAINING_PARAMS]
DEFAULTS = {
    "mlp": NetworkConfig(width=256, depth=1, epochs=50, batch_size=256),
    "cnn": NetworkConfig(width=16, depth=2, epochs=20, batch_size=64),
    "lenet": NetworkConfig(width=12, depth=3, activation="tanh", epochs=20, batch_size=64),
}


def configure_network(
    name: str, param: Mapping[str, object], defaults: NetworkConfig | None = None
) -> NetworkConfig:
    known = _applicable_names(name)
    for key, value in param.items():
        if key not in known:
            raise InputError(f"--param: {name} takes no {quote(key)}. {suggestion(key, known)}")
        if key == "activation":
            right, wanted = value in list(ACTIVATIONS), f"one of {', '.join(ACTIVATIONS)}"
        elif key == "wavelets":
            right, wanted = isinstance(value, bool), "true or false"
        elif key in _LARGEST:
            least = 0 if key == "depth" else 1
            right = type(value) is int and least <= value <= _LARGEST[key]
            wanted = f"a whole number from {least} to {_LARGEST[key]:,}"
        else:
            right = isinstance(value, int | float) and 0 <= value < math.inf
            wanted = "a number of 0 or more"
        if not right:
            raise InputError(f"--param {key} must be {wanted}, not {quote(value)}.")
    return replace(defaults or DEFAULTS[name], **param)  # type: ignore[arg-type]


def describe_network(name: str, design: NetworkConfig) -> str:
    return f"{name}({', '.join(f'{k}={v!r}' for k, v in applicable_params(name, design).items())})"


def applicable_params(name: str, design: NetworkConfig) -> dict[str, object]:
    return {key: value for key, value in asdict(design).items() if key in _applicable_names(name)}


def _applicable_names(name: str) -> list[str]:
    """Those that apply. A network that is not built in, or has no layers, has only training's."""
    if name not in DEFAULTS:
        return list(TRAINING_PARAMS)
    applies = {"wavelets": name not in DENSE, "init_range": name == "lenet"}
    return [key for key in NETWORK_PARAMS if applies.get(key, True)]


def build_network(
    name: str, design: NetworkConfig, shape: tuple[int, ...], outputs: int
) -> nn.Sequential:
    """A fresh network for inputs of `shape`: (features,) or (channels, height, width)."""
    layers: list[nn.Module] = []
    if name in DENSE:
        size, hidden = shape[0], [design.width] * design.depth
    else:
        channels, *sides = shape
        if design.wavelets:
            layers.append(Wavelets())
            channels, sides = channels * _WAVELETS_PER_CHANNEL, list(map(_wavelet_side, sides))
        convolutions, size = (_cnn if name == "cnn" else _lenet)(design, channels, sides)
        layers += [*convolutions, nn.Flatten()]
        hidden = [_CNN_HIDDEN] if name == "cnn" and design.depth else []
    for units in hidden:
        layers += [nn.Linear(size, units), ACTIVATIONS[design.activation]()]
        size = units
    network = nn.Sequential(*layers, nn.Linear(size, outputs))
    for weight in network.parameters() if design.init_range else ():
        nn.init.uniform_(weight, -design.init_range, design.init_range)
    return network


def _cnn(design: NetworkConfig, channels: int, sides: list[int]) -> tuple[list[nn.Module], int]:
    """The convolutions, and the number of their outputs."""
    layers: list[nn.Module] = []
    for level in range(design.depth):
        wider = design.width * 2 ** min(level, 3)
        layers += [nn.Conv2d(channels, wider, 3, padding=1), ACTIVATIONS[design.activation]()]
        channels = wider
        if min(sides) > 1:
            layers.append(nn.MaxPool2d(2))
            sides = [side // 2 for side in sides]
    if max(sides) > _MAX_MAP:
        sides = [min(side, _MAX_MAP) for side in sides]
        layers.append(nn.AdaptiveAvgPool2d((sides[0], sides[1])))
    return layers, channels * math.prod(sides)


def _lenet(design: NetworkConfig, channels: int, sides: list[int]) -> tuple[list[nn.Module], int]:
    """As in Deep Leakage from Gradients (Zhu, Liu and Han 2019): strides, and no pooling."""
    layers: list[nn.Module] = []
    for level in range(design.depth):
        stride = 2 if level < 2 else 1
        convolution = nn.Conv2d(channels, design.width, 5, stride=stride, padding=2)
        layers += [convolution, ACTIVATIONS[design.activation]()]
        channels, sides = design.width, [math.ceil(side / stride) for side in sides]
    return layers, channels * math.prod(sides)
