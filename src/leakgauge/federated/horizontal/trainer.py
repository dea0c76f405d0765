"""A client's local training in one round, with the clipping and noise that the run requires."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from leakgauge.data.records import Records
from leakgauge.dp.accounting import GaussianEvent
from leakgauge.dp.bounded_sums import add_noise
from leakgauge.dp.entropy import Entropy
from leakgauge.federated.horizontal.budget import BudgetPlan
from leakgauge.federated.horizontal.config import RunConfig
from leakgauge.federated.horizontal.instructions import GRID, RecordLayout, TrainingSetup, Weights
from leakgauge.federated.horizontal.local_sgd import (
    ClientDefence,
    LocalSgd,
    assign,
    flatten,
    local_update,
    trainable,
)
from leakgauge.federated.messages import Refused
from leakgauge.federated.secagg.encoding import FixedPoint
from leakgauge.models.presets import NetworkConfig, configure_network
from leakgauge.models.torch.calibration import exact_histogram
from leakgauge.models.torch.factory import ModelFactory
from leakgauge.models.torch.metadata import ModelMetadata
from leakgauge.models.torch.model import TorchModel, to_network_input
from leakgauge.stats.arrays import Floats, Ints
from leakgauge.stats.seeds import stream, subseed
from leakgauge.stats.units import Units

_ENCODED_AT_ONCE = 2_000_000


def local_sgd_of(design: NetworkConfig, *, fedsgd: bool) -> LocalSgd:
    return LocalSgd(
        learning_rate=design.learning_rate,
        epochs=design.epochs,
        batch_size=None if fedsgd else design.batch_size,
        weight_decay=design.weight_decay,
    )


def sent_indices(terms: RunConfig, agreed: TrainingSetup, number: int) -> Ints | slice:
    """Return which of the model's values a round sends, drawn from the public seed alone."""
    if terms.keep == 1:
        return slice(None)
    rng = stream(terms.seed, "sent values", number)
    return np.sort(rng.choice(agreed.size, agreed.sent(terms), replace=False))


def in_layout(records: Records, form: RecordLayout) -> Records:
    """Put the columns in the agreed order, which is all that the user's own network goes by."""
    if not isinstance(records.x, pd.DataFrame):
        return records
    return replace(records, x=records.x.rename(columns=str)[list(form.columns)])


