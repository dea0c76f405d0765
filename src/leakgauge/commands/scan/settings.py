"""What the user asked of a scan."""

import math
import os
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path

from leakgauge.data.tables import limits
from leakgauge.errors import InputError
from leakgauge.report.policy import Bound, Policy
from leakgauge.runtime.progress import Progress
from leakgauge.runtime.validation import whole

_K = ("anonymity", "k")


@dataclass(frozen=True, kw_only=True)
class ScanSettings:
    quasi: tuple[str, ...]
    sensitive: tuple[str, ...]
    allow: tuple[str, ...]
    drop: tuple[str, ...]
    person: str | None
    policy: Policy
    write: Path | None
    hash: tuple[str, ...]
    key: Path | None
    keep_duplicates: bool
    progress: Progress

    def __post_init__(self) -> None:
        if self.write is not None:
            _check_destination(self.write)
        elif self.hash or self.key or self.keep_duplicates:
            raise InputError(
                "--hash, --key and --keep-duplicates apply to a copy. Name it with --write."
            )

    @property
    def k(self) -> int:
        return max(1, math.ceil(self.policy.bounds[_K].min or 1))


def with_k(policy: Policy, k: int | None) -> Policy:
    """`k` replaces the default limit, but cannot loosen one that a policy sets."""
    if k is None:
        return policy
    k, before = whole("--k", k, 1, limits.MAX_ROWS), policy.bounds[_K]
    least = max(k, before.min or 1) if before.source == "policy" else k
    return Policy({**policy.bounds, _K: Bound(min=least, max=before.max)})


def check_apart(files: Iterable[tuple[str, object]]) -> None:
    """Refuse one file in two roles, under whatever names, since writing would destroy it."""
    paths = [(role, Path(file)) for role, file in files if isinstance(file, str | os.PathLike)]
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


def unwritable(path: Path, error: OSError) -> InputError:
    return InputError(f"Cannot write {path} ({error.strerror}). Choose another with --write.")


def _check_destination(path: Path) -> None:
    if not path.name.lower().removesuffix(".gz").endswith((".csv", ".tsv")):
        raise InputError(f"--write {path} must end in .csv or .tsv, with or without .gz.")
    try:
        if path.exists() and not path.is_file():
            raise InputError(f"--write {path} is not a file. Choose another name.")
        nearest = next(folder for folder in path.absolute().parents if folder.exists())
        tempfile.TemporaryFile(dir=nearest).close()
    except OSError as error:
        raise unwritable(path, error) from error
