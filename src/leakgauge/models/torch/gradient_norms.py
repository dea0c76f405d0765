"""The norm of each record's own gradient."""

from collections.abc import Callable
from typing import Any, TypeAlias, cast

import torch
from torch import Tensor, nn
from torch.func import functional_call, grad, vmap

Quantity: TypeAlias = Callable[[Tensor, Tensor], Tensor]
"""One number a record, from the network's output and the records' classes."""

# How many gradient values are held at once.
_BUDGET = 8_000_000


def gradient_norms(network: nn.Module, quantity: Quantity, x: Tensor, y: Tensor) -> Tensor:
    """The norm over all weights of the gradient of `quantity`, for each record."""
    with torch.enable_grad():
        if type(network) is nn.Sequential and _is_plain_stack(network):
            return _by_layer(network, quantity, x, y)
        try:
            return _vectorised(network, quantity, x, y)
        except RuntimeError:
            # vmap cannot follow recurrent layers or control flow that depends on the data.
            return one_by_one(network, quantity, x, y)


def _is_plain_stack(network: nn.Sequential) -> bool:
    """Whether each weight is in a dense layer or a plain convolution that runs exactly once."""
    weights = [weight for layer in network for weight in layer.parameters()]
    return len(set(weights)) == len(weights) and all(
        type(layer) is nn.Linear
        or (
            type(layer) is nn.Conv2d
            and layer.groups == 1
            and layer.padding_mode == "zeros"
            and not isinstance(layer.padding, str)
        )
        or not (list(layer.parameters()) or getattr(layer, "inplace", False))
        for layer in network
    )


def _by_layer(network: nn.Sequential, quantity: Quantity, x: Tensor, y: Tensor) -> Tensor:
    """One backward pass: a layer's gradient is its input times the gradient at its output."""
    layers, inputs, outputs = [], [], []
    for layer in network:
        before, x = x, layer(x)
        if isinstance(layer, nn.Linear | nn.Conv2d):
            layers.append(layer)
            inputs.append(before.detach())
            outputs.append(x)
    total = torch.zeros(len(x), device=x.device)
    backward = torch.autograd.grad(quantity(x, y).sum(), outputs)
    for layer, a, g in zip(layers, inputs, backward, strict=True):
        if isinstance(layer, nn.Conv2d):
            a = nn.functional.unfold(
                a, layer.kernel_size, layer.dilation, cast(Any, layer.padding), layer.stride
            )
            a, g = a.transpose(1, 2), g.flatten(2).transpose(1, 2)
        a, g = a.reshape(len(a), -1, a.shape[-1]), g.reshape(len(g), -1, g.shape[-1])
        if a.shape[1] == 1:
            total += a.square().sum(dim=(1, 2)) * g.square().sum(dim=(1, 2))
        else:
            total += (g.transpose(1, 2) @ a).square().sum(dim=(1, 2))
        if layer.bias is not None:
            total += g.sum(dim=1).square().sum(dim=1)
    return total.sqrt()


def _vectorised(network: nn.Module, quantity: Quantity, x: Tensor, y: Tensor) -> Tensor:
    weights = {
        name: weight.detach() for name, weight in network.named_parameters() if weight.requires_grad
    }

    def value(own: dict[str, Tensor], record: Tensor, label: Tensor) -> Tensor:
        return quantity(functional_call(network, own, record[None]), label[None])[0]

    def norm(record: Tensor, label: Tensor) -> Tensor:
        parts = grad(value)(weights, record, label).values()
        return torch.stack([part.square().sum() for part in parts]).sum().sqrt()

    chunk = max(_BUDGET // sum(weight.numel() for weight in weights.values()), 1)
    result: Tensor = vmap(norm, chunk_size=chunk)(x, y)
    return result


def one_by_one(network: nn.Module, quantity: Quantity, x: Tensor, y: Tensor) -> Tensor:
    weights, norms = [weight for weight in network.parameters() if weight.requires_grad], []
    for record, label in zip(x.split(1), y.split(1), strict=True):
        parts = torch.autograd.grad(quantity(network(record), label)[0], weights, allow_unused=True)
        norms.append(torch.stack([p.square().sum() for p in parts if p is not None]).sum().sqrt())
    return torch.stack(norms)
