"""Evaluating one defence: what its updates leak, what it proves and what it costs in accuracy."""

import copy
import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from leakgauge.attacks.inference import classifiers
from leakgauge.attacks.inference.generator import RecordGenerator, ShadowClients
from leakgauge.commands.gradients.infer.attacker import (
    CalibratedClassifier,
    FeaturesByAttacker,
    GameRunner,
    Posteriors,
    ShadowAttacker,
    extract_features,
    rank_classifiers,
    victim_mean,
)
from leakgauge.commands.gradients.infer.experiment import InferenceExperiment
from leakgauge.commands.gradients.infer.records import ShadowSplit, band_edges
from leakgauge.commands.gradients.infer.sampling import Trials, draw_batches
from leakgauge.commands.gradients.infer.updates import UpdateSource
from leakgauge.commands.shared.utility import utility_finding
from leakgauge.data.plain import plain_table
from leakgauge.data.records import Records
from leakgauge.data.splits import default_training_mask, sample_rows, sample_units
from leakgauge.dp.accounting import GaussianEvent, Ledger
from leakgauge.dp.entropy import Entropy
from leakgauge.evaluation.metric_names import TPR_1
from leakgauge.federated.horizontal.defences import UpdateDefence
from leakgauge.federated.horizontal.local_sgd import assign
from leakgauge.messages import Message
from leakgauge.report.policy import Policy
from leakgauge.report.schema import Row
from leakgauge.stats import information
from leakgauge.stats.arrays import Floats, Ints
from leakgauge.stats.epsilon import DELTA
from leakgauge.stats.estimate import Estimate
from leakgauge.stats.seeds import stream, subseed

_CLASSIFIER_NAMES = {
    "projection": "infer.classifier.projection",
    "discriminant": "infer.classifier.discriminant",
    "linear": "infer.classifier.linear",
    "naive_bayes": "infer.classifier.naive_bayes",
    "forest": "infer.classifier.forest",
    "mlp": "infer.classifier.mlp",
    "regression": "infer.classifier.regression",
}


@dataclass(frozen=True, kw_only=True)
class LeakageAfterRounds:
    """What is known after some rounds."""

    rounds: int
    auc: Estimate
    bits: Estimate
    bits_upper: Estimate


