"""``stickbreak fit`` and ``stickbreak compare``: fit models to a table, then diagnose, rank and report them."""

import json
import os
import sys
from argparse import Namespace
from collections.abc import Iterator, Mapping
from concurrent.futures import Executor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from stickbreak import models, posterior
from stickbreak.cli.arguments import parse_builder_options
from stickbreak.cli.candidates import CandidateSelection, list_option_names, select_candidates, select_single_model
from stickbreak.cli.input_columns import InputColumns, read_columns
from stickbreak.cli.output.directory import OutputDirectory
from stickbreak.cli.output.formatting import format_analysis, format_convergence_status, serialize_analysis
from stickbreak.cli.output.worker_pool import WorkerPool
from stickbreak.cli.report import ReportWriter
from stickbreak.cli.results import Analysis

CONNECT_TIMEOUT_SECONDS = 10
FITS_PER_WORKER = 6
"""The approximate number of fits whose rendering amortizes the start-up time of one worker process."""


def run(options: Namespace) -> bool:
    """Fit the candidates and print the results. Return whether every candidate was fitted and converged."""
    for flag, minimum in {"seed": 0, "kfold": 2, "draws": 4, "max_sweeps": 1}.items():
        if (value := getattr(options, flag)) is not None:
            models.check_count(f"--{flag.replace('_', '-')}", value, minimum)
    with ExitStack() as stack:
        output_directory = (
            None if options.out is None else stack.enter_context(OutputDirectory(options.out, options.overwrite))
        )
        columns, selection = _read_columns_and_candidates(options)
        recipes = {
            candidate.format_label(columns): candidate.create_recipe(columns) for candidate in selection.candidates
        }
        analysis = Analysis(
            f"{Path(options.data).name}: {columns.heading}", columns.notes + selection.notes, selection.unit
        )
        executor, report_writer = stack.enter_context(_open_executor(options.scheduler)), None
        if output_directory:
            worker_pool = WorkerPool(min((os.process_cpu_count() or 1) - 1, len(recipes) // FITS_PER_WORKER))
            report_writer = ReportWriter(output_directory, analysis, stack.enter_context(worker_pool))
        sample_options = {
            "draws": options.draws,
            "max_sweeps": options.max_sweeps,
            "progressbar": not executor and sys.stderr.isatty(),
        }
        fitted_recipes: dict[str, Any] = {}
        for fit_number, (name, fit) in enumerate(
            posterior.fit_all(recipes, executor=executor, random_seed=options.seed, **sample_options), 1
        ):
            if len(recipes) == 1 and isinstance(fit, ValueError):
                raise fit
            (report_writer or analysis).add_fit(name, fit)
            if not isinstance(fit, Exception) and fit.recipe:
                fitted_recipes[name] = fit.recipe
                analysis.notes += _describe_refit(name, recipes[name], fit.recipe)
            if analysis.results:  # If every fit fails, only the error below is printed.
                print(
                    f"[{fit_number}/{len(recipes)}] {name}: {format_convergence_status(analysis, name)}",
                    file=sys.stderr,
                    flush=True,
                )
        if not analysis.results:
            raise ValueError(f"No model could be fitted. {next(iter(analysis.failures.values()))}")
        if options.kfold:
            _run_cross_validation(analysis, fitted_recipes, columns, options, executor, sample_options)
        metadata = {"seed": options.seed, "dropped": columns.dropped_row_count}
        if report_writer:
            report_writer.write_outputs(metadata)
    print(json.dumps(serialize_analysis(analysis) | metadata, indent=1) if options.json else format_analysis(analysis))
    if output_directory:
        print(f"The report is {output_directory.path / 'report.html'}", file=sys.stderr)
    return analysis.is_successful


def _read_columns_and_candidates(options: Namespace) -> tuple[InputColumns, CandidateSelection]:
    if options.command == "fit":
        models.check_choice("MODEL", options.model, tuple(models.CATALOGUE))
        builder_options = parse_builder_options(
            options.extra_arguments, list_option_names(options.model), options.model
        )
        return (columns := read_columns(options)), select_single_model(
            options.model, columns, options.unit, builder_options
        )
    builder_options = parse_builder_options(options.extra_arguments, list_option_names(*models.CATALOGUE), "compare")
    requested_names = [name.strip() for name in (options.models or "").split(",") if name.strip()]
    return (columns := read_columns(options)), select_candidates(
        columns, options.unit, requested_names, builder_options
    )


def _describe_refit(name: str, requested_recipe: posterior.Recipe, fitted_recipe: posterior.Recipe) -> list[str]:
    changes = [
        f"{key}={value}" for key, value in fitted_recipe.options.items() if requested_recipe.options.get(key) != value
    ]
    return [f"The truncation level of {name} was too low, so it was refitted with {', '.join(changes)}."] * bool(
        changes
    )


def _run_cross_validation(
    analysis: Analysis,
    recipes: Mapping[str, Any],
    columns: InputColumns,
    options: Namespace,
    executor: Executor | None,
    sample_options: Mapping[str, Any],
) -> None:
    """Run K-fold cross-validation for each fit in `analysis`, with the same folds even if a model ignores groups."""
    unit, group = (
        None if "corpus" in columns.data else analysis.unit,
        columns.data.get("group", columns.data.get("time")),
    )
    for name in analysis.results:
        try:
            analysis.kfold_results[name] = posterior.kfold(
                recipes[name],
                folds=options.kfold,
                unit=unit,
                group=group,
                random_seed=options.seed,
                executor=executor,
                sample=sample_options,
            )
        except Exception as error:  # A failure must not discard the completed fits.
            analysis.record_failure(f"{name}, in cross-validation", error)
        else:
            print(f"{name}: {analysis.kfold_results[name]}", file=sys.stderr, flush=True)


@contextmanager
def _open_executor(address: str | None) -> Iterator[Executor | None]:
    if address is None:
        yield None
        return
    try:
        from distributed import Client
    except ImportError:
        raise ValueError("--scheduler needs Dask. In a clone of stickbreak, run `pip install '.[dask]'`.") from None
    try:
        client = Client(address, timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=False)
    except OSError, ValueError:
        raise ValueError(f"--scheduler: cannot connect to a Dask scheduler at {address!r}.") from None
    with client:
        if not client.nthreads():
            print("The cluster has no workers yet. Waiting for one.", file=sys.stderr)
        yield client.get_executor(pure=False)
