"""Where a client keeps its state between messages."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from leakgauge.errors import InputError, first_line, quote


class StateStore(Protocol):
    """Durable storage for a client's state, with compare-and-swap."""

    def load(self) -> bytes:
        """The state, or no bytes before the first message."""

    def swap(self, old: bytes, new: bytes) -> bool:
        """Store `new` durably if the state is still `old`, in one step.

        Otherwise a server could send two requests at once, and have both answered.
        """


@dataclass
class MemoryStore:
    """A `StateStore` in memory, for simulated clients."""

    state: bytes = b""

    def load(self) -> bytes:
        return self.state

    def swap(self, old: bytes, new: bytes) -> bool:
        if self.state != old:
            return False
        self.state = new
        return True


@dataclass(frozen=True)
class FileStore:
    """An SQLite file that only its owner can read. It survives a crash and concurrent processes."""

    path: Path

    def load(self) -> bytes:
        with self._open() as database:
            return bytes(database.execute("SELECT state FROM client").fetchone()[0])

    def swap(self, old: bytes, new: bytes) -> bool:
        with self._open() as database:
            change = database.execute("UPDATE client SET state = ? WHERE state = ?", (new, old))
            return change.rowcount == 1

    @contextmanager
    def _open(self) -> Iterator[sqlite3.Connection]:
        try:
            self.path.touch(mode=0o600)
            with closing(sqlite3.connect(self.path, timeout=60)) as database, database:
                database.execute("PRAGMA secure_delete = ON")
                database.execute("CREATE TABLE IF NOT EXISTS client (id PRIMARY KEY, state)")
                database.execute("INSERT OR IGNORE INTO client VALUES (1, x'')")
                yield database
        except (OSError, sqlite3.Error) as error:
            raise InputError(
                f"Cannot keep this client's state in {quote(self.path, width=200)} "
                f"({first_line(error)}). Check the path and its permissions."
            ) from None
