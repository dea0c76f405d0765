"""Load a PyTorch network from the user's code and weights, or from a file that leakgauge saved."""

import copy
import os
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from torch import nn

from leakgauge.data.records import Records
from leakgauge.dp.dpsgd.layers import replace_batch_norm
from leakgauge.errors import InputError
from leakgauge.messages import Message
from leakgauge.models.files import ModelFile, find_model_file
from leakgauge.models.presets import GRADIENT_MODELS, NETWORK_PARAMS, configure_network
from leakgauge.models.target import LoadOptions, TargetModel
from leakgauge.models.torch.metadata import pack_safetensors, unpack_safetensors
from leakgauge.models.torch.runtime import check_device
from leakgauge.models.torch.trained import CHECKPOINT_WEIGHTS, TrainedNetwork
from leakgauge.models.torch.training import NetworkRecipe
from leakgauge.models.torch.user_module import (
    CustomTrainer,
    Reinitialiser,
    UserModule,
    frozen_weights,
    load_user_module,
    load_weights,
    preserve_weights,
    wrap_network,
)
from leakgauge.models.user_code import check_fit_signature, name_of, required_arguments
from leakgauge.runtime.files import sha256_of


@dataclass(frozen=True, kw_only=True)
class LoadedNetwork:
    """A network before any data is read. A built-in one that is yet to be trained has only a name.

    Attributes:
        user: A copy of the user's own module, with any `--weights` loaded.
        trained: The network with its metadata, if leakgauge trained it.
        sha256: Of the file that its weights came from.
    """

    name: str
    user: UserModule | None = None
    trained: TrainedNetwork | None = None
    sha256: str | None = None

    def as_target(self, options: LoadOptions) -> TargetModel:
        """Return it as the target of an audit, with the recipe that trains its references."""
        check_device(options.device)
        if self.trained:
            target = self.trained.as_target(options.device)
        elif self.user:
            target = _user_target(self.user, options)
        else:
            config = configure_network(self.name, options.param)
            recipe = NetworkRecipe(name=self.name, design=config, device=options.device)
            target = TargetModel(
                name=self.name,
                fitted=None,
                recipe=lambda _: recipe,
                recipe_source=Message("models.recipe_source.built_in"),
            )
        return replace(
            target, name=self.name, sha256=self.sha256, settings=NETWORK_PARAMS, is_network=True
        )

    def prepare_training(self, *, private: bool) -> tuple[str, nn.Module | None, list[str]]:
        """Make the user's module ready for leakgauge to train, in place.

        Returns:
            The name to store, the module (None for a built-in network), and the BatchNorm layers
            that were replaced for DP-SGD.
        """
        if self.user is None:
            return self.name, None, []
        module = self.user.network
        if not any(weight.requires_grad for weight in module.parameters()):
            module.requires_grad_(True)
        replaced = replace_batch_norm(module) if private else []
        # A class called mlp must not pass for the built-in one.
        name = f"{self.name} (your own)" if self.name in GRADIENT_MODELS else self.name
        return name, module.cpu(), replaced


def load_saved_network(file: ModelFile, options: LoadOptions) -> LoadedNetwork:
    """Load a built-in network from its .safetensors file."""
    trained = TrainedNetwork.read(_model_part(file, options))
    return LoadedNetwork(name=file.name, trained=trained, sha256=file.sha256)


def load_user_network(source: object, options: LoadOptions) -> LoadedNetwork:
    """Build or copy the user's module, and load `options.weights` into the copy."""
    user, weights = load_user_module(source, options.fit, options.seed), options.weights
    if not isinstance(weights, str | os.PathLike):
        if weights is not None:
            load_weights(user.network, weights, trust_pickle=options.trust_pickle)
        return LoadedNetwork(name=user.name, user=user)

    path, trained = find_model_file(Path(weights)), None
    if path.suffix.lower() == ".safetensors":
        file = ModelFile.read(path)
        metadata = unpack_safetensors(file.content, file.name)[1]
        if metadata and metadata.is_user_module:
            trained = TrainedNetwork.read(_model_part(file, options), user.network)
            user.network.load_state_dict(trained.module.state_dict())
    if trained is None:
        load_weights(user.network, path, trust_pickle=options.trust_pickle)
    return LoadedNetwork(name=user.name, user=user, trained=trained, sha256=sha256_of(path))


def _model_part(file: ModelFile, options: LoadOptions) -> ModelFile:
    """Cut a checkpoint down to its model, where one is allowed. Any other file stays as it is."""
    if not options.allow_checkpoint:
        return file
    tensors, metadata, _ = unpack_safetensors(file.content, file.name)
    weights = {
        key.removeprefix(CHECKPOINT_WEIGHTS): tensor
        for key, tensor in tensors.items()
        if key.startswith(CHECKPOINT_WEIGHTS)
    }
    return replace(file, content=pack_safetensors(weights, metadata)) if weights else file


def _user_target(user: UserModule, options: LoadOptions) -> TargetModel:
    is_instance = isinstance(user.source, nn.Module)
    is_fitted = is_instance or options.weights is not None
    if not is_fitted and user.fit is None:
        raise InputError(
            f"{user.name} is untrained. Give its --weights, or a training function as --fit."
        )

    def recipe(records: Records) -> CustomTrainer:
        builds_its_own = required_arguments(user.fit) == 2
        arguments = ("x", "y") if builds_its_own else ("network", "x", "y")
        check_fit_signature(user.fit, *arguments, weighted=records.weight is not None)
        build = user.source
        if is_instance and builds_its_own:
            build = partial(copy.deepcopy, user.network)
        elif is_instance:
            build = Reinitialiser.like(user.network)
        return CustomTrainer(
            name=user.name,
            build=build,
            train=user.fit,
            device=options.device,
            builds_its_own=builds_its_own,
        )

    source = Message("models.recipe_source.fit", function=name_of(user.fit)) if user.fit else None
    return TargetModel(
        name=user.name,
        fitted=partial(wrap_network, user.network.to(options.device)) if is_fitted else None,
        recipe=recipe if user.fit else None,
        why_no_recipe=Message("models.no_recipe.fit"),
        recipe_source=source,
        inherited=frozen_weights(user.network) if is_instance else (),
        guard=partial(preserve_weights, user.source) if is_instance else nullcontext,
    )
