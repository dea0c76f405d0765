"""The finding `reconstruction` and its controls."""

import math
from collections.abc import Iterator, Mapping, Sequence

from torch import Tensor
from torch.nn.modules.batchnorm import _BatchNorm
from torch.nn.modules.dropout import _DropoutNd

from leakgauge.attacks.reconstruction.domain import ImageDomain, TableColumn, TableDomain
from leakgauge.commands.gradients.reconstruct.results import ReconstructionResult
from leakgauge.commands.gradients.reconstruct.schedule import TrialSchedule
from leakgauge.commands.gradients.reconstruct.scoring import ENOUGH_PSNR, ENOUGH_SSIM, TOLERANCE
from leakgauge.commands.gradients.reconstruct.trial import ISOLATION, OTHERS, TRAP, TYPICAL
from leakgauge.dp.accounting import Ledger
from leakgauge.federated.horizontal.defences import UpdateDefence, parse_defence
from leakgauge.report.builder import build_finding, judge
from leakgauge.report.formatting import described, percent
from leakgauge.report.policy import Policy
from leakgauge.report.schema import Control, Finding, FindingTable, Gallery, Picture, Row, worst
from leakgauge.report.thumbnails import png
from leakgauge.stats.epsilon import DELTA
from leakgauge.stats.estimate import Estimate
from leakgauge.stats.limits import Limit

_FITTED = 0.01
"""A guess at this gradient distance explains the update."""


def stronger_attack(figures: ReconstructionResult, limits: Sequence[Limit]) -> Iterator[Control]:
    """Under noise, the attack that fits the update best can be the one that fits the noise."""
    title, remedy = "The headline attack is the strongest", "Judge the update by that row."
    if beyond := next(_beyond(figures, limits), None):
        yield Control(
            code="stronger_attack",
            title=title,
            outcome="raised",
            message=f"The headline attack is within the limits, but {beyond} may not be.",
            remedy=remedy,
        )
    elif better := figures.overlooked:
        yield Control(
            code="stronger_attack",
            title=title,
            outcome="noted",
            message=f"In hindsight {better.name} clearly did better than the headline attack.",
            remedy=remedy,
        )


def _beyond(figures: ReconstructionResult, limits: Sequence[Limit]) -> Iterator[str]:
    """The attacks that would not have passed a limit that the headline passes."""
    for series in filter(lambda each: each.applies, (*figures.attacks, *figures.malicious)):
        main = series.main
        metrics = {f"malicious_{main}": series.metrics[main]}
        if any(series is honest for honest in figures.attacks):
            metrics |= series.metrics | {f"excess_{main}": series.over(figures.control)}
        for limit in limits:
            found = metrics.get(limit.metric)
            if found and limit.status == "pass" and not found.within(None, limit.max):
                yield series.name


def weak_search(
    plan: TrialSchedule, figures: ReconstructionResult, limits: Sequence[Limit], *, defended: bool
) -> Iterator[Control]:
    """One undefended record needs no search, so its recovery does not vouch for the searches."""
    main = figures.chosen.main
    searched = {*figures.chosen.metrics, f"excess_{main}", f"malicious_{main}"}
    if not any(limit.status == "pass" and limit.metric in searched for limit in limits):
        return
    layers = plan.scene.model.network.modules()
    if plan.cut_short:
        message = "The searches were shorter than their defaults."
        remedy = "Leave out --iterations and --restarts, or raise them."
    elif any(isinstance(layer, _DropoutNd) and layer.p > 0 for layer in layers):
        message = "The searches do not model dropout, and an attacker who does may find more."
        remedy = "Audit the network with its dropout set to 0."
    elif not defended and plan.overdetermined and figures.chosen.distance > _FITTED:
        message = (
            "The searches stop short of the update, which the true records fit exactly. It holds "
            "more values than they do, so a better search may find them."
        )
        remedy = "Raise --iterations, or audit a defence."
    else:
        return
    title = "The searches are at full strength"
    yield Control(code="weak_search", title=title, outcome="raised", message=message, remedy=remedy)


def on_trials(plan: TrialSchedule, figures: ReconstructionResult) -> Iterator[Control]:
    if broken := [
        (series.name, outcome.guess.why_not)
        for series in (*figures.attacks, *figures.malicious)
        for outcome in series.outcomes
        if outcome.guess.broke
    ]:
        yield Control(
            code="attack_failed",
            title="Did every attack run?",
            outcome="raised",
            message=f"{broken[0][0]} was scored as a guess in some trials. {broken[0][1]}",
            remedy="Check --learning-rate, and that the network has second derivatives.",
        )
    if plan.reuses_records:
        yield Control(
            code="records_reused",
            title="Does each trial have its own records?",
            outcome="noted",
            message="The trials need more records than there are, so the intervals hold for these "
            "records and not for others like them.",
            remedy="Give more data, or fewer --trials.",
        )


