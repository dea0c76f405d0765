"""Finding out, with made-up records, what a model takes where its structure does not say.

A wrong value can then be refused by its column's name, before anything is charged.
"""

from collections.abc import Callable
from dataclasses import replace

from leakgauge.data.input_spec import ColumnSpec, InputSpec
from leakgauge.data.records import Features
from leakgauge.errors import listing
from leakgauge.models.wire import ARRAY, Column
from leakgauge.service.inputs import ArrayInputs, InputColumn, Record, TableInputs
from leakgauge.service.unseen_values import membership_oracle_error

Ask = Callable[[Features], object]

# Of more columns than this a sample is probed first, so that starting stays quick.
_ONE_BY_ONE = 100
# No number, and yet a text that a column of dates takes too.
_TEXT = "2020-01-01"
# Categories that no model is likely to know. A list of categories refuses all of a kind, while a
# column that is parsed or computed with takes at least one.
_NEW_TEXTS, _NEW_NUMBERS = ("1666-09-02", "1789-07-14", "1.2345"), (987_654_321, 1.2345)
_TOLERATE = "Make the model answer for any value, as a scikit-learn encoder can."


def probe_inputs(
    expected: InputSpec, ask: Ask, *, opaque: bool, encoded: bool = False
) -> TableInputs | ArrayInputs:
    """Find out which types and missing values each of the model's inputs takes.

    An `opaque` model may hold lists of categories that we cannot see.

    An `encoded` one holds an encoder, whose code for an unknown value a later step may refuse.

    Raises:
        InputError: The model fails on categories that it did not meet in training.
    """
    if expected.texts:
        return TableInputs(
            [InputColumn(Column(name="text", type="document", nullable=False))], expected
        )
    if expected.names is None:
        size = expected.count
        gaps = size is not None and _takes(ArrayInputs(size), ask, {ARRAY: [None] * size})
        if (
            (opaque or encoded)
            and size
            and not any(
                _takes(ArrayInputs(size), ask, {ARRAY: [new] * size}) for new in _NEW_NUMBERS
            )
        ):
            raise membership_oracle_error("The model fails on made-up records", _TOLERATE)
        return ArrayInputs(size, nullable=gaps)

    names = [name for name in expected.names if name not in expected.ignored]
    table = TableInputs(
        [InputColumn.of(n, expected.forms.get(n, ColumnSpec())) for n in names], expected
    )
    attempts = (v for v in (1, "1", _TEXT) if _takes(table, ask, _baseline_record(table, v)))
    if (unknown := next(attempts, None)) is None:
        if opaque:
            raise membership_oracle_error("The model fails on made-up records", _TOLERATE)
        return table
    plain = _baseline_record(table, unknown)

    def refusing(value: object, among: list[str]) -> set[str]:
        def fails(group: list[str]) -> bool:
            return not _takes(table, ask, plain | dict.fromkeys(group, value))

        if not among or not fails(among):
            return set()
        if len(among) <= _ONE_BY_ONE:
            return {name for name in among if fails([name])}
        if all(fails([name]) for name in among[:: len(among) // 20]):
            return set(among)
        middle = len(among) // 2
        return refusing(value, among[:middle]) | refusing(value, among[middle:])

    open_ended = [column.name for column in table.columns if column.type == "any"]
    texts = refusing(1, open_ended)
    table = _update_columns(table, refusing(_TEXT, open_ended) - texts, type="number", markers=())
    table = _update_columns(table, texts, type="text")
    plain = _baseline_record(table, unknown) | {name: plain[name] for name in texts}
    listed = [each.column for each in table.inputs if each.known or opaque]
    strict: set[str] = set()
    for values, numeric in ((_NEW_NUMBERS, True), (_NEW_TEXTS, False)):
        among = [column.name for column in listed if (column.type == "number") == numeric]
        strict |= set.intersection(*(refusing(value, among) for value in values))
    if strict:
        raise membership_oracle_error(
            f"The model fails on new categories in {listing(sorted(strict))}", _TOLERATE
        )
    return _update_columns(table, refusing(None, names), nullable=False)


def _update_columns(table: TableInputs, names: set[str], **found: object) -> TableInputs:
    """Return `table` with the fields in `found` set on the columns in `names`."""
    inputs = [
        replace(each, column=each.column.model_copy(update=found))
        if each.column.name in names
        else each
        for each in table.inputs
    ]
    return replace(table, inputs=inputs)


def _baseline_record(table: TableInputs, unknown: object) -> dict[str, object]:
    """Make a record that the model should accept, with `unknown` in columns of unknown type."""

    def value(each: InputColumn) -> object:
        spellings = (key for key in each.known if type(key) in (str, int, float, bool))
        allowed = (key for key in spellings if isinstance(key, str) == (each.column.type == "text"))
        return next(allowed, {"number": 1, "text": _TEXT}.get(each.column.type, unknown))

    return {each.column.name: value(each) for each in table.inputs}


def _takes(inputs: TableInputs | ArrayInputs, ask: Ask, record: Record) -> bool:
    try:
        ask(inputs.read([record]).x)
    except Exception:
        return False
    return True
