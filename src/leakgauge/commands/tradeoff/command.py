"""`leakgauge.tradeoff`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from leakgauge.commands.audit.settings import AuditConfig
from leakgauge.commands.common import command, names, showing_progress, with_model
from leakgauge.commands.options import Limits, Location, Names
from leakgauge.commands.reading import reader
from leakgauge.commands.tradeoff.mitigations import TunableModel
from leakgauge.commands.tradeoff.run import run_tradeoff
from leakgauge.commands.train.request import TrainRequest
from leakgauge.data.sources import Source
from leakgauge.dp.guarantee import check_delta
from leakgauge.models.files import ESTIMATOR_FILE, NETWORK_FILE
from leakgauge.models.target import LoadOptions
from leakgauge.report.policy import Policy
from leakgauge.report.result import Report
from leakgauge.runtime import validation


@command("tradeoff", writes=lambda _: [ESTIMATOR_FILE, NETWORK_FILE])
def tradeoff(
    model: Any,
    train: Source,
    holdout: Source | None = None,
    *,
    label: str | None = None,
    drop: Names = (),
    person: str | None = None,
    task: str | None = None,
    param: Mapping[str, object] | None = None,
    sweep: Mapping[str, Any] | None = None,
    delta: float = 1e-5,
    references: int = 8,
    release: str = "model",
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
    device: str = "cpu",
    cache: Location | None = None,
    quiet: bool = False,
    out: Location | None = None,
    full_report: Location | None = None,
    overwrite: bool = False,
) -> Report:
    """Find the most useful setting of a model that passes the audit. It is `report.model`.

    Args:
        model: A built-in model's name, or a fitted scikit-learn model or its file.
        holdout: Records that it never saw. Without them, a fifth of `train` is held out.
        sweep: In place of the usual fixes, lists of values by setting, tried in every combination.
            Besides the model's own there are "epsilon", and "data" for the share trained on.
        delta: Of the settings with differential privacy.
        out: A folder for the report and, if a setting is confirmed, its model.
        full_report: A second folder for the whole report. Beside a private model, the one in `out`
            has only the guarantee.

    The other arguments are those of `audit`.

    Raises:
        InputError: The data, the model or a setting is wrong or ambiguous.
    """
    with showing_progress(quiet=quiet) as progress:
        settings = AuditConfig(
            references=validation.whole("--references", references, 4),
            repeats=1,
            prior=0.01,
            by=(),
            release=release,
            policy=Policy.load(policy),
            include_records=False,
            sample=250_000,
            cache=None if cache is None else Path(cache),
            scheduler=None,
            device=device,
            seed=seed,
            jobs=jobs,
            progress=progress,
        )
        request = TrainRequest(model=model, param=param or {}, device=device, seed=seed, jobs=jobs)
        options = LoadOptions(
            param=request.param,
            device=device,
            trust_pickle=trust_pickle,
            trust_type=names(trust_type),
        )
        subject = TunableModel.of(request, options, check_delta(delta))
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
            private=subject.tries_epsilon(sweep or {}),
        )
        folder = None if out is None else Path(out)
        report, saved, product = run_tradeoff(
            subject, load(subject.target.expected), sweep or {}, settings, folder
        )
    return with_model(report, product, out, saved)