_TITLE = "The best, median and worst case"
_NOTE = "This shows real records. Guard the report like the training data."
_MOST_COLUMNS = 60


def gallery(figures: ReconstructionResult, space: ImageDomain) -> Gallery:
    rows = []
    for name, psnr, pair in _cases(figures):
        images = space.planes(pair).movedim(1, -1).cpu().numpy()
        images = images if images.shape[-1] in (1, 3, 4) else images[..., 0]
        captions = (f"{name}: real", f"rebuilt: {psnr:.1f} dB")
        shown = zip(captions, images, strict=True)
        rows.append([Picture(caption=text, png=png(image, 0, 1)) for text, image in shown])
    return Gallery(title=_TITLE, note=_NOTE, rows=rows)


def table(figures: ReconstructionResult, space: TableDomain) -> FindingTable:
    rows = []
    for name, accuracy, (real, rebuilt) in _cases(figures):
        scored = {"cell_accuracy": Estimate.exact(accuracy)}
        rows.append(Row(name=f"{name}: real", metrics={}, note=_told(space, real)))
        rows.append(Row(name=f"{name}: rebuilt", metrics=scored, note=_told(space, rebuilt)))
    return FindingTable(id="cases", title=_TITLE, note=_NOTE, rows=rows)


def _cases(figures: ReconstructionResult) -> Iterator[tuple[str, float, Tensor]]:
    chosen = figures.chosen
    ranked = sorted(
        (float(value), trial, record)
        for trial, outcome in enumerate(chosen.outcomes)
        for record, value in enumerate(outcome.scored.metrics[chosen.main])
    )
    for name, at in (("best", -1), ("median", len(ranked) // 2), ("worst", 0)):
        value, trial, record = ranked[at]
        pair = figures.results[trial].truth[[record, record]]
        pair[1] = chosen.outcomes[trial].scored.rebuilt[record]
        yield name, value, pair


def _told(space: TableDomain, row: Tensor) -> str:
    cells = zip(space.columns[:_MOST_COLUMNS], space.read(row[None])[0].tolist(), strict=False)
    more = "; …" if len(space.columns) > _MOST_COLUMNS else ""
    return "; ".join(f"{column.name}: {_value(column, cell)}" for column, cell in cells) + more


def _value(column: TableColumn, cell: float) -> str:
    if column.values:
        return (*column.values, column.other)[int(cell)] or "(missing)"
    if math.isnan(cell):
        return "(missing)"
    # Beyond these digits lies the encoding's rounding error.
    digits = 3 - math.floor(math.log10(column.scale))
    return f"{round(cell * column.scale + column.centre, max(digits, 0)):z.10g}"


ABOUT = {
    "analytic": "Divides the first layer's weight gradient by its bias gradient.",
    "layerwise": "Solves for each layer's input in turn, from the last.",
    "tableak": "Searches for rows, with each category as a softmax.",
    "inverting_gradients": "Searches by the angle between gradients, and keeps images smooth.",
    "deep_leakage": "Searches by the squared distance between gradients, with L-BFGS.",
    TYPICAL: "No gradient: the average of other records.",
    OTHERS: "No gradient: other records, drawn at random and matched in the same way.",
    TRAP: "The server sends weights that sort the records into bins.",
    ISOLATION: "The server sends a dead model to all but one client. Scored on that one's records.",
}
ROWS_NOTE = (
    "The headline is the attack with the least gradient distance, which the attacker can measure. "
    "Intervals are over trials, and no trial is left out."
)


def summary(plan: TrialSchedule, metrics: Mapping[str, Estimate], defence: UpdateDefence) -> str:
    sharing = plan.scene.sharing
    who = "The server" if sharing.observer == "server" else "Another client"
    source = "an update" if sharing.clients == 1 else f"the sum of {sharing.clients:,} updates"
    source += f" over {sharing.records:,} record{'s' * (sharing.records > 1)}"
    source += "" if type(defence) is UpdateDefence else f", defended by {defence.name},"
    if plan.images:
        return (
            f"From {source} {who.lower()} rebuilds images at {metrics['psnr'].value:.1f} dB. A "
            f"guess without it reaches {metrics['control_psnr'].value:.1f} dB. Higher means closer "
            "to the real image."
        )
    cells, guess = (metrics[name].value or 0 for name in ("cell_accuracy", "control_cell_accuracy"))
    return (
        f"From {source} {who.lower()} recovers {percent(cells)} of the cells. A guess without it "
        f"gets {percent(guess)}."
    )


def meaning(plan: TrialSchedule, figures: ReconstructionResult) -> str:
    criterion = f"with every cell right, and numbers within {TOLERANCE} standard deviations"
    if plan.images:
        criterion = f"with a PSNR of at least {ENOUGH_PSNR:g} dB and an SSIM of {ENOUGH_SSIM:g}"
    text = (
        f"Of the records, {described(figures.chosen.metrics['success_rate'])} come back "
        f"{criterion}."
    )
    server = figures.worst_server
    if server and server.name in (TRAP, ISOLATION) and server.over(figures.chosen).above(0):
        share = described(server.metrics["success_rate"])
        text += f" A server that alters the weights that it sends gets {share} of those it aims at."
    return text


def threat_model(plan: TrialSchedule, defence: UpdateDefence) -> dict[str, str]:
    knows = [
        "The network, the training settings, the encoding with its ranges, and other records from "
        "the same population",
        "The labels are given" if plan.known_labels else "The labels are not given",
    ]
    if any(isinstance(layer, _BatchNorm) for layer in plan.scene.model.network.modules()):
        given = plan.options.batch_statistics
        knows.append(
            f"BatchNorm's statistics are {'sent with the update' if given else 'withheld'}"
        )
    if type(defence) is not UpdateDefence:
        knows.append(f"The defence is known. {defence.about.rstrip('.')}")
    return {
        "attacker": f"{plan.scene.sharing.attacker}.",
        "sees": f"{plan.scene.sharing.sees}.",
        "knows": ". ".join(knows) + ".",
        "secret": "The pixels of each image." if plan.images else "Each cell of each record.",
        "unit": "A record.",
    }


def next_steps(figures: ReconstructionResult) -> list[str]:
    if not figures.excess.above(0):
        return [
            "The attacks did not clearly beat a guess, which proves nothing of others. Raise "
            "--trials and --iterations, and run gradients infer: an update can give away a "
            "secret without giving back a record."
        ]
    return [
        "Compare --defence dp:noise=1, the only defence here that carries a proof.",
        "Try a larger --batch-size or --cohort. A sum alone does not stop a malicious server.",
    ]


def not_tested(plan: TrialSchedule) -> list[str]:
    return [
        "Attackers who combine several rounds, or who have a generative model of the records.",
        f"Longer searches than {plan.effort.iterations:,} iterations from "
        f"{plan.effort.restarts:,} starting point{'s' * (plan.effort.restarts > 1)}.",
    ]


ID = "reconstruction"


def reconstruction_finding(
    plan: TrialSchedule,
    by_defence: Mapping[str, ReconstructionResult],
    works: Control,
    policy: Policy,
    *,
    named: bool,
) -> Finding:
    """The headline is the first defence's. `named` says whether the user gave any."""
    name, figures = next(iter(by_defence.items()))
    defence = parse_defence(name)
    metrics = figures.metrics() | _epsilon(defence)
    rows = [
        series.row(ABOUT[series.name], headline=series is figures.chosen)
        for series in (*figures.attacks, *figures.controls, *figures.malicious)
    ]
    rows += [_defence_row(*each) for each in by_defence.items() if named]
    limits = policy.judge(ID, metrics)
    controls = [
        works,
        *stronger_attack(figures, limits),
        *weak_search(plan, figures, limits, defended=type(defence) is not UpdateDefence),
        *on_trials(plan, figures),
    ]
    space, shown = plan.space, plan.options.include_records
    tables = [table(figures, space)] if shown and not isinstance(space, ImageDomain) else []
    unsettled = worst(limit.status for limit in limits) == "inconclusive"
    settle = ["More --trials narrow the intervals."] if unsettled else []
    return build_finding(
        judge(ID, metrics, limits, controls=controls),
        steps={"inconclusive": settle},
        title="Records rebuilt from updates",
        summary=summary(plan, metrics, defence),
        meaning=meaning(plan, figures),
        next_steps=next_steps(figures),
        protected_unit="record",
        threat_model=threat_model(plan, defence),
        rows=rows,
        rows_title=f"Attacks against {name}, and defences" if named else "Attacks",
        rows_note=ROWS_NOTE,
        tables=tables,
        galleries=[gallery(figures, space)] if shown and isinstance(space, ImageDomain) else [],
        not_tested=not_tested(plan),
    )


def _epsilon(defence: UpdateDefence) -> dict[str, Estimate]:
    if (spent := defence.spent(1)) is None:
        return {}
    note = f"For whether one record counted in one round, at δ = {DELTA:g}."
    return {"epsilon": Estimate.exact(Ledger(delta=DELTA).plus(spent).epsilon(), note=note)}


def _defence_row(name: str, figures: ReconstructionResult) -> Row:
    defence, chosen = parse_defence(name), figures.chosen
    metrics = chosen.metrics | _epsilon(defence)
    if server := figures.worst_server:
        metrics[f"malicious_{chosen.main}"] = server.metrics[chosen.main]
    proof = "" if type(defence) is UpdateDefence else " It carries no proof."
    proof = " ε is proven, for one record and one round." if "epsilon" in metrics else proof
    note = f"{defence.about}{proof} Attacked by {chosen.name}."
    if strongest := figures.overlooked:
        note += f" In hindsight {strongest.name} did better, with {strongest.level:.3g}."
    return Row(name=name, metrics=metrics, note=note)
