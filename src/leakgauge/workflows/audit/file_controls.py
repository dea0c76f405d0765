"""The controls `file_not_read` and `training_set_mismatch`."""

from functools import partial

from leakgauge.core.findings import Control
from leakgauge.workflows.audit.model_file import FileAttack

_SAME_ROWS = (
    "Give exactly the rows that the model was fitted on as the training set, and rows that it "
    "never saw as the holdout."
)
_MISFITS = {
    "all_rows": (
        "point to more rows than the training set has, so the holdout seems to have been "
        "trained on",
        "Audit with a holdout that the model never saw, or train it again without this one.",
    ),
    "swapped": (
        "fit the holdout and not the training set, so the holdout seems to have been trained on",
        "Exchange the two sets.",
    ),
    "other_rows": (
        "do not follow from the training set, so it was fitted on other rows or with "
        "sample weights",
        _SAME_ROWS,
    ),
    "other_values": (
        "count the training set's rows, but its values do not follow from them, so it was fitted "
        "with other labels or with sample weights",
        "Give the labels that it was fitted on. In place of sample weights, use class_weight.",
    ),
}


def checks(file: FileAttack) -> list[Control]:
    """None for a file that has neither trees nor linear weights."""
    if not (file.signals or file.unread):
        return []
    return [_check_read(file), _check_training_set(file)]


def _check_read(file: FileAttack) -> Control:
    control = partial(Control, code="file_not_read", title="Was the model's file read?")
    if not file.unread:
        return control(outcome="holds", message=f"The attacks read {', '.join(file.read)}.")
    reasons = [f"{name} was not read whole: {why}." for name, why in dict.fromkeys(file.unread)]
    return control(
        outcome="raised",
        message=f"{' '.join(reasons)} Whoever gets the file may learn more than was measured.",
        remedy="Keep the file private and audit with --release predictions, or release a model "
        "of a kind that docs/model-files.md lists as read.",
    )


def _check_training_set(file: FileAttack) -> Control:
    control = partial(
        Control, code="training_set_mismatch", title="Was it fitted on the training set?"
    )
    if not file.fits:
        return control(
            outcome="not_tested", message="No number in its file is exact enough to tell."
        )
    for fit, (finding, remedy) in _MISFITS.items():
        if names := [name for name, found in file.fits if found == fit]:
            message = f"The numbers in {names[0]} {finding}. The figures may understate the leak."
            return control(outcome="raised", message=message, remedy=remedy)
    return control(outcome="holds", message="The numbers in its file agree with those rows.")
