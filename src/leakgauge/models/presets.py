"""The built-in models: their names, their default settings, and the checks on `--param`.

This module imports no numerical library, so the names are available without the `torch` extra.
"""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields, replace
from typing import Literal, TypeAlias

from leakgauge.errors import InputError, quote, suggestion

ESTIMATORS = ("logistic", "forest", "boosting")
NETWORKS = ("mlp", "cnn", "lenet")
BUILT_IN = (*ESTIMATORS, *NETWORKS)
GRADIENT_MODELS = ("logistic", *NETWORKS)
"""For commands that need gradients, where `logistic` is a network without a hidden layer."""
DENSE = ("mlp", "logistic")
"""The networks without convolutions."""

ACTIVATIONS = ("relu", "tanh", "sigmoid", "gelu")
_LARGEST = {"width": 16_384, "depth": 32, "epochs": 100_000, "batch_size": 10_000_000}


@dataclass(frozen=True, kw_only=True)
class NetworkConfig:
    """The architecture and the training hyperparameters of a network. Model files store it.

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
TRAINING_PARAMS = ("epochs", "batch_size", "learning_rate", "weight_decay")
ARCHITECTURE_PARAMS = [key for key in NETWORK_PARAMS if key not in TRAINING_PARAMS]

Purpose: TypeAlias = Literal["default", "dpsgd", "federated", "gradient_leakage"]

# The row for the user's own network, of which only the training hyperparameters count.
_USER = "user"
_LINEAR = NetworkConfig(width=1, depth=0, epochs=50, batch_size=256, learning_rate=0.01)
_MLP = NetworkConfig(width=256, depth=1, epochs=50, batch_size=256)
_CNN = NetworkConfig(width=16, depth=2, epochs=20, batch_size=64)
_LENET = NetworkConfig(width=12, depth=3, activation="tanh", epochs=20, batch_size=64)
_PRIVATE = replace(_LINEAR, epochs=20, learning_rate=0.005)
_LOCAL = replace(_LINEAR, epochs=1, batch_size=32, learning_rate=0.05)

_PRESETS: Mapping[Purpose, Mapping[str, NetworkConfig]] = {
    "default": {"logistic": _LINEAR, "mlp": _MLP, "cnn": _CNN, "lenet": _LENET},
    # Small, since every weight gets its own noise. The batch size is set from the data's size.
    "dpsgd": {
        "logistic": replace(_PRIVATE, learning_rate=0.05),
        "mlp": replace(_PRIVATE, width=64, depth=1, learning_rate=0.02),
        "cnn": replace(_PRIVATE, width=32, activation="tanh", wavelets=True, learning_rate=0.02),
        "lenet": replace(_PRIVATE, width=12, depth=3, activation="tanh"),
        _USER: _PRIVATE,
    },
    # One client's SGD in one round.
    "federated": {
        "logistic": replace(_LOCAL, learning_rate=0.1),
        "mlp": replace(_LOCAL, width=128, depth=1, learning_rate=0.1),
        "cnn": replace(_LOCAL, width=16, depth=2),
        "lenet": replace(_LOCAL, width=6, depth=2, activation="tanh"),
        _USER: _LOCAL,
    },
    # mlp is TabLeak's network, and lenet that of Deep Leakage from Gradients.
    "gradient_leakage": {
        "logistic": replace(_MLP, depth=0),
        "mlp": replace(_MLP, width=100, depth=2),
        "cnn": _CNN,
        "lenet": replace(_LENET, activation="sigmoid", init_range=0.5),
    },
}


def preset(name: str, purpose: Purpose = "default") -> NetworkConfig:
    """Return a network's default settings. A name that is not built in is the user's own."""
    return _PRESETS[purpose][name if name in GRADIENT_MODELS else _USER]


def configure_network(
    name: str, param: Mapping[str, object], defaults: NetworkConfig | None = None
) -> NetworkConfig:
    """Check `--param` against the network, and apply it to `defaults` or the default preset."""
    known = _applicable_names(name)
    for key, value in param.items():
        if key not in known:
            raise InputError(f"--param: {name} takes no {quote(key)}. {suggestion(key, known)}")
        if key == "activation":
            valid, wanted = value in ACTIVATIONS, f"one of {', '.join(ACTIVATIONS)}"
        elif key == "wavelets":
            valid, wanted = isinstance(value, bool), "true or false"
        elif key in _LARGEST:
            least = 0 if key == "depth" else 1
            valid = type(value) is int and least <= value <= _LARGEST[key]
            wanted = f"a whole number from {least} to {_LARGEST[key]:,}"
        else:
            valid = isinstance(value, int | float) and 0 <= value < math.inf
            wanted = "a number of 0 or more"
        if not valid:
            raise InputError(f"--param {key} must be {wanted}, not {quote(value)}.")
    return replace(defaults or preset(name), **param)  # type: ignore[arg-type]


def describe_network(name: str, config: NetworkConfig) -> str:
    """Write the network as a call, such as `mlp(width=256, depth=1, ...)`."""
    params = ", ".join(f"{key}={value!r}" for key, value in applicable_params(name, config).items())
    return f"{name}({params})"


def applicable_params(name: str, config: NetworkConfig) -> dict[str, object]:
    """Return the settings in `config` that have an effect on the network called `name`."""
    return {key: value for key, value in asdict(config).items() if key in _applicable_names(name)}


def _applicable_names(name: str) -> list[str]:
    """`logistic` and the user's own network have no architecture to set."""
    if name not in NETWORKS:
        return list(TRAINING_PARAMS)
    applies = {"wavelets": name not in DENSE, "init_range": name == "lenet"}
    return [key for key in NETWORK_PARAMS if applies.get(key, True)]
