"""From what the user named to each party's table, label and trained model."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from leakgauge.core.arrays import Ints
from leakgauge.core.columns import Expected
from leakgauge.core.errors import InputError, listing, quote, require, suggestion
from leakgauge.data import labels
from leakgauge.data.tables import ReadOptions
from leakgauge.federated.vertical.holding import Holding, Sheet, Tabular
from leakgauge.federated.vertical.terms import MAX_CLASSES, MAX_PARTIES, Label
from leakgauge.models.options import ModelOptions
from leakgauge.models.saved import load_usable, model_file
from leakgauge.workflows.federate.clients import file_names

if TYPE_CHECKING:
    from leakgauge.models.neural.trained import Network

Tables: TypeAlias = Tabular | Sequence[Tabular] | Mapping[str, Tabular]
_NAME = r"\w[\w.-]{0,63}"


def named(given: Tables) -> dict[str, Tabular]:
    """A party is called after its file, unless it is given as NAME=FILE."""
    pairs: list[tuple[str | None, Tabular]]
    if isinstance(given, Mapping):
        pairs = [(str(name), source) for name, source in given.items()]
    else:
        sources = given if isinstance(given, list | tuple) else [given]
        pairs = [_split(source, at) for at, source in enumerate(sources, 1)]
    stems = iter(file_names([Path(str(source)) for name, source in pairs if name is None]))
    names = [n or re.sub(r"^\W|[^\w.-]+", "_", next(stems))[:64] or "_" for n, _ in pairs]
    if odd := [name for name in names if not re.fullmatch(_NAME, name)]:
        raise InputError(
            f"A party's name takes up to 64 letters, digits, dots and dashes, unlike "
            f"{listing(odd)}. Give it another."
        )
    if len({name.casefold() for name in names}) < len(names):
        raise InputError(f"The parties {listing(names)} need different names. Use NAME=FILE.")
    if len(names) > MAX_PARTIES:
        raise InputError(f"At most {MAX_PARTIES} parties can take part, not {len(names):,}.")
    return {name: source for name, (_, source) in zip(names, pairs, strict=True)}


def _split(source: Any, number: int) -> tuple[str | None, Tabular]:
    if not isinstance(source, str | os.PathLike):
        return f"party{number}", source
    match = re.fullmatch(f"({_NAME})=(.+)", os.fspath(source))
    return (match[1], match[2]) if match and not Path(source).exists() else (None, source)


def pairs(flag: str, given: Mapping[str, Any] | Sequence[str] | None, form: str) -> dict[str, Any]:
    """A mapping, or NAME=VALUE as on the command line."""
    if isinstance(given, Mapping):
        return dict(given)
    found = {}
    for item in [given] if isinstance(given, str) else given or ():
        name, _, value = (part.strip() for part in str(item).partition("="))
        if not (name and value) or name in found:
            raise InputError(f"{flag} {quote(item)} must read {form}, once for each party.")
        found[name] = value
    return found


def starting(model: Any, name: str) -> "Network":
    """A party's own trained network, from `train` or `federate`."""
    require("vertical", "torch", "safetensors")
    from leakgauge.models.neural.networks import DENSE
    from leakgauge.models.neural.trained import Network

    if isinstance(model, str | os.PathLike) and model_file(Path(model)).suffix == ".safetensors":
        model = load_usable(Path(model), ModelOptions())
    if isinstance(model, Network):
        card = model.metadata
        if card.network in DENSE and card.encoding is not None and card.encoding.shape is None:
            return model
    raise InputError(
        f"--start for {quote(name)} must be a built-in network that was trained on a table. Give "
        "what `train --model mlp`, or `federate --model mlp` or logistic, saved."
    )


@dataclass(frozen=True)
class Parties:
    """The parties in this process, the one with the label first."""

    holdings: dict[str, Holding]
    starts: dict[str, "Network"]
    label: str
    classes: tuple[Label, ...]
    y: Ints

    @property
    def leader(self) -> Holding:
        return next(iter(self.holdings.values()))


def read_parties(
    sources: Mapping[str, Tabular],
    starts: Mapping[str, Any],
    *,
    id: str,
    label: str,
    drop: Sequence[str],
    options: ReadOptions,
) -> Parties:
    for name in starts.keys() - sources.keys():
        raise InputError(f"--start names no party: {quote(name)}. {suggestion(name, sources)}")
    networks = {name: starting(model, name) for name, model in starts.items()}
    sheets = [Sheet.open(name, source, options) for name, source in sources.items()]
    check_columns(sheets, [label, *drop, *options.text])
    if len(holders := [sheet.source for sheet in sheets if sheet.has(label)]) > 1:
        raise InputError(
            f"{listing(holders)} each have the label {quote(label)}, and only one party may. "
            "Remove it from the others' files. For the same columns about different people, use "
            "federate."
        )
    holdings = {
        sheet.name: own_holding(sheet, networks.get(sheet.name), id=id, label=label, drop=drop)
        for sheet in sorted(sheets, key=lambda sheet: not sheet.has(label))
    }
    return Parties(holdings, networks, label, *_classes(next(iter(holdings.values())), label))


def own_holding(
    sheet: Sheet, start: "Network | None", *, id: str, label: str | None, drop: Sequence[str]
) -> Holding:
    expected = start.metadata.expected if start else Expected()
    return sheet.holding(id=id, label=label, drop=drop, expected=expected).distinct()


def check_columns(sheets: Sequence[Sheet], names: Sequence[str]) -> None:
    """Each must be some party's."""
    for name in names:
        if not any(sheet.has(name) for sheet in sheets):
            known = [column for sheet in sheets for column in sheet.columns]
            raise InputError(f"No party has a column {quote(name)}. {suggestion(name, known)}")


def _classes(holding: Holding, label: str) -> tuple[tuple[Label, ...], Ints]:
    assert holding.y is not None
    if (missing := np.flatnonzero(holding.y.isna())).size:
        raise InputError(
            f"{holding.place(int(missing[0]))}, column {quote(label)}: the label is missing, in "
            f"{missing.size:,} rows in all. Fill it in or remove those rows."
        )
    y = holding.y.astype(str) if holding.y.dtype.kind in "mM" else holding.y
    values, count = labels.as_labels(y, holding.source), y.nunique()
    if not 2 <= count <= MAX_CLASSES or labels.task_of(values) == "regression":
        raise InputError(
            f"{holding.source}: the label {quote(label)} has {count:,} different values. Vertical "
            f"training takes 2 to {MAX_CLASSES} classes, and no regression. Check --label, or "
            "group its values."
        )
    classes, (codes,) = labels.encode([values], [holding.source], None)
    return tuple(classes.tolist()), codes
