"""Read JSON Lines, and JSON files that hold a list of records."""

import io
import json
from collections import defaultdict
from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa

from leakgauge.data.tables import limits
from leakgauge.data.tables.table import RawTable, saved_index, tidy
from leakgauge.errors import InputError

_BATCH_ROWS = 10_000
_REMEDY = 'Write an object on each line, as in {"age": 31, "city": "Rome"}.'


class _Number(str):
    """A JSON number as it was written, so that a long id keeps its digits."""


_DECODER = json.JSONDecoder(parse_int=_Number, parse_float=_Number, parse_constant=str)


def read_json_lines(text: str, name: str) -> RawTable:
    """Read records. Their values become text, so that they are typed like those of a CSV file.

    Arrow's reader refuses a column that mixes numbers and strings, and rounds long integers.
    """
    is_list = text[:1000].lstrip().startswith("[")
    records = _listed(text, name) if is_list else _by_line(text, name)
    batches, lines = [], list[int]()
    numbers: dict[str, set[str]] = defaultdict(set)
    keys: dict[str, None] = {}
    while batch := list(islice(records, _BATCH_ROWS)):
        rows = []
        for line, record in batch:
            place = f"{name}, {'row' if is_list else 'line'} {line}"
            if not isinstance(record, dict):
                raise InputError(f"{place} is not a JSON object. {_REMEDY}")
            if len(batch) == 1 and not lines and _holds_columns(record):
                raise InputError(
                    f"{name} holds one JSON object, not a record for each row. {_REMEDY} "
                    "In pandas: to_json(path, orient='records', lines=True)."
                )
            rows.append(_flattened(record, place))
            lines.append(line)
            keys |= dict.fromkeys(rows[-1])
        limits.check(name, len(lines), limits.MAX_ROWS, "rows")
        limits.check(name, len(keys), limits.MAX_COLUMNS, "columns")
        limits.check(name, len(lines) * len(keys), limits.MAX_CELLS, "cells")
        columns = {key: [row.get(key) for row in rows] for key in keys}
        for key, values in columns.items():
            numbers[key].update(value for value in values if type(value) is _Number)
        try:
            batches.append(pa.table({key: _texts(values) for key, values in columns.items()}))
        except UnicodeEncodeError as error:
            raise InputError(
                f"{name} holds half of a surrogate pair, which is no text. Remove it."
            ) from error
    if not keys:
        raise InputError(f"{name} has no rows of data. {_REMEDY}")
    names = [tidy(key) for key in keys]
    return RawTable(
        name=name,
        columns=names,
        index_columns=saved_index(names),
        cells=pa.concat_tables(batches, promote_options="default").rename_columns(names),
        lines=np.array(lines),
        stored_numbers={tidy(key): pa.array(numbers[key], pa.string()) for key in keys},
    )


def _holds_columns(record: dict[str, Any]) -> bool:
    return any(isinstance(value, dict | list) for value in record.values())


def _flattened(record: dict[str, Any], place: str, depth: int = 0) -> dict[str, Any]:
    """Give a nested object's keys columns of their own, as in `patient.name`."""
    if not any(type(value) is dict for value in record.values()):
        return record
    limits.check(place, depth + 1, limits.MAX_JSON_DEPTH, "levels of nesting")
    cells: list[tuple[str, Any]] = []
    for key, value in record.items():
        if isinstance(value, dict):
            cells += ((f"{key}.{k}", v) for k, v in _flattened(value, place, depth + 1).items())
        else:
            cells.append((key, value))
    if len(flat := dict(cells)) < len(cells):
        raise InputError(f"{place} has a key with a dot that is also a nested key. Rename one.")
    return flat


def _by_line(text: str, name: str) -> Iterator[tuple[int, Any]]:
    for number, line in enumerate(io.StringIO(text, newline=None), 1):
        if line.strip():
            try:
                yield number, _DECODER.decode(line)
            except (ValueError, RecursionError) as error:
                raise InputError(f"{name}, line {number} is not valid JSON. {_REMEDY}") from error


def _listed(text: str, name: str) -> Iterator[tuple[int, Any]]:
    # A list is parsed whole, into objects that take many times the room of its text.
    limits.check(name, len(text), limits.MAX_JSON_LIST_LENGTH, "characters in a JSON list")
    try:
        return enumerate(_DECODER.decode(text), 1)
    except (ValueError, RecursionError) as error:
        line = getattr(error, "lineno", 1)
        raise InputError(f"{name}, line {line} is not valid JSON. {_REMEDY}") from error


def _texts(values: list[Any]) -> pa.Array:
    def spell(value: Any) -> str | None:
        if isinstance(value, list):
            return json.dumps(value, ensure_ascii=False)
        return None if value is None else str(value)

    return pa.array(list(map(spell, values)), pa.string())
