"""The finding `column_finding`: what the party with the label learns of a partner's columns."""

from functools import partial

import numpy as np

from leakgauge.attacks.vertical import infer_features
from leakgauge.commands.shared.report_text import threat_model
from leakgauge.commands.vertical.label_leakage import AttackSplit, errors_removed, worst_metrics
from leakgauge.commands.vertical.training import VerticalRun
from leakgauge.data.schema import CategoricalColumn, NumericColumn
from leakgauge.errors import listing, quote
from leakgauge.federated.vertical.part import encode_inputs
from leakgauge.messages import Message
from leakgauge.report.builder import build_finding, judge
from leakgauge.report.formatting import described
from leakgauge.report.policy import Policy
from leakgauge.report.schema import Control, Finding, Row
from leakgauge.stats import intervals
from leakgauge.stats.arrays import Floats, Mask
from leakgauge.stats.estimate import Estimate
from leakgauge.stats.seeds import subseed

TITLE = Message("vertical.columns.title")
_MOST_KNOWN, _MOST_INPUTS = 1000, 400
# A number is guessed if it is within this many standard deviations.
_NEAR = 0.25
_NOTABLE = 0.1
# With fewer wrong guesses of a column than this, too little is left to learn to measure a share.
_FEWEST_ERRORS = 30


def column_finding(run: VerticalRun, policy: Policy, works: Control) -> Finding:
    level = intervals.bonferroni_level(len(run.cast.partners))
    rows, wholes, known, hits = [], {}, 0, list[tuple[Mask, Mask]]()
    for name in run.cast.partners:
        columns, right, known = _attack_partner(run, name)
        wholes[name] = _accuracy_metrics(
            {view: each.mean(axis=1) for view, each in right.items()}, level
        )
        hits += zip(right["all"].T, right["none"].T, strict=True)
        rows += [
            Row(
                name=Message("vertical.columns.row", partner=name, column=column),
                metrics=_accuracy_metrics(
                    {view: 1.0 * each[:, at] for view, each in right.items()}
                ),
            )
            for at, column in enumerate(columns)
        ]
    untested = sum(len(p.own.schema.columns) for p in run.cast.partners.values()) - len(rows)
    worst = max(wholes, key=lambda name: wholes[name]["excess_accuracy"].high or 0)
    metrics, split = wholes[worst], run.terms.model == "split"
    totals = [Row(name=name, metrics=m, headline=name == worst) for name, m in wholes.items()]
    summary = Message(
        "vertical.columns.summary",
        holder=quote(run.trained.part.name),
        accuracy=described(metrics["accuracy"]),
        partner=quote(worst),
        control=described(metrics["control_accuracy"]),
    )
    if split:
        sees = Message(
            "vertical.columns.threat.sees_embedding",
            numbers=run.terms.sent,
            epochs=run.terms.epochs,
        )
    else:
        sees = Message("vertical.columns.threat.sees_score", epochs=run.terms.epochs)
    return build_finding(
        judge(
            "column_leakage",
            worst_metrics(list(wholes.values())) | {"errors_removed": _most_errors_removed(hits)},
            policy,
            controls=[_readable_control(rows, known, untested)],
            shared_controls=[works],
        ),
        steps={
            "fail": [Message("vertical.columns.coarsen")],
            "inconclusive": [Message("vertical.more_people")],
        },
        title=TITLE,
        summary=summary,
        meaning=Message(
            "vertical.columns.meaning",
            accuracy=described(metrics["prediction_accuracy"]),
            deviations=_NEAR,
        ),
        protected_unit="person",
        threat_model=threat_model(
            attacker=Message("vertical.columns.threat.attacker"),
            sees=sees,
            knows=Message("vertical.columns.threat.knows", people=known),
            wants=Message("vertical.columns.threat.wants"),
            unit=Message("vertical.one_person"),
        ),
        rows=[*totals, *rows],
        rows_title=Message("vertical.columns.rows_title"),
        not_tested=[
            Message("vertical.columns.not_tested.malicious"),
            Message("vertical.columns.not_tested.no_known_rows"),
            Message("vertical.columns.not_tested.further_columns", most=_MOST_INPUTS),
            Message("vertical.columns.not_tested.few_errors", fewest=_FEWEST_ERRORS),
        ],
    )


