"""Targets that are networks."""

import copy
import os
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

from torch import nn

from leakgauge.core.errors import InputError, first_line, quote
from leakgauge.core.files import sha256_of
from leakgauge.models.neural import files, networks, own
from leakgauge.models.neural.builtin import NetworkRecipe
from leakgauge.models.neural.runtime import check_device, seeded
from leakgauge.models.target import Target

_SETTINGS = list(asdict(networks.DEFAULTS["mlp"]))


def built_in(name: str, param: Mapping[str, object], device: str) -> Target:
    check_device(device)
    recipe = NetworkRecipe(name=name, design=networks.design(name, param), device=device)
    return Target(
        name=name, fitted=None, recipe=lambda _: recipe, settings=_SETTINGS, is_network=True
    )


def users_own(model: Any, *, weights: Any, fit: Any, device: str, trust_pickle: bool) -> Target:
    """`model` is a trained module, something that builds one, or "file.py:name" of that."""
    check_device(device)
    name = getattr(model, "__name__", type(model).__name__)
    names: Mapping[str, Any] = {}
    path = Path()
    if isinstance(model, str):
        path, name = _split(model, "--model")
        names = files.run_file(path)
        model = files.pick(names, name, path)
        fit = fit or next((key for key in ("fit", "train") if callable(names.get(key))), None)
    if isinstance(fit, str):
        if ":" in fit or not names:
            other, fit = _split(fit, "--fit")
            names, path = (names, path) if other == path else (files.run_file(other), other)
        fit = files.pick(names, fit, path)

    instance = isinstance(model, nn.Module)
    try:
        with seeded(0):
            network = copy.deepcopy(model) if instance else model()
    except Exception as error:
        raise InputError(
            f"{name} cannot be {'copied' if instance else 'built'} ({first_line(error)}). Give a "
            "class or function that builds the network without arguments."
        ) from error
    if not isinstance(network, nn.Module) or not list(network.parameters()):
        raise InputError(f"{name} must give a torch module with weights, not {quote(network)}.")
    if weights is not None:
        files.load_weights(network, weights, trust_pickle=trust_pickle)

    def recipe(_: object) -> own.OwnRecipe:
        build = own.Blank.like(network) if instance else model
        return own.OwnRecipe(name=name, build=build, train=fit, device=device)

    trained = instance or weights is not None
    if not trained and fit is None:
        raise InputError(
            f"{name} is untrained. Give its --weights, or a training function as --fit."
        )
    return Target(
        name=name,
        fitted=partial(own.wrap, network.to(device)) if trained else None,
        recipe=recipe if fit else None,
        why_no_recipe="Name its training function with --fit",
        settings=_SETTINGS,
        is_network=True,
        inherited=own.frozen(network) if instance else (),
        sha256=sha256_of(Path(weights)) if isinstance(weights, str | os.PathLike) else None,
        guard=partial(own.preserved, model) if instance else nullcontext,
    )


def _split(reference: str, flag: str) -> tuple[Path, str]:
    file, _, name = reference.rpartition(":")
    if not file.endswith(".py") or not name:
        raise InputError(f"{flag} {quote(reference)} must read file.py:name.")
    return Path(file), name
