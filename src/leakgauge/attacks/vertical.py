"""Label inference and feature inference between the parties of a vertical federation."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy.special import expit, logit, softmax
from sklearn.base import ClassifierMixin
from sklearn.ensemble import ExtraTreesRegressor, HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression, RidgeCV

from leakgauge.stats.arrays import Floats, Ints

_PASSES = 12
_DETERMINED, _FEWEST_DETERMINED = 0.999, 3
# How far the joint model's logit may lie from the party's own, and how likely each distance is.
_OFFSETS = np.linspace(-3, 3, 13)
_LOG_WEIGHTS = -0.5 * _OFFSETS**2


@dataclass(frozen=True)
class GradientEquations:
    """The linear equations for the residuals that a partner has under encryption.

    For each batch, `basis.T @ residuals == values`, with an orthonormal basis.
    """

    bases: list[Floats]
    values: list[Floats]

    @classmethod
    def of(cls, columns: Sequence[Floats], sums: Sequence[Floats]) -> Self:
        bases, values = [], []
        for x, each in zip(columns, sums, strict=True):
            left, sizes, right = np.linalg.svd(x, full_matrices=False)
            kept = sizes > sizes[0] * 1e-10
            bases.append(left[:, kept])
            values.append(right[kept] @ each / sizes[kept, None])
        return cls(bases, values)

    @cached_property
    def least(self) -> Floats:
        """The smallest residuals that fit. A person's is their true one if their leverage is 1."""
        return np.concatenate([b @ v for b, v in zip(self.bases, self.values, strict=True)], axis=1)

    @cached_property
    def leverage(self) -> Floats:
        """How far the equations determine each person's residual, from 0 to 1.

        It is 1 in a batch with no more people than independent columns, and for anyone who alone
        has some input, or some combination of inputs, however large the batch.
        """
        return np.concatenate([np.square(basis).sum(axis=1) for basis in self.bases])

    def chances(
        self, prior: Floats, facts: Floats, sent: Floats, noise: float, output: int
    ) -> Floats:
        """Each person's chance of having the class, given the sums and a `prior` chance.

        A residual is the joint model's probability, which follows the score that the party `sent`,
        or is 1 below it. Expectation propagation uses that to settle people whom the equations
        alone leave open. The first batch's first sums are the best: all weights were 0, so its
        probabilities are known exactly. `facts` has 0 or 1 for known people, and NaN for others.
        A person's own fact helps with everyone's chance but theirs, so that one can learn from it.
        """
        prior = np.clip(prior, 1e-4, 1 - 1e-4)
        joint = expit(self._joint(logit(prior), sent, output)[:, None] + _OFFSETS)
        widths = np.tile(joint * (1 - joint) / 3, 2) ** 2 + noise**2
        first = slice(len(self.bases[0]))
        joint[first], widths[first] = 1 / max(self.values[0].shape[2], 2), noise**2 + 1e-8
        centres = np.hstack([joint, joint - 1])
        belief = np.where(np.isnan(facts), prior, np.clip(facts, 1e-9, 1 - 1e-9))
        weights, mean = _mixture_log_weights(belief), joint[:, len(_OFFSETS) // 2] - belief
        variance = belief * (1 - belief) + noise**2 + 1e-3
        for _ in range(_PASSES):
            seen, doubt = self._from_the_others(mean, variance, output)
            total = widths + doubt[:, None]
            fit = (seen[:, None] - centres) ** 2 / total + np.log(total)
            shares = softmax(weights - fit / 2, axis=1)
            places = centres + widths / total * (seen[:, None] - centres)
            best = (shares * places).sum(axis=1)
            within = widths * doubt[:, None] / total
            spread = (shares * (within + (places - best[:, None]) ** 2)).sum(axis=1)
            own = 1 / np.clip(1 / spread - 1 / doubt, 1 / (1 + noise**2), 1e4)
            # Half steps, since full ones can oscillate.
            mean = (mean + np.clip(best + own * (best - seen) / doubt, -2, 2)) / 2
            variance = (variance + own) / 2
        shares = softmax(_mixture_log_weights(prior) - fit / 2, axis=1)
        return np.asarray(shares[:, len(_OFFSETS) :].sum(axis=1))

    def _joint(self, prior: Floats, sent: Floats, output: int) -> Floats:
        """The likely joint logits. People who are determined show what the other parties added."""
        shown = logit(np.clip(self.least[-1, :, output] % 1, 1e-4, 1 - 1e-4)) - sent
        joint, start = prior.copy(), 0
        for basis in self.bases:
            rows = slice(start, start := start + len(basis))
            if (determined := self.leverage[rows] > _DETERMINED).sum() >= _FEWEST_DETERMINED:
                joint[rows] = sent[rows] + np.median(shown[rows][determined])
        return joint

    def _from_the_others(
        self, mean: Floats, variance: Floats, output: int
    ) -> tuple[Floats, Floats]:
        """What the sums say of each residual, given beliefs about all the others."""
        moves, pulls, start = [], [], 0
        for basis, values in zip(self.bases, self.values, strict=True):
            rows = slice(start, start := start + len(basis))
            through = basis @ np.linalg.inv(basis.T @ (variance[rows, None] * basis))
            sums = values[-1 if rows.start else 0, :, output]
            moves.append(through @ (sums - basis.T @ mean[rows]))
            pulls.append((through * basis).sum(axis=1))
        pull = np.maximum(np.concatenate(pulls), 1e-9)
        return mean + np.concatenate(moves) / pull, np.maximum(1 / pull - variance, 1e-9)


def _mixture_log_weights(chances: Floats) -> Floats:
    """The log-probability of each offset without the class, and then with it."""
    column = chances[:, None]
    return np.hstack([_LOG_WEIGHTS + np.log1p(-column), _LOG_WEIGHTS + np.log(column)])


# A party without the label guesses it from its gradients and from its own trained part.
#
# It follows the protocol, and knows the labels of a few people. Each attack gives a column of
# scores
# for each class, whose largest is its guess. The cost is one SVD for each batch and two small
# boosted classifiers.

# The rest reach the boosted classifiers only through the party's own score.
_MOST_COLUMNS = 200


@dataclass(frozen=True, kw_only=True)
class PartnerView:
    """All that one party has. The people who train come first.

    Attributes:
        x: Its encoded columns.
        own: What its finished part gives for each person.
        sent: The last score that it sent for each person who trains.
        gradients: For each person who trains: the first, the mean and the last that it received.
            Under encryption it has only equations for them.
        noise: The standard deviation of what was added to the labels, for each output or for all.
    """

    x: Floats
    own: Floats
    sent: Floats
    gradients: Floats | GradientEquations
    classes: int
    noise: Floats | float = 0.0


def infer_from_model(
    view: PartnerView, known: Ints, labels: Ints, seed: int
) -> Iterator[tuple[str, Floats]]:
    """Yield the id and class scores of each label inference attack that needs no gradient.

    These reach held-out people too.
    """
    yield "own_part", _by_own_part(view, known, labels)
    yield "own_columns", _fit_predict(_booster(seed), view, _own_features(view), known, labels)


def infer_from_gradients(
    view: PartnerView, known: Ints, labels: Ints, seed: int
) -> Iterator[tuple[str, Floats]]:
    """Yield the id and class scores of each label inference attack on the received gradients.

    A residual is a probability less the label, so it is negative only for the true class.
    """
    received, outputs = view.gradients, 1 if view.classes == 2 else view.classes
    gradients = received.least if isinstance(received, GradientEquations) else received
    people, signs = gradients.shape[1], np.sign(gradients[:, :, :outputs])
    # Trees split at quantiles, which miss the exact 0 that matters, so they get the signs too.
    signals = [_own_features(view)[:people], *gradients, *signs]
    for when, scores in zip(("first", "mean", "last"), -gradients[:, :, :outputs], strict=True):
        yield f"{when}_gradient", np.hstack([-scores, scores]) if outputs == 1 else scores
    if isinstance(received, GradientEquations):
        priors = _by_own_part(view, known, labels)[:people, -outputs:]
        facts, noise = np.full(priors.shape, np.nan), np.broadcast_to(view.noise, outputs)
        facts[known] = np.eye(view.classes)[labels][:, -outputs:]
        chances = np.column_stack(
            [
                received.chances(priors[:, at], facts[:, at], view.sent[:, at], noise[at], at)
                for at in range(outputs)
            ]
        )
        signals += [chances, received.leverage]
        yield "solved", np.hstack([1 - chances, chances]) if outputs == 1 else chances
    yield "everything", _fit_predict(_booster(seed), view, np.column_stack(signals), known, labels)


def _by_own_part(view: PartnerView, known: Ints, labels: Ints) -> Floats:
    return _fit_predict(LogisticRegression(max_iter=300), view, view.own, known, labels)


def _own_features(view: PartnerView) -> Floats:
    widest = np.argsort(-view.x.var(axis=0), kind="stable")[:_MOST_COLUMNS]
    return np.hstack([view.x[:, widest], view.own])


def _booster(seed: int) -> ClassifierMixin:
    return HistGradientBoostingClassifier(
        max_iter=60, max_leaf_nodes=8, min_samples_leaf=10, early_stopping=False, random_state=seed
    )


def _fit_predict(
    model: ClassifierMixin, view: PartnerView, x: Floats, known: Ints, labels: Ints
) -> Floats:
    scores = np.zeros((len(x), view.classes))
    if len(met := np.unique(labels)) == 1:
        scores[:, met] = 1
    else:
        scores[:, met] = model.fit(x[known], labels).predict_proba(x)
    return scores


# The party with the label guesses another's columns from the scores or embeddings that it got.
#
# It follows the protocol, and knows those columns for a few people. A linear party's scores at each
# step are one more projection of its columns, so over enough steps they can be inverted. The cost
# is
# one SVD, a ridge regression and a small forest.


def infer_features(
    own: Floats, received: Floats, known: Ints, columns: Floats, seed: int
) -> Iterator[Floats]:
    """Several guesses at everyone's encoded columns, from `columns` for the `known` people."""
    yield np.tile(np.median(columns, axis=0), (len(own), 1))
    yield np.tile(columns.mean(axis=0), (len(own), 1))
    x = np.hstack([own, _whiten(received)])
    ridge = RidgeCV(np.logspace(-6, 3, 10), alpha_per_target=True)
    yield ridge.fit(x[known], columns).predict(x).reshape(len(x), -1)
    x = np.hstack([x, received[:, -8:]])
    trees = ExtraTreesRegressor(30, min_samples_leaf=2, max_features=0.3, random_state=seed)
    targets = columns[:, 0] if columns.shape[1] == 1 else columns
    yield trees.fit(x[known], targets).predict(x).reshape(len(x), -1)


def _whiten(scores: Floats) -> Floats:
    """Whiten the scores, since the slight differences between steps may carry information."""
    left, sizes, _ = np.linalg.svd(scores - scores.mean(axis=0), full_matrices=False)
    return np.asarray(left[:, sizes > sizes.max(initial=0) * 1e-12] * np.sqrt(len(scores)))
