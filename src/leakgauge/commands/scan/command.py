"""`leakgauge.scan`."""

from contextlib import ExitStack
from functools import partial
from pathlib import Path

import pandas as pd

from leakgauge.commands.common import command, input_files, names, showing_progress
from leakgauge.commands.options import Limits, Location, Names
from leakgauge.commands.scan.run import run_scan
from leakgauge.commands.scan.settings import ScanSettings, check_apart, with_k
from leakgauge.data.tables import ReadOptions
from leakgauge.report.output_folder import claim_file, is_stamped, recorded_report, stamp
from leakgauge.report.policy import Policy
from leakgauge.report.reading import HTML_FILE, JSON_FILE
from leakgauge.report.result import Report
from leakgauge.runtime.files import sha256_of


@command("scan")
def scan(
    table: Location | pd.DataFrame,
    *,
    quasi: Names = (),
    sensitive: Names = (),
    allow: Names = (),
    drop: Names = (),
    person: str | None = None,
    k: int | None = None,
    write: Location | None = None,
    hash: Names = (),
    key: Location | None = None,
    keep_duplicates: bool = False,
    policy: Limits = None,
    encoding: str | None = None,
    decimal: str | None = None,
    sheet: str | None = None,
    text: Names = (),
    quiet: bool = False,
    out: Location | None = None,
    overwrite: bool = False,
) -> Report:
    """Grade a table's columns, and measure who can be singled out in it.

    The table is not changed, and the report shows none of its cells. Columns are named in a list,
    or in one string with commas between.

    Args:
        table: A file or a data frame.
        quasi: What outsiders may know about a person. The default is the columns graded so.
        sensitive: What they must not learn. The default is the red-line columns.
        allow: Identifiers and red-line columns that may stay.
        drop: Columns to neither scan nor write.
        person: The column that says whose record it is. k then counts people.
        k: The smallest group that passes. The default is the policy's, or 5.
        write: A .csv or .tsv file for a copy that reaches k, without identifiers or red-line
            columns. The verdict still describes `table`; the finding `written` describes the copy.
        hash: Identifiers to write as keyed hashes, where they would be dropped.
        key: A file that keeps the hashes' key, so that tables can be joined. It is made if new.
        keep_duplicates: Write identical rows too, because they are different people.
        policy: Limits, as a TOML file or a mapping of the same shape.
        encoding: Of a text file, in place of the one inferred.
        decimal: "." or ",", where a file leaves that open.
        sheet: The sheet of a workbook that has several.
        text: Columns that look numeric but are categories without an order.
        quiet: Show no progress.
        out: A folder to save the report in.
        overwrite: Also replace files, in `out` or at `write`, that `scan` did not write.

    Raises:
        InputError: The table or a setting is wrong or ambiguous.
    """
    inputs = input_files(locals())
    with showing_progress(quiet=quiet) as progress, ExitStack() as held:
        settings = ScanSettings(
            quasi=names(quasi),
            sensitive=names(sensitive),
            allow=names(allow),
            drop=names(drop),
            person=person,
            policy=with_k(Policy.load(policy), k),
            write=None if write is None else Path(write),
            hash=names(hash),
            key=None if key is None else Path(key),
            keep_duplicates=keep_duplicates,
            progress=progress,
        )
        pages = () if out is None else (Path(out) / name for name in (JSON_FILE, HTML_FILE))
        check_apart(
            [("the table", table), ("--policy", policy), ("--key", key), ("--write", write)]
            + [("the report", page) for page in pages]
        )
        if settings.write:
            is_own = partial(_is_earlier_copy, out=out)
            held.enter_context(
                claim_file(
                    settings.write,
                    "scan",
                    is_own=is_own,
                    inputs=inputs,
                    overwrite=overwrite,
                    flag="--write",
                )
            )
        options = ReadOptions(encoding=encoding, decimal=decimal, sheet=sheet, text=names(text))
        report = run_scan(table, options, settings)
        if settings.write:
            stamp(settings.write, "scan")
    return Report(report)


def _is_earlier_copy(path: Path, out: Location | None) -> bool:
    earlier = None if out is None else recorded_report(Path(out))
    written = earlier.provenance.get("written") if earlier else None
    reported = isinstance(written, dict) and written.get("sha256") == sha256_of(path)
    return reported or is_stamped(path, "scan")
