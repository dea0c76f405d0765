"""Differentially private preprocessing: column scales and categories, declared or estimated."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from leakgauge.data.labels import label_key
from leakgauge.data.plain import plain_table, text_columns
from leakgauge.data.records import Features, Records, is_sparse
from leakgauge.data.schema import PIXELS, CategoricalColumn, NumericColumn, Schema
from leakgauge.dp import histograms
from leakgauge.dp.accounting import GaussianEvent, Ledger, gaussian_mu
from leakgauge.dp.entropy import Entropy
from leakgauge.errors import InputError, listing, quote, suggestion
from leakgauge.runtime.files import read_toml
from leakgauge.stats.arrays import Ints, Values
from leakgauge.stats.units import Units

_EXAMPLE = 'Each line reads like: age = [18, 90] or sex = ["F", "M"]'


@dataclass(frozen=True)
class PublicDomains:
    """The ranges and categories that the user declares public with `--public`, by column."""

    name: str
    lists: Mapping[str, Sequence[Any]]

    @classmethod
    def load(cls, source: str | Path | Mapping[str, Any] | None) -> Self:
        if source is None or isinstance(source, Mapping):
            name, content = "public", dict(source or {})
        else:
            name, content = Path(source).name, read_toml(Path(source), "--public", _EXAMPLE)
        for column, values in content.items():
            simple = isinstance(values, list | tuple) and all(
                isinstance(value, str | int | float) for value in values
            )
            if not (simple and values):
                raise InputError(
                    f"{name}: {quote(column)} is not a list. {_EXAMPLE}. Put a name with dots or "
                    "spaces in quotes."
                )
        return cls(name, {str(column): values for column, values in content.items()})

    def check(self, columns: Collection[str]) -> None:
        for column in self.lists:
            if column not in columns:
                raise InputError(
                    f"{self.name}: the model has no column {quote(column)}. "
                    f"{suggestion(column, columns)}"
                )

    def number(self, column: str) -> NumericColumn | None:
        if (ends := self.lists.get(column)) is None:
            return None
        numeric = len(ends) == 2 and not any(isinstance(end, str) for end in ends)
        if not (numeric and ends[0] < ends[1] and math.isfinite(ends[1] - ends[0])):
            raise InputError(
                f"{self.name}: {quote(column)} holds numbers, so give [lowest, highest]. To treat "
                "them as categories, name the column with --text."
            )
        centre, scale = (ends[0] + ends[1]) / 2, (ends[1] - ends[0]) / 4
        return NumericColumn(
            name=column,
            centre=centre,
            scale=scale,
            fill=centre,
            low=ends[0],
            high=ends[1],
            flagged=True,
        )

    def category(self, column: str) -> CategoricalColumn | None:
        if (values := self.lists.get(column)) is None:
            return None
        return CategoricalColumn(
            name=column, values=tuple(sorted({str(value).strip() for value in values}))
        )

    def classes(self, label: str, present: Values) -> tuple[Any, ...] | None:
        """Return the label's declared classes, of which one at least must be `present`."""
        if (listed := self.lists.get(label)) is None:
            return None
        keys = {label_key(each): each for each in listed}
        if len(keys) < 2 or not keys.keys() & map(label_key, present.tolist()):
            raise InputError(
                f"{self.name}: {quote(label)} must list the classes, such as "
                f"{listing(present, most=3)}."
            )
        return tuple(keys.values())


# The noise on a count aims at this share of the units, within these shares of the budget.
_NOISE_SHARE = 1 / 500
_LEAST, _MOST = 0.02, 0.3
_THRESHOLD_SHARE_OF_DELTA = 0.1
# The most for the list of classes, which is one histogram.
_CLASSES_MOST = 0.15
_FEWEST_IN_CLASS = 5
_BYTES = NumericColumn(name=PIXELS, centre=127.5, scale=63.75, fill=127.5)


@dataclass(frozen=True, kw_only=True)
class PrivateEncoding:
    """An encoding of the columns, and the ledger that includes its privacy cost.

    Attributes:
        label: The scale of a regression's label.
        unresolved: Columns in which nothing stood out from the noise.
    """

    schema: Schema
    label: NumericColumn | None
    ledger: Ledger
    unresolved: tuple[str, ...] = ()


