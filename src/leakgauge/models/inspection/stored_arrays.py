"""Every array, list and vocabulary that a model's file holds, whatever the model's class."""

import os
from array import array as PlainArray
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import date, timedelta
from decimal import Decimal
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype

from leakgauge.data.records import Features, is_sparse
from leakgauge.models.base import Model
from leakgauge.models.sklearn.model import library_of
from leakgauge.models.trees.xgboost import category_list, stored_categories

MAX_DEPTH = 200
MAX_OBJECTS = 2_000_000
MAX_VALUES = 500_000_000
# More than a few digests or a setting take. Past these, data could be packed inside.
MAX_BYTES, MAX_TEXT = 128, 1_000

# The nodes and bin edges of trees have attacks of their own.
_TREES = {("sklearn", "Tree"), ("sklearn", "TreePredictor"), ("sklearn", "_BinMapper")}
_EMPTY = (
    type(None),
    bool,
    range,
    slice,
    type,
    ModuleType,
    BuiltinFunctionType,
    os.PathLike,
    np.dtype,
    np.ufunc,
    np.random.RandomState,
    np.random.Generator,
)
_SCALARS = (str, int, float, Decimal, date, timedelta, np.generic, type(None), type(pd.NA))
_CATBOOST_RECORDS = ("params", "training", "output_options", "catboost_version_info")
_TORCH_REGISTERS = ("_parameters", "_buffers", "_modules")


@dataclass(frozen=True, kw_only=True, eq=False)
class StoredArray:
    """Values that a model holds.

    Attributes:
        owner: The estimator, Pipeline step or network that holds them, as the user put it
            together. What SMOTE's own nearest neighbours hold is SMOTE's.
        attribute: The name under which `owner` reaches them.
        values: An array, a data frame or a sparse matrix.
        stacked: The rows are vectors of one length that were stored apart, as in a list.
        weights: They are the parameters or running statistics of one of torch's own layers.
    """

    owner: Any
    attribute: str
    values: Features
    stacked: bool = False
    weights: bool = False

    @property
    def part(self) -> str:
        return type(self.owner).__name__


@dataclass(frozen=True)
class ArrayInventory:
    """What was found in a model.

    Attributes:
        complete: False if the model is past a limit of depth or size.
        packed: The parts that hold bytes or a long text, whose contents cannot be told.
    """

    arrays: list[StoredArray]
    complete: bool
    packed: list[str]


@dataclass(frozen=True)
class _Place:
    """Where an object was met. `named` are the classes that the estimators above it were given."""

    owner: Any = None
    attribute: str = ""
    named: frozenset[type] = frozenset()
    weights: bool = False
    depth: int = 0


def stored_arrays(model: Model) -> ArrayInventory:
    """Walk all that pickling the model would write, through wrappers, containers and closures."""
    walk = _Walk()
    for root in vars(model).values():
        if as_array(root) is None:
            walk.run(root)
    return ArrayInventory(walk.arrays(), walk.complete, walk.packed())


def as_array(item: Any) -> Features | None:
    """An array, data frame or sparse matrix for any library's, and None for anything else."""
    if isinstance(item, pd.DataFrame) or is_sparse(item):
        return item
    if isinstance(
        item, np.ndarray | PlainArray | pd.Series | pd.Index | pd.api.extensions.ExtensionArray
    ):
        array = np.asarray(item)
        if array.dtype.kind == "S":
            array = np.char.decode(array, errors="replace")
        if array.dtype.names:
            flat = {name: array[name].ravel() for name in array.dtype.names}
            return pd.DataFrame({n: v for n, v in flat.items() if len(v) == array.size})
        return np.atleast_1d(array)
    if library_of(item) in ("pyarrow", "polars") and hasattr(item, "to_pandas"):
        return as_array(item.to_pandas())
    if hasattr(type(item), "__torch_function__") and hasattr(item, "detach"):
        # A lazy layer's, or one on the meta device, has no values yet.
        with suppress(ValueError, RuntimeError, NotImplementedError):
            tensor = (item.dequantize() if item.is_quantized else item).detach().cpu()
            tensor = tensor.to_padded_tensor(0) if tensor.is_nested else tensor.to_dense()
            # NumPy has no bfloat16 or float8.
            if str(tensor.dtype).startswith(("torch.bfloat16", "torch.float8")):
                tensor = tensor.float()
            return np.atleast_1d(tensor.numpy(force=True))
    return None


