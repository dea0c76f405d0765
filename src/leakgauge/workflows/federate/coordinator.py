"""The server's side of a whole run, whatever carries its messages."""

import time
from collections.abc import Callable
from dataclasses import dataclass

from torch import nn

from leakgauge.core.progress import Progress, Step
from leakgauge.federated.agreeing import Agreeing
from leakgauge.federated.journal import Entry, Journal
from leakgauge.federated.orders import Agreed
from leakgauge.federated.rounds import Combine, Rounds, weighted_mean
from leakgauge.federated.sums.outcome import Outcome
from leakgauge.federated.sums.server import Server
from leakgauge.privacy.guarantee import PersonUnit
from leakgauge.workflows.federate.product import concluded, first_weights
from leakgauge.workflows.federate.setup import set_up

_MAX_FIGURES = 100_000


@dataclass(frozen=True)
class Ending:
    """`agreed` has the final card, and `released` what each site that got the model said."""

    agreed: Agreed
    released: dict[str, bytes]


def agree(server: Server, journal: Journal, code: nn.Module | None, progress: Progress) -> Agreed:
    """Run the set-up, unless the journal holds its result."""
    if journal.state.agreed is None:
        progress(Step("Agreeing on the encoding"))
        set_up(Agreeing(server, journal), code)
    assert journal.state.agreed is not None
    return journal.state.agreed


def coordinate(
    server: Server,
    journal: Journal,
    code: nn.Module | None,
    observe: Callable[[Entry, Outcome], Entry],
    progress: Progress,
    *,
    person: PersonUnit | None,
    combine: Combine = weighted_mean,
) -> Ending:
    terms = journal.state.terms
    start = first_weights(agree(server, journal, code, progress), code, terms.seed)
    rounds = Rounds(server=server, journal=journal, start=start, combine=combine, observe=observe)
    before, began = len(journal.state.log), time.monotonic()

    def show(done: int) -> None:
        pace = (time.monotonic() - began) / (done - before)
        progress(Step("Rounds", done, terms.rounds, pace * (terms.rounds - done)))

    progress(Step("Rounds", before, terms.rounds))
    rounds.run(show)
    agreed = concluded(journal.state, person=person)
    released = rounds.hand_over(agreed, _MAX_FIGURES)
    journal.note(finished=True)
    return Ending(agreed, released)
