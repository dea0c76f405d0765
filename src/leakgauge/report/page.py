"""The report as one self-contained HTML page, with no script and no outside resource."""

from functools import partial
from html import escape

from jinja2 import Environment, PackageLoader, StrictUndefined

from leakgauge.errors import printable
from leakgauge.messages import ENGLISH, Catalogue, Message, translate
from leakgauge.messages.message import Argument
from leakgauge.report import plots
from leakgauge.report.layout import Layout, columns, legend_of, next_steps
from leakgauge.report.schema import ReportData


def page(report: ReportData, catalogue: Catalogue = ENGLISH) -> str:
    """Render the page in the language of `catalogue`."""

    def message(key: str, /, **values: Argument) -> str:
        return translate(Message(key, **values), catalogue)

    layout = Layout(catalogue)
    environment = Environment(
        loader=PackageLoader("leakgauge.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["printable"] = printable
    environment.globals.update(
        message=message,
        layout=layout,
        columns=columns,
        legend_of=legend_of,
        next_steps=next_steps,
        svg=partial(plots.svg, catalogue=catalogue),
    )
    return environment.get_template("report.html").render(report=layout.translated(report))


def notebook_frame(report: ReportData, catalogue: Catalogue = ENGLISH) -> str:
    """Return the page in a frame, so that its styles and a notebook's leave each other alone."""
    title, content = Layout(catalogue).translated(report).title, page(report, catalogue)
    return (
        f'<iframe sandbox title="{escape(title)}" srcdoc="{escape(content)}" '
        'style="width:100%;height:46rem;border:1px solid #d5dae1"></iframe>'
    )
