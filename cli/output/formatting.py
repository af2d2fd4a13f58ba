"""Formatting of an analysis as terminal text and as JSON."""

import json
import re
import textwrap
from typing import Any

import numpy as np
import pandas as pd

from stickbreak.cli.output.text_summary import summarize_analysis
from stickbreak.cli.results import Analysis

MAX_PRINTED_ROWS = 24


def format_convergence_status(analysis: Analysis, name: str) -> str:
    """Return the convergence status of candidate `name` on one line.

    The second line of the diagnostics is appended for topic models, and for models that cluster groups if only the
    clustering has not converged.
    """
    if name in analysis.failures:
        return f"NOT fitted: {analysis.failures[name]}"
    groups, verdict = analysis.results[name].idata.children, analysis.results[name].verdict
    has_second_line = "topic_match" in groups or (
        "group_pointwise" in groups and verdict.ok and not verdict.clustering_ok
    )
    return " ".join(verdict.summary().splitlines()[: 1 + has_second_line])


def format_analysis(analysis: Analysis) -> str:
    """Return the convergence diagnostics, the tables and the summary of `analysis` as text."""
    names = [*analysis.results, *analysis.failures]
    statuses = [f"  {name:<{max(map(len, names))}}  {format_convergence_status(analysis, name)}" for name in names]
    sections = [
        "\n".join([analysis.heading, *analysis.notes]),
        "\n".join(["Convergence diagnostics", *statuses]),
        f"WAIC\n{analysis.waic_ranking}",
    ]
    sections += [] if analysis.kfold_ranking is None else [f"Cross-validation\n{analysis.kfold_ranking}"]
    for key, table in analysis.tables.items():
        displayed = table.head(MAX_PRINTED_ROWS) if key in ("topics", "clusters") else table
        remainder = f"\n{len(table) - len(displayed)} more rows are omitted." * (len(displayed) < len(table))
        sections.append(
            f"{table.attrs['title']}\n{displayed.to_string(float_format='{:.4g}'.format, na_rep='-')}{remainder}"
        )
    lines = [
        textwrap.fill(sentence, 110, initial_indent="- ", subsequent_indent="  ")
        for sentence in summarize_analysis(analysis)
    ]
    return replace_control_characters("\n\n".join([*sections, "\n".join(["Answer", *lines])]))


def replace_control_characters(text: str) -> str:
    """Replace the control characters in `text`, which could control a terminal or corrupt a report."""
    return re.sub("[\x00-\x08\x0b-\x1f\x7f-\x9f\ufffe\uffff]", "\ufffd", text)


def serialize_analysis(analysis: Analysis) -> dict[str, Any]:
    """Return all results of `analysis` in JSON types. Tables become lists of records."""
    candidates = [
        {"name": name, "model": result.builder, "options": result.options, "converged": result.verdict.ok}
        | {"clustering_converged": result.verdict.clustering_ok, "verdict": result.verdict.summary()}
        for name, result in analysis.results.items()
    ]
    rankings = {"waic": analysis.waic_ranking, "kfold": analysis.kfold_ranking}
    tables = {
        key: ranking.rename_axis("model") for key, ranking in rankings.items() if ranking is not None
    } | analysis.tables
    fields: dict[str, Any] = {
        "data": analysis.heading,
        "notes": analysis.notes,
        "answer": summarize_analysis(analysis),
        "best": analysis.selected_model,
    }
    fields |= {
        "unit": analysis.waic_ranking.attrs["unit"],
        "converged": analysis.is_successful,
        "candidates": candidates,
        "failures": analysis.failures,
    }
    fields |= {f"{key}_notes": table.attrs["notes"] for key, table in rankings.items() if table is not None}
    return convert_to_json_types(fields | {key: convert_to_records(table) for key, table in tables.items()})


def convert_to_records(table: pd.DataFrame) -> list[dict[str, Any]]:
    """Return the rows of `table`, including its index, as dictionaries."""
    return convert_to_json_types(table.reset_index().rename(columns=str).to_dict("records"))


def convert_to_json_types(value: Any) -> Any:
    """Return `value` in JSON types. Non-finite numbers become None."""
    text = json.dumps(
        value, default=lambda item: item.tolist() if isinstance(item, np.generic | np.ndarray) else str(item)
    )
    return json.loads(text, parse_constant=lambda _: None)
