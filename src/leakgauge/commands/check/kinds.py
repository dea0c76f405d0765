"""A kind of check: a public function, whose arguments are the keys of its section."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from pydantic import ConfigDict, TypeAdapter, ValidationError

from leakgauge.errors import InputError, quote

SHARED = {
    "data": (
        *("train", "holdout", "label", "drop", "person", "task", "field"),
        *("encoding", "decimal", "sheet", "text", "image_size"),
    ),
    "model": ("model", "param", "weights", "fit", "base", "trust_type"),
}
_NO_MODEL = {"model", "endpoint", "predictions"}
_WANTED = {
    "bool_type": "true or false",
    "int_type": "a whole number",
    "float_type": "a number",
    "string_type": "text in quotes",
    "dict_type": "a table such as { max_depth = 8 }",
}


@dataclass(frozen=True, kw_only=True)
class CheckKind:
    """
    Attributes:
        data: The function's name for `train` under [data].
        one_of: Keys of which the section needs one.
        fixed: Arguments that the section cannot set.
    """

    name: str
    function: Callable[..., Any]
    data: str = "train"
    one_of: Sequence[str] = ()
    fixed: Mapping[str, Any] = field(default_factory=dict)

    @cached_property
    def parameters(self) -> Mapping[str, inspect.Parameter]:
        return inspect.signature(self.function, eval_str=True).parameters

    @property
    def keys(self) -> list[str]:
        return [key for key in self.parameters if key not in self.fixed]

    def arguments(self, shared: Mapping[str, Any], own: Mapping[str, Any]) -> dict[str, Any]:
        """The section's keys over the shared ones. `person` is never dropped in silence."""
        found = {**self._inherited(shared, own), **own}
        self._validate(found)
        if (person := shared.get("person")) is None or "person" in self.keys:
            return found
        if "drop" not in self.keys:
            raise InputError(
                f"[{self.name}] measures single records, so it cannot take person. Remove that "
                "from [data], and give it to the other checks."
            )
        if str(found[self.data]).lower().endswith(".npz"):
            return found
        drop = found.get("drop", [])
        return found | {"drop": [*([drop] if isinstance(drop, str) else drop), person]}

    def _inherited(self, shared: Mapping[str, Any], own: Mapping[str, Any]) -> dict[str, Any]:
        """A section that names another model takes none of the shared one's settings."""
        other = SHARED["model"] if _NO_MODEL & own.keys() else ()
        named = {self.data if k == "train" else k: v for k, v in shared.items() if k not in other}
        return {key: value for key, value in named.items() if key in self.keys}

    def _validate(self, arguments: Mapping[str, Any]) -> None:
        for key, parameter in self.parameters.items():
            if key in arguments:
                self._check_type(key, arguments[key], parameter.annotation)
            elif parameter.default is parameter.empty or key == self.data:
                key = "train" if key == self.data else key
                home = next((name for name, keys in SHARED.items() if key in keys), self.name)
                raise InputError(f"[{self.name}] needs {key}. Give it under [{home}].")
        if self.one_of and not arguments.keys() & set(self.one_of):
            raise InputError(f"[{self.name}] needs {' or '.join(self.one_of)}.")

    def _check_type(self, key: str, value: object, hint: Any) -> None:
        """Strictly, since `exact = "no"` would otherwise count as true."""
        adapter = TypeAdapter(hint, config=ConfigDict(arbitrary_types_allowed=True))
        try:
            adapter.validate_python(value, strict=True)
        except ValidationError as error:
            wanted = next((_WANTED[e["type"]] for e in error.errors() if e["type"] in _WANTED), "")
            raise InputError(
                f"[{self.name}] {key} must be {wanted or 'of another type'}, not {quote(value)}."
            ) from error
