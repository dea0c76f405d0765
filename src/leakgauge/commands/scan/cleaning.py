"""`scan --write`: make a k-anonymous copy without identifiers, and report what it lost."""

import gzip
import hashlib
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from leakgauge.anonymity import column_names
from leakgauge.anonymity.columns import ScannedColumn
from leakgauge.anonymity.generalisation import GeneralisedColumn, generalise
from leakgauge.anonymity.measures import EquivalenceClasses, joint_codes
from leakgauge.anonymity.pseudonyms import load_or_create_key, pseudonymise
from leakgauge.commands.scan.anonymity import disclosure_rows, worst_disclosure
from leakgauge.commands.scan.destination import unwritable
from leakgauge.commands.scan.fields import describe_grade
from leakgauge.commands.scan.graded_table import ROW_NUMBERS, GradedTable
from leakgauge.commands.scan.settings import ScanSettings
from leakgauge.data.tables import RawTable
from leakgauge.data.tables.writing import inert, to_csv
from leakgauge.errors import InputError, listing, quote
from leakgauge.messages import Message, sentences
from leakgauge.report.builder import build_finding, judge
from leakgauge.report.formatting import percent
from leakgauge.report.metrics import DEFAULT_K
from leakgauge.report.schema import Finding, ReportWarning, Row
from leakgauge.runtime.files import write_atomically
from leakgauge.stats.arrays import Ints
from leakgauge.stats.estimate import Estimate


@dataclass(frozen=True, kw_only=True, eq=False)
class CleanedTable:
    """The k-anonymous copy of a table, and what was removed or changed to make it.

    Attributes:
        rows: The input's rows that it keeps.
        years: The quasi-identifiers whose exact dates were cut to years before generalising.
        groups: Its equivalence classes as a second scan finds them, if it has quasi-identifiers.
    """

    cells: Mapping[str, pa.Array]
    rows: Ints
    duplicates: int
    dropped: Sequence[str]
    hashed: Sequence[str]
    years: Sequence[str]
    recoded: Mapping[str, GeneralisedColumn]
    groups: EquivalenceClasses | None


def clean_table(scanned: GradedTable, settings: ScanSettings) -> CleanedTable:
    """Drop or hash identifiers, remove duplicates, and generalise quasi-identifiers to reach k."""
    barred = [n for n, grade in scanned.grades.items() if grade.barred and n not in scanned.allow]
    hashed = [name for name in scanned.grades if name in scanned.hash]
    # Without its hash, a second scan or an audit could no longer count people.
    if scanned.person in barred and scanned.person not in hashed:
        hashed.append(str(scanned.person))
    years = [
        n for n in barred if n in scanned.quasi and scanned.grades[n].kind == column_names.DATE
    ]
    # Row numbers would lead back to the input's rows.
    numbering = [name for name, grade in scanned.grades.items() if grade == ROW_NUMBERS]
    gone = {*scanned.drop, *barred, *numbering} - {*hashed, *years, *scanned.allow}
    kept = [name for name in scanned.table.columns if name not in gone]
    if not kept:
        raise InputError("Every column would be dropped. Keep one with --allow or --hash.")
    if settings.options.key and not hashed:
        raise InputError("--key has nothing to hash. Name the identifiers to keep with --hash.")

    everything = np.arange(len(scanned.table))
    rows = everything if settings.options.keep_duplicates else everything[scanned.original]
    duplicates = len(everything) - len(rows)
    recoded: dict[str, GeneralisedColumn] = {}
    if quasi := [name for name in scanned.quasi if name in kept]:
        columns = (
            _cut_to_years(scanned.columns[n]) if n in years else scanned.columns[n] for n in quasi
        )
        scales = [replace(c.scale, codes=c.scale.codes[rows]) for c in columns]
        person = None if scanned.people is None else joint_codes([scanned.people[rows]])
        _check_enough(scanned, len(rows) if person is None else int(person.max()) + 1, settings.k)
        keep, results = generalise(scales, person, settings.k)
        rows, recoded = rows[keep], dict(zip(quasi, results, strict=True))

    key = load_or_create_key(None if settings.options.key is None else Path(settings.options.key))
    cells = {}
    for name in kept:
        column = scanned.columns[name]
        spelled = pseudonymise(column.ids, key) if name in hashed else column.cells.raw
        codes = column.cells.codes
        if name in hashed and name == scanned.person and scanned.people is not None:
            # Two spellings of one id would get two hashes, and count as two people from then on.
            codes = codes[np.unique(scanned.people, return_index=True)[1]][scanned.people]
        cells[name] = recoded[name].cells if name in recoded else spelled.take(codes[rows])
    groups = None
    if quasi:
        # Measured afresh from the text, so that the claim does not rest on the clustering.
        joint = joint_codes(
            ScannedColumn.of_text(name, inert(cells[name])).scale.codes for name in quasi
        )
        groups = EquivalenceClasses(joint, None if scanned.people is None else scanned.people[rows])
        if groups.k < settings.k:
            raise RuntimeError(f"the copy reaches only k = {groups.k}, so it was not written")
    return CleanedTable(
        cells=cells,
        rows=rows,
        duplicates=duplicates,
        dropped=[name for name in scanned.table.columns if name in gone],
        hashed=hashed,
        years=years,
        recoded=recoded,
        groups=groups,
    )


