"""The kinds of check in leakgauge.toml. Each is a command, whose options are its section's keys."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from leakgauge.commands.audit.command import audit
from leakgauge.commands.check.dp import dp_claim
from leakgauge.commands.kernel import Command, command_of, registered_commands
from leakgauge.commands.options import Option
from leakgauge.errors import InputError

_ROLES = ("person", "sample_weight")
_NO_MODEL = {"model", "endpoint", "predictions"}


@dataclass(frozen=True, kw_only=True)
class CheckKind:
    """A section's name, and the command that it runs.

    Attributes:
        one_of: Keys of which the section needs one.
        fixed: Arguments that the section cannot set.
    """

    name: str
    command: Command
    one_of: Sequence[str] = ()
    fixed: Mapping[str, Any] = field(default_factory=dict)

    @cached_property
    def options(self) -> Mapping[str, Option]:
        """The command's options, less the fixed ones."""
        return {k: v for k, v in self.command.options.declared().items() if k not in self.fixed}

    @cached_property
    def data(self) -> str:
        """The command's own name for what [data] calls `train`."""
        return next((name for name, each in self.options.items() if _is_train(each)), "train")

    def arguments(self, shared: Mapping[str, Any], own: Mapping[str, Any]) -> dict[str, Any]:
        """Lay the section's keys over the shared ones. `person` is never dropped in silence.

        A check that has no use for the columns of people or of sample weights leaves them out.
        """
        found = {**self._inherited(shared, own), **own}
        self._validate(found)
        unused = [key for key in _ROLES if shared.get(key) is not None and key not in self.options]
        if "person" in unused and "drop" not in self.options:
            raise InputError(
                f"[{self.name}] measures single records, so it cannot take person. Remove that "
                "from [data], and give it to the other checks."
            )
        if not unused or "drop" not in self.options:
            return found
        if str(found[self.data]).lower().endswith(".npz"):
            return found
        drop = found.get("drop", [])
        drop = [drop] if isinstance(drop, str) else drop
        return found | {"drop": [*drop, *(shared[key] for key in unused)]}

    def _inherited(self, shared: Mapping[str, Any], own: Mapping[str, Any]) -> dict[str, Any]:
        """The shared keys that apply. A section with another model takes none from [model]."""
        other = SHARED["model"] if _NO_MODEL & own.keys() else {}
        named = {self.data if k == "train" else k: v for k, v in shared.items() if k not in other}
        return {key: value for key, value in named.items() if key in self.options}

    def _validate(self, arguments: Mapping[str, Any]) -> None:
        for key, option in self.options.items():
            if key in arguments:
                try:
                    option.check_toml_type(arguments[key])
                except InputError as error:
                    raise InputError(f"[{self.name}] {error}") from error
            elif option.is_required or key == self.data:
                wanted = "train" if key == self.data else key
                home = option.section or self.name
                raise InputError(f"[{self.name}] needs {wanted}. Give it under [{home}].")
        if self.one_of and not arguments.keys() & set(self.one_of):
            raise InputError(f"[{self.name}] needs {' or '.join(self.one_of)}.")


def _is_train(option: Option) -> bool:
    return (option.section, option.file) == ("data", "data") and option.name != "holdout"


KINDS = (
    *(
        CheckKind(name=each.section, command=each)
        for each in (*registered_commands(), command_of(dp_claim))
        if each.section
    ),
    CheckKind(
        name="service",
        command=command_of(audit),
        one_of=("outputs", "endpoint"),
        fixed={"release": "predictions"},
    ),
)
# The keys of [data] and [model], which every check inherits.
SHARED = {
    section: {
        "train" if _is_train(option) else name: option
        for kind in KINDS
        for name, option in kind.options.items()
        if option.section == section
    }
    for section in ("data", "model")
}
