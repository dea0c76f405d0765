"""The kinds of audit that can fail a model but are too weak to pass it."""

from collections.abc import Iterator

from leakgauge.core.errors import listing
from leakgauge.core.findings import Control
from leakgauge.workflows.audit.plan import Plan
from leakgauge.workflows.audit.settings import Settings

_FULL = (
    "For a full audit, give a model that can be trained again, or --reference-predictions from "
    "copies of it trained on random parts of both sets."
)
_BY_BASIS = {
    "none": (
        "no_references",
        "There are no reference models, so the predictions met only weak attacks.",
    ),
    "stand_in": (
        "stand_in_references",
        "The references follow a stand-in, not the model's recipe.",
    ),
    "supplied_offline": (
        "offline_references",
        "No reference trained on these records, so the strongest attacks could not run.",
    ),
}


def weaknesses(plan: Plan, settings: Settings) -> Iterator[Control]:
    if plan.basis in _BY_BASIS:
        yield _weaker(*_BY_BASIS[plan.basis], _FULL)
    if plan.basis == "supplied" and not plan.data.records.has_features:
        message = "Without features, overlap cannot be tested and similar records cannot be used."
        yield _weaker("no_features", message, "Give the features beside the labels.")
    more = settings.file_released or settings.outputs.kind in ("round", "top")
    if plan.basis == "supplied" and plan.labels_only and more:
        yield _weaker(
            "labels_only",
            "Only predicted labels were given, and probabilities leak more.",
            "Give probabilities or, if outsiders get only labels, pass --outputs labels.",
        )
    if plan.basis == "retrained" and plan.target.inherited:
        yield _weaker(
            "frozen_weights",
            f"The references keep the model's frozen {listing(plan.target.inherited, most=3)}, so "
            "whatever those learned from the training set goes unseen.",
            "Pass the network's class as the model, and its state_dict as weights.",
        )


def _weaker(code: str, message: str, remedy: str) -> Control:
    return Control(
        code=code,
        title="Is this a full audit?",
        outcome="raised",
        message=f"{message} This audit is weaker: it can fail a model but never pass it.",
        remedy=remedy,
    )
