"""The built-in networks and their settings."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace

from torch import nn

from leakgauge.core.errors import InputError, quote, suggestion

ACTIVATIONS = {"relu": nn.ReLU, "tanh": nn.Tanh, "sigmoid": nn.Sigmoid, "gelu": nn.GELU}
_LARGEST = {"width": 16_384, "depth": 32, "epochs": 100_000, "batch_size": 10_000_000}
_CNN_HIDDEN = 128
# Larger feature maps are averaged down to this side, so that the dense layers stay small.
_MAX_MAP = 7


@dataclass(frozen=True, kw_only=True)
class Design:
    """A built-in network and how Adam trains it.

    Attributes:
        width: The units of a hidden layer, or the channels of the first convolution.
        depth: The number of hidden layers, or of convolutions.
    """

    width: int
    depth: int
    activation: str = "relu"
    epochs: int
    batch_size: int
    learning_rate: float = 1e-3
    weight_decay: float = 0.0


DEFAULTS = {
    "mlp": Design(width=256, depth=1, epochs=50, batch_size=256),
    "cnn": Design(width=16, depth=2, epochs=20, batch_size=64),
    "lenet": Design(width=6, depth=2, activation="tanh", epochs=20, batch_size=64),
}


def design(name: str, param: Mapping[str, object]) -> Design:
    known = [field.name for field in fields(Design)]
    for key, value in param.items():
        if key not in known:
            raise InputError(f"--param: {name} takes no {quote(key)}. {suggestion(key, known)}")
        if key == "activation":
            right, wanted = value in list(ACTIVATIONS), f"one of {', '.join(ACTIVATIONS)}"
        elif key in _LARGEST:
            right = type(value) is int and 1 <= value <= _LARGEST[key]
            wanted = f"a whole number from 1 to {_LARGEST[key]:,}"
        else:
            right = isinstance(value, int | float) and 0 <= value < math.inf
            wanted = "a number of 0 or more"
        if not right:
            raise InputError(f"--param {key} must be {wanted}, not {quote(value)}.")
    return replace(DEFAULTS[name], **param)  # type: ignore[arg-type]


def build(name: str, design: Design, shape: tuple[int, ...], outputs: int) -> nn.Sequential:
    """A fresh network for inputs of `shape`: (features,) or (channels, height, width)."""
    activation = ACTIVATIONS[design.activation]
    layers: list[nn.Module] = []
    if name == "mlp":
        size, hidden = shape[0], [design.width] * design.depth
    else:
        channels, *sides = shape
        kernel, growth = (3, 2.0) if name == "cnn" else (5, 16 / 6)
        for level in range(design.depth):
            wider = round(design.width * growth ** min(level, 3))
            layers += [nn.Conv2d(channels, wider, kernel, padding=kernel // 2), activation()]
            channels = wider
            if min(sides) > 1:
                layers.append(nn.MaxPool2d(2) if name == "cnn" else nn.AvgPool2d(2))
                sides = [side // 2 for side in sides]
        if max(sides) > _MAX_MAP:
            sides = [min(side, _MAX_MAP) for side in sides]
            layers.append(nn.AdaptiveAvgPool2d((sides[0], sides[1])))
        layers.append(nn.Flatten())
        size, hidden = channels * math.prod(sides), [_CNN_HIDDEN] if name == "cnn" else [120, 84]
    for units in hidden:
        layers += [nn.Linear(size, units), activation()]
        size = units
    return nn.Sequential(*layers, nn.Linear(size, outputs))
