"""Deciding, before the first step, how a budget is spent."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from leakgauge.core import checks
from leakgauge.core.errors import InputError, listing
from leakgauge.core.findings import Caution
from leakgauge.core.records import Records
from leakgauge.data.labels import label_key
from leakgauge.data.schema import Schema
from leakgauge.models.neural.blueprint import Blueprint
from leakgauge.models.neural.card import Card
from leakgauge.models.neural.networks import Design
from leakgauge.models.neural.private import default_design
from leakgauge.models.neural.trained import digest
from leakgauge.privacy import accounting
from leakgauge.privacy.accounting import Gaussian, Ledger
from leakgauge.privacy.dpsgd.settings import Schedule
from leakgauge.privacy.guarantee import COUNT_SHARE, Guarantee, noisy_count
from leakgauge.privacy.preprocessing import Preprocessing, common_classes, preprocess
from leakgauge.workflows.train.origin import Classes, Origin
from leakgauge.workflows.train.request import Privacy, Request

# A batch of all units is at least this share of their noisy count.
_WHOLE = 0.95


@dataclass(frozen=True, kw_only=True)
class Setup:
    """A private run that is ready to start or to go on.

    Attributes:
        before: The guarantee without any step of training.
    """

    factory: Blueprint
    schedule: Schedule
    before: Guarantee
    cautions: tuple[Caution, ...] = ()

    def ledger_after(self, steps: int) -> Ledger:
        return self.before.ledger.plus(self.schedule.entry.model_copy(update={"steps": steps}))

    def metadata_after(self, steps: int) -> Card:
        ledger = self.ledger_after(steps)
        guarantee = self.before.model_copy(update={"ledger": ledger, "epsilon": ledger.epsilon()})
        update = {"schedule": self.schedule, "guarantee": guarantee}
        return self.factory.metadata.model_copy(update=update)

    def within(self, epsilon: float, wanted: int) -> Self:
        """This run, for `wanted` steps or until the budget is spent."""
        steps = accounting.most_steps(epsilon, self.ledger_after, wanted)
        if not steps:
            raise InputError(
                f"--epsilon {epsilon:g} does not cover one step with noise "
                f"{self.schedule.entry.noise:g}. Raise it or --noise."
            )
        entry = self.schedule.entry.model_copy(update={"steps": steps})
        message = f"Training stops after {steps:,} of {wanted:,} steps, when ε reaches its budget."
        stopped = [Caution(code="budget_spent", message=message)] if steps < wanted else []
        return replace(
            self,
            schedule=self.schedule.model_copy(update={"entry": entry}),
            cautions=(*self.cautions, *stopped),
        )


def steps_of(design: Design, rate: float) -> int:
    steps = math.ceil(round(design.epochs / rate, 6))
    return checks.whole("The number of steps", steps, 1, accounting.MAX_STEPS)


def set_up(
    origin: Origin, records: Records, label: str, request: Request, privacy: Privacy
) -> Setup:
    """`records` is the training set. Only noisy counts of it and listed facts shape the run."""
    # A mistyped setting is refused before anything is spent.
    origin.design(request.param, default_design(origin.name, 1))
    ledger, encoded = Ledger(delta=privacy.delta, pure=COUNT_SHARE * privacy.epsilon), None
    units = noisy_count(len(records.units), ledger.pure, privacy.entropy)

    def common() -> Classes:
        nonlocal ledger
        found, ledger = common_classes(
            records, epsilon=privacy.epsilon, ledger=ledger, units=units, entropy=privacy.entropy
        )
        return found

    design = origin.design(request.param, default_design(origin.name, units))
    classes = origin.classes(records, privacy.declared, label, common)
    origin.check_stand_ins(records)
    metadata = Card(network=origin.name, design=design, encoding=None, classes=classes)
    if origin.public:
        kept = {
            key: getattr(origin.public.metadata, key) for key in ("encoding", "centre", "scale")
        }
        metadata = metadata.model_copy(update=kept)
    elif origin.code is None:
        encoded = preprocess(
            records,
            privacy.declared,
            label=label,
            epsilon=privacy.epsilon,
            ledger=ledger,
            units=units,
            entropy=privacy.entropy,
        )
        scale = encoded.label.model_dump(include={"centre", "scale"}) if encoded.label else {}
        metadata, ledger = (
            metadata.model_copy(update={"encoding": encoded.schema, **scale}),
            encoded.ledger,
        )
    if start := origin.start(metadata, request.seed):
        metadata = metadata.model_copy(update={"start": digest(start)})

    rate = 1.0 if design.batch_size >= _WHOLE * units else design.batch_size / units
    steps = steps_of(design, rate)
    noise = privacy.noise or accounting.noise_for(privacy.epsilon, ledger, rate=rate, steps=steps)
    setup = Setup(
        factory=Blueprint(metadata, origin.code, start),
        schedule=Schedule(
            entry=Gaussian(noise=noise, rate=rate, steps=steps),
            clip=privacy.clip or 1.0,
            adaptive=privacy.adaptive,
            learning_rate=design.learning_rate,
            weight_decay=design.weight_decay,
            units=units,
        ),
        before=Guarantee(
            epsilon=ledger.epsilon(),
            ledger=ledger,
            unit="record" if records.person is None else "person",
            units=units,
            public=tuple(_public(origin, metadata, privacy)),
        ),
        cautions=tuple(_cautions(origin, encoded)),
    )
    return setup.within(privacy.epsilon, steps)


def _public(origin: Origin, metadata: Card, privacy: Privacy) -> Iterator[str]:
    named = isinstance(metadata.encoding, Schema) and metadata.encoding.shape is None
    columns = "The file's text encoding, the columns' names, and which hold numbers"
    yield columns if named else "The shape of a record"
    yield (
        "that the label is a number"
        if metadata.classes is None
        else "that the label is a class, and its type"
    )
    yield "the settings"
    if origin.code is not None:
        yield "the network and the weights that it started from"
        yield "any scaling or encoding that you applied to the data"
    elif origin.public:
        yield "the weights that it started from, and their encoding"
    if privacy.declared.lists:
        yield f"what you declared about {listing(privacy.declared.lists, most=50)}"


def rare_classes(metadata: Card, records: Records) -> list[Caution]:
    """The warning for classes that the model lacks. It is outside ε, so is never to be saved."""
    if metadata.classes is None or records.classes is None:
        return []
    present = records.classes[np.unique(records.y)].tolist()
    if not (omitted := set(map(label_key, present)) - set(map(label_key, metadata.classes))):
        return []
    message = (
        f"The model leaves out {len(omitted):,} classes that are not declared, or that too few "
        "hold to stand out from the noise. Declare the classes with --public to keep them."
    )
    return [Caution(code="rare_class", message=message)]


def _cautions(origin: Origin, encoded: Preprocessing | None) -> Iterator[Caution]:
    if encoded and encoded.unresolved:
        yield Caution(
            code="unresolved_column",
            message=f"No value or range of {listing(encoded.unresolved)} was common enough to "
            "stand out from the noise, so the model can make little use of them. Declare them "
            "with --public, or --drop them.",
        )
    if origin.replaced:
        yield Caution(
            code="batch_norm_replaced",
            message=f"BatchNorm mixes records, so GroupNorm took its place at "
            f"{listing(origin.replaced)}.",
        )
