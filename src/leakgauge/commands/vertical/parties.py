"""The parties of a vertical run: their tables and, between machines, their keys and addresses."""

import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, Self, TypeAlias

import numpy as np

from leakgauge.commands.federate.partition import client_names
from leakgauge.commands.options import Location
from leakgauge.data import labels
from leakgauge.data.input_spec import InputSpec
from leakgauge.data.tables import ReadOptions
from leakgauge.errors import InputError, listing, quote, require, suggestion
from leakgauge.federated.identity import Identity, Member, Roster
from leakgauge.federated.keyfiles import IDENTITY, MEMBER_SUFFIX, check_site_names, read_stored
from leakgauge.federated.messages import Party, new_run_name
from leakgauge.federated.transport import Conversation
from leakgauge.federated.vertical import tls
from leakgauge.federated.vertical.config import MAX_CLASSES, MAX_PARTIES, JointModelKind, Label
from leakgauge.federated.vertical.part import PART_SUFFIX, ModelPart
from leakgauge.federated.vertical.prediction import PredictionPartner, read_for_part
from leakgauge.federated.vertical.psi import PsiPartner
from leakgauge.federated.vertical.rpc import Handler, Responder
from leakgauge.federated.vertical.tables import PartyData, PartyTable, Tabular
from leakgauge.federated.vertical.training import Partner
from leakgauge.models.files import find_model_file
from leakgauge.models.loader import load_predictor
from leakgauge.models.target import LoadOptions
from leakgauge.runtime.files import write_files
from leakgauge.stats.arrays import Ints

if TYPE_CHECKING:
    from leakgauge.models.torch.trained import TrainedNetwork

PartySources: TypeAlias = Tabular | Sequence[Tabular] | Mapping[str, Tabular]
_NAME = r"\w[\w.-]{0,63}"


def name_parties(given: PartySources) -> dict[str, Tabular]:
    """Return each party's table by name: that of its file, unless it is given as NAME=FILE."""
    pairs: list[tuple[str | None, Tabular]]
    if isinstance(given, Mapping):
        pairs = [(str(name), source) for name, source in given.items()]
    else:
        sources = given if isinstance(given, list | tuple) else [given]
        pairs = [_split_name(source, at) for at, source in enumerate(sources, 1)]
    stems = iter(client_names([Path(str(source)) for name, source in pairs if name is None]))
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


def _split_name(source: Any, number: int) -> tuple[str | None, Tabular]:
    if not isinstance(source, str | os.PathLike):
        return f"party{number}", source
    match = re.fullmatch(f"({_NAME})=(.+)", os.fspath(source))
    return (match[1], match[2]) if match and not Path(source).exists() else (None, source)


def parse_pairs(
    flag: str, given: Mapping[str, Any] | Sequence[str] | None, form: str
) -> dict[str, Any]:
    """Read an option's value for each party, from a mapping or from NAME=VALUE pairs."""
    if isinstance(given, Mapping):
        return dict(given)
    found = {}
    for item in [given] if isinstance(given, str) else given or ():
        name, _, value = (part.strip() for part in str(item).partition("="))
        if not (name and value) or name in found:
            raise InputError(f"{flag} {quote(item)} must read {form}, once for each party.")
        found[name] = value
    return found


def load_start_network(model: Any, name: str) -> "TrainedNetwork":
    """A party's own trained network, from `train` or `federate`."""
    require("vertical", "torch", "safetensors")
    from leakgauge.models.presets import DENSE
    from leakgauge.models.torch.trained import TrainedNetwork

    if (
        isinstance(model, str | os.PathLike)
        and find_model_file(Path(model)).suffix == ".safetensors"
    ):
        model = load_predictor(Path(model), LoadOptions())
    if isinstance(model, TrainedNetwork):
        card = model.metadata
        if card.network in DENSE and card.encoding is not None and card.encoding.shape is None:
            return model
    raise InputError(
        f"--start for {quote(name)} must be a built-in network that was trained on a table. Give "
        "what `train --model mlp`, or `federate --model mlp` or logistic, saved."
    )


