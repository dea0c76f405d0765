"""Encoding the secret, and splitting the records into victims and shadow data."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from leakgauge.commands.gradients.infer.question import InferenceQuestion
from leakgauge.data.domain import one_hot_groups
from leakgauge.data.overlap import find_overlap
from leakgauge.data.plain import plain_table
from leakgauge.data.records import Records
from leakgauge.data.sensitive_attribute import find_sensitive_attribute
from leakgauge.data.sources import Dataset
from leakgauge.data.splits import sample_units, stratified_unit_folds
from leakgauge.errors import InputError, quote, suggestion
from leakgauge.messages import Message
from leakgauge.stats.arrays import Floats, Ints, Mask
from leakgauge.stats.seeds import stream

MOST_VALUES = 32
_FEW_NUMBERS = 12
# Not from the catalogue, since it can be typed as --value.
_MISSING = "(missing)"


@dataclass(frozen=True, kw_only=True)
class SecretColumn:
    """A value for each record. Where there are two, the second is the one that is looked for.

    Attributes:
        codes: Each record's position in `names`, or -1 if it has none.
        numbers: For a numeric secret, whose two values are the sides of a cut.
    """

    name: str
    codes: Ints
    names: Sequence[str]
    numbers: Floats | None = None

    @classmethod
    def of(cls, column: "pd.Series[Any]", question: InferenceQuestion) -> Self:
        name, threshold = str(question.secret), question.threshold
        plain = plain_table(column.to_frame()).iloc[:, 0]
        if plain.dtype.kind == "f":
            plain = plain.where(np.isfinite(plain))
        if plain.nunique(dropna=False) < 2:
            raise InputError(f"--secret {quote(name)} has one value in every row. Name another.")
        if plain.dtype.kind == "f" and question.value is None:
            distinct = plain.nunique()
            counted = distinct > 2 and question.target == "distribution"
            if distinct > _FEW_NUMBERS or counted or (threshold is not None and distinct > 1):
                return cls._numeric(name, plain.to_numpy(), threshold)
        if threshold is not None and not (question.mixed and 0 < threshold < 1):
            raise InputError(
                f"--secret {quote(name)} is taken as categories, so --threshold is a share between "
                "0 and 1, and goes with --target property."
            )
        texts = column.astype("string").str.removesuffix(".0").fillna("").replace("", _MISSING)
        # "Male" and "MALE " are one secret, and no attacker should lose marks for mixing them up.
        texts = texts.groupby(texts.str.strip().str.casefold().to_numpy()).transform("first")
        names = texts.value_counts().sort_index().sort_values(ascending=False, kind="stable").index
        value = question.value
        if value is None and (len(names) == 2 or not question.mixed):
            return cls(name=name, codes=names.get_indexer(pd.Index(texts)), names=list(names))
        value = str(names[0]) if value is None else value.strip().removesuffix(".0")
        if value not in names:
            raise InputError(
                f"--value {quote(value)} is not in {quote(name)}. {suggestion(value, names)}"
            )
        codes = np.asarray(texts == value, dtype=np.int64)
        return cls(name=name, codes=codes, names=[Message("infer.value.not", value=value), value])

    @classmethod
    def _numeric(cls, name: str, numbers: Floats, threshold: float | None) -> Self:
        known = numbers[~np.isnan(numbers)]
        if threshold is not None and not known.min() <= threshold < known.max():
            raise InputError(f"All of {quote(name)} is on one side of --threshold {threshold:g}.")
        cut = band_edges(known, 2)[0] if threshold is None else threshold
        codes = np.where(np.isnan(numbers), -1, numbers > cut)
        names = [Message("infer.value.at_most", cut=cut), Message("infer.value.above", cut=cut)]
        return cls(name=name, codes=codes, names=names, numbers=numbers)

    @property
    def amounts(self) -> Floats:
        """What is averaged over a client's records: the number, or whether it has the value."""
        return self.codes.astype(np.float64) if self.numbers is None else self.numbers

    def pooled(self, parts: Sequence[Ints], needs: Sequence[int]) -> Self:
        """With the values that are too rare in any part as one, or left out if that is rare too."""
        counts = np.stack(
            [np.bincount(self.codes[rows] + 1, minlength=len(self.names) + 1)[1:] for rows in parts]
        )
        least = np.array(needs)
        kept = np.asarray((counts >= least[:, None]).all(axis=0))
        kept &= kept.cumsum() < MOST_VALUES
        names = [name for name, keep in zip(self.names, kept, strict=True) if keep]
        rest = bool((counts[:, ~kept].sum(axis=1) >= least).all())
        codes = np.append(np.where(kept, kept.cumsum() - 1, len(names) if rest else -1), -1)
        return type(self)(
            name=self.name,
            codes=codes[self.codes],
            names=[*names, Message("infer.value.rest")] if rest else names,
            numbers=self.numbers,
        )


