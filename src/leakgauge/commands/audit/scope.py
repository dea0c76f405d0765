"""What the membership finding covers: its threat model, and what was not tested."""

from leakgauge.commands.audit.attacks import AttackRun
from leakgauge.commands.audit.inputs import AuditInputs
from leakgauge.commands.audit.membership import MembershipAudit
from leakgauge.commands.audit.settings import AuditConfig
from leakgauge.messages import Message, commas, sentences
from leakgauge.models.references.layout import FOLDS
from leakgauge.report.formatting import setting

# What the attacker knows, by the source of the reference models.
_KNOWS = {
    "retrained": "audit.threat.knows.recipe",
    "supplied": "audit.threat.knows.recipe",
    "stand_in": "audit.threat.knows.stand_in",
    "supplied_offline": "audit.threat.knows.offline",
    "none": "audit.threat.knows.nothing",
}
_OTHER_CHECKS = {
    "attribute": "audit.not_tested.check.attribute",
    "inversion": "audit.not_tested.check.inversion",
    "extraction": "audit.not_tested.check.extraction",
}


def _reads_weights(experiment: AttackRun | None) -> bool:
    return experiment is not None and "gradient" in experiment.view.targets


def attacker_access(
    plan: AuditInputs, settings: AuditConfig, *, weights: bool = False
) -> dict[str, str]:
    """Return who the attacker is and what they see: the part of a threat model that checks share.

    `weights` says whether the attack also read the model's weights.
    """
    shown, output = settings.outputs, Message("audit.threat.output.full")
    if shown.kind == "labels" or plan.labels_only:
        output = Message("audit.threat.output.label")
    elif shown.kind == "round":
        output = Message("audit.threat.output.rounded", step=10.0**-shown.size)
    elif shown.kind == "top":
        output = Message("audit.threat.output.top", classes=shown.size)
    elif plan.outputs is not None:
        output = Message("audit.threat.output.given")
    has_file = settings.file_released and plan.outputs is None
    return {
        Message("audit.threat.heading.attacker"): Message(
            "audit.threat.attacker.file" if has_file else "audit.threat.attacker.queries"
        ),
        Message("audit.threat.heading.sees"): Message(
            "audit.threat.sees.weights" if weights else "audit.threat.sees.outputs", output=output
        ),
    }


def protected_unit(plan: AuditInputs) -> Message:
    """Say whether the audit measures the risk to one record or to one person."""
    people = plan.data.records.person is not None
    return Message("audit.threat.unit.person" if people else "audit.threat.unit.record")


def threat_model(
    plan: AuditInputs, trial: MembershipAudit, settings: AuditConfig
) -> dict[str, str]:
    """Describe the membership attacker: who they are, and what they see, know and want."""
    people, file = plan.data.records.person is not None, trial.attacked.file
    access = attacker_access(plan, settings, weights=_reads_weights(trial.attacked.experiment))
    records = Message("audit.threat.known.person" if people else "audit.threat.known.record")
    knows = Message(_KNOWS[plan.basis], records=records)
    has_candidates = plan.basis in ("retrained", "supplied", "stand_in")
    if file and file.read:
        read = Message("audit.threat.sees.file", numbers=commas(file.read))
        access["sees"] = sentences(access["sees"], read)
        if not has_candidates:
            knows, has_candidates = Message("audit.threat.knows.candidates", records=records), True
    if has_candidates:
        pool = trial.cohort.pool.units
        members = int(pool.any(trial.cohort.member[trial.cohort.rows]).sum())
        if trial.cross_validated:
            members = round(members * (FOLDS - 1) / FOLDS)
        size = Message(
            "audit.threat.knows.list", candidates=len(pool), units=plan.units_word, members=members
        )
        knows = sentences(knows, size)
    if plan.basis == "retrained":
        knows = sentences(knows, plan.target.recipe_source)
    wants = Message("audit.threat.wants.person" if people else "audit.threat.wants.record")
    prior = Message("audit.threat.knows.prior", prior=setting(settings.options.prior))
    return {
        **access,
        Message("audit.threat.heading.knows"): knows,
        Message("audit.threat.heading.wants"): wants,
        Message("audit.threat.heading.unit"): protected_unit(plan),
        Message("audit.threat.heading.prior"): prior,
    }


def not_tested(plan: AuditInputs, trial: MembershipAudit, settings: AuditConfig) -> list[str]:
    """List the attacks, records and models that the membership finding says nothing about."""
    cohort, experiment = trial.cohort, trial.attacked.experiment
    items: list[str] = [
        Message("audit.not_tested.stronger_attacks"),
        Message("audit.not_tested.worst_case"),
    ]
    if unasked := [name for name in _OTHER_CHECKS if name not in settings.options.checks]:
        checks = commas(Message(_OTHER_CHECKS[name]) for name in unasked)
        items.append(Message("audit.not_tested.other_checks", checks=checks))
    if settings.outputs.coarse and plan.data.records.classes is not None:
        items.append(
            Message("audit.not_tested.more_copies", copies=trial.subject.copies)
            if trial.subject.copies
            else Message("audit.not_tested.stability")
        )
    if plan.outputs is not None or plan.remote:
        items.append(Message("audit.not_tested.model"))
    elif settings.file_released and not _reads_weights(experiment):
        read = trial.attacked.file and trial.attacked.file.read
        items.append(Message("audit.not_tested.rest_of_file" if read else "audit.not_tested.file"))
    if trial.cross_validated:
        items.append(Message("cross_validation.not_tested"))
        if not plan.has_holdout and len(settings.options.checks) > 1:
            items.append(Message("cross_validation.other_checks"))
    if plan.fitted_here:
        items.append(Message("audit.not_tested.other_models"))
    if cohort.unsampled:
        items.append(
            Message(
                "audit.not_tested.unsampled_service"
                if plan.remote
                else "audit.not_tested.unsampled",
                records=cohort.unsampled,
                sample=len(cohort.scored),
            )
        )
    if cohort.unused_holdout and experiment and experiment.evidence.size is not None:
        items.append(
            Message(
                "audit.not_tested.unused_holdout",
                records=cohort.unused_holdout,
                reference=experiment.evidence.size,
                model=cohort.member.sum(),
            )
        )
    return items
