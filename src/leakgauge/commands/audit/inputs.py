"""The inputs of an audit: the target model or its predictions, the data, and the references."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd

from leakgauge.data import predictions as files
from leakgauge.data.predictions import Predictions
from leakgauge.data.sources import Dataset
from leakgauge.data.tables import ReadOptions
from leakgauge.errors import InputError, first_line, quote, suggestion
from leakgauge.messages import Message
from leakgauge.models.base import Model, Recipe, compute_signals
from leakgauge.models.loader import load_model, with_recipe
from leakgauge.models.output_filter import FULL, OutputFilter
from leakgauge.models.presets import BUILT_IN
from leakgauge.models.references.layout import MAX_REFERENCES
from leakgauge.models.remote import RemoteModel, connect
from leakgauge.models.signals import Signals
from leakgauge.models.sklearn import adapter
from leakgauge.models.target import LoadOptions, TargetModel
from leakgauge.runtime.progress import Progress
from leakgauge.stats.arrays import Floats, Mask

KEY_VARIABLE = "LEAKGAUGE_KEY"


@contextmanager
def connect_endpoint(
    endpoint: str | None, key: str | None, progress: Progress
) -> Iterator[RemoteModel | None]:
    """Connect to the user's prediction service, or yield None if no endpoint was given."""
    if endpoint is None:
        if key is not None:
            raise InputError("--key goes with --endpoint. Give the service's address too.")
        yield None
        return
    if not (key := key or os.environ.get(KEY_VARIABLE)):
        raise InputError(
            f"--endpoint needs a key from `leakgauge keys add`. Put it in {KEY_VARIABLE}, or give "
            "it with --key."
        )
    with connect(endpoint, key, progress) as remote:
        yield remote


def output_filter(outputs: str | None, remote: RemoteModel | None) -> OutputFilter:
    """Return the filter on the model's outputs: the one asked for, or the service's own."""
    asked = None if outputs is None else OutputFilter.parse(outputs)
    if remote and asked not in (None, remote.filter):
        raise InputError(
            f"The service answers with {remote.filter.name}, not {outputs}. Leave out --outputs."
        )
    return remote.filter if remote else asked or FULL


def _remote_target(remote: RemoteModel) -> TargetModel:
    return TargetModel(
        name=Message("audit.model.service"),
        fitted=lambda _: remote,
        recipe=None,
        why_no_recipe="Audit its file with --model, or name its training function with --fit",
        expected=remote.expected,
        sha256=remote.description.model_sha256,
    )


def _with_fit(target: TargetModel, options: LoadOptions) -> TargetModel:
    """Give a model that is known only by its predictions the recipe of --fit, if there is one."""
    return target if options.fit is None else with_recipe(target, options)


_FEWEST_ONLINE, _FEWEST_OFFLINE = 4, 2
# Four random halves show seven records in eight both in and out.
_SEEN_BOTH_WAYS = 0.8


@dataclass(frozen=True)
class SuppliedReferences:
    """The user's own reference models: their signals, and the rows that each trained on."""

    signals: Sequence[Signals]
    included: Mask


def read_supplied_references(
    data: Dataset, sources: Sequence[Predictions], options: ReadOptions, shown: OutputFilter
) -> SuppliedReferences:
    """Read the predictions of the user's reference models, and check how they were trained.

    Each must have trained on whole people, and on equal shares of the training set and the holdout.
    """
    records, members = data.records, data.sizes[0]
    if len(sources) > MAX_REFERENCES:
        raise InputError(
            f"--reference-predictions takes at most {MAX_REFERENCES} models. Leave out the rest."
        )
    sides = np.split(records.units.codes, [members])
    noise = np.sqrt(sum(1 / len(np.unique(side)) for side in sides)) / 2
    signals, included = [], []
    for number, source in enumerate(sources, 1):
        frame, name = files.read_predictions(source, f"reference {number}", options)
        outputs = files.to_outputs(frame, name, records, data.label)
        signals.append(compute_signals(None, outputs, records, weights=False, shown=shown))
        included.append(files.training_mask(frame, name))
        if (records.units.any(included[-1]) & records.units.any(~included[-1])).any():
            raise InputError(
                f"{name} trained on only some of a person's records. With --person, train each "
                "reference on whole people."
            )
        inside, outside = (part.mean() for part in np.split(included[-1], [members]))
        # Otherwise the references would hand the attacker the very answer that is scored.
        if abs(inside - outside) > 5 * noise or included[-1].all():
            raise InputError(
                f"{name} trained on {inside:.0%} of the training set and {outside:.0%} of the "
                "holdout. Train each reference on a random part of both together, or on neither."
            )
    online = bool(np.any(included))
    if len(sources) < (fewest := _FEWEST_ONLINE if online else _FEWEST_OFFLINE):
        raise InputError(
            f"--reference-predictions needs at least {fewest} such models, not "
            f"{len(sources)}. Repeat the flag for each."
        )
    both = float(np.mean(np.any(included, axis=0) & ~np.all(included, axis=0)))
    if online and both < _SEEN_BOTH_WAYS:
        raise InputError(
            f"Only {both:.0%} of the records are in the training of one reference and out of "
            "another's. Train the references in pairs, on complementary halves."
        )
    return SuppliedReferences(signals, np.array(included))


