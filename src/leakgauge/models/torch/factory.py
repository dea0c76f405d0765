"""From a card to a network, and from that network to a model for some records."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
from torch import Tensor, nn

from leakgauge.data.labels import label_key
from leakgauge.data.records import Records
from leakgauge.errors import InputError, listing
from leakgauge.models.presets import DENSE, applicable_params, configure_network
from leakgauge.models.torch import networks, user_module
from leakgauge.models.torch.metadata import ModelMetadata
from leakgauge.models.torch.model import Encoder, TorchModel, to_tensor
from leakgauge.models.torch.runtime import seed_torch
from leakgauge.models.torch.squeezing import SqueezingEncoder

_MADE_UP_ROWS = 64


@dataclass(frozen=True)
class ModelFactory:
    """A network before training.

    Attributes:
        code: The user's own network, which is only ever copied.
        start: Public weights to begin with.
    """

    metadata: ModelMetadata
    code: nn.Module | None = None
    start: Mapping[str, Tensor] | None = None

    def build(self, seed: int) -> nn.Module:
        metadata = self.metadata
        if self.code is not None:
            return copy.deepcopy(self.code)
        design = configure_network(
            metadata.network,
            applicable_params(metadata.network, metadata.design),
            metadata.design,
        )
        with seed_torch(seed):
            outputs = 1 if metadata.classes is None else len(metadata.classes)
            network = networks.build_network(
                metadata.network, design, self._encoder.inputs, outputs
            )
        if self.start:
            load_exact_weights(network, self.start, "--weights")
        return network

    def wrap(self, network: nn.Module, records: Records) -> TorchModel:
        """Give `network` its encoding, any squeezing defence, and the classes of `records`.

        Of `records`, only the classes and the type and shape of the features are looked at.
        """
        metadata, columns = self.metadata, None
        if metadata.classes is not None and records.classes is not None:
            output = {label_key(label): at for at, label in enumerate(metadata.classes)}
            columns = np.array([output.get(label_key(c), -1) for c in records.classes.tolist()])
        if metadata.is_user_module:
            model = _wrap_on_random_inputs(network, records, metadata.expected.classes)
            model = replace(model, columns=columns)
        else:
            model = TorchModel(
                network=network,
                encode=self._encoder,
                columns=columns,
                centre=metadata.centre,
                scale=metadata.scale,
            )
        if (defence := metadata.hardening) and defence.squeezes:
            return replace(model, encode=SqueezingEncoder(model.encode, defence))
        return model

    @property
    def _encoder(self) -> Encoder:
        assert self.metadata.encoding is not None
        return Encoder(self.metadata.encoding, dense=self.metadata.network in DENSE)


def made_up_records(records: Records, classes: object, *, spread: float) -> Records:
    """Return random inputs for the user's network, of the type and shape of those in `records`."""
    like = to_tensor(records.take(np.arange(1)).x).numpy()
    x = np.random.default_rng(0).normal(0, spread, (_MADE_UP_ROWS, *like.shape[1:]))
    return Records(
        x=x.astype(like.dtype) if like.dtype.kind == "f" else (x > 0).astype(np.int64),
        y=np.zeros(len(x), int),
        classes=None if classes is None else np.asarray(classes),
    )


def _wrap_on_random_inputs(network: nn.Module, records: Records, classes: object) -> TorchModel:
    """A copy of the user's network that gives logits, found by trying it on made-up records."""
    model = user_module.wrap_module(network, made_up_records(records, classes, spread=3))
    for copied, weight in zip(model.network.parameters(), network.parameters(), strict=True):
        copied.requires_grad_(weight.requires_grad)
    return model


def load_exact_weights(
    network: nn.Module, tensors: Mapping[str, Tensor], name: str, *, check_only: bool = False
) -> None:
    """Give `network` these weights, which must be all of its own and no others."""
    own_shapes = {key: value.shape for key, value in network.state_dict().items()}
    shapes = {key: value.shape for key, value in tensors.items()}
    if odd := sorted(key for key in own_shapes | shapes if own_shapes.get(key) != shapes.get(key)):
        raise InputError(
            f"{name} does not fit the network at {listing(odd, most=4)}. Check that it holds the "
            "weights of this very network."
        )
    if not check_only:
        network.load_state_dict(tensors)
