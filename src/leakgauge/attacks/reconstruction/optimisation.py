"""Gradient inversion by optimisation: Deep Leakage, Inverting Gradients and TabLeak."""

from collections.abc import Callable
from functools import partial

import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor

from leakgauge.attacks.reconstruction.domain import ImageDomain, TableDomain
from leakgauge.attacks.reconstruction.matching import GradientMatcher, adam, lbfgs
from leakgauge.attacks.reconstruction.view import ObservedUpdate, SearchBudget

_LONGER = 3
"""Deep Leakage's steps are cheaper than the other attacks', and it needs more of them."""


def deep_leakage(matcher: GradientMatcher, budget: SearchBudget) -> Tensor:
    """Deep Leakage from Gradients (Zhu, Liu and Han 2019): L-BFGS on the squared distance.

    The attacker sees the update and knows or recovers the labels. A step costs about three
    gradients. It does best on smooth networks.
    """
    found = starting_points(matcher.view, budget)
    for x in found.split(1):
        x = x.detach()
        offsets = matcher.offsets(x)
        objective = partial(matcher.mismatch, x, offsets, weighed=False)
        lbfgs(objective, [x, offsets], matcher.view.space.bounds(x), _LONGER * budget.iterations)
    return matcher.nearest(found)


def starting_points(view: ObservedUpdate, budget: SearchBudget) -> Tensor:
    """Return a starting batch for each restart, near the average record.

    From pure noise, whatever the gradient says little about would stay noise.
    """
    blank = view.blank()
    noise = budget.noise(blank) * view.public.std(dim=0)
    noise[0] *= 0.01
    return (blank + 0.3 * noise).clamp(*view.space.bounds(blank))


_ADAM_RATE = 0.2
"""In standard deviations of the inputs."""
_SMOOTHING = 3.0


def inverting_gradients(matcher: GradientMatcher, budget: SearchBudget) -> Tensor:
    """Inverting Gradients (Geiping et al. 2020): Adam on cosine distance and total variation.

    The attacker sees the update and knows or recovers the labels. The cosine is taken after
    whitening, and ReLU is smoothed. A step costs about four gradients.
    """
    found = starting_points(matcher.view, budget)
    # Rows are small enough for all restarts to go together.
    for x in found.split(1 if isinstance(matcher.view.space, ImageDomain) else len(found)):
        x = x.detach()
        offsets = matcher.offsets(x)
        mismatch = partial(matcher.mismatch, x, offsets, cosine=True, soft=True)
        minimise_with_prior(matcher.view, mismatch, [x, offsets], budget.iterations)
    return matcher.nearest(found)


def minimise_with_prior(
    view: ObservedUpdate, mismatch: Callable[[], Tensor], unknowns: list[Tensor], steps: int
) -> None:
    """Lower `mismatch` by changing the records, `unknowns[0]`, and keep images smooth."""
    x, space = unknowns[0], view.space

    def objective() -> Tensor:
        # On the log scale, smoothness matters less and less as the fit improves.
        fit = (mismatch() + 1e-12).log() / 2
        return fit + _SMOOTHING * space.roughness(x) if isinstance(space, ImageDomain) else fit

    adam(objective, unknowns, space.bounds(x), steps, _ADAM_RATE * float(view.public.std()))


_TABLEAK_RATE = 0.2
_NUMBER_STEP = 0.5
"""The standard deviations that a number moves for each unit of its unknown."""
_LARGEST_LOGIT = 12.0


class _SoftmaxRelaxation:
    """A continuous form of table rows, in which categories and flags are softmaxes of logits."""

    def __init__(self, cells: TableDomain) -> None:
        self.cells = cells
        # Numbers share one last group, whose softmax is not used.
        count = len(cells.choices)
        self.group = torch.full_like(cells.low, count, dtype=torch.int64)
        self.none = cells.low.new_ones(count + 1)
        for at, (inputs, optional) in enumerate(cells.choices):
            self.group[inputs], self.none[at] = at, optional
        self.number = self.group == count
        self.step = _NUMBER_STEP * cells.spread.clamp_min(1e-30)

    def rows(self, z: Tensor) -> Tensor:
        odds = z.masked_fill(self.number, 0).exp()
        totals = self.none.expand(*z.shape[:-1], -1).index_add(-1, self.group, odds)
        shares = odds / totals.index_select(-1, self.group)
        low, high = self.cells.low, self.cells.high
        return low + torch.where(self.number, z * self.step, shares * (high - low))

    def start(self, public: Tensor) -> Tensor:
        """Mean numbers, and categories halfway between even odds and their frequencies."""
        mean = public.mean(dim=0)
        logits = (self.cells.shares(mean).clamp_min(0) + 0.01).log() / 2
        return torch.where(self.number, (mean - self.cells.low) / self.step, logits)

    def box(self) -> tuple[Tensor, Tensor]:
        top = (self.cells.high - self.cells.low) / self.step
        low = torch.zeros_like(top).where(self.number, -_LARGEST_LOGIT)
        return low, top.where(self.number, _LARGEST_LOGIT)


def tableak(matcher: GradientMatcher, budget: SearchBudget) -> Tensor:
    """Recover table rows with categories, after TabLeak (Vero et al. 2023).

    The attacker sees the update, knows the columns, and knows or recovers the labels. A category is
    searched for as a softmax over its values. The restarts run together, and their median is one
    more candidate. Unlike in the paper, the distance is taken after whitening and ReLU is smoothed.
    """
    view = matcher.view
    assert isinstance(view.space, TableDomain)
    relaxed = _SoftmaxRelaxation(view.space)
    z = (relaxed.start(view.public) + 0.3 * budget.noise(view.blank())).clamp(*relaxed.box())
    offsets = matcher.offsets(z)

    def objective() -> Tensor:
        return (matcher.mismatch(relaxed.rows(z), offsets, soft=True) + 1e-12).log()

    adam(objective, [z, offsets], relaxed.box(), budget.iterations, _TABLEAK_RATE)
    found = relaxed.rows(z)
    best = matcher.nearest(found)
    lined_up = [rows[_order(view.space, best, rows)] for rows in found]
    return matcher.nearest([best, torch.stack(lined_up).quantile(0.5, dim=0)])


def _order(cells: TableDomain, like: Tensor, rows: Tensor) -> list[int]:
    """The order of `rows` that is most like `like`."""
    agreement = cells.agreement(like, rows, _NUMBER_STEP).cpu().numpy()
    return list(linear_sum_assignment(agreement, maximize=True)[1].tolist())
