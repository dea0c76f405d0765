"""The target's representation of a person: principal components of its own columns.

They need no labels, so all of its people help to find them. That is what lets a few sums over a
few common people carry most of what those people could teach.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.kernel_approximation import RBFSampler
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import FeatureUnion, Pipeline
from sklearn.preprocessing import FunctionTransformer

from leakgauge.data.records import Records
from leakgauge.errors import InputError
from leakgauge.models.sklearn.builtin import build_pipeline
from leakgauge.stats.arrays import Floats, Mask, Values
from leakgauge.stats.seeds import stream, subseed

_SAMPLE, _WAVES, _MOST_STRAIGHT, _MOST_CURVED = 5_000, 256, 256, 96


@dataclass(frozen=True, kw_only=True)
class Directions:
    """Principal components of the columns and of random Fourier features, the largest first.

    Attributes:
        encoder: From a table to features.
        axes: From centred features to directions.
        curved: Which directions come from the Fourier features.
    """

    encoder: Any
    centre: Floats
    axes: Floats
    curved: Mask

    @classmethod
    def of(cls, x: pd.DataFrame, seed: int) -> Self:
        rows = stream(seed, "transfer sample").permutation(len(x))[:_SAMPLE]
        records = Records(x=x, y=np.zeros(len(x), int), classes=np.arange(2))
        steps = build_pipeline("logistic", records, {}, portable=True)[:-1]
        # Taming outliers also keeps any one person from dominating a sum.
        plain = Pipeline([*steps.steps, ("tame", FunctionTransformer(np.arcsinh))])
        inputs = plain.set_params(encode__sparse_threshold=0).fit(x).transform(x.iloc[rows])
        spread = float(inputs.var(axis=0).sum())
        if spread < 1e-9:
            raise InputError(
                "The target's columns are the same for everyone. Check --to and --drop."
            )
        waves = RBFSampler(
            gamma=0.25 / spread, n_components=_WAVES, random_state=subseed(seed, "transfer waves")
        )
        both = FeatureUnion(
            [("columns", "passthrough"), ("waves", waves)],
            transformer_weights={"waves": (2 * spread) ** 0.5},
        )
        features = both.fit_transform(inputs).astype(np.float64)
        centre, width = features.mean(axis=0), inputs.shape[1]
        features -= centre
        covariance = features.T @ features / len(features)

        whole = np.eye(len(centre))
        straight, sizes = _principal_components(
            covariance, whole[:, :width], _MOST_STRAIGHT, spread
        )
        rest = whole[:, width:] - straight @ (straight.T @ covariance[:, width:] / sizes[:, None])
        curved, further = _principal_components(covariance, rest, _MOST_CURVED, spread)
        order = np.argsort(-np.concatenate([sizes, further]), kind="stable")
        axes = np.hstack([straight, curved])[:, order] / spread**0.5
        return cls(
            encoder=Pipeline([*plain.steps, ("features", both)]),
            centre=centre,
            axes=axes,
            curved=order >= len(sizes),
        )

    def place(self, x: pd.DataFrame) -> Floats:
        """Project a table, with a row for each person and a column for each direction."""
        return np.asarray((self.encoder.transform(x) - self.centre) @ self.axes)

    def estimator(self, weights: Floats, bias: float, classes: Values) -> Any:
        """A scikit-learn pipeline whose log-odds are `bias + place(x) @ weights`."""
        last, slopes = LogisticRegression(), self.axes @ weights
        last.coef_, last.intercept_ = slopes[None], np.array([bias - self.centre @ slopes])
        last.classes_, last.n_features_in_ = classes, len(slopes)
        return Pipeline([*self.encoder.steps, ("model", last)])


def _principal_components(
    covariance: Floats, span: Floats, most: int, spread: float
) -> tuple[Floats, Floats]:
    """The leading components within `span`, and their variances."""
    sizes, vectors = np.linalg.eigh(span.T @ covariance @ span)
    kept = np.flatnonzero(sizes > 1e-6 * spread)[::-1][:most]
    return span @ vectors[:, kept], sizes[kept]
