"""The norm of each record's own gradient: over all weights, or a large network's last layers."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeAlias, cast

import torch
from torch import Tensor, nn
from torch.func import functional_call, grad, vmap

Quantity: TypeAlias = Callable[[Tensor, Tensor], Tensor]
"""One number a record, from the network's output and the records' classes."""
Forward: TypeAlias = Callable[[slice], Tensor]
"""Runs a network on some records of a batch, and returns one number for each."""

MAX_WEIGHTS = 1_000_000
"""A network with more is large, and its last layers are those that fit in this many."""
# How many gradient values are held at once.
_BUDGET = 8_000_000


def gradient_norms(network: nn.Module, quantity: Quantity, x: Tensor, y: Tensor) -> Tensor:
    """Return the norm of the gradient of `quantity` for each record.

    It is over all weights for a plain stack of layers, which takes one backward pass, and for any
    network of at most `MAX_WEIGHTS`. For the rest it is that of `last_layer_norms`.
    """
    with torch.enable_grad():
        if type(network) is nn.Sequential and _is_plain_stack(network):
            return _by_layer(network, quantity, x, y)
        if sum(weight.numel() for weight in network.parameters()) > MAX_WEIGHTS:
            return last_layer_norms(network, lambda at: quantity(network(x[at]), y[at]), len(x))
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
    weights = [weight for weight in network.parameters() if weight.requires_grad]
    return _by_record(weights, lambda at: quantity(network(x[at]), y[at]), len(x))


def _by_record(weights: Sequence[Tensor], forward: Forward, count: int) -> Tensor:
    norms = []
    for at in range(count):
        value = forward(slice(at, at + 1))[0]
        parts = torch.autograd.grad(value, weights, allow_unused=True, materialize_grads=True)
        norms.append(torch.stack([part.square().sum() for part in parts]).sum().sqrt())
    return torch.stack(norms)


def last_layer_norms(network: nn.Module, forward: Forward, count: int) -> Tensor:
    """Return each of `count` records' gradient norm over the weights of `last_layers`.

    Nothing is propagated back past those layers, so the cost is about that of predicting. The
    closed form is checked against autograd on one record. Where it does not hold, as for shared
    weights or a batch that is not the first axis, the records are taken one by one.
    """
    layers = last_layers(network, forward)
    weights = list(dict.fromkeys(w for layer in layers for w in layer.parameters(recurse=False)))
    with torch.enable_grad(), _only_trainable(network, weights):
        norms = _dense_norms(layers, forward, count)
        if norms is not None and torch.allclose(norms[:1], _by_record(weights, forward, 1), 1e-3):
            return norms
        return _by_record(weights, forward, count)


def last_layers(network: nn.Module, forward: Forward) -> list[nn.Module]:
    """Return the last layer with weights to run, and the dense layers before it, latest first.

    Dense layers are added until the next would bring the weights past `MAX_WEIGHTS`.
    """
    with torch.no_grad(), _calls([m for m in network.modules() if _size(m)]) as calls:
        forward(slice(0, 1))
    last, *earlier = [layer for layer, *_ in reversed(calls)] or [network]
    layers = [last]
    for layer in earlier:
        if isinstance(layer, nn.Linear) and layer not in layers:
            if sum(map(_size, [*layers, layer])) > MAX_WEIGHTS:
                break
            layers.append(layer)
    # Weights that are only ever used from outside their module show in no call.
    return layers if calls else [module for module in network.modules() if _size(module)]


def _size(layer: nn.Module) -> int:
    return sum(w.numel() for w in layer.parameters(recurse=False) if w.is_floating_point())


def _dense_norms(layers: Sequence[nn.Module], forward: Forward, count: int) -> Tensor | None:
    """Return the norms from one backward pass, or None unless each layer is dense and runs once.

    For inputs a and output gradients g, a row for each position, the weights' gradient is gᵀa.
    Its squared norm is also the sum of (aaᵀ)(ggᵀ), entry by entry, which is less work for few rows.
    """
    if not all(isinstance(layer, nn.Linear) for layer in layers):
        return None
    with _calls(layers) as calls:
        values = forward(slice(0, count))
    shapes = [None if a is None or a.ndim < 2 else len(a) for _, a, _ in calls]
    if shapes != [count] * len(layers):
        return None
    outputs = [output for *_, output in calls]
    backward = torch.autograd.grad(values.sum(), outputs, allow_unused=True, materialize_grads=True)
    total = torch.zeros_like(values)
    for (layer, a, _), g in zip(calls, backward, strict=True):
        a, g = a.reshape(count, -1, a.shape[-1]), g.reshape(count, -1, g.shape[-1])
        if a.shape[1] ** 2 < a.shape[2] * g.shape[2]:
            total += ((a @ a.mT) * (g @ g.mT)).sum(dim=(1, 2)).clamp_min(0)
        else:
            total += (g.mT @ a).square().sum(dim=(1, 2))
        if layer.bias is not None:
            total += g.sum(dim=1).square().sum(dim=1)
    return total.sqrt()


@contextmanager
def _calls(layers: Sequence[nn.Module]) -> Iterator[list[tuple[nn.Module, Any, Any]]]:
    """Record each call of `layers` as it ends and, for a dense layer, its input and output."""
    calls: list[tuple[nn.Module, Any, Any]] = []

    def record(layer: nn.Module, inputs: tuple[Any, ...], output: Any) -> Any:
        if not (torch.is_grad_enabled() and inputs):
            calls.append((layer, None, None))
            return None
        calls.append((layer, inputs[0].detach(), output))
        # What follows may work in place.
        return output.clone()

    hooks = [layer.register_forward_hook(record) for layer in layers]
    try:
        yield calls
    finally:
        for hook in hooks:
            hook.remove()


@contextmanager
def _only_trainable(network: nn.Module, weights: Sequence[Tensor]) -> Iterator[None]:
    before, chosen = {weight: weight.requires_grad for weight in network.parameters()}, set(weights)
    for weight in before:
        weight.requires_grad_(weight in chosen)
    try:
        yield
    finally:
        for weight, required in before.items():
            weight.requires_grad_(required)
