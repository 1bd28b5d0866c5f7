"""The style, layout, labels and file output that all plots share."""

import re
import textwrap
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.transforms import Affine2D, offset_copy
lazy from matplotlib import pyplot

# Okabe and Ito's palette, which is distinct under color blindness, with three more colors in place of its yellow.
COLORS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#222222", "#882255", "#999933", "#8C8C8C"]
TEXT_COLOR = "#222222"
MUTED_COLOR = "#6B6B6B"

STYLE: dict[Any, Any] = {
    "axes.axisbelow": True,
    "axes.edgecolor": "#BBBBBB",
    "axes.formatter.useoffset": False,
    "axes.labelcolor": TEXT_COLOR,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlelocation": "left",
    "axes.titlepad": 12,
    "axes.titlesize": 13,
    "axes.titleweight": "bold",
    "date.converter": "concise",
    "font.size": 10,
    "grid.color": "#E4E4E4",
    "legend.frameon": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "bayesql",
    "text.color": TEXT_COLOR,
    "text.parse_math": True,
    "text.usetex": False,
    "xtick.color": MUTED_COLOR,
    "xtick.labelcolor": TEXT_COLOR,
    "ytick.color": MUTED_COLOR,
    "ytick.labelcolor": TEXT_COLOR,
}

_WIDTH_INCHES = 7.5
_HEIGHT_INCHES = 4.5
ROW_FILL = 0.72  # the fraction of a row that its marks take
_INCHES_PER_REMARK_CHARACTER = 0.065
_NOTE_LINE_LENGTH = 95
_INCHES_PER_ROW = 0.24
_MAX_LABEL_LENGTH = 40


def escape_text(text: str, max_length: int = 200) -> str:
    """Return `text` shortened to `max_length`, without math delimiters or the control characters that corrupt SVG."""
    text = re.sub(r"[\x00-\x1f\x7f]", " ", text)
    if len(text) > max_length:
        text = f"{text[: max_length // 2]}…{text[1 - max_length // 2 :]}"
    return text.replace("$", r"\$")


class Canvas:
    """One plot. The Axes are created at first use, so that an error leaves no empty figure in a notebook."""

    def __init__(self, ax: Axes | None, is_for_file: bool, is_percent: bool) -> None:
        self._given_ax = ax
        self._is_for_file = is_for_file
        self.is_percent = is_percent
        self.height_inches = _HEIGHT_INCHES
        self._max_remark_length = 0
        self.value_axis: Literal["x", "y"] = "y"
        self.xlabel = self.ylabel = self.legend_title = ""
        self.legend: list[tuple[str, Artist]] = []
        self.notes: list[str] = []

    @cached_property
    def ax(self) -> Axes:
        if self._given_ax is not None:
            return self._given_ax
        if self._is_for_file:
            return Figure((_WIDTH_INCHES, self.height_inches), layout="constrained").add_subplot()
        return pyplot.figure(figsize=(_WIDTH_INCHES, self.height_inches), layout="constrained").add_subplot()

    def set_row_labels(self, labels: Sequence[str], series_count: int) -> None:
        """Lay out a row for each label, the first at the top, with values on the horizontal axis."""
        self.height_inches = max(2.4, 1.3 + len(labels) * _INCHES_PER_ROW * (0.4 + 0.6 * series_count))
        self.value_axis = "x"
        self.ax.set_yticks(range(len(labels)), [escape_text(label, _MAX_LABEL_LENGTH) for label in labels])
        self.ax.set_ylim(len(labels) - 0.4, -0.6)
        self.ax.tick_params(axis="y", length=0)
        self.ax.spines["left"].set_visible(False)
        if series_count > 1:
            for index in range(0, len(labels), 2):
                self.ax.axhspan(index - 0.5, index + 0.5, color="#F5F5F5", lw=0, zorder=0)

    def add_remark(self, position: float, text: str) -> None:
        """Write `text` in the right margin, at the vertical data coordinate `position`."""
        self._max_remark_length = max(self._max_remark_length, len(text))
        self.ax.annotate(
            text,
            (1, position),
            (6, 0),
            xycoords=("axes fraction", "data"),
            textcoords="offset points",
            va="center",
            color=MUTED_COLOR,
            size=8,
        )

    def add_annotations(
        self, title: str | None, xlabel: str | None, ylabel: str | None, reference: float | None
    ) -> None:
        """Add the grid, labels, reference line, legend and notes. The parameters are those of plot."""
        ax = self.ax
        remark_inches = _INCHES_PER_REMARK_CHARACTER * (self._max_remark_length and self._max_remark_length + 3)
        if self._given_ax is None and isinstance(ax.figure, Figure):
            ax.figure.set_figwidth(_WIDTH_INCHES + remark_inches)
        ax.grid(axis=self.value_axis)
        ax.set_xlabel(escape_text(self.xlabel if xlabel is None else xlabel))
        ax.set_ylabel(escape_text(self.ylabel if ylabel is None else ylabel))
        if reference is not None:
            (ax.axvline if self.value_axis == "x" else ax.axhline)(
                reference, color=MUTED_COLOR, lw=1, ls="--", zorder=1
            )
        if self.is_percent:
            (ax.xaxis if self.value_axis == "x" else ax.yaxis).set_major_formatter(
                lambda value, _: f"{round(100 * value, 10):g}%"
            )
        if title:
            ax.set_title(escape_text(title))
        if entries := [(name, artist) for name, artist in self.legend if name]:
            # The legend goes to the right of the remarks, outside the data area.
            ax.legend(
                [artist for _, artist in entries],
                [escape_text(name, _MAX_LABEL_LENGTH) for name, _ in entries],
                title=escape_text(self.legend_title, _MAX_LABEL_LENGTH),
                alignment="left",
                loc="upper left",
                bbox_to_anchor=(0, 1),
                bbox_transform=offset_copy(
                    Affine2D().translate(1, 0) + ax.transAxes,
                    ax.get_figure(root=True),
                    x=remark_inches,
                ),
            )
        if self.notes:
            ax.annotate(
                textwrap.fill(escape_text(" ".join(self.notes), max_length=400), _NOTE_LINE_LENGTH),
                (0, 0),
                (0, -6),
                xycoords=("axes fraction", ax.xaxis.label),
                textcoords="offset points",
                va="top",
                color=MUTED_COLOR,
                size=8,
            )

    def save(self, path: Path) -> None:
        """Write the figure in the format of the extension of `path`."""
        figure = self.ax.get_figure(root=True)
        assert figure is not None
        # Without a date, the same data gives the same bytes.
        metadata = {".svg": {"Date": None}, ".pdf": {"CreationDate": None}}.get(path.suffix.lower())
        figure.savefig(path, dpi=150, bbox_inches="tight", pad_inches=0.15, metadata=metadata)


def compute_dodge(series_index: int, series_count: int) -> float:
    """Return the offset of a series from the center of its row, in rows."""
    return (series_index - (series_count - 1) / 2) * ROW_FILL / series_count
