"""The colours, labels and legends that all plots share."""

from matplotlib.axes import Axes

# The Okabe-Ito palette, whose colours are distinguishable with colour vision deficiency.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")


def set_axis_labels(axes: Axes, **labels: str) -> Axes:
    """Sets `title`, `xlabel` or `ylabel` without mathtext parsing, and hides two spines."""
    for name, text in labels.items():
        getattr(axes, f"set_{name}")(text, parse_math=False)
    axes.spines[["top", "right"]].set_visible(False)
    return axes


def add_legend(axes: Axes) -> Axes:
    """Adds a legend that shows each line's label verbatim, even with a `$` or a leading `_`."""
    lines = axes.get_lines()
    # Matplotlib omits labels that start with an underscore, so the texts are set afterwards.
    legend = axes.legend(lines, [""] * len(lines), frameon=False, fontsize="small")
    for text, line in zip(legend.get_texts(), lines, strict=True):
        text.set(text=line.get_label(), parse_math=False)
    return axes
