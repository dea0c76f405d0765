"""From a party's columns and the terms to the half that it trains."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

import pandas as pd

from leakgauge.core.arrays import Floats
from leakgauge.data.schema import Schema
from leakgauge.federated.messages import Party, Refused
from leakgauge.federated.vertical.encoding import common_schema, encoded
from leakgauge.federated.vertical.linear import Linear
from leakgauge.federated.vertical.part import Head, Part, Stack
from leakgauge.federated.vertical.terms import MAX_INPUTS, Terms

if TYPE_CHECKING:
    from leakgauge.models.neural.trained import Network

MAX_CELLS = 200_000_000


class Learner(Protocol):
    def forward(self, rows: slice) -> Floats: ...

    def backward(self, rows: slice, gradients: Floats, /) -> None: ...

    def stack(self) -> Stack: ...


@dataclass(frozen=True)
class Own:
    """A party's side of one run. `x` has the shared people in the agreed order."""

    party: Party
    terms: Terms
    schema: Schema
    x: Floats
    learner: Learner

    @classmethod
    def of(cls, party: Party, terms: Terms, table: pd.DataFrame, start: "Network | None") -> "Own":
        schema = (start and start.metadata.encoding) or common_schema(table.iloc[: terms.training])
        (inputs,) = schema.inputs
        if inputs > MAX_INPUTS or inputs * len(table) > MAX_CELLS:
            raise Refused(
                f"it has {inputs:,} encoded columns, and the limits are {MAX_INPUTS:,} of them and "
                f"{MAX_CELLS:,} cells. Leave some out with --drop."
            )
        x = encoded(schema, table)
        if terms.model == "logistic":
            leads = party.name == party.roster.server.name
            return cls(party, terms, schema, x, Linear(x, terms, intercept=leads))
        from leakgauge.federated.vertical.split import Half

        return cls(party, terms, schema, x, Half(x, terms, party.name, start))

    def part(self, head: Head | None = None) -> Part:
        return Part(
            run=self.party.run,
            name=self.party.name,
            parties=tuple(self.party.roster.members),
            model=self.terms.model,
            encoding=self.schema,
            half=self.learner.stack(),
            head=head,
        )
