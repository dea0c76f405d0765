"""Warnings about what private preprocessing had to leave out."""

from collections.abc import Sequence

import numpy as np

from leakgauge.data.labels import label_key
from leakgauge.data.records import Records
from leakgauge.errors import listing
from leakgauge.messages import Message
from leakgauge.models.target import ModelWarning


def rare_classes(classes: Sequence[object] | None, records: Records) -> list[ModelWarning]:
    """Warn of any classes that the model lacks. ε does not cover this, so never save it."""
    if classes is None or records.classes is None:
        return []
    present = records.classes[np.unique(records.y)].tolist()
    if not (omitted := set(map(label_key, present)) - set(map(label_key, classes))):
        return []
    message = Message("train.warning.rare_class", classes=len(omitted))
    return [ModelWarning(code="rare_class", message=message)]


def unresolved_columns(names: Sequence[str]) -> list[ModelWarning]:
    """Warn of any columns in which nothing stood out from the noise."""
    if not names:
        return []
    message = Message("train.warning.unresolved_column", columns=listing(names))
    return [ModelWarning(code="unresolved_column", message=message)]