def quote_name(name: str) -> str:
    """Quote the name of a value or an attacker as `quote` does, but keep a `Message` one."""
    if isinstance(name, Message) and quote(name) == f"'{name}'":
        return Message("infer.value.quoted", value=name)
    return quote(name)


def band_edges(numbers: Floats, count: int) -> Floats:
    """The upper ends of all bands but the last. Bands are about equally full, and none is empty."""
    cuts = np.quantile(numbers, np.arange(1, count) / count, method="lower")
    below = numbers[numbers < numbers.max()]
    return np.unique(np.minimum(cuts, below.max())) if below.size else below


MOST_RECORDS = 100_000
_MOST_VALUES = 60_000_000
_FEW_COPIES = 0.01


@dataclass(frozen=True, kw_only=True)
class ShadowSplit:
    """No record or person is in two of `victims`, `lesson` and `check`.

    Attributes:
        lesson: The shadow records that attackers learn from.
        check: Those on which they are calibrated and the strongest is chosen.
        own: Which records are the user's, and not from --shadow.
        inputs: The positions of the model's columns that hold the secret.
        shared: How many records or people of --shadow were left out for being the user's too.
        copies: How many of the user's records were left out as copies of others.
    """

    records: Records
    secret: SecretColumn | None
    victims: Ints
    lesson: Ints
    check: Ints
    own: Mask
    inputs: list[int]
    shared: int
    copies: int

    @classmethod
    def of(cls, data: Dataset, question: InferenceQuestion, seed: int) -> Self:
        rng, records = stream(seed, "shadow split"), data.records
        own = np.arange(len(records)) < data.sizes[0]
        usable, shared = np.ones(len(records), dtype=bool), 0
        copies = _copies(records.take(np.flatnonzero(own)), seed)
        usable[own] = ~copies
        if not own.all():
            overlap = find_overlap(records, own, rng)
            usable, shared = usable & (own | ~overlap.left_out), overlap.beyond_chance
        most = min(MOST_RECORDS, _MOST_VALUES // int(np.prod(records.x.shape[1:])))
        rows = np.flatnonzero(
            sample_units(usable & own, records.units, most, rng)
            | sample_units(usable & ~own, records.units, most // 2, rng)
        )
        records, own = records.take(rows), own[rows]
        secret, inputs = None, []
        if (name := question.secret) is not None:
            secret = SecretColumn.of(data.context[name].iloc[rows], question)
            inputs = (
                []
                if name == data.label
                else find_sensitive_attribute(name, data, frozenset()).hidden
            )
        fold = stratified_unit_folds(
            records.strata if secret is None else secret.codes, records.units, 20, rng
        )
        victim = own if len(data.sizes) > 1 else fold >= 10
        check = ~victim & (fold % 10 < 3)
        return cls(
            records=records,
            secret=secret,
            victims=np.flatnonzero(victim),
            lesson=np.flatnonzero(~victim & ~check),
            check=np.flatnonzero(check),
            own=own,
            inputs=inputs,
            shared=shared,
            copies=int(copies.sum()),
        )


def _copies(records: Records, seed: int) -> Mask:
    """Rows that repeat an earlier one, if more do than chance explains.

    An attacker would recognise a victim by its copy, and copies are no independent victims.
    """
    repeated, rng = pd.Series(records.row_hashes()).duplicated().to_numpy(), stream(seed, "copies")
    if repeated.mean() < _FEW_COPIES:
        return np.zeros(len(records), dtype=bool)
    half = stratified_unit_folds(records.strata, records.units, 2, rng) == 0
    return repeated & bool(find_overlap(records, half, rng).beyond_chance)


def drop_one_hot_siblings(data: Dataset, secret: str | None) -> tuple[Dataset, list[str]]:
    """A dropped column of a one-hot group is hidden only if the rest of the group goes with it."""
    x = data.records.x
    if secret in (None, data.label) or not isinstance(x, pd.DataFrame) or secret in x.columns:
        return data, []
    table = pd.concat([x, data.context[secret]], axis=1).infer_objects()
    group = next((group for group in one_hot_groups(table) if x.shape[1] in group), [])
    siblings = [x.columns[at] for at in group if at < x.shape[1]]
    if len(siblings) == x.shape[1]:
        return data, []
    records = replace(data.records, x=x.drop(columns=siblings))
    return replace(data, records=records), list(map(str, siblings))
