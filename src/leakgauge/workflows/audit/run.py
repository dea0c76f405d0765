"""The audit from start to finish."""

import hashlib
from dataclasses import dataclass

import numpy as np
import pandas as pd
from pydantic import JsonValue

from leakgauge.core.errors import InputError
from leakgauge.core.findings import ReportData
from leakgauge.data.sources import Dataset
from leakgauge.models.base import Recipe
from leakgauge.models.target import Target
from leakgauge.workflows.audit.finding import exposed_groups, membership, seed_row
from leakgauge.workflows.audit.per_record import record_table
from leakgauge.workflows.audit.settings import Settings
from leakgauge.workflows.audit.trial import Trial, run_trial
from leakgauge.workflows.provenance import environment

RECORDS_FILE = "records.csv"


@dataclass(frozen=True)
class Result:
    report: ReportData
    attachments: dict[str, pd.DataFrame]


def check_holdout(target: Target, *, given: bool) -> None:
    if target.model is not None and not given:
        raise InputError(
            f"{target.name} is already fitted, so the audit needs records that it never saw. "
            "Give them with --holdout; only a built-in model can be fitted on half of the data."
        )


def run_audit(target: Target, data: Dataset, settings: Settings) -> Result:
    recipe = target.recipe(data.records)
    trial = run_trial(target, recipe, data, settings, settings.seed)
    others = range(settings.seed + 1, settings.seed + settings.repeats)
    seeds = [
        seed_row(trial),
        *(seed_row(run_trial(target, recipe, data, settings, s)) for s in others),
    ]

    finding = membership(trial, seeds, target, data, settings)
    attachments = {RECORDS_FILE: record_table(trial, data)} if settings.include_records else {}
    report = ReportData.of(
        f"Membership audit of {target.name}",
        {"membership": finding, "utility": trial.utility},
        warnings=[*exposed_groups(finding, settings), *target.cautions],
        provenance=_provenance(trial, target, recipe, data, settings),
        attachments=attachments,
    )
    return Result(report, attachments)


def _provenance(
    trial: Trial, target: Target, recipe: Recipe, data: Dataset, settings: Settings
) -> dict[str, JsonValue]:
    experiment, member = trial.attacked.experiment, trial.cohort.member

    def part(source: str, rows: np.ndarray) -> JsonValue:
        records = data.records.take(np.flatnonzero(rows))
        return {"source": source, "records": len(records), "sha256": records.digest()}

    return {
        "seed": int(settings.seed),
        "settings": {
            "references": int(settings.references),
            "repeats": int(settings.repeats),
            "prior": float(settings.prior),
            "release": settings.release,
            "label": data.label,
            "by": [str(name) for name in settings.by],
        },
        "model": {
            "name": target.name,
            "recipe": recipe.describe(),
            "fitted_for_this_audit": target.model is None,
            "file_sha256": target.sha256,
            "outputs_sha256": hashlib.sha256(trial.outputs.tobytes()).hexdigest(),
        },
        "data": {
            "train": part(data.names[0], member),
            "holdout": part(data.names[-1], ~member),
            "features": data.features,
        },
        "attack": {
            "headline": experiment.headline_name if experiment else None,
            "records_per_reference": experiment.reference_size if experiment else None,
        },
        **environment(),
    }
