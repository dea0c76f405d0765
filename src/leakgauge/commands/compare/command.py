"""`leakgauge compare`: what changed between two reports."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from leakgauge.commands.context import RunContext
from leakgauge.commands.groups import OutputOptions
from leakgauge.commands.kernel import command
from leakgauge.commands.options import Location, Marks, positional, same_as
from leakgauge.messages import Message

if TYPE_CHECKING:
    from leakgauge.report.result import Report

_REPORT: Marks = {"argument": True, "file": "input", "in_folder": "report.json"}


class CompareOptions(OutputOptions):
    """The options of `compare`."""

    before: Report | Location = positional(
        "A report.json, or its folder.",
        doc="A report, a report.json, or the folder that holds one.",
        kw_only=False,
        like=_REPORT,
    )
    after: Report | Location = positional("The later one.", kw_only=False, like=_REPORT)
    out: Location | None = same_as(
        OutputOptions, help="Also save the comparison here.", shell_default=None
    )


@command(
    "compare",
    CompareOptions,
    panel="Start",
    examples=["leakgauge compare release-1/report.json release-2/report.json"],
)
def compare(options: CompareOptions, run: RunContext) -> Report:
    """Show what changed between two reports, and whether it is beyond noise.

    Raises:
        InputError: A file is not a report, or the two have no finding in common.
    """
    from leakgauge.commands.compare.comparison import compare_reports
    from leakgauge.report.reading import read_report, report_file
    from leakgauge.report.result import Report, data_of

    reports, names = [], list[str]()
    roles = Message("compare.unnamed.before"), Message("compare.unnamed.after")
    for given, role in zip((options.before, options.after), roles, strict=True):
        if isinstance(given, Report):
            reports.append(data_of(given))
            names.append(role)
            continue
        file = report_file(Path(given))
        reports.append(read_report(file))
        names.append(file.resolve().parent.name if file.stem == "report" else file.name)
    return Report(compare_reports(reports[0], reports[1], (names[0], names[1])))
