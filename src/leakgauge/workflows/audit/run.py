"""The audit from start to finish."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial

import pandas as pd

from leakgauge.core.errors import listing
from leakgauge.core.findings import Caution, Finding, ReportData
from leakgauge.core.provenance import environment, versions
from leakgauge.core.threads import worker_count
from leakgauge.data.identifiers import id_like
from leakgauge.models.references import cluster
from leakgauge.models.references.cache import Cache
from leakgauge.models.references.fingerprint import Fingerprint, fingerprint
from leakgauge.models.references.local import Local
from leakgauge.models.references.trainer import Runner, Trainer
from leakgauge.workflows.audit.checks.context import Context
from leakgauge.workflows.audit.checks.running import over_seeds, prepared, run_checks
from leakgauge.workflows.audit.finding import exposed_groups, membership, seed_row
from leakgauge.workflows.audit.model_file import attack_reference
from leakgauge.workflows.audit.per_record import record_table
from leakgauge.workflows.audit.plan import Plan
from leakgauge.workflows.audit.provenance import provenance
from leakgauge.workflows.audit.settings import Settings
from leakgauge.workflows.audit.subject import allowance, observe
from leakgauge.workflows.audit.trial import run_trial
from leakgauge.workflows.refuting import confronted

RECORDS_FILE = "records.csv"


@dataclass(frozen=True)
class Result:
    report: ReportData
    attachments: dict[str, pd.DataFrame]


def run_audit(plan: Plan, settings: Settings) -> Result:
    made_of, checks = fingerprint(plan.recipe), prepared(plan, settings)
    allowed = allowance(plan, settings)
    with plan.target.guard(), _trainer(plan, made_of, settings) as trainer:
        start = partial(_start, plan, trainer, settings, allowed)
        first = start(settings.seed)
        seeds = [seed_row(first.trial)] if first.trial else []
        further = [run_checks(checks, first)]
        # Other seeds can only take a pass away, so a check without a limit runs once.
        gated = {name: check for name, check in checks.items() if further[0][name].limits}
        for seed in range(settings.seed + 1, settings.seed + settings.repeats):
            other = start(seed)
            seeds += [seed_row(other.trial)] if other.trial else []
            further.append(run_checks(gated, other))
            del other

    findings, cautions, attachments = {}, [], {}
    if first.trial:
        findings["membership"] = membership(first.trial, seeds, plan, settings)
        cautions = exposed_groups(findings["membership"], settings)
        if settings.include_records:
            attachments[RECORDS_FILE] = record_table(first.trial, plan.data)
    findings |= {name: over_seeds([f[name] for f in further if name in f]) for name in checks}
    report = ReportData.of(
        f"{'Privacy' if checks else 'Membership'} audit of {plan.target.name}",
        findings | _claim(plan, settings) | {"utility": first.subject.utility},
        warnings=[*cautions, *_cautions(plan, made_of, settings)],
        provenance=provenance(first) | environment(made_of.libraries),
        attachments=attachments,
    )
    if "guarantee" in report.findings:
        audits = [report] if first.trial else []
        report = confronted(report, audits, people=plan.data.person is not None)
    # Checks share some of their controls.
    warnings = list(dict.fromkeys(report.warnings))
    return Result(report.model_copy(update={"warnings": warnings}), attachments)


def _claim(plan: Plan, settings: Settings) -> dict[str, Finding]:
    if not (plan.target.guarantee or settings.policy.of("guarantee")):
        return {}
    # The accountant takes a while to import.
    from leakgauge.workflows.guarantee import of_model

    return of_model(plan.target.guarantee, settings.policy, settings.prior)


def _start(
    plan: Plan, trainer: Trainer | None, settings: Settings, allowed: int, seed: int
) -> Context:
    references = settings.references if trainer else 0
    subject = observe(plan, settings, seed, references=references, allowed=allowed)
    if trainer:
        trainer = replace(trainer.for_target(subject.outputs), copies=subject.copies)
    trial = run_trial(plan, subject, trainer, settings) if "membership" in settings.checks else None
    return Context(plan=plan, settings=settings, subject=subject, trainer=trainer, trial=trial)


@contextmanager
def _trainer(plan: Plan, made_of: Fingerprint, settings: Settings) -> Iterator[Trainer | None]:
    if plan.recipe is None or plan.basis == "none" or not settings.needs_references:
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
            if cache is None and settings.references > 1:
                modules = [plan.recipe.__module__, attack_reference.__module__]
                stack.enter_context(runner.preloading(modules))
        yield Trainer(
            recipe=plan.recipe,
            runner=runner,
            cache=cache,
            own_code=made_of.own_code,
            weights=settings.file_released and "membership" in settings.checks,
            shown=settings.outputs,
            read_file=attack_reference,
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
