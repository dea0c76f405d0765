"""What the membership finding covers: its threat model, and what was not tested."""

from leakgauge.core.words import setting
from leakgauge.workflows.audit.experiment import Experiment
from leakgauge.workflows.audit.plan import Plan
from leakgauge.workflows.audit.settings import Settings
from leakgauge.workflows.audit.trial import Trial

_CANDIDATES = "a list of candidates that includes the training set"
_KNOWS = {
    "retrained": f"how the model was trained; and {_CANDIDATES}, on which they train copies of it",
    "supplied": f"how the model was trained; and {_CANDIDATES}, on which they train copies of it",
    "stand_in": f"and {_CANDIDATES}, on which they train models of a kind that they guess",
    "supplied_offline": "how the model was trained; and other data, to train copies of it on",
    "none": "and nothing else",
}


def _reads_weights(experiment: Experiment | None) -> bool:
    return experiment is not None and "gradient" in experiment.view.targets


def threat_model(plan: Plan, experiment: Experiment | None, settings: Settings) -> dict[str, str]:
    people = plan.data.records.person is not None
    output = "The model's full output"
    if plan.outputs is not None:
        output = "The predicted label" if plan.labels_only else "A prediction like those given"
    has_file = settings.file_released and plan.outputs is None
    return {
        "attacker": "Anyone who gets the model or can query it."
        if has_file
        else "Anyone who can query the model. The model itself stays private.",
        "sees": f"{output} for any record that they choose"
        + (", and its weights." if _reads_weights(experiment) else "."),
        "knows": f"{'All records' if people else 'The whole record'} of the person checked, label "
        f"included; {_KNOWS[plan.basis]}.",
        "wants": f"Whether that {'person' if people else 'record'} was in the training set.",
        "unit": "One person, with all of their records. Counts and intervals are of people."
        if people
        else "One record. A person with several is more exposed, which --person measures.",
        "prior": f"{setting(settings.prior)} of the people checked are in the training set.",
    }


def not_tested(plan: Plan, trial: Trial, settings: Settings) -> list[str]:
    cohort, experiment = trial.cohort, trial.attacked.experiment
    items = [
        "Attacks stronger than those listed. What is measured is a floor on the risk.",
        "The worst-placed individual. The rates are averages over the training set.",
        "Inferring hidden attributes, rebuilding records, and copying the model.",
    ]
    if plan.outputs is not None:
        items.append("The model itself. The predictions were taken as given.")
    elif settings.file_released and not _reads_weights(experiment):
        items.append(
            "Reading the model's insides, such as its trees or a vocabulary, beyond the check for "
            "stored rows."
        )
    if plan.fitted_here:
        items.append(
            "Any model other than the one fitted for this audit. Audit the one you release."
        )
    if cohort.unsampled:
        items.append(
            f"{cohort.unsampled:,} records: a random sample of {len(cohort.scored):,} was scored. "
            "The attack draws on similar records, so a larger --sample makes it stronger."
        )
    if cohort.unused_holdout and experiment:
        items.append(
            f"{cohort.unused_holdout:,} holdout records, set aside at random to bring each "
            f"reference's training set ({experiment.evidence.size:,} records) nearer the model's "
            f"({cohort.member.sum():,})."
        )
    return items
