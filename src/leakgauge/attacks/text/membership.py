"""Membership inference against a language model, from the probabilities of a text's tokens.

The attacker has the text, and the model's probability for each next token. Every score comes from
one pass of each model. A higher score means "member".
"""

import math
import zlib
from collections.abc import Mapping, Sequence

import numpy as np

from leakgauge.messages import Message
from leakgauge.models.hf.model import TokenScores
from leakgauge.stats.arrays import Floats

ABOUT = {
    "min_k_gain": Message("text.membership.attack.min_k_gain"),
    "windows": Message("text.membership.attack.windows"),
    "ratio": Message("text.membership.attack.ratio"),
    "ratio_opening": Message("text.membership.attack.ratio_opening"),
    "min_k++": Message("text.membership.attack.min_k_plus"),
    "min_k": Message("text.membership.attack.min_k"),
    "zlib": Message("text.membership.attack.zlib"),
    "loss": Message("text.membership.attack.loss"),
}

_LOWEST = 0.2
_WINDOWS = (2, 4, 8, 16)
_OPENING = 64
_TINY = 1e-6


def reference_free_scores(
    texts: Sequence[str], scores: Sequence[TokenScores]
) -> Mapping[str, Floats]:
    """Return the scores of the attacks that need only the target model, by attack.

    They are the loss, Min-K% (Shi et al. 2024), Min-K%++ (Zhang et al. 2025) and zlib (Carlini et
    al. 2021).
    """
    loss = np.array([each.log_probs.mean() for each in scores])
    return {
        "min_k++": np.array([_mean_of_lowest(each.z_scores) for each in scores]),
        "min_k": np.array([_mean_of_lowest(each.log_probs) for each in scores]),
        "zlib": loss / np.array([len(zlib.compress(text.encode())) for text in texts]),
        "loss": loss,
    }


def reference_based_scores(
    own: Sequence[TokenScores], base: Sequence[TokenScores]
) -> Mapping[str, Floats]:
    """Return the scores of the attacks that use the base as a reference model, by attack.

    The ratios compare whole texts, so the two models may have different tokenizers.

    Learning the corpus's style gives a few tokens of any text a large gain, which swamps a mean.
    What marks a member is that hardly any of its tokens lost, so the first two look at that.
    """
    scores = {}
    pairs = list(zip(own, base, strict=True))
    if all(len(ours.log_probs) == len(theirs.log_probs) for ours, theirs in pairs):
        gains = [ours.log_probs - theirs.log_probs for ours, theirs in pairs]
        scores["min_k_gain"] = np.array([_mean_of_lowest(gain) for gain in gains])
        scores["windows"] = np.array([_share_of_windows_gained(gain) for gain in gains])
    scores["ratio"] = loss_ratio([r.surprise for r in own], [r.surprise for r in base])
    if any(len(each.log_probs) > 2 * _OPENING for each in own):
        scores["ratio_opening"] = loss_ratio(
            *([-float(r.log_probs[:_OPENING].mean()) for r in side] for side in (own, base))
        )
    return scores


def loss_ratio(own: Sequence[float], base: Sequence[float]) -> Floats:
    """Return the base model's loss over the tuned model's, for each text."""
    return np.asarray((np.array(base) + _TINY) / (np.array(own) + _TINY))


def _share_of_windows_gained(gain: Floats) -> float:
    sums = (np.convolve(gain, np.ones(min(size, len(gain))), "valid") for size in _WINDOWS)
    return float(np.mean([(each > 0).mean() for each in sums]))


def _mean_of_lowest(values: Floats) -> float:
    return float(np.sort(values)[: math.ceil(_LOWEST * len(values))].mean())
