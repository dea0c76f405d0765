"""Where torch runs, and with which random numbers."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import nn

from leakgauge.errors import InputError, first_line, quote


def check_device(name: str) -> None:
    try:
        torch.ones(1, device=name).cpu()
    except (RuntimeError, AssertionError, ImportError) as error:
        raise InputError(
            f"--device {quote(name)} is not available ({first_line(error)}). Use cpu, or cuda or "
            "mps with a build of torch that has it."
        ) from error


@contextmanager
def seed_torch(seed: int) -> Iterator[None]:
    """Seed torch's global generators, which layers and loaders use, and put the CPU's back."""
    with torch.random.fork_rng(devices=[]), torch.enable_grad():
        torch.manual_seed(seed)
        yield


def to_channels_last(module: nn.Sequential) -> nn.Sequential:
    """With channels last in memory, where pooling on a CPU is several times faster."""
    return module.to(memory_format=torch.channels_last)  # type: ignore[call-overload, no-any-return]
