"""The inference games on clients' updates: attribute, property, distribution and membership.

A game is a set of trials, each with a victim client's batch and a secret for the attacker to guess.
Shadow trials, whose secrets the attacker sees, train the attack. A numeric secret is cut into
ranges, called bands.
"""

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
    samplers: GameSamplers, secret: SecretColumn, question: InferenceQuestion
) -> InferenceGame:
    """Build the attribute inference game: guess the secret value of one record in the batch."""
    secret, numbers = _merge_rare_values(samplers, secret, 1), secret.numbers
    codes = secret.codes
    if question.threshold is not None:
        numbers = None
    if numbers is not None:
        known = numbers[samplers.lesson.single]
        count = _band_count(samplers, int((codes[samplers.victims.single] >= 0).sum()))
        cuts = band_edges(known[~np.isnan(known)], count)
        codes = np.where(codes < 0, -1, np.searchsorted(cuts, numbers))

    def draw_trials(sampler: BatchSampler) -> Trials:
        rows = sampler.single[codes[sampler.single] >= 0]
        rows = rows[
            schedule_victims(codes[rows], sampler.trials, sampler.rng, shadow=sampler.shadow)
        ]
        amounts = None if numbers is None else numbers[rows]
        return Trials(
            rows=sampler.among_others(rows[:, None]), truth=codes[rows], owner=rows, amounts=amounts
        )

    others = samplers.victims.sharing.per_client - 1
    game = InferenceGame(
        *samplers.played(draw_trials),
        prior=_shares(codes[samplers.lesson.single]),
        names=list(secret.names),
        touched=1,
        asks=Message("infer.question.attribute", secret=quote(secret.name)),
        make_up=Message("infer.batch.among_others", others=others)
        if others
        else Message("infer.batch.alone"),
    )
    return game if numbers is None else _with_halves(game)


def property_game(samplers: GameSamplers, secret: SecretColumn) -> InferenceGame:
    """Build the property inference game: guess the value that all of a client's records share."""
    per_round = samplers.victims.sharing.per_client
    secret = _merge_rare_values(samplers, secret, per_round)
    codes = secret.codes
    size = _client_size(samplers, int(np.bincount(codes[samplers.victims.single] + 1)[1:].min()))

    def draw_trials(sampler: BatchSampler) -> Trials:
        clients = []
        for value in range(len(secret.names)):
            rows = sampler.single[codes[sampler.single] == value]
            count = sampler.trials // len(secret.names) + 4 if sampler.shadow else len(rows) // size
            clients.append(draw_batches(rows, count, size, sampler.rng))
        held = np.concatenate(clients)
        owner = schedule_victims(
            codes[held[:, 0]], sampler.trials, sampler.rng, shadow=sampler.shadow
        )
        return Trials(rows=sampler.in_turn(held[owner]), truth=codes[held[owner, 0]], owner=owner)

    return InferenceGame(
        *samplers.played(draw_trials),
        prior=_shares(codes[samplers.lesson.single]),
        names=list(secret.names),
        touched=per_round,
        asks=Message("infer.question.property", secret=quote(secret.name)),
        make_up=Message("infer.batch.uniform", count=size),
    )


