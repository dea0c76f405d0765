"""Making the copy: what happens to each column and row, and the file that results."""

import gzip
import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from leakgauge.core.arrays import Ints
from leakgauge.core.errors import InputError, quote
from leakgauge.core.files import write_atomically
from leakgauge.data.tables import Table
from leakgauge.data.tables.writing import inert, to_csv
from leakgauge.privacy.tables import names
from leakgauge.privacy.tables.columns import Column
from leakgauge.privacy.tables.generalising import Recoded, generalise
from leakgauge.privacy.tables.measures import Groups, combine
from leakgauge.privacy.tables.pseudonyms import hash_key, pseudonyms
from leakgauge.workflows.scan.settings import Settings, unwritable
from leakgauge.workflows.scan.survey import ROW_NUMBERS, Survey


@dataclass(frozen=True, kw_only=True, eq=False)
class Copy:
    """The table as it is to be written.

    Attributes:
        rows: The input's rows that it keeps.
        years: The quasi-identifiers whose exact dates were cut to years before generalising.
        groups: As a second scan will find them. None without quasi-identifiers.
    """

    cells: Mapping[str, pa.Array]
    rows: Ints
    duplicates: int
    dropped: Sequence[str]
    hashed: Sequence[str]
    years: Sequence[str]
    recoded: Mapping[str, Recoded]
    groups: Groups | None


def clean(survey: Survey, settings: Settings) -> Copy:
    barred = [n for n, grade in survey.grades.items() if grade.barred and n not in survey.allow]
    hashed = [name for name in survey.grades if name in survey.hash]
    # Without its hash, a second scan or an audit could no longer count people.
    if survey.person in barred and survey.person not in hashed:
        hashed.append(str(survey.person))
    years = [n for n in barred if n in survey.quasi and survey.grades[n].kind == names.DATE]
    # Row numbers would lead back to the input's rows.
    numbering = [name for name, grade in survey.grades.items() if grade == ROW_NUMBERS]
    gone = {*survey.drop, *barred, *numbering} - {*hashed, *years, *survey.allow}
    kept = [name for name in survey.table.columns if name not in gone]
    if not kept:
        raise InputError("Every column would be dropped. Keep one with --allow or --hash.")
    if settings.key and not hashed:
        raise InputError("--key has nothing to hash. Name the identifiers to keep with --hash.")

    everything = np.arange(len(survey.table))
    rows = everything if settings.keep_duplicates else everything[survey.original]
    duplicates = len(everything) - len(rows)
    recoded: dict[str, Recoded] = {}
    if quasi := [name for name in survey.quasi if name in kept]:
        columns = (_years(survey.columns[n]) if n in years else survey.columns[n] for n in quasi)
        scales = [replace(c.scale, codes=c.scale.codes[rows]) for c in columns]
        person = None if survey.people is None else combine([survey.people[rows]])
        _check_enough(survey, len(rows) if person is None else int(person.max()) + 1, settings.k)
        keep, results = generalise(scales, person, settings.k)
        rows, recoded = rows[keep], dict(zip(quasi, results, strict=True))

    key = hash_key(settings.key)
    cells = {}
    for name in kept:
        column = survey.columns[name]
        spelled = pseudonyms(column.ids, key) if name in hashed else column.cells.raw
        codes = column.cells.codes
        if name in hashed and name == survey.person and survey.people is not None:
            # Two spellings of one id would get two hashes, and count as two people from then on.
            codes = codes[np.unique(survey.people, return_index=True)[1]][survey.people]
        cells[name] = recoded[name].cells if name in recoded else spelled.take(codes[rows])
    groups = None
    if quasi:
        # Measured afresh from the text, so that the claim does not rest on the clustering.
        joint = combine(Column.of_text(name, inert(cells[name])).scale.codes for name in quasi)
        groups = Groups(joint, None if survey.people is None else survey.people[rows])
        if groups.k < settings.k:
            raise RuntimeError(f"the copy reaches only k = {groups.k}, so it was not written")
    return Copy(
        cells=cells,
        rows=rows,
        duplicates=duplicates,
        dropped=[name for name in survey.table.columns if name in gone],
        hashed=hashed,
        years=years,
        recoded=recoded,
        groups=groups,
    )


def save(copy: Copy, table: Table, path: Path) -> str:
    """Write the copy for its owner's eyes, and return the file's SHA-256."""
    name = path.name.lower()
    # Between commas, a European 1.234 would be read as a decimal.
    european = table.delimiter == ";" or (table.delimiter != "," and table.decimal == ",")
    content = to_csv(copy.cells, "\t" if name.endswith((".tsv", ".tsv.gz")) else ",;"[european])
    if name.endswith(".gz"):
        content = gzip.compress(content, compresslevel=6, mtime=0)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, content, private=True)
    except OSError as error:
        raise unwritable(path, error) from error
    return hashlib.sha256(content).hexdigest()


def _check_enough(survey: Survey, count: int, k: int) -> None:
    if count < k:
        unit = "people" if survey.person else "rows to write"
        repeats = "" if survey.person or survey.original.all() else ", or pass --keep-duplicates"
        raise InputError(
            f"{survey.table.name} has only {count:,} {unit}, so no copy can reach k = {k:,}. "
            f"Lower --k{repeats}."
        )


def _years(column: Column) -> Column:
    """Each date's year. The odd cell that has none becomes missing."""
    year = r"(?:^|\D)(?P<year>(?:18|19|20)\d\d)(?:\D|$|[01]\d[0-3]\d)"
    found = pc.struct_field(pc.extract_regex(column.text, year), "year")
    if column.cells.rows(np.asarray(found.is_null()) & ~column.missing) > column.counts.sum() / 20:
        raise InputError(
            f"{column.cells.table.name}, column {quote(column.name)}: the dates cannot be cut to "
            "years. Write them like 2024-01-31, or leave the column out of --quasi."
        )
    return Column.of_text(column.name, found.fill_null("").take(column.cells.codes))
