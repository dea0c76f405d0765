"""How clients make their updates, and who looks at them."""

from dataclasses import asdict, dataclass
from typing import Self

from pydantic import JsonValue

from leakgauge.commands.gradients.options import LEARNING_RATE, UpdateOptions
from leakgauge.messages import Message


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
    def of(cls, options: UpdateOptions) -> Self:
        """Take the user's options. Without `cohort`, one client's update is exposed."""
        return cls(
            batch_size=int(options.batch_size),
            local_steps=int(options.local_steps),
            learning_rate=float(options.learning_rate),
            cohort=int(options.cohort or 1 + (options.observer == "client")),
            observer=options.observer,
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
    def attacker(self) -> Message:
        """Who observes the updates, for the threat model."""
        return Message(
            "gradients.attacker.client"
            if self.observer == "client"
            else "gradients.attacker.server"
        )

    @property
    def sees(self) -> Message:
        """What the observer sees, for the threat model."""
        update = Message("gradients.update.gradient", count=self.batch_size)
        if self.local_steps > 1:
            update = Message(
                "gradients.update.steps",
                steps=self.local_steps,
                rate=self.learning_rate,
                count=self.batch_size,
            )
        if self.observer == "client":
            return Message("gradients.sees.global_models", cohort=self.cohort, update=update)
        if self.cohort > 1:
            return Message("gradients.sees.sum", cohort=self.cohort, update=update)
        return Message("gradients.sees.single", update=update)

    def settings(self) -> dict[str, JsonValue]:
        return asdict(self)
