"""From what the user asked for to the terms of a run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, get_args

from leakgauge.core import checks
from leakgauge.core.epsilon import DELTA
from leakgauge.core.errors import InputError, listing, quote, require, suggestion
from leakgauge.federated.sums.encoding import SCHEMES, Protect
from leakgauge.federated.sums.graph import colluders_of
from leakgauge.federated.sums.plan import MAX_COHORT, MIN_SURVIVORS
from leakgauge.federated.terms import Privacy, Terms
from leakgauge.models.resolve import NETWORKS, is_own_network
from leakgauge.privacy.declared import Declared
from leakgauge.privacy.guarantee import checked_delta, checked_epsilon

if TYPE_CHECKING:
    from torch import nn

MODELS = ("logistic", *NETWORKS)
MAX_ROUNDS = 10_000
# The stored figures of a user's network, such as a running variance, can be far above any weight.
_MAX_VALUE, _MAX_OWN_VALUE = 64.0, 4096.0


@dataclass(frozen=True, kw_only=True)
class Request:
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
        if isinstance(self.model, str) and self.model in MODELS:
            return self.model, None, []
        if not is_own_network(self.model):
            raise InputError(
                f"Clients average weights, so --model must learn by gradients, which "
                f"{quote(self.model)} does not. Use one of {listing(MODELS)}, or file.py:name."
            )
        return own_code(self.model, self.seed, private=self.epsilon is not None)

    def terms(self, clients: Sequence[str], name: str, label: str, *, regression: bool) -> Terms:
        from leakgauge.workflows.federate.designs import design_of

        checks.running(self.seed)
        checks.whole("The number of clients", len(clients), 2, MAX_COHORT)
        asked = "masked" if self.protect is None else self.protect
        protect: Any = checks.one_of("--protect", asked, get_args(Protect))
        own, declared = name not in MODELS, Declared.load(self.public)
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
        terms = Terms(
            clients=tuple(sorted(clients)),
            model=name,
            own=own,
            param=param,
            label=label,
            regression=regression,
            public={column: tuple(values) for column, values in declared.lists.items()},
            fedsgd=checks.one_of("--algorithm", self.algorithm, ("fedavg", "fedsgd")) == "fedsgd",
            rounds=checks.whole("--rounds", self.rounds, 1, MAX_ROUNDS),
            protect=protect,
            sample=checks.positive("--participation", self.participation, 1),
            min_survivors=checks.whole("--min-survivors", fewest, min(usual, 2)),
            keep=checks.positive("--keep", self.keep, 1),
            max_value=checks.positive("--max-value", limit, 1e12),
            defence=self._defence(),
            privacy=self._privacy(clients),
            seed=int(self.seed),
        )
        _check(terms)
        design_of(terms, 1)
        return terms

    def _defence(self) -> str | None:
        if self.defence is None:
            return None
        if self.epsilon is not None:
            raise InputError("--epsilon is a defence of its own. Leave out --defence.")
        from leakgauge.federated.defences import parse_defence

        return parse_defence(self.defence).name

    def _privacy(self, clients: Sequence[str]) -> Privacy | None:
        unit: Any = checks.one_of("--unit", self.unit, ("record", "client"))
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
        epsilon, budgets = checked_epsilon(self.epsilon), {}
        for name, budget in (self.budget or {}).items():
            if name not in clients:
                raise InputError(
                    f"--budget: no client is {quote(name)}. {suggestion(name, clients)}"
                )
            budgets[name] = checks.positive(f"--budget of {quote(name)}", budget, epsilon)
        cap = 1 if self.weight_cap is None else self.weight_cap
        return Privacy(
            epsilon=epsilon,
            delta=checked_delta(self.delta),
            unit=unit,
            clip=None if self.clip is None else checks.positive("--clip", self.clip, 1e6),
            share_noise=bool(self.share_noise),
            colluders=checks.whole(
                "--colluders", 1 if self.colluders is None else self.colluders, 0
            ),
            weight_cap=checks.whole("--weight-cap", cap, 1),
            budgets=budgets,
        )


def own_code(model: Any, seed: int, *, private: bool) -> tuple[str, "nn.Module", list[str]]:
    from leakgauge.models.neural.given import own_network
    from leakgauge.privacy.dpsgd.layers import replace_batch_norm

    given = own_network(model, seed=seed)
    if not any(weight.requires_grad for weight in given.network.parameters()):
        given.network.requires_grad_(True)
    replaced = replace_batch_norm(given.network) if private else []
    # A class called mlp must not pass for the built-in one.
    name = f"{given.name} (your own)" if given.name in MODELS else given.name
    return name, given.network.cpu(), replaced


def _check(terms: Terms) -> None:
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
