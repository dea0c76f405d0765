"""A row for each traveller, from the ModeCanada file or generated, and who knows what of them."""

import numpy as np
import pandas as pd

AIRLINE = ["air_cost", "air_ivt", "air_ovt", "air_freq"]
RAILWAY = ["train_cost", "train_ivt", "train_ovt", "train_freq", "dist", "urban"]
APP = ["income", "car_cost", "car_ivt"]
FEATURES = [*AIRLINE, *RAILWAY, *APP]
FEWEST = 800


def modecanada(path):
    """The file has a row for each traveller, or for each traveller and mode on offer."""
    table = pd.read_csv(path)
    if {"case", "alt", "choice", "dist", "income", "urban"} <= set(table.columns):
        table = _widened(table)
    if missing := [name for name in ("case", "choice", *FEATURES) if name not in table]:
        raise ValueError(f"it is not ModeCanada, since it lacks {', '.join(missing)}")
    return _outcomes(table)


def _widened(long):
    offers = long.pivot(index="case", columns="alt", values=["cost", "ivt", "ovt", "freq"])
    offers.columns = [f"{mode}_{figure}" for figure, mode in offers.columns]
    chosen = long[long.choice == 1].set_index("case")
    own = chosen[["dist", "income", "urban"]].assign(choice=chosen.alt)
    return own.join(offers).reset_index()


def generated(count, seed):
    """Made-up travellers with ModeCanada's columns. Each takes the mode that suits them best."""
    rng = np.random.default_rng(seed)
    dist, income = rng.uniform(120, 900, count), rng.choice(np.arange(15, 80, 10), count)
    table = pd.DataFrame({"case": range(count), "dist": dist, "income": income})
    table["urban"] = rng.integers(3, size=count)
    # The fare's base and its rate by the kilometre, the speed, the wait, and departures a day.
    modes = {
        "air": (110, 0.11, 8.0, 100, 20),
        "train": (20, 0.1, 1.6, 80, 5),
        "car": (0, 0.19, 1.4, 0, 0),
    }
    liking = {}
    for mode, (base, rate, speed, wait, departures) in modes.items():
        usual = {"cost": base + rate * dist, "ivt": dist / speed, "ovt": wait, "freq": departures}
        offer = {
            name: (mean * rng.lognormal(0, 0.3, count)).round() for name, mean in usual.items()
        }
        table = table.assign(**{f"{mode}_{name}": value for name, value in offer.items()})
        time = offer["ivt"] + offer["ovt"]
        liking[mode] = rng.gumbel(size=count) - offer["cost"] / income - time / 90
        liking[mode] += 0.04 * offer["freq"] + 0.3 * table.urban * (mode != "car")
    return _outcomes(table.assign(choice=pd.DataFrame(liking).idxmax(axis=1)))


def _outcomes(table):
    """`flew`, `took_train` and `paid` each show the choice, so none is ever a feature."""
    # Where no flight was on offer, the blank fare alone would give the label away.
    table = table[table.air_cost.notna()].reset_index(drop=True)
    if len(table) < FEWEST:
        raise ValueError(f"only {len(table):,} travellers could fly, and {FEWEST} are needed")
    return table[FEATURES].assign(
        traveller=table.case,
        flew=table.choice == "air",
        took_train=table.choice == "train",
        paid=[table.at[row, f"{mode}_cost"] for row, mode in table.choice.items()],
    )


def divided(table, seed):
    """Four groups that share nobody."""
    table = table.sample(frac=1, random_state=seed).reset_index(drop=True)
    ends = (np.array([0, 0.25, 0.4, 0.5, 1]) * len(table)).astype(int)
    names = ("held out", "app only", "small airline", "large airline")
    return {name: table[a:b] for name, a, b in zip(names, ends[:-1], ends[1:], strict=True)}
