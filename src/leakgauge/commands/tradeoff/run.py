"""`tradeoff` from start to finish: try each mitigation, count the ε spent, and select one."""

from collections.abc import Mapping, Sequence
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
)
from leakgauge.commands.train.run import training_rows
from leakgauge.data.sources import Dataset
from leakgauge.dp.guarantee import Guarantee
from leakgauge.dp.spending import SpendingAccount
from leakgauge.errors import InputError
from leakgauge.messages import Message
from leakgauge.models.files import ModelArtifact
from leakgauge.models.sklearn.model import SklearnModel
from leakgauge.report.builder import raised_controls
from leakgauge.report.policy import Policy
from leakgauge.report.schema import Finding, ReportData
from leakgauge.runtime.progress import ProgressStep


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


def run_tradeoff(
    subject: TunableModel,
    data: Dataset,
    sweep: Mapping[str, Any],
    settings: AuditConfig,
    folder: Path | None,
) -> tuple[ReportData, ReportData | None, ModelArtifact | None]:
    """Try the mitigations, and return the report, the report to save and the recommended model.

    The second is None unless that model is private, and then holds only what its ε covers.
    """
    if subject.target.fitted and len(data.sizes) == 1:
        raise InputError(f"{subject.target.name} is already fitted, so give --holdout as well.")
    ground = SelectionSplit(data, training_rows(data, settings.options.seed), settings.options.seed)
    present, attempts = subject.settings(data.records), list[AuditedCandidate]()
    spending = SweepBudget(folder)
    exportable = settings.file_released and not subject.target.is_network

    def try_all(wanted: Sequence[mitigations.Mitigation]) -> None:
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
            if account and (spent := attempts[-1].epsilon) is not None:
                account.settle(spent)

    first = (
        mitigations.sweep_mitigations(sweep, present)
        if sweep
        else mitigations.default_mitigations(present, stronger=False)
    )
    if exportable and not sweep and not subject.is_exported(data.records):
        first.insert(0, mitigations.Mitigation())
    try_all([mitigations.Mitigation(), *first])
    # Two, so that one which is only just within the limit has another behind it.
    if not sweep and len(shortlist(attempts, ~ground.confirming, settings.policy)) < 2:
        try_all(mitigations.default_mitigations(present, stronger=True))

    choice = select_candidate(attempts, ground.confirming, settings.policy)
    findings = {"tradeoff": tradeoff_finding(attempts, choice, ground.confirming, settings.policy)}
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
        model=mended.model, name=name, fix=fix, ground=ground, settings=settings, limit=limit
    ).best()
