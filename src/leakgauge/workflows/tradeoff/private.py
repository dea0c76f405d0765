"""Counting the ε of every private setting, and the report that may lie beside a private model."""

from dataclasses import dataclass, field
from pathlib import Path

from leakgauge.core.findings import Finding, ReportData
from leakgauge.core.policy import Policy
from leakgauge.data.sources import Dataset
from leakgauge.privacy.guarantee import Guarantee
from leakgauge.privacy.spending import Account
from leakgauge.workflows import provenance
from leakgauge.workflows.guarantee import guarantee_finding
from leakgauge.workflows.unsaved import withheld


@dataclass
class Spending:
    """The accounts of one tradeoff's private settings, by name, in the order of their training."""

    folder: Path | None
    accounts: dict[str, Account] = field(default_factory=dict)

    def charge(self, name: str, *, epsilon: float, delta: float) -> Account:
        """Write down a setting's budget, before it is trained."""
        account = Account.open(self.folder, "tradeoff", epsilon=epsilon, delta=delta)
        if self.folder is None:
            account.earlier = tuple(each.run for each in self.accounts.values())
        account.charge()
        self.accounts[name] = account
        return account

    def guarantee(self, name: str, guarantee: Guarantee, policy: Policy) -> Finding:
        """The finding for that setting, with the total of all the others and of earlier runs."""
        own, last = self.accounts[name].run, [*self.accounts.values()][-1]
        others = tuple(run for run in (*last.earlier, last.run) if run.id != own.id)
        return guarantee_finding(guarantee, policy, account=Account(None, own, others))


def within_epsilon(report: ReportData, data: Dataset, policy: Policy) -> ReportData:
    """`report` without the audits, counts and hashes, each of which tests a guess at a record."""
    # A default limit would make every such report inconclusive. One of the user's own must.
    limits = Policy(policy.given)
    findings = {
        name: finding if name == "guarantee" else withheld(name, finding.title, limits)
        for name, finding in report.findings.items()
    }
    origin = {key: value for key, value in report.provenance.items() if key != "references"}
    origin["data"] = provenance.of_private_data(data)
    return ReportData.of(report.title, findings, provenance=origin)
