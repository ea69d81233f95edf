"""The registry through which results reach their renderers, which are in higher layers and load on first use."""

from pkgutil import resolve_name
from typing import Any

_RENDERERS = {
    "table_file": "shapedex.export:write_table",
    "report_file": "shapedex.report:write_report",
    "figure": "shapedex.report.figures:plot_result",
    "notebook": "shapedex.report:render_notebook_html",
}


def call_renderer(name: str, *arguments: Any) -> Any:
    """Import the function that is registered under `name`, and call it with `arguments`."""
    return resolve_name(_RENDERERS[name])(*arguments)
