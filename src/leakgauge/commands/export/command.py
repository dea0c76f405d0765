"""`leakgauge.export`."""

from pathlib import Path
from typing import Any

from leakgauge.commands.audit.settings import AuditConfig
from leakgauge.commands.common import command, names, showing_progress, with_model
from leakgauge.commands.export.run import check_exportable, run_export
from leakgauge.commands.options import Limits, Location, Names
from leakgauge.commands.reading import reader
from leakgauge.data.sources import Source
from leakgauge.models.loader import load_model
from leakgauge.models.sklearn.files import exported_name
from leakgauge.models.target import LoadOptions
from leakgauge.report.policy import Policy
from leakgauge.report.result import Report
from leakgauge.runtime import validation


@command("export", writes=lambda arguments: [exported_name(arguments["model"])])
def export(
    model: Any,
    train: Source,
    holdout: Source | None = None,
    *,
    label: str | None = None,
    drop: Names = (),
    person: str | None = None,
    task: str | None = None,
    references: int = 8,
    by: Names = (),
    policy: Limits = None,
    trust_pickle: bool = False,
    trust_type: Names = (),
    encoding: str | None = None,
    decimal: str | None = None,
    sheet: str | None = None,
    text: Names = (),
    image_size: int | None = None,
    seed: int = 0,
    jobs: int | None = None,
    cache: Location | None = None,
    quiet: bool = False,
    out: Location | None = None,
    overwrite: bool = False,
) -> Report:
    """Make a copy of a model whose file passes the audit. It is `report.model`, or None.

    The copy has lost what prediction does not need, and its thresholds and leaves are rounded no
    more than a pass needs. The model that was given is not changed.

    Args:
        model: A fitted scikit-learn, XGBoost or LightGBM estimator or Pipeline, or its file.
        train: The records that it was trained on.
        holdout: Records of the same kind that it never saw.
        out: A folder for the report and, if a copy passes, its file.

    The other arguments are those of `audit`.

    Raises:
        InputError: The data, the model or a setting is wrong or ambiguous.
    """
    with showing_progress(quiet=quiet) as progress:
        settings = AuditConfig(
            references=validation.whole("--references", references, 4),
            repeats=1,
            prior=0.01,
            by=names(by),
            release="model",
            policy=Policy.load(policy),
            include_records=False,
            sample=250_000,
            cache=None if cache is None else Path(cache),
            scheduler=None,
            device="cpu",
            seed=seed,
            jobs=jobs,
            progress=progress,
        )
        target = load_model(
            model, LoadOptions(trust_pickle=trust_pickle, trust_type=names(trust_type))
        )
        check_exportable(target, holdout=holdout is not None)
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
            context=settings.by,
        )
        report, product = run_export(target, load(target.expected), exported_name(model), settings)
    return with_model(report, product, out)
