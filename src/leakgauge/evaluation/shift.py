"""Distribution shift: can the training set and the holdout be told apart without the model?"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal, Self

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier

from leakgauge.data.neighbours import embed
from leakgauge.data.plain import plain_table, text_columns
from leakgauge.data.records import Features, Records, is_sparse
from leakgauge.data.splits import sample_units, stratified_unit_folds
from leakgauge.data.text_column import is_text, text_style
from leakgauge.runtime.parallel import run_in_threads
from leakgauge.stats.arrays import Floats, Mask
from leakgauge.stats.roc import Roc
from leakgauge.stats.seeds import stream, subseed
from leakgauge.stats.units import Units

# A difference is material when a test is surely beyond one of these. Chance gives 0.5 and 1%.
MATERIAL_AUC = 0.55
MATERIAL_TPR = 0.025
_LEVEL = 0.99

_MOST_PER_SIDE = 10_000
_MOST_COLUMNS = 500
_MOST_CATEGORIES = 60
# The classifier's columns besides the features.
LABEL, COUNT = "(the label)", "(records per person)"


@dataclass(frozen=True)
class Separation:
    """How far a test tells two sets apart: by its AUC, or else by its TPR at 1% FPR."""

    metric: Literal["auc", "tpr"]
    value: float


@dataclass(frozen=True, kw_only=True)
class ShiftResult:
    """What the tests for distribution shift found.

    Attributes:
        separation: None unless a test tells the sets apart by enough to matter.
        attack: That test, if it is an attack on a control model and not the classifier.
        columns: Up to three that differ most, if the sets differ.
        auc: The classifier's.
        saw_features: Whether the classifier had more than the labels.
        tried_attacks: Whether any attack was run on a control model.
    """

    separation: Separation | None
    attack: str | None = None
    columns: Sequence[str] = ()
    auc: float
    saw_features: bool = True
    tried_attacks: bool

    @property
    def outcome(self) -> Literal["holds", "raised", "not_tested"]:
        if self.separation:
            return "raised"
        return "holds" if self.saw_features or self.tried_attacks else "not_tested"


@dataclass(frozen=True, kw_only=True)
class ShiftTest:
    """A classifier's cross-fitted scores for telling members from non-members by their records.

    Attributes:
        columns: Up to three that differ most.
    """

    scores: Floats
    truth: Mask
    columns: Sequence[str]
    saw_features: bool

    @classmethod
    def run(cls, records: Records, member: Mask, *, seed: int, jobs: int | None) -> Self:
        rng = stream(seed, "shift")
        inside, outside = (
            sample_units(s, records.units, _MOST_PER_SIDE, rng) for s in (member, ~member)
        )
        rows = np.flatnonzero(inside | outside)
        records, member = records.take(rows), member[rows]
        table, named = _encode(records, seed)
        return cls(
            scores=records.units.mean(_cross_fitted(table, member, records.units, seed, jobs)),
            truth=member[records.units.first],
            columns=[name for name in _most_different(table, member) if name in named],
            saw_features=records.has_features,
        )

    def result(self, blind: Mapping[str, Roc]) -> ShiftResult:
        """Judge the classifier, and each attack on a control model, whose curves are in `blind`.

        Both ends of each curve count. Odd members mimic a leak; odd holdout records use up the
        attacker's false alarms and hide one.
        """
        found = shift_from_scores(self.scores, self.truth, blind)
        columns = self.columns if found.separation else ()
        return replace(found, saw_features=self.saw_features, columns=columns)


def detect_shift(
    records: Records, member: Mask, blind: Mapping[str, Roc], *, seed: int, jobs: int | None
) -> ShiftResult:
    """Test whether members and non-members can be told apart without the target model."""
    return ShiftTest.run(records, member, seed=seed, jobs=jobs).result(blind)


def shift_from_scores(scores: Floats, member: Mask, blind: Mapping[str, Roc]) -> ShiftResult:
    """Find the first test that tells the sets apart: a classifier's scores, or one of `blind`."""
    own = Roc.by_truth(scores, member)
    tests: dict[str | None, tuple[Roc, Roc]] = {None: (own, Roc.by_truth(-scores, ~member))}
    tests |= {name: (roc, roc.swapped()) for name, roc in blind.items()}
    result = partial(ShiftResult, auc=own.auc().value or 0.0, tried_attacks=bool(blind))
    for attack, curves in tests.items():
        if separation := next(filter(None, map(_material_separation, curves)), None):
            return result(separation=separation, attack=attack)
    return result(separation=None)


