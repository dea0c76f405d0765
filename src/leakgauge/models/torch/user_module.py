"""Load the user's own PyTorch module and weights, and train copies with the user's function."""

import copy
import importlib.util
import os
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_model
from torch import nn

from leakgauge.data.records import Records
from leakgauge.errors import InputError, first_line, listing, quote, suggestion
from leakgauge.models.torch.model import (
    TorchModel,
    as_matrix,
    output_columns,
    to_network_input,
    to_tensor,
)
from leakgauge.models.torch.runtime import seed_torch

_MODULE = "leakgauge_user_code"


def import_file(path: Path) -> dict[str, Any]:
    """The names that a Python file defines. It runs as an import would, next to its neighbours."""
    spec = importlib.util.spec_from_file_location(_MODULE, path)
    if not path.is_file() or spec is None or spec.loader is None:
        raise InputError(f"{path} is not a Python file. Check the path.")
    if (folder := str(path.resolve().parent)) not in sys.path:
        sys.path.append(folder)
    # Listed only while it runs: what cannot be imported by name is sent to workers as code.
    module = sys.modules[_MODULE] = importlib.util.module_from_spec(spec)
    try:
        exec(compile(path.read_bytes(), path, "exec"), vars(module))
    except (Exception, SystemExit) as error:
        raise InputError(
            f"{path.name} fails when imported ({first_line(error)}). Put any script under "
            "if __name__ == '__main__'."
        ) from error
    finally:
        del sys.modules[_MODULE]
    return vars(module)


def pick_callable(names: Mapping[str, Any], name: str, path: Path) -> Any:
    if not callable(names.get(name)):
        own = [key for key, value in names.items() if getattr(value, "__module__", "") == _MODULE]
        raise InputError(f"{path.name} defines no {quote(name)}. {suggestion(name, own)}")
    return names[name]


def load_weights(network: nn.Module, weights: Any, *, trust_pickle: bool) -> None:
    """Fill `network` from a state_dict or a file."""
    path = Path(weights) if isinstance(weights, str | os.PathLike) else None
    name = path.name if path else "weights"
    if path and path.suffix.lower() != ".safetensors" and not trust_pickle:
        raise InputError(
            f"{name} is not a .safetensors file, and torch's own format is a pickle. Save it with "
            "safetensors.torch.save_model or, if you trust the file, pass --trust-pickle."
        )
    try:
        if path is None:
            network.load_state_dict(weights)
        elif path.suffix.lower() == ".safetensors":
            load_model(network, path)
        else:
            network.load_state_dict(torch.load(path, map_location="cpu", weights_only=True))
    except Exception as error:
        detail = " ".join(str(error).split())[:300]
        raise InputError(
            f"{name} cannot be loaded into the network ({detail}). Check that it is the "
            "state_dict of this very network."
        ) from error


@dataclass(frozen=True, kw_only=True)
class UserModule:
    """A network that is ours to change.

    Attributes:
        source: The module that it is a copy of, or what built it.
        fit: The user's training function, if there is one.
    """

    name: str
    network: nn.Module
    source: Any
    fit: Any


def load_user_module(model: Any, fit: Any = None, seed: int = 0) -> UserModule:
    """`model` is a module, something that builds one, or "file.py:name" of that."""
    name = getattr(model, "__name__", type(model).__name__)
    names: Mapping[str, Any] = {}
    path = Path()
    if isinstance(model, str):
        path, name = _split(model, "--model")
        names = import_file(path)
        model = pick_callable(names, name, path)
        fit = fit or next((key for key in ("fit", "train") if callable(names.get(key))), None)
    if isinstance(fit, str):
        if ":" in fit or not names:
            other, fit = _split(fit, "--fit")
            names, path = (names, path) if other == path else (import_file(other), other)
        fit = pick_callable(names, fit, path)

    instance = isinstance(model, nn.Module)
    try:
        with seed_torch(seed):
            network = copy.deepcopy(model) if instance else model()
    except Exception as error:
        raise InputError(
            f"{name} cannot be {'copied' if instance else 'built'} ({first_line(error)}). Give a "
            "class or function that builds the network without arguments."
        ) from error
    if not isinstance(network, nn.Module) or not list(network.parameters()):
        raise InputError(f"{name} must give a torch module with weights, not {quote(network)}.")
    return UserModule(name=name, network=network, source=model, fit=fit)


def _split(reference: str, flag: str) -> tuple[Path, str]:
    file, _, name = reference.rpartition(":")
    if not file.endswith(".py") or not name:
        raise InputError(f"{flag} {quote(reference)} must read file.py:name.")
    return Path(file), name


_PROBE = 256


