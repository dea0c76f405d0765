"""The finding `column_finding`: what the party with the label learns of a partner's columns."""

from functools import partial

import numpy as np

from leakgauge.attacks.vertical import infer_features
from leakgauge.commands.vertical.label_leakage import AttackSplit, errors_removed, worst_metrics
from leakgauge.commands.vertical.training import VerticalRun
from leakgauge.data.schema import CategoricalColumn, NumericColumn
from leakgauge.errors import listing, quote
from leakgauge.federated.vertical.part import encode_inputs
from leakgauge.report.builder import build_finding, judge
from leakgauge.report.formatting import described
from leakgauge.report.policy import Policy
from leakgauge.report.schema import Control, Finding, Row
from leakgauge.stats import intervals
from leakgauge.stats.arrays import Floats, Mask
from leakgauge.stats.estimate import Estimate
from leakgauge.stats.seeds import subseed

TITLE = "Columns that the label's holder can read"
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
                name=f"{name}: {column}",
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
    summary = (
        f"{quote(run.trained.part.name)} guesses {described(metrics['accuracy'])} of the cells of "
        f"{quote(worst)} from what it received in training, against "
        f"{described(metrics['control_accuracy'])} from its own columns and label."
    )
    sent = f"an embedding of {run.terms.sent} numbers" if split else "a rounded score"
    steps = ["Have the partner drop or coarsen its columns, or train for fewer epochs."]
    unsure = ["Train on more people, which narrows the interval."]
    return build_finding(
        judge(
            "column_leakage",
            worst_metrics(list(wholes.values())) | {"errors_removed": _most_errors_removed(hits)},
            policy,
            controls=[_readable_control(rows, known, untested)],
            shared_controls=[works],
        ),
        steps={"fail": steps, "inconclusive": unsure},
        title=TITLE,
        summary=summary,
        meaning=f"From one joint prediction alone it guesses "
        f"{described(metrics['prediction_accuracy'])}. A category counts if it is exact, and a "
        f"number if it is within {_NEAR} standard deviations.",
        protected_unit="person",
        threat_model={
            "attacker": "The party with the label. It is assumed to follow the protocol.",
            "sees": f"The shared ids, how many people and encoded columns each partner has, and "
            f"{sent} for each person from each partner, unencrypted, in each of "
            f"{run.terms.epochs:,} epochs, and an exact one at the end.",
            "knows": f"Its own columns and labels, and the partner's rows for {known:,} people.",
            "wants": "The partner's columns for the other people.",
            "unit": "One person.",
        },
        rows=[*totals, *rows],
        rows_title="Partner and column",
        not_tested=[
            "A label holder that departs from the protocol. By choosing the residuals it can "
            "steer a partner's scores towards the columns that it wants.",
            "An attacker who knows nobody's row, and has only the scores' patterns to go by.",
            f"A partner's columns beyond its first {_MOST_INPUTS} encoded ones.",
            f"The share of errors removed, in a column with under {_FEWEST_ERRORS} to remove.",
        ],
    )


def _most_errors_removed(columns: list[tuple[Mask, Mask]]) -> Estimate:
    """Of the most exposed column, from the attack's and the control's right guesses of each."""
    columns = [pair for pair in columns if (~pair[1]).sum() >= _FEWEST_ERRORS]
    if not columns:
        return Estimate.missing(f"No column has {_FEWEST_ERRORS} wrong guesses to remove.")
    level, shares = intervals.bonferroni_level(len(columns)), []
    for pair in columns:
        rates = (intervals.proportion(int(each.sum()), len(each), level=level) for each in pair)
        shares.append({"share": errors_removed(*rates)})
    return worst_metrics(shares)["share"]


def _readable_control(columns: list[Row], known: int, untested: int) -> Control:
    """By column, since the mean over many would hide one that is read outright."""
    control = partial(
        Control, code="columns_readable", title="Do partners' columns stay with them?"
    )
    excess = {row.name: row.metrics["excess_accuracy"] for row in columns}
    # A column that is 0 for nearly everyone can be read outright for a gain of a few points.
    room = {row.name: 1 - (row.metrics["control_accuracy"].value or 0) for row in columns}
    if read := [name for name, each in excess.items() if each.above(min(_NOTABLE, room[name] / 2))]:
        return control(
            outcome="noted",
            message=f"For a label holder who knows {known:,} people's rows, training adds over "
            f"{_NOTABLE * 100:g} points to its guesses, or halves its errors, for {listing(read)}.",
            remedy="Neither encryption nor --epsilon protects a partner's columns. It should "
            "--drop those that the label's holder must not learn.",
        )
    if untested:
        message = f"{untested:,} columns lie beyond a partner's first {_MOST_INPUTS} encoded ones."
        return control(outcome="not_tested", message=message)
    gain = f"training adds over {_NOTABLE * 100:g} points to the guesses of"
    if all(each.below(_NOTABLE) for each in excess.values()):
        return control(outcome="holds", message=f"For this attacker, {gain} no column.")
    return control(outcome="not_tested", message=f"Too few people to tell if {gain} any column.")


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
