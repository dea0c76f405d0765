"""`leakgauge.audit`."""

import os
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from leakgauge.api.report import Report
from leakgauge.core.policy import Policy
from leakgauge.core.progress import silent
from leakgauge.data.sources import Roles, Source, load
from leakgauge.data.tables import ReadOptions
from leakgauge.models.target import resolve
from leakgauge.report.progress import progress_bars
from leakgauge.report.saving import check_folder
from leakgauge.workflows.audit.run import check_holdout, run_audit
from leakgauge.workflows.audit.settings import Settings

Names = str | Sequence[str]


def audit(
    model: Any,
    train: Source,
    holdout: Source | None = None,
    *,
    label: str | None = None,
    drop: Names = (),
    param: Mapping[str, object] | None = None,
    references: int = 8,
    repeats: int = 1,
    prior: float = 0.01,
    by: Names = (),
    release: str = "model",
    policy: str | Path | Mapping[str, object] | None = None,
    include_records: bool = False,
    trust_pickle: bool = False,
    trust_type: Names = (),
    encoding: str | None = None,
    decimal: str | None = None,
    sheet: str | None = None,
    text: Names = (),
    seed: int = 0,
    jobs: int | None = None,
    quiet: bool = False,
    out: str | os.PathLike[str] | None = None,
) -> Report:
    """Measure whether a model reveals which records it was trained on.

    Neither the model nor the data is changed.

    Args:
        model: A fitted scikit-learn classifier or Pipeline, the path of a saved one, or the name
            of a built-in model to fit: "logistic", "forest" or "boosting".
        train: The records that the model was trained on: `(X, y)`, a data frame, or a file.
        holdout: Records of the same kind that it never saw. Without them, a built-in model is
            fitted on a random half of `train`.
        label: The label's column, for a data frame or a table.
        drop: Columns that are not features.
        param: Settings of a built-in model.
        references: How many copies of the model the attacker trains. They are the audit's cost.
        repeats: Run under this many seeds and show the spread. A pass then needs all of them.
        prior: The share of the people checked who are in the training set, for `precision`.
        by: Columns to break the risk down by.
        release: What outsiders will get: "model" (the file) or "predictions" only.
        policy: Limits, as a TOML file or a mapping of the same shape.
        include_records: Also give each record's risk, which is as sensitive as the data.
        trust_pickle: Allow .joblib and .pkl files, which can run any code when loaded.
        trust_type: Further types to allow in a .skops file.
        encoding: Of a text file, if it is not UTF-8.
        decimal: "." or ",", where a file leaves that open.
        sheet: The sheet of a workbook that has several.
        text: Columns to read as text although they look numeric.
        seed: Makes the audit repeat.
        jobs: How many cores to use. The default is all.
        quiet: Show no progress.
        out: A folder to save the report in.

    Raises:
        InputError: The data, the model or a setting is wrong or ambiguous.
    """
    with nullcontext(silent) if quiet else progress_bars() as progress:
        settings = Settings(
            references=references,
            repeats=repeats,
            prior=prior,
            by=_names(by),
            release=release,
            policy=Policy.load(policy),
            include_records=include_records,
            seed=seed,
            jobs=jobs,
            progress=progress,
        )
        options = ReadOptions(encoding=encoding, decimal=decimal, sheet=sheet, text=_names(text))
        if out is not None:
            check_folder(Path(out))
        target = resolve(
            model, param=param or {}, trust_pickle=trust_pickle, trust_type=_names(trust_type)
        )
        check_holdout(target, given=holdout is not None)
        data = load(
            {"train": train} if holdout is None else {"train": train, "holdout": holdout},
            roles=Roles(label=label, drop=_names(drop), context=settings.by),
            expected=target.expected,
            options=options,
        )
        result = run_audit(target, data, settings)
    report = Report(result.report, result.attachments)
    if out is not None:
        report.save(out)
    return report


def _names(names: Names | None) -> tuple[str, ...]:
    return (
        (names,) if isinstance(names, str) else tuple(dict.fromkeys(() if names is None else names))
    )
