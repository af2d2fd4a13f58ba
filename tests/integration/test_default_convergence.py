"""Default fits of the bundled data converge. `benchmarks/mixture_fit_time.py` times the same fits."""

import pytest
from sklearn.metrics import adjusted_rand_score

from stickbreak import datasets, diagnostics, models, posterior
from support.fitting import fit_model

pytestmark = pytest.mark.slow

MEASUREMENTS = ["bill_length_mm", "bill_depth_mm", "flipper_length_mm", "body_mass_g"]


@pytest.mark.parametrize(
    ("name", "columns", "kernel"),
    [
        ("galaxies", "velocity", "normal"),
        ("faithful", "duration", "normal"),
        ("faithful", ["duration", "waiting"], "normal"),
        ("school_absence", "days_absent", "poisson"),
    ],
)
def test_mixtures_converge(name, columns, kernel):
    assert diagnostics.convergence(fit_model(models.dp_mixture(datasets.load(name)[columns], kernel=kernel))).ok


@pytest.mark.parametrize("residuals", ["scale", "location", "location_scale"])
@pytest.mark.parametrize(
    ("name", "y", "X"), [("wages", "wage", ["education", "experience"]), ("quakes", "depth", "magnitude")]
)
def test_regressions_converge(name, y, X, residuals):
    data = datasets.load(name)
    assert diagnostics.convergence(fit_model(models.dp_regression(data[y], data[X], residuals=residuals))).ok


def test_penguins_cluster_by_species():
    penguins = datasets.load("penguins").dropna(subset=MEASUREMENTS)
    model = models.dp_mixture(penguins[MEASUREMENTS])
    idata = fit_model(model)
    labels = posterior.partition(model, idata)
    assert diagnostics.convergence(idata).ok
    assert labels.index.equals(penguins.index)
    assert adjusted_rand_score(penguins["species"], labels) >= 0.9