def _material_separation(roc: Roc) -> Separation | None:
    auc, tpr = roc.auc(level=_LEVEL), roc.tpr_at(0.01, level=_LEVEL)
    if auc.value is not None and auc.above(MATERIAL_AUC):
        return Separation("auc", auc.value)
    if tpr.value is not None and tpr.above(MATERIAL_TPR):
        return Separation("tpr", tpr.value)
    return None


def _encode(records: Records, seed: int) -> tuple[pd.DataFrame, set[str]]:
    """Numbers and categories for the classifier, and the columns whose names mean something."""
    table = _table(records.x, seed) if records.has_features else pd.DataFrame()
    named = set(table.columns) if isinstance(records.x, pd.DataFrame) else set()
    for name in text_columns(table):
        common = table[name].value_counts().index[:_MOST_CATEGORIES]
        table[name] = pd.Categorical(common.get_indexer(pd.Index(table[name])))
    label = pd.Series(records.y, name=LABEL, dtype=float)
    further = {f"{LABEL} {each.name}": each.y for each in records.label_columns[1:]}
    table = table.join(pd.DataFrame(further, dtype=float), how="outer") if further else table
    if records.units.grouped:
        table[COUNT] = records.units.sizes[records.units.codes].astype(float)
    return pd.concat([table, label], axis=1), {*named, LABEL, COUNT}


def _table(x: Features, seed: int) -> pd.DataFrame:
    if isinstance(x, pd.DataFrame) or (x.ndim == 2 and x.shape[1] <= _MOST_COLUMNS):
        return plain_table(x.toarray() if is_sparse(x) else x).replace([np.inf, -np.inf], np.nan)
    table = plain_table(embed(x, subseed(seed, "shift")))
    return table.join(text_style(x)) if is_text(x) else table


def _cross_fitted(
    table: pd.DataFrame, member: Mask, units: Units, seed: int, jobs: int | None
) -> Floats:
    fold = stratified_unit_folds(member, units, 2, stream(seed, "shift folds"))

    def score(held: int) -> Floats:
        known = table[fold != held]
        # Boosting cannot bin a column that is empty.
        filled = known.columns[known.notna().any()]
        classifier = HistGradientBoostingClassifier(
            max_iter=40,
            learning_rate=0.2,
            max_depth=3,
            l2_regularization=5.0,
            early_stopping=False,
            random_state=subseed(seed, "shift"),
        ).fit(known[filled], member[fold != held])
        return np.asarray(classifier.decision_function(table.loc[fold == held, filled]))

    scores = np.empty(len(table))
    for held, part in enumerate(run_in_threads([partial(score, 0), partial(score, 1)], jobs)):
        scores[fold == held] = part
    return scores


def _most_different(table: pd.DataFrame, member: Mask) -> list[str]:
    """Columns whose share of some value, or below some value, clearly differs; the most first."""
    gaps = {}
    for name, column in table.items():
        inside, outside = (
            column[side].value_counts(normalize=True, dropna=False) for side in (member, ~member)
        )
        gap = inside.sub(outside, fill_value=0).sort_index()
        ordered = not isinstance(column.dtype, pd.CategoricalDtype)
        gaps[str(name)] = float((gap.cumsum() if ordered else gap).abs().max())
    noise = 2 * np.sqrt(1 / member.sum() + 1 / (~member).sum())
    return sorted((n for n in gaps if gaps[n] > noise), key=gaps.__getitem__, reverse=True)[:3]
