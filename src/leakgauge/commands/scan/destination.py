"""Check and lock the file that `scan --write` makes, so that it replaces none of the user's."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import combinations
from pathlib import Path

from leakgauge.commands.scan.command import ScanOptions
from leakgauge.errors import InputError
from leakgauge.report.output_folder import claim_file, is_stamped, recorded_report, stamp
from leakgauge.report.reading import HTML_FILE, JSON_FILE
from leakgauge.runtime.files import sha256_of


@contextmanager
def claim_destination(options: ScanOptions) -> Iterator[None]:
    """Check that the copy may be written, hold its file during the block, and mark it as ours."""
    copy = options.copy
    if copy is not None:
        _check_writable(copy)
    _check_apart(options)
    if copy is None:
        yield
        return
    with claim_file(
        copy,
        "scan",
        is_own=partial(_is_earlier_copy, out=options.out_folder),
        inputs=options.input_files(),
        overwrite=options.overwrite,
        flag="--write",
    ):
        yield
        stamp(copy, "scan")


def unwritable(path: Path, error: OSError) -> InputError:
    """Return the error for a copy that cannot be written."""
    return InputError(f"Cannot write {path} ({error.strerror}). Choose another with --write.")


def _check_writable(path: Path) -> None:
    if not path.name.lower().removesuffix(".gz").endswith((".csv", ".tsv")):
        raise InputError(f"--write {path} must end in .csv or .tsv, with or without .gz.")
    try:
        if path.exists() and not path.is_file():
            raise InputError(f"--write {path} is not a file. Choose another name.")
        nearest = next(folder for folder in path.absolute().parents if folder.exists())
        tempfile.TemporaryFile(dir=nearest).close()
    except OSError as error:
        raise unwritable(path, error) from error


def _check_apart(options: ScanOptions) -> None:
    """Refuse one file in two roles, under whatever names, since writing would destroy it."""
    roles = [
        ("the table", options.table),
        ("--policy", options.policy),
        ("--key", options.key),
        ("--write", options.write),
    ]
    if options.out_folder:
        roles += [("the report", options.out_folder / name) for name in (JSON_FILE, HTML_FILE)]
    paths = [(role, Path(file)) for role, file in roles if isinstance(file, str | os.PathLike)]
    for (first, one), (second, other) in combinations(paths, 2):
        try:
            same = one.samefile(other)
        except OSError:
            same = os.path.realpath(one) == os.path.realpath(other)
        if same:
            raise InputError(
                f"{other} is both {first} and {second}, and is not overwritten. "
                f"Choose another name for {second}."
            )


def _is_earlier_copy(path: Path, out: Path | None) -> bool:
    earlier = None if out is None else recorded_report(out)
    written = earlier.provenance.get("written") if earlier else None
    reported = isinstance(written, dict) and written.get("sha256") == sha256_of(path)
    return reported or is_stamped(path, "scan")
