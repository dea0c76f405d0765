"""The inference games: attribute, property, distribution and membership inference."""

from dataclasses import replace

import numpy as np
import pandas as pd

from leakgauge.commands.gradients.infer.question import InferenceQuestion
from leakgauge.commands.gradients.infer.records import (
    SecretColumn,
    ShadowSplit,
    band_edges,
    quote_name,
)
from leakgauge.commands.gradients.infer.sampling import (
    MIN_VICTIMS,
    BatchSampler,
    GameSamplers,
    InferenceGame,
    TooFewRecordsError,
    Trials,
    draw_batches,
    schedule_victims,
)
from leakgauge.data.records import Records
from leakgauge.errors import quote
from leakgauge.messages import Message
from leakgauge.stats.arrays import Floats, Ints
from leakgauge.stats.units import Units

_MOST_BANDS, _PER_BAND = 8, 12
# A client gets new records for each round only while that leaves this many of each kind.
_CLIENTS_WANTED = 60
_SMALLEST_CLIENT = 16


def attribute_game(
    seating: GameSamplers, secret: SecretColumn, question: InferenceQuestion
) -> InferenceGame:
    secret, numbers = _common(seating, secret, 1), secret.numbers
    codes = secret.codes
    if question.threshold is not None:
        numbers = None
    if numbers is not None:
        known = numbers[seating.lesson.single]
        count = _band_count(seating, int((codes[seating.victims.single] >= 0).sum()))
        cuts = band_edges(known[~np.isnan(known)], count)
        codes = np.where(codes < 0, -1, np.searchsorted(cuts, numbers))

    def play(seats: BatchSampler) -> Trials:
        rows = seats.single[codes[seats.single] >= 0]
        rows = rows[schedule_victims(codes[rows], seats.trials, seats.rng, shadow=seats.shadow)]
        amounts = None if numbers is None else numbers[rows]
        return Trials(
            rows=seats.among_others(rows[:, None]), truth=codes[rows], owner=rows, amounts=amounts
        )

    others = seating.victims.sharing.per_client - 1
    game = InferenceGame(
        *seating.played(play),
        prior=_shares(codes[seating.lesson.single]),
        names=list(secret.names),
        touched=1,
        asks=Message("infer.question.attribute", secret=quote(secret.name)),
        make_up=Message("infer.batch.among_others", others=others)
        if others
        else Message("infer.batch.alone"),
    )
    return game if numbers is None else _halved(game)


def property_game(seating: GameSamplers, secret: SecretColumn) -> InferenceGame:
    """`property`, where all of a client's records have the same value."""
    per_round = seating.victims.sharing.per_client
    secret = _common(seating, secret, per_round)
    codes = secret.codes
    size = _client_size(seating, int(np.bincount(codes[seating.victims.single] + 1)[1:].min()))

    def play(seats: BatchSampler) -> Trials:
        clients = []
        for value in range(len(secret.names)):
            rows = seats.single[codes[seats.single] == value]
            count = seats.trials // len(secret.names) + 4 if seats.shadow else len(rows) // size
            clients.append(draw_batches(rows, count, size, seats.rng))
        held = np.concatenate(clients)
        owner = schedule_victims(codes[held[:, 0]], seats.trials, seats.rng, shadow=seats.shadow)
        return Trials(rows=seats.in_turn(held[owner]), truth=codes[held[owner, 0]], owner=owner)

    return InferenceGame(
        *seating.played(play),
        prior=_shares(codes[seating.lesson.single]),
        names=list(secret.names),
        touched=per_round,
        asks=Message("infer.question.property", secret=quote(secret.name)),
        make_up=Message("infer.batch.uniform", count=size),
    )


