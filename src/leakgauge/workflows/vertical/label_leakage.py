"""The finding `label_leakage`: what a party without the label learns of it."""

from collections.abc import Iterator
from functools import partial

from leakgauge.core.errors import quote
from leakgauge.core.findings import Control, Finding, Row, Table
from leakgauge.core.judging import judged
from leakgauge.core.policy import Policy
from leakgauge.core.progress import Progress, Step
from leakgauge.core.words import described
from leakgauge.workflows.vertical.scoring import Reading, auc_of, read_labels, worst_of
from leakgauge.workflows.vertical.settings import Settings
from leakgauge.workflows.vertical.training import Run, rehearse

TITLE = "Labels that a partner can read"
NOTABLE = 0.02
"""An excess that is clearly above this gives a warning, even within the limit."""
_SMALL_BATCH, _EPSILON = 32, 1.0


def label_leakage(
    run: Run, policy: Policy, works: Control, progress: Progress, compare: bool
) -> Finding:
    progress(Step("Attacking the labels"))
    readings = read_labels(run, sums_only=run.terms.encrypted)
    worst, name = readings[0], _name(run, run.terms.encrypted)
    metrics = worst.metrics
    rows = [_row(name, run, worst, "This run.", headline=True)]
    rows += _comparisons(run, name, progress) if compare else ()
    by_partner = [Row(name=r.partner, metrics=r.metrics, note=r.attack) for r in readings]
    finding = Finding(
        status="measured",
        title=TITLE,
        summary=f"{quote(worst.partner)} reaches an AUC of {described(metrics['auc'], 'number')} "
        f"on the labels of training people, and {described(metrics['holdout_auc'], 'number')} on "
        f"held-out people: an excess of {described(metrics['excess_auc'], 'number')}.",
        meaning=f"It guesses {described(metrics['accuracy'])} of the training people's labels. The "
        "held-out figure is what its own columns predict of anyone, once it has its part. Only "
        "the excess comes from a person's having taken part.",
        protected_unit="person",
        threat_model=threat_model(run, worst.known),
        metrics=worst_of([reading.metrics for reading in readings]),
        rows=rows,
        rows_title="Protection",
        rows_note="The other rows are logistic regressions on the same people, made in the clear. "
        "Encryption is exact, so their attacker gets the very sums that it would decrypt.",
        tables=[Table(id="partners", title="By partner", rows=by_partner)] if readings[1:] else [],
        controls=[_readable(worst), *_isolated(readings, run), _attack_works(rows)],
        not_tested=[
            "A partner that departs from the protocol. Under encryption it can read chosen "
            "people's residuals, by multiplying with columns that it made up.",
            "Partners that pool what they saw, and several runs on the same people.",
            "Solving the changes between steps for the other parties' columns. What a partner "
            "learns of those is not measured at all.",
            "Lattice methods, which can solve exact sums for the labels. The batch guard blurs "
            "the sums against them, and --no-batch-guard does not.",
        ],
    )
    steps = ["Use encryption, one large batch and fewer columns, or add noise with --epsilon."]
    unsure = ["Train on more people, which narrows the interval."]
    return judged(
        "label_leakage",
        finding,
        policy,
        controls=[works],
        steps={"fail": steps, "inconclusive": unsure},
    )


def threat_model(run: Run, known: int | None = None) -> dict[str, str]:
    if run.terms.encrypted:
        sees = "ciphertexts of the residuals, and its own gradient summed over the batch"
    else:
        sees = "each person's own gradient, unencrypted"
    noise = " All of it is computed from labels with noise." if run.settings.ledger else ""
    labels = f", and the labels of {known:,} training people" if known else ""
    return {
        "attacker": "A party without the label. It is assumed to follow the protocol.",
        "sees": "The shared ids, which of them train and in which batch, the number of classes "
        f"and, at each of {run.terms.steps:,} steps, {sees}.{noise}",
        "knows": f"Its own columns and trained part{labels}.",
        "wants": "The other people's labels.",
        "unit": "One person.",
    }


