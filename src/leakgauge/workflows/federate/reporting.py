"""The server's report, from its journal."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from pydantic import JsonValue

from leakgauge.core.findings import Caution, Finding, ReportData
from leakgauge.core.policy import Policy
from leakgauge.core.provenance import environment
from leakgauge.federated.journal import State
from leakgauge.federated.terms import Terms
from leakgauge.models.neural import networks
from leakgauge.models.neural.card import Card
from leakgauge.models.saved import Product
from leakgauge.privacy.spending import Account
from leakgauge.workflows import provenance
from leakgauge.workflows.federate.aggregation import aggregation_finding, cautions
from leakgauge.workflows.federate.proof import OUTSIDE, budget_cautions, proof_finding
from leakgauge.workflows.guarantee import of_model
from leakgauge.workflows.poisoning.harm import not_attacked

_LIBRARIES = ("torch", "cryptography", "tenseal", "flwr", "opacus", "dp-accounting")


@dataclass(frozen=True)
class Result:
    """A server that holds only ciphertext has no product.

    Attributes:
        saved: Under DP, the part of `report` that ε covers, to go beside the model.
    """

    report: ReportData
    product: Product | None
    saved: ReportData | None = None


def result_of(
    state: State,
    card: Card,
    useful: Finding,
    product: Product | None,
    policy: Policy,
    *,
    warnings: Iterable[Caution] = (),
    settings: Mapping[str, JsonValue],
    data: JsonValue = None,
    integrity: Finding | None = None,
    account: Account | None = None,
) -> Result:
    terms = state.terms
    shares = [entry.clipped for entry in state.log if entry.clipped is not None]
    clipped = sum(shares) / len(shares) if shares else None
    findings = {
        "utility": useful,
        "aggregation": aggregation_finding(state, policy, clipped=clipped),
    }
    if card.guarantee:
        findings = {"guarantee": proof_finding(state, card.guarantee, policy, account), **findings}
    else:
        findings = of_model(None, policy) | findings
    if integrity:
        findings["poisoning"] = integrity
    elif policy.of("poisoning"):
        findings["poisoning"] = not_attacked("Without `federate --attackers`", policy)
    report = ReportData.of(
        f"Federated training of {terms.model} among {len(terms.clients):,} clients",
        findings,
        warnings=[*warnings, *cautions(state, clipped=clipped), *budget_cautions(state)],
        provenance=provenance_of(terms, card, product, settings) | {"data": data},
    )
    return Result(report, product)


def provenance_of(
    terms: Terms, card: Card, product: Product | None, settings: Mapping[str, JsonValue]
) -> dict[str, JsonValue]:
    named = {"rounds", "protect", "sample", "keep", "defence"}
    shown = {
        "task": "regression" if terms.regression else "classification",
        "label": terms.label,
        "clients": len(terms.clients),
        "algorithm": "fedsgd" if terms.fedsgd else "fedavg",
        **terms.model_dump(mode="json", include=named),
        "min_survivors": terms.fewest,
        "clip": card.averaging.clip if card.averaging else None,
        **settings,
    }
    recipe = networks.describe(card.network, card.design)
    model = provenance.of_product(terms.model, recipe, product) if product else {"recipe": recipe}
    return {
        "seed": terms.seed,
        "settings": shown,
        "model": {**model},
        **({"outside_epsilon": OUTSIDE} if terms.privacy else {}),
        **environment(_LIBRARIES),
    }
