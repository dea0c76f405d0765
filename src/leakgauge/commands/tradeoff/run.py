"""`tradeoff` from start to finish: try each mitigation, count the ε spent, and select one."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from leakgauge.commands.audit.settings import AuditConfig
from leakgauge.commands.shared import provenance
from leakgauge.commands.shared.guarantee import guarantee_finding, withheld_finding
from leakgauge.commands.tradeoff import mitigations
from leakgauge.commands.tradeoff.finding import tradeoff_finding
from leakgauge.commands.tradeoff.mitigations import TunableModel
from leakgauge.commands.tradeoff.scrubbing import ScrubbingSearch
from leakgauge.commands.tradeoff.selection import (
    AuditedCandidate,
    SelectionSplit,
    audit_candidate,
    leak_limit,
    select_candidate,
    shortlist,
    with_offer,
)
from leakgauge.commands.tradeoff.usefulness import metric_to_keep
from leakgauge.commands.train.run import split_rule, training_rows
from leakgauge.data.sources import Dataset
from leakgauge.data.split_rule import Reading
from leakgauge.dp.guarantee import Guarantee
from leakgauge.dp.spending import SpendingAccount
from leakgauge.errors import InputError
from leakgauge.messages import Message
from leakgauge.models.files import ModelArtifact
from leakgauge.models.sklearn.model import SklearnModel
from leakgauge.models.target import TargetModel
from leakgauge.report.builder import raised_controls
from leakgauge.report.policy import Policy
from leakgauge.report.schema import Finding, ReportData
from leakgauge.runtime.progress import ProgressStep
from leakgauge.stats.arrays import Mask


@dataclass
class SweepBudget:
    """The privacy budget that each private setting spent, in the order of their training."""

    folder: Path | None
    accounts: dict[str, SpendingAccount] = field(default_factory=dict)

    def charge(self, name: str, *, epsilon: float, delta: float) -> SpendingAccount:
        """Write down a setting's budget, before it is trained."""
        account = SpendingAccount.open(self.folder, "tradeoff", epsilon=epsilon, delta=delta)
        if self.folder is None:
            account.earlier = tuple(each.run for each in self.accounts.values())
        account.charge()
        self.accounts[name] = account
        return account

    def guarantee(self, name: str, guarantee: Guarantee, policy: Policy) -> Finding:
        """Build one setting's `guarantee` finding, with the ε of all settings and runs in total."""
        own, last = self.accounts[name].run, [*self.accounts.values()][-1]
        others = tuple(run for run in (*last.earlier, last.run) if run.id != own.id)
        return guarantee_finding(guarantee, policy, account=SpendingAccount(None, own, others))


def _private_report(report: ReportData, data: Dataset, policy: Policy) -> ReportData:
    """Drop the audits, counts and hashes: each can give a record away outside ε."""
    # A default limit would make every such report inconclusive. One of the user's own must.
    limits = Policy(policy.given)
    findings = {
        name: finding if name == "guarantee" else withheld_finding(name, finding.title, limits)
        for name, finding in report.findings.items()
    }
    origin = {key: value for key, value in report.provenance.items() if key != "references"}
    origin["data"] = provenance.private_data_provenance(data)
    return ReportData.of(report.title, findings, provenance=origin)


def rows_to_train_on(target: TargetModel, data: Dataset, seed: int) -> Mask:
    """Mark the training rows. A fitted model has seen all of the first source."""
    if target.fitted:
        return np.arange(len(data.records)) < data.sizes[0]
    return training_rows(data, seed)


