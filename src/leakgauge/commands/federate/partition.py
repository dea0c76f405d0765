"""Reading the records, and dividing them among the clients."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from leakgauge.data import labels
from leakgauge.data.features import ColumnRoles, column_of
from leakgauge.data.input_spec import ColumnSpec, InputSpec
from leakgauge.data.polars_frames import to_pandas
from leakgauge.data.records import Records
from leakgauge.data.sources import Dataset, Source, is_image_folder, load_dataset, read_arrays
from leakgauge.data.split_rule import Reading, SplitRule, site_names
from leakgauge.data.splits import (
    MIN_CLIENT_UNITS,
    partition_clients_stably,
    sample_units,
)
from leakgauge.data.splits import partition_clients as partition
from leakgauge.data.tables import ReadOptions, read_table, to_frames
from leakgauge.errors import InputError, listing, quote
from leakgauge.federated.secagg.protocol import MAX_COHORT
from leakgauge.runtime import validation
from leakgauge.stats.arrays import Ints, Mask, Values
from leakgauge.stats.seeds import stream


@dataclass(frozen=True, kw_only=True)
class ClientDataReader:
    roles: ColumnRoles
    task: str | None
    options: ReadOptions
    image_size: int | None

    def load(self, sources: Mapping[str, Source], expected: InputSpec | None = None) -> Dataset:
        wanted = (expected or InputSpec()).for_task(self.task)
        return load_dataset(
            sources,
            roles=self.roles,
            expected=wanted,
            options=self.options,
            image_size=self.image_size,
        )

    def classes(self, sources: Sequence[Any]) -> InputSpec:
        """Find the task and the classes from all sources, since one site may lack a class."""
        if self.task == "regression" or (found := self._labels(sources)) is None:
            return InputSpec()
        if self.task is None and labels.task_of(found) == "regression":
            return InputSpec(task="regression")
        if len(pd.unique(found)) == 1:
            # A second class, which no record has and so the site never offers.
            only = found[0]
            found = np.array([only, f"not {only}" if isinstance(only, str) else not only])
        return InputSpec(
            task="classification", classes=labels.encode([found], ["The data"], None)[0]
        )

    def _labels(self, sources: Sequence[Any]) -> Values | None:
        """Read only the labels of all sources. None leaves the case to the full reader."""
        label, parts = self.roles.label, list[Any]()
        sources = [to_pandas(source) for source in sources]
        paths = [Path(source) for source in sources if isinstance(source, str | os.PathLike)]
        if paths and all(path.suffix.lower() == ".npz" for path in paths):
            parts = [next(iter(read_arrays(path, ["y"]))).ravel() for path in paths]
        elif paths and label is not None and not any(map(is_image_folder, paths)):
            tables = [read_table(path, self.options) for path in paths]
            forms = {label: ColumnSpec(known=("None", "none"))}
            parts = [
                y[label] for y in to_frames(tables, [label], forms=forms, options=self.options)
            ]
        elif label is not None and all(isinstance(source, pd.DataFrame) for source in sources):
            parts = [column_of(source, label, "A client's data") for source in sources]
        elif all(isinstance(source, tuple) and len(source) == 2 for source in sources):
            parts = [np.ravel(source[1]) for source in sources]
        known = [pd.Series(part).dropna() for part in parts]
        return labels.as_labels(pd.concat(known), "The data") if sum(map(len, known)) else None


DEFAULT_CLIENTS = 10
_LEAST_VALIDATION, _MOST_VALIDATION = 25, 1000


@dataclass(frozen=True, kw_only=True)
class ClientPartition:
    """By client, the rows that it trains on and those that it is tested on.

    A row that is neither `member` nor `held` out is the server's, to validate updates on.
    """

    data: Dataset
    member: Mask
    held: Mask
    training: Mapping[str, Ints]
    testing: Mapping[str, Ints]
    given_holdout: bool
    split: SplitRule | None = None
    """How one table with all the records gives `member` again, if it can."""

    @property
    def holdout(self) -> Records:
        return self.data.records.take(np.flatnonzero(self.held))

    @property
    def validation(self) -> Records:
        return self.data.records.take(np.flatnonzero(~self.member & ~self.held))

    def validating(self, seed: int) -> Self:
        """Return a copy that gives the server a quarter of the holdout, which no figure counts."""
        most = min(int(self.held.sum()) // 4, _MOST_VALIDATION)
        given = sample_units(self.held, self.data.records.units, most, stream(seed, "validation"))
        held = self.held & ~given
        if most < _LEAST_VALIDATION or not held.any():
            raise InputError(
                "--aggregate validate tries updates on a quarter of the holdout, which must have "
                f"{4 * _LEAST_VALIDATION} records, of several people. Give a larger --holdout."
            )
        testing = {name: rows[held[rows]] for name, rows in self.testing.items()}
        return replace(self, held=held, testing=testing)


def training_rows(records: Records, groups: Ints | None, seed: int, *, private: bool) -> Mask:
    """Mark four fifths of each group's records for training."""
    return SplitRule(seed=seed, stratified=not private).training_rows(records, groups)


