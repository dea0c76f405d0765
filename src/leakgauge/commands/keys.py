"""`leakgauge keys`: the keys of a service's callers and holders. It imports nothing heavy."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from leakgauge.commands.context import RunContext
from leakgauge.commands.kernel import command
from leakgauge.commands.options import Location, Options, positional, required
from leakgauge.service.state import ServiceState


class StateOptions(Options):
    """A service's state folder."""

    state: Location = required(
        "The folder that keeps the keys and their counters.", metavar="DIR", file="input"
    )


class KeyOptions(StateOptions):
    """One key in a service's state folder."""

    name: str = positional("Whose key it is.", kw_only=False, argument=True)


@command(
    "keys add",
    KeyOptions,
    panel="Give access to a model",
    summary="Make a key and print it, this once. Only its hash is kept.",
    examples=["leakgauge keys add clinic-a --state state/"],
    show=lambda _, key: str(key),
)
def add_key(options: KeyOptions, run: RunContext) -> str:
    """Make a key for a caller or holder, and return it. Only its hash is kept."""
    with ServiceState.open(Path(options.state), create=True) as state:
        return state.add_key(options.name)


def _key_table(_: StateOptions, keys: list[dict[str, Any]]) -> str:
    rows = [("Name", "Created", "Records", "Seals", "Status")] + [
        (
            key["name"],
            key["created"],
            f"{key['answered']:,}",
            str(key["seals"]),
            f"revoked {key['revoked']}" if key["revoked"] else "active",
        )
        for key in keys
    ]
    width = max(len(row[0]) for row in rows)
    return "\n".join(
        f"{name:{width}}  {created:20}  {records:>11}  {seals:>5}  {status}"
        for name, created, records, seals, status in rows
    )


@command(
    "keys list",
    StateOptions,
    panel="Give access to a model",
    summary="Show each key's name, use and status.",
    examples=["leakgauge keys list --state state/"],
    show=_key_table,
)
def list_keys(options: StateOptions, run: RunContext) -> list[dict[str, Any]]:
    """List each key's id, name, times of creation and revocation, records answered and seals."""
    with ServiceState.open(Path(options.state)) as state:
        return [asdict(key) for key in state.all_keys()]


@command(
    "keys revoke",
    KeyOptions,
    panel="Give access to a model",
    examples=["leakgauge keys revoke clinic-a --state state/"],
    show=lambda options, _: (
        f"Revoked {options.name}. That takes back no answer given, and no copy of a model."
    ),
)
def revoke_key(options: KeyOptions, run: RunContext) -> None:
    """End a key: at once for queries, and at the next renewal for a holder's lease."""
    with ServiceState.open(Path(options.state)) as state:
        state.revoke(options.name)
