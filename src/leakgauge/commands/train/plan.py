"""Planning a DP-SGD run: how ε is divided between counting, encoding, calibration and the steps."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

from leakgauge.commands.train.private_warnings import unresolved_columns
from leakgauge.commands.train.request import PrivacyBudget, TrainRequest
from leakgauge.commands.train.starting_point import Classes, StartingPoint
from leakgauge.data.records import Records
from leakgauge.data.schema import Schema
from leakgauge.dp import accounting
from leakgauge.dp.accounting import GaussianEvent, Ledger
from leakgauge.dp.calibration import (
    EVENT,
    Calibration,
    ClassWeight,
    Unit,
    calibration_noise,
    split_class_weight,
)
from leakgauge.dp.dpsgd.schedule import DpSgdSchedule
from leakgauge.dp.guarantee import COUNT_SHARE, Guarantee, noisy_count
from leakgauge.dp.preprocessing import PrivateEncoding, common_classes, preprocess
from leakgauge.errors import InputError, listing
from leakgauge.messages import Message
from leakgauge.models.presets import NetworkConfig
from leakgauge.models.target import ModelWarning
from leakgauge.models.torch.calibration import calibration_warnings, plan_calibration
from leakgauge.models.torch.factory import ModelFactory
from leakgauge.models.torch.metadata import ModelMetadata
from leakgauge.models.torch.private_training import default_private_config
from leakgauge.models.torch.trained import weights_digest
from leakgauge.runtime import validation

# A batch of all units is at least this share of their noisy count.
_WHOLE = 0.95


@dataclass(frozen=True, kw_only=True)
class DpSgdPlan:
    """The network, schedule and spending so far of a DP-SGD run that is ready to start or resume.

    Attributes:
        before: The guarantee without any step of training. It has paid for the calibration.
    """

    factory: ModelFactory
    schedule: DpSgdSchedule
    before: Guarantee
    warnings: tuple[ModelWarning, ...] = ()

    def ledger_after(self, steps: int) -> Ledger:
        return self.before.ledger.plus(self.schedule.entry.model_copy(update={"steps": steps}))

    def metadata_after(self, steps: int) -> ModelMetadata:
        ledger = self.ledger_after(steps)
        guarantee = self.before.model_copy(update={"ledger": ledger, "epsilon": ledger.epsilon()})
        update = {"schedule": self.schedule, "guarantee": guarantee}
        return self.factory.metadata.model_copy(update=update)

    def with_calibration(self, calibration: Calibration) -> Self:
        metadata = self.factory.metadata.model_copy(update={"calibration": calibration})
        return replace(self, factory=replace(self.factory, metadata=metadata))

    def recalibrated(self) -> Self:
        """Return this plan without its fitted calibration, and charged for another."""
        calibration, ledger = self.factory.metadata.calibration, self.before.ledger
        assert calibration is not None
        entries = tuple(
            entry.model_copy(update={"steps": entry.steps + (entry.name == EVENT)})
            for entry in ledger.entries
        )
        before = self.before.model_copy(
            update={"ledger": ledger.model_copy(update={"entries": entries})}
        )
        unfitted = calibration.model_copy(update={"fitted": None})
        return replace(self.with_calibration(unfitted), before=before)

    def within(self, epsilon: float, wanted: int) -> Self:
        """Return this plan with `wanted` steps, or with as many as `epsilon` allows."""
        steps = accounting.max_steps_within(epsilon, self.ledger_after, wanted)
        if not steps:
            raise InputError(
                f"--epsilon {epsilon:g} does not cover one step with noise "
                f"{self.schedule.entry.noise:g}. Raise it or --noise."
            )
        return self.stopping_at(steps, wanted)

    def stopping_at(self, steps: int, wanted: int) -> Self:
        """Return this plan with `steps` steps, and a warning if more were wanted."""
        entry = self.schedule.entry.model_copy(update={"steps": steps})
        message = Message("train.warning.budget_spent", steps=steps, wanted=wanted)
        stopped = [ModelWarning(code="budget_spent", message=message)] if steps < wanted else []
        return replace(
            self,
            schedule=self.schedule.model_copy(update={"entry": entry}),
            warnings=(*self.warnings, *stopped),
        )


def count_steps(design: NetworkConfig, rate: float) -> int:
    steps = math.ceil(round(design.epochs / rate, 6))
    return validation.whole("The number of steps", steps, 1, accounting.MAX_STEPS)


def plan_dpsgd(
    origin: StartingPoint,
    records: Records,
    label: str,
    request: TrainRequest,
    privacy: PrivacyBudget,
) -> DpSgdPlan:
    """Preprocess the training set `records` privately, and calibrate the noise to the budget.

    Only noisy counts of the records, and the facts that the guarantee lists as public, shape the
    run.
    """
    # A mistyped setting is refused before anything is spent.
    param, class_weight = split_class_weight(request.param)
    origin.design(param, default_private_config(origin.name, 1))
    ledger, encoded = Ledger(delta=privacy.delta, pure=COUNT_SHARE * privacy.epsilon), None
    units = noisy_count(len(records.units), ledger.pure, privacy.entropy)

    def common() -> Classes:
        nonlocal ledger
        found, ledger = common_classes(
            records, epsilon=privacy.epsilon, ledger=ledger, units=units, entropy=privacy.entropy
        )
        return found

    design = origin.design(param, default_private_config(origin.name, units))
    classes = origin.classes(records, privacy.declared, label, common)
    origin.check_stand_ins(records)
    metadata = ModelMetadata(network=origin.name, design=design, encoding=None, classes=classes)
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
        metadata = metadata.model_copy(update={"start": weights_digest(start)})
    factory = ModelFactory(metadata, origin.code, start)
    calibration = _calibration(factory, records, privacy, units, class_weight)
    if calibration:
        metadata = metadata.model_copy(update={"calibration": calibration})
        ledger = ledger.plus(calibration.event)

    rate = 1.0 if design.batch_size >= _WHOLE * units else design.batch_size / units
    steps = count_steps(design, rate)
    noise = privacy.noise or accounting.calibrate_noise(
        privacy.epsilon, ledger, rate=rate, steps=steps
    )
    setup = DpSgdPlan(
        factory=ModelFactory(metadata, origin.code, start),
        schedule=DpSgdSchedule(
            entry=GaussianEvent(noise=noise, rate=rate, steps=steps),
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
            person_column=records.person_column,
            units=units,
            public=tuple(_public_facts(origin, metadata, privacy)),
        ),
        warnings=(
            *_setup_warnings(origin, encoded),
            *([] if calibration else calibration_warnings(metadata)),
        ),
    )
    return setup.within(privacy.epsilon, steps)


def _calibration(
    factory: ModelFactory,
    records: Records,
    privacy: PrivacyBudget,
    units: int,
    class_weight: ClassWeight | None,
) -> Calibration | None:
    unit: Unit = "record" if records.person is None else "person"
    noise = calibration_noise(
        privacy.epsilon,
        privacy.delta,
        units=units,
        classes=len(factory.metadata.classes or range(2)),
        unit=unit,
        weighted=class_weight is not None,
    )
    return plan_calibration(
        factory, records, noise, units=units, unit=unit, class_weight=class_weight
    )


def _public_facts(
    origin: StartingPoint, metadata: ModelMetadata, privacy: PrivacyBudget
) -> Iterator[str]:
    named = isinstance(metadata.encoding, Schema) and metadata.encoding.shape is None
    columns = Message("train.public.columns")
    yield columns if named else Message("train.public.shape")
    yield (
        Message("train.public.number_label")
        if metadata.classes is None
        else Message("train.public.class_label")
    )
    yield Message("train.public.settings")
    if origin.code is not None:
        yield Message("train.public.network")
        yield Message("train.public.own_encoding")
    elif origin.public:
        yield Message("train.public.weights")
    if privacy.declared.lists:
        yield Message("train.public.declared", columns=listing(privacy.declared.lists, most=50))


def _setup_warnings(
    origin: StartingPoint, encoded: PrivateEncoding | None
) -> Iterator[ModelWarning]:
    yield from unresolved_columns(encoded.unresolved if encoded else ())
    if origin.replaced:
        yield ModelWarning(
            code="batch_norm_replaced",
            message=Message("train.warning.batch_norm_replaced", layers=listing(origin.replaced)),
        )