def _name(run: Run, encrypted: bool) -> str:
    terms, settings = run.terms, run.settings
    words = ["encrypted" if encrypted else "unprotected"]
    if settings.epsilon is not None:
        words = [*(words if encrypted else ()), f"DP noise at ε = {settings.epsilon:g}"]
    if terms.model == "split":
        words.insert(0, "split network")
    elif terms.batches[1:]:
        words.append(f"batch {terms.batch_size}")
    return ", ".join(words)


def _row(name: str, run: Run, reading: Reading, note: str, *, headline: bool = False) -> Row:
    held_out = slice(run.terms.training, None)
    metrics = {key: reading.metrics[key] for key in ("auc", "excess_auc", "accuracy")}
    metrics["task_auc"] = auc_of(run.outputs[held_out], run.people.y[held_out])
    note = f"{note} Strongest attack: {reading.attack}.".strip()
    return Row(name=name, metrics=metrics, note=note, headline=headline)


def _comparisons(run: Run, own: str, progress: Progress) -> Iterator[Row]:
    cases = (
        (None, None, False),
        (_SMALL_BATCH, None, True),
        (None, None, True),
        (None, _EPSILON, True),
    )
    seen = {own}
    for done, (batch, epsilon, encrypted) in enumerate(cases):
        progress(Step("Comparing protections", done, len(cases)))
        settings = Settings(
            protect="none",
            param={"batch_size": batch} if batch else {},
            batch_guard=not batch,
            epsilon=epsilon,
            seed=run.terms.seed,
            imitating=encrypted,
        )
        other = rehearse(run.people, settings)
        if (name := _name(other, encrypted)) in seen:
            continue
        seen.add(name)
        widest = max(other.trained.inputs[partner] for partner in other.cast.partners)
        guard = settings.guard(run.people.y[: other.terms.training])
        refused = encrypted and other.terms.batch_size < guard.needed(widest)
        note = "The batch guard refuses this." if refused else ""
        yield _row(name, other, read_labels(other, sums_only=encrypted)[0], note)


def _readable(reading: Reading) -> Control:
    control = partial(
        Control, code="labels_readable", title="Do the labels stay with their holder?"
    )
    excess = reading.metrics["excess_auc"]
    figure = f"The attack's excess AUC is {described(excess, 'number')}"
    if excess.below(NOTABLE):
        return control(outcome="holds", message=f"{figure}, below {NOTABLE}.")
    if not excess.above(NOTABLE):
        message = f"{figure}: there are too few people to place it against {NOTABLE}."
        return control(outcome="not_tested", message=message)
    return control(
        outcome="noted",
        message=f"{figure}, and {quote(reading.partner)} reads "
        f"{described(reading.metrics['accuracy'])} of the training labels.",
        remedy="Use --model logistic with its defaults and fewer columns, or a small --epsilon.",
    )


def _isolated(readings: list[Reading], run: Run) -> Iterator[Control]:
    if not run.terms.encrypted or run.settings.ledger:
        return
    count = max(int(reading.metrics["isolated"].value or 0) for reading in readings)
    yield Control(
        code="isolated_people",
        title="Is everyone hidden in a sum?",
        outcome="noted" if count else "holds",
        message=f"For {count:,} of the training people, what a partner can solve from its "
        "gradient is mostly their own residual. An AUC over everyone hides that."
        if count
        else "Nobody's residual makes up more than half of what a partner can solve for them.",
        remedy="Use a larger batch, cap outliers, drop columns or add --epsilon." if count else "",
    )


def _attack_works(rows: list[Row]) -> Control:
    control = partial(Control, code="attack_failed", title="Does the attack work?")
    for row in rows:
        if row.name == "unprotected":
            read = row.metrics["accuracy"]
            message = f"Without protection it reads {described(read)} of the labels."
            return control(outcome="raised" if read.below(0.99) else "holds", message=message)
    return control(outcome="not_tested", message="No unprotected run was made for comparison.")
