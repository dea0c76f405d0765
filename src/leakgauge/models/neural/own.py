"""The user's own network and training function."""

import copy
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import nn

from leakgauge.core.errors import InputError, listing
from leakgauge.core.records import Records
from leakgauge.models.neural.adapter import NeuralModel, as_matrix, output_columns, placed
from leakgauge.models.neural.encoding import as_given
from leakgauge.models.neural.runtime import seeded

_PROBE = 256


@dataclass(frozen=True, kw_only=True)
class OwnRecipe:
    """Makes a fresh network with `build()`, and trains it with `train(network, x, y)`."""

    name: str
    build: Callable[[], nn.Module]
    train: Callable[..., Any]
    device: str
    libraries: tuple[str, ...] = ("torch",)

    def describe(self) -> str:
        return f"{self.name}, trained by {getattr(self.train, '__name__', 'a function')}"

    def fit(self, records: Records, seed: int) -> NeuralModel:
        with seeded(seed):
            network = self.build().to(self.device)
            x = placed(as_given(records.x), network)
            with torch.no_grad():
                # Lazy layers take their shape from a first call.
                network.eval()(x[:2])
            columns = wrap(network, records).columns
            if columns is None:
                y = placed(torch.tensor(records.y), network)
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
        return wrap(network.to(self.device), records)


def wrap(network: nn.Module, records: Records) -> NeuralModel:
    """A copy of `network` that gives logits, found by trying it on a few of `records`."""
    network = copy.deepcopy(network).eval()
    for weight in _weights(network).values():
        weight.requires_grad_(True)
    probe = np.unique(np.linspace(0, len(records) - 1, _PROBE).astype(int))
    x = placed(as_given(records.take(probe).x), network)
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
    return NeuralModel(
        network=network, encode=as_given, columns=columns, probabilities=probabilities
    )


def _once(module: nn.Module, calls: list[tuple[nn.Module, torch.Tensor]]) -> bool:
    return sum(called is module for called, _ in calls) == 1


@dataclass(frozen=True)
class Blank:
    """Builds networks shaped like a trained one. Its frozen weights stay."""

    template: nn.Module

    @classmethod
    def like(cls, trained: nn.Module) -> "Blank":
        with seeded(0):
            return cls(_reset(copy.deepcopy(trained).cpu()))

    def __call__(self) -> nn.Module:
        return _reset(copy.deepcopy(self.template))


def _weights(network: nn.Module) -> dict[str, nn.Parameter]:
    return {name: w for name, w in network.named_parameters() if w.is_floating_point()}


def frozen(network: nn.Module) -> list[str]:
    """The weights that are not to be trained. All of them frozen only marks a finished network."""
    names = [name for name, weight in _weights(network).items() if not weight.requires_grad]
    return names if len(names) < len(_weights(network)) else []


@torch.no_grad()
def _reset(network: nn.Module) -> nn.Module:
    weights, kept = _weights(network), frozen(network)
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
def preserved(network: nn.Module) -> Iterator[None]:
    """Put the user's weights back, should their function step an optimiser that it kept."""
    before = copy.deepcopy(network.state_dict())
    try:
        yield
    finally:
        if not all(torch.equal(before[k], v) for k, v in network.state_dict().items()):
            network.load_state_dict(before)
