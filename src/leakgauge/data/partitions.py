"""Dealing records out to simulated clients."""

import numpy as np

from leakgauge.core.arrays import Ints, Mask
from leakgauge.core.errors import InputError
from leakgauge.core.records import Records
from leakgauge.core.seeds import stream
from leakgauge.data.labels import label_key
from leakgauge.data.splits import deal_units, lots

FEWEST = 2
"""The records, or people, that every client has to train on."""
# By lot, this share of each class is spread evenly, so that a client is rarely left empty.
_EVEN = 0.05


def partition(
    records: Records, training: Mask, clients: int, alpha: float | None, rng: np.random.Generator
) -> Ints:
    """Each record's client. A person's records stay together.

    With `alpha`, each class is shared out in Dirichlet proportions, so that clients differ in size
    and in their mix of labels. The holdout follows the same proportions.
    """
    units = records.units
    strata, trains = records.strata[units.first], training[units.first]
    _check_size(trains, clients)
    if alpha is None:
        return deal_units(np.where(training, -1, 1) * (records.strata + 1), units, clients, rng)
    owner = np.empty(len(units), dtype=np.int64)
    for stratum in np.unique(strata):
        ends = rng.dirichlet(np.full(clients, alpha)).cumsum()[:-1]
        for side in (trains, ~trains):
            own = rng.permutation(np.flatnonzero(side & (strata == stratum)))
            owner[own] = np.searchsorted(ends, (np.arange(len(own)) + 0.5) / max(len(own), 1))
    # A small alpha leaves some clients with nothing, so the largest gives them a few.
    while (sizes := np.bincount(owner[trains], minlength=clients)).min() < FEWEST:
        owner[rng.choice(np.flatnonzero(trains & (owner == sizes.argmax())))] = sizes.argmin()
    return owner[units.codes]


def partition_by_lot(
    records: Records,
    training: Mask,
    clients: int,
    alpha: float | None,
    seed: int,
    *,
    drawn: bool = True,
) -> Ints:
    """As `partition`, but no unit's client depends on another unit, which a guarantee needs.

    So sizes vary by chance, and a client that gets too few cannot be given another's.
    `drawn` says that `training` came from `lots` too, so that the n-th of several identical units
    has the n-th lot of both kinds. Otherwise the two sets count their copies apart.
    """
    _check_size(training[records.units.first], clients)
    lot = lots(records, seed, "clients", groups=None if drawn else training.astype(np.int64))
    if alpha is None:
        return np.minimum(lot * clients, clients - 1).astype(np.int64)
    # A regression's strata are quantiles of everyone's labels, so there only the sizes differ.
    keys = [""] if records.classes is None else [*map(label_key, records.classes.tolist())]
    strata = np.zeros(len(records), int) if records.classes is None else records.y
    strata, owner = strata[records.units.first][records.units.codes], np.empty(len(lot), np.int64)
    for stratum, key in enumerate(keys):
        shares = stream(seed, f"shares of {key}").dirichlet(np.full(clients, alpha))
        ends = ((1 - _EVEN) * shares + _EVEN / clients).cumsum()[:-1]
        owner[strata == stratum] = np.searchsorted(ends, lot[strata == stratum])
    return owner


def _check_size(trains: Mask, clients: int) -> None:
    if trains.sum() < FEWEST * clients:
        raise InputError(
            f"{trains.sum():,} training records or people are too few for --clients {clients:,}, "
            f"which need {FEWEST} each. Use fewer clients."
        )
