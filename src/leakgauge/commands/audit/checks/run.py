"""Running the checks that --check names besides membership inference."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

from leakgauge.commands.audit.checks.attribute import attribute_finding
from leakgauge.commands.audit.checks.context import CheckContext
from leakgauge.commands.audit.checks.extraction import extraction_finding
from leakgauge.commands.audit.checks.inversion import inversion_finding
from leakgauge.commands.audit.controls import check_overlap
from leakgauge.commands.audit.inputs import AuditInputs
from leakgauge.commands.audit.settings import AuditConfig
from leakgauge.data.sensitive_attribute import find_sensitive_attribute
from leakgauge.errors import InputError
from leakgauge.messages import Message, commas, sentences
from leakgauge.models.references.jobs import isolate_randomness
from leakgauge.report.builder import revise_finding
from leakgauge.report.formatting import status_word
from leakgauge.report.schema import Control, Finding
from leakgauge.runtime.progress import ProgressStep
from leakgauge.stats.seeds import subseed

Checks = Mapping[str, Callable[[CheckContext], Finding]]


def prepare_checks(plan: AuditInputs, settings: AuditConfig) -> Checks:
    """Return a function for each further check, refusing bad options before any work is done."""
    known = {"inversion": inversion_finding, "extraction": extraction_finding}
    wanted = [name for name in settings.options.checks if name != "membership"]
    if wanted and plan.outputs is not None:
        raise InputError(
            f"--check {wanted[0]} must query the model, and there are only its predictions. Give "
            "--model or --endpoint."
        )
    if wanted and plan.data.records.label_columns:
        raise InputError(
            f"--check {wanted[0]} works on one label at a time. Give that --label alone, --drop "
            "the others, and give as the model a function that predicts it, with --fit."
        )
    ignored = plan.target.expected.ignored
    secrets = [
        find_sensitive_attribute(name, plan.data, ignored, plan.categories)
        for name in settings.options.secrets
    ]
    known["attribute"] = partial(attribute_finding, secrets=secrets)
    return {name: known[name] for name in wanted}


def run_further_checks(checks: Checks, context: CheckContext) -> dict[str, Finding]:
    """Run each check under a seed of its own, and return the findings by name."""
    findings = {}
    for name, check in checks.items():
        context.settings.progress(ProgressStep(f"Checking {name}"))
        with isolate_randomness(subseed(context.subject.seed, name)):
            findings[name] = _with_overlap(check(context), context)
    return findings


def _with_overlap(finding: Finding, context: CheckContext) -> Finding:
    """Name a holdout that repeats the training set, which rules out a pass and may stop a check."""
    overlap = check_overlap(context.plan, context.subject.cohort, 0)
    if overlap.outcome != "raised" or any(each.code == overlap.code for each in finding.controls):
        return finding
    return revise_finding(
        finding,
        controls=[overlap],
        summary=sentences(finding.summary, Message("further_checks.overlap")),
        next_steps=[overlap.remedy, *finding.next_steps],
    )


def over_seeds(check: str, findings: Sequence[Finding]) -> Finding:
    """Return the first seed's finding of a check. The others can only take a pass away."""
    first, statuses = findings[0], sorted({finding.status for finding in findings})
    if len(findings) == 1 or not first.limits:
        return first
    agree = len(statuses) == 1
    stable = Control(
        code="unstable",
        title=Message("further_checks.unstable.title"),
        outcome="holds" if agree else "raised",
        message=Message(
            "further_checks.unstable.message",
            seeds=len(findings),
            check=check,
            statuses=commas(map(status_word, statuses)),
        ),
        remedy="" if agree else Message("further_checks.unstable.remedy"),
    )
    if first.status != "pass" or agree:
        return revise_finding(first, controls=[stable])
    summary = sentences(first.summary, Message("further_checks.unstable.summary"))
    return revise_finding(first, controls=[stable], summary=summary, next_steps=[stable.remedy])
