"""The network under audit, however the user named it."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from pydantic import JsonValue
from torch import nn

from leakgauge.core.columns import Expected
from leakgauge.core.errors import InputError, first_line, quote, suggestion
from leakgauge.core.files import sha256_of
from leakgauge.core.records import Records
from leakgauge.core.seeds import subseed
from leakgauge.data.schema import Schema
from leakgauge.federated import journal
from leakgauge.models import saved
from leakgauge.models.neural import files, networks, own
from leakgauge.models.neural.adapter import NeuralModel
from leakgauge.models.neural.blueprint import Blueprint
from leakgauge.models.neural.card import Card, pack, unpack
from leakgauge.models.neural.given import own_network
from leakgauge.models.neural.runtime import check_device
from leakgauge.models.neural.trained import Network
from leakgauge.models.resolve import is_own_network

DESIGNS = {
    "logistic": replace(networks.DEFAULTS["mlp"], depth=0),
    "mlp": replace(networks.DEFAULTS["mlp"], width=100, depth=2),
    "cnn": networks.DEFAULTS["cnn"],
    "lenet": replace(networks.DEFAULTS["lenet"], activation="sigmoid", init_range=0.5),
}
"""mlp is TabLeak's network, and lenet that of Deep Leakage from Gradients."""

_IN_CHECKPOINT = "weights/"


@dataclass(frozen=True, kw_only=True)
class Subject:
    """All that is known of the network before the data is read.

    Attributes:
        design: Of a built-in network that is yet to be initialised.
        stored: A network that leakgauge saved.
        code: The user's own network.
        fresh: Whether the weights are those of initialisation.
    """

    name: str
    design: networks.Design | None = None
    stored: Network | None = None
    code: nn.Module | None = field(default=None, repr=False)
    fresh: bool = False
    sha256: str | None = None
    seed: int = 0
    device: str = "cpu"

    @classmethod
    def of(
        cls,
        model: Any,
        *,
        param: Mapping[str, object],
        weights: Any = None,
        trust_pickle: bool = False,
        seed: int = 0,
        device: str = "cpu",
        designs: Mapping[str, networks.Design] = DESIGNS,
    ) -> Self:
        """`designs` holds the command's defaults for the built-in networks."""
        check_device(device)
        named = cls(name=str(model), seed=seed, device=device)
        built_in = isinstance(model, str) and model in designs
        if param and not built_in:
            raise InputError("--param is for built-in networks. Yours brings its own settings.")
        if weights is not None and not is_own_network(model):
            raise InputError(
                "--weights go with your own network, as --model file.py:name. Give a model that "
                "leakgauge saved as --model."
            )
        if isinstance(weights, str | os.PathLike) and not Path(weights).exists():
            raise InputError(f"--weights {quote(str(weights))} does not exist. Check the path.")
        if built_in:
            if training := [key for key in param if key in networks.TRAINING]:
                raise InputError(
                    f"--param {training[0]} has no effect on an update. Use --batch-size, "
                    "--local-steps and --learning-rate."
                )
            return replace(named, design=networks.design(model, param, designs[model]), fresh=True)
        if isinstance(model, Network):
            return replace(
                named, name=model.metadata.network, stored=model.refuse_squeezing("--model")
            )
        if is_own_network(model):
            given = own_network(model, seed=subseed(seed, "network"))
            stored = _stored(weights, given.network) if _is_saved(weights) else None
            if weights is not None and stored is None:
                files.load_weights(given.network, weights, trust_pickle=trust_pickle)
            fresh = weights is None and not isinstance(model, nn.Module)
            named = replace(named, name=given.name, stored=stored, code=given.network, fresh=fresh)
            return replace(named, sha256=_sha256(weights))
        if not _is_saved(model):
            raise InputError(
                f"--model {quote(model)} sends no gradients. {suggestion(model, designs)} "
                "A network that leakgauge saved, or file.py:name, also works."
            )
        return replace(
            named, name=Path(model).resolve().name, stored=_stored(model), sha256=_sha256(model)
        )

    @property
    def expected(self) -> Expected:
        """For reading the data."""
        return self.stored.metadata.expected if self.stored else Expected()

    def model(self, records: Records) -> NeuralModel:
        """A copy to work on. A built-in network takes its encoding from `records`."""
        if self.design:
            card = _card(self.name, self.design, records)
            blueprint = Blueprint(card)
            model = blueprint.wrap(blueprint.build(subseed(self.seed, "network")), records)
        elif self.stored:
            blueprint = Blueprint(self.stored.metadata, self.stored.module)
            model = blueprint.wrap(blueprint.build(0), records)
        else:
            model = self._own(records)
        model.network.to(self.device)
        return model

    def provenance(self) -> dict[str, JsonValue]:
        recipe = "your own network"
        design = self.design or (self.stored.metadata.design if self.stored else None)
        if design and not (self.stored and self.stored.metadata.is_user_module):
            name = self.stored.metadata.network if self.stored else self.name
            shape = networks.settings(name, design).items()
            recipe = f"{name}({', '.join(f'{k}={v!r}' for k, v in shape if k in networks.SHAPE)})"
        state = "at initialisation" if self.fresh else "with the given weights"
        return {"name": self.name, "recipe": f"{recipe}, {state}", "file_sha256": self.sha256}

    def _own(self, records: Records) -> NeuralModel:
        assert self.code is not None
        try:
            model = own.wrap(self.code, records)
        except InputError:
            raise
        except (RuntimeError, TypeError, ValueError, IndexError) as error:
            raise InputError(f"{self.name} cannot take this data ({first_line(error)}).") from error
        # Frozen weights are not trained, so no update to them is sent.
        for name in own.frozen(self.code):
            model.network.get_parameter(name).requires_grad_(False)
        return model


def _card(name: str, design: networks.Design, records: Records) -> Card:
    card = Card(network=name, design=design, encoding=Schema.of(records.x), classes=None)
    if records.classes is not None:
        return card.model_copy(update={"classes": tuple(records.classes.tolist())})
    scaling = {"centre": float(records.y.mean()), "scale": float(records.y.std()) or 1.0}
    return card.model_copy(update=scaling)


def _is_saved(source: Any) -> bool:
    if not isinstance(source, str | os.PathLike):
        return False
    if Path(source).name == journal.FILE or Path(source, journal.FILE).is_file():
        raise InputError(
            "A checkpoint of federate is only for --resume. Give the model that the run saved, "
            "after as many --rounds as you want to audit."
        )
    return saved.model_file(Path(source)).suffix.lower() == ".safetensors"


def _sha256(source: Any) -> str | None:
    named = isinstance(source, str | os.PathLike)
    return sha256_of(saved.model_file(Path(source))) if named else None


def _stored(source: Any, code: nn.Module | None = None) -> Network | None:
    """The network in a model's file or a checkpoint. None if it holds bare weights for `code`."""
    path = saved.model_file(Path(source))
    content = saved.read_model(path)
    tensors, card, _ = unpack(content, path.name)
    if code is not None and not (card and card.is_user_module):
        return None
    if kept := [key for key in tensors if key.startswith(_IN_CHECKPOINT)]:
        content = pack({key.removeprefix(_IN_CHECKPOINT): tensors[key] for key in kept}, card)
    return Network.read(content, path.name, None, code).refuse_squeezing("--model")
