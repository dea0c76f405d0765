"""Taking the words and categories that few people hold out of a model.

A few are renamed to something that no record matches, which leaves the rest of the model as it is.
That will not do for many: the lists are sorted, so the gaps would count the members' rare entries
between each two common ones. The model is then trained again on the common entries alone.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder, TargetEncoder

from leakgauge.data.records import Records
from leakgauge.data.schema import MIN_HOLDERS
from leakgauge.models.formats.booster import NativeBooster
from leakgauge.models.scrubbing.inputs import PartInput, booster_library, trace_part_inputs
from leakgauge.models.sklearn.model import (
    SklearnRecipe,
    clone_for_retraining,
    library_of,
    pair_with_clone,
    walk_estimators,
)
from leakgauge.stats.arrays import Ints, Mask, Values

MOST_RENAMED = 50
"""Of one list."""

_ENCODERS = (OneHotEncoder, OrdinalEncoder, TargetEncoder)
_LOWEST = -1e18


@dataclass(frozen=True)
class _Vocabularies:
    """The lists that one part learned, each in its own order, and which entries are rare."""

    part: Any
    entries: list[Values]
    rare: list[Mask]

    @property
    def most_rare(self) -> int:
        return max((int(rare.sum()) for rare in self.rare), default=0)


@dataclass(frozen=True)
class RareEntryRemoval:
    """What became of a model's rare entries.

    Attributes:
        retrained: Whether the model was trained again, to be rid of them.
        kept_in: The classes of the parts that could not lose theirs.
    """

    retrained: bool = False
    kept_in: tuple[str, ...] = ()


def remove_rare_entries(
    estimator: Any, training: Records, seed: int
) -> tuple[Any, RareEntryRemoval]:
    """The estimator, changed in place or trained again."""
    found = list(_rare_lists(estimator, training))
    # Under set_output, later steps store the entries again, as the names of their columns.
    named = any(_names_its_output(part) for part in walk_estimators(estimator))
    few = 0 if named else MOST_RENAMED
    retrained = None
    if any(lists.most_rare > few for lists in found):
        retrained = _retrain_without_rare(estimator, found, few, training, seed)
    if retrained is not None:
        estimator, found = retrained, list(_rare_lists(retrained, training))
    kept_in = set()
    for lists in found:
        # XGBoost refuses a category that it does not know.
        if lists.most_rare <= few and booster_library(lists.part) != "xgboost":
            _rename(lists)
        else:
            kept_in.add(type(lists.part).__name__)
    return estimator, RareEntryRemoval(retrained is not None, tuple(sorted(kept_in)))


def _rare_lists(estimator: Any, training: Records) -> Iterator[_Vocabularies]:
    for fed in trace_part_inputs(estimator, training):
        lists = _learned_by(fed, training.units.codes)
        if lists and lists.most_rare:
            yield lists


def _learned_by(fed: PartInput, person: Ints) -> _Vocabularies | None:
    """None for a part without lists, or with lists that the user gave it."""
    part = fed.part
    if isinstance(part, CountVectorizer) and part.vocabulary is None:
        terms = part.get_feature_names_out()
        rows, columns = CountVectorizer.transform(part, fed.x).nonzero()
        held = np.unique(np.column_stack([columns, person[rows]]), axis=0)[:, 0]
        return _Vocabularies(part, [terms], [np.bincount(held, minlength=len(terms)) < MIN_HOLDERS])
    if isinstance(part, _ENCODERS) and isinstance(part.categories, str):
        table, entries = pd.DataFrame(fed.x), part.categories_
    elif booster_library(part) == "lightgbm" and isinstance(fed.x, pd.DataFrame):
        table = fed.x.select_dtypes("category")
        entries = [np.array(own, dtype=object) for own in part.booster_.pandas_categorical or ()]
    elif booster_library(part) == "xgboost" and isinstance(fed.x, pd.DataFrame):
        table = fed.x.select_dtypes("category")
        entries = [column.cat.categories.to_numpy() for _, column in table.items()]
    else:
        return None
    rare = [_rare(own, table.iloc[:, at], person) for at, own in enumerate(entries)]
    return _Vocabularies(part, entries, rare)


def _rare(entries: Values, column: "pd.Series[Any]", person: Ints) -> Mask:
    holders = pd.Series(person).groupby(column.to_numpy(), sort=False).nunique()
    common = pd.Index(entries).isin(holders.index[holders >= MIN_HOLDERS])
    return np.asarray(~common & ~pd.isna(entries) & (entries.dtype.kind != "b"))


def _names_its_output(part: Any) -> bool:
    output = vars(part).get("_sklearn_output_config", {}).get("transform")
    return output not in (None, "default")


def _rename(lists: _Vocabularies) -> None:
    part = lists.part
    renamed = list(map(_with_placeholders, lists.entries, lists.rare))
    if isinstance(part, CountVectorizer):
        part.vocabulary_ = {term: at for at, term in enumerate(renamed[0].tolist())}
    elif isinstance(part, _ENCODERS):
        part.categories_ = renamed
        _accept_unknown(part)
    else:
        part.booster_.pandas_categorical = known = [own.tolist() for own in renamed]
        if isinstance(part, NativeBooster):
            columns = sorted(part.layout.categories or ())
            part.layout = replace(part.layout, categories=dict(zip(columns, known, strict=True)))


def _with_placeholders(entries: Values, rare: Mask) -> Values:
    if not rare.any():
        return entries
    if entries.dtype.kind in "OU" and all(isinstance(each, str) for each in entries[rare]):
        renamed = entries.astype(object)
        renamed[rare] = [f"<rare {at}>" for at in np.flatnonzero(rare)]
        return renamed
    # Numbers must stay sorted, so each becomes the next float after the entry before it.
    renamed = entries.astype(object if entries.dtype.kind == "O" else float)
    for at in np.flatnonzero(rare):
        renamed[at] = float(np.nextafter(float(renamed[at - 1]) if at else _LOWEST, np.inf))
    return renamed


def _accept_unknown(encoder: Any) -> None:
    """Let an encoder take the categories that it has just lost."""
    if isinstance(encoder, OneHotEncoder) and encoder.handle_unknown != "warn":
        pools = encoder.min_frequency is not None or encoder.max_categories is not None
        encoder.handle_unknown = "infrequent_if_exist" if pools else "ignore"
    elif isinstance(encoder, OrdinalEncoder) and encoder.handle_unknown == "error":
        encoder.handle_unknown, encoder.unknown_value = "use_encoded_value", -1


def _retrain_without_rare(
    estimator: Any, found: list[_Vocabularies], few: int, training: Records, seed: int
) -> Any | None:
    """A copy that was given only the common entries, or None if no long list can be given."""
    fresh = clone_for_retraining(estimator)
    twins = {id(fitted): twin for fitted, twin in pair_with_clone(estimator, fresh)}
    settable = [
        lists for lists in found if id(lists.part) in twins and library_of(lists.part) == "sklearn"
    ]
    if not any(lists.most_rare > few for lists in settable):
        return None
    for lists in settable:
        twin = twins[id(lists.part)]
        common = [
            _with_placeholders(own[:1], rare[:1]) if rare.all() else own[~rare]
            for own, rare in zip(lists.entries, lists.rare, strict=True)
        ]
        if isinstance(twin, CountVectorizer):
            twin.vocabulary = common[0].tolist()
        else:
            twin.categories = common
            _accept_unknown(twin)
    return SklearnRecipe(fresh).fit(training.take(np.arange(len(training))), seed).estimator
