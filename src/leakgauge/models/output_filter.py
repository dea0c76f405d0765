"""Output filters: how much of a prediction callers see. The service and the audit share them."""

import re
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np

from leakgauge.errors import InputError, quote
from leakgauge.models.signals import fill_hidden_classes
from leakgauge.stats.arrays import Floats

# A float64 holds no more decimals than this.
MAX_DIGITS = 15
_FORM = re.compile(r"(full|labels)|(round|top) *: *(-?[0-9]{1,6})")


@dataclass(frozen=True)
class OutputFilter:
    """A filter on a model's outputs: full, round:N, top:K or labels.

    Attributes:
        size: The N decimals that `round` keeps, or the K classes that `top` does.
    """

    kind: Literal["full", "round", "top", "labels"] = "full"
    size: int = 0

    @classmethod
    def parse(cls, text: object) -> Self:
        form = _FORM.fullmatch(text.strip().lower()) if isinstance(text, str) else None
        if form is None:
            raise InputError(
                f"--outputs cannot be {quote(text)}. Use full, round:N (decimals, as in round:1), "
                "top:K (the likeliest classes, as in top:3) or labels."
            )
        if form[1]:
            return cls("full" if form[1] == "full" else "labels")
        size = int(form[3])
        if form[2] == "top":
            if size < 1:
                raise InputError(f"--outputs top:K needs K of 1 or more, not {size}.")
            return cls("top", size)
        if abs(size) > MAX_DIGITS:
            raise InputError(f"--outputs round:N keeps at most {MAX_DIGITS} digits, not {size}.")
        return cls("round", size)

    @property
    def name(self) -> str:
        return f"{self.kind}:{self.size}" if self.kind in ("round", "top") else self.kind

    @property
    def coarse(self) -> bool:
        """Whether it hides so much of a probability that asking about similar records pays."""
        return self.kind == "labels" or (self.kind == "round" and self.size <= 2)

    def check(self, *, regression: bool) -> None:
        """Refuse a filter that means nothing for this kind of model."""
        if regression and self.kind in ("top", "labels"):
            raise InputError(
                f"--outputs {self.name} is for classifiers, and this model predicts a number. Use "
                "full or round:N; round:-3 gives whole thousands."
            )
        if not regression and self.kind == "round" and self.size < 0:
            raise InputError(
                f"--outputs {self.name} would round every probability to 0. Use round:1 or more, "
                "or labels."
            )

    def apply(self, outputs: Floats, *, regression: bool) -> Floats:
        """Filter a model's outputs. A class that is hidden or rounds to 0 becomes -inf.

        Nothing is scaled back up, so a row may sum to less than 1, or round to all zeros. Of
        classes that tie, the first counts as the likelier.
        """
        self.check(regression=regression)
        if self.kind == "full":
            return outputs
        if regression:
            # Adding 0 drops the sign of -0.0, which would tell the side that it came from.
            return np.round(outputs, self.size) + 0.0
        if self.kind == "round":
            with np.errstate(divide="ignore"):
                return np.asarray(np.log(np.round(np.exp(outputs), self.size)))
        rows = np.arange(len(outputs))[:, None]
        shown = np.full_like(outputs, -np.inf)
        if self.kind == "labels":
            shown[rows, outputs.argmax(axis=1)[:, None]] = 0.0
        else:
            best = np.argsort(-outputs, axis=1, kind="stable")[:, : self.size]
            shown[rows, best] = outputs[rows, best]
        return shown

    def seen(self, outputs: Floats, *, regression: bool) -> Floats:
        """What a caller can make of the filtered outputs: rows that sum to 1 again."""
        shown = self.apply(outputs, regression=regression)
        return shown if regression or self.kind == "full" else fill_hidden_classes(shown)


FULL = OutputFilter()
