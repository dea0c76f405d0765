"""When, and with what software, a report was made."""

import platform
import sys
from datetime import UTC, datetime
from importlib.metadata import version

from pydantic import JsonValue

_LIBRARIES = ("numpy", "scipy", "pandas", "sklearn", "skops", "xgboost", "lightgbm")


def versions() -> dict[str, JsonValue]:
    """The versions of the libraries that can shape a result, as far as they are in use."""
    used = {name: sys.modules[name].__version__ for name in _LIBRARIES if name in sys.modules}
    return {"leakgauge": version("leakgauge"), "python": platform.python_version(), **used}


def environment() -> dict[str, JsonValue]:
    return {"date": datetime.now(UTC).date().isoformat(), "versions": versions()}
