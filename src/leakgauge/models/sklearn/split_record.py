"""Keeping the rule of a held-out fifth on the estimator that was fitted on the rest."""

from typing import Any

from pydantic import ValidationError

from leakgauge.data.split_rule import SplitRule
from leakgauge.models.scrubbing.scrub import fitted_digest

# An attribute of plain values, so that the file opens without leakgauge.
_RECORD = "leakgauge_split_"


def record_split(estimator: Any, rule: SplitRule | None) -> None:
    """Note the rule on a fitted estimator, or remove its note if there is none."""
    if rule is None:
        vars(estimator).pop(_RECORD, None)
    else:
        note = {"rule": rule.model_dump_json(), "digest": fitted_digest(estimator)}
        vars(estimator)[_RECORD] = note


def recorded_split(estimator: Any) -> SplitRule | None:
    """Return the rule that is noted on an estimator, unless it has been fitted again since."""
    match getattr(estimator, "__dict__", {}).get(_RECORD):
        case {"rule": str(rule), "digest": str(digest)} if digest == fitted_digest(estimator):
            try:
                return SplitRule.model_validate_json(rule)
            except ValidationError:
                return None
    return None