def preprocess(
    records: Records,
    declared: PublicDomains,
    *,
    label: str,
    epsilon: float,
    ledger: Ledger,
    units: int,
    entropy: Entropy,
) -> PrivateEncoding:
    """Estimate the undeclared columns' encoding privately, and add its cost to `ledger`.

    `epsilon` is the whole budget. The part that is spent depends on `units`, the noisy count.
    """
    # One record a person, so that a person moves each count by at most 1. Not their first, since a
    # split treats people as identical whatever the order of their records.
    first = records
    if records.units.grouped:
        first = records.take(one_record_per_unit(records.units, entropy))
    table = _columns(first.x, entropy)
    features, texts = list(table.columns), set(text_columns(table))
    declared.check([*features, label])
    if records.classes is None:
        table = table.assign(**{label: first.y})
    known: dict[str, NumericColumn | CategoricalColumn | None] = {
        name: declared.category(name) if name in texts else declared.number(name)
        for name in table.columns
    }
    if first.x.ndim > 2 and first.x.dtype == np.uint8:
        known[PIXELS] = known[PIXELS] or _BYTES

    delta, unresolved = ledger.delta, []
    if wanted := [name for name, column in known.items() if column is None]:
        lists = len(texts.intersection(wanted))
        sensitivity = math.sqrt(lists + histograms.PER_NUMBER * (len(wanted) - lists))
        mu = gaussian_mu(epsilon, delta)
        share = np.clip((sensitivity / (_NOISE_SHARE * units) / mu) ** 2, _LEAST, _MOST)
        entry = GaussianEvent(name="preprocessing", noise=1 / (mu * math.sqrt(share)))
        reserved = _THRESHOLD_SHARE_OF_DELTA * delta if lists else 0.0
        ledger = _charge(ledger, entry, reserved)
        counter = histograms.NoisyCounter(entry.noise * sensitivity, entropy)
        for name in wanted:
            known[name] = column = (
                counter.category(name, table[name], delta=reserved / lists)
                if name in texts
                else counter.number(name, table[name].to_numpy(), units)
            )
            unresolved += [] if column and column.width else [name]

    columns = [known[name] or histograms.unscaled_column(name) for name in features]
    schema, scale = Schema.like(records.x, columns), known.get(label)
    if not schema.inputs[0] or (records.classes is None and scale is None):
        raise InputError(
            f"{len(first):,} {'people' if records.units.grouped else 'records'} are too few to "
            f"estimate {listing(unresolved)} within --epsilon {epsilon:g}. Declare their ranges "
            "or values with --public."
        )
    return PrivateEncoding(
        schema=schema,
        label=scale if records.classes is None and isinstance(scale, NumericColumn) else None,
        ledger=ledger,
        unresolved=tuple(unresolved),
    )


def common_classes(
    records: Records, *, epsilon: float, ledger: Ledger, units: int, entropy: Entropy
) -> tuple[tuple[Any, ...], Ledger]:
    """Return the classes whose noisy counts clear a threshold, and `ledger` with that cost."""
    entry = GaussianEvent(name="classes", noise=class_noise(epsilon, ledger.delta, units))
    reserved = _THRESHOLD_SHARE_OF_DELTA * ledger.delta
    kept = classes_above_noise(records, histograms.NoisyCounter(entry.noise, entropy), reserved)
    return kept, _charge(ledger, entry, reserved)


def indicator_classes(found: tuple[Any, ...], present: Values) -> tuple[Any, ...]:
    """Return 0 and 1 in the label's type, where fewer than two classes were `found`, or refuse."""
    if present.dtype.kind in "biuf" and set(found) <= {0, 1}:
        return tuple(np.array([0, 1], present.dtype).tolist())
    raise InputError(
        "Fewer than two classes are common enough to stand out from the noise. Check --label, "
        "or declare the classes with --public."
    )


def class_noise(epsilon: float, delta: float, units: float) -> float:
    """Return the noise for a histogram of the classes of about that many units."""
    mu = gaussian_mu(epsilon, delta)
    share = np.clip((_NOISE_SHARE * units * mu) ** -2, _LEAST, _CLASSES_MOST)
    return 1 / (mu * math.sqrt(share))


def classes_above_noise(
    records: Records, counter: histograms.NoisyCounter, delta: float
) -> tuple[Any, ...]:
    """Select classes by one noisy histogram. One that a single unit holds passes with `delta`."""
    assert records.classes is not None
    labels = pd.Series(records.y[one_record_per_unit(records.units, counter.entropy)])
    counts = counter.common(labels, delta=delta)
    return tuple(records.classes[counts.index[counts >= _FEWEST_IN_CLASS]].tolist())


def one_record_per_unit(units: Units, entropy: Entropy) -> Ints:
    """Pick a row of each unit at random, since a person's first may lack the later labels."""
    order = entropy.generator().permutation(len(units.codes))
    return np.asarray(order[np.unique(units.codes[order], return_index=True)[1]])


def _charge(ledger: Ledger, entry: GaussianEvent, reserved: float) -> Ledger:
    return ledger.plus(entry).model_copy(update={"reserved": ledger.reserved + reserved})


def _columns(x: Features, entropy: Entropy) -> pd.DataFrame:
    """The values to estimate from. Of an image, one pixel at random."""
    if is_sparse(x):
        return pd.DataFrame(index=pd.RangeIndex(x.shape[0]))
    if x.ndim <= 2:
        return plain_table(x)
    flat = x.reshape(len(x), -1)
    chosen = entropy.generator().integers(flat.shape[1], size=len(x))
    return pd.DataFrame({PIXELS: flat[np.arange(len(x)), chosen].astype(np.float64)})
