"""A network's gradient with respect to the pixels that it is given."""

import numpy as np
import torch

from leakgauge.data.records import Features
from leakgauge.models.torch.model import TorchModel, as_matrix, to_network_input
from leakgauge.stats.arrays import Floats


def has_pixel_gradients(model: TorchModel, images: Features) -> bool:
    """Whether the network is given the pixels themselves, and not features made from them."""
    return bool(model.encode(images).numel() == images.size)


def pixel_gradients(model: TorchModel, images: Features) -> Floats:
    """Of class k's log-odds at image k, flat and in the order of `images`, up to a factor."""
    assert model.columns is not None
    x = to_network_input(model.encode(images), model.network).requires_grad_(True)
    with torch.enable_grad():
        scores = as_matrix(model.network(x), len(x))
        if scores.shape[1] == 1:
            scores = torch.cat([-scores, scores], dim=1)
        elif model.probabilities:
            scores = scores.clamp_min(torch.finfo(scores.dtype).tiny).log()
        columns = torch.as_tensor(model.columns, device=x.device)
        own = torch.arange(scores.shape[1], device=x.device) == columns[:, None]
        odds = (scores * own).sum(dim=1) - scores.masked_fill(own, -torch.inf).logsumexp(dim=1)
        gradients = torch.autograd.grad(odds.sum(), x)[0].cpu().double().numpy()
    if _moves_colours(model, images):
        gradients = np.moveaxis(gradients.reshape(len(x), -1, *images.shape[1:3]), 1, -1)
    return np.asarray(gradients).reshape(len(x), -1)


def _moves_colours(model: TorchModel, images: Features) -> bool:
    """Whether the encoding puts the last axis first, seen from where its second slice goes.

    A whole slice at full strength survives a defence's smoothing and rounding.
    """
    if images.ndim != 4 or images.shape[-1] == 1:
        return False
    probes = np.zeros((2, *images.shape[1:]), dtype=images.dtype)
    probes[0, ..., 1] = 255 if images.dtype == np.uint8 else max(images.max(), 1)
    marked, blank = model.encode(probes)
    blocks = (marked - blank).reshape(images.shape[-1], -1).abs().mean(dim=1).numpy()
    return bool(blocks[1] > 2 * np.delete(blocks, 1).max())
