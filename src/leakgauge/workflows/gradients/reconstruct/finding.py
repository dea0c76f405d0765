"""The finding `reconstruction`."""

from collections.abc import Mapping

from leakgauge.attacks.reconstruction.pixels import Pixels
from leakgauge.core.epsilon import DELTA
from leakgauge.core.estimate import Estimate
from leakgauge.core.findings import Control, Finding, Row, worst
from leakgauge.core.judging import judged
from leakgauge.core.policy import Policy
from leakgauge.federated.defences import Named, parse_defence
from leakgauge.privacy.accounting import Ledger
from leakgauge.workflows.gradients.reconstruct import cases, wording
from leakgauge.workflows.gradients.reconstruct.controls import (
    on_trials,
    stronger_attack,
    weak_search,
)
from leakgauge.workflows.gradients.reconstruct.figures import Figures
from leakgauge.workflows.gradients.reconstruct.plan import Plan

ID = "reconstruction"


def finding_of(
    plan: Plan, by_defence: Mapping[str, Figures], works: Control, policy: Policy, *, named: bool
) -> Finding:
    """The headline is the first defence's. `named` says whether the user gave any."""
    name, figures = next(iter(by_defence.items()))
    defence = parse_defence(name)
    metrics = figures.metrics() | _epsilon(defence)
    rows = [
        series.row(wording.ABOUT[series.name], headline=series is figures.chosen)
        for series in (*figures.attacks, *figures.controls, *figures.malicious)
    ]
    rows += [_defence_row(*each) for each in by_defence.items() if named]
    limits = policy.judge(ID, metrics)
    controls = [
        works,
        *stronger_attack(figures, limits),
        *weak_search(plan, figures, limits, defended=type(defence) is not Named),
        *on_trials(plan, figures),
    ]
    space, shown = plan.space, plan.request.include_records
    tables = [cases.table(figures, space)] if shown and not isinstance(space, Pixels) else []
    finding = Finding(
        status="measured",
        title="Records rebuilt from updates",
        summary=wording.summary(plan, metrics, defence),
        meaning=wording.meaning(plan, figures),
        next_steps=wording.next_steps(figures),
        protected_unit="record",
        threat_model=wording.threat_model(plan, defence),
        metrics=metrics,
        rows=rows,
        rows_title=f"Attacks against {name}, and defences" if named else "Attacks",
        rows_note=wording.ROWS_NOTE,
        tables=tables,
        galleries=[cases.gallery(figures, space)] if shown and isinstance(space, Pixels) else [],
        controls=controls,
        not_tested=wording.not_tested(plan),
    )
    unsettled = worst(limit.status for limit in limits) == "inconclusive"
    settle = ["More --trials narrow the intervals."] if unsettled else []
    return judged(ID, finding, limits, steps={"inconclusive": settle})


def _epsilon(defence: Named) -> dict[str, Estimate]:
    if (spent := defence.spent(1)) is None:
        return {}
    note = f"For whether one record counted in one round, at δ = {DELTA:g}."
    return {"epsilon": Estimate.exact(Ledger(delta=DELTA).plus(spent).epsilon(), note=note)}


def _defence_row(name: str, figures: Figures) -> Row:
    defence, chosen = parse_defence(name), figures.chosen
    metrics = chosen.metrics | _epsilon(defence)
    if server := figures.worst_server:
        metrics[f"malicious_{chosen.main}"] = server.metrics[chosen.main]
    proof = "" if type(defence) is Named else " It carries no proof."
    proof = " ε is proven, for one record and one round." if "epsilon" in metrics else proof
    note = f"{defence.about}{proof} Attacked by {chosen.name}."
    if strongest := figures.overlooked:
        note += f" In hindsight {strongest.name} did better, with {strongest.level:.3g}."
    return Row(name=name, metrics=metrics, note=note)