def distribution_game(
    seating: GameSamplers, secret: SecretColumn, question: InferenceQuestion
) -> InferenceGame:
    """`distribution`, and `property` with a threshold: a client's share or mean."""
    threshold, names = question.threshold, secret.names
    upper = secret.codes[seating.victims.single]
    size = _client_size(seating, int(min((upper == 0).sum(), (upper == 1).sum())))
    size = max(size, _SMALLEST_CLIENT) if threshold is None else size
    _common(seating, secret, size)
    clients = {id(s): _mixed(s, secret.codes, size) for s in (seating.lesson, seating.victims)}
    usual = secret.amounts[clients[id(seating.lesson)]].mean(axis=1)
    count = _band_count(seating, len(clients[id(seating.victims)]))
    cuts = band_edges(usual, count) if threshold is None else np.array([threshold])

    def play(seats: BatchSampler) -> Trials:
        held = _mixed(seats, secret.codes, size) if seats.shadow else clients[id(seats)]
        amounts = secret.amounts[held].mean(axis=1)
        truth = np.searchsorted(cuts, amounts)
        owner: Ints = np.arange(len(held))
        if not seats.shadow:
            owner = schedule_victims(truth, seats.trials, seats.rng, shadow=False)
        if not len(cuts) or np.bincount(truth, minlength=len(cuts) + 1).min() < 2 * seats.shadow:
            raise TooFewRecordsError(
                f"Too few made-up clients differ in {quote(secret.name)} as asked. Move "
                "--threshold towards the middle, or raise --trials."
            )
        plays = Trials(rows=seats.in_turn(held[owner]), truth=truth[owner], owner=owner)
        if threshold is not None:
            return plays
        return replace(plays, amounts=amounts[owner], held=held[owner])

    column, value = quote(secret.name), quote_name(names[1])
    statistic = Message("infer.statistic.mean", secret=column)
    if secret.numbers is None:
        statistic = Message("infer.statistic.share", secret=column, value=value)
    asks = Message("infer.question.distribution", statistic=statistic)
    if threshold is not None:
        asks = Message("infer.question.threshold", statistic=statistic, threshold=threshold)
    game = InferenceGame(
        *seating.played(play),
        prior=_shares(np.searchsorted(cuts, usual), len(cuts) + 1),
        names=[Message("infer.value.within_threshold"), Message("infer.value.past_threshold")],
        touched=seating.victims.sharing.per_client,
        asks=asks,
        make_up=Message("infer.batch.mixed", count=size, value=value),
    )
    return _halved(game) if threshold is None else game


def _mixed(seats: BatchSampler, codes: Ints, size: int) -> Ints:
    """Clients of every mix. Victims share no record, so they end when either kind runs out."""
    lower, upper = (seats.single[codes[seats.single] == code] for code in (0, 1))
    chosen = np.arange(size) < seats.rng.integers(size + 1, size=(seats.trials, 1))
    if seats.shadow:
        return np.where(
            chosen, *(draw_batches(r, seats.trials, size, seats.rng) for r in (upper, lower))
        )
    fits = (chosen.sum(1).cumsum() <= len(upper)) & ((~chosen).sum(1).cumsum() <= len(lower))
    chosen = chosen[fits]
    held = np.empty(chosen.shape, dtype=np.int64)
    held[chosen], held[~chosen] = upper[: chosen.sum()], lower[: (~chosen).sum()]
    return held


def _common(seating: GameSamplers, secret: SecretColumn, size: int) -> SecretColumn:
    """With only the values that can fill enough victims of `size` records."""
    parts = [seating.victims.single, seating.lesson.single, seating.check.single]
    pooled = secret.pooled(parts, [MIN_VICTIMS * size, MIN_VICTIMS, 2])
    if len(pooled.names) < 2:
        raise TooFewRecordsError(
            f"--secret {quote(secret.name)} needs two values that each have {MIN_VICTIMS * size:,} "
            f"records or people among the {len(parts[0]):,} of the victims, and some in the shadow "
            f"data. Give more data{', or lower --batch-size' * (size > 1)}."
        )
    return pooled


