"""What private training starts from: a built-in design, public weights or the user's network."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self, TypeAlias

import numpy as np
import torch
from torch import Tensor, nn

from leakgauge.commands.train.request import TrainRequest
from leakgauge.data.input_spec import InputSpec
from leakgauge.data.labels import label_key
from leakgauge.data.records import Records
from leakgauge.dp.dpsgd import layers
from leakgauge.dp.preprocessing import PublicDomains, indicator_classes
from leakgauge.errors import InputError, first_line, listing, quote
from leakgauge.models.files import ModelFile
from leakgauge.models.loader import load_network
from leakgauge.models.presets import (
    ARCHITECTURE_PARAMS,
    GRADIENT_MODELS,
    TRAINING_PARAMS,
    NetworkConfig,
    configure_network,
)
from leakgauge.models.target import LoadOptions
from leakgauge.models.torch.adapter import is_trainable_network
from leakgauge.models.torch.factory import ModelFactory
from leakgauge.models.torch.metadata import ModelMetadata
from leakgauge.models.torch.model import as_matrix, output_columns, to_network_input, to_tensor
from leakgauge.models.torch.runtime import check_device
from leakgauge.models.torch.trained import TrainedNetwork
from leakgauge.stats.arrays import Values

Classes: TypeAlias = tuple[Any, ...]


@dataclass(frozen=True, kw_only=True)
class StartingPoint:
    """The network that private training starts from, as known before any data is read.

    Attributes:
        code: The user's own network, made fit for DP-SGD.
        replaced: Its BatchNorm layers, which are now GroupNorm.
        public: A built-in network that was trained on public data.
    """

    name: str
    code: nn.Module | None = None
    replaced: tuple[str, ...] = ()
    public: TrainedNetwork | None = None

    @classmethod
    def of(cls, request: TrainRequest) -> Self:
        check_device(request.device)
        model, weights = request.model, request.weights
        if not is_trainable_network(model):
            raise InputError(
                f"--epsilon needs a model that learns by gradients, which {quote(model)} does not. "
                f"Use boosting, one of {listing(GRADIENT_MODELS)}, or your own network."
            )
        options = LoadOptions(weights=weights, trust_pickle=request.trust_pickle, seed=request.seed)
        loaded = load_network(model, options)
        assert loaded is not None
        if loaded.user is None:
            return cls(name=model, public=None if weights is None else _public(weights, model))
        _check_public(loaded.trained)
        layers.refuse_max_norm(loaded.user.network)
        name, code, replaced = loaded.prepare_training(private=True)
        return cls(name=name, code=code, replaced=tuple(replaced))

    @property
    def expected(self) -> InputSpec:
        if self.public is None:
            return InputSpec()
        return replace(self.public.metadata.expected, classes=None)

    def classes(
        self, records: Records, declared: PublicDomains, label: str, common: Callable[[], Classes]
    ) -> Classes | None:
        """Return the class of each of the network's outputs, or None for a regression.

        `common` finds the classes with noise and spends budget on it, so is called only if needed.
        """
        width = None if self.code is None else _width(self.code, records, self.name)
        if records.classes is None:
            # This refuses a network with several outputs.
            output_columns(records, width or 1)
            return None
        listed = declared.classes(label, records.classes)
        if width is not None:
            return _own_classes(max(width, 2), records.classes, listed, common)
        if len(found := listed or common()) >= 2:
            return found
        # Too few stood out, but public weights, booleans and indicators bring a list of their own.
        public = self.public and self.public.metadata.classes
        if public and set(map(label_key, found)) <= set(map(label_key, public)):
            return public
        return indicator_classes(found, records.classes)

    def check_stand_ins(self, records: Records) -> None:
        """Refuse a BatchNorm whose replacement would erase what the network is to learn from."""
        if self.code is not None and self.replaced:
            x = to_network_input(to_tensor(records.take(np.zeros(2, int)).x), self.code)
            layers.check_group_norms(self.code, self.replaced, x)

    def start(self, metadata: ModelMetadata, seed: int) -> Mapping[str, Tensor] | None:
        """Return the public weights to start from, with a new last layer if the classes differ."""
        if self.code is not None:
            return {name: value.clone() for name, value in self.code.state_dict().items()}
        if self.public is None:
            return None
        weights = self.public.module.state_dict()
        keys = [[*map(label_key, each.classes or ())] for each in (metadata, self.public.metadata)]
        if keys[0] != keys[1]:
            weights |= dict(list(ModelFactory(metadata).build(seed).state_dict().items())[-2:])
        return weights

    def design(self, param: Mapping[str, object], defaults: NetworkConfig) -> NetworkConfig:
        """Return the network's settings. Public weights fix its architecture."""
        if self.public is None:
            return configure_network(self.name, param, defaults)
        if fixed := [key for key in param if key in ARCHITECTURE_PARAMS]:
            raise InputError(f"--param {fixed[0]} is fixed by --weights. Leave it out.")
        training = {key: getattr(defaults, key) for key in TRAINING_PARAMS}
        # Smaller steps, which keep what the network has learned.
        training["learning_rate"] /= 5
        return configure_network(self.name, param, replace(self.public.metadata.design, **training))


