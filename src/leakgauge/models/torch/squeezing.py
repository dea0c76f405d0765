"""Removing fine detail from images before a network sees them (Xu, Evans and Qi 2018)."""

import io
from dataclasses import dataclass

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from leakgauge.data.records import Features
from leakgauge.models.torch.hardening import Hardening
from leakgauge.models.torch.model import Encode
from leakgauge.models.torch.unit_scaler import UnitScaler
from leakgauge.stats.arrays import Values


@dataclass(frozen=True)
class SqueezingEncoder:
    """An encoding that squeezes the images first."""

    encode: Encode
    defence: Hardening

    def __call__(self, x: Features) -> Tensor:
        scaler = UnitScaler.of(self.encode, x, self.defence.span)
        return scaler.inputs(squeeze_images(scaler.points(x)[0], self.defence))


def squeeze_images(images: Tensor, defence: Hardening) -> Tensor:
    """Of images from 0 to 1 with their channels first.

    The median has its true gradient. Rounding and JPEG have none, so a gradient passes through
    them unchanged (BPDA; Athalye, Carlini and Wagner 2018).
    """
    if defence.kind == "smoothing":
        return _median(images, int(defence.setting))
    plain = images.detach().clamp(0, 1)
    if defence.kind == "bit-depth":
        levels = 2**defence.setting - 1
        result = (plain * levels).round() / levels
    else:
        pixels = (plain * 255).round().byte().cpu().numpy()
        decoded = np.stack([_jpeg(image, int(defence.setting)) for image in pixels])
        result = torch.from_numpy(decoded).to(images) / 255
    return result + (images - images.detach())


def _median(images: Tensor, window: int) -> Tensor:
    for axis in (2, 3):
        mirrored = np.pad(np.arange(images.shape[axis]), window // 2, mode="symmetric")
        images = images.index_select(axis, torch.from_numpy(mirrored).to(images.device))
    return images.unfold(2, window, 1).unfold(3, window, 1).flatten(4).median(dim=4).values


def _jpeg(image: Values, quality: int) -> Values:
    def through(pixels: Values) -> Values:
        content = io.BytesIO()
        Image.fromarray(pixels).save(content, format="JPEG", quality=quality)
        return np.asarray(Image.open(content, formats=["JPEG"]))

    if len(image) == 3:
        return through(image.transpose(1, 2, 0)).transpose(2, 0, 1)
    return np.stack([through(channel) for channel in image])
