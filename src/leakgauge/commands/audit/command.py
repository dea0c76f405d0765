"""`leakgauge.audit`."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from leakgauge.commands.audit.inputs import (
    ModelSpec,
    connect_endpoint,
    output_filter,
    prepare_inputs,
)
from leakgauge.commands.audit.run import run_audit
from leakgauge.commands.audit.settings import AuditConfig
from leakgauge.commands.common import command, names, records_file, showing_progress
from leakgauge.commands.options import Limits, Location, Names
from leakgauge.commands.reading import reader
from leakgauge.data.sources import Source
from leakgauge.data.tables import ReadOptions
from leakgauge.errors import InputError
from leakgauge.models.output_filter import FULL
from leakgauge.models.target import LoadOptions
from leakgauge.report.policy import Policy
from leakgauge.report.result import Report


@command("audit", writes=records_file)
def audit(
    model: Any = None,
    train: Source | None = None,
    holdout: Source | None = None,
    *,
    label: str | None = None,
    drop: Names = (),
    person: str | None = None,
    task: str | None = None,
    param: Mapping[str, object] | None = None,
    weights: Any = None,
    fit: Any = None,
    predictions: Any = None,
    holdout_predictions: Any = None,
    reference_predictions: Sequence[Any] = (),
    endpoint: str | None = None,
    key: str | None = None,
    stand_in: Any = None,
    check: Names = (),
    secret: Names | None = None,
    outputs: str | None = None,
    references: int = 8,
    repeats: int = 1,
    prior: float = 0.01,
    sample: int = 250_000,
    by: Names = (),
    release: str | None = None,
    policy: Limits = None,
    include_records: bool = False,
    trust_pickle: bool = False,
    trust_type: Names = (),
    encoding: str | None = None,
    decimal: str | None = None,
    sheet: str | None = None,
    text: Names = (),
    image_size: int | None = None,
    seed: int = 0,
    jobs: int | None = None,
    device: str = "cpu",
    cache: Location | None = None,
    scheduler: str | None = None,
    quiet: bool = False,
    out: Location | None = None,
    overwrite: bool = False,
) -> Report:
    """Measure what a model reveals of the records that it was trained on.

    Neither the model nor the data is changed.

    Args:
        model: A fitted scikit-learn estimator or Pipeline, or the path of a saved one; a trained
            torch module, or its class (also as "file.py:name") with `weights`; or a built-in model
            to fit: "logistic", "forest", "boosting", "mlp", "cnn" or "lenet".
        train: The records that the model was trained on: `(X, y)`, a data frame, a table or .npz
            file, or a folder of images for each class.
        holdout: Records of the same kind that it never saw. Without them, a built-in model is
            fitted on a random half of `train`.
        label: The label's column, for a data frame or a table.
        drop: Columns that are not features.
        person: The column that says whose record it is. People are then the protected unit.
        task: "classification" or "regression", where the labels would suggest the other.
        param: Settings of a built-in model or stand-in.
        weights: Of your own network: a .safetensors file or a state_dict.
        fit: Its training function, `fit(network, x, y)`, or "file.py:name".
        predictions: In place of a model, its predictions for `train`: a file, frame or array.
        holdout_predictions: The same for `holdout`.
        reference_predictions: Those of your own reference models, one table each, for `train` and
            then `holdout`, with a column `in_training`.
        endpoint: In place of a model, the address of your own running `leakgauge serve`.
        key: A key for that service. The default is the variable LEAKGAUGE_KEY.
        stand_in: A built-in model or an estimator, for the references of a model that cannot be
            trained again. Such an audit can fail but never pass.
        check: What to measure: "membership", which is the default, "attribute", "inversion" or
            "extraction".
        secret: The column or columns that the attribute check infers, each on its own.
        outputs: What callers get: "full", which is the default, "round:N", "top:K" or "labels".
        references: How many copies of the model the attacker trains. They are the audit's cost.
        repeats: Run under this many seeds and show the spread. A pass then needs all of them.
        prior: The share of the people checked who are in the training set, for `precision`.
        sample: The most records to score. References still train on all.
        by: Columns to break the risk down by.
        release: What outsiders will get: "model" (the file) or "predictions" only. The default is
            "model", unless there is a filter or an endpoint.
        policy: Limits, as a TOML file or a mapping of the same shape.
        include_records: Also give each record's risk and any rebuilt images, which are as
            sensitive as the data.
        trust_pickle: Allow .joblib and .pkl files, which can run any code when loaded.
        trust_type: Further types to allow in a .skops file.
        encoding: Of a text file, in place of the one inferred.
        decimal: "." or ",", where a file leaves that open.
        sheet: The sheet of a workbook that has several.
        text: Columns to read as text although they look numeric.
        image_size: Scale a folder's images to this square.
        seed: Makes the audit repeat.
        jobs: How many cores to use. The default is all.
        device: Where networks run: "cpu", "cuda" or "mps".
        cache: A folder that keeps the references' outputs, so that none is trained twice.
        scheduler: The address of a Dask cluster that trains the references.
        quiet: Show no progress.
        out: A folder to save the report in.
        overwrite: Also replace what another command or you put in `out`, or a private model.

    Raises:
        InputError: The data, the model or a setting is wrong or ambiguous.
    """
    if train is None:
        raise InputError("Give the records that the model was trained on, as train.")
    with (
        showing_progress(quiet=quiet) as progress,
        connect_endpoint(endpoint, key, progress) as remote,
    ):
        shown = output_filter(outputs, remote)
        if remote and release == "model":
            raise InputError("--endpoint gives only predictions. Leave out --release model.")
        if release is None:
            release = "model" if shown == FULL and not remote else "predictions"
        settings = AuditConfig(
            references=references,
            repeats=repeats,
            prior=prior,
            by=names(by),
            release=release,
            policy=Policy.load(policy),
            include_records=include_records,
            sample=sample,
            cache=None if cache is None else Path(cache),
            scheduler=scheduler,
            device=device,
            seed=seed,
            jobs=jobs,
            progress=progress,
            outputs=shown,
            checks=names(check) or ("membership",),
            secrets=names(secret),
        )
        options = ReadOptions(encoding=encoding, decimal=decimal, sheet=sheet, text=names(text))
        offer = ModelSpec(
            model=model,
            stand_in=stand_in,
            predictions=predictions,
            holdout_predictions=holdout_predictions,
            reference_predictions=list(reference_predictions),
            remote=remote,
        )
        how = LoadOptions(
            param=param or {},
            weights=weights,
            fit=fit,
            device=device,
            trust_pickle=trust_pickle,
            trust_type=names(trust_type),
        )
        target, substitute = offer.targets(how, holdout=holdout is not None)
        load = reader(
            train,
            holdout,
            label=label,
            drop=drop,
            person=person,
            task=task,
            encoding=encoding,
            decimal=decimal,
            sheet=sheet,
            text=text,
            image_size=image_size,
            context=(*settings.by, *settings.secrets),
            features_optional=predictions is not None,
        )
        plan = prepare_inputs(
            offer,
            target,
            substitute,
            load(target.expected),
            references=references if settings.needs_references else 0,
            options=options,
            shown=shown,
        )
        result = run_audit(plan, settings)
    return Report(result.report, result.attachments)
