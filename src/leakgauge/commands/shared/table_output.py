"""Holding the .csv file that a command writes its predictions to."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from leakgauge.errors import InputError
from leakgauge.report.output_folder import claim_file, is_stamped


@contextmanager
def claim_table(
    file: Path | None, command: str, *, inputs: Sequence[Path], overwrite: bool
) -> Iterator[None]:
    """Hold `file`, if there is one. Without `overwrite`, only the command's own is replaced."""
    if file is None:
        yield
        return
    if file.suffix.lower() != ".csv" or file.is_dir():
        raise InputError(f"--out must name a .csv file, unlike {file}.")
    is_own = partial(is_stamped, command=command)
    with claim_file(file, command, is_own=is_own, inputs=inputs, overwrite=overwrite):
        yield
