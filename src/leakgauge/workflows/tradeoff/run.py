"""`tradeoff` from start to finish."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from leakgauge.core.errors import InputError
from leakgauge.core.findings import ReportData
from leakgauge.core.judging import raised
from leakgauge.core.progress import Step
from leakgauge.data.sources import Dataset
from leakgauge.models.saved import Product
from leakgauge.models.scikit.adapter import ScikitModel
from leakgauge.workflows import provenance
from leakgauge.workflows.audit.settings import Settings
from leakgauge.workflows.tradeoff import fixes
from leakgauge.workflows.tradeoff.attempt import Attempt, Ground, audited
from leakgauge.workflows.tradeoff.choice import choose, limit_of, shortlist
from leakgauge.workflows.tradeoff.finding import tradeoff_finding
from leakgauge.workflows.tradeoff.private import Spending, within_epsilon
from leakgauge.workflows.tradeoff.scrubbing import StepSearch
from leakgauge.workflows.tradeoff.subject import Subject
from leakgauge.workflows.train.run import training_rows


def run_tradeoff(
    subject: Subject,
    data: Dataset,
    sweep: Mapping[str, Any],
    settings: Settings,
    folder: Path | None,
) -> tuple[ReportData, ReportData | None, Product | None]:
    """The report, a shorter one to save if the recommended model is private, and that model."""
    if subject.target.fitted and len(data.sizes) == 1:
        raise InputError(f"{subject.target.name} is already fitted, so give --holdout as well.")
    ground = Ground(data, training_rows(data, settings.seed), settings.seed)
    present, attempts = subject.settings(data.records), list[Attempt]()
    spending = Spending(folder)
    exportable = settings.file_released and not subject.target.is_network

    def try_all(wanted: Sequence[fixes.Fix]) -> None:
        total = len(attempts) + len(wanted)
        for fix in wanted:

            def progress(step: Step) -> None:
                name = f"Setting {len(attempts) + 1} of {total}: {step.name.lower()}"
                settings.progress(replace(step, name=name))

            # The first is the baseline, which stays as it is.
            scrubbing = exportable and bool(attempts)
            own = replace(settings, progress=progress)
            account = None
            if fix.epsilon is not None:
                account = spending.charge(fix.name, epsilon=fix.epsilon, delta=subject.delta)
            attempts.append(_attempt(fix, subject, ground, own, scrubbing=scrubbing))
            if account and (spent := attempts[-1].epsilon) is not None:
                account.settle(spent)

    first = fixes.swept(sweep, present) if sweep else fixes.usual(present, stronger=False)
    if exportable and not sweep and not subject.is_exported(data.records):
        first.insert(0, fixes.Fix())
    try_all([fixes.Fix(), *first])
    # Two, so that one which is only just within the limit has another behind it.
    if not sweep and len(shortlist(attempts, ~ground.confirming, settings.policy)) < 2:
        try_all(fixes.usual(present, stronger=True))

    choice = choose(attempts, ground.confirming, settings.policy)
    findings = {"tradeoff": tradeoff_finding(attempts, choice, ground.confirming, settings.policy)}
    audit = (choice.chosen or attempts[0]).audit
    origin = dict(audit.provenance)
    if chosen := choice.chosen:
        findings |= audit.findings
        origin["model"] = provenance.of_product(subject.target.name, chosen.recipe, chosen.product)
    private = chosen is not None and chosen.fix.epsilon is not None
    # The audit's own finding stands if it doubts the claim.
    if chosen and chosen.guarantee and not raised(findings["guarantee"].controls):
        own = chosen.fix.name, chosen.guarantee
        findings["guarantee"] = spending.guarantee(*own, settings.policy)
    codes = {control.code for finding in findings.values() for control in finding.controls}
    report = ReportData.of(
        f"Trade-off for {subject.target.name}",
        findings,
        warnings=[warning for warning in audit.warnings if warning.code not in codes],
        provenance=origin,
    )
    saved = within_epsilon(report, data, settings.policy) if private else None
    return report, saved, chosen.product if chosen else None


def _attempt(
    fix: fixes.Fix, subject: Subject, ground: Ground, settings: Settings, *, scrubbing: bool
) -> Attempt:
    """Train the model with a fix and audit it or, with `scrubbing`, its exported file."""
    data, name = ground.data, subject.target.name
    training = data.records.take(np.flatnonzero(ground.trained_on(fix.share)))
    mended = subject.mend(fix, training, data.records, data.label or "y", settings.progress)
    if not (scrubbing and isinstance(mended.model, ScikitModel)):
        return audited(mended, name, fix, ground, settings)
    limit = limit_of(settings.policy)
    return StepSearch(
        model=mended.model, name=name, fix=fix, ground=ground, settings=settings, limit=limit
    ).best()