def _most_errors_removed(columns: list[tuple[Mask, Mask]]) -> Estimate:
    """Of the most exposed column, from the attack's and the control's right guesses of each."""
    columns = [pair for pair in columns if (~pair[1]).sum() >= _FEWEST_ERRORS]
    if not columns:
        return Estimate.missing(Message("vertical.columns.few_errors", fewest=_FEWEST_ERRORS))
    level, shares = intervals.bonferroni_level(len(columns)), []
    for pair in columns:
        rates = (intervals.proportion(int(each.sum()), len(each), level=level) for each in pair)
        shares.append({"share": errors_removed(*rates)})
    return worst_metrics(shares)["share"]


def _readable_control(columns: list[Row], known: int, untested: int) -> Control:
    """By column, since the mean over many would hide one that is read outright."""
    control = partial(
        Control, code="columns_readable", title=Message("vertical.columns.readable.title")
    )
    excess = {row.name: row.metrics["excess_accuracy"] for row in columns}
    # A column that is 0 for nearly everyone can be read outright for a gain of a few points.
    room = {row.name: 1 - (row.metrics["control_accuracy"].value or 0) for row in columns}
    read = [name for name, each in excess.items() if each.above(min(_NOTABLE, room[name] / 2))]
    points = _NOTABLE * 100
    if read:
        return control(
            outcome="noted",
            message=Message(
                "vertical.columns.readable.noted",
                people=known,
                points=points,
                columns=listing(read),
            ),
            remedy=Message("vertical.columns.readable.remedy"),
        )
    if untested:
        message = Message("vertical.columns.readable.too_wide", columns=untested, most=_MOST_INPUTS)
        return control(outcome="not_tested", message=message)
    if all(each.below(_NOTABLE) for each in excess.values()):
        message = Message("vertical.columns.readable.holds", points=points)
        return control(outcome="holds", message=message)
    message = Message("vertical.columns.readable.too_few", points=points)
    return control(outcome="not_tested", message=message)


def _attack_partner(run: VerticalRun, name: str) -> tuple[list[str], dict[str, Mask], int]:
    """The columns; by view, which scored cells were guessed; and how many people were known."""
    theirs, steps, part = run.cast.partners[name].own, run.cast.scores[name], run.trained.part
    everything = steps.by_person
    people, seed = len(everything), subseed(run.terms.seed, "column attack")
    spans = [(column, span) for column, span in theirs.schema.spans() if span.start < _MOST_INPUTS]
    truth, groups = (
        theirs.x[:people, : spans[-1][1].stop],
        AttackSplit.of(people, _MOST_KNOWN, seed),
    )
    table, final = run.people.holdings[part.name].x.iloc[:people], run.trained.scores[name][:people]
    label = np.eye(run.terms.classes)[run.people.y[:people]]
    own = np.hstack([encode_inputs(part.encoding, table)[:, :_MOST_INPUTS], label])
    views = {"none": final[:, :0], "final": final, "all": np.hstack([everything, final])}
    right, tried = {}, []
    # Each view holds the one before, whose guesses are therefore open to it too.
    for view, received in views.items():
        for guess in infer_features(own, received, groups.known, truth[groups.known], seed):
            tried.append(
                np.column_stack([_is_correct(c, guess[:, s], truth[:, s]) for c, s in spans])
            )
        hits = np.stack(tried)
        chosen = hits[:, groups.choosing].mean(axis=1).argmax(axis=0)
        right[view] = hits[chosen, :, np.arange(len(spans))].T[groups.scored]
    return [column.name for column, _ in spans], right, len(groups.known)


def _is_correct(column: NumericColumn | CategoricalColumn, guess: Floats, truth: Floats) -> Mask:
    if isinstance(column, CategoricalColumn):
        return np.asarray(truth[np.arange(len(truth)), guess.argmax(axis=1)] == 1)
    # A column may vary only in whether it is missing.
    at = int(column.flagged and not truth[:, 0].std())
    return np.asarray(np.abs(guess[:, at] - truth[:, at]) <= _NEAR * truth[:, at].std())


def _accuracy_metrics(
    right: dict[str, Floats], level: float = intervals.LEVEL
) -> dict[str, Estimate]:
    """Each person's share of cells counts as one trial, since their cells are not independent."""
    names = {"accuracy": "all", "prediction_accuracy": "final", "control_accuracy": "none"}
    people = len(right["all"])
    rates = {
        metric: intervals.proportion(float(right[view].sum()), people, level=level)
        for metric, view in names.items()
    }
    excess = intervals.difference(rates["accuracy"], rates["control_accuracy"])
    return rates | {"excess_accuracy": excess}
