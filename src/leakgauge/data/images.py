"""Reading images from a folder per class."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from leakgauge.data.tables import limits
from leakgauge.errors import InputError, first_line
from leakgauge.stats.arrays import Values

SUFFIXES = frozenset({".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff", ".webp", ".gif", ".pgm"})
MAX_SIDE = 1024
# Named, so that a file that only pretends to be one of these reaches no other decoder.
_FORMATS = ("PNG", "JPEG", "BMP", "TIFF", "WEBP", "GIF", "PPM")


@dataclass(frozen=True)
class ImageFolder:
    """Images as bytes with the channels last, their classes, and their paths inside the folder."""

    x: Values
    y: Values
    files: list[str]


def read_folders(roots: Sequence[Path], size: int | None) -> list[ImageFolder]:
    """Read each folder's images in order of name, all in one size and one number of channels.

    The images are grey if all are. `size` scales each to that square.
    """
    if size is not None and not 4 <= size <= MAX_SIDE:
        raise InputError(f"--image-size must be from 4 to {MAX_SIDE}, not {size}.")
    listed = [_files(root) for root in roots]
    count = sum(map(len, listed))
    shape: tuple[int, ...] = ()
    pixels = []
    for path in (path for paths in listed for path in paths):
        image = _read(path, size)
        shape = shape or image.shape[:2]
        if image.shape[:2] != shape:
            raise InputError(
                f"{path} is {image.shape[1]} × {image.shape[0]}, but earlier images are "
                f"{shape[1]} × {shape[0]}. Scale them all with --image-size."
            )
        if count * image.size > limits.MAX_BYTES:
            raise InputError(
                f"{count:,} images like {path.name} are past the limit of {limits.MAX_BYTES:,} "
                "bytes. Scale them down with --image-size."
            )
        pixels.append(image)
    x = np.stack(np.broadcast_arrays(*pixels) if len({p.shape for p in pixels}) > 1 else pixels)
    parts = np.split(x, np.cumsum([len(paths) for paths in listed])[:-1])
    inside = [[p.relative_to(root) for p in ps] for root, ps in zip(roots, listed, strict=True)]
    return [
        ImageFolder(part, np.array([p.parts[0] for p in paths]), [p.as_posix() for p in paths])
        for part, paths in zip(parts, inside, strict=True)
    ]


def _files(root: Path) -> list[Path]:
    paths = sorted(
        path
        for path in root.rglob("*")
        if path.suffix.lower() in SUFFIXES
        and not any(part.startswith((".", "__")) for part in path.relative_to(root).parts)
    )
    if not paths or any(path.parent == root for path in paths):
        fault = "has images outside any class's folder" if paths else "holds no images"
        raise InputError(f"{root} {fault}. Put each image in a folder named after its class.")
    return paths


def _read(path: Path, size: int | None) -> Values:
    try:
        with Image.open(path, formats=_FORMATS) as file:
            image = ImageOps.exif_transpose(file)
            if image.mode.startswith("I"):
                # Pillow's own conversion would turn every 16-bit value above 255 white.
                image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
            image = image.convert("RGB")
            array = np.asarray(image if size is None else image.resize((size, size)))
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise InputError(f"{path} cannot be read ({first_line(error)}). Remove it.") from error
    return array[..., :1].copy() if (array == array[..., :1]).all() else array
