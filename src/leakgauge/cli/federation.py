"""The flags that `federate` and `deploy` share."""

from collections.abc import Sequence
from typing import Annotated

from leakgauge.cli.options import option
from leakgauge.errors import InputError, quote

Model = Annotated[str, option("Model", "logistic, mlp, cnn, lenet, or file.py:name.", "MODEL")]
Algorithm = Annotated[str, option("Rounds", "fedavg, or fedsgd for one step a round.", "NAME")]
Rounds = Annotated[int, option("Rounds", "How many.", "N")]
Participation = Annotated[
    float, option("Rounds", "The share of clients drawn for a round.", "SHARE")
]
Keep = Annotated[float, option("Rounds", "The share of the values that an update holds.", "SHARE")]
Protect = Annotated[
    str, option("Protection", "masked, encrypted, dghv (for research) or none.", "SCHEME")
]
MinSurvivors = Annotated[
    int | None, option("Protection", "The fewest clients in a sum: 3 under masks.", "N")
]
MaxValue = Annotated[
    float | None, option("Protection", "Clip sent values to this size (64).", "NUMBER")
]
Defence = Annotated[
    str | None,
    option("Protection", "clip, prune, sign, quantise, adversarial, vib or dp.", "NAME"),
]
Epsilon = Annotated[float | None, option("Privacy", "Each client's budget for the run.", "ε")]
Unit = Annotated[str, option("Privacy", "What ε protects: record or client.", "NAME")]
Clip = Annotated[
    float | None, option("Privacy", "The norm that a gradient or update is clipped to.", "NORM")
]
ShareNoise = Annotated[
    bool, option("Privacy", "Under masks, each adds a share of the noise.", None, "--share-noise")
]
Colluders = Annotated[
    int | None, option("Privacy", "Clients that may give their share away (1).", "N")
]
WeightCap = Annotated[
    int | None, option("Privacy", "With --unit client, weigh by records up to this many.", "N")
]
Budget = Annotated[
    list[str] | None, option("Privacy", "A client's own smaller budget. Repeatable.", "NAME=ε")
]


def parse_budgets(items: Sequence[str] | None) -> dict[str, float]:
    budgets = {}
    for item in items or ():
        name, _, value = item.rpartition("=")
        if name.strip() in budgets:
            raise InputError(f"--budget {quote(name.strip())} is given twice. Keep one.")
        try:
            budgets[name.strip()] = float(value)
        except ValueError:
            raise InputError(f"--budget {quote(item)} must read NAME=ε, as in north=1.5.") from None
    return budgets
