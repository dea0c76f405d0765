"""Plots as inline SVG."""

import io
from itertools import cycle

from matplotlib import rc_context
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, NullLocator

from leakgauge.core.findings import Plot

_INK, _GRID, _HEADLINE, _LIMIT = "#1c2430", "#e3e7ec", "#0b5cad", "#b3261e"
# Dashes as well as colours, so that the lines stay apart on a black and white print.
_OTHERS = (("#c26a00", (4, 1.5)), ("#3d8b5f", (6, 1.5, 1, 1.5)), ("#8455a8", (2, 1)))


def svg(plot: Plot) -> str:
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
        figure = Figure(figsize=(5.2, 5.3))
        _draw_roc(figure, plot)
        buffer = io.StringIO()
        metadata = dict.fromkeys(("Date", "Creator", "Format", "Type"))
        figure.savefig(buffer, format="svg", metadata=metadata)
    text = buffer.getvalue()
    return text[text.index("<svg") :]


def _draw_roc(figure: Figure, plot: Plot) -> None:
    axes = figure.add_axes((0.15, 0.27, 0.8, 0.71))
    floor = min(min(curve.x) for curve in plot.curves)
    others = cycle(_OTHERS)
    for curve in plot.curves:
        if curve.role == "headline":
            axes.plot(curve.x, curve.y, color=_HEADLINE, lw=2.2, label=curve.name, zorder=4)
        elif curve.role == "control":
            axes.plot(curve.x, curve.y, color="#5b6675", lw=1.2, label=curve.name)
        else:
            colour, dashes = next(others)
            axes.plot(curve.x, curve.y, color=colour, dashes=dashes, lw=1.3, label=curve.name)
        if curve.low and curve.high:
            axes.fill_between(curve.x, curve.low, curve.high, color=_HEADLINE, alpha=0.18, lw=0)
    axes.plot([floor, 1], [floor, 1], color="#9aa4b1", lw=1, ls=":", label="guessing")
    if plot.limit:
        axes.plot(*plot.limit, "D", color=_LIMIT, ms=6, label="limit", zorder=5)
    axes.set(xscale="log", yscale="log", xlim=(floor, 1), ylim=(floor, 1))
    axes.set(xlabel=plot.x_label, ylabel=plot.y_label)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(FuncFormatter(lambda share, _: f"{share * 100:g}%"))
        axis.set_minor_locator(NullLocator())
    axes.grid(color=_GRID)
    figure.legend(loc="lower center", ncols=2, frameon=False, fontsize=10, columnspacing=1)
