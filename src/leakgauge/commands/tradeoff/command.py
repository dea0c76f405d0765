"""`leakgauge tradeoff`: find the most useful setting of a model that passes the audit."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from leakgauge.commands.audit.command import AuditOptions
from leakgauge.commands.context import RunContext
from leakgauge.commands.groups import (
    HOLDOUT,
    MODEL,
    DeviceOptions,
    FullReportOptions,
    ParamOptions,
    PrivacyOptions,
    ReferenceOptions,
    SampleWeightOptions,
    TrainingSetOptions,
    TrustOptions,
    parse_literal,
)
from leakgauge.commands.kernel import command
from leakgauge.commands.options import Location, option, positional, same_as
from leakgauge.commands.outputs import report_with_model
from leakgauge.errors import InputError, quote
from leakgauge.runtime import validation

if TYPE_CHECKING:
    from leakgauge.data.sources import Dataset, Source
    from leakgauge.report.result import Report


def _parse_sweep(items: Sequence[str]) -> dict[str, list[object]]:
    lists: dict[str, list[object]] = {}
    for item in items:
        name, _, text = item.partition("=")
        values = [value.strip() for value in text.split(",")]
        if not (name.strip() and all(values)):
            raise InputError(f"--sweep {quote(item)} must read NAME=V1,V2, as in max_depth=4,8.")
        lists.setdefault(name.strip(), []).extend(map(parse_literal, values))
    return lists


class TradeoffOptions(
    TrainingSetOptions,
    SampleWeightOptions,
    ParamOptions,
    TrustOptions,
    ReferenceOptions,
    FullReportOptions,
    DeviceOptions,
):
    """The options of `tradeoff`."""

    model: Any = positional(
        "logistic, forest, boosting, mlp, cnn, lenet, or a file.",
        doc="A built-in model's name, or a fitted scikit-learn model or its file.",
        kw_only=False,
        like=MODEL,
    )
    holdout: Source | None = positional(
        "Records to test on. Without them, a built-in model holds out a fifth.",
        kw_only=False,
        default=None,
        like=HOLDOUT,
    )
    fit: Any = same_as(
        AuditOptions,
        help="A function that trains such a model. Its keywords are the settings.",
        doc='A function `fit(x, y)` that trains such a model, or "file.py:name". Its keyword '
        "arguments with defaults are the settings that can be tried.",
    )
    sweep: Mapping[str, Any] | None = option(
        None,
        "Values to try in place of the usual fixes.",
        doc="In place of the usual fixes, lists of values by setting, tried in every combination. "
        'Besides the model\'s own there are "epsilon", and "data" for the share trained on.',
        panel="Model",
        metavar="NAME=V1,V2",
        parse=_parse_sweep,
    )
    metric: str | None = option(
        None,
        "What to keep: auc (the default), accuracy, pr_auc, brier, or r2 for a regression.",
        panel="Model",
        metavar="NAME",
        check=partial(validation.one_of, known=("auc", "accuracy", "pr_auc", "brier", "r2")),
    )
    delta: float = same_as(PrivacyOptions)
    references: int = same_as(
        ReferenceOptions, help="Copies that the attacker trains for each setting.", within=(4, None)
    )
    release: str = same_as(
        AuditOptions, default="model", help="What outsiders get: model (the file) or predictions."
    )
    out: Location | None = same_as(
        FullReportOptions,
        help="The folder for the report and, if a setting is confirmed, its model.",
        shell_default="leakgauge-model",
    )


def _model_files(options: TradeoffOptions) -> list[str]:
    from leakgauge.models.files import ESTIMATOR_FILE, NETWORK_FILE, TREES_FILE
    from leakgauge.models.formats.file_names import own_file_name

    if name := own_file_name(options.model):
        return [name.replace(".ubj", ".json"), TREES_FILE]
    return [ESTIMATOR_FILE, NETWORK_FILE, TREES_FILE]


@command(
    "tradeoff",
    TradeoffOptions,
    panel="Reduce it",
    summary="Find the most useful setting of a model that passes the audit.",
    examples=[
        "leakgauge tradeoff train.csv --holdout test.csv --label y --model forest --out mended/",
        "leakgauge tradeoff data.csv --label y --model mlp --sweep epsilon=1,3,8",
    ],
    writes=_model_files,
)
def tradeoff(options: TradeoffOptions, run: RunContext) -> Report:
    """Find the most useful setting of a model that passes the audit. It is `report.model`.

    Raises:
        InputError: The data, the model or a setting is wrong or ambiguous.
    """
    from leakgauge.commands.audit.recorded_split import apply_recorded_split
    from leakgauge.commands.audit.settings import AuditConfig
    from leakgauge.commands.tradeoff.mitigations import TunableModel
    from leakgauge.commands.tradeoff.run import run_tradeoff
    from leakgauge.commands.train.request import TrainRequest
    from leakgauge.dp.guarantee import check_delta

    settings, sweep = AuditConfig.for_command(options, run), options.sweep or {}
    model = TunableModel.of(
        TrainRequest.of(options),
        run.model_options,
        check_delta(options.delta),
        weighted=options.sample_weight is not None,
    )

    def read(*, private: bool) -> Dataset:
        return run.reader(options.train, options.holdout, private=private)(model.target.expected)

    data = None
    if model.has_private_trees and not sweep:
        # Private trees are only an offer, so a table that they would refuse is read without them.
        with suppress(InputError):
            data, model = read(private=True), replace(model, read_privately=True)
    if data is None:
        data = read(private=model.tries_epsilon(sweep))
    data = apply_recorded_split(model.target, data, options.train, run).data
    with model.target.guard():
        report, saved, chosen = run_tradeoff(
            model, data, sweep, settings, options.out_folder, options.metric
        )
    return report_with_model(report, chosen, options.out, saved)