def partition_clients(
    train: Any,
    holdout: Source | None,
    reading: ClientDataReader,
    *,
    site: str | None,
    clients: int | None,
    dirichlet: float | None,
    seed: int,
    private: bool,
) -> ClientPartition:
    sources = _by_name(train)
    dealt = clients is not None or dirichlet is not None
    if (len(sources) > 1) + (site is not None) + dealt > 1:
        raise InputError(
            "Give one of: a file for each client, --site, or --clients and --dirichlet."
        )
    if site is not None:
        if site in (reading.roles.label, reading.roles.person):
            raise InputError(f"--site {quote(site)} is also --label or --person. Choose another.")
        arrays = str(next(iter(sources.values()))).lower().endswith(".npz")
        drop = reading.roles.drop if arrays else tuple({*reading.roles.drop, site})
        reading = replace(reading, roles=replace(reading.roles, drop=drop, context=(site,)))
    expected = reading.classes(list(sources.values())) if len(sources) > 1 else None
    data = reading.load(sources | ({} if holdout is None else {"(holdout)": holdout}), expected)
    origin = np.repeat(np.arange(len(data.sizes)), data.sizes)
    owner, names = (origin, list(sources)) if len(sources) > 1 else _sites(data, site)
    given = origin < len(sources)
    if private and owner is not None:
        _check_one_client_each(data.records, owner, given)
    member = (
        given if holdout is not None else training_rows(data.records, owner, seed, private=private)
    )
    if member.all() or not member.any():
        raise InputError(f"{data.names[0]} has too few records or people to hold some out.")
    if owner is None:
        count = validation.whole(
            "--clients", DEFAULT_CLIENTS if clients is None else clients, 2, MAX_COHORT
        )
        alpha = None if dirichlet is None else validation.positive("--dirichlet", dirichlet, 1e6)
        owner = (
            partition_clients_stably(
                data.records, member, count, alpha, seed, drawn=holdout is None
            )
            if private
            else partition(data.records, member, count, alpha, stream(seed, "clients"))
        )
        names = [f"client-{at:0{len(str(count))}}" for at in range(1, count + 1)]
    # A site that is only in the holdout is no client.
    present = np.unique(owner[given]).tolist() if site is not None else [*range(len(names))]
    validation.whole("The number of clients", len(present), 2, MAX_COHORT)
    training = {names[at]: np.flatnonzero(member & (owner == at)) for at in present}
    if small := [name for name, rows in training.items() if len(rows) < MIN_CLIENT_UNITS]:
        own = site is not None or len(sources) > 1
        remedy = "Merge or remove them" if own else "Use fewer --clients or a larger --dirichlet"
        raise InputError(
            f"{listing(small)} would train on fewer than {MIN_CLIENT_UNITS} records. {remedy}."
        )
    common = len(sources) > 1 and holdout is not None
    testing = {names[at]: np.flatnonzero(~member & (common | (owner == at))) for at in present}
    split = None
    # Dealing out several files' classes takes their sizes, which are not for the model to hold.
    if holdout is None and (private or len(sources) == 1):
        how: Reading = "private" if private else "plain"
        split = SplitRule.of(data, seed, how, stratified=not private, site=site)
    return ClientPartition(
        data=data,
        member=member,
        held=~member,
        training=training,
        testing=testing,
        given_holdout=holdout is not None,
        split=split,
    )


def _check_one_client_each(records: Records, owner: Ints, given: Mask) -> None:
    """Refuse people at several clients. They would spend an ε at each, and tie their splits."""
    if records.person is None:
        return
    clients = pd.Series(owner[given]).groupby(records.person[given]).nunique()
    if shared := int((clients > 1).sum()):
        raise InputError(
            f"{shared:,} of the people in --person are at several clients, and ε holds only for "
            "what one client has. Keep each person at one client. If the clients use the same ids "
            "for different people, put the client's name in each id."
        )


def client_names(paths: Sequence[Path]) -> list[str]:
    """Name each client after its file or, if the files' names clash, after its folder."""
    stems = [Path(path.name.removesuffix(".gz")).stem for path in paths]
    for names in (stems, [path.absolute().parent.name for path in paths]):
        if len(set(names)) == len(names):
            return names
    raise InputError(f"Clients are named after their files, so {listing(stems)} must all differ.")


def _by_name(train: Any) -> dict[str, Source]:
    if isinstance(train, Mapping) and train:
        return {str(name): source for name, source in train.items()}
    if not (isinstance(train, list) and train):
        return {"train": train}
    if all(isinstance(source, str | os.PathLike) for source in train):
        return dict(zip(client_names([Path(source) for source in train]), train, strict=True))
    return {f"client-{at}": source for at, source in enumerate(train, 1)}


def _sites(data: Dataset, site: str | None) -> tuple[Ints | None, list[str]]:
    if site is None:
        return None, []
    text = site_names(data.context[site])
    if missing := int((text.isna() | text.isin(["", "?"])).sum()):
        raise InputError(
            f"{data.names[0]}, column {quote(site)}: {missing:,} rows name no site. Fill them in "
            "or remove those rows."
        )
    codes, names = pd.factorize(text, sort=True)
    folded = names.str.casefold()
    if (alike := names[folded.duplicated(keep=False)]).size:
        raise InputError(f"The sites {listing(alike)} look like one. Spell them the same.")
    return codes, list(names)
