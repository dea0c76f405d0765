"""Cache reference models' signals on disk, keyed by a fingerprint of the recipe and the data."""

import dis
import hashlib
import io
import json
import sys
import zipfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from importlib.metadata import packages_distributions
from importlib.util import find_spec
from itertools import accumulate, pairwise
from pathlib import Path
from types import CodeType, FunctionType, MappingProxyType, ModuleType
from typing import Any, Self

import numpy as np
from joblib.hashing import NumpyHasher

from leakgauge.errors import InputError
from leakgauge.models.references.jobs import JobContext, ReferenceJob
from leakgauge.models.signals import Signals
from leakgauge.models.user_code import ALWAYS_PRESENT, is_installed
from leakgauge.runtime.files import write_atomically

# A folder of reference models' signals, so that no reference is trained twice.
#
# An entry is named by a hash of all that decides its content, and is never changed. So a changed
# model or table simply finds nothing, and audits can share the folder without locks.

# Raise this when the same recipe, data and seed would give other signals than before.
FORMAT = 3
# And this when only the scores from a reference's file would differ.
_FILE_ATTACKS = 1


@dataclass(frozen=True)
class ReferenceCache:
    """The entries for one recipe, which `identity` describes."""

    folder: Path
    identity: Mapping[str, object]

    @classmethod
    def open(cls, root: Path, identity: Mapping[str, object]) -> Self:
        folder = root / f"references-{FORMAT}"
        try:
            root.mkdir(parents=True, exist_ok=True)
            # A folder that already holds other things keeps the permissions that it has.
            if not any(root.iterdir()):
                root.chmod(0o700)
            folder.mkdir(mode=0o700, exist_ok=True)
            # This fails unless the folder is ours, so nobody else can have planted entries.
            folder.chmod(0o700)
        except OSError as error:
            raise _unusable(root, error) from error
        return cls(folder, identity)

    def keys(self, shared: JobContext, jobs: list[ReferenceJob]) -> dict[int, str]:
        parts = [
            self.identity,
            shared.pool.digest(),
            shared.weights,
            shared.shown.name,
            shared.copies,
        ]
        common = hashlib.sha256(json.dumps(parts, sort_keys=True).encode())
        common.update(hashlib.sha256(shared.scored.astype("<i8").tobytes()).digest())
        keys = {}
        for job in jobs:
            key = common.copy()
            key.update(np.append(job.rows, job.seed).astype("<i8").tobytes())
            if job.read:
                key.update(b"file %d" % _FILE_ATTACKS)
            if job.predict_left_out:
                key.update(b"left out")
            keys[job.index] = key.hexdigest()
        return keys

    def get(self, key: str) -> Signals | None:
        """The entry, unless it is absent or damaged. A zip file checks each array's CRC."""
        try:
            with np.load(io.BytesIO(self._path(key).read_bytes()), allow_pickle=False) as entry:
                stored, *names = entry["contents"].tolist()
                return {name: entry[name] for name in names} if stored == key else None
        except (OSError, ValueError, KeyError, TypeError, EOFError, RuntimeError, zipfile.error):
            return None

    def put(self, key: str, signals: Signals) -> None:
        content = io.BytesIO()
        arrays: dict[str, Any] = {"contents": [key, *signals], **signals}
        np.savez(content, **arrays)
        try:
            write_atomically(self._path(key), content.getvalue(), private=True)
        except OSError as error:
            raise _unusable(self.folder.parent, error) from error

    def _path(self, key: str) -> Path:
        return self.folder / f"{key}.npz"


def _unusable(root: Path, error: OSError) -> InputError:
    return InputError(f"Cannot keep a cache in {root} ({error.strerror}). Choose another --cache.")


@dataclass(frozen=True)
class RecipeFingerprint:
    """What a recipe is made of.

    Attributes:
        digest: None if it holds something whose content cannot be read, such as an open file.
        libraries: The installed packages that it uses, beyond those that are always there.
        own_code: Whether it runs code that no package's version describes.
    """

    digest: str | None
    libraries: frozenset[str]
    own_code: bool


def fingerprint(recipe: object) -> RecipeFingerprint:
    hasher = _Hasher()
    try:
        digest = str(hasher.hash(recipe))
    except Exception:
        digest = None
    modules = hasher.modules - ALWAYS_PRESENT
    libraries = frozenset(name for module in modules for name in _distributions(module))
    libraries |= frozenset(getattr(recipe, "libraries", ()))
    return RecipeFingerprint(digest, libraries, hasher.own_code)


def _distributions(module: str) -> Sequence[str]:
    if module not in _owners():
        # It may have been installed since the last look, as happens in a notebook.
        _owners.cache_clear()
    return _owners().get(module, ())


@cache
def _owners() -> Mapping[str, Sequence[str]]:
    """Going through every installed package's files takes longer than a small audit."""
    return packages_distributions()


