"""A whole federation in one process, and what it keeps on disk between runs."""

import math
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from torch import nn

from leakgauge.core.errors import InputError, listing, quote
from leakgauge.core.records import Records
from leakgauge.core.seeds import stream
from leakgauge.crypto.keys import SharedKey, generate_key
from leakgauge.federated.budget import Book
from leakgauge.federated.identity import Identity, Roster
from leakgauge.federated.journal import Journal, State
from leakgauge.federated.messages import Header, Party
from leakgauge.federated.site import Site, honestly
from leakgauge.federated.store import FileStore, MemoryStore, Store
from leakgauge.federated.sums.client import Task
from leakgauge.federated.sums.encoding import SCHEMES, Update
from leakgauge.federated.sums.plan import Plan
from leakgauge.federated.sums.server import Server
from leakgauge.federated.terms import Terms, Value
from leakgauge.federated.transport import InProcess
from leakgauge.privacy.entropy import Entropy
from leakgauge.privacy.guarantee import is_near
from leakgauge.workflows.federate.bad_clients import BadClients
from leakgauge.workflows.federate.keys import CLIENTS_KEY, SERVER, read_stored, write_keys

CHECKPOINT, CLIENTS = "checkpoint", "clients"


def open_journal(
    out: Path | None, terms: Terms, names: Sequence[str], contest: dict[str, Value], *, resume: bool
) -> Journal:
    """Start a run under the first of its `names`, or resume one that is stored under any."""
    run = names[0]
    folder = None if out is None else out / CHECKPOINT
    earlier = Journal.read(folder)
    if resume:
        if earlier is None:
            raise InputError("--resume needs the checkpoint of an earlier run, in --out.")
        before = earlier.state.terms.model_copy(update={"rounds": terms.rounds})
        if terms.protect in SCHEMES and before.min_survivors < terms.min_survivors:
            # No noise is sized by it, so a run that was stored with a lower minimum can go on.
            before = before.model_copy(update={"min_survivors": terms.min_survivors})
        odd = [key for key, value in terms if getattr(before, key) != value]
        was = earlier.state.contest
        odd += [key for key in was | contest if was.get(key) != contest.get(key)]
        if odd or earlier.state.run not in names:
            what = f"settings ({listing(odd)})" if odd else "data, or split it in another way"
            raise InputError(
                f"The run in --out had other {what}. Only --rounds and --dropout may change with "
                "--resume."
            )
        earlier.note(run=run, terms=terms, finished=False)
        return earlier
    if earlier and folder:
        if earlier.models and not earlier.state.finished:
            raise InputError(
                f"--out holds a run that stopped after {len(earlier.state.log):,} rounds. Go on "
                "with --resume, or choose another folder."
            )
        shutil.rmtree(folder / CLIENTS, ignore_errors=True)
    return Journal(State(run=run, terms=terms, contest=contest), folder)


def shared_key(journal: Journal, keys: Path | None) -> SharedKey | None:
    """From `keygen`, or else made now and kept with the simulated clients' files."""
    if (scheme := SCHEMES.get(protect := journal.state.terms.protect)) is None:
        if keys is not None:
            raise InputError(f"--keys is for encryption, and --protect is {protect}.")
        return None
    kept = journal.folder and journal.folder / CLIENTS
    if keys is None and not (kept and (journal.models or (kept / CLIENTS_KEY).exists())):
        key = generate_key(scheme)
        if kept:
            write_keys(kept, {CLIENTS_KEY: key})
        return key
    key = read_stored(SharedKey, (keys or kept or Path()) / CLIENTS_KEY)
    if key.scheme != scheme:
        raise InputError(f"--protect {protect} needs a {scheme} key, and this one is {key.scheme}.")
    return key


@dataclass
class _Rushed(InProcess):
    """Bad clients answer `last`, so that they can have seen the others' updates."""

    last: tuple[str, ...] = ()

    def exchange(self, requests: Iterable[tuple[str, bytes]]) -> Iterator[tuple[str, bytes]]:
        waiting = []
        for request in requests:
            if request[0] in self.last:
                waiting.append(request)
            else:
                yield from super().exchange([request])
        yield from super().exchange(waiting)


@dataclass
class Simulated:
    """The server and all the sites. Only this, and not the server, sees the plain updates.

    Attributes:
        sent: By client, what it last gave to a sum, before masks or encryption.
    """

    journal: Journal
    records: dict[str, Records]
    code: nn.Module | None
    key: SharedKey | None
    dropout: float
    bad: BadClients | None = None
    sent: dict[str, Update] = field(default_factory=dict, init=False)
    _lost: tuple[int, set[str]] = field(default=(-1, set()), init=False)

    @cached_property
    def _ledgers(self) -> dict[str, Store]:
        terms, folder = self.journal.state.terms, self.journal.folder
        if folder is None or terms.privacy is None:
            return {name: MemoryStore() for name in terms.clients}
        (folder / CLIENTS).mkdir(parents=True, exist_ok=True)
        return {
            n: FileStore(folder / CLIENTS / f"{at}.ledger") for at, n in enumerate(terms.clients)
        }

    def books(self) -> dict[str, Book]:
        """What each client has charged itself."""
        return {name: Book.of(store.load()) for name, store in self._ledgers.items()}

    def check_sizes(self) -> None:
        """Refuse to go on with data that the clients' noisy counts cannot have come from."""
        for name, book in self.books().items():
            if book.size and not is_near(len(self.records[name].units), book.size, book.pure):
                raise InputError(
                    f"The run in --out had other data at {quote(name)}. Keep it the same."
                )

    def server(self) -> Server:
        state = self.journal.state
        identities = {name: Identity.generate(name) for name in state.terms.clients}
        own = Identity.generate(SERVER)
        roster = Roster.of(own.member, [identity.member for identity in identities.values()])
        handlers = {}
        for name, identity in identities.items():
            site = Site(
                terms=state.terms,
                party=Party(identity, roster, state.run),
                read=lambda name=name: self.records[name],  # type: ignore[misc]
                code=lambda: self.code,
                book=self._ledgers[name],
                train=self.bad.train if self.bad else honestly,
            )
            client = site.client(self.key, MemoryStore())
            handlers[name] = replace(client, contribute=self._tapped(site)).handle
        return Server(
            party=Party(own, roster, state.run),
            transport=_Rushed(handlers, drop=self._drops, last=self.bad.names if self.bad else ()),
            key=self.key.public if self.key else None,
        )

    def _tapped(self, site: Site) -> Callable[[Task, Plan], Update]:
        def contribute(task: Task, plan: Plan) -> Update:
            self.sent[site.party.name] = update = site.contribute(task, plan)
            return update

        return contribute

    def _drops(self, header: Header) -> bool:
        """A share of the clients is away in each round, and gone before it sends an input."""
        state = self.journal.state
        if header.stage != "input" or state.agreed is None:
            return False
        if self._lost[0] != header.round:
            rng, names = stream(state.terms.seed, "dropouts", len(state.log)), state.terms.clients
            if state.terms.privacy:
                # The outsider's ε holds only if nobody can work out who was away.
                rng = Entropy().generator()
            count = math.floor(self.dropout * len(names) + rng.random())
            self._lost = header.round, {names[at] for at in rng.permutation(len(names))[:count]}
        return header.recipient in self._lost[1]
