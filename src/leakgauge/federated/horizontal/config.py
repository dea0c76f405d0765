"""The public terms of a run. Each party holds its own copy, and a site goes by no other."""

from typing import Annotated, Literal

from pydantic import Field

from leakgauge.crypto.formats import StoredData, WireData
from leakgauge.federated.identity import PartyName
from leakgauge.federated.secagg.client import ClientRequirements
from leakgauge.federated.secagg.encoding import Positive, Protection
from leakgauge.federated.secagg.graph import colluders_of, threshold_of
from leakgauge.federated.secagg.protocol import MIN_SURVIVORS, THRESHOLD

ConfigValue = bool | int | float | str


class RunPrivacy(WireData):
    epsilon: Positive
    delta: Annotated[float, Field(gt=0, lt=1)]
    unit: Literal["record", "client"]
    clip: Positive | None = None
    share_noise: bool = False
    # With shared noise: how many clients may tell the server their own share of it.
    colluders: Annotated[int, Field(ge=0)] = 1
    # Under the unit client: the number of records at which a client's weight stops growing.
    weight_cap: Annotated[int, Field(ge=1)] = 1
    budgets: dict[PartyName, Positive] = Field(default={})

    def budget(self, name: str) -> float:
        return min(self.budgets.get(name, self.epsilon), self.epsilon)


class RunConfig(StoredData):
    """See `leakgauge.federate` for each field."""

    clients: tuple[PartyName, ...]
    model: str
    own: bool
    param: dict[str, ConfigValue]
    label: str
    regression: bool
    public: dict[str, tuple[ConfigValue, ...]]
    fedsgd: bool
    rounds: int
    protect: Protection
    sample: float
    min_survivors: int
    keep: float
    max_value: float
    defence: str | None
    privacy: RunPrivacy | None
    seed: int

    @property
    def cohort(self) -> int:
        """How many clients a round takes."""
        return max(round(self.sample * len(self.clients)), 1)

    @property
    def colluders(self) -> int | None:
        """None unless clients share the noise."""
        return self.privacy.colluders if self.privacy and self.privacy.share_noise else None

    def threshold(self, cohort: int) -> float:
        """The lowest at which the masks withstand as many colluders as the noise does."""
        shares = (THRESHOLD, *(t / 100 for t in range(56, 101)))
        needed = self.colluders or 0
        return next((s for s in shares if colluders_of(cohort, s) >= needed), 1.0)

    @property
    def withstood(self) -> int:
        """The colluders that the masks of a round withstand, in any cohort that a site accepts."""
        if self.privacy:
            # Cohorts shrink as budgets are spent.
            return self.colluders or 0
        return max(colluders_of(self.cohort, self.threshold(self.cohort)), 0)

    @property
    def fewest(self) -> int:
        """The fewest survivors whose sum is ever opened."""
        if self.colluders is None:
            return self.min_survivors
        quorum = threshold_of(self.cohort, self.cohort, self.threshold(self.cohort))
        return max(self.min_survivors, quorum)

    def sharers(self, survivors: int) -> int:
        """How many clients' noise must add up to the whole."""
        return 1 if self.colluders is None else survivors - self.colluders

    @property
    def rules(self) -> ClientRequirements:
        # Under encryption only the set-up is masked, and that takes every client.
        least = self.fewest if self.protect == "masked" else min(MIN_SURVIVORS, len(self.clients))
        return ClientRequirements(protect=self.protect, min_cohort=least, min_survivors=least)