class _Hasher(NumpyHasher):  # type: ignore[misc]
    """joblib names a function or a class. For the user's own, this hashes what it does."""

    def __init__(self) -> None:
        super().__init__("sha256")
        self.modules: set[str] = set()
        self.own_code = False
        self._met: set[int] = set()
        self._read: set[str] = set()

    def save(self, item: Any) -> None:
        if isinstance(item, FunctionType | type | ModuleType):
            item = self._describe(item)
        elif isinstance(item, CodeType):
            arguments = item.co_varnames[: item.co_argcount + item.co_kwonlyargcount]
            item = (item.co_code, item.co_consts, item.co_names, arguments, item.co_exceptiontable)
        elif isinstance(item, _CachedFunction):
            item = [item.__wrapped__]
        elif isinstance(item, staticmethod | classmethod):
            item = [item.__func__]
        elif isinstance(item, property):
            item = [item.fget]
        elif isinstance(item, MappingProxyType):
            item = dict(item)
        elif isinstance(item, frozenset):
            item = sorted(map(repr, item))
        elif hasattr(item, "detach") and hasattr(item, "requires_grad"):
            item = (str(item.dtype), item.requires_grad, item.detach().cpu().double().numpy())
        super().save(item)

    def save_reduce(self, func: Any, args: Any, *rest: Any, obj: Any = None) -> None:
        # Pickle's own would insist on finding classes by name. This result is never loaded.
        if obj is not None and id(obj) not in self.memo:
            self.memoize(obj)
        self.save((func, args, [list(p) if isinstance(p, Iterator) else p for p in rest]))

    def _describe(self, item: Any) -> Any:
        module = item.__name__ if isinstance(item, ModuleType) else item.__module__ or ""
        name = getattr(item, "__qualname__", module)
        if isinstance(item, FunctionType):
            # A decorator of the user's may have taken a library function's name, or the reverse.
            home = item.__globals__.get("__name__") or ""
            module = module if is_installed(home) else home
        if is_installed(module):
            self.modules.add(module.partition(".")[0])
            return f"{module}.{name}"
        self.own_code = True
        if id(item) in self._met:
            return name
        self._met.add(id(item))
        if isinstance(item, ModuleType):
            settings = {
                key: value
                for key, value in vars(item).items()
                if isinstance(value, str | int | float | None) and not key.startswith("__")
            }
            return [name, settings, self._sources([module])]
        if isinstance(item, FunctionType):
            return [
                item.__code__,
                item.__defaults__,
                item.__kwdefaults__,
                _captured_variables(item),
                vars(item),
                self._sources([module, *_imported_names(item.__code__, _package_of(item))]),
            ]
        members = vars(item)
        logs = {
            n
            for m in members.values()
            if isinstance(m, FunctionType)
            for n in _mutated_names(m.__code__, "ATTR")
        }
        own = {
            key: value
            for key, value in members.items()
            if callable(value) or not (key in logs or key.startswith(("__", "_abc")))
        }
        return [item.__bases__, own]

    def _sources(self, modules: Iterable[str]) -> list[bytes]:
        """Read the user's files among `modules`, and those that they import. Note the libraries.

        A worker process runs what is in the files, even if this one has imported an older version.
        """
        contents = []
        for module in modules:
            if module in self._read or module == "__main__":
                continue
            self._read.add(module)
            if (file := _source_file(module)) is None:
                continue
            if is_installed(module, str(file)):
                self.modules.add(module.partition(".")[0])
            elif file.suffix != ".py":
                contents.append(file.read_bytes())
            else:
                contents.append(source := file.read_bytes())
                package = module if file.stem == "__init__" else module.rpartition(".")[0]
                contents += self._sources(_imported_names(compile(source, file, "exec"), package))
        return contents


_CachedFunction: Any = type(cache(print))


def _package_of(function: FunctionType) -> str:
    return function.__globals__.get("__package__") or ""


def _source_file(module: str) -> Path | None:
    """The file of a top-level module, or of one in a package, found without importing anything."""
    if (file := getattr(sys.modules.get(module), "__file__", None)) is not None:
        return Path(file)
    package, *inside = module.split(".")
    try:
        spec = find_spec(package)
    except (ImportError, ValueError):
        return None
    if spec is None or not inside:
        return Path(spec.origin) if spec and spec.has_location and spec.origin else None
    places = (Path(folder, *inside) for folder in spec.submodule_search_locations or ())
    files = (file for place in places for file in (place.with_suffix(".py"), place / "__init__.py"))
    return next(filter(Path.is_file, files), None)


def _imported_names(code: CodeType, package: str) -> Iterator[str]:
    """The modules that the code's import statements may name, with the packages above them."""
    for inner in _codes(code):
        steps = [step for step in dis.get_instructions(inner) if step.opname != "EXTENDED_ARG"]
        for level, names, step in zip(steps, steps[1:], steps[2:], strict=False):
            if step.opname == "IMPORT_NAME":
                above = package.rsplit(".", level.argval - 1)[0] if level.argval else ""
                module = ".".join(filter(None, [above, step.argval]))
                yield from accumulate(module.split("."), "{}.{}".format)
                yield from (f"{module}.{name}" for name in names.argval or ())


def _codes(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _codes(constant)


def _captured_variables(function: FunctionType) -> dict[str, object]:
    """The global and enclosing variables that a function uses as settings."""
    code = function.__code__
    steps = (step for inner in _codes(code) for step in dis.get_instructions(inner))
    names = {step.argval for step in steps if step.opname == "LOAD_GLOBAL"}
    values = {name: function.__globals__[name] for name in names if name in function.__globals__}
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        values[name] = cell.cell_contents
    logs = _mutated_names(code, "GLOBAL", "DEREF")
    return {name: value for name, value in values.items() if name not in logs}


def _mutated_names(code: CodeType, *kinds: str) -> set[str]:
    """Names that the code assigns or appends to: counters and histories, which differ each run."""
    return {
        str(step.argval)
        for inner in _codes(code)
        for step, following in pairwise(dis.get_instructions(inner))
        if step.opname.endswith(kinds)
        and (step.opname.startswith("STORE") or following.argval == "append")
    }
