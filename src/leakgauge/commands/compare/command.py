"""`leakgauge.compare`."""

from pathlib import Path

from leakgauge.commands.common import command
from leakgauge.commands.compare import comparison
from leakgauge.commands.options import Location
from leakgauge.report.reading import read_report, report_file
from leakgauge.report.result import Report, data_of


@command("compare")
def compare(
    before: Report | Location,
    after: Report | Location,
    *,
    out: Location | None = None,
    overwrite: bool = False,
) -> Report:
    """Show what changed between two reports, and whether noise explains it. Nothing is gated.

    Args:
        before: A report, a report.json, or the folder that holds one.
        after: The later one.
        out: A folder to save the comparison in.
        overwrite: Also replace what another command or you put in `out`, or a private model.

    Raises:
        InputError: A file is not a report, or the two have no finding in common.
    """
    reports, names = [], []
    for given, role in ((before, "before"), (after, "after")):
        if isinstance(given, Report):
            reports.append(data_of(given))
            names.append(role)
            continue
        file = report_file(Path(given))
        reports.append(read_report(file))
        names.append(file.resolve().parent.name if file.stem == "report" else file.name)
    return Report(comparison.compare_reports(reports[0], reports[1], (names[0], names[1])))
