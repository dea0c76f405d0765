"""Controls on what a file holds outside the table that was scanned."""

from collections.abc import Iterator
from functools import partial

import pyarrow as pa

from leakgauge.core.errors import listing
from leakgauge.core.findings import Control
from leakgauge.data.tables import Table
from leakgauge.privacy.tables import names
from leakgauge.privacy.tables.columns import Column
from leakgauge.privacy.tables.grading import grade

_MOST_CELLS = 10  # graded one by one in a row, which is also graded whole


def outside_the_table(table: Table, *, sheet_named: bool) -> Iterator[Control]:
    """Yield a control for the other sheets and one for the title, where the file has them."""
    if table.other_sheets:
        yield _other_sheets(table, sheet_named=sheet_named)
    if table.title:
        yield _title(table)


def _other_sheets(table: Table, *, sheet_named: bool) -> Control:
    groups = [
        f"{'hidden' if hidden else 'other'} sheets ({listing(found)})"
        for hidden in (True, False)
        if (found := [name for name, flag in table.other_sheets.items() if flag == hidden])
    ]
    return Control(
        code="sheets_not_scanned",
        title="Was every sheet scanned?",
        # Whoever names a sheet asks about that sheet, and not about the file.
        outcome="noted" if sheet_named else "raised",
        message=f"The workbook has {' and '.join(groups)} with content, which were not scanned.",
        remedy="Scan each sheet with --sheet, or delete those that are not needed.",
    )


def _title(table: Table) -> Control:
    control = partial(Control, code="title_rows", title="Is the text above the header harmless?")
    grades = [
        grade(Column.of_text("text", pa.array([text])))
        for row in table.title
        for text in dict.fromkeys([*row[:_MOST_CELLS], " ".join(row)])
    ]
    # A date in a title is that of the export.
    if kinds := sorted({found.kind for found in grades if found.barred} - {names.DATE}):
        return control(
            outcome="raised",
            message=f"The rows above the header seem to hold: {', '.join(kinds)}.",
            remedy="Delete them. The copy that --write makes leaves them out.",
        )
    return control(
        outcome="noted",
        message="The rows above the header belong to no column. No identifier or red-line content "
        "was recognised in them.",
        remedy="Read them before you share the file. The copy that --write makes leaves them out.",
    )
