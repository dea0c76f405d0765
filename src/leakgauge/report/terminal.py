"""A short summary for the terminal. Users' text is never read as markup or control codes."""

from rich.console import Group, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from leakgauge.errors import printable
from leakgauge.report import layout
from leakgauge.report.formatting import UNJUDGED_NOTE
from leakgauge.report.schema import Finding, ReportData, Row

_STYLES = {"pass": "bold green", "fail": "bold red", "inconclusive": "bold yellow"}


def summary(report: ReportData) -> RenderableType:
    verdict = report.verdict or "measured"
    heading = Text.assemble(
        (verdict.upper(), _STYLES.get(verdict, "bold")), "  ", _text(report.title)
    )
    blocks: list[RenderableType] = [heading]
    if not report.verdict:
        blocks.append(Text(UNJUDGED_NOTE, "dim"))
    for finding in report.findings.values():
        title = Text.assemble(
            "\n",
            _text(finding.title, "bold"),
            ": ",
            (finding.status, _STYLES.get(finding.status, "")),
        )
        body: list[RenderableType] = [_text(f"{finding.summary} {finding.meaning}".strip())]
        if finding.limits or (finding.metrics and not report.verdict):
            body += [Text(), _figures(finding)]
        if moved := [row for row in finding.rows if row.outcome not in (None, "same")]:
            body += [Text(), _changes(finding, moved)]
        blocks += [title, Padding(Group(*body), (0, 0, 0, 2), expand=False)]
    for title_text, items in (
        ("Warnings", [f"{warning.code}: {warning.message}" for warning in report.warnings]),
        ("Next", layout.next_steps(report)),
    ):
        if items:
            bullets = Table.grid(padding=(0, 1))
            for item in items:
                bullets.add_row(" -", _text(item))
            blocks += [Text(f"\n{title_text}", "bold"), bullets]
    return Group(*blocks)


def _figures(finding: Finding) -> Table:
    table = Table(box=None, pad_edge=False, header_style="dim")
    spans = any(estimate.high is not None for estimate in finding.metrics.values())
    table.show_header = spans or bool(finding.limits)
    for header in ("", "", "95% interval" if spans else "", "Limit" if finding.limits else ""):
        table.add_column(header, justify="right" if len(table.columns) == 1 else "left")
    limits = {limit.metric: layout.bound(finding, limit) for limit in finding.limits}
    for metric, estimate in finding.metrics.items():
        cell = layout.cell(finding, metric, estimate)
        label = layout.legend_of(finding, metric).label
        # The page explains a missing figure in a note, for which there is no room here.
        detail = cell.detail.replace("needs", "needs a sample of")
        table.add_row(*map(_text, (label, cell.value, detail, limits.get(metric, ""))))
    return table


def _changes(finding: Finding, rows: list[Row]) -> Table:
    columns = layout.columns(rows)
    table = Table("", box=None, pad_edge=False, header_style="dim")
    for column in columns:
        table.add_column(_text(layout.legend_of(finding, column).label), justify="right")
    table.add_column("")
    for row in rows:
        values = (layout.cell(finding, row.metric or c, row.metrics.get(c)).value for c in columns)
        table.add_row(*map(_text, (row.name, *values, row.note)))
    return table


def _text(content: str, style: str = "") -> Text:
    return Text(printable(content), style)
