"""Was this text trained on? The attacker has it, and the model's chance for each next token.

Every score comes from one pass of each model. A higher score means "member".
"""

import math
import zlib
from collections.abc import Mapping, Sequence

import numpy as np

from leakgauge.models.hf.model import TokenScores
from leakgauge.stats.arrays import Floats

ABOUT = {
    "min_k_gain": "The fifth of tokens that gained least over the base model.",
    "windows": "The share of short stretches that are likelier than for the base model.",
    "ratio": "The base model's loss over this model's.",
    "ratio_opening": "The same on a record's first tokens, in case training cut it short.",
    "min_k++": "Min-K%++: the least likely fifth of tokens, against what the model expected.",
    "min_k": "Min-K%: the least likely fifth of tokens.",
    "zlib": "The loss over the text's compressed size.",
    "loss": "The mean loss of its tokens.",
}

_LOWEST = 0.2
_WINDOWS = (2, 4, 8, 16)
_OPENING = 64
_TINY = 1e-6


def reference_free_scores(
    texts: Sequence[str], readings: Sequence[TokenScores]
) -> Mapping[str, Floats]:
    """Shi et al. 2024 (Min-K%), Zhang et al. 2025 (Min-K%++), Carlini et al. 2021 (zlib)."""
    loss = np.array([reading.log_probs.mean() for reading in readings])
    return {
        "min_k++": np.array([_mean_of_lowest(reading.z_scores) for reading in readings]),
        "min_k": np.array([_mean_of_lowest(reading.log_probs) for reading in readings]),
        "zlib": loss / np.array([len(zlib.compress(text.encode())) for text in texts]),
        "loss": loss,
    }


def reference_based_scores(
    own: Sequence[TokenScores], base: Sequence[TokenScores]
) -> Mapping[str, Floats]:
    """The ratios compare whole texts, so the two models may have different tokenizers.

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
    if any(len(reading.log_probs) > 2 * _OPENING for reading in own):
        scores["ratio_opening"] = loss_ratio(
            *([-float(r.log_probs[:_OPENING].mean()) for r in side] for side in (own, base))
        )
    return scores


def loss_ratio(own: Sequence[float], base: Sequence[float]) -> Floats:
    return np.asarray((np.array(base) + _TINY) / (np.array(own) + _TINY))


def _share_of_windows_gained(gain: Floats) -> float:
    sums = (np.convolve(gain, np.ones(min(size, len(gain))), "valid") for size in _WINDOWS)
    return float(np.mean([(each > 0).mean() for each in sums]))


def _mean_of_lowest(values: Floats) -> float:
    return float(np.sort(values)[: math.ceil(_LOWEST * len(values))].mean())
