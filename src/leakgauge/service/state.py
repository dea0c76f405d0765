"""The prediction service's state in SQLite: API keys, query counts and sealed files' keys."""

import hashlib
import os
import secrets
import sqlite3
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Self

from leakgauge.errors import InputError, first_line, quote, suggestion
from leakgauge.service import revocations

FILE = "state.sqlite"
FORMAT = 1
MAX_NAME = 64
_APPLICATION = int.from_bytes(b"lkgg")
_PATIENCE = 30
_SCHEMA = (
    """CREATE TABLE keys (
        id INTEGER PRIMARY KEY, name TEXT NOT NULL, digest BLOB NOT NULL UNIQUE,
        created TEXT NOT NULL, revoked TEXT,
        asked INTEGER NOT NULL DEFAULT 0, answered INTEGER NOT NULL DEFAULT 0)""",
    "CREATE UNIQUE INDEX active_names ON keys (name) WHERE revoked IS NULL",
    # `before` is the key's running total, so that a window's sum takes one look-up.
    """CREATE TABLE charges (key INTEGER, at REAL, before INTEGER, records INTEGER NOT NULL,
        PRIMARY KEY (key, at, before)) WITHOUT ROWID""",
    "CREATE TABLE repeats (digest INTEGER PRIMARY KEY, times INTEGER NOT NULL)",
    """CREATE TABLE seals (
        id TEXT PRIMARY KEY, holder INTEGER NOT NULL, key BLOB NOT NULL, lease INTEGER NOT NULL)""",
    "CREATE TABLE secret (value BLOB NOT NULL)",
    f"PRAGMA application_id = {_APPLICATION}",
    f"PRAGMA user_version = {FORMAT}",
)


@dataclass(frozen=True, kw_only=True)
class ApiKey:
    """An API key's name, dates and usage. The key itself is stored only as a hash.

    Attributes:
        answered: The number of records charged to its budget.
        seals: The number of sealed files that it may open.
    """

    id: int
    name: str
    created: str
    revoked: str | None
    answered: int
    seals: int


