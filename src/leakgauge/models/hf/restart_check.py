"""Notice a `--fit` function that goes on training the audited classifier, not its base model.

Its references would know every training record, whether or not they were given it, and the audit
would find no difference. The token embeddings tell: fine-tuning turns those of the tokens that it
meets, and at most shrinks the rest.
"""

from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor, nn

from leakgauge.data.records import Records
from leakgauge.errors import InputError
from leakgauge.models.base import Model, Recipe
from leakgauge.models.hf.classifier import TextClassifier, TextEncoder

# The training set comes first. Of each of its first records, the opening was surely trained on.
_FEWEST_RECORDS, _MOST_RECORDS, _SHARE, _OPENING = 20, 1000, 0.05, 16
_FEWEST_WITNESSES = 5
_UNMOVED = 0.01


@dataclass(frozen=True)
class RestartCheck:
    """A recipe that refuses a model which kept the target's embeddings of tokens that it never met.

    Attributes:
        openings: The first tokens of some of the target's training records.
        embeddings: The direction of each of those tokens in the target.
    """

    recipe: Recipe
    openings: list[list[int]]
    embeddings: dict[int, Tensor]
    libraries: tuple[str, ...] = ("torch", "transformers")

    @classmethod
    def of(cls, recipe: Recipe, target: Any, encoder: TextEncoder, records: Records) -> Self:
        count = max(_FEWEST_RECORDS, min(round(_SHARE * len(records)), _MOST_RECORDS))
        rows = encoder.tokenize(records.x[:count])
        openings = [row["input_ids"][:_OPENING] for row in rows]
        tokens = sorted({token for opening in openings for token in opening})
        directions = (row.clone() for row in _directions(target, tokens))
        return cls(recipe, openings, dict(zip(tokens, directions, strict=True)))

    def describe(self) -> str:
        return self.recipe.describe()

    def fit(self, records: Records, seed: int) -> Model:
        model = self.recipe.fit(records, seed)
        if isinstance(model, TextClassifier) and self._continues_target(model, records):
            raise InputError(
                "--fit starts from the audited model's fine-tuned weights, which would hide its "
                "leak. Make it load the base model each time."
            )
        return model

    def _continues_target(self, model: TextClassifier, records: Records) -> bool:
        met = {token for row in model.encoder.tokenize(records.x) for token in row["input_ids"]}
        tokens, theirs = list(self.embeddings), torch.stack(list(self.embeddings.values()))
        size, width = model.network.get_input_embeddings().weight.shape
        witnesses = sum(not met.issuperset(opening) for opening in self.openings)
        if witnesses < _FEWEST_WITNESSES or size <= tokens[-1] or width != theirs.shape[1]:
            return False
        moved = (_directions(model.network, tokens) - theirs).norm(dim=1)
        is_met = torch.tensor([token in met for token in tokens])
        # Where the embeddings are frozen, nothing has moved, and nothing can be told.
        usual = moved[is_met].median() if is_met.any() else 0.0
        return bool(moved[~is_met].max() < _UNMOVED * usual)


def _directions(network: Any, tokens: list[int]) -> Tensor:
    rows = network.get_input_embeddings().weight.detach()[tokens]
    return nn.functional.normalize(rows.cpu().double())
