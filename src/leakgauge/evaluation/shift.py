"""The `shifted_holdout` control: can the two sets be told apart without the model?"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Literal

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier

from leakgauge.data.neighbours import embed
from leakgauge.data.plain import plain_table, text_columns
from leakgauge.data.records import Features, Records, is_sparse
from leakgauge.data.splits import sample_units, stratified_unit_folds
from leakgauge.errors import listing
from leakgauge.report.formatting import percent
from leakgauge.report.schema import Control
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
_LABEL, _COUNT = "(the label)", "(records per person)"
_REMEDY = "Audit with a holdout drawn at random from the same records as the training set."

_control = partial(Control, code="shifted_holdout", title="Is the holdout like the training set?")


@dataclass(frozen=True)
class ShiftResult:
    """What the tests found, in a sentence or two that fit any pair of sets."""

    outcome: Literal["holds", "raised", "not_tested"]
    evidence: str


def check_shift(
    records: Records, member: Mask, blind: Mapping[str, Roc], *, seed: int, jobs: int | None
) -> Control:
    found = detect_shift(records, member, blind, seed=seed, jobs=jobs)
    if found.outcome != "raised":
        return _control(outcome=found.outcome, message=found.evidence)
    return _control(
        outcome="raised",
        message=f"The training set and the holdout differ: {found.evidence} That can both mimic a "
        "leak and hide one.",
        remedy=_REMEDY,
    )


def shift_within_group(group: str) -> Control:
    """The control, where the sets are alike as a whole but not within one group."""
    return _control(
        outcome="raised",
        message=f"Within {group}, the training set and the holdout can be told apart without the "
        "model. That can both mimic a leak and hide one.",
        remedy=_REMEDY,
    )


def detect_shift(
    records: Records, member: Mask, blind: Mapping[str, Roc], *, seed: int, jobs: int | None
) -> ShiftResult:
    """Try a classifier on the records themselves, and each attack on a control model.

    Both ends of each curve count. Odd members mimic a leak; odd holdout records use up the
    attacker's false alarms and hide one.
    """
    rng = stream(seed, "shift")
    inside, outside = (
        sample_units(s, records.units, _MOST_PER_SIDE, rng) for s in (member, ~member)
    )
    rows = np.flatnonzero(inside | outside)
    records = records.take(rows)
    table, named = _encode(records, seed)
    scores = records.units.mean(_cross_fitted(table, member[rows], records.units, seed, jobs))
    truth = member[rows][records.units.first]
    own = Roc.by_truth(scores, truth)

    tests = {
        "a classifier on the records alone": (own, Roc.by_truth(-scores, ~truth)),
        **{
            f"the {name} attack on a model that never saw them": (roc, roc.swapped())
            for name, roc in blind.items()
        },
    }
    for test, curves in tests.items():
        if evidence := next(filter(None, map(material_separation, curves)), None):
            differing = [name for name in _most_different(table, member[rows]) if name in named]
            where = f" They differ most in {listing(differing, most=3)}." if differing else ""
            return ShiftResult("raised", f"{test} tells them apart ({evidence}).{where}")
    if not records.has_features and not blind:
        reason = "Without features or references, shift was not tested beyond the labels."
        return ShiftResult("not_tested", reason)
    tried = f"A classifier on the {'records' if records.has_features else 'labels'}"
    also = ", nor does any attack on a control model" if blind else ""
    message = f"{tried} does not tell the sets apart (AUC {own.auc().value:.2f}){also}."
    return ShiftResult("holds", message)


def shift_not_tested(reason: str) -> Control:
    return _control(outcome="not_tested", message=reason)


def material_separation(roc: Roc) -> str | None:
    """The evidence in words, if a test tells the sets apart by enough to matter."""
    auc, tpr = roc.auc(level=_LEVEL), roc.tpr_at(0.01, level=_LEVEL)
    if auc.above(MATERIAL_AUC):
        return f"AUC {auc.value:.2f}"
    if tpr.value is not None and tpr.above(MATERIAL_TPR):
        return f"it picks out {percent(tpr.value)} of one set at 1% false alarms"
    return None


def _encode(records: Records, seed: int) -> tuple[pd.DataFrame, set[str]]:
    """Numbers and categories for the classifier, and the columns whose names mean something."""
    table = _table(records.x, seed) if records.has_features else pd.DataFrame()
    named = set(table.columns) if isinstance(records.x, pd.DataFrame) else set()
    for name in text_columns(table):
        common = table[name].value_counts().index[:_MOST_CATEGORIES]
        table[name] = pd.Categorical(common.get_indexer(pd.Index(table[name])))
    label = pd.Series(records.y, name=_LABEL, dtype=float)
    if records.units.grouped:
        table[_COUNT] = records.units.sizes[records.units.codes].astype(float)
    return pd.concat([table, label], axis=1), {*named, _LABEL, _COUNT}


def _table(x: Features, seed: int) -> pd.DataFrame:
    if isinstance(x, pd.DataFrame) or (x.ndim == 2 and x.shape[1] <= _MOST_COLUMNS):
        return plain_table(x.toarray() if is_sparse(x) else x).replace([np.inf, -np.inf], np.nan)
    return plain_table(embed(x, subseed(seed, "shift")))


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
