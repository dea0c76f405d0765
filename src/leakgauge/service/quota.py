"""Counting each key's records against the rate, the budget and the cap on repeats."""

import hashlib
import math
import re
import sqlite3
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Self

from leakgauge.errors import InputError, quote
from leakgauge.service.refusal import A_DAY, RequestRefused, bad_key
from leakgauge.service.state import ApiKey, ServiceState

_PERIODS = {"second": 1, "minute": 60, "hour": 3600, "day": A_DAY}
_MOST = 10**15


@dataclass(frozen=True)
class RateLimit:
    """At most `records` in any stretch of one `period`."""

    records: int
    period: str

    @classmethod
    def parse(cls, text: str) -> Self:
        pattern = rf"([1-9][0-9]{{0,14}}) */ *({'|'.join(_PERIODS)})"
        if (form := re.fullmatch(pattern, str(text).strip().lower())) is None:
            raise InputError(
                f"--rate cannot be {quote(text)}. Give a number of records per second, minute, "
                "hour or day, as in 60/minute."
            )
        return cls(int(form[1]), form[2])

    @property
    def seconds(self) -> int:
        return _PERIODS[self.period]

    def __str__(self) -> str:
        return f"{self.records:,} records per {self.period}"


@dataclass(frozen=True, kw_only=True)
class Quota:
    """What each key may ask."""

    rate: RateLimit | None
    budget: int | None
    repeats: int

    def __post_init__(self) -> None:
        for flag, value in (("--budget", self.budget), ("--max-repeats", self.repeats)):
            if value is not None and not 1 <= value <= _MOST:
                raise InputError(f"{flag} must be from 1 to {_MOST:,}, not {value}.")

    def __str__(self) -> str:
        budget = f"{self.budget:,} records in all" if self.budget else "no budget"
        return f"Each key has {self.rate or 'no rate limit'} and {budget}."


class QuotaMeter:
    """Charges each request to its key's quota, in the service's state."""

    def __init__(
        self, state: ServiceState, allowance: Quota, clock: Callable[[], float] = time.time
    ) -> None:
        self.allowance = allowance
        self._state, self._secret, self._clock = state, state.secret(), clock

    def digests(self, caller: ApiKey, records: Iterable[bytes]) -> list[int]:
        """Hash records to count repeats, salted by caller so no refusal shows another's query."""
        start = hashlib.blake2b(key=self._secret, salt=caller.id.to_bytes(16), digest_size=8)
        digests = []
        for record in records:
            (digest := start.copy()).update(record)
            digests.append(int.from_bytes(digest.digest(), signed=True))
        return digests

    def charge(self, caller: ApiKey, digests: Sequence[int]) -> None:
        """Count all of the records, or refuse and count none."""
        count, rate, budget = len(digests), self.allowance.rate, self.allowance.budget
        if rate and count > rate.records:
            detail = f"{count:,} records exceed the rate of {rate}. Send fewer at a time."
            raise RequestRefused(413, "too_large", detail)
        with self._state.transaction() as db:
            query = "SELECT asked, answered, revoked FROM keys WHERE id = ?"
            asked, answered, revoked = db.execute(query, [caller.id]).fetchone()
            if revoked:
                raise bad_key()
            if budget is not None and answered + count > budget:
                detail = (
                    f"The key's lifetime budget has {max(budget - answered, 0):,} of {budget:,} "
                    f"records left, and this request has {count:,}. Only the owner can raise it."
                )
                raise RequestRefused(429, "budget", detail, wait=A_DAY)
            self._count_rate(db, caller.id, asked, count)
            self._count_repeats(db, digests)
            query = "UPDATE keys SET asked = asked + :n, answered = answered + :n WHERE id = :id"
            db.execute(query, {"n": count, "id": caller.id})

    def refund(self, caller: ApiKey, digests: Sequence[int]) -> None:
        """Give back most of the charge for records on which the model failed.

        A failure tells something of the model too, and that must not be had without limit. So
        all still count against the rate, and one against the budget.
        """
        with self._state.transaction() as db:
            query = "UPDATE keys SET answered = answered - ? WHERE id = ?"
            db.execute(query, (len(digests) - 1, caller.id))
            db.executemany("UPDATE repeats SET times = times - 1 WHERE digest = ?", zip(digests))

    def _count_rate(self, db: sqlite3.Connection, key: int, asked: int, count: int) -> None:
        clock = self._clock()
        # Charges must stay in order when the clock is set back.
        (last,) = db.execute("SELECT max(at) FROM charges WHERE key = ?", [key]).fetchone()
        now = max(clock, last or clock)
        if rate := self.allowance.rate:
            window = "FROM charges WHERE key = ? AND at > ?"
            since, over = (key, now - rate.seconds), asked + count - rate.records
            query = f"SELECT before {window} ORDER BY at, before LIMIT 1"
            if (first := db.execute(query, since).fetchone()) and first[0] < over:
                # The charge that must leave the window before these records fit.
                query = f"SELECT at {window} AND before + records >= ? ORDER BY at LIMIT 1"
                (at,) = db.execute(query, (*since, over)).fetchone()
                wait = max(math.ceil(at + rate.seconds - clock), 1)
                detail = f"The key is over its rate of {rate}. Try again in {wait:,} s."
                raise RequestRefused(429, "rate", detail, wait=wait)
        # A day's charges are kept, for a restart with a longer period.
        db.execute("DELETE FROM charges WHERE key = ? AND at <= ?", (key, now - A_DAY))
        db.execute("INSERT INTO charges VALUES (?, ?, ?, ?)", (key, now, asked, count))

    def _count_repeats(self, db: sqlite3.Connection, digests: Sequence[int]) -> None:
        most = self.allowance.repeats
        query = """INSERT INTO repeats VALUES (?, 1)
            ON CONFLICT (digest) DO UPDATE SET times = times + 1 WHERE times < ?"""
        for index, digest in enumerate(digests):
            if not db.execute(query, (digest, most)).rowcount:
                detail = f"records[{index}] would be asked more than {most:,} times. Leave it out."
                raise RequestRefused(429, "repeats", detail, wait=A_DAY)
