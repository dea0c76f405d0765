"""Images as the report holds them."""

import base64
import io

import numpy as np
from PIL import Image

from leakgauge.stats.arrays import Values

_LONGEST_SIDE = 160


def png(image: Values, low: float, high: float) -> str:
    """A thumbnail in base64, with `low` as black and `high` as white."""
    if image.ndim == 3 and image.shape[2] not in (1, 3, 4):
        image = np.moveaxis(image, 0, -1)
    pixels = np.round(np.nan_to_num((image - low) / ((high - low) or 1)) * 255).astype(np.uint8)
    picture = Image.fromarray(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels)
    picture.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
    content = io.BytesIO()
    picture.save(content, format="PNG")
    return base64.b64encode(content.getvalue()).decode()
