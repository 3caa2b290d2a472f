"""Rendering an HTML template with tables and figures."""

import base64
import io
from importlib import metadata
from os import PathLike
from pathlib import Path

import jinja2
import pandas as pd
from matplotlib.figure import Figure

from jaxplan.runtime.files import write_new_file


def _format_cell(value: object) -> str:
    """Returns the text of a table cell, with floats rounded and NaN as an empty string."""
    if not isinstance(value, float):
        return str(value)
    if pd.isna(value):
        return ""
    return f"{value:.1f}" if abs(value) >= 100 else f"{value:.4f}"


def _encode_figure(figure: Figure) -> str:
    """Returns `figure` as the data URL of a PNG image."""
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=130)
    return "data:image/png;base64," + base64.b64encode(buffer.getvalue()).decode()


def write_page(
    path: str | PathLike[str], template_name: str, overwrite: bool, **variables: object
) -> None:
    """Renders a template, escaping all text in `variables`, and writes it atomically to `path`."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__), autoescape=True, undefined=jinja2.StrictUndefined
    )
    environment.filters |= {"format_cell": _format_cell, "encode_figure": _encode_figure}
    with write_new_file(Path(path), overwrite) as temporary_path:
        template = environment.get_template(template_name)
        page = template.render(variables, version=metadata.version("jaxplan"))
        temporary_path.write_text(page, encoding="utf-8", errors="backslashreplace")
