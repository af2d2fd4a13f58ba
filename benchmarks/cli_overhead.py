"""Command-line overhead in seconds, excluding sampling and imports, and the cost of large files and partitions.

Set ONLY to a pattern that the timed commands must match. Run `stickbreak warmup` first.
"""

import io
import os
import re
import subprocess
import sys
import tempfile
import time
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd

from stickbreak import datasets, models, posterior, sampling
from stickbreak.cli.main import main
from stickbreak.posterior import recipes

COMMANDS = [
    "fit dp_mixture galaxies --y velocity",
    "fit dp_mixture faithful --y duration --y waiting",
    "fit dp_mixture penguins --y bill_length_mm --y bill_depth_mm --y flipper_length_mm --y body_mass_g",
    "fit dp_mixture school_absence --y days_absent --kernel poisson",
    "fit dp_mixture biochemists --y articles --kernel poisson",
    "fit dp_regression wages --y wage --x education --x gender",
    "fit dp_regression quakes --y depth --x magnitude",
    "fit dp_anova reaction_times --y reaction_time --group child",
    "fit hdp_fda chick_weight --y weight --group chick --time day --cohort diet",
    "fit dp_fda berkeley_growth --y height --group child --time age",
    "fit dp_fda pbc_bilirubin --y bilirubin --group patient --time day --transform log",
    "fit nested_dp liver_dose --y alt --group dose_level",
    "fit hdp_mixture hsb_math --y math_score --group school",
    "fit ar_mixture gapminder --y life_expectancy --time year",
    "fit probit_sbp mcycle --y acceleration --x time",
    "fit kernel_sbp ethanol --y equivalence_ratio --x nox",
    "fit probit_sbp meuse --y zinc --x x --x y",
    "fit probit_sbp pima_glucose --y glucose --x age --x bmi",
    "fit hdp_lda state_of_the_union --text text",
    "compare galaxies --y velocity",
    "compare wages --y wage --x education --x gender",
    "compare liver_dose --y alt --group dose_level",
]


def time_call(function, *arguments, **options):
    start_time = time.perf_counter()
    return function(*arguments, **options), time.perf_counter() - start_time


def time_command(*argv):
    """Return the total seconds of the command `argv`, and the seconds spent in sampling."""
    sampling_times = []

    def sample_with_timer(*arguments, **options):
        idata, seconds = time_call(sampling.sample, *arguments, **options)
        sampling_times.append(seconds)
        return idata

    with (
        patch.object(recipes, "sample", sample_with_timer),
        redirect_stdout(io.StringIO()),
        redirect_stderr(stderr := io.StringIO()),
    ):
        exit_code, seconds = time_call(main, [*argv, "--seed", "1"])
    if exit_code == 2:
        raise RuntimeError(stderr.getvalue())
    return seconds, sum(sampling_times)


def measure_overhead(command):
    """Return the overhead of `command` as text. Single fits are limited in sweeps, with no fewer draws to summarize.

    A comparison renders its report while it samples, which slows sampling. Its sampling time therefore comes from a
    second run without a report.
    """
    argv, is_comparison = command.split(), command.startswith("compare")
    with tempfile.TemporaryDirectory() as directory:
        seconds, sampling_seconds = time_command(
            *argv, *["--max-sweeps", "1300"] * (not is_comparison), "--out", directory
        )
        if "Not available" in (Path(directory) / "report.html").read_text(encoding="utf-8"):
            raise RuntimeError(f"The report of {command} has an unavailable item.")
        sampling_seconds = time_command(*argv)[1] if is_comparison else sampling_seconds
        return (
            f"{seconds - sampling_seconds:5.1f} s, {sampling_seconds:5.1f} sampling, "
            f"{len([*Path(directory).glob('*.nc')]):2} fits"
        )


def time_large_inputs():
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "large.csv"
        pd.DataFrame(np.random.default_rng(0).normal(size=(1_000_000, 10))).add_prefix("c").round(4).to_csv(path)
        reader_seconds, pandas_seconds = (
            time_call(datasets.read_table, path, ["c0", "c1", "c2"])[1],
            time_call(pd.read_csv, path)[1],
        )
    print(
        f"3 of 10 columns of a million rows: {reader_seconds:.1f} s, "
        f"{reader_seconds / pandas_seconds:.1f} times pandas.read_csv"
    )
    model = models.dp_mixture(datasets.simulate_mixture(100_000, random_seed=1).data)
    idata = sampling.sample(model, draws=100, extend=False, random_seed=1, progressbar=False).drop_nodes("monitored")
    for loss in ("vi", "binder"):
        clustering, seconds = time_call(posterior.clustering, model, idata, loss=loss)
        print(
            f"clustering of 100,000 rows by {loss}: {seconds:.1f} s, {clustering.units['cluster'].nunique()} clusters"
        )


if __name__ == "__main__":
    code = "from stickbreak.cli.main import main; main(['fit', '--help'])"
    print(
        f"--help: {time_call(subprocess.run, [sys.executable, '-c', code], capture_output=True, check=True)[1]:.2f} s"
    )
    measure_overhead(COMMANDS[0])
    for command in (candidate for candidate in COMMANDS if re.search(os.environ.get("ONLY", ""), candidate)):
        print(measure_overhead(command), command, flush=True)
    time_large_inputs()
