"""`sample`, the entry point that fits any model."""

import os
import warnings
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr

from stickbreak.compiler.conditionals.generic_model import GenericModelSpec
from stickbreak.compiler.likelihood.topics import TopicModelSpec
from stickbreak.compiler.model_spec import ModelSpec
from stickbreak.diagnostics.convergence_checks import CLUSTERING, PREDICTIONS, convergence
from stickbreak.models.inputs.validation import check_choice, check_count
from stickbreak.sampling.monitoring.mixtures import monitor
from stickbreak.sampling.planner import plan
from stickbreak.sampling.runner.interrupts import defer_interrupt
from stickbreak.sampling.runner.round_loop import SamplerSettings, mark_interrupted
from stickbreak.sampling.runner.stopping_rule import DEFAULT_DRAWS, run_gibbs
from stickbreak.sampling.runner.topic_stopping_rule import run_topics

MAX_AWAITED_COMPONENTS = 10
"""Above this many non-exchangeable components most are empty, so by default their variables need not converge."""


def sample(
    model: pm.Model,
    *,
    draws: int | None = None,
    chains: int = 4,
    random_seed: int | np.random.Generator | None = None,
    engine: str = "auto",
    progressbar: bool = True,
    tune: int | None = None,
    thin: int | None = None,
    extend: bool = True,
    until: str | None = None,
    max_sweeps: int | None = None,
    moves: bool = True,
    cores: int | None = None,
    **nuts_options: Any,
) -> xr.DataTree:
    """Sample the posterior of `model`, with the compiled Gibbs sampler if that supports it, and otherwise with NUTS.

    Ctrl-C returns the draws completed so far. A `random_seed` gives the same draws on any number of cores.

    Parameters
    ----------
    draws, chains
        The number of draws stored per chain (by default 1,000, and fewer for a topic model), and the number of chains.
    engine
        ``"auto"``; ``"nuts"`` for PyMC's sampler; or ``"gibbs"``, which rejects a model that it does not support.
    tune
        The number of warm-up draws to discard. The default is 300, half the run of a topic model, or PyMC's for NUTS.
    thin
        Sweeps per draw in the first round. The default is 10 for a mixture, and less for very large data.
    extend
        Whether to run further rounds, each with a larger `thin`, until the convergence diagnostics pass.
    until
        The diagnostics that must pass: ``"predictions"``, or ``"clustering"`` for both. The first is the default,
        unless whole subjects or groups are clustered, or the components are not exchangeable.
    max_sweeps
        The limit on sweeps per chain that further rounds must stay within. The default takes about half a minute.
    moves
        Whether to relabel, split and merge clusters. If False, this is standard blocked Gibbs sampling.
    cores
        The number of threads. The default is all cores.
    nuts_options
        Passed to `pm.sample`, if that is used. The parameters from `thin` to `moves` do not apply there.

    Returns
    -------
    xarray.DataTree
        The groups of `pm.sample`, with `n_clusters` for a mixture, and the groups that `monitor` adds.

    Examples
    --------
    >>> from stickbreak import datasets, models, sampling
    >>> model = models.dp_mixture(datasets.load("school_absence")["days_absent"], kernel="poisson")
    >>> sampling.sample(model, random_seed=1, progressbar=False).posterior["n_clusters"].shape
    (4, 1000)
    """
    check_choice("engine", engine, ("auto", "gibbs", "nuts"))
    check_choice("until", until, (None, PREDICTIONS, CLUSTERING))
    check_count("chains", chains)
    for name, value in {"draws": draws, "thin": thin, "max_sweeps": max_sweeps, "cores": cores, "tune": tune}.items():
        if value is not None:
            check_count(name, value, least=int(name != "tune"))
    sampling_plan = None if engine == "nuts" else plan(model)
    if sampling_plan is None or sampling_plan.spec is None:
        if sampling_plan and engine == "gibbs":
            raise ValueError(
                f"engine='gibbs' cannot sample this model, because {sampling_plan.reason}. Use engine='auto'."
            )
        if sampling_plan:
            warnings.warn(f"Sampling with NUTS, because {sampling_plan.reason}.", stacklevel=2)
        options = {"cores": cores, "progressbar": progressbar} | ({} if tune is None else {"tune": tune}) | nuts_options
        return _run_nuts(
            model, until or PREDICTIONS, draws=draws or DEFAULT_DRAWS, chains=chains, random_seed=random_seed, **options
        )
    if nuts_options:
        raise ValueError(
            f"{', '.join(nuts_options)}: not an option of the compiled sampler. For NUTS, pass engine='nuts'."
        )
    settings = SamplerSettings(
        draws=draws,
        chains=chains,
        tune=tune,
        thin=thin,
        moves=sampling_plan.moves if moves else (),
        until=(until or _choose_default_until(sampling_plan.spec)) if extend else None,
        max_sweeps=max_sweeps,
        cores=cores or os.process_cpu_count() or 1,
        progressbar=progressbar,
    )
    if isinstance(sampling_plan.spec, TopicModelSpec):
        return run_topics(sampling_plan.spec, settings, np.random.default_rng(random_seed))
    return run_gibbs(sampling_plan.spec, settings, np.random.default_rng(random_seed))


def _choose_default_until(spec: ModelSpec | TopicModelSpec) -> str:
    if isinstance(spec, TopicModelSpec) or (
        isinstance(spec, GenericModelSpec) and spec.likelihood.n_components > MAX_AWAITED_COMPONENTS
    ):
        return PREDICTIONS
    return PREDICTIONS if spec.is_exchangeable and not spec.likelihood.is_allocated_by_group else CLUSTERING


def _run_nuts(model: pm.Model, until: str, **options: Any) -> xr.DataTree:
    # PyMC's convergence checks would include variables whose labels switch.
    idata = pm.sample(model=model, **{"compute_convergence_checks": False} | options)
    idata["posterior"].attrs["engine"] = "nuts"
    with defer_interrupt() as interrupt:
        convergence(monitor(model, idata)).warn(until, stacklevel=3)
    if interrupt.is_pending or idata["posterior"].sizes["draw"] < options["draws"]:
        mark_interrupted(idata, stacklevel=3)
    return idata
