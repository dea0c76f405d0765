"""The server's side of a whole run: the set-up, the rounds and the hand-over."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import nn

from leakgauge.commands.federate.global_model import (
    final_setup,
    initial_weights,
    placeholder_records,
)
from leakgauge.commands.federate.hyperparameters import (
    calibration_unit,
    network_config_for,
    noise_sources,
    plan_budget,
)
from leakgauge.commands.train.starting_point import StartingPoint
from leakgauge.data import labels
from leakgauge.data.schema import PIXELS, CategoricalColumn, NumericColumn, Schema
from leakgauge.dp.guarantee import PersonUnit
from leakgauge.dp.histograms import unscaled_column
from leakgauge.dp.preprocessing import PublicDomains
from leakgauge.errors import InputError, listing
from leakgauge.federated.horizontal.budget import BudgetUsage
from leakgauge.federated.horizontal.checkpoint import RoundRecord, ServerCheckpoint
from leakgauge.federated.horizontal.config import RunConfig
from leakgauge.federated.horizontal.instructions import RecordLayout, TrainingSetup
from leakgauge.federated.horizontal.local_sgd import flatten
from leakgauge.federated.horizontal.preprocessing.client import columns_to_learn
from leakgauge.federated.horizontal.preprocessing.server import PreprocessingServer
from leakgauge.federated.horizontal.server import Aggregator, FederatedServer, weighted_mean
from leakgauge.federated.secagg.encoding import TOLERANCE
from leakgauge.federated.secagg.protocol import AggregationResult
from leakgauge.federated.secagg.server import SecAggServer
from leakgauge.models.torch.calibration import plan_calibration
from leakgauge.models.torch.factory import ModelFactory
from leakgauge.models.torch.metadata import ModelMetadata
from leakgauge.models.torch.trained import weights_digest
from leakgauge.runtime.progress import Progress, ProgressStep

_BYTES = NumericColumn(name=PIXELS, centre=0, scale=255, fill=0)
DECLARE_CLASSES = 'Check --label, or declare the classes with --public, as in y = ["ill", "well"].'


def run_setup(preprocessing: PreprocessingServer, code: nn.Module | None) -> None:
    """Leaves what was agreed in the journal."""
    terms, form = preprocessing.terms, preprocessing.form()
    declared, regression = PublicDomains("--public", terms.public), terms.regression
    declared.check([*form.columns, terms.label])
    known = {
        name: declared.category(name) if name in form.texts else declared.number(name)
        for name in (*form.columns, *([terms.label] if regression else []))
    }
    if code is not None and form.texts:
        raise InputError(f"Your network needs numbers, but {listing(form.texts)} hold text.")
    tally = preprocessing.tally(form)
    design, spending, learned = network_config_for(terms, tally.total), None, tally.columns
    if terms.privacy:
        numbers, texts = columns_to_learn(terms, form)
        design, spending = plan_budget(
            terms,
            design,
            tally.total,
            len(numbers),
            len(texts),
            # A histogram is a plain sum, through which one client could get around a robust rule.
            calibrate=preprocessing.journal.state.averaged,
        )
        preprocessing.journal.note(
            books=dict.fromkeys(terms.clients, BudgetUsage(spending=spending))
        )
        scales = preprocessing.noisy(form, spending, tally.total) if spending.counting else {}
        if texts or spending.classes:
            tally = preprocessing.tally(form, spending)
        learned = tally.columns | scales
        if form.dtype == "uint8" and len(form.shape or ()) > 1:
            learned[PIXELS] = _BYTES
    classes = None if regression else _classes(terms, form, tally.classes)
    card = ModelMetadata(network=terms.model, design=design, encoding=None, classes=classes)
    unresolved: list[str] = []
    if code is None:
        known = {name: column or learned.get(name) for name, column in known.items()}
        unresolved = [name for name, column in known.items() if not _usable(column)]
        card = card.model_copy(update=_encoding(terms, form, known, unresolved))
    else:
        made_up, origin = (
            placeholder_records(form, classes),
            StartingPoint(name=terms.model, code=code),
        )
        own = origin.classes(made_up, declared, terms.label, lambda: classes or ())
        card = card.model_copy(update={"classes": own, "start": weights_digest(code.state_dict())})
    if terms.privacy and spending:
        calibration = plan_calibration(
            ModelFactory(card, code),
            placeholder_records(form, card.classes),
            spending.calibration and spending.calibration * math.sqrt(noise_sources(terms)),
            units=tally.total,
            unit=calibration_unit(terms),
            class_weight=terms.privacy.class_weight,
        )
        card = card.model_copy(update={"calibration": calibration})
    agreed = TrainingSetup(
        form=form,
        card=card.model_dump_json(),
        size=len(flatten(ModelFactory(card, code).build(0))),
        total=tally.total,
        spending=spending,
    )
    _check_room(terms, agreed)
    preprocessing.journal.note(agreed=agreed, unresolved=tuple(unresolved))


def _usable(column: NumericColumn | CategoricalColumn | None) -> bool:
    return column is not None and column.used


def _classes(terms: RunConfig, form: RecordLayout, offered: Sequence[Any]) -> tuple[Any, ...]:
    """Each once, so that 1 at one site and "1" at another are one class."""
    listed = terms.public.get(terms.label, offered)
    distinct = list({labels.label_key(label): label for label in listed}.values())
    unlisted = terms.privacy is not None and terms.label not in terms.public
    # Booleans, indicators and a network's own outputs bring a list of their own.
    indexes = form.label != "text" and (terms.own or set(distinct) <= {0, 1})
    if len(distinct) < 2 and unlisted and indexes:
        distinct = [*{*np.array([0, 1], form.label).tolist(), *distinct}]
    if len(distinct) < 2:
        raise InputError(f"{_why_no_classes(terms)} {DECLARE_CLASSES}")
    if any(isinstance(label, str) for label in distinct):
        distinct = list(map(str, distinct))
    return tuple(labels.encode([np.array(distinct)], ["The sites together"], None)[0].tolist())


def _why_no_classes(terms: RunConfig) -> str:
    if terms.privacy is None or terms.label in terms.public:
        return "Fewer than two classes have any records."
    if terms.privacy.unit == "client":
        return "Under --unit client, no client may say which classes it holds."
    return "Fewer than two classes stand out from the noise at any one site."


def _encoding(
    terms: RunConfig,
    form: RecordLayout,
    known: dict[str, NumericColumn | CategoricalColumn | None],
    unresolved: list[str],
) -> dict[str, Any]:
    columns = [
        known[name]
        or (
            CategoricalColumn(name=name, values=()) if name in form.texts else unscaled_column(name)
        )
        for name in form.columns
    ]
    schema, label = Schema(columns=tuple(columns), shape=form.shape), known.get(terms.label)
    blind = not terms.privacy and bool(columns) and not any(map(_usable, columns))
    if blind or not schema.inputs[0] or (terms.regression and not _usable(label)):
        raise InputError(
            f"The sites cannot learn the range or the values of {listing(unresolved)} without "
            "giving too much away. Declare them with --public."
        )
    scaled = terms.regression and isinstance(label, NumericColumn)
    return {"encoding": schema} | (
        label.model_dump(include={"centre", "scale"}) if label and scaled else {}
    )


def _check_room(terms: RunConfig, agreed: TrainingSetup) -> None:
    """The scale shrinks until the cohort cannot overflow. Refuse if too few digits are left."""
    encoding = agreed.encoding(terms, terms.cohort)
    if terms.protect != "none" and len(terms.clients) / encoding.scale > TOLERANCE:
        raise InputError(
            f"Under {terms.protect}, {terms.cohort:,} clients' values of up to "
            f"{encoding.clip:,.6g} would overflow, or be rounded by more than {TOLERANCE:g}. Lower "
            "--max-value or the noise, or use fewer clients or another protection."
        )


_MAX_FIGURES = 100_000


@dataclass(frozen=True)
class HandOver:
    """`agreed` has the final card, and `released` what each site that got the model said."""

    agreed: TrainingSetup
    released: dict[str, bytes]


def ensure_setup(
    server: SecAggServer, journal: ServerCheckpoint, code: nn.Module | None, progress: Progress
) -> TrainingSetup:
    """Run the set-up, unless the journal holds its result."""
    if journal.state.agreed is None:
        progress(ProgressStep("Agreeing on the encoding"))
        run_setup(PreprocessingServer(server, journal), code)
    assert journal.state.agreed is not None
    return journal.state.agreed


def run_federation(
    server: SecAggServer,
    journal: ServerCheckpoint,
    code: nn.Module | None,
    observe: Callable[[RoundRecord, AggregationResult], RoundRecord],
    progress: Progress,
    *,
    person: PersonUnit | None,
    combine: Aggregator = weighted_mean,
) -> HandOver:
    terms = journal.state.terms
    start = initial_weights(ensure_setup(server, journal, code, progress), code, terms.seed)
    rounds = FederatedServer(
        server=server, journal=journal, start=start, combine=combine, observe=observe
    )
    before, began = len(journal.state.log), time.monotonic()

    def show(done: int) -> None:
        pace = (time.monotonic() - began) / (done - before)
        progress(ProgressStep("Rounds", done, terms.rounds, pace * (terms.rounds - done)))

    progress(ProgressStep("Rounds", before, terms.rounds))
    rounds.run(show)
    calibration = ModelMetadata.model_validate_json(rounds.agreed.card).calibration
    if calibration and journal.state.calibration is None:
        rounds.calibrate(calibration)
    agreed = final_setup(journal.state, person=person)
    released = rounds.hand_over(agreed, _MAX_FIGURES)
    journal.note(finished=True)
    return HandOver(agreed, released)
