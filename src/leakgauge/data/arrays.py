"""Reading `.npz` files of features `x` and labels `y`."""

import math
import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from leakgauge.core.arrays import Values
from leakgauge.core.errors import InputError, first_line, listing, quote
from leakgauge.data.tables.limits import MAX_BYTES


def read_arrays(path: Path, names: Sequence[str]) -> list[Values]:
    """The named arrays, which must hold one entry per record each. Nothing is unpickled."""
    try:
        with zipfile.ZipFile(path) as archive:
            held = [name.removesuffix(".npy") for name in archive.namelist()]
            for name in names:
                if name not in held:
                    raise InputError(
                        f"{path.name} has no array {quote(name)}, only {listing(held)}. "
                        "Save it with numpy.savez(path, x=features, y=labels)."
                    )
            if math.fsum(entry.file_size for entry in archive.infolist()) > MAX_BYTES:
                raise InputError(f"{path.name} unpacks to over {MAX_BYTES:,} bytes. Use a sample.")
        with np.load(path, allow_pickle=False) as content:
            arrays = [content[name] for name in names]
    except InputError:
        raise
    except (OSError, ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(
            f"{path.name} cannot be read ({first_line(error)}). Save arrays of numbers or text, "
            "not of objects, with numpy.savez."
        ) from error
    if len({array.shape[:1] for array in arrays}) > 1 or not arrays[0].ndim:
        shapes = ", ".join(f"{n} {a.shape}" for n, a in zip(names, arrays, strict=True))
        raise InputError(f"{path.name}: each array needs one entry per record, not {shapes}.")
    return arrays
