"""One language's sentence templates, read from a folder of TOML files.

The key `membership.summary` is the entry `summary` of `membership.toml`, and further dots lead into
tables. An entry is a template, or a table of the two templates `one` and `other`, between which the
value `count` chooses. A template names its values in braces:

    {name}       text or a number, as it is
    {n:,}        a number, with one of Python's format specifications
    {items:; }   a list, with the separator between its items (", " if none is given)
"""

import re
import tomllib
from collections.abc import Iterator, Mapping
from pathlib import Path
from string import Formatter
from typing import Any

_KEY = re.compile(r"\w+(\.\w+)+", re.ASCII)
_PLURAL_FORMS = {"one", "other"}

Entry = str | Mapping[str, str]


class Catalogue:
    """The templates in `folder`. Each file is read when one of its keys is first asked for."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._files: dict[str, dict[str, Entry]] = {}

    def template(self, key: str, count: object = None) -> str:
        """Return the template for `key`, in the form that suits `count`, or raise KeyError."""
        entry = self.entry(key)
        return entry if isinstance(entry, str) else entry["one" if count == 1 else "other"]

    def entry(self, key: str) -> Entry:
        """Return the template for `key` or its plural forms, or raise KeyError."""
        # A key may come from a stored report, and its first part names a file.
        if not _KEY.fullmatch(key):
            raise KeyError(key)
        return self._read(key.partition(".")[0])[key]

    def __iter__(self) -> Iterator[str]:
        for path in sorted(self._folder.glob("*.toml")):
            yield from self._read(path.stem)

    def _read(self, prefix: str) -> dict[str, Entry]:
        if prefix not in self._files:
            try:
                text = (self._folder / f"{prefix}.toml").read_text(encoding="utf-8")
            except OSError:
                return {}
            self._files[prefix] = dict(_flatten(prefix, tomllib.loads(text)))
        return self._files[prefix]


ENGLISH = Catalogue(Path(__file__).with_name("en"))


def placeholders(template: str) -> list[tuple[str, str]]:
    """Return the name and the format specification of each value that `template` shows."""
    return [(name, spec or "") for _, name, spec, _ in Formatter().parse(template) if name]


def fill(template: str, values: Mapping[str, object]) -> str:
    """Put `values` into `template`. Braces inside a value are ordinary text."""
    return "".join(
        literal + (_format(values[name], spec or "") if name else "")
        for literal, name, spec, _ in Formatter().parse(template)
    )


def _format(value: object, spec: str) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, tuple):
        return (spec or ", ").join(_format(item, "") for item in value)
    return format(value, spec)


def _flatten(prefix: str, table: Mapping[str, Any]) -> Iterator[tuple[str, Entry]]:
    for name, entry in table.items():
        if isinstance(entry, dict) and entry.keys() != _PLURAL_FORMS:
            yield from _flatten(f"{prefix}.{name}", entry)
        else:
            yield f"{prefix}.{name}", entry
