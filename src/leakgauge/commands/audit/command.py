"""`leakgauge audit`: membership inference and further attacks on a model."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from leakgauge.commands.context import RunContext
from leakgauge.commands.groups import (
    HOLDOUT,
    MODEL,
    TRAIN,
    DataOptions,
    DeviceOptions,
    NetworkOptions,
    PriorOptions,
    RecordsOptions,
    ReferenceOptions,
    SampleWeightOptions,
    TrustOptions,
)
from leakgauge.commands.kernel import command
from leakgauge.commands.options import REQUIRED, Names, option, positional, same_as, unique_names
from leakgauge.commands.outputs import records_file
from leakgauge.errors import InputError

if TYPE_CHECKING:
    from leakgauge.attacks.membership.custom import AttackView
    from leakgauge.data.sources import Source
    from leakgauge.report.result import Report

CHECKS = ("membership", "attribute", "inversion", "extraction")
_NO_MODEL = "Without the model"


class AuditOptions(
    DataOptions,
    SampleWeightOptions,
    NetworkOptions,
    TrustOptions,
    ReferenceOptions,
    PriorOptions,
    RecordsOptions,
    DeviceOptions,
):
    """The options of `audit`."""

    model: Any = positional(
        "A .skops file, file.py:name, or a built-in one to fit: logistic, forest, boosting, mlp, "
        "cnn, lenet.",
        doc="A fitted scikit-learn estimator or Pipeline, or the path of a saved one; a trained "
        'torch module, or its class (also as "file.py:name") with `weights`; or a built-in model '
        'to fit: "logistic", "forest", "boosting", "mlp", "cnn" or "lenet".',
        kw_only=False,
        default=None,
        like=MODEL,
    )
    train: Source | None = positional(
        "The model's training records: a table, an .npz or a folder of images.",
        doc="The records that the model was trained on: `(X, y)`, a data frame, a table or .npz "
        "file, or a folder of images for each class.",
        kw_only=False,
        default=None,
        shell_default=REQUIRED,
        like=TRAIN,
    )
    holdout: Source | None = positional(
        "Records it never saw. Without them, a built-in model is fitted on half of the others.",
        kw_only=False,
        default=None,
        like=HOLDOUT,
    )
    label: Any = same_as(
        DataOptions,
        help="The column to predict, or each of several.",
        repeatable=True,
    )
    fit: Any = option(
        None,
        "A function that trains such a model, for the references.",
        doc='A function that trains such a model, or "file.py:name". `fit(x, y)` returns the model '
        "or a function that predicts; a network may be trained in place by `fit(network, x, y)`.",
        panel="Model",
        metavar="FILE.py:NAME",
        file="model",
        section="model",
    )
    predictions: Any = option(
        None,
        "Its predictions for the training records.",
        doc="In place of a model, its predictions for `train`: a file, frame or array.",
        panel=_NO_MODEL,
        metavar="FILE",
        file="input",
    )
    holdout_predictions: Any = option(
        None, "Its predictions for the holdout.", panel=_NO_MODEL, metavar="FILE", file="input"
    )
    reference_predictions: Sequence[Any] = option(
        (),
        "Those of a reference model of yours.",
        doc="Those of your own reference models, one table each, for `train` and then `holdout`, "
        "with a column `in_training`.",
        panel=_NO_MODEL,
        metavar="FILE",
        file="input",
    )
    endpoint: str | None = option(
        None, "The address of your own running `leakgauge serve`.", panel=_NO_MODEL, metavar="URL"
    )
    key: str | None = option(
        None,
        "Its key. Better set LEAKGAUGE_KEY.",
        panel=_NO_MODEL,
        metavar="KEY",
        not_in_toml="Keep keys out of this file. A service's is read from the variable "
        "LEAKGAUGE_KEY.",
    )
    stand_in: Any = option(
        None,
        "A built-in model for the references.",
        doc="A built-in model or an estimator, for the references of a model that cannot be "
        "trained again. Such an audit can fail but never pass.",
        panel=_NO_MODEL,
        metavar="MODEL",
        file="model",
    )
    check: Names = option(
        (),
        "membership (the default), attribute, inversion or extraction.",
        panel="Attack",
        metavar="NAME",
        choices=CHECKS,
    )
    secret: Names | None = option(
        None, "A column that the attribute check infers.", panel="Attack", metavar="COLUMN"
    )
    outputs: str | None = option(
        None,
        "What callers get: full (the default), round:N, top:K or labels.",
        panel="Attack",
        metavar="FILTER",
    )
    attacks: Sequence[Callable[[AttackView], Any]] = option(
        (),
        "Membership attacks of your own. Each is a function from an `AttackView` to a score for "
        "each record, and is held to the limit like a built-in one.",
        panel="Attack",
        python_only=True,
    )
    repeats: int = option(
        1,
        "Seeds to run, to show the spread. A pass needs all of them.",
        panel="Attack",
        metavar="N",
        within=(1, 100),
        recorded=True,
    )
    prior: float = same_as(PriorOptions, recorded=True)
    release: str | None = option(
        None,
        "What outsiders get: model (the file, by default) or predictions.",
        doc='What outsiders will get: "model" (the file) or "predictions" only. The default is '
        '"model", unless there is a filter or an endpoint.',
        panel="Attack",
        metavar="WHAT",
        choices=("model", "predictions"),
    )
    sample: int = option(
        250_000,
        "The most records to score. References still train on all.",
        panel="Attack",
        metavar="N",
        within=(1000, None),
        recorded=True,
    )
    by: Names = option(
        (), "Break the risk down by a column.", panel="Report", metavar="COLUMN", recorded=True
    )
    device: str = same_as(DeviceOptions, recorded=True)
    scheduler: str | None = option(
        None, "A Dask cluster to train the references.", panel="Running", metavar="ADDRESS"
    )

    @property
    def checks(self) -> tuple[str, ...]:
        return unique_names(self.check) or ("membership",)

    @property
    def secrets(self) -> tuple[str, ...]:
        return unique_names(self.secret)

    def validate(self) -> None:
        super().validate()
        if self.train is None:
            raise InputError("Give the records that the model was trained on, as train.")
        if "attribute" in self.checks and not self.secrets:
            raise InputError("--check attribute needs the column to infer. Name it with --secret.")
        if "attribute" not in self.checks and self.secrets:
            raise InputError("--secret is for the attribute check. Add --check attribute.")
        if self.by and "membership" not in self.checks:
            raise InputError("--by breaks down the membership risk. Add --check membership.")
        if not (isinstance(self.attacks, Sequence) and all(map(callable, self.attacks))):
            raise InputError("--attacks must be a list of functions.")
        if self.attacks and "membership" not in self.checks:
            raise InputError("--attacks infer membership. Add --check membership.")
        if self.endpoint and self.release == "model":
            raise InputError("--endpoint gives only predictions. Leave out --release model.")


@command(
    "audit",
    AuditOptions,
    panel="Measure leakage",
    examples=[
        "leakgauge audit train.csv --holdout test.csv --label income --model model.skops",
        "leakgauge audit data.csv --label income --model forest --param min_samples_leaf=50",
    ],
    writes=records_file,
    section="audit",
)
def audit(options: AuditOptions, run: RunContext) -> Report:
    """Measure what a model reveals about the people in its training data.

    The main attack is membership inference. Neither the model nor the data is changed.

    Raises:
        InputError: The data, the model or a setting is wrong or ambiguous.
    """
    from leakgauge.commands.audit.inputs import (
        ModelSpec,
        connect_endpoint,
        output_filter,
        prepare_inputs,
    )
    from leakgauge.commands.audit.recorded_split import apply_recorded_split
    from leakgauge.commands.audit.run import RECORDS_FILE, run_audit
    from leakgauge.commands.audit.settings import AuditConfig
    from leakgauge.report.result import Report

    assert options.train is not None
    with connect_endpoint(options.endpoint, options.key, run.progress) as remote:
        settings = AuditConfig(
            options=options,
            policy=run.policy,
            progress=run.progress,
            outputs=output_filter(options.outputs, remote),
        )
        spec = ModelSpec(
            model=options.model,
            stand_in=options.stand_in,
            predictions=options.predictions,
            holdout_predictions=options.holdout_predictions,
            reference_predictions=list(options.reference_predictions),
            remote=remote,
        )
        target, stand_in = spec.targets(run.model_options, holdout=options.holdout is not None)
        read = run.reader(
            options.train,
            options.holdout,
            context=(*options.by, *options.secrets),
            features_optional=options.predictions is not None,
        )
        split = apply_recorded_split(target, read(target.expected), options.train, run)
        inputs = prepare_inputs(
            spec,
            split.target,
            stand_in,
            split.data,
            references=options.references if settings.needs_references else 0,
            options=run.read_options(),
            shown=settings.outputs,
        )
        result = run_audit(inputs, settings)
    if split.rows is not None and RECORDS_FILE in result.attachments:
        result.attachments[RECORDS_FILE]["row"] = split.rows
    return Report(result.report, result.attachments)
