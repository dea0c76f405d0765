"""One batched pass over texts, which keeps three numbers a token and none a word of vocabulary."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from leakgauge.core.arrays import Floats, Mask
from leakgauge.models.language.model import LanguageModel, alike, padded, windows

# No chance counts as less than e to this power, so that a token ruled out keeps scores finite.
_FLOOR = -1e4


@dataclass(frozen=True)
class Reading:
    """What a model made of a text's tokens. Without an opening, the first is not predicted.

    Attributes:
        log_probs: The log-chance of each token.
        z_scores: The same, in standard deviations from what the model expected at that place.
        greedy: Whether each was the model's first choice.
    """

    log_probs: Floats
    z_scores: Floats
    greedy: Mask

    @property
    def surprise(self) -> float:
        """In nats, for the whole text."""
        return -float(self.log_probs.sum())


@torch.no_grad()
def read(
    model: LanguageModel, texts: Sequence[str], tell: Callable[[int, int], None] | None = None
) -> list[Reading]:
    """A long text is read in windows. `tell` hears how many batches are done, of how many."""
    cut = [windows([*model.prefix_tokens, *tokens], model.window) for tokens in model.encode(texts)]
    pieces = [piece for own in cut for piece in own]
    results: dict[int, Floats] = {}
    batches = list(alike([len(piece) for piece in pieces], model.tokens_at_once, shortest=0.8))
    for done, batch in enumerate(batches, 1):
        tokens = padded([pieces[at] for at in batch]).to(model.network.device)
        logits = model.logits(tokens[:, :-1])
        for row, at in enumerate(batch):
            end = len(pieces[at])
            results[at] = _figures(
                model.log_probabilities(logits[row, : end - 1]), tokens[row, 1:end]
            )
        del logits
        if tell:
            tell(done, len(batches))
    parts = (results[at] for at in range(len(pieces)))
    joined = (np.hstack([np.empty((3, 0)), *(next(parts) for _ in own)]) for own in cut)
    return [Reading(log_probs, z_scores, greedy > 0) for log_probs, z_scores, greedy in joined]


def _figures(log_probs: Tensor, truth: Tensor) -> Floats:
    own = log_probs.clamp_(min=_FLOOR).gather(1, truth[:, None])[:, 0]
    greedy, weights = log_probs.argmax(1) == truth, log_probs.exp()
    centre = (weights * log_probs).sum(1)
    spread = weights.mul_(log_probs.sub_(centre[:, None]).square_()).sum(1).sqrt()
    z_scores = (own - centre) / spread.clamp(min=1e-4)
    return torch.stack([own, z_scores, greedy.to(own.dtype)]).cpu().numpy()
