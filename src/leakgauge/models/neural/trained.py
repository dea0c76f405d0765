"""A network that leakgauge trained: using it, saving it and auditing it."""

import copy
import hashlib
import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from leakgauge.core.arrays import Floats, Values
from leakgauge.core.errors import InputError
from leakgauge.core.records import Records
from leakgauge.data.schema import Schema
from leakgauge.data.sources import as_features
from leakgauge.models import saved
from leakgauge.models.base import Recipe, outputs_of
from leakgauge.models.neural import networks
from leakgauge.models.neural.adapter import NeuralModel
from leakgauge.models.neural.blueprint import Blueprint, fill
from leakgauge.models.neural.builtin import NetworkRecipe
from leakgauge.models.neural.card import Card, pack, unpack
from leakgauge.models.neural.encoding import Encoder
from leakgauge.models.neural.runtime import check_device
from leakgauge.models.neural.squeezing import Squeezing
from leakgauge.models.target import Target
from leakgauge.privacy.dpsgd.layers import replace_batch_norm

START_FILE = "start.safetensors"


@dataclass(frozen=True, repr=False)
class Network:
    """A trained network with its encoding. It predicts as a scikit-learn model does.

    Attributes:
        module: The torch module.
    """

    module: nn.Module
    card: Card
    start: Mapping[str, Tensor] | None = field(default=None)

    @classmethod
    def of(cls, model: NeuralModel, recipe: NetworkRecipe, classes: Values | None) -> Self:
        """A built-in network that was trained plainly."""
        assert isinstance(model.encode, Encoder)
        card = Card(
            network=recipe.name,
            design=recipe.design,
            encoding=model.encode.schema,
            classes=None if classes is None else tuple(classes.tolist()),
            centre=model.centre,
            scale=model.scale,
        )
        return cls(model.network, card)

    @classmethod
    def read(
        cls, content: bytes, name: str, folder: Path | None, code: nn.Module | None = None
    ) -> Self:
        """`code` is the user's own network, if the file holds the weights of one."""
        tensors, card, _ = unpack(content, name)
        if card is None or (card.own and code is None):
            raise InputError(
                f"{name} holds the weights of your own network, but not its code. Give "
                "--model file.py:name, and this file as --weights."
            )
        if code is not None and card.guarantee:
            replace_batch_norm(code)
        elif code is None:
            # Without memory at first, since a damaged card could ask for any amount.
            with torch.device("meta"):
                fill(Blueprint(card).fresh(0), tensors, name, check_only=True)
        module = Blueprint(card, code).fresh(0)
        fill(module, tensors, name)
        return cls(module.eval(), card, _start(card, folder))

    @property
    def classes_(self) -> Values:
        if self.card.classes is None:
            raise AttributeError("A regression has no classes.")
        return np.array(self.card.classes)

    @property
    def epsilon(self) -> float | None:
        """None if it was trained without differential privacy."""
        return self.card.guarantee.epsilon if self.card.guarantee else None

    @property
    def blueprint(self) -> Blueprint:
        """The network as it was before training."""
        code = None
        if self.card.own:
            code = copy.deepcopy(self.module).cpu()
            code.load_state_dict(self.start or {})
        return Blueprint(self.card, code, self.start)

    def predict(self, x: Any) -> Values:
        outputs = self._outputs(x)
        return outputs[:, 0] if self.card.classes is None else self.classes_[outputs.argmax(axis=1)]

    def predict_proba(self, x: Any) -> Floats:
        """A column for each of `classes_`."""
        if self.card.classes is None:
            raise InputError("A regression has no probabilities. Use predict.")
        return np.exp(self._outputs(x))

    def __repr__(self) -> str:
        return f"<Network {networks.describe(self.card.network, self.card.design)}>"

    def bare(self, flag: str) -> Self:
        """For a command that takes the weights alone, and so would drop any preprocessing."""
        if (how := self.card.hardening) and how.squeezes:
            raise InputError(
                f"{flag} has {how.name} before its network, which this command cannot keep. Give "
                "one that was saved without that defence."
            )
        return self

    def product(self, records: Records) -> saved.Product:
        files = {saved.NETWORK_FILE: pack(self.module.state_dict(), self.card)}
        files |= {START_FILE: pack(self.start)} if self.start else {}
        return saved.Product(model=self._model(records), usable=self, files=files)

    def as_target(self, device: str) -> Target:
        check_device(device)
        placed = replace(self, module=copy.deepcopy(self.module).to(device))
        recipe = self._recipe(device)
        return Target(
            name=self.card.network,
            fitted=placed._model,
            recipe=(lambda _: recipe) if recipe else None,
            why_no_recipe=f"Keep {START_FILE} beside it",
            expected=self.card.expected,
            settings=networks.SETTINGS,
            is_network=True,
            guarantee=self.card.guarantee,
            poisoned=self.card.poisoned,
        )

    def _recipe(self, device: str) -> Recipe | None:
        card = self.card
        if card.start and not self.start:
            return None
        if card.hardening:
            from leakgauge.models.neural.hardened import HardenedRecipe

            return HardenedRecipe(
                name=card.network, design=card.design, how=card.hardening, device=device
            )
        if card.averaging:
            from leakgauge.models.neural.averaged import AveragedRecipe

            return AveragedRecipe(self.blueprint, device)
        if card.schedule is None:
            common = isinstance(card.encoding, Schema) and card.encoding.common_only
            return NetworkRecipe(
                name=card.network, design=card.design, device=device, common_only=common
            )
        from leakgauge.models.neural.private import PrivateRecipe

        return PrivateRecipe(self.blueprint, device)

    def _model(self, records: Records) -> NeuralModel:
        model, how = Blueprint(self.card).model(self.module, records), self.card.hardening
        return (
            replace(model, encode=Squeezing(model.encode, how)) if how and how.squeezes else model
        )

    def _outputs(self, x: Any) -> Floats:
        x = as_features(x)
        records = Records(x=x, y=np.zeros(x.shape[0], int), classes=self.card.expected.classes)
        return outputs_of(self._model(records), records)


def with_code(weights: Any, code: nn.Module) -> Network | None:
    """The user's own network, if `weights` is a file that leakgauge saved for it."""
    if not isinstance(weights, str | os.PathLike):
        return None
    if (path := saved.model_file(Path(weights))).suffix.lower() != ".safetensors":
        return None
    content = saved.read_model(path)
    card = unpack(content, path.name)[1]
    return Network.read(content, path.name, path.parent, code) if card and card.own else None


def digest(start: Mapping[str, Tensor]) -> str:
    return hashlib.sha256(pack(start)).hexdigest()


def _start(card: Card, folder: Path | None) -> dict[str, Tensor] | None:
    if not (card.start and folder and (folder / START_FILE).is_file()):
        return None
    content = saved.read_model(folder / START_FILE)
    return (
        unpack(content, START_FILE)[0]
        if hashlib.sha256(content).hexdigest() == card.start
        else None
    )
