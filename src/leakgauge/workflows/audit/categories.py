"""Holding the training set against the categories that a model has stored."""

import pandas as pd

from leakgauge.core.columns import Expected
from leakgauge.core.records import Features


def unfamiliar(x: Features, expected: Expected) -> dict[str, float]:
    """Columns of the training set with many values that the model never met, and their share."""
    if not isinstance(x, pd.DataFrame):
        return {}
    shares = {
        name: float((~x[name].isin(form.known) & x[name].notna()).mean())
        for name, form in expected.forms.items()
        if form.kind == "category" and form.complete and name in x.columns
    }
    return {name: share for name, share in shares.items() if share > 0.05}
