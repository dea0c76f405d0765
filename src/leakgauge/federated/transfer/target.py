"""The target's side of federated transfer learning: it fits a model from a few encrypted sums.

Liu et al. ("Secure Federated Transfer Learning") minimise, over the common people, a label loss
plus the distance between the two parties' representations. Here both terms are squared errors and
the target's last layer is linear, so the minimum depends on the source only through one set of
sums. One exchange replaces their round for each step.
"""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import brentq, minimize
from scipy.special import expit

from leakgauge.crypto.products import MAX_COLUMN, Multiplier, PackingLayout, remove_masks
from leakgauge.federated.messages import SignedMessage
from leakgauge.federated.transfer.directions import Directions
from leakgauge.federated.transfer.source import UNIT, EncryptedValues, SumsRequest
from leakgauge.federated.transport import Conversation
from leakgauge.federated.vertical.rpc import request, unpack_floats
from leakgauge.stats.arrays import Floats, Ints, Mask

# Prior variances of a weight, in units of the noise, and how much more a curved direction gets.
_PRIORS = np.geomspace(1e-3, 1e3, 25)
_CURVES = (0.03, 1.0, 30.0)
_CORRECTIONS = np.geomspace(0.03, 300, 9)


def ridge_from_sums(z: Floats, sums: Floats, squares: float, curved: Mask) -> Floats:
    """Fit ridge regression of t on centred `z`, knowing only `z.T @ t` and t's sum of squares."""
    gram, best, weights = z.T @ z, -np.inf, np.zeros(z.shape[1])
    for curve in _CURVES:
        scale = np.where(curved, curve**0.5, 1.0)
        sizes, vectors = np.linalg.eigh(gram * scale * scale[:, None])
        sizes, along = sizes.clip(0), vectors.T @ (scale * sums)
        for prior in _PRIORS:
            solved = along / (sizes + 1 / prior)
            unexplained = max(squares - float(along @ solved), 1e-6 * len(z))
            evidence = -np.log1p(prior * sizes).sum() - (len(z) - 1) * np.log(unexplained)
            if evidence > best:
                best, weights = evidence, scale * (vectors @ solved)
    return weights


def to_log_odds(z: Floats, weights: Floats, share: float) -> tuple[Floats, float]:
    """Convert a linear fit of a 0/1 label to log-odds, as in discriminant analysis.

    The bias makes the mean chance of the people `z` equal to `share`.
    """
    total = share * (1 - share)
    slopes = weights / max(total - float((z @ weights).var()), 0.1 * total)
    scores = z @ slopes
    reach = float(np.abs(scores).max()) + 30
    return slopes, float(brentq(lambda bias: expit(scores + bias).mean() - share, -reach, reach))


def fine_tune(z: Floats, y: Mask, weights: Floats, bias: float) -> tuple[Floats, float]:
    """Fine-tune on the target's own labels, moving the weights only as far as they warrant."""
    start = z @ weights + bias
    # The level and the overall scale may move freely, whatever the single directions may do.
    design = np.column_stack([np.ones(len(z)), start - bias, z])
    change, best, chosen = np.zeros(design.shape[1]), -np.inf, np.zeros(design.shape[1])
    for prior in _CORRECTIONS:
        spreads = np.sqrt(np.concatenate([[0.25, 0.04], np.full(z.shape[1], prior)]))
        scaled = design * spreads
        fit = minimize(_penalised_loss, change / spreads, (scaled, start, y), "L-BFGS-B", jac=True)
        change, chances = fit.x * spreads, expit(start + scaled @ fit.x)
        root = scaled * np.sqrt(chances * (1 - chances))[:, None]
        gram = root @ root.T if len(root) < root.shape[1] else root.T @ root
        evidence = -fit.fun - np.linalg.slogdet(np.eye(len(gram)) + gram)[1] / 2
        if evidence > best:
            best, chosen = evidence, change
    return weights * (1 + chosen[1]) + chosen[2:], bias + float(chosen[0])


def _penalised_loss(step: Floats, design: Floats, start: Floats, y: Mask) -> tuple[float, Floats]:
    odds = start + design @ step
    loss = np.logaddexp(0, odds).sum() - odds[y].sum() + step @ step / 2
    return float(loss), design.T @ (expit(odds) - y) + step


