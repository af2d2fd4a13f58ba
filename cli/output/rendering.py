"""Rendering of report items to files, and to the content that the HTML report embeds."""

import base64
import io
import warnings
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from stickbreak import posterior
from stickbreak.cli.output.directory import write_csv
from stickbreak.cli.output.formatting import replace_control_characters
from stickbreak.cli.output.report_items import ReportItem, iterate_model_items
from stickbreak.cli.output.text_summary import format_number
from stickbreak.cli.results import FitSummary

MAX_DISPLAYED_ROWS, MAX_DISPLAYED_COLUMNS = 60, 12
COLUMN_DECIMALS = dict.fromkeys(("elpd", "se", "p", "elpd_diff", "dse", "elpd_loo"), 1) | {
    "weight": 2,
    "r_hat": 3,
    "ess_bulk": 0,
    "ess_tail": 0,
}
FALLBACK_FONTS = (
    "Noto Sans CJK JP",
    "Noto Sans",
    "Arial Unicode MS",
    "Hiragino Sans",
    "Apple SD Gothic Neo",
    "Yu Gothic",
    "Malgun Gothic",
)
"""Fonts that, if installed, supply the glyphs missing from matplotlib's default font."""


class RenderedItem(NamedTuple):
    """A report item as displayed: an image, a table's cells, or a note that explains why it is unavailable."""

    title: str
    filename: str = ""
    image: str = ""
    header: tuple[str, ...] = ()
    rows: tuple[tuple[tuple[str, bool], ...], ...] = ()
    note: str = ""


def render_fit(fit: posterior.Fitted, result: FitSummary, directory: Path, prefix: str) -> list[RenderedItem]:
    """Render all report items of `fit`.

    `fit.model` may be None, because rebuilding a model is faster than sending it to another process.
    """
    complete_fit = fit._replace(model=fit.recipe.build()) if fit.model is None and fit.recipe else fit
    return [render_item(item, directory, prefix) for item in iterate_model_items(complete_fit, result)]


def render_item(item: ReportItem, directory: Path, prefix: str = "") -> RenderedItem:
    """Write the file of `item` to `directory`. An error becomes a note, so that other items are unaffected."""
    try:
        with warnings.catch_warnings(action="ignore"):
            if item.table is None:
                return _render_figure(item, directory / f"{prefix}{item.key}.pdf")
            table = item.table()
    except Exception as error:
        return RenderedItem(item.title, note=f"Not available: {error}")
    write_csv(table, directory / (filename := f"{prefix}{item.key}.csv"))
    full_table = table.reset_index(allow_duplicates=True)
    displayed = (full_table if item.columns is None else full_table.filter(item.columns)).iloc[
        : item.max_rows or MAX_DISPLAYED_ROWS, :MAX_DISPLAYED_COLUMNS
    ]
    rows = tuple(tuple(map(_format_cell, row, displayed, strict=True)) for row in displayed.itertuples(index=False))
    note = f"The first {len(displayed)} of {len(full_table):,} rows. " * (len(displayed) < len(full_table)) + item.note
    return RenderedItem(item.title, filename, "", tuple(map(str, displayed)), rows, note)


def _render_figure(item: ReportItem, path: Path) -> RenderedItem:
    """Save `item` as a PDF at `path`, and embed it as SVG with text elements, for which browsers supply fonts."""
    from matplotlib import font_manager, rc_context
    from matplotlib.figure import Figure
    from matplotlib.layout_engine import ConstrainedLayoutEngine

    fonts, svg_buffer = [font for font in FALLBACK_FONTS if font in font_manager.get_font_names()], io.StringIO()
    style: Any = {"font.family": ["sans-serif", *fonts], "svg.fonttype": "none", "text.usetex": False}
    with rc_context(style | {"figure.constrained_layout.use": False, "figure.autolayout": False}):
        figure = Figure((7, item.height), layout=(layout := ConstrainedLayoutEngine()))
        item.draw_figure(ax=figure.add_subplot())  # type: ignore[misc]
        for collection in (collection for ax in figure.axes for collection in ax.collections):
            collection.set_rasterized(
                type(collection).__name__ == "QuadMesh" or np.size(collection.get_offsets()) > 3_000
            )
        layout.execute(figure)
        figure.set_layout_engine(None)  # With a layout engine, each savefig would draw the figure twice.
        figure.savefig(svg_buffer, format="svg", dpi=150)
        figure.savefig(path, dpi=150)
    return RenderedItem(
        item.title,
        path.name,
        base64.b64encode(replace_control_characters(svg_buffer.getvalue()).encode()).decode(),
        note=item.note,
    )


def _format_cell(value: Any, column: Any) -> tuple[str, bool]:
    """Return the text of `value`, and whether it is numeric."""
    if isinstance(value, bool):
        return "yes" if value else "no", False
    if isinstance(value, float) and not pd.isna(value):
        return f"{value:,.{COLUMN_DECIMALS[column]}f}" if column in COLUMN_DECIMALS else format_number(value), True
    if isinstance(value, int | float):
        return "" if pd.isna(value) else str(value), True
    return str(value), False
