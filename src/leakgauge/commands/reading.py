"""The arguments that say how to read the data, shared by the functions that take records."""

from collections.abc import Callable

from leakgauge.commands.common import names
from leakgauge.commands.options import Names
from leakgauge.data.features import ColumnRoles
from leakgauge.data.input_spec import InputSpec
from leakgauge.data.sources import Dataset, Source, load_dataset
from leakgauge.data.tables import ReadOptions


def reader(
    train: Source,
    holdout: Source | None,
    *,
    label: str | None,
    drop: Names,
    person: str | None,
    task: str | None,
    encoding: str | None,
    decimal: str | None,
    sheet: str | None,
    text: Names,
    image_size: int | None,
    context: Names = (),
    features_optional: bool = False,
    called: tuple[str, str] = ("train", "holdout"),
    private: bool = False,
) -> Callable[[InputSpec], Dataset]:
    """Reads the data, once it is known what the model expects.

    `context` and `features_optional` are those of `ColumnRoles`. `called` names the sets in
    messages. `private` is that of `ReadOptions`.
    """
    roles = ColumnRoles(
        label=label,
        person=person,
        drop=names(drop),
        context=names(context),
        features_optional=features_optional,
    )
    options = ReadOptions(
        encoding=encoding, decimal=decimal, sheet=sheet, text=names(text), private=private
    )
    return lambda expected: load_dataset(
        {called[0]: train} if holdout is None else {called[0]: train, called[1]: holdout},
        roles=roles,
        expected=expected.for_task(task),
        options=options,
        image_size=image_size,
    )