@dataclass(frozen=True, kw_only=True)
class CustomTrainer:
    """Makes a fresh network with `build()`, and trains it with `train(network, x, y)`."""

    name: str
    build: Callable[[], nn.Module]
    train: Callable[..., Any]
    device: str
    libraries: tuple[str, ...] = ("torch",)

    def describe(self) -> str:
        return f"{self.name}, trained by {getattr(self.train, '__name__', 'a function')}"

    def fit(self, records: Records, seed: int) -> TorchModel:
        with seed_torch(seed):
            network = self.build().to(self.device)
            x = to_network_input(to_tensor(records.x), network)
            with torch.no_grad():
                # Lazy layers take their shape from a first call.
                network.eval()(x[:2])
            columns = wrap_module(network, records).columns
            if columns is None:
                y = to_network_input(torch.tensor(records.y), network)
            else:
                y = torch.tensor(columns[records.y], device=x.device)
            before = [weight.detach().clone() for weight in network.parameters()]
            returned = self.train(network.train(), x, y)
        if isinstance(returned, nn.Module) and returned is not network:
            network = returned
        elif all(map(torch.equal, before, network.to(self.device).parameters())):
            raise InputError(
                "The training function left the network's weights as they were. It must train "
                "the network that it is given, with an optimiser made from that one's parameters."
            )
        return wrap_module(network.to(self.device), records)


def wrap_module(network: nn.Module, records: Records) -> TorchModel:
    """A copy of `network` that gives logits, found by trying it on a few of `records`."""
    network = copy.deepcopy(network).eval()
    for weight in _weights(network).values():
        weight.requires_grad_(True)
    probe = np.unique(np.linspace(0, len(records) - 1, _PROBE).astype(int))
    x = to_network_input(to_tensor(records.take(probe).x), network)
    calls: list[tuple[nn.Module, torch.Tensor]] = []
    hooks = [
        module.register_forward_hook(lambda module, _, output: calls.append((module, output)))
        for module in network.modules()
        if isinstance(module, nn.Softmax | nn.Sigmoid) and records.classes is not None
    ]
    with torch.no_grad():
        output = as_matrix(network(x), len(x))
    for hook in hooks:
        hook.remove()

    probabilities = False
    last = calls[-1] if calls else None
    if last and torch.equal(last[1].flatten(), output.flatten()) and _once(last[0], calls):
        # In float32 they would round every confident answer to the same 1.
        last[0].register_forward_hook(lambda _, inputs, __: inputs[0])
    elif records.classes is not None and output.min() >= 0 and output.max() <= 1:
        sums = output.sum(dim=1)
        probabilities = output.shape[1] == 1 or bool(((sums - 1).abs() < 1e-3).all())
    columns = output_columns(records, output.shape[1])
    return TorchModel(
        network=network, encode=to_tensor, columns=columns, probabilities=probabilities
    )


def _once(module: nn.Module, calls: list[tuple[nn.Module, torch.Tensor]]) -> bool:
    return sum(called is module for called, _ in calls) == 1


@dataclass(frozen=True)
class Reinitialiser:
    """Builds networks shaped like a trained one. Its frozen weights stay."""

    template: nn.Module

    @classmethod
    def like(cls, trained: nn.Module) -> "Reinitialiser":
        with seed_torch(0):
            return cls(_reset(copy.deepcopy(trained).cpu()))

    def __call__(self) -> nn.Module:
        return _reset(copy.deepcopy(self.template))


def _weights(network: nn.Module) -> dict[str, nn.Parameter]:
    return {name: w for name, w in network.named_parameters() if w.is_floating_point()}


def frozen_weights(network: nn.Module) -> list[str]:
    """The weights that are not to be trained. All of them frozen only marks a finished network."""
    names = [name for name, weight in _weights(network).items() if not weight.requires_grad]
    return names if len(names) < len(_weights(network)) else []


@torch.no_grad()
def _reset(network: nn.Module) -> nn.Module:
    weights, kept = _weights(network), frozen_weights(network)
    values = {name: weights[name].clone() for name in kept}
    for name, weight in weights.items():
        weight.grad = None
        weight.requires_grad_(name not in kept).fill_(torch.nan)
    # Children first, as in construction: a parent may then set its children's weights.
    for module in reversed(list(network.modules())):
        own = list(module.parameters(recurse=False))
        reset = getattr(module, "reset_parameters", getattr(module, "_reset_parameters", None))
        if reset and (not own or any(weight.requires_grad for weight in own)):
            reset()
    for name, value in values.items():
        weights[name].copy_(value)
    if stuck := [name for name, weight in weights.items() if weight.isnan().any()]:
        raise InputError(
            f"The network's {listing(stuck)} cannot be drawn afresh, so references would inherit "
            "what it learned. Pass its class as the model, and its state_dict as weights."
        )
    for module in network.modules():
        for name, held in vars(module).items():
            if isinstance(held, torch.optim.Optimizer):
                vars(module)[name] = _fresh_optimiser(held, network)
    return network


def _fresh_optimiser(held: torch.optim.Optimizer, network: nn.Module) -> torch.optim.Optimizer:
    """The optimiser without its memory, and bound to this network even if it was another's."""
    own = set(network.parameters())
    if not all(weight in own for group in held.param_groups for weight in group["params"]):
        held.param_groups[:] = [{**held.param_groups[0], "params": list(network.parameters())}]
    held.state.clear()
    for group in held.param_groups:
        group["lr"] = group.get("initial_lr", group["lr"])
    return held


@contextmanager
def preserve_weights(network: nn.Module) -> Iterator[None]:
    """Put the user's weights back, should their function step an optimiser that it kept."""
    before = copy.deepcopy(network.state_dict())
    try:
        yield
    finally:
        if not all(torch.equal(before[k], v) for k, v in network.state_dict().items()):
            network.load_state_dict(before)
