"""Runners for NIMBLE, JAGS and NUTS. Each returns its draws and the CPU-seconds of sampling, excluding compilation."""

import os
import resource
import shutil
import subprocess
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr
from arviz_base import dict_to_dataset
from pymc.backends.arviz import find_constants, find_observations

from stickbreak import diagnostics, sampling

TIMEOUT_SECONDS = 300
SEED, BUGS_SWEEPS, BUGS_WARMUP_SWEEPS, NUTS_DRAWS = 1, 2_000, 300, 300
BASELINES_DIRECTORY = Path(__file__).parent
BASELINE_ENVIRONMENT = BASELINES_DIRECTORY.parents[1] / ".peers"


def run_program(command, directory):
    """Run `command` in `directory` with the baselines' environment, and return its CPU-seconds."""
    search_path = f"{BASELINE_ENVIRONMENT / 'bin'}{os.pathsep}{os.environ['PATH']}"
    if (program := shutil.which(command[0], path=search_path)) is None:
        raise SystemExit(f"The benchmarks need {command[0]}. `make bench` installs the baselines with micromamba.")
    initial_usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    arguments = [program, *map(str, command[1:])]
    process = subprocess.run(
        arguments,
        cwd=directory,
        env=os.environ | {"PATH": search_path},
        capture_output=True,
        text=True,
        timeout=TIMEOUT_SECONDS,
    )
    if process.returncode:
        raise RuntimeError(f"{command[0]} failed:\n{process.stdout[-500:]}\n{process.stderr[-1000:]}")
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - sum(initial_usage[:2])


def run_nimble_crp(y, sweep_count, warmup_sweeps, seed):
    """Run four chains of NIMBLE's dCRP sampler on the model of `mixture_ess_rate.py`; return the cluster counts."""
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        np.savetxt(directory / "y.txt", y)
        run_program(
            ["Rscript", BASELINES_DIRECTORY / "dp_mixture.R", directory, sweep_count, warmup_sweeps, seed], directory
        )
        return np.loadtxt(directory / "counts.txt").T, float(np.loadtxt(directory / "seconds.txt"))


def write_r_dump(path, values):
    """Write the arrays in `values` to `path` in R's dump format, which NIMBLE and JAGS both read."""
    lines = []
    for name, value in values.items():
        numbers = f"c({', '.join(map(repr, np.ravel(value, 'F').astype(float).tolist()))})"
        lines.append(f"{name} <- " + (f"structure({numbers}, .Dim = c{value.shape})" if value.ndim > 1 else numbers))
    path.write_text("\n".join(lines) + "\n")


def write_inputs(comparison, directory, model, code, seed):
    write_r_dump(directory / "data.R", comparison.extract_data(model, code))
    for chain, rng in enumerate(np.random.default_rng(seed).spawn(4)):
        write_r_dump(directory / f"start{chain}.R", comparison.sample_initial_values(model, code, rng))


def convert_chain_tables(model, chains):
    """Return a monitored fit from one table of draws per chain, whose columns list arrays in column-major order."""
    draws = {}
    for rv in model.free_RVs:
        values = np.stack([table.filter(regex=rf"^{rv.name}(\[|$)").to_numpy() for table in chains])
        draws[rv.name] = values.reshape(*values.shape[:2], *rv.shape.eval()[::-1]).transpose(
            0, 1, *range(rv.ndim + 1, 1, -1)
        )
    return add_monitored_quantities(model, xr.DataTree.from_dict({"posterior": dict_to_dataset(draws)}))


def add_monitored_quantities(model, idata):
    for group, values in (("observed_data", find_observations(model)), ("constant_data", find_constants(model))):
        idata[group] = dict_to_dataset(values, sample_dims=[])
    return sampling.monitor(model, idata)


def run_nimble(comparison, builder, model, sweep_count, warmup_sweeps, seed):
    """Run four chains of NIMBLE's default samplers on a builder's model."""
    with tempfile.TemporaryDirectory() as directory_name:
        directory, code = Path(directory_name), comparison.generate_code(builder, is_nimble=True)
        write_inputs(comparison, directory, model, code, seed)
        (directory / "model.bug").write_text(code)
        run_program(
            [
                "Rscript",
                BASELINES_DIRECTORY / "run_bugs.R",
                directory,
                sweep_count,
                warmup_sweeps,
                seed,
                *(rv.name for rv in model.free_RVs),
            ],
            directory,
        )
        chains = [pd.read_csv(directory / f"chain{chain}.csv") for chain in range(4)]
        return convert_chain_tables(model, chains), float(np.loadtxt(directory / "seconds.txt"))