def _client_size(seating: GameSamplers, scarcest: int) -> int:
    per_round = seating.victims.sharing.per_client
    return per_round * min(
        max(scarcest // (per_round * _CLIENTS_WANTED), 1), seating.victims.rounds
    )


def _band_count(seating: GameSamplers, victims: int) -> int:
    return min(max(min(victims, seating.check.trials) // _PER_BAND // 2 * 2, 2), _MOST_BANDS)


def _shares(codes: Ints, values: int = 0) -> Floats:
    counts = np.maximum(np.bincount(codes[codes >= 0], minlength=values), 1)
    return np.asarray(counts / counts.sum())


def _halved(game: InferenceGame) -> InferenceGame:
    """For AUC, bands count as a lower and an upper half."""
    last = np.abs(game.prior.cumsum()[:-1] - 0.5).argmin()
    halves = (np.arange(len(game.prior)) > last).astype(np.int64)
    return replace(
        game,
        halves=halves,
        names=[Message("infer.value.lower_half"), Message("infer.value.upper_half")],
    )


# The games in which the attacker holds the record, and a coin decides what is true of it.
#
# The coin leaves nothing to be guessed from the record itself.

_EVEN = np.array([0.5, 0.5])


def membership_game(seating: GameSamplers, pool: ShadowSplit) -> InferenceGame:
    codes, room = pool.records.units.codes, seating.victims.sharing.per_client
    most = min(int(pool.records.units.sizes.max()), room)

    def play(seats: BatchSampler) -> Trials:
        people, strangers = (_by_unit(rows, codes, most) for rows in (seats.own, seats.others))
        owner, truth = _tossed(seats, len(people))
        # Someone else takes an absent person's place, or a run of like records would tell.
        stranger = seats.rng.choice(strangers, len(owner))
        rows = seats.among_others(np.where(truth[:, None] == 1, people[owner], stranger))
        return Trials(rows=rows, truth=truth, owner=owner, known=people[owner, None])

    person = pool.records.person is not None
    make_up = Message("infer.batch.record", records=room)
    if person:
        make_up = Message("infer.batch.person", most=most, records=room)
    return InferenceGame(
        *seating.played(play),
        prior=_EVEN,
        names=[Message("infer.value.absent"), Message("infer.value.present")],
        touched=most,
        asks=Message("infer.question.person" if person else "infer.question.record"),
        make_up=make_up,
    )


def informed_attribute_game(
    seating: GameSamplers, pool: ShadowSplit
) -> tuple[InferenceGame, Records]:
    """`attribute` for an attacker who knows the other columns and weighs two values.

    The records with those values written in are numbered on from the pool's.
    """
    assert pool.secret is not None
    codes, made = pool.secret.codes, list[Ints]()
    donors = pool.lesson[codes[pool.lesson] >= 0]
    by_value = donors[np.argsort(codes[donors], kind="stable")]

    def play(seats: BatchSampler) -> Trials:
        owner, truth = _tossed(seats, len(seats.single))
        first = seats.rng.choice(donors, len(owner))
        # Any donor but those in the first one's run of `by_value`.
        start, end = (np.searchsorted(codes[by_value], codes[first], s) for s in ("left", "right"))
        second = by_value[(end + seats.rng.integers(len(donors) - (end - start))) % len(donors)]
        pairs = np.where(codes[first] < codes[second], [first, second], [second, first]).T
        known = len(codes) + sum(map(len, made)) + np.arange(pairs.size).reshape(pairs.shape)
        made.append(np.column_stack([seats.single[owner].repeat(2), pairs.ravel()]))
        rows = seats.among_others(known[np.arange(len(owner)), truth, None])
        return Trials(rows=rows, truth=truth, owner=owner, known=known[:, :, None])

    game = InferenceGame(
        *seating.played(play),
        prior=_EVEN,
        names=[Message("infer.value.first"), Message("infer.value.second")],
        touched=1,
        asks=Message("infer.question.informed", secret=quote(pool.secret.name)),
        make_up=Message("infer.batch.informed"),
    )
    records, given = (pool.records.take(rows) for rows in np.concatenate(made).T)
    x = records.x
    if isinstance(x, pd.DataFrame):
        for name in x.columns[pool.inputs]:
            x[name] = given.x[name]
    else:
        x[:, pool.inputs] = given.x[:, pool.inputs]
    return game, replace(records, x=x)


def _tossed(seats: BatchSampler, count: int) -> tuple[Ints, Ints]:
    """Who plays, and the coin. A shadow record gets both sides, or it would be learned by heart."""
    if seats.shadow:
        return seats.rng.integers(count, size=seats.trials), np.arange(seats.trials) % 2
    coins = seats.rng.permutation(count) % 2
    owner = schedule_victims(coins, seats.trials, seats.rng, shadow=False)
    return owner, coins[owner]


def _by_unit(rows: Ints, codes: Ints, most: int) -> Ints:
    """Each record or person's first `most` rows, filled up with -1."""
    units = Units.of(codes[rows], len(rows))
    place = pd.Series(units.codes).groupby(units.codes).cumcount().to_numpy()
    table = np.full((len(units), most), -1)
    table[units.codes[place < most], place[place < most]] = rows[place < most]
    return table
