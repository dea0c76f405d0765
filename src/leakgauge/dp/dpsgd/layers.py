"""Prepare a network for DP-SGD: replace BatchNorm, and refuse layers that store the data."""

import copy
import math
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial

import numpy as np
import torch
from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.nn.modules.instancenorm import _InstanceNorm

from leakgauge.errors import InputError, listing, quote

_Numeric = torch.Tensor | np.ndarray | np.generic | int | float | complex
_CONTAINERS = (list, tuple, dict, set, deque)
# Torch's own attributes, a recurrent layer's list of its parameters, and Opacus's list of hooks.
_BOOKKEEPING = frozenset([*vars(nn.Module()), "_flat_weights", "autograd_grad_sample_hooks"])


def replace_batch_norm(network: nn.Module) -> list[str]:
    """Put GroupNorm in place of each BatchNorm that is not frozen, and return their names.

    Opacus's own fixer overlooks a BatchNorm without weights, and gives a narrow dense layer one
    group for each unit, which makes its output constant.
    """
    replaced = []
    for path, old in list(network.named_modules(remove_duplicate=False)):
        if isinstance(old, _InstanceNorm) and old.track_running_stats:
            old.track_running_stats = False
            old.running_mean = old.running_var = old.num_batches_tracked = None
        if isinstance(old, _BatchNorm) and not _is_frozen(old):
            groups = 1 if isinstance(old, nn.BatchNorm1d) else math.gcd(8, old.num_features)
            new = nn.GroupNorm(groups, old.num_features, old.eps, affine=old.affine)
            if old.affine:
                new.weight, new.bias = old.weight, old.bias
            network.set_submodule(path, new)
            replaced.append(path)
    return replaced


def _is_frozen(layer: _BatchNorm) -> bool:
    return layer.affine and layer.track_running_stats and not layer.weight.requires_grad


def set_for_training(network: nn.Module) -> None:
    """Put a network in training mode, with BatchNorm frozen and no layer working in place."""
    for module in network.train().modules():
        if isinstance(module, _BatchNorm):
            # A frozen one keeps the statistics that it came with.
            module.eval()
        if getattr(module, "inplace", False):
            # Opacus's hooks cannot follow a layer that overwrites its input.
            vars(module)["inplace"] = False


def check_group_norms(network: nn.Module, replaced: Sequence[str], x: torch.Tensor) -> None:
    """Refuse a GroupNorm from `replace_batch_norm` that would erase the signal in inputs like `x`.

    It removes each record's own mean and spread, where BatchNorm removed the batch's. After a layer
    with weights the network can learn around that. On the inputs, or on two values, it cannot.
    """
    network = copy.deepcopy(network).eval().requires_grad_(False)
    stand_ins = {path: network.get_submodule(path) for path in replaced}
    for module in network.modules():
        for weight in () if module in stand_ins.values() else module.parameters(recurse=False):
            weight.requires_grad_(weight.is_floating_point())

    def check(path: str, norm: nn.GroupNorm, inputs: tuple[torch.Tensor, ...]) -> None:
        if not inputs[0].requires_grad or inputs[0][0].numel() <= 2 * norm.num_groups:
            where = "so few values" if inputs[0].requires_grad else "the inputs"
            raise InputError(
                f"The BatchNorm at {quote(path)} mixes records, and on {where} a GroupNorm in its "
                "place would erase what they say. Remove it and scale the data by public figures, "
                "or freeze it with public statistics."
            )

    for path, norm in stand_ins.items():
        norm.register_forward_pre_hook(partial(check, path))
    with torch.enable_grad():
        network(torch.zeros_like(x))


def refuse_max_norm(network: nn.Module) -> None:
    """Refuse an embedding with `max_norm`, which rewrites the rows that the data looks up."""
    for path, module in network.named_modules():
        if isinstance(module, nn.Embedding | nn.EmbeddingBag) and module.max_norm is not None:
            raise InputError(
                f"The embedding {quote(path)} has a max_norm, which rescales without noise just "
                "the rows that the data looks up. Remove max_norm."
            )


class WriteGuard:
    """Refuses a network that writes to its own state as it runs. No noise covers that.

    That is its weights, its buffers, all else in its `state_dict`, and each module's attributes
    that are tensors, arrays or numbers, or lists, tuples, dicts or sets of them.
    """

    def __init__(self, network: nn.Module) -> None:
        refuse_max_norm(network)
        self._network = network
        self._before = {name: value.detach().clone() for name, value in self._state().items()}

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Raise if the block changes the network. Optimiser steps before it are allowed."""
        for name, weight in self._network.named_parameters():
            if weight.requires_grad and name in self._before:
                self._before[name].copy_(weight.detach())
        before = self._before | self._other_state()
        yield
        now = self._state() | self._other_state()
        if changed := [n for n in now | before if not _same(now.get(n), before.get(n))]:
            raise InputError(
                f"The network changes its own {listing(changed)} as it runs, which would store "
                "figures from the data without noise. Remove or replace that layer."
            )

    def _state(self) -> dict[str, torch.Tensor]:
        return dict(self._network.named_parameters()) | dict(self._network.named_buffers())

    def _other_state(self) -> dict[str, torch.Tensor | bytes]:
        """Copies of the state outside parameters and buffers."""
        watched = set(map(id, self._state().values()))
        found = dict(self._network.state_dict(keep_vars=True))
        for path, module in self._network.named_modules():
            for name, value in vars(module).items():
                # Weight normalisation and pruning compute a weight afresh from these parameters.
                derived = f"{name}_g" in module._parameters or f"{name}_orig" in module._parameters
                # Opacus keeps a layer's inputs there until the backward pass.
                captured = name == "activations" and module._parameters and isinstance(value, list)
                if name not in _BOOKKEEPING and not derived and not captured:
                    found[f"{path}.{name}".lstrip(".")] = value
        return {
            name: _snapshot(value) if isinstance(value, _Numeric) else _contents(value, watched)
            for name, value in found.items()
            if isinstance(value, (_Numeric, *_CONTAINERS)) and id(value) not in watched
        }


def _contents(container: object, watched: set[int]) -> bytes:
    """The keys and values in a container, however deep, without the tensors in `watched`."""
    pending, seen, parts = [container], set(watched), list[object]()
    while pending:
        item = pending.pop()
        if isinstance(item, str | bytes | int | float | None):
            parts.append(item)
        elif id(item) not in seen:
            seen.add(id(item))
            if isinstance(item, _CONTAINERS):
                parts.append(len(item))
                pending += [*item, *item.values()] if isinstance(item, dict) else item
            elif isinstance(item, _Numeric):
                state = _snapshot(item)
                parts.append(state if isinstance(state, bytes) else state.tolist())
    return repr(parts).encode()


def _snapshot(value: object) -> torch.Tensor | bytes:
    if not isinstance(value, torch.Tensor):
        return np.asarray(value).tobytes()
    dense = value if value.layout == torch.strided else value.to_sparse_coo().coalesce().values()
    return dense.detach().clone()


def _same(now: torch.Tensor | bytes | None, before: torch.Tensor | bytes | None) -> bool:
    """Compare by value, since a write through `.data` leaves no other trace. NaN equals NaN."""
    if not (isinstance(now, torch.Tensor) and isinstance(before, torch.Tensor)):
        return isinstance(now, bytes) and isinstance(before, bytes) and now == before
    if now.shape != before.shape:
        return False
    return now.equal(before) or bool(((now == before) | (now.isnan() & before.isnan())).all())