class _Walk:
    def __init__(self) -> None:
        self.complete = True
        # Keeping each object alive keeps its id from being used again.
        self._seen: dict[object, Any] = {}
        self._matrices: list[StoredArray] = []
        self._vectors: dict[object, list[StoredArray]] = defaultdict(list)
        self._values = 0
        self._bytes: Counter[str] = Counter()

    def run(self, root: Any) -> None:
        pending = [(root, _Place())]
        while pending:
            item, place = pending.pop()
            key = (id(item), type(place.owner))
            if key in self._seen or isinstance(item, _EMPTY):
                continue
            if len(self._seen) >= MAX_OBJECTS or self._values > MAX_VALUES:
                self.complete = False
                return
            self._seen[key] = item
            if place.depth > MAX_DEPTH:
                self.complete = False
            else:
                pending.extend(self._inside(item, replace(place, depth=place.depth + 1)))

    def arrays(self) -> list[StoredArray]:
        """Vectors of one length under one attribute become the rows of a matrix."""
        found = list(self._matrices)
        for first, *others in self._vectors.values():
            if all(_same(first.values, other.values) for other in others):
                found.append(first)
            else:
                rows = np.stack([each.values for each in (first, *others)])
                found.append(replace(first, values=rows, stacked=True))
        return found

    def packed(self) -> list[str]:
        return sorted(part for part, size in self._bytes.items() if size > MAX_BYTES)

    def _inside(self, item: Any, place: _Place) -> Iterator[tuple[Any, _Place]]:
        if isinstance(item, bytes | bytearray | memoryview):
            self._bytes[type(place.owner).__name__] += len(item)
        elif _is_scalar(item):
            # A lone whole number is a setting or a count.
            if not isinstance(item, int | np.integer | np.bool_):
                self._keep(np.array([item], dtype=object), place)
        elif (array := as_array(item)) is not None:
            if isinstance(item, pd.DataFrame | pd.Series):
                yield from ((axis, place) for axis in item.axes if type(axis) is not pd.RangeIndex)
            if isinstance(array, np.ndarray) and array.dtype == object and _nested(array):
                yield array.ravel().tolist(), place
            else:
                self._keep(array, place)
        elif isinstance(item, Mapping):
            yield from self._items(list(item), place, "keys")
            yield from self._items(list(item.values()), place)
        elif isinstance(item, list | tuple | set | frozenset):
            yield from self._items(list(item), place)
        else:
            yield from _attributes(item, place)

    def _items(self, items: list[Any], place: _Place, role: str = "") -> list[tuple[Any, _Place]]:
        """Keep the plain values of a container as one vector, and return the rest."""
        if plain := [item for item in items if _is_scalar(item)]:
            self._keep(np.array(plain, dtype=object), place, role)
        return [(item, place) for item in items if not _is_scalar(item)]

    def _keep(self, values: Features, place: _Place, role: str = "") -> None:
        if not values.size or place.owner is None:
            return
        self._values += values.size
        if isinstance(values, np.ndarray) and values.dtype.kind in "OU":
            texts = (each for each in values.ravel().tolist() if isinstance(each, str | bytes))
            long = (len(t) for t in texts if isinstance(t, bytes) or len(t) > MAX_TEXT)
            self._bytes[type(place.owner).__name__] += sum(long)
        stored = StoredArray(
            owner=place.owner, attribute=place.attribute, values=values, weights=place.weights
        )
        if values.ndim > 1:
            self._matrices.append(stored)
        else:
            key = stored.part, place.attribute, place.weights, role, len(values), values.dtype
            self._vectors[key].append(stored)