def save_cleaned(copy: CleanedTable, table: RawTable, path: Path) -> str:
    """Write the copy so that only its owner can read it, and return the file's SHA-256."""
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


def _check_enough(scanned: GradedTable, count: int, k: int) -> None:
    if count < k:
        unit = "people" if scanned.person else "rows to write"
        repeats = "" if scanned.person or scanned.original.all() else ", or pass --keep-duplicates"
        raise InputError(
            f"{scanned.table.name} has only {count:,} {unit}, so no copy can reach k = {k:,}. "
            f"Lower --k{repeats}."
        )


def _cut_to_years(column: ScannedColumn) -> ScannedColumn:
    """Replace each date with its year. The odd cell that has none becomes missing."""
    year = r"(?:^|\D)(?P<year>(?:18|19|20)\d\d)(?:\D|$|[01]\d[0-3]\d)"
    found = pc.struct_field(pc.extract_regex(column.text, year), "year")
    if column.cells.rows(np.asarray(found.is_null()) & ~column.missing) > column.counts.sum() / 20:
        raise InputError(
            f"{column.cells.table.name}, column {quote(column.name)}: the dates cannot be cut to "
            "years. Write them like 2024-01-31, or leave the column out of --quasi."
        )
    return ScannedColumn.of_text(column.name, found.fill_null("").take(column.cells.codes))


_MANY_DUPLICATES = 0.05
_MUCH_LOST = 0.25


