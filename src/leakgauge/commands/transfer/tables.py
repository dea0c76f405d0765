"""The two parties' tables and the holdout, with one spelling of the label."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from leakgauge.data import labels
from leakgauge.data.plain import plain_table
from leakgauge.data.records import Records
from leakgauge.data.schema import Schema
from leakgauge.data.tables import ReadOptions
from leakgauge.errors import InputError, listing, quote, suggestion
from leakgauge.federated.vertical.tables import PartyData, PartyTable, Tabular
from leakgauge.messages import Message
from leakgauge.report.schema import ReportWarning
from leakgauge.stats.arrays import Ints, Values

MAX_INPUTS = 2_000
UNKNOWN = -1


@dataclass(frozen=True, kw_only=True)
class SortedTable:
    """One table, in the order of its ids, so that the file's order changes nothing.

    Attributes:
        y: 0, 1 or UNKNOWN.
    """

    source: str
    ids: Values
    x: pd.DataFrame
    y: Ints
    encoding: str | None = None

    def take(self, rows: Values) -> "SortedTable":
        x = self.x.iloc[rows].reset_index(drop=True)
        return replace(self, ids=self.ids[rows], x=x, y=self.y[rows])

    def rows_of(self, ids: Values | Sequence[str]) -> Ints:
        """-1 for an id that it lacks."""
        found = pd.Index(self.ids, dtype=object).get_indexer(pd.Index(ids, dtype=object))
        return np.asarray(found, np.int64)

    def digest(self) -> str:
        return Records(x=self.x, y=self.y, classes=None).digest()


@dataclass(frozen=True, kw_only=True)
class TransferTables:
    """`source` and `holdout` hold only people with a label, and nobody is in both."""

    source: SortedTable
    target: SortedTable
    holdout: SortedTable | None
    label: str
    classes: Values
    warnings: list[ReportWarning]


def read_tables(
    given: dict[str, Tabular], *, id: str, label: str, drop: Sequence[str], options: ReadOptions
) -> TransferTables:
    """`given` has a source, a target and perhaps a holdout."""
    sheets = [PartyTable.open(name, table, options) for name, table in given.items()]
    _check_columns(sheets, label, [*drop, *options.text])
    held = [sheet.holding(id=id, label=label, drop=drop).distinct() for sheet in sheets[:2]]
    schemas = [_checked_schema(each) for each in held]
    for sheet in sheets[2:]:
        # A holdout may be no more than ids and labels, for people in the target's file.
        if any(map(sheet.has, held[1].x.columns)):
            held.append(sheet.holding(id=id, label=label, expected=schemas[1].expected).distinct())
        else:
            held.append(_with_target_columns(sheet.holding(id=id, label=label).distinct(), held[1]))
    classes, codes = _encode_labels(held, label)
    source, target, *holdout = (
        SortedTable(
            source=each.source,
            ids=np.array(each.ids, object),
            x=each.x,
            y=y,
            encoding=each.encoding,
        ).take(np.argsort(each.ids))
        for each, y in zip(held, codes, strict=True)
    )

    warnings = [
        ReportWarning(
            code="repeated_rows",
            message=Message("transfer.warning.repeated_rows", rows=each.repeats, file=each.source),
        )
        for each in held
        if each.repeats
    ]
    for side in (source, *holdout):
        if rows := int((side.y == UNKNOWN).sum()):
            message = Message("transfer.warning.missing_labels", rows=rows, file=side.source)
            warnings.append(ReportWarning(code="missing_labels", message=message))
    source, test = source.take(source.y != UNKNOWN), None
    if holdout:
        test = holdout[0].take(holdout[0].y != UNKNOWN)
        seen = source.rows_of(test.ids) >= 0
        test = test.take(~seen)
        hidden = (test.rows_of(target.ids) >= 0) & (target.y != UNKNOWN)
        target = replace(target, y=np.where(hidden, UNKNOWN, target.y))
        if seen.any():
            message = Message("transfer.warning.holdout_at_source", people=seen.sum())
            warnings.append(ReportWarning(code="overlap", message=message))
        if hidden.any():
            message = Message("transfer.warning.holdout_at_target", people=hidden.sum())
            warnings.append(ReportWarning(code="overlap", message=message))
    return TransferTables(
        source=source,
        target=target,
        holdout=test,
        label=label,
        classes=classes,
        warnings=warnings,
    )


def _check_columns(sheets: Sequence[PartyTable], label: str, named: Sequence[str]) -> None:
    for sheet in (sheets[0], *sheets[2:]):
        if not sheet.has(label):
            swapped = sheet is sheets[0] and sheets[1].has(label)
            hint = (
                "The labelled file goes after --from."
                if swapped
                else suggestion(label, sheet.columns)
            )
            raise InputError(f"{sheet.source} has no column {quote(label)}. {hint}")
    for name in named:
        if not any(sheet.has(name) for sheet in sheets):
            hint = suggestion(name, [*sheets[0].columns, *sheets[1].columns])
            raise InputError(f"Neither party has a column {quote(name)}. {hint}")
    # Taken for a feature, the label under another spelling would hand the target every answer.
    for name in sheets[1].columns:
        if name.casefold() == label.casefold() and not sheets[1].has(label) and name not in named:
            raise InputError(
                f"{sheets[1].source} has a column {quote(name)}, and the label is {quote(label)}. "
                "Spell them alike, or name it in --drop."
            )


def _checked_schema(held: PartyData) -> Schema:
    if not held.x.shape[1]:
        raise InputError(f"{held.source} has no columns left to learn from. Check --drop.")
    if infinite := [n for n, v in plain_table(held.x).items() if v.isin([np.inf, -np.inf]).any()]:
        raise InputError(f"{held.source}: {listing(infinite)} holds infinity. Empty those cells.")
    schema = Schema.of(held.x)
    if schema.inputs[0] > MAX_INPUTS:
        widest = sorted(schema.columns, key=lambda column: -column.width)
        raise InputError(
            f"{held.source} has {schema.inputs[0]:,} numbers and categories in all, over the limit "
            f"of {MAX_INPUTS:,}. --drop some, such as {listing(c.name for c in widest[:3])}."
        )
    return schema


def _with_target_columns(holdout: PartyData, target: PartyData) -> PartyData:
    rows = target.rows_of(holdout.ids)
    if (rows < 0).any():
        raise InputError(
            f"{holdout.place(int(rows.argmin()))}: this person is not in {target.source}. Give the "
            f"holdout the target's columns: {listing(target.x.columns)}."
        )
    return replace(holdout, x=target.take(rows).x)


def _encode_labels(held: Sequence[PartyData], label: str) -> tuple[Values, list[Ints]]:
    codes = [np.full(len(each.ids), UNKNOWN) for each in held]
    known = {
        at: each.y[each.y.notna() & (each.y.astype(str).str.strip() != "")]
        for at, each in enumerate(held)
        if each.y is not None
    }
    known = {at: y for at, y in known.items() if len(y) or at == 0}
    names = [held[at].source for at in known]
    values = [labels.as_labels(y, name) for y, name in zip(known.values(), names, strict=True)]
    classes = pd.unique(values[0])
    if len(classes) == 2:
        classes, found = labels.encode(values, names, None)
    if len(classes) != 2:
        raise InputError(
            f"The label {quote(label)} has {len(classes):,} values ({listing(classes, most=4)}), "
            "and transfer needs two. Check --label, or make it a yes-or-no column."
        )
    for (at, y), code in zip(known.items(), found, strict=True):
        codes[at][y.index] = code
    return classes, codes
