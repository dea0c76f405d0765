"""A party's folder in a deployment, as `deploy` writes it. Reading it imports nothing heavy."""

import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TypeVar

from pydantic import Field

from leakgauge.crypto.formats import FORMAT, Malformed, StoredData, WireData
from leakgauge.crypto.keys import PublicKey, SharedKey
from leakgauge.errors import InputError
from leakgauge.federated.horizontal.config import RunConfig
from leakgauge.federated.identity import Identity, Roster
from leakgauge.federated.keyfiles import CLIENTS_KEY, IDENTITY, SERVER_KEY, read_stored
from leakgauge.federated.messages import Party
from leakgauge.federated.secagg.encoding import SCHEMES, Positive
from leakgauge.runtime.files import read_toml

RUN, SETTINGS, NETWORK, RESULT = "run.json", "settings.toml", "network.py", "result"
# Under DP, the folder for the report with the figures that ε does not cover.
FULL_REPORT = "full-report"
FOLDER_VARIABLE = "LEAKGAUGE_FOLDER"

K = TypeVar("K", SharedKey, PublicKey)


class RunFile(StoredData):
    """The settings of a deployed run, of which every party has the same copy."""

    name: str
    roster: Roster
    terms: RunConfig
    # Of the user's own network, in NETWORK.
    network: str | None
    label: str | None
    person: str | None
    drop: tuple[str, ...]
    text: tuple[str, ...]
    image_size: int | None
    # Whether the labels are classes only because no task was named.
    task_assumed: bool = False


class PartySettings(WireData):
    """What a party decides for itself. At the server, `data` is an optional holdout."""

    format: int = Field(ge=FORMAT, le=FORMAT)
    data: str | None = None
    encoding: str | None = None
    decimal: str | None = None
    sheet: str | None = None
    share_accuracy: bool = False
    budget: Positive | None = None
    timeout: Positive = 600.0


@dataclass(frozen=True)
class PartyFolder:
    path: Path

    @cached_property
    def run(self) -> RunFile:
        return read_stored(RunFile, self.path / RUN)

    @cached_property
    def settings(self) -> PartySettings:
        content = read_toml(self.path / SETTINGS, SETTINGS, "A line reads like: data = 'north.csv'")
        try:
            return PartySettings.parse(json.dumps(content, default=str).encode())
        except Malformed as error:
            raise InputError(f"{SETTINGS}: {error}. Correct that line.") from None

    @cached_property
    def party(self) -> Party:
        return Party(read_stored(Identity, self.path / IDENTITY), self.run.roster, self.run.name)

    @cached_property
    def terms(self) -> RunConfig:
        """The run's configuration, with this site's own privacy budget if that is smaller."""
        terms, budget, name = self.run.terms, self.settings.budget, self.party.name
        if budget is None:
            return terms
        if terms.privacy is None:
            raise InputError(f"{SETTINGS} sets a budget, but this run has no --epsilon.")
        budgets = terms.privacy.budgets | {name: min(budget, terms.privacy.budget(name))}
        privacy = terms.privacy.model_copy(update={"budgets": budgets})
        return terms.model_copy(update={"privacy": privacy})

    def key(self, kind: type[K]) -> K | None:
        name = CLIENTS_KEY if kind is SharedKey else SERVER_KEY
        return read_stored(kind, self.path / name) if self.run.terms.protect in SCHEMES else None