def distribution_game(
    samplers: GameSamplers, secret: SecretColumn, question: InferenceQuestion
) -> InferenceGame:
    """Build the distribution inference game: guess a client's share or mean of the secret.

    With a threshold it is property inference: guess which side of it the client is on.
    """
    threshold, names = question.threshold, secret.names
    upper = secret.codes[samplers.victims.single]
    size = _client_size(samplers, int(min((upper == 0).sum(), (upper == 1).sum())))
    size = max(size, _SMALLEST_CLIENT) if threshold is None else size
    _merge_rare_values(samplers, secret, size)
    clients = {
        id(s): _draw_mixed_clients(s, secret.codes, size)
        for s in (samplers.lesson, samplers.victims)
    }
    usual = secret.amounts[clients[id(samplers.lesson)]].mean(axis=1)
    count = _band_count(samplers, len(clients[id(samplers.victims)]))
    cuts = band_edges(usual, count) if threshold is None else np.array([threshold])

    def draw_trials(sampler: BatchSampler) -> Trials:
        held = (
            _draw_mixed_clients(sampler, secret.codes, size)
            if sampler.shadow
            else clients[id(sampler)]
        )
        amounts = secret.amounts[held].mean(axis=1)
        truth = np.searchsorted(cuts, amounts)
        owner: Ints = np.arange(len(held))
        if not sampler.shadow:
            owner = schedule_victims(truth, sampler.trials, sampler.rng, shadow=False)
        if not len(cuts) or np.bincount(truth, minlength=len(cuts) + 1).min() < 2 * sampler.shadow:
            raise TooFewRecordsError(
                f"Too few made-up clients differ in {quote(secret.name)} as asked. Move "
                "--threshold towards the middle, or raise --trials."
            )
        trials = Trials(rows=sampler.in_turn(held[owner]), truth=truth[owner], owner=owner)
        if threshold is not None:
            return trials
        return replace(trials, amounts=amounts[owner], held=held[owner])

    column, value = quote(secret.name), quote_name(names[1])
    statistic = Message("infer.statistic.mean", secret=column)
    if secret.numbers is None:
        statistic = Message("infer.statistic.share", secret=column, value=value)
    asks = Message("infer.question.distribution", statistic=statistic)
    if threshold is not None:
        asks = Message("infer.question.threshold", statistic=statistic, threshold=threshold)
    game = InferenceGame(
        *samplers.played(draw_trials),
        prior=_shares(np.searchsorted(cuts, usual), len(cuts) + 1),
        names=[Message("infer.value.within_threshold"), Message("infer.value.past_threshold")],
        touched=samplers.victims.sharing.per_client,
        asks=asks,
        make_up=Message("infer.batch.mixed", count=size, value=value),
    )
    return _with_halves(game) if threshold is None else game


def _draw_mixed_clients(sampler: BatchSampler, codes: Ints, size: int) -> Ints:
    """Draw the rows of clients of `size` records, each with a random share of codes 0 and 1.

    Victims share no record, so there are only as many as the rows of both codes can fill.
    """
    lower, upper = (sampler.single[codes[sampler.single] == code] for code in (0, 1))
    chosen = np.arange(size) < sampler.rng.integers(size + 1, size=(sampler.trials, 1))
    if sampler.shadow:
        return np.where(
            chosen, *(draw_batches(r, sampler.trials, size, sampler.rng) for r in (upper, lower))
        )
    fits = (chosen.sum(1).cumsum() <= len(upper)) & ((~chosen).sum(1).cumsum() <= len(lower))
    chosen = chosen[fits]
    held = np.empty(chosen.shape, dtype=np.int64)
    held[chosen], held[~chosen] = upper[: chosen.sum()], lower[: (~chosen).sum()]
    return held


def _merge_rare_values(samplers: GameSamplers, secret: SecretColumn, size: int) -> SecretColumn:
    """Merge the secret's values that are too rare to fill enough victims of `size` records.

    They are left out if they are too rare even together.
    """
    parts = [samplers.victims.single, samplers.lesson.single, samplers.check.single]
    pooled = secret.pooled(parts, [MIN_VICTIMS * size, MIN_VICTIMS, 2])
    if len(pooled.names) < 2:
        raise TooFewRecordsError(
            f"--secret {quote(secret.name)} needs two values that each have {MIN_VICTIMS * size:,} "
            f"records or people among the {len(parts[0]):,} of the victims, and some in the shadow "
            f"data. Give more data{', or lower --batch-size' * (size > 1)}."
        )
    return pooled


