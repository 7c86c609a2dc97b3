"""Self-contained HTML pages, in which all text is escaped."""

import base64
import io
from pathlib import Path
from typing import Any

import jinja2
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

from earthshine.common.file_io import write_text


def write_page(path: Path, template: str, **content: Any) -> None:
    """Render `template`. A variable or attribute that `content` lacks raises an exception."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__), autoescape=True, undefined=jinja2.StrictUndefined
    )
    environment.filters["number"] = _format_number
    write_text(path, environment.get_template(template).render(content))


def _format_number(number: float) -> str:
    return f"{number:.3g}" if abs(number) < 1000 else f"{number:.0f}"


def is_written_page(path: Path) -> bool:
    """Return whether the file starts as page.html does."""
    template = Path(__file__).with_name("templates") / "page.html"
    preamble = template.read_bytes().partition(b"<title>")[0]
    with path.open("rb") as file:
        return file.read(len(preamble)) == preamble


def encode_data_url(content: bytes, image_format: str) -> str:
    return f"data:image/{image_format};base64,{base64.b64encode(content).decode()}"


def encode_figure_url(figure: Figure) -> str:
    file = io.BytesIO()
    figure.savefig(file, format="png", dpi=140)
    return encode_data_url(file.getvalue(), "png")


def set_decimal_log_ticks(axes: Axes) -> None:
    """Label logarithmic axes with decimals such as 0.02 and 5, not with powers of ten."""
    for axis in (axes.xaxis, axes.yaxis):
        if axis.get_scale() == "log":
            low, high = axis.get_view_interval()
            steps = range(1, 10) if high < 5 * low else (1, 2, 5) if high < 300 * low else (1,)
            axis.set_major_locator(LogLocator(subs=steps))
            axis.set_major_formatter("{x:g}")
            axis.set_minor_formatter("")


def escape_plot_label(label: str) -> str:
    """Escape `$`, which starts mathtext, and a leading `_`, which hides a legend's label."""
    return "\N{ZERO WIDTH SPACE}" * label.startswith("_") + label.replace("$", r"\$")
