"""The trials of an inference game, and sampling the batches in them."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from functools import cached_property, partial
from typing import Self

import numpy as np

from leakgauge.commands.gradients.client import ClientConfig
from leakgauge.commands.gradients.infer.records import ShadowSplit
from leakgauge.data.splits import stratified_unit_folds
from leakgauge.errors import InputError
from leakgauge.messages import Message
from leakgauge.stats.arrays import Floats, Ints
from leakgauge.stats.seeds import stream
from leakgauge.stats.units import Units

_MOST_REPEATS = 8


@dataclass(frozen=True, kw_only=True)
class Trials:
    """Each has a victim, who is the first client of the cohort.

    Attributes:
        rows: By play, round, client and record.
        truth: The secret's value or band.
        owner: Plays that share a victim's records share this number. Others are independent.
        amounts: The secret itself, where it is a number.
        held: All of the victim's records, where the secret is about them all.
        known: The records that the attacker holds: by play, candidate and record, with -1 for none.
    """

    rows: Ints
    truth: Ints
    owner: Ints
    amounts: Floats | None = None
    held: Ints | None = None
    known: Ints | None = None

    def __len__(self) -> int:
        return len(self.truth)

    @cached_property
    def units(self) -> Units:
        return Units.of(self.owner, len(self))


@dataclass(frozen=True)
class InferenceGame:
    """The plays of one experiment. The attacker sees the truth of all but `victims`.

    Attributes:
        survey: For the attacker's statistics of updates. Its learners get `lesson`, which is
            drawn afresh, so that those statistics do not flatter it.
        prior: The chance of each value beforehand.
        halves: Where the values are bands of a number, the half that each is in.
        names: Of the values, or of the halves.
        touched: The most records of a round that the secret can change.
        asks: The secret, in words.
        make_up: How a victim's batch is made, in words.
    """

    survey: Trials
    lesson: Trials
    check: Trials
    victims: Trials
    _: KW_ONLY
    prior: Floats
    halves: Ints | None = None
    names: list[str]
    touched: int
    asks: Message
    make_up: Message

    @property
    def sides(self) -> Ints:
        """The group that AUC counts each value in."""
        return np.arange(len(self.prior)) if self.halves is None else self.halves


def draw_batches(rows: Ints, count: int, size: int, rng: np.random.Generator) -> Ints:
    """`count` random sets of `size` rows. A set repeats a row only if there are too few."""
    if size > len(rows):
        return rng.choice(rows, (count, size))
    sets = len(rows) // size
    deals = [rng.permutation(rows)[: sets * size] for _ in range(-(-count // sets))]
    return np.concatenate(deals).reshape(-1, size)[:count]


def schedule_victims(truth: Ints, trials: int, rng: np.random.Generator, *, shadow: bool) -> Ints:
    """Which of these victims plays each time. Each value gets its share of `trials` if it can.

    Victims with the same value play equally often.
    """
    values, parts = np.unique(truth), []
    share = max(trials // len(values), 4)
    for value in values:
        own = rng.permutation(np.flatnonzero(truth == value))[:share]
        repeats = min(round(share / len(own)), _MOST_REPEATS)
        parts.append(np.resize(own, share if shadow else len(own) * repeats))
    return rng.permutation(np.concatenate(parts))


MIN_VICTIMS = 5
"""Victims with each value."""


class TooFewRecordsError(InputError):
    """The data cannot fill this game. A plot leaves such a point out."""


@dataclass(frozen=True, kw_only=True)
class BatchSampler:
    """The records and the size of one set of plays.

    Attributes:
        own: The records that a secret can be about.
        single: One of those for each person, so that no person is two victims.
        others: Those that fill the batch and the cohort, and carry no secret.
    """

    own: Ints
    single: Ints
    others: Ints
    trials: int
    rounds: int
    shadow: bool
    sharing: ClientConfig
    rng: np.random.Generator

    def among_others(self, placed: Ints) -> Ints:
        """Each play's records, less the -1s, at random places in the victim's every round."""
        rows, wanted = self._filled(len(placed)), placed[:, None]
        front = rows[:, :, 0, : placed.shape[1]]
        front[:] = np.where(wanted < 0, front, wanted)
        return self.rng.permuted(rows, axis=-1)

    def in_turn(self, held: Ints) -> Ints:
        """The victim goes through the records that it holds, and starts again if they run out."""
        rows, size = self._filled(len(held)), self.sharing.per_client
        order = np.arange(self.rounds * size).reshape(self.rounds, size) % held.shape[1]
        rows[:, :, 0] = self.rng.permuted(held, axis=1)[:, order]
        return rows

    def _filled(self, plays: int) -> Ints:
        shape = (plays, self.rounds, self.sharing.cohort, self.sharing.per_client)
        if not len(self.others):
            return np.zeros(shape, dtype=np.int64)
        return draw_batches(self.others, plays * shape[1] * shape[2], shape[3], self.rng).reshape(
            shape
        )


@dataclass(frozen=True, kw_only=True)
class GameSamplers:
    lesson: BatchSampler
    check: BatchSampler
    victims: BatchSampler

    @classmethod
    def of(
        cls,
        pool: ShadowSplit,
        sharing: ClientConfig,
        *,
        parts: int,
        trials: int,
        rounds: int,
        seed: int,
    ) -> Self:
        """One in `parts` of the records or people is set aside to fill up. With 0, none is."""
        rng, codes = stream(seed, "plays"), pool.records.units.codes
        strata = pool.records.strata if pool.secret is None else pool.secret.codes

        def seats(rows: Ints, trials: int, rounds: int, *, shadow: bool) -> BatchSampler:
            if len(np.unique(codes[rows])) < (4 if shadow else 4 * MIN_VICTIMS):
                whose = "shadow" if shadow else "victims'"
                raise TooFewRecordsError(
                    f"{len(rows):,} {whose} records are too few. Give more data."
                )
            aside = np.zeros(len(rows), dtype=bool)
            if parts:
                aside = (
                    stratified_unit_folds(strata[rows], Units.of(codes[rows], 0), parts, rng) == 0
                )
            if parts and not shadow and aside.sum() < sharing.per_client:
                raise TooFewRecordsError(
                    f"There are too few records to fill a round of {sharing.per_client:,}. Lower "
                    "--batch-size or --local-steps, or give more data."
                )
            own = rng.permutation(rows[~aside])
            return BatchSampler(
                own=own,
                single=own[Units.of(codes[own], 0).first],
                others=rows[aside],
                trials=trials,
                rounds=rounds,
                shadow=shadow,
                sharing=sharing,
                rng=rng,
            )

        shadow = partial(seats, shadow=True)
        return cls(
            victims=seats(pool.victims, trials, rounds, shadow=False),
            lesson=shadow(pool.lesson, trials, 1),
            check=shadow(pool.check, trials // 2, rounds),
        )

    def played(
        self, play: Callable[[BatchSampler], Trials]
    ) -> tuple[Trials, Trials, Trials, Trials]:
        """In the order of a game's fields."""
        return play(self.lesson), play(self.lesson), play(self.check), play(self.victims)