def _is_scalar(item: object) -> bool:
    return isinstance(item, _SCALARS)


def _same(first: Features, second: Features) -> bool:
    # pandas' missing value has no truth value.
    with suppress(TypeError):
        return bool((first == second).all())
    return False


def _nested(array: Features) -> bool:
    flat = array.ravel()
    return infer_dtype(flat) != "string" and not all(map(_is_scalar, flat))


def _attributes(item: Any, place: _Place) -> Iterator[tuple[Any, _Place]]:
    """The state of an object, each piece with its owner."""
    if (library_of(item), type(item).__name__) in _TREES:
        return
    if place.owner is None or type(item) in place.named:
        place = replace(place, owner=item, attribute="")
    if hasattr(type(item), "get_params"):
        place = replace(place, named=place.named | _classes_given_to(item))
    own_layer = type(item).__module__.startswith("torch.nn.modules.")
    for name, value in _state(item):
        if name in _TORCH_REGISTERS and isinstance(value, Mapping):
            for key, each in value.items():
                weights = own_layer and (name == "_parameters" or key.startswith("running_"))
                yield each, replace(place, attribute=place.attribute or key, weights=weights)
        elif name != "__doc__" and not isinstance(value, (*_EMPTY, int)):
            yield value, place if place.attribute else replace(place, attribute=name)


def _classes_given_to(estimator: Any) -> set[type]:
    # A user's class may have a get_params that cannot work.
    with suppress(AttributeError, TypeError, RuntimeError):
        return {type(v) for v in estimator.get_params().values() if hasattr(v, "get_params")}
    return set()


def _state(item: Any) -> list[tuple[str, Any]]:
    """An object's attributes by name, and without a name whatever else pickle would write."""
    if isinstance(item, FunctionType):
        held: list[Any] = [item.__defaults__, item.__kwdefaults__]
        for cell in item.__closure__ or ():
            with suppress(ValueError):  # a variable that was never set
                held.append(cell.cell_contents)
        return [("", each) for each in held]
    if type(item).__name__ == "Booster" and library_of(item) == "lightgbm":
        return [("", item.pandas_categorical), ("", item.feature_name())]
    if type(item).__name__ == "Booster" and library_of(item) == "xgboost":
        lists = (category_list(*stored) for stored in stored_categories(item).values())
        return [("", each) for each in (item.feature_names, item.attributes(), *lists)]
    if library_of(item) == "catboost" and hasattr(item, "get_metadata") and item.is_fitted():
        # Its categories are hashes, which the attack on its tables of counts reads.
        notes = {k: v for k, v in dict(item.get_metadata()).items() if k not in _CATBOOST_RECORDS}
        held = [item.feature_names_, list(item.classes_), notes]
        if item.get_text_feature_indices() or item.get_embedding_feature_indices():
            held.append(item._serialize_model())
        return [("", each) for each in held]
    try:
        reduced = item.__reduce_ex__(4)
    except Exception:
        # What pickle refuses, another format may still write.
        tensors = item.state_dict() if hasattr(type(item), "named_buffers") else {}
        return [*getattr(item, "__dict__", {}).items(), *tensors.items()]
    if isinstance(reduced, str):
        return []
    padded: list[Any] = [*reduced, None, None, None]
    _, arguments, state, items, pairs = padded[:5]
    named: list[tuple[str, Any]] = []
    for piece in state if isinstance(state, tuple) else (state,):
        if isinstance(piece, dict):
            # Only an attribute's name may be shown. Any other key could be a value from the data.
            own = getattr(item, "__dict__", {})
            named += [(name, value) for name, value in piece.items() if name in own]
            piece = {key: value for key, value in piece.items() if key not in own}
        named.append(("", piece))
    return [*named, *(("", a) for a in arguments), ("", list(items or ())), ("", list(pairs or ()))]