@dataclass(frozen=True, kw_only=True)
class DefenceEvaluation:
    """What the attackers heard of shadow and of victims' updates under a defence.

    Attributes:
        adaptive: The attacker who trained under that defence.
    """

    stage: GameRunner
    defence: UpdateDefence
    adaptive: ShadowAttacker
    check: FeaturesByAttacker
    victims: FeaturesByAttacker

    @classmethod
    def of(
        cls, stage: GameRunner, defence: UpdateDefence, static: ShadowAttacker | None = None
    ) -> Self:
        """An adaptive attacker may also choose the `static` one's learners."""
        same = static is not None and type(defence) is UpdateDefence
        adaptive = static if static and same else ShadowAttacker.of(stage, defence)
        attackers, game = [adaptive, *filter(None, [static])], stage.game
        return cls(
            stage=stage,
            defence=defence,
            adaptive=adaptive,
            check=extract_features(stage, game.check, defence, attackers, "check"),
            victims=extract_features(stage, game.victims, defence, attackers, "victims"),
        )

    @property
    def rounds(self) -> int:
        return int(self.stage.game.victims.rows.shape[1])

    def picks(self, rounds: int) -> list[CalibratedClassifier]:
        return rank_classifiers(self.stage.game, self.check, rounds)

    def answers(self, pick: CalibratedClassifier) -> Posteriors:
        return pick.answers(self.stage.game, self.stage.game.victims, self.victims)

    def level(self, picks: list[CalibratedClassifier]) -> LeakageAfterRounds:
        rounds, upper = picks[0].rounds, Estimate.missing(Message("infer.note.no_proof"))
        if (spent := self.defence.spent(rounds)) is not None:
            mu = self._moved * math.sqrt(rounds) / spent.noise
            upper = Estimate.exact(information.noise_bound(mu, self.stage.game.prior))
        return LeakageAfterRounds(
            rounds=rounds,
            auc=self.answers(picks[0]).auc(),
            bits=self.answers(max(picks, key=lambda pick: pick.bits)).bits(),
            bits_upper=upper,
        )

    def epsilons(self) -> dict[str, Estimate]:
        """A record is in one step of a round. A change of secret swaps it, which counts twice."""
        if (spent := self.defence.spent(self.rounds)) is None:
            return {}
        whole = spent.model_copy(update={"noise": spent.noise / (2 * self._moved)})
        return {"epsilon": proven_epsilon(spent), "epsilon_secret": proven_epsilon(whole)}

    def control(self, pick: CalibratedClassifier) -> Estimate:
        """The same attacker, with each play given the update of another at random."""
        stage, plays = self.stage, self.stage.game.victims
        order = stream(stage.seed, "control").permutation(len(plays))
        heard = {pick.attacker: self.victims[pick.attacker][order]}
        if plays.known is not None:
            swapped = replace(plays, rows=plays.rows[order])
            heard = extract_features(stage, swapped, self.defence, [pick.attacker], "control")
        return pick.answers(stage.game, plays, heard).auc()

    def errors(self, picks: list[CalibratedClassifier]) -> dict[str, Estimate]:
        """Where the secret is a number: by regression or by its band, as shadow data favours."""
        game = self.stage.game
        taught, checked, true = game.lesson.amounts, game.check.amounts, game.victims.amounts
        if taught is None or checked is None or true is None:
            return {}
        regress = classifiers.ridge_estimator(self.adaptive.lesson, taught)
        pick = max(picks, key=lambda pick: pick.bits)
        middles = np.array(
            [np.median(taught[game.lesson.truth == v]) for v in range(len(game.prior))]
        )
        on_shadow, on_victims = (
            [
                regress(heard[self.adaptive].mean(axis=1)),
                middles[
                    (np.exp(pick.answers(game, plays, heard).beliefs).cumsum(1) >= 0.5).argmax(1)
                ],
            ]
            for plays, heard in ((game.check, self.check), (game.victims, self.victims))
        )
        best = np.argmin([np.abs(guess - checked).mean() for guess in on_shadow])
        return {
            "error": victim_mean(np.abs(on_victims[best] - true), game.victims),
            "control_error": victim_mean(np.abs(np.median(taught) - true), game.victims),
        }

    @property
    def _moved(self) -> float:
        """How far the secret's records can move a round's sums, in clipping norms.

        The worst case is that they fill as few steps as they can, and all point one way.
        """
        batch = self.stage.sender.scene.sharing.batch_size
        full, rest = divmod(self.stage.game.touched, batch)
        return math.sqrt(full * batch**2 + rest**2)


def proven_epsilon(spent: GaussianEvent) -> Estimate:
    epsilon = Ledger(entries=(spent,), delta=DELTA).epsilon()
    return Estimate.exact(epsilon, note=Message("infer.note.delta", delta=DELTA))


SAMPLES = 256
_STOCK, _COLUMNS, _LEVELS, _BANDS = 600, 60, 12, 5


def generator_distances(duel: DefenceEvaluation, pool: ShadowSplit) -> dict[str, Estimate]:
    """Total variation between the samples' and the client's values, column by column."""
    game, seed, attacker = duel.stage.game, duel.stage.seed, duel.adaptive
    rng, levels = stream(seed, "generator"), _discretise(pool)
    starts = np.concatenate([[0], (levels.max(axis=0) + 1).cumsum()])
    places = levels + starts[:-1]

    def traits(held: Ints) -> Floats:
        """The share of each client's records that has each column's each value."""
        cells = places[held].reshape(len(held), -1) + starts[-1] * np.arange(len(held))[:, None]
        counts = np.bincount(cells.ravel(), minlength=len(held) * starts[-1])
        return counts.reshape(len(held), -1) / int(held.shape[1])

    def clients(plays: Trials, features: Floats) -> ShadowClients:
        assert plays.held is not None
        return ShadowClients(features, traits(plays.held))

    assert game.lesson.held is not None
    stock = traits(sample_rows(game.lesson.held.ravel(), _STOCK, rng)[:, None])
    generator = RecordGenerator.of(
        stock,
        clients(game.lesson, attacker.lesson),
        clients(game.check, duel.check[attacker].mean(axis=1)),
        subseed(seed, "generator"),
    )
    real = clients(game.victims, duel.victims[attacker].mean(axis=1))
    found = {}
    # Features are standardised, so zeros stand for the average update.
    for prefix, features in (("", real.features), ("control_", np.zeros_like(real.features))):
        gaps = np.abs(generator.sample(features, SAMPLES, rng) @ stock / SAMPLES - real.traits)
        by_column = np.add.reduceat(gaps, starts[:-1], axis=1) / 2
        found[f"{prefix}secret_distance"] = victim_mean(by_column[:, 0], game.victims)
        found[f"{prefix}distance"] = victim_mean(by_column.mean(axis=1), game.victims)
    return {name: found[name] for name in sorted(found, key=lambda n: ("secret" not in n, len(n)))}


