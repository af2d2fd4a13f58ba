"""How `sample` runs: seeds, threads, rounds, interruption, and what it stores."""

import os
import signal
import subprocess
import sys
import threading

import numpy as np
import pytest
import xarray as xr

from stickbreak import datasets, diagnostics, models, posterior, sampling
from stickbreak.sampling.chains.mixture import MixtureChain
from stickbreak.sampling.monitoring import pointwise_likelihood
from stickbreak.sampling.runner import stopping_rule
from support.fitting import fit_model, sample_short_chains

SCRIPT = """
import hashlib
from stickbreak import datasets, models, sampling
model = models.dp_mixture(datasets.load("galaxies")["velocity"])
idata = sampling.sample(model, random_seed=7, cores={cores}, thin=1, until="clustering", progressbar=False)
digest = hashlib.sha256(b"".join(array.values.tobytes() for array in idata.posterior.data_vars.values())).hexdigest()
result = f"{{idata.posterior.attrs['thin']}} {{digest}}"
"""


def test_a_seed_gives_the_same_draws_in_another_process_on_other_threads():
    namespace = {}
    exec(SCRIPT.format(cores=1), namespace)
    process = subprocess.run(
        [sys.executable, "-c", SCRIPT.format(cores=3) + "print(result)"], capture_output=True, text=True
    )
    assert process.stdout.strip() == namespace["result"], process.stderr
    assert namespace["idata"].posterior.attrs["thin"] > 1, "the run should have needed more than one round"


def test_seeds_and_chains_differ(velocity):
    model = models.dp_mixture(velocity)
    first, second = (sample_short_chains(model, random_seed=seed).posterior["alpha"].values for seed in (1, 2))
    assert len({*first.ravel(), *second.ravel()}) == 2 * first.size


def test_without_extending_the_draws_are_exactly_those_asked_for(velocity):
    idata = fit_model(models.dp_mixture(velocity), draws=123, chains=3, thin=1, extend=False, moves=False)
    assert idata.posterior["mu"].shape[:2] == (3, 123)
    assert idata.posterior.attrs["thin"] == 1
    assert idata.posterior.attrs["sampling_time"] > 0


def test_an_exhausted_budget_warns(faithful):
    with pytest.warns(diagnostics.ConvergenceWarning, match="has not converged"):
        idata = fit_model(models.dp_mixture(faithful["duration"]), moves=False, until="clustering", max_sweeps=5_000)
    assert not diagnostics.convergence(idata).clustering_ok


def test_ctrl_c_returns_the_draws_so_far(monkeypatch, velocity):
    model, advance, once = models.dp_mixture(velocity), MixtureChain.advance, threading.Semaphore()
    complete = fit_model(model, thin=20, extend=False)

    def run_sweeps_and_interrupt(chain, trace, start, stop, thin):
        if start > 4_000 and once.acquire(blocking=False):
            os.kill(os.getpid(), signal.SIGINT)
        advance(chain, trace, start, stop, thin)

    monkeypatch.setattr(MixtureChain, "advance", run_sweeps_and_interrupt)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell's background jobs start by ignoring it.
    with pytest.warns(diagnostics.ConvergenceWarning, match="Interrupted"):
        idata = fit_model(model, thin=20, cores=1)
    draw_count = idata.posterior.sizes["draw"]
    assert 0 < draw_count < 1_000
    np.testing.assert_array_equal(idata.posterior["mu"], complete.posterior["mu"][:, :draw_count])
    assert np.isfinite(diagnostics.waic(idata).elpd)


def test_the_progress_bar_goes_to_standard_error(capsys, velocity):
    sample_short_chains(models.dp_mixture(velocity), progressbar=True)
    captured = capsys.readouterr()
    assert "100%" in captured.err
    assert not captured.out


def test_a_large_fit_keeps_waic_and_labels_without_the_pointwise_arrays(monkeypatch, velocity):
    model = models.dp_mixture(velocity)
    small = sample_short_chains(model)
    for module in (stopping_rule, pointwise_likelihood):
        monkeypatch.setattr(module, "MAX_STORED_POINTWISE_VALUES", 100)
    large = sample_short_chains(model)
    assert {"log_likelihood", "allocations"} == set(small.children) - set(large.children)
    assert diagnostics.waic(large).elpd == diagnostics.waic(small).elpd
    assert np.isnan(diagnostics.compare({"large": large})["elpd_loo"]).all()
    for idata in (small, large):
        counts = (np.diff(np.sort(posterior.allocations(model, idata)), axis=-1) > 0).sum(axis=-1) + 1
        np.testing.assert_array_equal(counts, idata.posterior["n_clusters"])


def test_new_data_and_priors_do_not_recompile(wages):
    from stickbreak.kernels.sweep import run_sweeps

    sample_short_chains(models.dp_mixture(datasets.simulate_mixture(30, random_seed=0).data))
    before = len(run_sweeps.signatures)
    sample_short_chains(models.dp_mixture(wages["wage"], alpha=2, discount=0.1, truncation=7, transform="log"))
    sample_short_chains(models.finite_mixture([1.0, 2.0], components=1))
    for residuals in ("scale", "location"):
        sample_short_chains(models.dp_regression(wages["wage"], wages[["age", "gender"]], residuals=residuals))
    assert len(run_sweeps.signatures) == before


def test_a_fit_survives_netcdf_and_a_model_survives_copying(tmp_path, wages):
    X = wages[["education", "occupation"]]
    model = models.dp_regression(wages["wage"], X)
    idata = sample_short_chains(model)
    idata.to_netcdf(tmp_path / "fit.nc", engine="h5netcdf")
    loaded, copy = xr.load_datatree(tmp_path / "fit.nc", engine="h5netcdf"), model.copy()
    xr.testing.assert_identical(posterior.mean(copy, loaded, X=X[:3]), posterior.mean(model, idata, X=X[:3]))
    assert str(diagnostics.convergence(loaded)) == str(diagnostics.convergence(idata))
    assert list(loaded.constant_data["encoding"].values) == list(model.coords["encoding"])
    assert sampling.plan(copy).engine == "gibbs"
