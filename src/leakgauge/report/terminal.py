"""A short summary for the terminal. Users' text is never read as markup or control codes."""

from rich.console import Group, JustifyMethod, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from leakgauge.errors import printable
from leakgauge.messages import ENGLISH, Catalogue, Message
from leakgauge.report.layout import Layout, columns, legend_of, next_steps
from leakgauge.report.schema import Finding, ReportData, Row

_STYLES = {"pass": "bold green", "fail": "bold red", "inconclusive": "bold yellow"}


def summary(report: ReportData, catalogue: Catalogue = ENGLISH) -> RenderableType:
    """Render the verdict, each finding's figures and what to do next, in `catalogue`'s language."""
    layout = Layout(catalogue)
    report = layout.translated(report)
    verdict = report.verdict or "measured"
    heading = Text.assemble(
        (layout.status(verdict).upper(), _STYLES.get(verdict, "bold")), "  ", _text(report.title)
    )
    blocks: list[RenderableType] = [heading]
    if not report.verdict:
        blocks.append(Text(layout.say(Message("figure.unjudged_note")), "dim"))
    for finding in report.findings.values():
        title = Text.assemble(
            "\n",
            _text(finding.title, "bold"),
            ": ",
            (layout.status(finding.status), _STYLES.get(finding.status, "")),
        )
        body: list[RenderableType] = [_text(f"{finding.summary} {finding.meaning}".strip())]
        if finding.limits or (finding.metrics and not report.verdict):
            body += [Text(), _figures(finding, layout)]
        if moved := [row for row in finding.rows if row.outcome not in (None, "same")]:
            body += [Text(), _changes(finding, moved, layout)]
        blocks += [title, Padding(Group(*body), (0, 0, 0, 2), expand=False)]
    warnings = [f"{warning.code}: {warning.message}" for warning in report.warnings]
    for caption, items in (
        (Message("terminal.warnings"), warnings),
        (Message("terminal.next_steps"), next_steps(report)),
    ):
        if items:
            bullets = Table.grid(padding=(0, 1))
            for item in items:
                bullets.add_row(" -", _text(item))
            blocks += [Text(f"\n{layout.say(caption)}", "bold"), bullets]
    return Group(*blocks)


def _figures(finding: Finding, layout: Layout) -> Table:
    table = Table(box=None, pad_edge=False, header_style="dim")
    spans = any(estimate.high is not None for estimate in finding.metrics.values())
    table.show_header = spans or bool(finding.limits)
    interval = Message("terminal.interval") if spans else ""
    for header in ("", "", interval, Message("terminal.limit") if finding.limits else ""):
        justify: JustifyMethod = "right" if len(table.columns) == 1 else "left"
        table.add_column(_text(layout.say(header)), justify=justify)
    limits = {limit.metric: layout.bound(finding, limit) for limit in finding.limits}
    for metric, estimate in finding.metrics.items():
        cell = layout.cell(finding, metric, estimate)
        label = legend_of(finding, metric).label
        detail = cell.interval
        if cell.needed:
            # Fuller than on the page, which has room to explain a missing figure in a note.
            detail = layout.say(Message("terminal.needs", needed=cell.needed))
        table.add_row(*map(_text, (label, cell.value, detail, limits.get(metric, ""))))
    return table


def _changes(finding: Finding, rows: list[Row], layout: Layout) -> Table:
    shown = columns(rows)
    table = Table("", box=None, pad_edge=False, header_style="dim")
    for column in shown:
        table.add_column(_text(legend_of(finding, column).label), justify="right")
    table.add_column("")
    for row in rows:
        values = (layout.cell(finding, row.metric or c, row.metrics.get(c)).value for c in shown)
        table.add_row(*map(_text, (row.name, *values, row.note)))
    return table


def _text(content: str, style: str = "") -> Text:
    return Text(printable(content), style)