def _discretise(pool: ShadowSplit) -> Ints:
    """The secret, the label and a table's first columns, in a few values or bands each."""
    assert pool.secret is not None
    x = pool.records.x
    columns = [pd.Series(pool.secret.amounts), pd.Series(pool.records.y, dtype=float)]
    if isinstance(x, pd.DataFrame):
        others = plain_table(x.drop(columns=x.columns[pool.inputs]).iloc[:, :_COLUMNS])
        columns += [column for _, column in others.items()]
    return np.column_stack([_coded(column, pool.lesson) for column in columns])


def _coded(column: "pd.Series[float]", shadow: Ints) -> Ints:
    """As the shadow records suggest. 0 is for what is missing or rare."""
    known = column.iloc[shadow].dropna()
    if column.dtype.kind == "f" and known.nunique() > _LEVELS:
        cuts = band_edges(known.to_numpy(), _BANDS)
        return np.where(column.isna(), 0, np.searchsorted(cuts, column) + 1)
    return np.asarray(known.value_counts().index[:_LEVELS].get_indexer(pd.Index(column)) + 1)


CLIENTS = 10
# Several defences shorten an update, and at one step size they would only look slow.
SERVER_RATES = (1, 4, 16)
_MOST_TESTED, _MOST_RETESTED = 10_000, 2000


@dataclass(frozen=True, kw_only=True)
class TrainingUtility:
    metrics: dict[str, Estimate]
    works: bool
    """Whether the model is clearly better than a trivial guess."""


def measure_utility(
    defence: UpdateDefence, sender: UpdateSource, pool: ShadowSplit, rounds: int, seed: int
) -> TrainingUtility:
    """A fifth of the records is held out. The server's rate is chosen on the others."""
    records, rng = pool.records, stream(seed, "training")
    train = default_training_mask(records.strata, records.units, rng)
    train, holdout = train & pool.own, ~train & pool.own
    rows = draw_batches(
        np.flatnonzero(train), rounds * CLIENTS, sender.scene.sharing.per_client, rng
    )
    used = sample_units(holdout, records.units, _MOST_TESTED, rng)
    used = used | sample_units(train, records.units, _MOST_RETESTED, rng)
    tested, train = records.take(np.flatnonzero(used)), train[used]
    entropy = Entropy.seeded(subseed(seed, "training"))
    tries = [
        _outputs(sender, np.split(rows, rounds), defence, rate, entropy, tested)
        for rate in SERVER_RATES
    ]

    def error(outputs: Floats) -> float:
        if tested.classes is None:
            return float(np.square(outputs[:, 0] - tested.y)[train].mean())
        return float((outputs.argmax(axis=1) != tested.y)[train].mean())

    spent = defence.spent(int(np.bincount(rows.ravel()).max()))
    cost = {} if spent is None else {"epsilon_training": proven_epsilon(spent)}
    name = "r2" if records.classes is None else "accuracy"
    best = min((each for each in tries if each is not None), key=error, default=None)
    if best is None:
        return TrainingUtility(
            metrics={name: Estimate.missing(Message("infer.note.diverged"))}, works=False
        )
    finding, control = utility_finding(best, tested, train, ~train, Policy({}))
    works = control.outcome == "holds"
    return TrainingUtility(metrics={name: finding.metrics[name], **cost}, works=works)


