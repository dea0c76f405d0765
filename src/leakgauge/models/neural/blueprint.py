"""From a card to a network, and from that network to a model for some records."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
from torch import Tensor, nn

from leakgauge.core.errors import InputError, listing
from leakgauge.core.records import Records
from leakgauge.data.labels import label_key
from leakgauge.models.neural import networks, own
from leakgauge.models.neural.adapter import NeuralModel
from leakgauge.models.neural.card import Card
from leakgauge.models.neural.encoding import Encoder, as_given
from leakgauge.models.neural.runtime import seeded

_MADE_UP_ROWS = 64


@dataclass(frozen=True)
class Blueprint:
    """A network before training.

    Attributes:
        code: The user's own network, which is only ever copied.
        start: Public weights to begin with.
    """

    metadata: Card
    code: nn.Module | None = None
    start: Mapping[str, Tensor] | None = None

    def build(self, seed: int) -> nn.Module:
        metadata = self.metadata
        if self.code is not None:
            return copy.deepcopy(self.code)
        design = networks.design(
            metadata.network, networks.settings(metadata.network, metadata.design), metadata.design
        )
        with seeded(seed):
            outputs = 1 if metadata.classes is None else len(metadata.classes)
            network = networks.build(metadata.network, design, self._encoder.inputs, outputs)
        if self.start:
            fill(network, self.start, "--weights")
        return network

    def wrap(self, network: nn.Module, records: Records) -> NeuralModel:
        """Of `records`, only the classes and the type and shape of the features are looked at."""
        metadata, columns = self.metadata, None
        if metadata.classes is not None and records.classes is not None:
            output = {label_key(label): at for at, label in enumerate(metadata.classes)}
            columns = np.array([output.get(label_key(c), -1) for c in records.classes.tolist()])
        if metadata.is_user_module:
            return replace(probed(network, records, metadata.expected.classes), columns=columns)
        return NeuralModel(
            network=network,
            encode=self._encoder,
            columns=columns,
            centre=metadata.centre,
            scale=metadata.scale,
        )

    @property
    def _encoder(self) -> Encoder:
        assert self.metadata.encoding is not None
        return Encoder(self.metadata.encoding, dense=self.metadata.network in networks.DENSE)


def probed(network: nn.Module, records: Records, classes: object) -> NeuralModel:
    """A copy of the user's network that gives logits, found by trying it on made-up records."""
    like = as_given(records.take(np.arange(1)).x).numpy()
    x = np.random.default_rng(0).normal(0, 3, (_MADE_UP_ROWS, *like.shape[1:]))
    made_up = Records(
        x=x.astype(like.dtype) if like.dtype.kind == "f" else (x > 0).astype(np.int64),
        y=np.zeros(len(x), int),
        classes=None if classes is None else np.asarray(classes),
    )
    model = own.wrap(network, made_up)
    for copied, weight in zip(model.network.parameters(), network.parameters(), strict=True):
        copied.requires_grad_(weight.requires_grad)
    return model


def fill(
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