class ServiceState:
    """The open state database.

    Threads and processes may share it. Nothing is cached, so a revocation holds at once.
    """

    def __init__(self, writer: sqlite3.Connection, reader: sqlite3.Connection) -> None:
        # With a connection of its own, a reader never waits behind another process's write.
        self._writer, self._writing = writer, threading.Lock()
        self._reader, self._reading = reader, threading.Lock()

    @classmethod
    @contextmanager
    def open(cls, folder: Path, *, create: bool = False, durable: bool = True) -> Iterator[Self]:
        """Open the state. Every commit survives a kill, and a `durable` one a power cut too."""
        path = folder / FILE
        if not create and not path.is_file():
            raise InputError(f"{folder} holds no state. Check --state, or run `keys add` first.")
        with ExitStack() as stack:
            try:
                folder.mkdir(mode=0o700, parents=True, exist_ok=True)
                if not path.exists():
                    path.touch(mode=0o600)
                elif os.name == "posix" and path.stat().st_mode & 0o077:
                    path.chmod(0o600)
                writer, reader = (stack.enter_context(closing(_connect(path))) for _ in range(2))
                state = cls(writer, reader)
                state._prepare(path)
                state._merge_revocations()
                writer.execute(f"PRAGMA synchronous = {'FULL' if durable else 'NORMAL'}")
                # Each record's count dirties a page, and each checkpoint waits for the disk.
                writer.execute("PRAGMA wal_autocheckpoint = 8000")
            except (OSError, sqlite3.Error) as error:
                raise InputError(
                    f"{path} cannot be used ({first_line(error)}). Give --state a folder that you "
                    "can write to, on a local disk."
                ) from error
            try:
                yield state
            finally:
                # Another account may have revoked a key meanwhile, in a record of its own.
                with suppress(InputError, sqlite3.Error):
                    state._merge_revocations()

    def _prepare(self, path: Path) -> None:
        with self.transaction() as db:
            if db.execute("SELECT 1 FROM sqlite_master").fetchone() is None:
                for statement in _SCHEMA:
                    db.execute(statement)
                db.execute("INSERT INTO secret VALUES (?)", [secrets.token_bytes(32)])
            found = db.execute("SELECT * FROM pragma_application_id, pragma_user_version")
            if found.fetchone() != (_APPLICATION, FORMAT):
                raise InputError(
                    f"{path} is not a state of format {FORMAT}. Use the version of leakgauge that "
                    "made it, or another --state."
                )
        # Unlike other statements, this one gives up at once if another process is writing.
        deadline = time.monotonic() + _PATIENCE
        while True:
            try:
                self._writer.execute("PRAGMA journal_mode = WAL")
                return
            except sqlite3.OperationalError as error:
                if error.sqlite_errorname != "SQLITE_BUSY" or time.monotonic() > deadline:
                    raise
                time.sleep(0.01)

    def _merge_revocations(self) -> None:
        """Revoke again each key that this state, as a restored copy, takes to be active."""
        for number, digest, known in self._read("SELECT id, digest, revoked FROM keys"):
            if (when := revocations.merge(digest, known)) != known:
                with self.transaction() as db:
                    db.execute("UPDATE keys SET revoked = ? WHERE id = ?", (when, number))

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        """Hold the write lock across all processes. An exception undoes everything."""
        with self._writing, self._writer:
            self._writer.execute("BEGIN IMMEDIATE")
            yield self._writer

    def _read(self, query: str, *values: object) -> list[Any]:
        with self._reading:
            return self._reader.execute(query, values).fetchall()

    def _keys(self, where: str, *values: object) -> list[ApiKey]:
        seals = "SELECT count(*) FROM seals WHERE holder = keys.id"
        query = f"SELECT id, name, created, revoked, answered, ({seals}) FROM keys WHERE {where}"
        return [
            ApiKey(id=a, name=b, created=c, revoked=d, answered=e, seals=f)
            for a, b, c, d, e, f in self._read(f"{query} ORDER BY id", *values)
        ]

    def secret(self) -> bytes:
        """Return the secret that keys the hashes of records."""
        return bytes(self._read("SELECT value FROM secret")[0][0])

    def all_keys(self) -> list[ApiKey]:
        return self._keys("1")

    def caller(self, key: str) -> ApiKey | None:
        """Whose key this is, unless it is unknown or revoked."""
        found = self._keys("digest = ?", digest := _digest(key))
        # The folder may have been replaced, or another account may have revoked the key.
        return found[0] if found and not revocations.merge(digest, found[0].revoked) else None

    def named(self, name: str) -> ApiKey:
        """The active key of that name."""
        active = {key.name: key for key in self._keys("revoked IS NULL")}
        if name not in active:
            remedy = suggestion(name, active) if active else "Add one with `keys add`."
            raise InputError(f"No active key is named {quote(name)}. {remedy}")
        return active[name]

    def add_key(self, name: str) -> str:
        """Create an API key and return it. Only its hash is stored."""
        if not (0 < len(name) <= MAX_NAME and name.isprintable() and name == name.strip()):
            raise InputError(
                f"A key cannot be named {quote(name)}. Use 1 to {MAX_NAME} printable characters, "
                "with no space at either end."
            )
        key = f"lg_{secrets.token_urlsafe(32)}"
        try:
            with self.transaction() as db:
                row = (name, _digest(key), _now())
                db.execute("INSERT INTO keys (name, digest, created) VALUES (?, ?, ?)", row)
        except sqlite3.IntegrityError:
            raise InputError(
                f"{quote(name)} already has a key. Choose another name, or revoke that key first."
            ) from None
        return key

    def revoke(self, name: str) -> None:
        holder, when = self.named(name).id, _now()
        with self.transaction() as db:
            db.execute("UPDATE keys SET revoked = ? WHERE id = ?", (when, holder))
            (digest,) = db.execute("SELECT digest FROM keys WHERE id = ?", [holder]).fetchone()
        revocations.record(digest, when)
        # While a service runs, a commit stays in the write-ahead log, which a copy may leave out.
        with self._writing:
            self._writer.execute("PRAGMA wal_checkpoint(FULL)")

    def add_seal(self, seal: str, *, holder: ApiKey, key: bytes, lease: int) -> None:
        with self.transaction() as db:
            db.execute("INSERT INTO seals VALUES (?, ?, ?, ?)", (seal, holder.id, key, lease))

    def seal_for(self, seal: str, holder: ApiKey) -> tuple[bytes, int] | None:
        """The file's key and the seconds of a lease, if it was sealed for this holder."""
        query = "SELECT key, lease FROM seals WHERE id = ? AND holder = ?"
        return next(iter(self._read(query, seal, holder.id)), None)


def _connect(path: Path) -> sqlite3.Connection:
    return sqlite3.connect(path, timeout=_PATIENCE, isolation_level=None, check_same_thread=False)


def _digest(key: str) -> bytes:
    # A key is 256 random bits, which no slow hash would make harder to guess.
    return hashlib.sha256(key.encode()).digest()


def _now() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
