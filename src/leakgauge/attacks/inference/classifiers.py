"""The attack classifiers, trained on shadow updates, and their calibration."""

import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self, TypeAlias

import numpy as np
from scipy.special import expit, log_softmax, softmax
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.naive_bayes import GaussianNB
from sklearn.neural_network import MLPClassifier

from leakgauge.stats import information
from leakgauge.stats.arrays import Floats, Ints

SecretScorer: TypeAlias = Callable[[Floats], Floats]
"""From features to the logarithm of each value's probability, up to a constant for each row."""


@dataclass(frozen=True, kw_only=True)
class ShadowDataset:
    """Standardised features of shadow updates, and the secret behind each. Every value occurs.

    Attributes:
        amounts: The secret itself, where `values` are bands of a number.
        projected: How many of the first features are projections on noise-free gradients.
    """

    features: Floats
    values: Ints
    amounts: Floats | None
    projected: int
    seed: int


def _margin_scorer(classifier: Any) -> SecretScorer:
    """Score by the classifier's margins, which keep their order where probabilities round to 1."""

    def score(features: Floats) -> Floats:
        margin: Floats = classifier.decision_function(features)
        return np.column_stack([-margin, margin]) / 2 if margin.ndim == 1 else margin

    return score


def _probability_scorer(classifier: Any, floor: float) -> SecretScorer:
    return lambda features: np.log(classifier.predict_proba(features) + floor)


def fit_discriminant(shadow: ShadowDataset) -> SecretScorer:
    """Fit linear discriminant analysis to the shadow updates."""
    analysis = LinearDiscriminantAnalysis(solver="lsqr", shrinkage=0.02)
    return _margin_scorer(analysis.fit(shadow.features, shadow.values))


def fit_projection(shadow: ShadowDataset) -> SecretScorer:
    """Fit a discriminant to the projections on what the secret changes in a noise-free update.

    A learner that is shown noisy updates spends its examples on the noise, and so understates the
    leak. An attacker who knows the defence takes its directions from updates with the noise left
    out, and learns from noisy ones only how to weigh those few.
    """
    score = fit_discriminant(replace(shadow, features=shadow.features[:, : shadow.projected]))
    return lambda features: score(features[:, : shadow.projected])


def fit_logistic(shadow: ShadowDataset) -> SecretScorer:
    return _margin_scorer(
        LogisticRegression(C=0.1, max_iter=60).fit(shadow.features, shadow.values)
    )


def fit_naive_bayes(shadow: ShadowDataset) -> SecretScorer:
    bayes = GaussianNB(var_smoothing=1e-3).fit(shadow.features, shadow.values)
    scorer: SecretScorer = bayes.predict_joint_log_proba
    return scorer


def fit_forest(shadow: ShadowDataset) -> SecretScorer:
    forest = ExtraTreesClassifier(60, min_samples_leaf=3, random_state=shadow.seed)
    return _probability_scorer(forest.fit(shadow.features, shadow.values), 1e-3)


def fit_mlp(shadow: ShadowDataset) -> SecretScorer:
    network = MLPClassifier(
        (64,), alpha=0.3, learning_rate_init=3e-3, max_iter=25, random_state=shadow.seed
    )
    return _probability_scorer(network.fit(shadow.features, shadow.values), 1e-12)


def ridge_estimator(features: Floats, amounts: Floats) -> Callable[[Floats], Floats]:
    """Fit ridge regression, and return a predictor that stays within the range of `amounts`."""
    ridge = RidgeCV(np.geomspace(1e-2, 1e6, 9)).fit(features, amounts)
    return lambda seen: ridge.predict(seen).clip(amounts.min(), amounts.max())


def fit_regression(shadow: ShadowDataset) -> SecretScorer:
    """Score the bands of a numeric secret by regressing on the number itself.

    A band's probability is the share of the estimate's spread that falls in it.
    """
    amounts, values = shadow.amounts, shadow.values
    assert amounts is not None
    estimate = ridge_estimator(shadow.features, amounts)
    spread = np.abs(estimate(shadow.features) - amounts).mean() + 1e-6 * amounts.std()
    ends = [amounts[values < v].max() + amounts[values == v].min() for v in np.unique(values)[1:]]
    cuts = np.array([-np.inf, *ends, np.inf]) / 2

    def score(features: Floats) -> Floats:
        below = expit((cuts - estimate(features)[:, None]) / (0.7 * spread))
        return np.asarray(np.log(np.diff(below, axis=1) + 1e-12))

    return score


