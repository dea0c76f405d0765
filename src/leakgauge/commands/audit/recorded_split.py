"""Finding the fifth of a table that `train`, `federate` or `tradeoff` held out from a model."""

import math
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from leakgauge.commands.audit.controls import check_training_set
from leakgauge.commands.audit.model_file import inspect_file
from leakgauge.commands.context import RunContext
from leakgauge.data.input_spec import InputSpec
from leakgauge.data.plain import plain_table
from leakgauge.data.records import Records
from leakgauge.data.schema import NumericColumn, Schema
from leakgauge.data.sources import Dataset, Source
from leakgauge.data.split_rule import SplitRule, site_names
from leakgauge.errors import InputError, quote
from leakgauge.messages import Message
from leakgauge.models.target import ModelWarning, TargetModel
from leakgauge.stats.arrays import Ints, Mask

# In standard errors. Other rows of the same table move a mean by about half of one.
_MEAN_TOLERANCE = 0.02


@dataclass(frozen=True)
class SplitData:
    """A model and its data, with the training set as it really was.

    Attributes:
        rows: For each record, its row in the source that it came from. None if they are in order.
    """

    target: TargetModel
    data: Dataset
    rows: Ints | None = None


def apply_recorded_split(
    target: TargetModel, data: Dataset, train: Source, run: RunContext
) -> SplitData:
    """Take the records that the model's own rule held out from its training set.

    They become the holdout, unless the user gave one. A table that the model's numbers do not
    follow from is refused, since a wrong list of members would make any model look clean.
    """
    if (rule := target.split) is None:
        return SplitData(target, data)
    member, given = _training_rows(rule, target, data, train, run), len(data.sizes) > 1
    if not (given or 0 < member.sum() < len(member)) or not _follows_from(target, data, member):
        if given:
            return SplitData(target, data)
        raise InputError(
            f"{target.name} was not trained on {data.names[0]}: its numbers do not follow from "
            "those rows. Give the very table that it was trained from, unchanged and in the same "
            "order, or train it again with --holdout."
        )
    trained = np.flatnonzero(member)
    held = np.arange(data.sizes[1]) if given else np.flatnonzero(~member)
    note = Message(
        "recorded_split.left_out" if given else "recorded_split.holdout",
        source=data.names[0],
        seed=rule.seed,
    )
    return SplitData(
        replace(target, warnings=[*target.warnings, ModelWarning("recorded_split", note)]),
        data.parted(trained, held + given * data.sizes[0]),
        np.r_[trained, held],
    )


def _training_rows(
    rule: SplitRule, target: TargetModel, data: Dataset, train: Source, run: RunContext
) -> Mask:
    """Read the table again as training did, since the rule hashes its cells, and apply the rule."""
    if rule.person is not None and data.person != rule.person:
        raise InputError(
            f"{target.name} held out whole people by the column {quote(rule.person)}. Name that "
            "with --person."
        )
    expected = InputSpec(
        names=rule.columns,
        count=None if rule.columns is None else len(rule.columns),
        task="regression" if data.records.classes is None else "classification",
    )
    if rule.reading == "as_model":
        expected = replace(target.expected, classes=None)
    context = () if rule.site is None else (rule.site,)
    own = run.reader(train, context=context, private=rule.reading != "plain")(expected)
    records = own.records if rule.person else replace(own.records, person=None)
    sites = None
    if rule.site is not None:
        sites = pd.factorize(site_names(own.context[rule.site]), sort=True)[0]
    return rule.training_rows(records, sites)


def _follows_from(target: TargetModel, data: Dataset, member: Mask) -> bool:
    """Whether the model's file agrees with these training rows, as far as it can tell."""
    assert target.fitted is not None
    if not member.any():
        return False
    records = data.records.take(np.arange(len(member)))
    if target.exact_encoding:
        return _has_means_of(target.exact_encoding, records.take(np.flatnonzero(member)))
    if target.is_network:
        return True
    file = inspect_file(target.fitted(data.records), records, member)
    return check_training_set(file).outcome != "raised"


def _has_means_of(encoding: Schema, training: Records) -> bool:
    """Whether a table's numbers average zero once they are standardised by `encoding`."""
    if encoding.images or not encoding.columns:
        return True
    table, most = plain_table(training.x), _MEAN_TOLERANCE / math.sqrt(len(training))
    if encoding.shape is not None:
        table = table.set_axis([column.name for column in encoding.columns], axis=1)
    return all(
        abs(column.scaled(table[column.name].to_numpy(float)).mean()) <= most
        for column in encoding.columns
        if isinstance(column, NumericColumn) and column.low is None and column.high is None
    )
