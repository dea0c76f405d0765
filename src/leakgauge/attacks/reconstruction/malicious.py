"""Attacks by a malicious server, which alters the weights that it sends."""

import copy
from itertools import pairwise

import torch
from torch import Tensor, nn

from leakgauge.attacks.reconstruction.view import (
    AttackNotApplicable,
    ObservedUpdate,
    probe_records,
    same_values,
    trace_dense_layers,
)
from leakgauge.messages import Message

_EMPTY = 1e-5


@torch.no_grad()
def trap_network(view: ObservedUpdate, seed: int) -> nn.Module:
    """Return a network whose weights sort records into bins (Fowl et al. 2022, Robbing the Fed).

    Every unit of the first dense layer measures the same thing, and each turns on at a higher
    value. The gradients of two neighbours then differ by just the records between them, so a record
    that is alone in its bin comes out exactly, from a sum over any number of clients. It needs no
    search, and does not use the gradient in `view`.
    """
    own = dict(view.model.network.named_modules())
    network = copy.deepcopy(view.model.network)
    first, second = (
        network.get_submodule(next(name for name, each in own.items() if each is layer))
        for layer in _layers(view)
    )
    assert isinstance(first, nn.Linear)
    assert isinstance(second, nn.Linear)
    public, units = view.public.flatten(1), first.out_features
    direction = torch.randn(public.shape[1], generator=torch.Generator().manual_seed(seed))
    measured = public @ direction.to(public)
    spread = measured.std().clamp_min(1e-12)
    edges = (measured / spread).quantile(torch.arange(units).to(public) / units)
    edges[0] -= 10
    first.weight.copy_(direction.to(public) / spread)
    first.bias.copy_(-edges)
    # All units count alike, so that a record's error is the same at each that it turns on.
    second.weight.copy_(second.weight[:, :1].clone() / units)
    return network


def recover_from_trap(view: ObservedUpdate) -> Tensor:
    """Read the records out of an update that was computed on `trap_network`'s weights."""
    first = _layers(view)[0]
    assert isinstance(first, nn.Linear)
    weight, bias = (view.part(view.gradient, each) for each in (first.weight, first.bias))
    assert weight is not None
    assert bias is not None
    sums, errors = (-g.diff(dim=0, append=torch.zeros_like(g[:1])) for g in (weight, bias))
    filled = int((errors.abs() > _EMPTY * errors.abs().max()).sum())
    if not filled:
        raise AttackNotApplicable(Message("reconstruct.why_not.zero_bias"))
    # A bin that holds several records gives a blend, which stands for each of them.
    bins = errors.abs().argsort(descending=True)[torch.arange(view.records) % filled]
    return (sums[bins] / errors[bins, None]).view(-1, *view.public.shape[1:])


def _layers(view: ObservedUpdate) -> tuple[nn.Module, nn.Module]:
    for first, second in pairwise(trace_dense_layers(view)):
        weights = (first.layer.weight, first.layer.bias, second.layer.weight)
        if (
            same_values(first.input, probe_records(view.public))
            and same_values(first.output.relu(), second.input)
            and all(weight is not None and weight.requires_grad for weight in weights)
        ):
            return first.layer, second.layer
    raise AttackNotApplicable(Message("reconstruct.why_not.needs_dense_relu"))


_BIASES = (0.0, -1e4)
"""With zero weights, the first stops tanh and the second a sigmoid. Either stops ReLU."""


def dead_network(view: ObservedUpdate) -> tuple[nn.Module, Tensor]:
    """Return a network that silences a client, and a mask of the values that it still changes.

    The victim gets the true model and everyone else this one, whose gradient is zero but for the
    last bias. The cohort's sum is then the victim's update, however securely it was added up
    (Pasquini, Francati and Ateniese 2022).
    """
    network, loud = min((_dead(view, bias) for bias in _BIASES), key=lambda dead: dead[1].sum())
    if loud.float().mean() > 0.5:
        raise AttackNotApplicable(Message("reconstruct.why_not.needs_hidden_layer"))
    return network, loud


def _dead(view: ObservedUpdate, bias: float) -> tuple[nn.Module, Tensor]:
    network = copy.deepcopy(view.model.network)
    weights = {name: w for name, w in network.named_parameters() if w.requires_grad}
    for name, weight in weights.items():
        nn.init.constant_(weight, bias if name.endswith("bias") else 0.0)
    # The last bias still learns. It starts from 0, where a regression's error is of normal size.
    nn.init.zeros_(list(weights.values())[-1])
    x = probe_records(view.public)
    y = x.new_ones(len(x), dtype=x.dtype if view.model.columns is None else torch.int64)
    with torch.enable_grad():
        loss = view.model.losses(network(x), y).sum()
        slopes = torch.autograd.grad(loss, list(weights.values()), materialize_grads=True)
    return network, torch.cat([slope.any().expand(slope.numel()) for slope in slopes])
