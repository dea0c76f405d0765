"""A network that leakgauge trained: using it, saving it and auditing it."""

import copy
import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from leakgauge.data.input_spec import InputSpec
from leakgauge.data.records import Records
from leakgauge.data.schema import Schema
from leakgauge.data.sources import as_features
from leakgauge.data.split_rule import SplitRule
from leakgauge.dp.dpsgd.layers import replace_batch_norm
from leakgauge.errors import InputError
from leakgauge.messages import Message
from leakgauge.models.base import Recipe, predict_outputs
from leakgauge.models.estimator_interface import FittedEstimator
from leakgauge.models.files import (
    NETWORK_FILE,
    ModelArtifact,
    ModelFile,
)
from leakgauge.models.presets import NETWORK_PARAMS, describe_network
from leakgauge.models.target import TargetModel
from leakgauge.models.torch.factory import ModelFactory, load_exact_weights
from leakgauge.models.torch.hardening import Hardening
from leakgauge.models.torch.metadata import ModelMetadata, pack_safetensors, unpack_safetensors
from leakgauge.models.torch.model import Encoder, TorchModel
from leakgauge.models.torch.robust_training import HardenedRecipe
from leakgauge.models.torch.runtime import check_device
from leakgauge.models.torch.training import NetworkRecipe
from leakgauge.stats.arrays import Floats, Values

START_FILE = "start.safetensors"
"""Beside a model: the public weights that it started from, which its references start from too."""
CHECKPOINT_WEIGHTS = "weights/"
"""In a checkpoint, the prefix of the model's own tensors."""


@dataclass(frozen=True, repr=False)
class TrainedNetwork(FittedEstimator):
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
    def read(cls, file: ModelFile, code: nn.Module | None = None) -> Self:
        """Load a .safetensors file. `code` is the user's module, if it holds the weights of one."""
        name = file.name
        tensors, metadata, _ = unpack_safetensors(file.content, name)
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
        return cls(module.eval(), metadata, _read_start(metadata, file.folder))

    @property
    def classes_(self) -> Values:
        if self.metadata.classes is None:
            raise AttributeError("A regression has no classes.")
        return np.array(self.metadata.classes)

    @property
    def expected(self) -> InputSpec:
        return self.metadata.expected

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
        return f"<Network {describe_network(self.metadata.network, self.metadata.design)}>"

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

        def unweighted(records: Records) -> Recipe:
            assert recipe is not None
            if records.weight is not None:
                raise InputError(
                    "leakgauge trained this network without sample weights. Leave out "
                    "--sample-weight and, if it names a column, give that to --drop."
                )
            return recipe

        return TargetModel(
            name=self.metadata.network,
            fitted=placed.wrap,
            recipe=unweighted if recipe else None,
            why_no_recipe=Message("models.no_recipe.start", file=START_FILE),
            recipe_source=Message("models.recipe_source.file") if recipe else None,
            expected=self.metadata.expected,
            settings=NETWORK_PARAMS,
            is_network=True,
            guarantee=self.metadata.guarantee,
            poisoned=self.metadata.poisoned,
            split=self.metadata.split,
            exact_encoding=None if self.metadata.guarantee else self.metadata.encoding,
        )

    def _recipe(self, device: str) -> Recipe | None:
        metadata = self.metadata
        if metadata.start and not self.start:
            return None
        if metadata.hardening:
            return HardenedRecipe(
                name=metadata.network,
                design=metadata.design,
                defence=metadata.hardening,
                device=device,
            )
        # The recipes that import Opacus are imported late: it is slow, and may be absent.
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
        """Return the network as a model whose outputs follow the classes of `records`."""
        return ModelFactory(self.metadata).wrap(self.module, records)

    def with_defence(self, defence: Hardening) -> Self:
        """Return the same weights, to predict and be saved with `defence`."""
        return replace(self, metadata=self.metadata.with_defence(defence))

    def with_split(self, rule: SplitRule | None) -> Self:
        """Return the same weights, to be saved with the rule that held a fifth of the table out."""
        return replace(self, metadata=self.metadata.model_copy(update={"split": rule}))

    def _outputs(self, x: Any) -> Floats:
        x = as_features(x)
        records = Records(x=x, y=np.zeros(x.shape[0], int), classes=self.metadata.expected.classes)
        return predict_outputs(self.wrap(records), records)


def weights_digest(start: Mapping[str, Tensor]) -> str:
    return hashlib.sha256(pack_safetensors(start)).hexdigest()


def _read_start(metadata: ModelMetadata, folder: Path | None) -> dict[str, Tensor] | None:
    """Read the starting weights beside a model, if they are there and match its hash of them."""
    if not (metadata.start and folder and (folder / START_FILE).is_file()):
        return None
    file = ModelFile.read(folder / START_FILE)
    return unpack_safetensors(file.content, file.name)[0] if file.sha256 == metadata.start else None
