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

from leakgauge.data.records import Records
from leakgauge.data.schema import Schema
from leakgauge.data.sources import as_features
from leakgauge.dp.dpsgd.layers import replace_batch_norm
from leakgauge.errors import InputError
from leakgauge.models.base import Recipe, predict_outputs
from leakgauge.models.files import NETWORK_FILE, ModelArtifact, find_model_file, read_model_file
from leakgauge.models.target import TargetModel
from leakgauge.models.torch import networks
from leakgauge.models.torch.factory import ModelFactory, load_exact_weights
from leakgauge.models.torch.metadata import ModelMetadata, pack_safetensors, unpack_safetensors
from leakgauge.models.torch.model import Encoder, TorchModel
from leakgauge.models.torch.runtime import check_device
from leakgauge.models.torch.squeezing import SqueezingEncoder
from leakgauge.models.torch.training import NetworkRecipe
from leakgauge.stats.arrays import Floats, Values

START_FILE = "start.safetensors"


@dataclass(frozen=True, repr=False)
class TrainedNetwork:
    """A trained network with its encoding. It predicts as a scikit-learn model does.

    Attributes:
        module: The torch module.
    """

    module: nn.Module
    metadata: ModelMetadata
    start: Mapping[str, Tensor] | None = field(default=None)

    @classmethod
    def of(cls, model: TorchModel, recipe: NetworkRecipe, classes: Values | None) -> Self:
        """A built-in network that was trained plainly."""
        assert isinstance(model.encode, Encoder)
        metadata = ModelMetadata(
            network=recipe.name,
            design=recipe.design,
            encoding=model.encode.schema,
            classes=None if classes is None else tuple(classes.tolist()),
            centre=model.centre,
            scale=model.scale,
        )
        return cls(model.network, metadata)

    @classmethod
    def read(
        cls, content: bytes, name: str, folder: Path | None, code: nn.Module | None = None
    ) -> Self:
        """`code` is the user's own network, if the file holds the weights of one."""
        tensors, metadata, _ = unpack_safetensors(content, name)
        if metadata is None or (metadata.is_user_module and code is None):
            raise InputError(
                f"{name} holds the weights of your own network, but not its code. Give "
                "--model file.py:name, and this file as --weights."
            )
        if code is not None and metadata.guarantee:
            replace_batch_norm(code)
        elif code is None:
            # Without memory at first, since a damaged card could ask for any amount.
            with torch.device("meta"):
                load_exact_weights(ModelFactory(metadata).build(0), tensors, name, check_only=True)
        module = ModelFactory(metadata, code).build(0)
        load_exact_weights(module, tensors, name)
        return cls(module.eval(), metadata, _start(metadata, folder))

    @property
    def classes_(self) -> Values:
        if self.metadata.classes is None:
            raise AttributeError("A regression has no classes.")
        return np.array(self.metadata.classes)

    @property
    def epsilon(self) -> float | None:
        """None if it was trained without differential privacy."""
        return self.metadata.guarantee.epsilon if self.metadata.guarantee else None

    @property
    def factory(self) -> ModelFactory:
        """The network as it was before training."""
        code = None
        if self.metadata.is_user_module:
            code = copy.deepcopy(self.module).cpu()
            code.load_state_dict(self.start or {})
        return ModelFactory(self.metadata, code, self.start)

    def predict(self, x: Any) -> Values:
        outputs = self._outputs(x)
        return (
            outputs[:, 0]
            if self.metadata.classes is None
            else self.classes_[outputs.argmax(axis=1)]
        )

    def predict_proba(self, x: Any) -> Floats:
        """A column for each of `classes_`."""
        if self.metadata.classes is None:
            raise InputError("A regression has no probabilities. Use predict.")
        return np.exp(self._outputs(x))

    def __repr__(self) -> str:
        return f"<Network {networks.describe_network(self.metadata.network, self.metadata.design)}>"

    def refuse_squeezing(self, flag: str) -> Self:
        """For a command that takes the weights alone, and so would drop any preprocessing."""
        if (defence := self.metadata.hardening) and defence.squeezes:
            raise InputError(
                f"{flag} has {defence.name} before its network, which this command cannot keep. "
                "Give one that was saved without that defence."
            )
        return self

    def artifact(self, records: Records) -> ModelArtifact:
        files = {NETWORK_FILE: pack_safetensors(self.module.state_dict(), self.metadata)}
        files |= {START_FILE: pack_safetensors(self.start)} if self.start else {}
        return ModelArtifact(model=self.wrap(records), predictor=self, files=files)

    def as_target(self, device: str) -> TargetModel:
        check_device(device)
        placed = replace(self, module=copy.deepcopy(self.module).to(device))
        recipe = self._recipe(device)
        return TargetModel(
            name=self.metadata.network,
            fitted=placed.wrap,
            recipe=(lambda _: recipe) if recipe else None,
            why_no_recipe=f"Keep {START_FILE} beside it",
            expected=self.metadata.expected,
            settings=networks.NETWORK_PARAMS,
            is_network=True,
            guarantee=self.metadata.guarantee,
            poisoned=self.metadata.poisoned,
        )

    def _recipe(self, device: str) -> Recipe | None:
        metadata = self.metadata
        if metadata.start and not self.start:
            return None
        if metadata.hardening:
            from leakgauge.models.torch.robust_training import HardenedRecipe

            return HardenedRecipe(
                name=metadata.network,
                design=metadata.design,
                defence=metadata.hardening,
                device=device,
            )
        if metadata.averaging:
            from leakgauge.models.torch.fedavg import FedAvgRecipe

            return FedAvgRecipe(self.factory, device)
        if metadata.schedule is None:
            common = isinstance(metadata.encoding, Schema) and metadata.encoding.common_only
            return NetworkRecipe(
                name=metadata.network, design=metadata.design, device=device, common_only=common
            )
        from leakgauge.models.torch.private_training import PrivateRecipe

        return PrivateRecipe(self.factory, device)

    def wrap(self, records: Records) -> TorchModel:
        model, defence = (
            ModelFactory(self.metadata).wrap(self.module, records),
            self.metadata.hardening,
        )
        return (
            replace(model, encode=SqueezingEncoder(model.encode, defence))
            if defence and defence.squeezes
            else model
        )

    def _outputs(self, x: Any) -> Floats:
        x = as_features(x)
        records = Records(x=x, y=np.zeros(x.shape[0], int), classes=self.metadata.expected.classes)
        return predict_outputs(self.wrap(records), records)


def read_user_network(weights: Any, code: nn.Module) -> TrainedNetwork | None:
    """The user's own network, if `weights` is a file that leakgauge saved for it."""
    if not isinstance(weights, str | os.PathLike):
        return None
    if (path := find_model_file(Path(weights))).suffix.lower() != ".safetensors":
        return None
    content = read_model_file(path)
    metadata = unpack_safetensors(content, path.name)[1]
    return (
        TrainedNetwork.read(content, path.name, path.parent, code)
        if metadata and metadata.is_user_module
        else None
    )


def weights_digest(start: Mapping[str, Tensor]) -> str:
    return hashlib.sha256(pack_safetensors(start)).hexdigest()


def _start(metadata: ModelMetadata, folder: Path | None) -> dict[str, Tensor] | None:
    if not (metadata.start and folder and (folder / START_FILE).is_file()):
        return None
    content = read_model_file(folder / START_FILE)
    return (
        unpack_safetensors(content, START_FILE)[0]
        if hashlib.sha256(content).hexdigest() == metadata.start
        else None
    )