MAX_LEVERAGE = 0.5
"""The largest share of a person's own value in the best estimate of it from the sums."""


@dataclass(frozen=True, kw_only=True)
class ReceivedSums:
    """All that the target learns of the source's values.

    Attributes:
        placed: The common people along the first few directions.
        z: The same less `centre`, and 0 for a person or a direction that was left out.
        sums: `z.T @ values`.
    """

    placed: Floats
    z: Floats
    centre: Floats
    sums: Floats
    means: Floats
    spreads: Floats
    flipped: float


@dataclass(frozen=True, kw_only=True)
class TransferredModel:
    """The target's linear model. `shared` maps its directions onto the source's two values."""

    shared: Floats
    weights: Floats
    bias: float

    def odds(self, z: Floats) -> Floats:
        return z @ self.weights + self.bias


def request_sums(conversation: Conversation, source: str, placed: Floats) -> ReceivedSums:
    """Get the source's values summed along each direction, under encryption.

    `placed` has a row for each common person, in the order of their ids.
    """
    layout = PackingLayout.of(*placed.shape)
    z, centre = _drop_high_leverage(placed)
    # As many digits as fit, leaving room for the rounding.
    scale = (MAX_COLUMN - len(z)) / np.maximum(np.abs(z).sum(axis=0), 1e-6)
    whole = np.rint(z * scale).astype(np.int64)

    def multiplied(reply: SignedMessage) -> tuple[EncryptedValues, bytes, Ints]:
        offer, raw = EncryptedValues.parse(reply.body), reply.blob.data
        other = Multiplier(raw[: offer.key_bytes])
        return offer, *other.multiply(
            raw[offer.key_bytes :], other.prepare(whole, layout), layout, 2
        )

    wanted = SumsRequest(people=len(z), directions=z.shape[1])
    offer, masked, masks = request(conversation, source, "offer", multiplied, wanted)
    opened = request(
        conversation, source, "open", lambda r: unpack_floats(r, z.shape[1], 2), blob=masked
    )
    return ReceivedSums(
        placed=placed,
        z=z,
        centre=centre,
        sums=remove_masks(opened.astype(np.int64), masks) / UNIT / scale[:, None],
        means=np.array(offer.means),
        spreads=np.array(offer.spreads),
        flipped=offer.flipped,
    )


def _drop_high_leverage(z: Floats) -> tuple[Floats, Floats]:
    """Centre `z` and zero the weights that would single someone out. Also return the centre.

    If only one common person has some rare value, a sum along it would be that person's label.
    Such people are left out once. Doing so again could peel away everyone, so after that it is a
    direction that is left out.
    """
    centred = z - z.mean(axis=0)
    kept = (centred * np.linalg.pinv(centred, 1e-9).T).sum(axis=1) <= MAX_LEVERAGE
    centre = z[kept].mean(axis=0)
    weights = (z - centre) * kept[:, None]
    basis, leverage = np.zeros_like(weights.T), np.zeros(len(z))
    for at, column in enumerate(weights.T):
        new = column - (basis @ column) @ basis
        size = float(np.linalg.norm(new))
        if size > 1e-6 and (leverage + (new / size) ** 2).max() <= MAX_LEVERAGE:
            basis[at] = new / size
            leverage += basis[at] ** 2
        else:
            weights[:, at] = 0
    return weights, centre


def fit_target(
    directions: Directions, received: ReceivedSums, own: Floats, y: Mask
) -> TransferredModel:
    """Fit the target's model to the sums, then to its own labelled people, `own` and `y`.

    The representation has little noise and the labels have much, so each gets its own penalty.
    """
    people, count = received.z.shape
    shared = np.column_stack(
        [
            ridge_from_sums(received.z, sums, people * spread**2, directions.curved[:count])
            for sums, spread in zip(received.sums.T, received.spreads, strict=True)
        ]
    )
    signal = 1 - 2 * received.flipped
    share = float(np.clip((received.means.sum() - received.flipped) / signal, 0.01, 0.99))
    slopes, bias = to_log_odds(received.placed, shared.sum(axis=1) / signal, share)
    weights = np.pad(slopes, (0, len(directions.curved) - count))
    if len(y):
        weights, bias = fine_tune(own, y, weights, bias)
    return TransferredModel(shared=shared, weights=weights, bias=bias)