CLASSIFIERS: Mapping[str, Callable[[ShadowDataset], SecretScorer]] = {
    "projection": fit_projection,
    "discriminant": fit_discriminant,
    "linear": fit_logistic,
    "naive_bayes": fit_naive_bayes,
    "forest": fit_forest,
    "mlp": fit_mlp,
}

_MOST_FEATURES = 160
_FAR = 30
_TRUSTS = np.geomspace(1e-5, 10, 61)


@dataclass(frozen=True, kw_only=True)
class FeatureScaler:
    """Standardises features, and keeps those whose means differ most between the values."""

    kept: Ints
    centre: Floats
    scale: Floats

    @classmethod
    def of(cls, features: Floats, values: Ints, projected: int) -> Self:
        features = features.astype(np.float64)
        centre, scale = features.mean(axis=0), features.std(axis=0)
        scale = np.where(scale > 1e-7 * np.abs(centre), scale, 1)
        flags = np.eye(values.max() + 1)[values]
        gaps = (flags.T @ ((features - centre) / scale)) ** 2 / flags.sum(axis=0)[:, None]
        worth = gaps.sum(axis=0)
        worth[:projected] = np.inf
        kept = np.argsort(-worth, kind="stable")[:_MOST_FEATURES]
        return cls(kept=kept, centre=centre[kept], scale=scale[kept])

    def __call__(self, features: Floats) -> Floats:
        return np.asarray(((features[..., self.kept] - self.centre) / self.scale).clip(-_FAR, _FAR))


@dataclass(frozen=True, kw_only=True)
class AttackClassifiers:
    """Every attack classifier, fitted to the same shadow updates.

    Attributes:
        shares: How common each value was among those updates.
    """

    scale: FeatureScaler
    scorers: Mapping[str, SecretScorer]
    shares: Floats

    @classmethod
    def of(
        cls,
        features: Floats,
        values: Ints,
        *,
        amounts: Floats | None = None,
        projected: int,
        seed: int,
    ) -> Self:
        scale = FeatureScaler.of(features, values, projected)
        # A hair of noise, since several learners divide by a spread that may be exactly 0.
        jitter = np.random.default_rng(seed).normal(0, 1e-6, (len(values), len(scale.kept)))
        shadow = ShadowDataset(
            features=scale(features) + jitter,
            values=values,
            amounts=amounts,
            projected=projected,
            seed=seed,
        )
        with warnings.catch_warnings():
            # They are stopped early on purpose, and judged on other shadow data.
            warnings.simplefilter("ignore", ConvergenceWarning)
            scorers = {name: learn(shadow) for name, learn in CLASSIFIERS.items()}
        if amounts is not None:
            scorers["regression"] = fit_regression(shadow)
        return cls(scale=scale, scorers=scorers, shares=np.bincount(values) / len(values))

    def evidence(self, name: str, features: Floats) -> Floats:
        """Return each secret value's log-likelihood, summed over the rounds.

        `features` are already scaled, and indexed by trial, round and feature.
        """
        trials, rounds, _ = features.shape
        scores = self.scorers[name](features.reshape(trials * rounds, -1))
        each = log_softmax(scores - np.log(self.shares), axis=1)
        return np.asarray(each.reshape(trials, rounds, -1).sum(axis=1))


def calibrate(evidence: Floats, values: Ints, prior: Floats) -> tuple[float, float]:
    """Fit a temperature on shadow data: return the best factor on `evidence`, and its bits.

    It is below 1 for an attacker that overfits, and for rounds that repeat each other.
    """
    weights, cases = information.weights(values, prior), np.arange(len(values))

    def bits(trust: float) -> float:
        beliefs = softmax(trust * evidence + np.log(prior), axis=1)
        return float(weights @ information.gains(beliefs, prior)[cases, values])

    gained, trust = max((bits(trust), float(trust)) for trust in _TRUSTS)
    return trust, gained