@dataclass(frozen=True)
class LocalParties:
    """The parties in this process, the one with the label first."""

    holdings: dict[str, PartyData]
    starts: dict[str, "TrainedNetwork"]
    label: str
    classes: tuple[Label, ...]
    y: Ints

    @property
    def leader(self) -> PartyData:
        return next(iter(self.holdings.values()))


def read_parties(
    sources: Mapping[str, Tabular],
    starts: Mapping[str, Any],
    *,
    id: str,
    label: str,
    drop: Sequence[str],
    options: ReadOptions,
) -> LocalParties:
    for name in starts.keys() - sources.keys():
        raise InputError(f"--start names no party: {quote(name)}. {suggestion(name, sources)}")
    networks = {name: load_start_network(model, name) for name, model in starts.items()}
    sheets = [PartyTable.open(name, source, options) for name, source in sources.items()]
    check_columns(sheets, [label, *drop, *options.text])
    if len(holders := [sheet.source for sheet in sheets if sheet.has(label)]) > 1:
        raise InputError(
            f"{listing(holders)} each have the label {quote(label)}, and only one party may. "
            "Remove it from the others' files. For the same columns about different people, use "
            "federate."
        )
    holdings = {
        sheet.name: read_party_data(sheet, networks.get(sheet.name), id=id, label=label, drop=drop)
        for sheet in sorted(sheets, key=lambda sheet: not sheet.has(label))
    }
    return LocalParties(
        holdings, networks, label, *_encode_labels(next(iter(holdings.values())), label)
    )


def read_party_data(
    sheet: PartyTable,
    start: "TrainedNetwork | None",
    *,
    id: str,
    label: str | None,
    drop: Sequence[str],
) -> PartyData:
    expected = start.metadata.expected if start else InputSpec()
    return sheet.holding(id=id, label=label, drop=drop, expected=expected).distinct()


def check_columns(sheets: Sequence[PartyTable], names: Sequence[str]) -> None:
    """Refuse a column name that no party has."""
    for name in names:
        if not any(sheet.has(name) for sheet in sheets):
            known = [column for sheet in sheets for column in sheet.columns]
            raise InputError(f"No party has a column {quote(name)}. {suggestion(name, known)}")


def _encode_labels(holding: PartyData, label: str) -> tuple[tuple[Label, ...], Ints]:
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


@dataclass(frozen=True)
class PartyKeys:
    """A party's own secret keys, and the roster of every .member file beside them."""

    identity: Identity
    roster: Roster

    @classmethod
    def read(cls, folder: Path, leader: str | None = None) -> Self:
        """Read the keys in `folder`. Without `leader`, this party leads."""
        identity = read_stored(Identity, folder / IDENTITY)
        paths = sorted(folder.glob(f"*{MEMBER_SUFFIX}"))
        members = [read_stored(Member, path).listed for path in paths]
        members += [] if identity.member in members else [identity.member]
        check_site_names(names := [member.name for member in members])
        if len(members) < 2:
            raise InputError(f"Copy every other party's {MEMBER_SUFFIX} file into {folder}.")
        if leader is not None and leader not in (others := set(names) - {identity.name}):
            raise InputError(
                f"--leader {quote(leader)} is no other party in {folder}. "
                f"{suggestion(leader, sorted(others))}"
            )
        first = members.pop(names.index(leader or identity.name))
        return cls(identity, Roster.of(first, members))


