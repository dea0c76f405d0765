"""Plots as inline SVG."""

import io
from itertools import cycle

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.axis import Axis as Ruler
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator, NullLocator

from leakgauge.messages import ENGLISH, Catalogue, Message, translate
from leakgauge.report.schema import Axis, Plot

_INK, _GRID, _HEADLINE, _CONTROL, _LIMIT = "#1c2430", "#e3e7ec", "#0b5cad", "#5b6675", "#b3261e"
# Dashes as well as colours, so that the lines stay apart on a black and white print.
_OTHERS = (
    ("#c26a00", (4, 1.5)),
    ("#3d8b5f", (6, 1.5, 1, 1.5)),
    ("#8455a8", (2, 1)),
    ("#0f8a96", (8, 2)),
    ("#a8466f", (3, 1, 1, 1, 1, 1)),
)
_SHORT_NAME = 24
_MARKERS = "s^vPX<>hp"


def svg(plot: Plot, catalogue: Catalogue = ENGLISH) -> str:
    """Draw `plot`. `catalogue` gives the words that are not the plot's own, such as "limit"."""
    with rc_context(
        {
            "svg.fonttype": "none",
            "svg.hashsalt": "leakgauge",
            "text.parse_math": False,
            "font.size": 10.5,
            "font.family": "sans-serif",
            "axes.edgecolor": "#9aa4b1",
            "text.color": _INK,
        }
    ):
        figure = Figure(figsize=(5.2, 5.3 if plot.kind == "roc" else 4.6), layout="constrained")
        _draw(figure, plot, catalogue)
        buffer = io.StringIO()
        metadata = dict.fromkeys(("Date", "Creator", "Format", "Type"))
        figure.savefig(buffer, format="svg", metadata=metadata)
    text = buffer.getvalue()
    return text[text.index("<svg") :]


def _draw(figure: Figure, plot: Plot, catalogue: Catalogue) -> None:
    guessing = translate(Message("page.plot.guessing"), catalogue)
    limit = translate(Message("page.plot.limit"), catalogue)
    axes = figure.add_subplot()
    (_draw_points if plot.kind == "scatter" else _draw_lines)(axes, plot)
    if plot.kind == "roc":
        floor = min(min(curve.x) for curve in plot.curves)
        axes.plot([floor, 1], [floor, 1], color="#9aa4b1", lw=1, ls=":", label=guessing)
        if plot.limit and min(plot.limit) >= 0.99 * floor:
            axes.plot(*plot.limit, "D", color=_LIMIT, ms=6, label=limit, zorder=5, clip_on=False)
        x = y = Axis(unit="rate", log=True)
        # Room at the top, or a perfect attack would hide behind the frame.
        axes.set(xlim=(floor, 1), ylim=(floor, 1.25))
    else:
        x, y = plot.x, plot.y
        for line, axis in ((axes.axvline, x), (axes.axhline, y)):
            if axis.limit is not None:
                line(axis.limit, color=_LIMIT, lw=1, ls=":", label=limit)
    axes.set(xscale="log" if x.log else "linear", yscale="log" if y.log else "linear")
    axes.set(xlabel=plot.x_label, ylabel=plot.y_label)
    _mark(axes.xaxis, x)
    _mark(axes.yaxis, y)
    if plot.kind == "line" and x.log and len(at := {v for c in plot.curves for v in c.x}) <= 8:
        axes.set_xticks(sorted(at))
    axes.grid(color=_GRID)
    columns = 2 if all(len(curve.name) <= _SHORT_NAME for curve in plot.curves) else 1
    figure.legend(
        loc="outside lower center", ncols=columns, frameon=False, fontsize=10, columnspacing=1
    )


def _draw_lines(axes: Axes, plot: Plot) -> None:
    others = cycle(_OTHERS)
    for curve in plot.curves:
        marker = "o" if plot.kind == "line" and len(curve.x) <= 12 else ""
        (line,) = axes.plot(curve.x, curve.y, label=curve.name, marker=marker, ms=3.5)
        if curve.role == "headline":
            line.set(color=_HEADLINE, lw=2.2, zorder=4)
        elif curve.role == "control":
            line.set(color=_CONTROL, lw=1.2)
        else:
            colour, dashes = next(others)
            line.set(color=colour, dashes=dashes, lw=1.3)
        if curve.low and curve.high:
            band = line.get_color()
            axes.fill_between(curve.x, curve.low, curve.high, color=band, alpha=0.18, lw=0)


def _draw_points(axes: Axes, plot: Plot) -> None:
    others = zip(cycle(_OTHERS), cycle(_MARKERS))
    for curve in plot.curves:
        (colour, _), marker = next(others)
        if curve.role != "comparison":
            colour, marker = (_HEADLINE, "o") if curve.role == "headline" else (_CONTROL, "D")
        size = 9 if curve.role == "headline" else 6
        axes.plot(curve.x, curve.y, marker, color=colour, ms=size, label=curve.name)
        if curve.low and curve.high:
            axes.vlines(curve.x, curve.low, curve.high, color=colour, lw=1, alpha=0.5)


def _mark(ruler: Ruler, axis: Axis) -> None:
    if axis.unit == "rate":
        ruler.set_major_formatter(FuncFormatter(lambda share, _: f"{share * 100:g}%"))
    else:
        ruler.set_major_formatter(FuncFormatter(lambda value, _: f"{value:z,.10g}"))
    if axis.unit == "count" and not axis.log:
        ruler.set_major_locator(MaxNLocator("auto", integer=True))
    ruler.set_minor_locator(NullLocator())