def _client_size(samplers: GameSamplers, scarcest: int) -> int:
    """Return how many records a client holds, given the `scarcest` value's number of records."""
    per_round = samplers.victims.sharing.per_client
    return per_round * min(
        max(scarcest // (per_round * _CLIENTS_WANTED), 1), samplers.victims.rounds
    )


def _band_count(samplers: GameSamplers, victims: int) -> int:
    """Return how many bands to cut a numeric secret into: an even number that the trials fill."""
    return min(max(min(victims, samplers.check.trials) // _PER_BAND // 2 * 2, 2), _MOST_BANDS)


def _shares(codes: Ints, values: int = 0) -> Floats:
    """Return each value's frequency, counting an absent one once and ignoring codes of -1."""
    counts = np.maximum(np.bincount(codes[codes >= 0], minlength=values), 1)
    return np.asarray(counts / counts.sum())


def _with_halves(game: InferenceGame) -> InferenceGame:
    """Group the game's bands into a lower and an upper half, so that AUC has two classes."""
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


def membership_game(samplers: GameSamplers, pool: ShadowSplit) -> InferenceGame:
    """Build the membership inference game: guess if a known record or person is in the batch."""
    codes, room = pool.records.units.codes, samplers.victims.sharing.per_client
    most = min(int(pool.records.units.sizes.max()), room)

    def draw_trials(sampler: BatchSampler) -> Trials:
        people, strangers = (
            _rows_by_unit(rows, codes, most) for rows in (sampler.own, sampler.others)
        )
        owner, truth = _draw_targets_and_bits(sampler, len(people))
        # Someone else takes an absent person's place, or a run of like records would tell.
        stranger = sampler.rng.choice(strangers, len(owner))
        rows = sampler.among_others(np.where(truth[:, None] == 1, people[owner], stranger))
        return Trials(rows=rows, truth=truth, owner=owner, known=people[owner, None])

    person = pool.records.person is not None
    make_up = Message("infer.batch.record", records=room)
    if person:
        make_up = Message("infer.batch.person", most=most, records=room)
    return InferenceGame(
        *samplers.played(draw_trials),
        prior=_EVEN,
        names=[Message("infer.value.absent"), Message("infer.value.present")],
        touched=most,
        asks=Message("infer.question.person" if person else "infer.question.record"),
        make_up=make_up,
    )


def informed_attribute_game(
    samplers: GameSamplers, pool: ShadowSplit
) -> tuple[InferenceGame, Records]:
    """Build the attribute inference game for an attacker who knows the record's other columns.

    It chooses between two values. Also return the records with those values written in, whose row
    numbers follow the pool's.
    """
    assert pool.secret is not None
    codes, made = pool.secret.codes, list[Ints]()
    donors = pool.lesson[codes[pool.lesson] >= 0]
    by_value = donors[np.argsort(codes[donors], kind="stable")]

    def draw_trials(sampler: BatchSampler) -> Trials:
        owner, truth = _draw_targets_and_bits(sampler, len(sampler.single))
        first = sampler.rng.choice(donors, len(owner))
        # Any donor but those in the first one's run of `by_value`.
        start, end = (np.searchsorted(codes[by_value], codes[first], s) for s in ("left", "right"))
        second = by_value[(end + sampler.rng.integers(len(donors) - (end - start))) % len(donors)]
        pairs = np.where(codes[first] < codes[second], [first, second], [second, first]).T
        known = len(codes) + sum(map(len, made)) + np.arange(pairs.size).reshape(pairs.shape)
        made.append(np.column_stack([sampler.single[owner].repeat(2), pairs.ravel()]))
        rows = sampler.among_others(known[np.arange(len(owner)), truth, None])
        return Trials(rows=rows, truth=truth, owner=owner, known=known[:, :, None])

    game = InferenceGame(
        *samplers.played(draw_trials),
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


def _draw_targets_and_bits(sampler: BatchSampler, count: int) -> tuple[Ints, Ints]:
    """Draw each trial's target, out of `count`, and the bit that the attacker must guess.

    A shadow record gets both bits, or it would be learned by heart.
    """
    if sampler.shadow:
        return sampler.rng.integers(count, size=sampler.trials), np.arange(sampler.trials) % 2
    coins = sampler.rng.permutation(count) % 2
    owner = schedule_victims(coins, sampler.trials, sampler.rng, shadow=False)
    return owner, coins[owner]


def _rows_by_unit(rows: Ints, codes: Ints, most: int) -> Ints:
    """Tabulate the first `most` rows of each record or person, padded with -1."""
    units = Units.of(codes[rows], len(rows))
    place = pd.Series(units.codes).groupby(units.codes).cumcount().to_numpy()
    table = np.full((len(units), most), -1)
    table[units.codes[place < most], place[place < most]] = rows[place < most]
    return table
