"""The audit from start to finish."""

import hashlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

import numpy as np
import pandas as pd
from pydantic import JsonValue

from leakgauge.core.arrays import Mask
from leakgauge.core.errors import listing
from leakgauge.core.findings import Caution, ReportData
from leakgauge.core.provenance import environment, versions
from leakgauge.core.threads import worker_count
from leakgauge.data.identifiers import id_like
from leakgauge.models.references import cluster
from leakgauge.models.references.cache import Cache
from leakgauge.models.references.fingerprint import Fingerprint, fingerprint
from leakgauge.models.references.local import Local
from leakgauge.models.references.trainer import Runner, Trainer
from leakgauge.workflows.audit.finding import exposed_groups, membership, seed_row
from leakgauge.workflows.audit.per_record import record_table
from leakgauge.workflows.audit.plan import Plan
from leakgauge.workflows.audit.settings import Settings
from leakgauge.workflows.audit.trial import Trial, run_trial

RECORDS_FILE = "records.csv"


@dataclass(frozen=True)
class Result:
    report: ReportData
    attachments: dict[str, pd.DataFrame]


def run_audit(plan: Plan, settings: Settings) -> Result:
    made_of = fingerprint(plan.recipe)
    with plan.target.guard(), _trainer(plan, made_of, settings) as trainer:
        trial = run_trial(plan, trainer, settings, settings.seed)
        others = range(settings.seed + 1, settings.seed + settings.repeats)
        seeds = [
            seed_row(trial),
            *(seed_row(run_trial(plan, trainer, settings, s)) for s in others),
        ]

    finding = membership(trial, seeds, plan, settings)
    attachments = {RECORDS_FILE: record_table(trial, plan.data)} if settings.include_records else {}
    report = ReportData.of(
        f"Membership audit of {plan.target.name}",
        {"membership": finding, "utility": trial.utility},
        warnings=[*exposed_groups(finding, settings), *_cautions(plan, made_of, settings)],
        provenance=_provenance(trial, plan, trainer, settings) | environment(made_of.libraries),
        attachments=attachments,
    )
    return Result(report, attachments)


@contextmanager
def _trainer(plan: Plan, made_of: Fingerprint, settings: Settings) -> Iterator[Trainer | None]:
    if plan.recipe is None or plan.basis == "none":
        yield None
        return
    wanted, cache = versions(made_of.libraries), None
    if settings.cache and made_of.digest:
        cache = Cache.open(settings.cache, {"recipe": made_of.digest, "versions": wanted})
    with ExitStack() as stack:
        runner: Runner
        if settings.scheduler:
            runner = stack.enter_context(cluster.connected(settings.scheduler, wanted))
        else:
            # Processes would only fight over one accelerator.
            runner = Local(worker_count(settings.jobs) if settings.device == "cpu" else 1)
        yield Trainer(
            recipe=plan.recipe,
            runner=runner,
            cache=cache,
            own_code=made_of.own_code,
            weights=settings.file_released,
            progress=settings.progress,
        )


def _cautions(plan: Plan, made_of: Fingerprint, settings: Settings) -> Iterator[Caution]:
    yield from plan.target.cautions
    if names := id_like(plan.data.records.x, plan.data.person):
        yield Caution(
            code="id_like_column",
            message=f"These features look like ids: {listing(names)}. An id helps a model to "
            "memorise people and predicts nothing. Train without it (--drop), or name it with "
            "--person if it says whose record it is.",
        )
    if settings.cache and not made_of.digest:
        message = "The recipe holds something whose content cannot be read, so nothing was cached."
        yield Caution(code="not_cached", message=message)


def _provenance(
    trial: Trial, plan: Plan, trainer: Trainer | None, settings: Settings
) -> dict[str, JsonValue]:
    experiment, member, data = trial.attacked.experiment, trial.cohort.member, plan.data

    def part(source: str, rows: Mask) -> JsonValue:
        records = data.records.take(np.flatnonzero(rows))
        people = None if records.person is None else len(records.units)
        return {
            "source": source,
            "records": len(records),
            "people": people,
            "sha256": records.digest(),
        }

    recipe = plan.recipe.describe() if plan.recipe else None
    return {
        "seed": int(settings.seed),
        "settings": {
            "references": len(experiment.view.references) if experiment else 0,
            "repeats": int(settings.repeats),
            "prior": float(settings.prior),
            "release": settings.release,
            "task": "regression" if data.records.classes is None else "classification",
            "label": data.label,
            "person": data.person,
            "by": [str(name) for name in settings.by],
            "sample": int(settings.sample),
            "device": settings.device,
        },
        "model": {
            "name": plan.target.name,
            "recipe": None if plan.basis == "stand_in" else recipe,
            "fitted_for_this_audit": plan.fitted_here,
            "file_sha256": plan.target.sha256,
            "outputs_sha256": hashlib.sha256(trial.outputs.tobytes()).hexdigest(),
        },
        "data": {
            "train": part(data.names[0], member),
            "holdout": part(data.names[-1], ~member),
            "features": data.features,
            "records_scored": len(trial.cohort.scored),
        },
        "references": {
            "source": plan.basis,
            "stand_in": recipe if plan.basis == "stand_in" else None,
            "records_each": experiment.evidence.size if experiment else None,
            "trained": trainer.tally["trained"] if trainer else 0,
            "from_cache": trainer.tally["cached"] if trainer else 0,
        },
    }
