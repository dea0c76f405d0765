"""When, and with what software, a result was made."""

import platform
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from importlib.metadata import PackageNotFoundError, version

from pydantic import JsonValue

_ALWAYS = ("leakgauge", "numpy", "scipy", "pandas", "scikit-learn")


def versions(libraries: Iterable[str] = ()) -> dict[str, str]:
    """The versions of Python, of the libraries that always shape a result, and of `libraries`."""
    found = {"python": ".".join(platform.python_version_tuple()[:2])}
    for name in (*_ALWAYS, *sorted(libraries)):
        with suppress(PackageNotFoundError):
            found[name] = version(name)
    return found


def environment(libraries: Iterable[str] = ()) -> dict[str, JsonValue]:
    """Return today's date and the software versions, for a report's provenance."""
    return {"date": datetime.now(UTC).date().isoformat(), "versions": {**versions(libraries)}}


def flatten_provenance(
    tree: Mapping[str, JsonValue], prefix: str = ""
) -> Iterator[tuple[str, JsonValue]]:
    """Nested provenance as pairs of a name and a value, less what is empty."""
    for key, value in tree.items():
        if isinstance(value, dict):
            yield from flatten_provenance(value, f"{prefix}{key} ")
        elif value not in (None, []):
            yield prefix + key, value