ReferenceSource = Literal["retrained", "supplied", "supplied_offline", "stand_in", "none"]
"""Where the references come from."""


@dataclass(frozen=True, kw_only=True)
class ModelSpec:
    """The model, predictions or service to audit, as given. See `leakgauge.audit` for each."""

    model: Any
    stand_in: Any
    predictions: Predictions | None
    holdout_predictions: Predictions | None
    reference_predictions: Sequence[Predictions]
    remote: RemoteModel | None = None

    def targets(
        self, options: LoadOptions, *, holdout: bool
    ) -> tuple[TargetModel, TargetModel | None]:
        """Load the target model and any stand-in, after checking that the options fit together."""
        given = (self.predictions is not None, self.holdout_predictions is not None)
        if sum([self.model is not None, self.remote is not None, any(given)]) != 1:
            raise InputError(
                "Give either --model (your model's file, or a built-in one such as forest), or "
                "--predictions and --holdout-predictions, or --endpoint."
            )
        if any(given) and not (all(given) and holdout):
            raise InputError(
                "--predictions, --holdout and --holdout-predictions go together. Give all three "
                "or, if there is no holdout, the model itself with --model."
            )
        if self.stand_in is not None and self.reference_predictions:
            raise InputError("Give either --stand-in or --reference-predictions, not both.")

        stand_in = None
        if self.stand_in is not None:
            stand_in, options = self._stand_in(options), replace(options, param={})
        if self.model is None and options.param:
            raise InputError("--param goes with --model or --stand-in. Give one, or leave it out.")
        if any(given):
            name: str = Message("audit.model.predictions")
            if isinstance(self.predictions, str | Path):
                name = Path(self.predictions).name
            return _with_fit(TargetModel(name=name, fitted=None, recipe=None), options), stand_in
        if self.remote:
            target = _with_fit(_remote_target(self.remote), options)
        else:
            target = load_model(self.model, options)
        if options.device != "cpu" and not any(t and t.is_network for t in (target, stand_in)):
            raise InputError(
                f"--device is for networks, and {target.name} runs on the CPU. Leave it out."
            )
        if target.fitted is None and (stand_in or self.reference_predictions):
            raise InputError(
                f"{target.name} is fitted by the audit, so it is its own reference. Leave out "
                "--stand-in and --reference-predictions."
            )
        weaker = self.remote or stand_in or self.reference_predictions
        if target.fitted is not None and not holdout and weaker:
            raise InputError(
                f"Without --holdout, the audit must train exact copies of {target.name}. Give "
                "--holdout, or give the model itself with no --stand-in or --reference-predictions."
            )
        return target, stand_in

    def _stand_in(self, options: LoadOptions) -> TargetModel:
        if hasattr(self.stand_in, "get_params"):
            return adapter.recipe_only_target(self.stand_in)
        if self.stand_in not in BUILT_IN:
            remedy = suggestion(self.stand_in, BUILT_IN)
            raise InputError(f"--stand-in {quote(self.stand_in)} is not a built-in model. {remedy}")
        return load_model(self.stand_in, replace(options, weights=None, fit=None))


