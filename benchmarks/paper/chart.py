"""A small line chart with error bars, as SVG."""

import io

from matplotlib import style
from matplotlib.figure import Figure
from matplotlib.transforms import offset_copy

COLOURS = ("#555555", "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")
# Matplotlib would otherwise draw its ids at random, and write its version and the date.
REPEATABLE = {"svg.hashsalt": "proattention", "svg.fonttype": "none"}
NO_METADATA = dict.fromkeys(("Creator", "Date", "Format", "Type"))


@style.context(["default", REPEATABLE])
def line_chart(series, x_label, y_label):
    """`series` maps each line's name to its points, `(x, y)` or `(x, y, low, high)`."""
    figure = Figure(figsize=(7, 3.2))
    axes = figure.add_axes((0.09, 0.16, 0.63, 0.8), xlabel=x_label, ylabel=y_label)
    for index, (name, points) in enumerate(series.items()):
        x, y, *interval = zip(*points, strict=True)
        colour = COLOURS[index % len(COLOURS)]
        axes.update_datalim([(point[0], value) for point in points for value in point[1:]])
        shift = 2.5 * (index - (len(series) - 1) / 2)  # keeps error bars apart
        shifted = offset_copy(axes.transData, figure, x=shift, units="points")
        axes.plot(x, y, ".-", color=colour, label=name, transform=shifted)
        if interval:
            axes.vlines(x, *interval, color=colour, alpha=0.5, transform=shifted)
    axes.autoscale()
    axes.locator_params(axis="x", integer=True)
    axes.grid(axis="y", color="#dddddd")
    axes.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    figure.savefig(svg := io.StringIO(), format="svg", metadata=NO_METADATA)
    return svg.getvalue()