def _outputs(
    sender: UpdateSource,
    cohorts: list[Ints],
    defence: UpdateDefence,
    rate: float,
    entropy: Entropy,
    tested: Records,
) -> Floats | None:
    """After averaging each cohort's updates, at a rate that falls to 0. None if it diverges."""
    scene = sender.scene
    for done, cohort in enumerate(cohorts):
        step = replace(sender, scene=scene).sent(cohort, defence, entropy).mean(dim=0)
        step[: scene.size] *= rate * (1 - done / len(cohorts))
        scene = replace(scene, weights=scene.weights + step)
        if not step.sum().isfinite():
            return None
    model = copy.deepcopy(scene.model)
    assign(model.network, scene.weights)
    try:
        return model.outputs(tested)
    except ValueError:
        return None


PLOTTED_ROUNDS = 8


@dataclass(frozen=True, kw_only=True)
class DefenceResult:
    """A defence's figures.

    Attributes:
        attack: The static and the adaptive attacker's, as in the defence's row.
        attackers: Each learner's, with the chosen one as the headline.
        exposed: Of more than two values, the most exposed one and its AUC.
        first: After one round, where `last` is after all.
        growth: After more and more rounds, from a smaller game if only one was asked for.
    """

    defence: UpdateDefence
    attack: dict[str, Estimate]
    control: Estimate
    attackers: list[Row]
    exposed: tuple[str, Estimate] | None
    first: LeakageAfterRounds
    last: LeakageAfterRounds
    growth: list[LeakageAfterRounds]
    epsilons: dict[str, Estimate]
    informed: dict[str, Estimate]
    errors: dict[str, Estimate]
    distances: dict[str, Estimate]
    usefulness: TrainingUtility


def training_rounds(study: InferenceExperiment) -> int:
    """Two updates for every three plays."""
    return min(2 * study.trials // (3 * CLIENTS), 1000)


def evaluate_defence(
    study: InferenceExperiment,
    stage: GameRunner,
    defence: UpdateDefence,
    static: CalibratedClassifier,
    *,
    plots: bool,
) -> DefenceResult:
    """`static` was trained and chosen on undefended updates."""
    defence = stage.aimed(defence)
    duel = DefenceEvaluation.of(stage, defence, static.attacker)
    picks = duel.picks(duel.rounds)
    answers = {"static": duel.answers(static), "adaptive": duel.answers(picks[0])}
    growth = [*_levels(duel, below=duel.rounds), duel.level(picks)]
    first, last = growth[0], growth[-1]
    if plots and duel.rounds == 1:
        longer = DefenceEvaluation.of(study.smaller(rounds=PLOTTED_ROUNDS).stage(), defence)
        growth = _levels(longer, below=PLOTTED_ROUNDS + 1)
    informed = {}
    if (known := study.smaller(rounds=duel.rounds).informed()) is not None:
        rival = DefenceEvaluation.of(known, defence)
        best = rival.answers(rival.picks(duel.rounds)[0])
        informed = {"auc_informed": best.auc(), TPR_1: best.tpr()}
    return DefenceResult(
        defence=defence,
        attack={f"auc_{kind}": each.auc() for kind, each in answers.items()}
        | {f"{TPR_1}_{kind}": each.tpr() for kind, each in answers.items()},
        control=duel.control(picks[0]),
        attackers=[
            Row(
                name=_classifier_name(pick, static=pick.attacker is not duel.adaptive),
                metrics={"auc": duel.answers(pick).auc()},
                headline=pick is picks[0],
            )
            for pick in picks
            if pick.attacker is duel.adaptive or pick is picks[0]
        ],
        exposed=answers["adaptive"].most_exposed(),
        first=first,
        last=last,
        growth=growth,
        epsilons=duel.epsilons(),
        informed=informed,
        errors=duel.errors(picks),
        distances={} if stage.game.victims.held is None else generator_distances(duel, study.pool),
        usefulness=measure_utility(
            defence, study.sender, study.pool, training_rounds(study), study.seed
        ),
    )


def _classifier_name(pick: CalibratedClassifier, *, static: bool) -> Message:
    name = Message(_CLASSIFIER_NAMES[pick.learner])
    return Message("infer.classifier.trained_static", classifier=name) if static else name


def _levels(duel: DefenceEvaluation, *, below: int) -> list[LeakageAfterRounds]:
    """After 1, 2, 4 and so on rounds."""
    return [duel.level(duel.picks(2**power)) for power in range((below - 1).bit_length())]
