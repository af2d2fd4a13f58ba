import gc

import matplotlib
import pytensor
import pytest
from matplotlib import pyplot

from stickbreak import datasets
from support.edited_model_cases import EDITED_CASES
from support.fitting import sample_short_chains
from support.model_cases import GATED_CASES, MIXTURE_CASES

matplotlib.use("agg")
# PyMC's own functions run here without compiling, which would take most of the suite's time.
pytensor.config.cxx = ""
pytensor.config.traceback__limit = 0  # Tracebacks take 10% of graph construction time.
# Graphs and compiled code are millions of long-lived objects, which every garbage collection would traverse.
gc.freeze()
gc.set_threshold(100_000, 20, 20)


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")


@pytest.fixture(scope="session")
def wages():
    return datasets.load("wages")


@pytest.fixture(scope="session")
def faithful():
    return datasets.load("faithful")


@pytest.fixture(scope="session")
def velocity():
    return datasets.load("galaxies")["velocity"]


# One model case per compiled sampler, in two sets of similar compile time. Cases that share kernels are in one set.
PRECOMPILED_CASES = (
    ("fda_normal", "dp_poisson", "linear_student_t", "softmax", "dp_multivariate"),
    ("dp_mixture", "hdp", "probit_gp", "potential"),
)


@pytest.fixture(scope="session", autouse=True)
def precompile_samplers(worker_id):
    """Split sampler compilation between two xdist workers, which would otherwise both compile most samplers."""
    for name in PRECOMPILED_CASES[int(worker_id[2:]) % 2] if worker_id != "master" else ():
        sample_short_chains((MIXTURE_CASES | GATED_CASES | EDITED_CASES)[name](), draws=2, tune=0)
