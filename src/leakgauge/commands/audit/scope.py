"""What the membership finding covers: its threat model, and what was not tested."""

from leakgauge.commands.audit.attacks import AttackRun
from leakgauge.commands.audit.inputs import AuditInputs
from leakgauge.commands.audit.membership import MembershipAudit
from leakgauge.commands.audit.settings import AuditConfig
from leakgauge.report.formatting import setting

_CANDIDATES = "a list of candidates that includes the training set"
_KNOWS = {
    "retrained": f"how the model was trained; and {_CANDIDATES}, on which they train copies of it",
    "supplied": f"how the model was trained; and {_CANDIDATES}, on which they train copies of it",
    "stand_in": f"and {_CANDIDATES}, on which they train models of a kind that they guess",
    "supplied_offline": "how the model was trained; and other data, to train copies of it on",
    "none": "and nothing else",
}
_OTHER_CHECKS = {
    "attribute": "inferring hidden attributes",
    "inversion": "rebuilding records",
    "extraction": "copying the model",
}


def _reads_weights(experiment: AttackRun | None) -> bool:
    return experiment is not None and "gradient" in experiment.view.targets


def attacker_access(
    plan: AuditInputs, settings: AuditConfig, *, weights: bool = False
) -> dict[str, str]:
    """The part of a threat model that every check shares."""
    shown, output = settings.outputs, "The model's full output"
    if shown.kind == "labels" or plan.labels_only:
        output = "The predicted label"
    elif shown.kind == "round":
        output = f"The model's output, rounded to the nearest {10.0**-shown.size:g},"
    elif shown.kind == "top":
        output = f"The {shown.size} highest of the model's probabilities"
    elif plan.outputs is not None:
        output = "A prediction like those given"
    has_file = settings.file_released and plan.outputs is None
    return {
        "attacker": "Anyone who gets the model or can query it."
        if has_file
        else "Anyone who can query the model. The model itself stays private.",
        "sees": f"{output} for any record that they choose"
        + (", and its weights." if weights else "."),
    }


def protected_unit(plan: AuditInputs) -> str:
    if plan.data.records.person is None:
        return "One record. A person with several is more exposed, which --person measures."
    return "One person, with all of their records. Counts and intervals are of people."


def threat_model(
    plan: AuditInputs, trial: MembershipAudit, settings: AuditConfig
) -> dict[str, str]:
    people, file = plan.data.records.person is not None, trial.attacked.file
    shared = attacker_access(plan, settings, weights=_reads_weights(trial.attacked.experiment))
    knows = _KNOWS[plan.basis]
    if file and file.signals:
        shared["sees"] += f" From its file: {', '.join(file.read)}."
        knows = knows if _CANDIDATES in knows else f"how the model was trained; and {_CANDIDATES}"
    if _CANDIDATES in knows:
        pool = trial.cohort.pool.units
        members = pool.any(trial.cohort.member[trial.cohort.rows]).sum()
        knows += (
            f". The list has {len(pool):,} {'people' if people else 'records'}, {members:,} of "
            "them members; a longer one makes an attack weaker"
        )
    return shared | {
        "knows": f"{'All records' if people else 'The whole record'} of the person checked, label "
        f"included; {knows}.",
        "wants": f"Whether that {'person' if people else 'record'} was in the training set.",
        "unit": protected_unit(plan),
        "prior": f"{setting(settings.options.prior)} of the people checked are in the training "
        "set.",
    }


def not_tested(plan: AuditInputs, trial: MembershipAudit, settings: AuditConfig) -> list[str]:
    cohort, experiment = trial.cohort, trial.attacked.experiment
    items = [
        "Attacks stronger than those listed. What is measured is a floor on the risk.",
        "The worst-placed individual. The rates are averages over the training set.",
    ]
    if unasked := [
        about for name, about in _OTHER_CHECKS.items() if name not in settings.options.checks
    ]:
        items.append(f"What other values of --check measure: {', '.join(unasked)}.")
    if settings.outputs.coarse and plan.data.records.classes is not None:
        items.append(
            f"More than {trial.subject.copies} changed copies of a record. Hundreds of queries can "
            "find its distance from the boundary, and with it much of what the filter hides."
            if trial.subject.copies
            else "Stability under small changes, which needs more queries than were possible."
        )
    if plan.outputs is not None or plan.remote:
        items.append("The model itself. The predictions were taken as given.")
    elif settings.file_released and not _reads_weights(experiment):
        file = trial.attacked.file
        others = "Any other numbers" if file and file.signals else "The numbers"
        items.append(f"{others} in the model's file, beyond the search for training values.")
    if plan.fitted_here:
        items.append(
            "Any model other than the one fitted for this audit. Audit the one you release."
        )
    if cohort.unsampled:
        items.append(
            f"{cohort.unsampled:,} records: a random sample of {len(cohort.scored):,} was scored. "
            "The attack draws on similar records, so a larger "
            f"{'--sample or budget' if plan.remote else '--sample'} makes it stronger."
        )
    if cohort.unused_holdout and experiment:
        items.append(
            f"{cohort.unused_holdout:,} holdout records, set aside at random to bring each "
            f"reference's training set ({experiment.evidence.size:,} records) nearer the model's "
            f"({cohort.member.sum():,})."
        )
    return items