@dataclass(frozen=True, kw_only=True)
class AuditInputs:
    """The target model, its data and the source of its reference models, ready to audit.

    Attributes:
        model: The fitted target. With neither it nor `outputs`, `recipe` is fitted to make one.
        outputs: The target's, for every row, where only predictions were given.
        recipe: Trains the references, unless `basis` says that there are others or none.
    """

    target: TargetModel
    data: Dataset
    basis: ReferenceSource
    model: Model | None = None
    outputs: Floats | None = None
    recipe: Recipe | None = None
    supplied: SuppliedReferences | None = None

    @property
    def fitted_here(self) -> bool:
        """Whether the audit fits the target itself, from `recipe`."""
        return self.model is None and self.outputs is None

    @property
    def has_holdout(self) -> bool:
        return len(self.data.sizes) > 1

    @property
    def can_cross_validate(self) -> bool:
        """Whether the model is at hand and exact copies of it can be trained."""
        return self.basis == "retrained" and self.outputs is None and not self.remote

    @property
    def holdout_unweighted(self) -> bool:
        """Whether only the training set has sample weights, so that nothing can train on both."""
        weight = self.data.records.weight
        return weight is not None and bool(np.isnan(weight).any())

    @property
    def remote(self) -> RemoteModel | None:
        return self.model if isinstance(self.model, RemoteModel) else None

    @property
    def units_word(self) -> Message:
        """What the audit counts, as a sentence names it: records, or people with --person."""
        people = self.data.records.person is not None
        return Message("audit.units.people" if people else "audit.units.records")

    @property
    def categories(self) -> frozenset[str]:
        """The columns whose values the model looks up, even if they are numbers."""
        forms = self.target.expected.forms
        return frozenset(name for name, form in forms.items() if form.kind == "category")

    @property
    def labels_only(self) -> bool:
        """Whether the predictions that were given are classes and not probabilities."""
        given = self.outputs is not None and self.data.records.classes is not None
        return given and bool(np.isin(np.asarray(self.outputs), (0, -np.inf)).all())


def prepare_inputs(
    spec: ModelSpec,
    target: TargetModel,
    stand_in: TargetModel | None,
    data: Dataset,
    *,
    references: int,
    options: ReadOptions,
    shown: OutputFilter = FULL,
) -> AuditInputs:
    """Pair the target with the data, and decide where its reference models come from.

    `shown` is the output filter, which is applied to the user's own references too.
    """
    shown.check(regression=data.records.classes is None)
    plan = AuditInputs(target=target, data=data, basis="none")
    if spec.predictions is not None:
        plan = _with_predictions(plan, spec, options)
    elif target.fitted is not None:
        with prediction_errors(plan):
            plan = replace(plan, model=target.fitted(data.records))

    records = plan.data.records
    if spec.reference_predictions:
        supplied = read_supplied_references(plan.data, spec.reference_predictions, options, shown)
        basis: ReferenceSource = "supplied" if supplied.included.any() else "supplied_offline"
        return replace(plan, basis=basis, supplied=supplied)
    if stand_in and stand_in.recipe and references:
        if not records.has_features:
            raise InputError(
                f"--stand-in needs features to train on, and {data.names[0]} has none. Give "
                "them beside the labels, or leave out --stand-in."
            )
        return replace(plan, basis="stand_in", recipe=stand_in.recipe(records))
    if target.recipe and (references or plan.fitted_here):
        return replace(
            plan, basis="retrained" if references else "none", recipe=target.recipe(records)
        )
    if references and plan.model is not None:
        weaker = "--stand-in or --references 0"
        weaker = weaker if plan.has_holdout else f"--holdout and either {weaker}"
        raise InputError(
            f"{target.name} cannot be trained again for the references. {target.why_no_recipe}, "
            f"or settle for a weaker audit with {weaker}."
        )
    return plan


@contextmanager
def prediction_errors(plan: AuditInputs, *, made_up: bool = False) -> Iterator[None]:
    """Turn the model's own errors into one that the user can act on."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        where, remedy = (
            " and ".join(plan.data.names),
            "Give the records in the form that it was trained on.",
        )
        if made_up:
            where = f"records made up from {where}"
            remedy = "This check needs a model that answers for any mix of the columns' values."
        raise InputError(
            f"{plan.target.name} cannot predict on {where} ({first_line(error)}). {remedy}"
        ) from error


def _with_predictions(plan: AuditInputs, spec: ModelSpec, options: ReadOptions) -> AuditInputs:
    data, outputs = plan.data, []
    sources = {"predictions": spec.predictions, "holdout_predictions": spec.holdout_predictions}
    rows = np.split(np.arange(len(data.records)), data.sizes[:1])
    for (role, source), own in zip(sources.items(), rows, strict=True):
        frame, name = files.read_predictions(source, role, options)
        outputs.append(files.to_outputs(frame, name, data.records.take(own), data.label))
    if isinstance(x := data.records.x, pd.DataFrame):
        # One file may serve as both. Predictions among the features would look like a shift.
        copies = files.prediction_columns(list(frame), data.records)
        data = replace(
            data, records=replace(data.records, x=x.drop(columns=copies, errors="ignore"))
        )
    return replace(plan, data=data, outputs=np.concatenate(outputs))