def written_finding(scanned: GradedTable, copy: CleanedTable, path: Path, k: int) -> Finding:
    """Build the finding `written`: the copy's k, and the rows and information that it lost."""
    total, kept = len(scanned.table), len(copy.rows)
    suppressed = total - copy.duplicates - kept
    unknown = Estimate.missing(Message("scan.written.note.no_quasi"))
    metrics = {
        "k": unknown if copy.groups is None else Estimate.exact(copy.groups.k, kept),
        "rows": Estimate.exact(kept, total),
        "duplicates_removed": Estimate.exact(copy.duplicates, total),
        "rows_suppressed": Estimate.exact(suppressed, total),
        "suppressed_share": Estimate.exact(suppressed / total, total),
    }
    alike = joint_codes(
        ScannedColumn.of_text(name, cells).same() for name, cells in copy.cells.items()
    )
    metrics["duplicates"] = Estimate.exact(
        kept - alike.max() - 1, kept, note=Message("scan.written.note.duplicates")
    )
    size = Message("scan.written.rows", count=kept)
    width = Message("scan.written.columns", count=len(copy.cells))
    meaning = [
        Message("scan.written.dropped", columns=listing(copy.dropped)) if copy.dropped else None,
        Message("scan.written.hashed", columns=listing(copy.hashed)) if copy.hashed else None,
        Message("scan.written.years", columns=listing(copy.years)) if copy.years else None,
        Message(
            "scan.written.removed",
            duplicates=Message("scan.written.duplicates", count=copy.duplicates),
            rows=Message("scan.written.rows", count=suppressed),
        ),
    ]
    if copy.groups is None:
        summary = Message(
            "scan.written.summary_unmeasured", file=path.name, rows=size, columns=width
        )
    else:
        summary = Message(
            "scan.written.summary", file=path.name, rows=size, columns=width, k=copy.groups.k
        )
        changed = sum(each.changed for each in copy.recoded.values()) / len(copy.recoded) / kept
        loss = sum(each.loss for each in copy.recoded.values()) / len(copy.recoded)
        note = Message("scan.written.note.mean")
        metrics["cells_changed"] = Estimate.exact(changed, kept, note=note)
        metrics["information_loss"] = Estimate.exact(loss, kept, note=note)
        meaning.append(
            Message("scan.written.generalised", changed=percent(changed), loss=percent(loss))
        )
        scales = {n: scanned.columns[n].scale for n in scanned.sensitive if n in copy.cells}
        scales = {n: replace(scale, codes=scale.codes[copy.rows]) for n, scale in scales.items()}
        if secrets := disclosure_rows(copy.groups.codes, scales):
            metrics |= worst_disclosure(secrets)
    rows = list(_rows(scanned, copy))
    return build_finding(
        judge("written", metrics, ()),
        title=Message("scan.written.title"),
        summary=summary,
        meaning=sentences(*meaning),
        next_steps=[
            Message("scan.written.next_step", command=_rescan_command(scanned, copy, path, k))
        ],
        rows=rows,
        rows_title=Message("scan.written.rows_title"),
        rows_note=Message("scan.written.rows_note"),
    )


def _rows(scanned: GradedTable, copy: CleanedTable) -> Iterator[Row]:
    def row(name: str, note: str, **shares: float) -> Row:
        metrics = {key: Estimate.exact(share, len(copy.rows)) for key, share in shares.items()}
        return Row(name=name, note=note, metrics=metrics)

    for name in copy.dropped:
        why = (
            describe_grade(scanned.grades[name])
            if name in scanned.grades
            else Message("scan.written.row.named")
        )
        yield row(
            name,
            Message("scan.written.row.dropped", reason=why),
            cells_changed=1,
            information_loss=1,
        )
    for name in copy.hashed:
        yield row(name, Message("scan.written.row.hashed"), cells_changed=1)
    for name, each in copy.recoded.items():
        note = (
            Message("scan.written.row.generalised")
            if each.changed
            else Message("scan.written.row.unchanged")
        )
        if name in copy.years:
            note = Message("scan.written.row.years")
        yield row(
            name, note, cells_changed=each.changed / len(copy.rows), information_loss=each.loss
        )


def _rescan_command(scanned: GradedTable, copy: CleanedTable, path: Path, k: int) -> str:
    words = ["leakgauge", "scan", str(path)]
    for flag, names in (
        ("--quasi", list(copy.recoded)),
        ("--allow", scanned.allow),
        ("--person", [name for name in copy.cells if name == scanned.person]),
    ):
        apart = any("," in name for name in names)
        for value in names if apart or not names else [",".join(names)]:
            words += [flag, value]
    return shlex.join(words if k == DEFAULT_K else [*words, "--k", str(k)])


def cleaning_warnings(scanned: GradedTable, copy: CleanedTable) -> Iterator[ReportWarning]:
    """Yield warnings where cleaning may have removed more than the user meant."""
    if copy.duplicates > _MANY_DUPLICATES * len(scanned.table) and not scanned.has_person_id:
        yield ReportWarning(
            code="many_duplicates",
            message=Message("scan.warning.many_duplicates", rows=copy.duplicates),
        )
    if lost := [name for name in scanned.quasi if name in copy.dropped]:
        yield ReportWarning(
            code="quasi_dropped",
            message=Message("scan.warning.quasi_dropped", columns=listing(lost)),
        )
    if coarse := [name for name, each in copy.recoded.items() if each.loss > _MUCH_LOST]:
        yield ReportWarning(
            code="much_lost",
            message=Message("scan.warning.much_lost", share=_MUCH_LOST, columns=listing(coarse)),
        )
