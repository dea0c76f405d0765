"""Using the Adversarial Robustness Toolbox (ART) without its effects on the rest of the process."""

import importlib
import logging
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from tempfile import TemporaryDirectory
from typing import Any
from unittest import mock

import numpy as np
import torch
from torch import Tensor, nn

from leakgauge.models.torch.runtime import seed_torch


@cache
def art() -> Any:
    """Import ART without side effects.

    A plain import makes ~/.art, and sets up logging anew, which closes every open handler.
    """
    with (
        TemporaryDirectory() as home,
        mock.patch.dict(os.environ, HOME=home, USERPROFILE=home),
        mock.patch("logging.config.dictConfig"),
    ):
        module = importlib.import_module("art")
    logging.getLogger("art").addHandler(logging.NullHandler())
    return module


@contextmanager
def seeded_globally(seed: int) -> Iterator[None]:
    """Seed numpy's and torch's global generators, which ART draws from, and restore them."""
    before = np.random.get_state()  # noqa: NPY002
    np.random.seed(seed)  # noqa: NPY002
    try:
        with seed_torch(seed):
            yield
    finally:
        np.random.set_state(before)  # noqa: NPY002


def art_classifier(
    logits: Callable[[Tensor], Tensor], loss: Any, shape: tuple[int, ...], classes: int
) -> Any:
    """Wrap `logits` as an ART classifier of inputs from 0 to 1.

    Unless `loss` is one of torch's, it gets the labels as given.
    """
    return art().estimators.classification.PyTorchClassifier(
        model=_Function(logits),
        loss=loss,
        input_shape=shape,
        nb_classes=classes,
        clip_values=(0.0, 1.0),
        channels_first=True,
        preprocessing=None,
        device_type="cpu",
    )


class _Function(nn.Module):
    """A wrapper that hides the network from ART, which would move it and switch an RNN's mode."""

    def __init__(self, logits: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        self.logits = [logits]

    def forward(self, points: Tensor) -> Tensor:
        answers: Tensor = _ToPoints.apply(points, self.logits[0])  # type: ignore[no-untyped-call]
        return answers


class _ToPoints(torch.autograd.Function):
    """Backpropagates to the inputs only. ART's `backward` would leave gradients on the weights."""

    @staticmethod
    def forward(context: Any, points: Tensor, logits: Callable[[Tensor], Tensor]) -> Tensor:
        with torch.set_grad_enabled(points.requires_grad):
            points = points.detach().requires_grad_(points.requires_grad)
            # A network that cuts its graph then has a gradient of 0, and raises no error.
            answers = logits(points) + 0 * points.flatten(1)[:, :1]
        context.graph = answers, points
        return answers.detach().clone()

    @staticmethod
    def backward(context: Any, slopes: Tensor) -> tuple[Tensor, None]:
        answers, points = context.graph
        return torch.autograd.grad(answers, points, slopes, retain_graph=True)[0], None
