"""A self-contained HTML report of an analysis, with its fits, tables and figures in the same directory."""

import inspect
import json
from collections.abc import Iterable, Mapping
from functools import partial
from importlib.metadata import version
from importlib.resources import files
from pathlib import Path
from typing import Any

from stickbreak import posterior
from stickbreak.cli.output.directory import REPORT_FILENAME, RESULT_FILENAME, OutputDirectory
from stickbreak.cli.output.formatting import replace_control_characters, serialize_analysis
from stickbreak.cli.output.rendering import render_fit, render_item
from stickbreak.cli.output.report_items import iterate_overview_items
from stickbreak.cli.output.text_summary import summarize_analysis
from stickbreak.cli.output.worker_pool import WorkerPool
from stickbreak.cli.results import Analysis


def write_report(
    folder: str | Path,
    fits: Mapping[str, Any] | Iterable[tuple[str, Any]],
    *,
    title: str = "Report",
    unit: str | None = None,
    overwrite: bool = False,
) -> Path:
    """Write the output of ``stickbreak compare --out`` to the directory `folder`, and return the report's path.

    `fits` are named results of `posterior.Recipe.fit`, as from `posterior.fit_all`. A pair ``(model, idata)`` is also
    accepted, but its section omits the model specification, the effects and the family-specific plots.
    """
    with OutputDirectory(folder, overwrite) as output_directory:
        report_writer = ReportWriter(output_directory, Analysis(title, [], unit), WorkerPool(0))
        for name, fit in fits.items() if isinstance(fits, Mapping) else fits:
            report_writer.add_fit(str(name), fit if isinstance(fit, Exception) else posterior.Fitted(*fit))
        if not report_writer.analysis.results:
            raise ValueError(f"fits has no fit to report. {' '.join(report_writer.analysis.failures.values())}")
        report_writer.write_outputs({})
    return output_directory.path / REPORT_FILENAME


class ReportWriter:
    """Builds a report one fit at a time, so that the full fits need not stay in memory."""

    def __init__(self, output_directory: OutputDirectory, analysis: Analysis, worker_pool: WorkerPool) -> None:
        self.output_directory, self.analysis, self.worker_pool = output_directory, analysis, worker_pool
        self.sections = dict[str, dict[str, Any]]()

    def add_fit(self, name: str, fit: posterior.Fitted | Exception) -> None:
        """Add `fit` to the analysis, save it, and submit its section for rendering."""
        self.analysis.add_fit(name, fit)
        if isinstance(fit, Exception):
            return
        stem = self.output_directory.create_unique_stem(name)
        posterior.save(self.output_directory.register_file(f"{stem}.nc"), fit.idata, fit.recipe)
        if result := self.analysis.results.get(name):
            docstring = (inspect.getdoc(fit.recipe.builder) if fit.recipe else None) or ""
            summary, _, specification = docstring.split("\nParameters\n")[0].split("\nExamples\n")[0].partition("\n")
            worker_fit = fit._replace(model=None) if self.worker_pool.executor else fit
            self.worker_pool.submit_task(
                name,
                partial(render_fit, worker_fit, result, self.output_directory.staging_directory, f"{stem}."),
                fit.idata.nbytes,
            )
            section = {"summary": summary, "mathematics": specification.replace("`", "").strip("\n"), "result": result}
            self.sections[name] = section | {"stem": stem, "formula": fit.recipe and fit.recipe.formula}

    def write_outputs(self, metadata: Mapping[str, Any]) -> None:
        """Write the HTML report and the JSON results, both including `metadata`."""
        from jinja2 import Environment, StrictUndefined

        analysis, template_source = (
            self.analysis,
            files("stickbreak.cli").joinpath(REPORT_FILENAME).read_text(encoding="utf-8"),
        )
        overview_items = [
            render_item(item, self.output_directory.staging_directory) for item in iterate_overview_items(analysis)
        ]
        items_by_model = self.worker_pool.collect_results()
        for item in (
            item
            for items in (*(items_by_model[name] for name in self.sections), overview_items)
            for item in items
            if item.filename
        ):
            self.output_directory.register_file(item.filename)
        html = (
            Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True)
            .from_string(template_source)
            .render(
                analysis=analysis,
                answer=summarize_analysis(analysis),
                overview=overview_items,
                sections={
                    name: self.sections[name] | {"rendered_items": items_by_model[name]}
                    for name in analysis.ranked_names
                },
                details=metadata,
                version=version("stickbreak"),
            )
        )
        self.output_directory.register_file(REPORT_FILENAME).write_text(
            replace_control_characters(html), encoding="utf-8"
        )
        result = serialize_analysis(analysis) | dict(metadata) | {"files": self.output_directory.filenames}
        self.output_directory.register_file(RESULT_FILENAME).write_text(json.dumps(result, indent=1), encoding="utf-8")
