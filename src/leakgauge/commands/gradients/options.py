"""How clients make their updates, and who looks at them."""

from dataclasses import asdict, dataclass
from typing import Self

from pydantic import JsonValue

from leakgauge.errors import InputError
from leakgauge.runtime import validation

OBSERVERS = ("server", "client")
LEARNING_RATE = 0.1


@dataclass(frozen=True, kw_only=True)
class ClientConfig:
    """One round of federated training.

    Attributes:
        cohort: The clients in the round, whose updates are seen only as a sum. An observing
            client is one of them.
    """

    batch_size: int
    local_steps: int = 1
    learning_rate: float = LEARNING_RATE
    cohort: int = 1
    observer: str = "server"

    @classmethod
    def of(
        cls,
        *,
        batch_size: object,
        local_steps: object,
        learning_rate: object,
        cohort: object,
        observer: object,
    ) -> Self:
        """From the user's flags. Without `cohort`, one client's update is exposed."""
        who = validation.one_of("--observer", observer, OBSERVERS)
        least = 1 + (who == "client")
        size = validation.whole("--cohort", least if cohort is None else cohort, 1, 10_000)
        if size < least:
            raise InputError("--observer client is one of the cohort. Give --cohort 2 or more.")
        return cls(
            batch_size=validation.whole("--batch-size", batch_size, 1, 100_000),
            local_steps=validation.whole("--local-steps", local_steps, 1, 1_000),
            learning_rate=validation.positive("--learning-rate", learning_rate, 1_000),
            cohort=size,
            observer=who,
        )

    @property
    def clients(self) -> int:
        """The clients in the sum that is left once the observer has taken out its own update."""
        return self.cohort - (self.observer == "client")

    @property
    def per_client(self) -> int:
        """A client's records. Each is used in one step."""
        return self.batch_size * self.local_steps

    @property
    def records(self) -> int:
        """The records behind that sum."""
        return self.clients * self.per_client

    @property
    def attacker(self) -> str:
        if self.observer == "client":
            return "Another client in the round, who follows the protocol"
        return "The server, which follows the protocol"

    @property
    def sees(self) -> str:
        batch = f"{self.batch_size:,} record{'s' * (self.batch_size > 1)}"
        update = f"one gradient over {batch}"
        if self.local_steps > 1:
            update = f"{self.local_steps:,} steps of size {self.learning_rate:g}, each on {batch}"
        if self.observer == "client":
            return (
                f"The global model before and after a round of {self.cohort:,} clients, and its "
                f"own update. Each client's update is {update}"
            )
        if self.cohort > 1:
            return f"The model, and the sum of {self.cohort:,} clients' updates. Each is {update}"
        return f"The model, and one client's update: {update}"

    def settings(self) -> dict[str, JsonValue]:
        return asdict(self)