@dataclass(frozen=True)
class RemotePartners:
    """The keys and addresses with which the label holder reaches partners on other machines."""

    keys: PartyKeys
    addresses: dict[str, tls.Address]

    @classmethod
    def of(
        cls, remote: Mapping[str, str], folder: str | os.PathLike[str] | None, local: int
    ) -> Self | None:
        """Check --remote against --keys. `local` is the number of tables that were given."""
        if not remote and folder is None:
            return None
        if not remote or folder is None or local != 1:
            raise InputError(
                "--remote and --keys go together, with your own file as the one --party."
            )
        keys = PartyKeys.read(Path(folder))
        if set(remote) != set(names := [member.name for member in keys.roster.clients]):
            raise InputError(
                f"{folder} has the keys of {listing(names)}, and --remote names {listing(remote)}. "
                f"Give each partner's {MEMBER_SUFFIX} file and address, and no other's."
            )
        return cls(keys, {name: _parse_address(remote[name]) for name in names})

    @property
    def name(self) -> str:
        return self.keys.identity.name

    @contextmanager
    def talk(self) -> Iterator[Conversation]:
        party = Party(self.keys.identity, self.keys.roster, new_run_name())
        with tls.connect(party, self.addresses) as connections:
            yield Conversation(party, connections, 0)


def _parse_address(text: str) -> tls.Address:
    host, _, port = str(text).rpartition(":")
    if not (host and "/" not in host and port.isdecimal() and 0 < int(port) < 65536):
        raise InputError(
            f"--remote takes NAME=HOST:PORT, as in railway=127.0.0.1:8470, not {quote(text)}."
        )
    return host.strip("[]"), int(port)


class _PartnerRole(Protocol):
    aligner: PsiPartner

    @property
    def handlers(self) -> Mapping[str, Handler]: ...

    @property
    def done(self) -> bool: ...


@dataclass(frozen=True)
class PartnerServer:
    keys: PartyKeys
    address: tls.Address
    say: Callable[[str], None]

    def train(
        self,
        sheet: PartyTable,
        model: JointModelKind,
        start: Any,
        folder: Path,
        *,
        id: str,
        drop: Sequence[str],
    ) -> Path:
        check_columns([sheet], [*drop, *sheet.options.text])
        network = None if start is None else load_start_network(start, sheet.name)
        holding = read_party_data(sheet, network, id=id, label=None, drop=drop)
        file = folder / (sheet.name + PART_SUFFIX)

        def keep(part: ModelPart) -> None:
            write_files(folder, {file.name: part.to_bytes()})

        self._answer(lambda party: Partner(party, holding, model, start=network, keep=keep))
        return file

    def predict(self, sheet: PartyTable, file: Path, *, id: str, drop: Sequence[str]) -> None:
        part = read_stored(ModelPart, file / (sheet.name + PART_SUFFIX) if file.is_dir() else file)
        if part.name != sheet.name:
            raise InputError(f"{file} is the part of {quote(part.name)}. Give your own.")
        holding = read_for_part(part, sheet, id=id, drop=drop).distinct()
        self._answer(lambda party: PredictionPartner(party, holding, part))

    def _answer(self, make: Callable[[Party], _PartnerRole]) -> None:
        leader = quote(self.keys.roster.server.name)

        def listening(address: tls.Address) -> None:
            self.say(f"Listening on {address[0]}:{address[1]} for {leader}.")

        with tls.accept_leader(
            self.keys.identity, self.keys.roster, self.address, listening
        ) as line:
            side = make(line.party)
            line.answer(responder := Responder(line.party, side.handlers))
        if not side.done:
            why = f" ({responder.incidents[-1].reason})" if responder.incidents else ""
            raise InputError(
                f"The run ended early{why}. See what {leader} printed, and start again."
            )
        self.say(
            f"{leader} has {side.aligner.asked:,} people, and all parties have "
            f"{len(side.aligner.shared or ()):,} in common."
        )


def local_and_remote(
    party: PartySources, remote: Mapping[str, str] | Sequence[str] | None, keys: Location | None
) -> tuple[dict[str, Tabular], RemotePartners | None]:
    """The tables on this machine, by party, and the partners elsewhere, if there are any."""
    sources, addresses = name_parties(party), parse_pairs("--remote", remote, "NAME=HOST:PORT")
    return sources, RemotePartners.of(addresses, keys, len(sources))