def encode_records(model: TorchModel, records: Records) -> tuple[Tensor, Tensor]:
    size = max(_ENCODED_AT_ONCE // math.prod(records.x.shape[1:]), 1)
    x = torch.cat(
        [to_network_input(model.encode(b.x), model.network) for b in records.batches(size)]
    )
    return x, model.targets(records)


@dataclass(frozen=True, kw_only=True)
class ClientTrainer:
    """Holds one site's model and encoded records, and computes its update in each round."""

    terms: RunConfig
    agreed: TrainingSetup
    name: str
    records: Records
    weight: int
    code: nn.Module | None
    entropy: Entropy

    def update(self, weights: Weights, number: int, encoding: FixedPoint) -> Weights | Floats:
        """Return the values of its update that this round sends. Under DP, charge it first."""
        terms, spending, start = self.terms, self.agreed.spending, torch.from_numpy(weights)
        index = sent_indices(terms, self.agreed, number)
        if terms.privacy is None:
            return self._plain(start, number).numpy()[index]
        assert spending is not None
        # Each of two neighbouring sums is rounded, which can move them further apart.
        slack = (
            2 * encoding.rounding_l2(self.agreed.sent(terms)) if terms.privacy.share_noise else 0
        )
        noise = spending.noise * (1 + slack / spending.reach)
        noise /= math.sqrt(terms.sharers(terms.fewest))
        if terms.privacy.unit == "record":
            return self._dithered(self._by_record(start, spending, noise).numpy()[index])

        from leakgauge.models.torch.fedavg import clip_update

        update = self._plain(start, number)
        share = min(len(self.records) / terms.privacy.weight_cap, 1)
        bounded = (
            share * clip_update(torch.from_numpy(update.numpy()[index]), spending.clip).numpy()
        )
        # Rounding to float32 afterwards discards the low bits, where samplers betray the sum.
        noisy = bounded + noise * spending.clip * self.entropy.normal(len(bounded))
        return self._dithered(np.asarray(noisy, dtype=np.float32))

    def calibration_histogram(self, weights: Weights) -> Floats:
        """Return its noisy histogram of the margins of the model `weights`. Charge it first."""
        terms, spending, plan = self.terms, self.agreed.spending, self.card.calibration
        assert terms.privacy is not None
        assert spending is not None
        assert spending.calibration is not None
        assert plan is not None
        assign(self._model.network, torch.from_numpy(weights))
        records = in_layout(self.records, self.agreed.form)
        whole = Units(np.zeros(len(records), np.int64)) if terms.privacy.unit == "client" else None
        # Each of two neighbouring histograms is rounded to a grid, by up to half a step a count.
        reach = plan.sensitivity + GRID * math.sqrt(plan.size)
        spread = spending.calibration * reach / math.sqrt(terms.sharers(terms.fewest))
        noisy = add_noise(exact_histogram(self._model, records, plan, whole), spread, self.entropy)
        # That also discards the low bits, where samplers betray the count.
        return np.asarray(np.round(noisy / GRID) * GRID)

    def _dithered(self, noisy: Weights) -> Weights | Floats:
        """With shared noise, fill the bits below float32's last with random ones.

        Otherwise the zeros at the end of an exact sum would give the size of its smallest term,
        which has only one site's share of the noise.
        """
        if self.terms.colluders is None:
            return noisy
        return np.asarray(noisy + 4 * np.spacing(noisy) * self.entropy.normal(len(noisy)))

    @cached_property
    def card(self) -> ModelMetadata:
        card = ModelMetadata.model_validate_json(self.agreed.card)
        terms = self.terms
        asked = configure_network(terms.model, terms.param, card.design)
        if (card.network, card.is_user_module, card.design) != (terms.model, terms.own, asked):
            raise Refused("the model is not the one in its terms")
        return card

    @cached_property
    def _model(self) -> TorchModel:
        factory = ModelFactory(self.card, self.code)
        model = factory.wrap(factory.build(0), in_layout(self.records, self.agreed.form))
        if len(flatten(model.network)) != self.agreed.size:
            raise Refused("its network does not have the round's number of weights")
        return model

    @cached_property
    def _data(self) -> tuple[Tensor, Tensor]:
        return encode_records(self._model, in_layout(self.records, self.agreed.form))

    @cached_property
    def _defence(self) -> ClientDefence | None:
        if self.terms.defence is None:
            return None
        from leakgauge.federated.horizontal.defences import parse_defence

        return parse_defence(self.terms.defence)

    def _plain(self, start: Tensor, number: int) -> Tensor:
        return local_update(
            self._model,
            start,
            *self._data,
            local_sgd_of(self.card.design, fedsgd=self.terms.fedsgd),
            defence=self._defence,
            seed=subseed(self.terms.seed, f"batches of {self.name}", number),
            entropy=self.entropy,
        )

    def _by_record(self, start: Tensor, spending: BudgetPlan, noise: float) -> Tensor:
        # Opacus is slow to import, and only this needs it.
        from leakgauge.models.torch.fedavg import run_private_sgd
        from leakgauge.models.torch.private_training import PerRecordLoss

        model = self._model
        assign(model.network, start)
        assert spending.learning_rate is not None
        update = torch.zeros_like(start)
        update[: sum(weight.numel() for weight in trainable(model.network))] = run_private_sgd(
            PerRecordLoss(model.network, model.losses),
            self._data,
            self.records.units,
            GaussianEvent(noise=noise, rate=spending.rate, steps=spending.steps),
            clip=spending.clip,
            learning_rate=spending.learning_rate,
            entropy=self.entropy,
            count=self.weight,
        )
        return update
