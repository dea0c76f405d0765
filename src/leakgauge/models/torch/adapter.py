"""Targets that are networks."""

import os
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from torch import nn

from leakgauge.errors import InputError
from leakgauge.models.files import find_model_file
from leakgauge.models.target import TargetModel
from leakgauge.models.torch import networks, trained, user_module
from leakgauge.models.torch.runtime import check_device
from leakgauge.models.torch.training import NetworkRecipe
from leakgauge.models.torch.user_module import load_user_module
from leakgauge.runtime.files import sha256_of


def built_in(name: str, param: Mapping[str, object], device: str) -> TargetModel:
    check_device(device)
    recipe = NetworkRecipe(name=name, design=networks.configure_network(name, param), device=device)
    return TargetModel(
        name=name,
        fitted=None,
        recipe=lambda _: recipe,
        settings=networks.NETWORK_PARAMS,
        is_network=True,
    )


def users_own(
    model: Any, *, weights: Any, fit: Any, device: str, trust_pickle: bool
) -> TargetModel:
    """`model` is a trained module, something that builds one, or "file.py:name" of that."""
    check_device(device)
    given = load_user_module(model, fit)
    weights = find_model_file(Path(weights)) if isinstance(weights, str | os.PathLike) else weights
    name, network, model, fit = given.name, given.network, given.source, given.fit
    instance = isinstance(model, nn.Module)
    if stored := trained.read_user_network(weights, network):
        return replace(stored.as_target(device), name=name, sha256=sha256_of(Path(weights)))
    if weights is not None:
        user_module.load_weights(network, weights, trust_pickle=trust_pickle)

    def recipe(_: object) -> user_module.CustomTrainer:
        build = user_module.Reinitialiser.like(network) if instance else model
        return user_module.CustomTrainer(name=name, build=build, train=fit, device=device)

    fitted = instance or weights is not None
    if not fitted and fit is None:
        raise InputError(
            f"{name} is untrained. Give its --weights, or a training function as --fit."
        )
    return TargetModel(
        name=name,
        fitted=partial(user_module.wrap_module, network.to(device)) if fitted else None,
        recipe=recipe if fit else None,
        why_no_recipe="Name its training function with --fit",
        settings=networks.NETWORK_PARAMS,
        is_network=True,
        inherited=user_module.frozen_weights(network) if instance else (),
        sha256=sha256_of(Path(weights)) if isinstance(weights, str | os.PathLike) else None,
        guard=partial(user_module.preserve_weights, model) if instance else nullcontext,
    )