def run_jags(comparison, builder, model, sweep_count, warmup_sweeps, seed):
    """Run four chains of JAGS on a builder's model, with its glm module for block updates of linear terms."""
    with tempfile.TemporaryDirectory() as directory_name:
        directory, code = Path(directory_name), comparison.generate_code(builder, is_nimble=False)
        write_inputs(comparison, directory, model, code, seed)
        (directory / "model.bug").write_text(f"model {{\n{code}\n}}\n")
        setup = ["load glm", "model in model.bug", "data in data.R", "compile, nchains(4)"]
        for chain in range(4):
            with (directory / f"start{chain}.R").open("a") as file:
                file.write(f'`.RNG.name` <- "base::Mersenne-Twister"\n`.RNG.seed` <- {4 * seed + chain}\n')
            setup.append(f"parameters in start{chain}.R, chain({chain + 1})")
        sampling_commands = [
            f"update {warmup_sweeps}",
            *(f"monitor {rv.name}" for rv in model.free_RVs),
            f"update {sweep_count - warmup_sweeps}",
        ]
        seconds = []
        for commands in ([], [*sampling_commands, "coda *"]):
            (directory / "script").write_text("\n".join([*setup, "initialize", *commands, "exit\n"]))
            seconds.append(run_program(["jags", "script"], directory))
        names = pd.read_csv(directory / "CODAindex.txt", sep=" ", header=None)[0]
        values = [pd.read_csv(directory / f"CODAchain{chain}.txt", sep=r"\s+", header=None)[1] for chain in range(1, 5)]
        chains = [pd.DataFrame(column.to_numpy().reshape(len(names), -1).T, columns=names) for column in values]
        return convert_chain_tables(model, chains), seconds[1] - seconds[0]


def run_nuts(model, seed, draws=1_000):
    """Sample `model` with nutpie, with `draws` warm-up iterations. The time excludes monitoring."""
    import nutpie

    compiled = nutpie.compile_pymc_model(model)
    start_time = time.process_time()
    idata = nutpie.sample(compiled, draws=draws, tune=draws, chains=4, seed=seed, progress_bar=False)
    seconds = time.process_time() - start_time
    return add_monitored_quantities(model, idata), seconds


@dataclass(frozen=True)
class SamplerComparison:
    """A comparison of all samplers on a set of models.

    The callables build each model and its BUGS code, data and initial values. `diagnostic_scope` selects the quantities
    that are compared.
    """

    build_model: Callable
    generate_code: Callable
    extract_data: Callable
    sample_initial_values: Callable
    diagnostic_scope: str
    thin: int

    def run_stickbreak(self, model):
        options = {"extend": False, "progressbar": False, "cores": 1, "random_seed": SEED}
        sampling.sample(model, draws=5, tune=0, **options)
        idata = sampling.sample(model, draws=2_500, tune=100, thin=self.thin, **options)
        return idata, idata.posterior.attrs["sampling_time"]

    def measure_sampler(self, name, sampler):
        model = self.build_model(name)
        if sampler in ("JAGS", "NIMBLE"):
            run_baseline = run_jags if sampler == "JAGS" else run_nimble
            idata, seconds = run_baseline(
                self, name, model, BUGS_SWEEPS // (1 + (name == "dp_fda")), BUGS_WARMUP_SWEEPS, SEED
            )
        else:
            idata, seconds = (
                self.run_stickbreak(model) if sampler == "stickbreak" else run_nuts(model, SEED, NUTS_DRAWS)
            )
        table = diagnostics.convergence(idata).rows(self.diagnostic_scope).drop(index="intercept", errors="ignore")
        ess, log_likelihood_row = table["ess_bulk"], table.loc["log_likelihood"]
        divergence_rate = idata.sample_stats["diverging"].mean() if sampler == "NUTS" else np.nan
        return {
            "log_likelihood": log_likelihood_row["mean"],
            "mcse": float(idata.monitored["log_likelihood"].std()) / np.sqrt(log_likelihood_row["ess_bulk"]),
            "r_hat": table["r_hat"].max(),
            "diverged": float(divergence_rate),
            "worst": ess.idxmin(),
            "ess": ess.min(),
            "cpu_s": seconds,
            "ess_per_s": ess.min() / seconds,
        }

    def compare_samplers(self, names):
        stickbreak_rows = {name: self.measure_sampler(name, "stickbreak") for name in names}
        with ProcessPoolExecutor(2, max_tasks_per_child=1) as pool:
            baseline_names = "NIMBLE", "JAGS", "NUTS"
            futures = {
                name: {baseline: pool.submit(self.measure_sampler, name, baseline) for baseline in baseline_names}
                for name in names
            }
            for name in names:
                rows = {"stickbreak": stickbreak_rows[name]}
                for baseline, future in futures[name].items():
                    if future.exception():
                        print(f"\n{baseline} failed on {name}: {future.exception()}")
                    else:
                        rows[baseline] = future.result()
                table = pd.DataFrame.from_dict(rows, orient="index")
                table["our_ratio"] = table.loc["stickbreak", "ess_per_s"] / table["ess_per_s"]
                print(f"\n{name}\n{table.round(3).to_string(na_rep='')}", flush=True)