def _public(weights: Any, name: str) -> TrainedNetwork:
    if isinstance(weights, str | os.PathLike):
        weights = TrainedNetwork.read(ModelFile.read(Path(weights)))
    if not isinstance(weights, TrainedNetwork) or weights.metadata.network != name:
        raise InputError(f"--weights must be a model that train made with --model {name}.")
    _check_public(weights)
    return weights.refuse_squeezing("--weights")


def _check_public(network: TrainedNetwork | None) -> None:
    if network and network.metadata.poisoned:
        raise InputError(
            "--weights come from a simulation of poisoning, and are not for use. Give others."
        )
    if network and network.metadata.guarantee is not None:
        raise InputError(
            "--weights are taken as public, but these were trained on private data. To go on with "
            "that run and its budget, use --resume."
        )


def _width(network: nn.Module, records: Records, name: str) -> int:
    """The number of outputs of the user's network, which must be able to take the records."""
    x = to_network_input(to_tensor(records.x), network)
    if not x.isfinite().all():
        raise InputError(f"{name} needs numbers, but some are missing or infinite. Fill them in.")
    try:
        with torch.no_grad():
            width = as_matrix(network.eval()(torch.zeros_like(x[:2])), len(x[:2])).shape[1]
    except (RuntimeError, TypeError, ValueError, IndexError) as error:
        raise InputError(
            f"{name} cannot take records of shape {tuple(x.shape[1:])} ({first_line(error)})."
        ) from error
    return width


def _own_classes(
    width: int, present: Values, listed: Classes | None, common: Callable[[], Classes]
) -> Classes:
    """Return the class of each output of the user's network.

    Labels that index the outputs need no list. Others count in sorted order, as in an audit.
    """
    labels = present if listed is None else np.array(listed)
    if labels.dtype.kind in "iuf" and np.isin(labels, np.arange(width)).all():
        return tuple(range(width))
    if listed is None and labels.dtype.kind == "b" and width == 2:
        return False, True
    if len(found := listed or common()) != width:
        how = "are declared" if listed else "are common enough to list"
        raise InputError(
            f"The network has {width} outputs, but {len(found)} classes {how}. Give labels that "
            "index its outputs, or declare a class for each with --public."
        )
    if listed is None and labels.dtype.kind in "iuf" and np.isin(found, np.arange(width)).all():
        # Without the odd labels nothing would be spent on the list, so the ledger would show them.
        raise InputError(
            f"The network has {width} outputs, but a few labels are not from 0 to {width - 1}. "
            "Correct them, or declare the classes with --public."
        )
    return tuple(np.sort(found).tolist())
