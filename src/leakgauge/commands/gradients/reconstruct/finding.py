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
from leakgauge.commands.gradients.reconstruct.trial import ISOLATION, TRAP
from leakgauge.dp.accounting import Ledger
from leakgauge.federated.horizontal.defences import UpdateDefence, parse_defence
from leakgauge.messages import Message, semicolons, sentences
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
    title = Message("reconstruct.stronger_attack.title")
    remedy = Message("reconstruct.stronger_attack.remedy")
    if beyond := next(_beyond(figures, limits), None):
        yield Control(
            code="stronger_attack",
            title=title,
            outcome="raised",
            message=Message("reconstruct.stronger_attack.raised", attack=beyond),
            remedy=remedy,
        )
    elif better := figures.overlooked:
        yield Control(
            code="stronger_attack",
            title=title,
            outcome="noted",
            message=Message("reconstruct.stronger_attack.noted", attack=better.name),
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
        message = Message("reconstruct.weak_search.short")
        remedy = Message("reconstruct.weak_search.short_remedy")
    elif any(isinstance(layer, _DropoutNd) and layer.p > 0 for layer in layers):
        message = Message("reconstruct.weak_search.dropout")
        remedy = Message("reconstruct.weak_search.dropout_remedy")
    elif not defended and plan.overdetermined and figures.chosen.distance > _FITTED:
        message = Message("reconstruct.weak_search.unfitted")
        remedy = Message("reconstruct.weak_search.unfitted_remedy")
    else:
        return
    title = Message("reconstruct.weak_search.title")
    yield Control(code="weak_search", title=title, outcome="raised", message=message, remedy=remedy)


def on_trials(plan: TrialSchedule, figures: ReconstructionResult) -> Iterator[Control]:
    if broken := [
        (series.name, outcome.guess.why_not)
        for series in (*figures.attacks, *figures.malicious)
        for outcome in series.outcomes
        if outcome.guess.broke
    ]:
        attack, reason = broken[0]
        yield Control(
            code="attack_failed",
            title=Message("reconstruct.attack_failed.title"),
            outcome="raised",
            message=sentences(Message("reconstruct.attack_failed.raised", attack=attack), reason),
            remedy=Message("reconstruct.attack_failed.remedy"),
        )
    if plan.reuses_records:
        yield Control(
            code="records_reused",
            title=Message("reconstruct.records_reused.title"),
            outcome="noted",
            message=Message("reconstruct.records_reused.noted"),
            remedy=Message("reconstruct.records_reused.remedy"),
        )


_TITLE = Message("reconstruct.cases.title")
_NOTE = Message("reconstruct.cases.note")
_MOST_COLUMNS = 60


def _case_gallery(figures: ReconstructionResult, space: ImageDomain) -> Gallery:
    rows = []
    for name, psnr, pair in _cases(figures):
        images = space.planes(pair).movedim(1, -1).cpu().numpy()
        images = images if images.shape[-1] in (1, 3, 4) else images[..., 0]
        captions = (
            Message("reconstruct.cases.real", case=name),
            Message("reconstruct.cases.rebuilt_image", psnr=psnr),
        )
        shown = zip(captions, images, strict=True)
        rows.append([Picture(caption=text, png=png(image, 0, 1)) for text, image in shown])
    return Gallery(title=_TITLE, note=_NOTE, rows=rows)


def _case_table(figures: ReconstructionResult, space: TableDomain) -> FindingTable:
    rows = []
    for name, accuracy, (real, rebuilt) in _cases(figures):
        scored = {"cell_accuracy": Estimate.exact(accuracy)}
        rows += [
            Row(
                name=Message("reconstruct.cases.real", case=name),
                metrics={},
                note=_cells(space, real),
            ),
            Row(
                name=Message("reconstruct.cases.rebuilt", case=name),
                metrics=scored,
                note=_cells(space, rebuilt),
            ),
        ]
    return FindingTable(id="cases", title=_TITLE, note=_NOTE, rows=rows)


def _cases(figures: ReconstructionResult) -> Iterator[tuple[str, float, Tensor]]:
    chosen = figures.chosen
    ranked = sorted(
        (float(value), trial, record)
        for trial, outcome in enumerate(chosen.outcomes)
        for record, value in enumerate(outcome.scored.metrics[chosen.main])
    )
    for name, at in (
        (Message("reconstruct.cases.best"), -1),
        (Message("reconstruct.cases.median"), len(ranked) // 2),
        (Message("reconstruct.cases.worst"), 0),
    ):
        value, trial, record = ranked[at]
        pair = figures.results[trial].truth[[record, record]]
        pair[1] = chosen.outcomes[trial].scored.rebuilt[record]
        yield name, value, pair


def _cells(space: TableDomain, row: Tensor) -> Message:
    cells = zip(space.columns[:_MOST_COLUMNS], space.read(row[None])[0].tolist(), strict=False)
    shown = [
        Message("reconstruct.cases.cell", column=column.name, value=_value(column, cell))
        for column, cell in cells
    ]
    return semicolons([*shown, "…"] if len(space.columns) > _MOST_COLUMNS else shown)


def _value(column: TableColumn, cell: float) -> str:
    if column.values:
        return (*column.values, column.other)[int(cell)] or Message("reconstruct.cases.missing")
    if math.isnan(cell):
        return Message("reconstruct.cases.missing")
    # Beyond these digits lies the encoding's rounding error.
    digits = 3 - math.floor(math.log10(column.scale))
    return f"{round(cell * column.scale + column.centre, max(digits, 0)):z.10g}"


def _summary(
    plan: TrialSchedule, metrics: Mapping[str, Estimate], defence: UpdateDefence
) -> Message:
    sharing = plan.scene.sharing
    observer = Message(
        "reconstruct.observer.server"
        if sharing.observer == "server"
        else "reconstruct.observer.client"
    )
    source = Message("reconstruct.source.update", count=sharing.records)
    if sharing.clients > 1:
        source = Message("reconstruct.source.sum", updates=sharing.clients, records=sharing.records)
    if type(defence) is not UpdateDefence:
        source = Message("reconstruct.source.defended", source=source, defence=defence.name)
    if plan.images:
        psnr, guess = (metrics[name].value or 0 for name in ("psnr", "control_psnr"))
        return Message(
            "reconstruct.summary.images", source=source, observer=observer, psnr=psnr, guess=guess
        )
    cells, guess = (metrics[name].value or 0 for name in ("cell_accuracy", "control_cell_accuracy"))
    return Message(
        "reconstruct.summary.table",
        source=source,
        observer=observer,
        cells=percent(cells),
        guess=percent(guess),
    )


def _meaning(plan: TrialSchedule, figures: ReconstructionResult) -> Message:
    share = described(figures.chosen.metrics["success_rate"])
    if plan.images:
        text = Message(
            "reconstruct.meaning.images", share=share, psnr=ENOUGH_PSNR, ssim=ENOUGH_SSIM
        )
    else:
        text = Message("reconstruct.meaning.table", share=share, tolerance=TOLERANCE)
    server = figures.worst_server
    if server and server.id in (TRAP, ISOLATION) and server.over(figures.chosen).above(0):
        share = described(server.metrics["success_rate"])
        return sentences(text, Message("reconstruct.meaning.malicious", share=share))
    return text


def _threat_model(plan: TrialSchedule, defence: UpdateDefence) -> dict[str, str]:
    knows: list[str] = [
        Message("reconstruct.threat.knows"),
        Message(
            "reconstruct.threat.labels_given"
            if plan.known_labels
            else "reconstruct.threat.labels_withheld"
        ),
    ]
    if any(isinstance(layer, _BatchNorm) for layer in plan.scene.model.network.modules()):
        knows.append(
            Message(
                "reconstruct.threat.statistics_sent"
                if plan.options.batch_statistics
                else "reconstruct.threat.statistics_withheld"
            )
        )
    if type(defence) is not UpdateDefence:
        knows += [Message("reconstruct.threat.defence_known"), defence.about]
    sharing = plan.scene.sharing
    secret = Message("reconstruct.threat.pixels" if plan.images else "reconstruct.threat.cells")
    return {
        Message("gradients.key.attacker"): Message("gradients.full_stop", text=sharing.attacker),
        Message("gradients.key.sees"): Message("gradients.full_stop", text=sharing.sees),
        Message("gradients.key.knows"): sentences(*knows),
        Message("gradients.key.secret"): secret,
        Message("gradients.key.unit"): Message("reconstruct.threat.unit"),
    }


def _next_steps(figures: ReconstructionResult) -> list[str]:
    if not figures.excess.above(0):
        return [Message("reconstruct.next.nothing_found")]
    return [
        Message("reconstruct.next.compare_dp"),
        Message("reconstruct.next.larger_batch"),
    ]


def _not_tested(plan: TrialSchedule) -> list[str]:
    return [
        Message("reconstruct.not_tested.other_attackers"),
        Message(
            "reconstruct.not_tested.longer",
            iterations=plan.effort.iterations,
            count=plan.effort.restarts,
        ),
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
        series.row(headline=series is figures.chosen)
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
    tables = [_case_table(figures, space)] if shown and not isinstance(space, ImageDomain) else []
    unsettled = worst(limit.status for limit in limits) == "inconclusive"
    settle = [Message("reconstruct.next.more_trials")] if unsettled else []
    return build_finding(
        judge(ID, metrics, limits, controls=controls),
        steps={"inconclusive": settle},
        title=Message("reconstruct.title"),
        summary=_summary(plan, metrics, defence),
        meaning=_meaning(plan, figures),
        next_steps=_next_steps(figures),
        protected_unit="record",
        threat_model=_threat_model(plan, defence),
        rows=rows,
        rows_title=Message("reconstruct.rows.title_defended", defence=name)
        if named
        else Message("reconstruct.rows.title"),
        rows_note=Message("reconstruct.rows.note"),
        tables=tables,
        galleries=[_case_gallery(figures, space)]
        if shown and isinstance(space, ImageDomain)
        else [],
        not_tested=_not_tested(plan),
    )


def _epsilon(defence: UpdateDefence) -> dict[str, Estimate]:
    if (spent := defence.spent(1)) is None:
        return {}
    note = Message("reconstruct.epsilon_note", delta=DELTA)
    return {"epsilon": Estimate.exact(Ledger(delta=DELTA).plus(spent).epsilon(), note=note)}


def _defence_row(name: str, figures: ReconstructionResult) -> Row:
    defence, chosen = parse_defence(name), figures.chosen
    metrics = chosen.metrics | _epsilon(defence)
    if server := figures.worst_server:
        metrics[f"malicious_{chosen.main}"] = server.metrics[chosen.main]
    notes: list[str] = [defence.about]
    if "epsilon" in metrics:
        notes.append(Message("reconstruct.defence.proven"))
    elif type(defence) is not UpdateDefence:
        notes.append(Message("reconstruct.defence.no_proof"))
    notes.append(Message("reconstruct.defence.attacked_by", attack=chosen.name))
    if better := figures.overlooked:
        notes.append(
            Message("reconstruct.defence.hindsight", attack=better.name, level=better.level)
        )
    return Row(name=name, metrics=metrics, note=sentences(*notes))
