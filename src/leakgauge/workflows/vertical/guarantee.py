"""The finding `guarantee` for labels: neighbouring data sets differ in one person's label."""

import numpy as np
from scipy.special import ndtr

from leakgauge.core.estimate import Estimate
from leakgauge.core.findings import Control, Finding
from leakgauge.core.judging import judged
from leakgauge.core.policy import Policy
from leakgauge.core.words import percent
from leakgauge.privacy.spending import Account
from leakgauge.workflows.guarantee import bound, earlier_runs, of_model, total_metrics
from leakgauge.workflows.unsaved import LABELS_NOTE
from leakgauge.workflows.vertical.training import Run


def label_guarantee(
    run: Run, policy: Policy, account: Account | None, *, saved: bool = False
) -> dict[str, Finding]:
    """Encryption earns none, so without noise there is a finding only if the policy asks for it.

    A finding that is to be `saved` beside the model leaves out what the true labels decide.
    """
    if (ledger := run.settings.ledger) is None or account is None:
        return of_model(None, policy)
    epsilon, noise = ledger.epsilon(), ledger.entries[0].noise
    started = Control(
        code="start_saw_labels",
        title="Do the labels reach training only with noise?",
        outcome="raised",
        message="The label's holder starts from a trained model. If that model saw these people's "
        "labels, it carries them past the noise and the guarantee does not hold.",
        remedy="Start from a model that was trained on other people, or from none.",
    )
    doubts = [started] if run.trained.part.name in run.people.parties.starts else []
    proviso = ", but only if the label holder's starting model never saw it" if doubts else ""
    finding = Finding(
        status="measured",
        title="Guarantee for labels",
        summary=f"Differential privacy holds with ε = {epsilon:,.3f} and δ = {ledger.delta:g} for "
        f"one person's label, against all that the partners receive{proviso}.",
        meaning="An attacker who knows everything else, and thinks two labels equally likely for "
        f"someone, picks the right one at most {percent(float(ndtr(0.5 / noise)))} of the time. "
        "What a person's columns predict about their label is not hidden.",
        protected_unit="label",
        threat_model={
            "attacker": "Any or all partners, even if they depart from the protocol.",
            "sees": "Every message, every party's part and every joint prediction.",
            "wants": "One person's label.",
            "unit": "One person's label.",
            "adjacency": "Changing one label. The people and all other columns stay the same.",
            "sampling": "None is relied on. Noise is added to the labels once, before training.",
            "trusted": "The party with the label.",
            "public": "Who takes part; which classes there are; any model to start from.",
        },
        metrics={
            "epsilon": bound(epsilon, "A proven upper bound, for labels only."),
            "delta": Estimate.exact(ledger.delta),
            "noise": Estimate.exact(noise),
            **total_metrics(account),
        },
        controls=[*doubts, *([] if saved else _lone_classes(run)), *earlier_runs(account)],
        not_tested=[
            "Membership and all other columns are not covered, nor is a column that was computed "
            "from the label.",
            LABELS_NOTE,
            "Every other run on the same labels spends its own ε on top of this one.",
        ],
    )
    return {"guarantee": judged("guarantee", finding, policy, steps={"fail": ["Lower --epsilon."]})}


def _lone_classes(run: Run) -> list[Control]:
    """The classes are read off the true labels, so changing a class's only label would show."""
    if np.bincount(run.people.parties.y).min() > 1:
        return []
    return [
        Control(
            code="lone_class",
            title="Can the list of classes be taken as public?",
            outcome="raised",
            message="Only one person has one of the classes. Partners learn how many classes there "
            "are, so the guarantee does not hold for that person.",
            remedy="Merge that class with another, or remove the row.",
        )
    ]
