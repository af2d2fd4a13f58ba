"""The loop that fills a `ChainPool`'s trace in rounds, with a progress bar and handling of Ctrl-C."""

import warnings
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass

import xarray as xr
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

from stickbreak.diagnostics.convergence_checks import ConvergenceWarning
from stickbreak.sampling.runner.chain_pool import ChainPool
from stickbreak.sampling.runner.interrupts import defer_interrupt

MAX_TRACE_BYTES = 3e9


@dataclass(frozen=True)
class SamplerSettings:
    """The arguments of `sample` that the compiled sampler uses. `until` is None for a single round."""

    draws: int | None
    chains: int
    tune: int | None
    thin: int | None
    moves: tuple[str, ...]
    until: str | None
    max_sweeps: int | None
    cores: int
    progressbar: bool


def run_rounds(
    pool: ChainPool,
    progressbar: bool,
    finish_round: Callable[[], xr.DataTree | None],
    build_partial_fit: Callable[[], xr.DataTree],
) -> xr.DataTree:
    """Run rounds until `finish_round` returns the fit instead of starting another round.

    Ctrl-C takes effect between segments, and the result of `build_partial_fit` is then returned. Before the first draw,
    `KeyboardInterrupt` is raised instead.
    """
    columns = TextColumn("{task.description}"), BarColumn(), TaskProgressColumn(), TimeElapsedColumn()
    progress = Progress(*columns, console=Console(stderr=True), disable=not progressbar, redirect_stdout=False)
    task, idata = progress.add_task("Compiling", total=None), None

    def report_progress(fraction: float) -> None:
        progress.update(task, description=f"Sampling, thinned by {pool.thin}", total=1, completed=fraction)
        interrupt.raise_if_pending()

    with ExitStack() as stack:
        with progress:
            pool.compile_sweep()
            # Entered after compiling, which Ctrl-C aborts at once, and exited after the progress bar has closed.
            interrupt = stack.enter_context(defer_interrupt())
            try:
                while idata is None:
                    report_progress(0)
                    pool.fill_trace(report_progress)
                    idata = finish_round()
            except KeyboardInterrupt:
                interrupt.is_pending = True
                pool.restore_longest_round()
                if not pool.current_round.draw_count:
                    raise
                idata = build_partial_fit()
        idata["posterior"].attrs.update(sampling_time=pool.elapsed_seconds, engine="gibbs", thin=pool.thin)
    if interrupt.is_pending:
        mark_interrupted(idata, stacklevel=4)
    return idata


def mark_interrupted(idata: xr.DataTree, stacklevel: int) -> None:
    """Set the ``interrupted`` attribute of a fit, and warn."""
    idata["posterior"].attrs["interrupted"] = 1
    message = f"Interrupted, with {idata['posterior'].sizes['draw']} draws in each chain. Check them."
    warnings.warn(message, ConvergenceWarning, stacklevel=stacklevel + 1)


def check_trace_size(chains: int, draws: int, bytes_per_draw: int) -> None:
    """Raise `ValueError` if ``chains * draws * bytes_per_draw`` exceeds `MAX_TRACE_BYTES`."""
    if (total_bytes := chains * draws * bytes_per_draw) > MAX_TRACE_BYTES:
        raise ValueError(
            f"draws: {chains} chains of {draws:,} would take {total_bytes / 1e9:.1f} GB, and the limit is "
            f"{MAX_TRACE_BYTES / 1e9:.0f} GB. Ask for fewer draws with a larger thin, or lower the truncation."
        )
