"""The matplotlib style of all figures, and their conversion to file contents."""

import io
import textwrap
import warnings
from collections.abc import Callable

from matplotlib import style
from matplotlib.figure import Figure

from bench.utils.text import strip_control_characters

GRAY = "#8a9199"
STYLE = {
    "font.size": 8.5,
    "axes.titlesize": 9.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": GRAY,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,  # with an offset, the tick at 10.65 dB can be labeled 6.5
    "grid.color": "#e6e8eb",
    "legend.frameon": False,
    "font.sans-serif": ["DejaVu Sans"],
    "text.parse_math": False,  # a `$` in a label must not start math mode
    "pdf.fonttype": 42,  # TrueType, since publishers reject Type 3 fonts
    "svg.fonttype": "none",
    "svg.hashsalt": "bench",
}
_METADATA_WITHOUT_DATE = {"pdf": {"CreationDate": None}, "svg": {"Date": None}}


def render_figure(draw: Callable[[], Figure], *formats: str, dpi: int = 200) -> list[bytes]:
    """Calls `draw` under `STYLE`, and returns the file content of its figure in each of `formats`.

    The user's matplotlib settings are neither used nor changed.
    """
    contents = []
    with style.context(["default", STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure = draw()
        for format in formats:
            stream = io.BytesIO()
            figure.savefig(stream, format=format, dpi=dpi, metadata=_METADATA_WITHOUT_DATE.get(format))
            contents.append(stream.getvalue())
    return contents


def wrap_label(text: str, width: int, max_lines: int = 2) -> str:
    """Wraps `text`. Long text is elided in the middle, since the labels of a sweep differ at the end."""
    text = strip_control_characters(text)
    max_length = width * max_lines
    if len(text) > max_length:
        text = f"{text[: max_length // 2]}…{text[-(max_length // 2 - 1) :]}"
    lines = textwrap.wrap(text, width)
    if len(lines) > max_lines:
        lines = [text[start : start + width] for start in range(0, max_length, width)]
    return "\n".join(lines)
