"""From the user's options to a checked run config."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self, get_args

from leakgauge.dp.guarantee import check_delta, check_epsilon
from leakgauge.dp.preprocessing import PublicDomains
from leakgauge.errors import InputError, listing, quote, require, suggestion
from leakgauge.federated.horizontal import robust
from leakgauge.federated.horizontal.config import ConfigValue, RunConfig, RunPrivacy
from leakgauge.federated.secagg.encoding import SCHEMES, Protection
from leakgauge.federated.secagg.graph import colluders_of
from leakgauge.federated.secagg.protocol import MAX_COHORT, MIN_SURVIVORS
from leakgauge.models.loader import load_network
from leakgauge.models.presets import GRADIENT_MODELS
from leakgauge.models.target import LoadOptions
from leakgauge.models.torch.adapter import is_trainable_network
from leakgauge.runtime import validation
from leakgauge.stats.epsilon import DELTA

if TYPE_CHECKING:
    from torch import nn

MAX_ROUNDS = 10_000
# The stored figures of a user's network, such as a running variance, can be far above any weight.
_MAX_VALUE, _MAX_OWN_VALUE = 64.0, 4096.0


@dataclass(frozen=True, kw_only=True)
class FederationRequest:
    """See `leakgauge.federate` for each field."""

    model: Any
    param: Mapping[str, object] | None
    algorithm: str
    rounds: int
    participation: float
    keep: float
    defence: str | None
    protect: str | None
    min_survivors: int | None
    max_value: float | None
    epsilon: float | None
    delta: float
    unit: str
    clip: float | None
    share_noise: bool
    colluders: int | None
    weight_cap: int | None
    budget: Mapping[str, float] | None
    public: Any
    seed: int

    def network(self) -> tuple[str, "nn.Module | None", list[str]]:
        """Its name, the user's own code, and that one's BatchNorm layers that DP has replaced."""
        require("federated", "torch", "safetensors")
        if not is_trainable_network(self.model):
            raise InputError(
                f"Clients average weights, so --model must learn by gradients, which "
                f"{quote(self.model)} does not. Use one of {listing(GRADIENT_MODELS)}, or "
                "file.py:name."
            )
        return load_user_network(self.model, self.seed, private=self.epsilon is not None)

    def terms(
        self, clients: Sequence[str], name: str, label: str, *, regression: bool
    ) -> RunConfig:
        from leakgauge.commands.federate.hyperparameters import network_config_for

        validation.running(self.seed)
        validation.whole("The number of clients", len(clients), 2, MAX_COHORT)
        asked = "masked" if self.protect is None else self.protect
        protect: Any = validation.one_of("--protect", asked, get_args(Protection))
        own, declared = name not in GRADIENT_MODELS, PublicDomains.load(self.public)
        usual = 1 if protect == "none" else MIN_SURVIVORS
        fewest = usual if self.min_survivors is None else self.min_survivors
        limit = (
            (_MAX_OWN_VALUE if own else _MAX_VALUE) if self.max_value is None else self.max_value
        )
        param: Any = dict(self.param or {})
        for key, value in param.items():
            if not isinstance(value, bool | int | float | str) or value != value:
                raise InputError(
                    f"--param {key} cannot be {quote(value)}. Give a number or a word."
                )
        terms = RunConfig(
            clients=tuple(sorted(clients)),
            model=name,
            own=own,
            param=param,
            label=label,
            regression=regression,
            public={column: tuple(values) for column, values in declared.lists.items()},
            fedsgd=validation.one_of("--algorithm", self.algorithm, ("fedavg", "fedsgd"))
            == "fedsgd",
            rounds=validation.whole("--rounds", self.rounds, 1, MAX_ROUNDS),
            protect=protect,
            sample=validation.positive("--participation", self.participation, 1),
            min_survivors=validation.whole("--min-survivors", fewest, min(usual, 2)),
            keep=validation.positive("--keep", self.keep, 1),
            max_value=validation.positive("--max-value", limit, 1e12),
            defence=self._defence(),
            privacy=self._privacy(clients),
            seed=int(self.seed),
        )
        _check_config(terms)
        network_config_for(terms, 1)
        return terms

    def _defence(self) -> str | None:
        if self.defence is None:
            return None
        if self.epsilon is not None:
            raise InputError("--epsilon is a defence of its own. Leave out --defence.")
        from leakgauge.federated.horizontal.defences import parse_defence

        return parse_defence(self.defence).name

    def _privacy(self, clients: Sequence[str]) -> RunPrivacy | None:
        unit: Any = validation.one_of("--unit", self.unit, ("record", "client"))
        if self.epsilon is None:
            given = (self.clip, self.colluders, self.weight_cap, self.budget or None)
            if self.share_noise or (unit, self.delta) != ("record", DELTA) or given != (None,) * 4:
                raise InputError(
                    "--unit, --delta, --clip, --share-noise, --colluders, --weight-cap and "
                    "--budget need --epsilon."
                )
            return None
        if self.colluders is not None and not self.share_noise:
            raise InputError("--colluders sizes shared noise. Add --share-noise.")
        if self.weight_cap is not None and unit != "client":
            raise InputError("--weight-cap bounds a whole client. Add --unit client.")
        epsilon, budgets = check_epsilon(self.epsilon), {}
        for name, budget in (self.budget or {}).items():
            if name not in clients:
                raise InputError(
                    f"--budget: no client is {quote(name)}. {suggestion(name, clients)}"
                )
            budgets[name] = validation.positive(f"--budget of {quote(name)}", budget, epsilon)
        cap = 1 if self.weight_cap is None else self.weight_cap
        return RunPrivacy(
            epsilon=epsilon,
            delta=check_delta(self.delta),
            unit=unit,
            clip=None if self.clip is None else validation.positive("--clip", self.clip, 1e6),
            share_noise=bool(self.share_noise),
            colluders=validation.whole(
                "--colluders", 1 if self.colluders is None else self.colluders, 0
            ),
            weight_cap=validation.whole("--weight-cap", cap, 1),
            budgets=budgets,
        )


def load_user_network(
    model: Any, seed: int, *, private: bool
) -> tuple[str, "nn.Module | None", list[str]]:
    """Load the network to train. See `LoadedNetwork.prepare_training` for the result."""
    network = load_network(model, LoadOptions(seed=seed))
    assert network is not None
    return network.prepare_training(private=private)


def _check_config(terms: RunConfig) -> None:
    if terms.protect in SCHEMES and terms.keep < 1:
        raise InputError(
            f"Under {terms.protect}, clients upload their whole model. Leave out --keep, or use "
            "--protect masked."
        )
    if terms.min_survivors > terms.cohort:
        pair = terms.protect != "none" and terms.cohort == 2
        more = "Add clients" if terms.cohort == len(terms.clients) else "Raise --participation"
        raise InputError(
            f"A round takes {terms.cohort} clients, and needs {terms.min_survivors} to survive. "
            f"{more}, or lower --min-survivors."
            + (" In a sum of two, each client can work out the other's update." if pair else "")
        )
    if (colluders := terms.colluders) is None or terms.privacy is None:
        return
    if terms.protect != "masked":
        raise InputError(
            f"Under {terms.protect}, each client must add the whole noise. --share-noise needs "
            "--protect masked."
        )
    if terms.privacy.unit == "record" and not terms.fedsgd:
        raise InputError(
            "In DP-SGD of several steps, each client must add the whole noise. --share-noise needs "
            "--algorithm fedsgd or --unit client."
        )
    if colluders > (most := colluders_of(terms.cohort, 1.0)):
        raise InputError(
            f"Masks among {terms.cohort} clients withstand at most {most} colluders. Lower "
            "--colluders."
        )


ATTACKS = {
    "flip": "train on flipped labels",
    "backdoor": "plant a backdoor",
    "reverse": "send −5 times their update",
    "noise": "send noise",
    "replace": "send a boosted backdoor that is kept stealthy",
    "evade": "push the model as far as the honest spread allows",
}
TARGETED = ("backdoor", "replace")
_ASSUMING, _TOLERATE = ("trimmed", "krum"), 0.25


@dataclass(frozen=True, kw_only=True)
class ByzantineConfig:
    """See `leakgauge.federate` for each field. `attack` is None if no client is bad.

    `target` is `backdoor_class`, under the name that a report's settings give it.
    """

    attackers: int
    attack: str | None
    target: object
    aggregate: robust.Rule
    tolerate: float | None

    @classmethod
    def of(
        cls,
        attackers: int | None,
        attack: str | None,
        *,
        target: object,
        aggregate: str,
        tolerate: float | None,
    ) -> Self | None:
        """None if the user asked nothing about poisoning."""
        rule: Any = validation.one_of("--aggregate", aggregate, get_args(robust.Rule))
        count = validation.whole("--attackers", 0 if attackers is None else attackers, 0)
        if attack is not None:
            validation.one_of("--attack", attack, ATTACKS)
            if attackers is None:
                raise InputError("--attack needs the number of bad clients. Add --attackers N.")
        elif count:
            raise InputError(f"Say what the bad clients do, with --attack: {listing(ATTACKS)}.")
        if target is not None and attack not in TARGETED:
            raise InputError("--backdoor-class goes with --attack backdoor or replace.")
        if rule in _ASSUMING:
            tolerate = validation.positive(
                "--tolerate", _TOLERATE if tolerate is None else tolerate, 0.5
            )
        elif tolerate is not None:
            raise InputError("Only --aggregate trimmed and krum take --tolerate. Leave it out.")
        if attackers is None and rule == "mean":
            return None
        attack = attack if count else None
        return cls(attackers=count, attack=attack, target=target, aggregate=rule, tolerate=tolerate)

    @property
    def robust(self) -> bool:
        return self.aggregate != "mean"

    @property
    def settings(self) -> dict[str, ConfigValue]:
        given = vars(self) | {"target": None if self.target is None else str(self.target)}
        return {name: value for name, value in given.items() if value is not None}

    def fitted(self, request: FederationRequest) -> FederationRequest:
        """With the protection that the rule allows, unless that undoes what the user asked for."""
        if self.attack and request.epsilon is not None:
            raise InputError(
                "Bad clients add no noise, and are picked by their exact sizes, so no ε would hold "
                "for the run. Leave out --epsilon or --attack."
            )
        if not self.robust:
            return request
        rule = f"--aggregate {self.aggregate}"
        if request.protect is not None:
            validation.one_of("--protect", request.protect, get_args(Protection))
        if request.protect not in (None, "none") or request.share_noise:
            hiding = "--share-noise" if request.share_noise else f"--protect {request.protect}"
            raise InputError(
                f"{rule} compares single updates, and under {hiding} the server sees only their "
                "sum. Leave that out to let it see each update, or use --aggregate mean."
            )
        if self.aggregate == "validate" and request.epsilon is not None:
            raise InputError(
                f"{rule} lets held-out records steer the model without noise, so ε would not hold "
                "for them. Use another rule, or leave out --epsilon."
            )
        fewest = robust.FEWEST if request.min_survivors is None else request.min_survivors
        validation.whole(f"With {rule}, --min-survivors", fewest, robust.FEWEST)
        return replace(request, protect="none", min_survivors=fewest)
