"""The report as one self-contained HTML page, with no script and no outside resource."""

from html import escape

from jinja2 import Environment, PackageLoader, StrictUndefined

from leakgauge.errors import printable
from leakgauge.report import layout, plots
from leakgauge.report.formatting import DEFAULTS_NOTE, UNJUDGED_NOTE
from leakgauge.report.schema import ReportData


def page(report: ReportData) -> str:
    environment = Environment(
        loader=PackageLoader("leakgauge.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["printable"] = printable
    environment.globals.update(defaults_note=DEFAULTS_NOTE, unjudged_note=UNJUDGED_NOTE)
    template = environment.get_template("report.html")
    return template.render(report=report, cells=layout, svg=plots.svg)


def notebook_frame(report: ReportData) -> str:
    """The page in a frame, so that its styles and a notebook's leave each other alone."""
    return (
        f'<iframe sandbox title="{escape(report.title)}" srcdoc="{escape(page(report))}" '
        'style="width:100%;height:46rem;border:1px solid #d5dae1"></iframe>'
    )