def run_tradeoff(
    subject: TunableModel,
    data: Dataset,
    sweep: Mapping[str, Any],
    settings: AuditConfig,
    folder: Path | None,
    metric: str | None = None,
) -> tuple[ReportData, ReportData | None, ModelArtifact | None]:
    """Try the mitigations, and return the report, the report to save and the recommended model.

    The second is None unless that model is private, and then holds only what its ε covers.
    """
    member = rows_to_train_on(subject.target, data, settings.options.seed)
    metric = metric_to_keep(metric, data.records)
    ground = replace(SelectionSplit.of(data, member, settings.options.seed), metric=metric)
    if subject.target.fitted:
        subject = replace(subject, split=subject.target.split)
    else:
        reading: Reading = "private" if subject.tries_epsilon(sweep) else "plain"
        subject = replace(subject, split=split_rule(data, settings.options.seed, reading))
    present, attempts = subject.settings(data.records), list[AuditedCandidate]()
    spending = SweepBudget(folder)
    exportable = settings.file_released and not subject.target.is_network

    def try_all(wanted: Sequence[mitigations.Mitigation]) -> None:
        nonlocal ground
        total = len(attempts) + len(wanted)
        for fix in wanted:

            def progress(step: ProgressStep) -> None:
                name = f"Setting {len(attempts) + 1} of {total}: {step.name.lower()}"
                settings.progress(replace(step, name=name))

            # The first is the baseline, which stays as it is.
            scrubbing = exportable and bool(attempts)
            own = replace(settings, progress=progress)
            account = None
            if fix.epsilon is not None:
                account = spending.charge(fix.name, epsilon=fix.epsilon, delta=subject.delta)
            attempts.append(_try_mitigation(fix, subject, ground, own, scrubbing=scrubbing))
            ground = ground.after(attempts[0])
            if account and (spent := attempts[-1].epsilon) is not None:
                account.settle(spent)

    first = (
        mitigations.sweep_mitigations(
            sweep, [*present, *[mitigations.EPSILON] * subject.has_private_trees]
        )
        if sweep
        else mitigations.default_mitigations(present, stronger=False)
    )
    if exportable and not sweep and not subject.is_exported(data.records):
        first.insert(0, mitigations.Mitigation())
    stronger = [] if sweep else mitigations.default_mitigations(present, stronger=True)
    try_all([mitigations.Mitigation(), *first])
    # Two, so that one which is only just within the limit has another behind it.
    if len(shortlist(attempts, ground, settings.policy)) < 2:
        try_all(stronger)

    choice = select_candidate(attempts, ground, settings.policy, 1 + len(first) + len(stronger))
    if not sweep and (offer := subject.offer(data.records)):
        # Too few records for private bins or classes must not end the search for the user's model.
        with suppress(InputError):
            try_all(offer)
            choice = with_offer(choice, attempts[-1], ground, settings.policy)
    findings = {"tradeoff": tradeoff_finding(attempts, choice, ground, settings.policy)}
    audit = (choice.chosen or attempts[0]).audit
    origin = dict(audit.provenance)
    if chosen := choice.chosen:
        findings |= audit.findings
        origin["model"] = provenance.model_provenance(
            subject.target.name, chosen.recipe, chosen.product
        )
    private = chosen is not None and chosen.fix.epsilon is not None
    # The audit's own finding stands if it doubts the claim.
    if chosen and chosen.guarantee and not raised_controls(findings["guarantee"].controls):
        own = chosen.fix.name, chosen.guarantee
        findings["guarantee"] = spending.guarantee(*own, settings.policy)
    codes = {control.code for finding in findings.values() for control in finding.controls}
    report = ReportData.of(
        Message("tradeoff.report_title", model=subject.target.name),
        findings,
        warnings=[warning for warning in audit.warnings if warning.code not in codes],
        provenance=origin,
    )
    saved = _private_report(report, data, settings.policy) if private else None
    return report, saved, chosen.product if chosen else None


def _try_mitigation(
    fix: mitigations.Mitigation,
    subject: TunableModel,
    ground: SelectionSplit,
    settings: AuditConfig,
    *,
    scrubbing: bool,
) -> AuditedCandidate:
    """Train the model with a fix and audit it or, with `scrubbing`, its exported file."""
    data, name = ground.data, subject.target.name
    training = data.records.take(np.flatnonzero(ground.trained_on(fix.share)))
    mended = subject.mend(fix, training, data.records, data.label or "y", settings.progress)
    if not (scrubbing and isinstance(mended.model, SklearnModel)):
        return audit_candidate(mended, name, fix, ground, settings)
    limit = leak_limit(settings.policy)
    return ScrubbingSearch(
        model=mended.model,
        recipe=mended.recipe,
        name=name,
        fix=fix,
        ground=ground,
        settings=settings,
        limit=limit,
    ).best()
