"""`leakgauge export`: write a copy of a model to hand over."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from leakgauge.commands.audit.command import AuditOptions
from leakgauge.commands.context import RunContext
from leakgauge.commands.groups import (
    HOLDOUT,
    MODEL,
    TRAIN,
    DataOptions,
    ParamOptions,
    ReferenceOptions,
    ReportOptions,
    RunOptions,
    SampleWeightOptions,
    TrustOptions,
)
from leakgauge.commands.kernel import command
from leakgauge.commands.options import Location, Names, positional, same_as
from leakgauge.commands.outputs import report_with_model
from leakgauge.errors import InputError

if TYPE_CHECKING:
    from leakgauge.data.sources import Source
    from leakgauge.report.result import Report


class ExportOptions(
    DataOptions,
    SampleWeightOptions,
    ParamOptions,
    TrustOptions,
    ReferenceOptions,
    ReportOptions,
    RunOptions,
):
    """The options of `export`."""

    model: Any = positional(
        "A .skops, .joblib or .pkl file, a booster's, an .onnx, or what train or federate wrote.",
        doc="A fitted estimator or Pipeline, a model of XGBoost, LightGBM or CatBoost, an ONNX "
        "model, one that leakgauge trained, or the file of one.",
        kw_only=False,
        like=MODEL,
        metavar="FILE",
    )
    train: Source | None = positional(
        "The records that the model was trained on. A private model or a network needs none.",
        kw_only=False,
        default=None,
        like=TRAIN,
    )
    holdout: Source | None = positional(
        "Records that it never saw, if there are any.", kw_only=False, default=None, like=HOLDOUT
    )
    param: Mapping[str, object] | None = same_as(
        ParamOptions,
        help="A training setting that a booster's file lacks.",
        doc="Training settings that a booster's file lacks, by name.",
    )
    fit: Any = same_as(AuditOptions)
    references: int = same_as(
        ReferenceOptions,
        help="Copies that the attacker trains for each whole audit.",
        within=(4, None),
    )
    by: Names = same_as(AuditOptions, help="Hold each group of a column to the limit too.")
    out: Location | None = same_as(
        ReportOptions,
        help="The folder for the report and, if a copy passes, its file.",
        shell_default="leakgauge-export",
    )


def _model_file(options: ExportOptions) -> list[str]:
    from leakgauge.commands.export.standard_file import FILES, is_own_model
    from leakgauge.models.formats.file_names import own_file_name
    from leakgauge.models.sklearn.files import exported_name

    if is_own_model(options.model):
        return list(FILES)
    return [own_file_name(options.model) or exported_name(options.model)]


@command(
    "export",
    ExportOptions,
    panel="Reduce it",
    summary="Write a copy of a model that passes the audit, or a private one's standard file.",
    examples=[
        "leakgauge export train.csv --holdout test.csv --label y --model model.skops --out copy/",
        "leakgauge export --model private/ --out release/",
    ],
    writes=_model_file,
)
def export(options: ExportOptions, run: RunContext) -> Report:
    """Make a copy of a model whose file passes the audit. It is `report.model`, or None.

    The copy has lost what prediction does not need, and its thresholds and leaves are rounded no
    more than a pass needs. The model that was given is not changed.

    Boosted trees or a network that leakgauge trained become a scikit-learn Pipeline or an ONNX
    graph with the same predictions, and no data is read.

    Raises:
        InputError: The data, the model or a setting is wrong or ambiguous.
    """
    from leakgauge.commands.audit.recorded_split import apply_recorded_split
    from leakgauge.commands.audit.settings import AuditConfig
    from leakgauge.commands.export.run import check_exportable, run_export
    from leakgauge.commands.export.standard_file import export_standard_file, is_own_model
    from leakgauge.models.loader import load_model

    settings = AuditConfig.for_command(options, run)
    target = load_model(options.model, run.model_options)
    if is_own_model(options.model):
        converted = export_standard_file(options.model, target, run.model_options, run.policy)
        return report_with_model(*converted, options.out)
    check_exportable(target)
    if options.train is None:
        raise InputError(f"export audits its copy of {target.name}. Give its training set too.")
    data = run.reader(options.train, options.holdout, context=options.by)(target.expected)
    split = apply_recorded_split(target, data, options.train, run)
    with target.guard():
        report, exported = run_export(split.target, split.data, _model_file(options)[0], settings)
    return report_with_model(report, exported, options.out)
