"""The error that users can act on, and helpers for wording it."""

import errno
from collections.abc import Iterable
from difflib import get_close_matches
from importlib.util import find_spec

from leakgauge.messages import Message, commas

_NO_MEMORY = ("can't allocate memory", "CUDA out of memory", "backend out of memory", "bad_alloc")


class InputError(ValueError):
    """The data, model or settings are wrong or ambiguous.

    The message is one line that names the cause and the remedy.
    """


def quote(value: object, *, width: int = 60) -> str:
    """Show a user's name or value on one line, with control characters made visible."""
    text = str(value)
    return repr(text if len(text) <= width else text[: width - 1] + "…")


def listing(values: Iterable[object], *, most: int = 8, width: int = 60) -> Message:
    """Quote the first few of `values` and count the rest."""
    items = list(values)
    shown = [quote(item, width=width) for item in items[:most]]
    if len(items) <= most:
        return commas(shown)
    return Message("list.and_more", items=shown, more=len(items) - most)


def suggestion(name: object, known: Iterable[object]) -> str:
    """A sentence that offers the closest of the `known` names, or else lists them."""
    names = [str(item) for item in known]
    by_fold = {item.casefold(): item for item in names}
    close = get_close_matches(str(name).casefold(), by_fold, n=1)
    return f"Did you mean {quote(by_fold[close[0]])}?" if close else f"Use one of {listing(names)}."


def require(extra: str, *modules: str) -> None:
    """Raise an InputError with the install command, if an optional library is missing."""
    for module in modules:
        if find_spec(module) is None:
            raise InputError(
                f"This needs {module}, which is not installed. In leakgauge's folder, run: "
                f"pip install '.[{extra}]'"
            )


def first_line(error: BaseException) -> str:
    """The gist of another library's error, short enough to quote inside ours."""
    lines = str(error).strip().splitlines()
    return f"{type(error).__name__}: {lines[0][:300]}" if lines else type(error).__name__


def lack_of_memory(error: BaseException | None) -> BaseException | None:
    """Return the out-of-memory error that `error` is or was raised from, if there is one."""
    while error is not None:
        # torch, XGBoost and LightGBM have no exception type for it on a CPU.
        native = not isinstance(error, InputError) and any(s in str(error) for s in _NO_MEMORY)
        system = isinstance(error, OSError) and error.errno == errno.ENOMEM
        if native or system or isinstance(error, MemoryError):
            return error
        error = error.__cause__
    return None


def printable(text: str) -> str:
    """Spell out control characters, which could move a terminal's cursor or reverse its text."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)
