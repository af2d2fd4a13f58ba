"""Sampling the topic and document weight tables, which the collapsed sampler marginalizes."""

import numpy as np
import xarray as xr

from stickbreak.compiler.likelihood.topics import TopicModelSpec
from stickbreak.models.blocks.group_weights import MIN_POSITIVE
from stickbreak.predictive.topic_draws import TopicDraws
from stickbreak.sampling.runner.inference_data import build_idata, create_deterministics_adder

MAX_STORED_TABLE_ENTRIES = 5_000_000
"""The maximum number of entries of the two tables, over all draws, that `sample` stores."""
PLACEHOLDER_COORDS = {"omitted_row": ["omitted"], "omitted_column": ["see with_topics"]}


def count_table_entries(spec: TopicModelSpec) -> int:
    """Count the entries of one draw of the two tables."""
    return spec.n_topics * (spec.n_documents + spec.n_words)


def add_table_placeholders(idata: xr.DataTree) -> None:
    """Add a 1-by-1 table of zeros to the posterior, in place, for each name in its `integrated_out` attribute.

    PyMC draws a variable that a posterior lacks from its prior. Given a placeholder, `WordsRV` raises instead. An empty
    or NaN placeholder would break ArviZ's functions.
    """
    posterior = idata["posterior"]
    for name in np.atleast_1d(posterior.attrs.get("integrated_out", [])).tolist():
        zeros = np.zeros((posterior.sizes["chain"], posterior.sizes["draw"], 1, 1))
        posterior[name] = xr.DataArray(zeros, PLACEHOLDER_COORDS, ("chain", "draw", *PLACEHOLDER_COORDS))


def sample_topic_tables(spec: TopicModelSpec, idata: xr.DataTree) -> xr.DataTree:
    """Return a copy of `idata` with all of the model's variables. Each draw's tables are sampled given its labels."""
    draws, posterior = TopicDraws(spec, idata), idata["posterior"].to_dataset()
    shape, seed = (draws.n_chains, draws.n_draws), int(posterior.attrs.get("allocation_seed", 0))
    w, phi = np.empty((*shape, spec.n_documents, spec.n_topics)), np.empty((*shape, spec.n_topics, spec.n_words))
    for index in np.ndindex(shape):
        draw, rng = (
            draws.get_draw(*index),
            np.random.default_rng([seed, posterior["chain"].item(index[0]), posterior["draw"].item(index[1])]),
        )
        w[index] = spec.document_prior.compute_table(
            _sample_log_dirichlet_gammas(draw.concentrations, draw.compute_document_counts().toarray().T, rng)
        )
        phi[index] = spec.topic_prior.compute_table(
            _sample_log_dirichlet_gammas(np.full(spec.n_words, draw.eta), draw.word_counts.toarray(), rng)
        )
    variables = {str(name): array.values for name, array in posterior.items()} | {
        spec.document_prior.name: w,
        spec.topic_prior.name: phi,
    }
    flat_variables = create_deterministics_adder(spec.model, variables)(
        {name: array.reshape(-1, *array.shape[2:]) for name, array in variables.items()}
    )
    complete_idata = build_idata(
        spec.model, {name: array.reshape(*shape, *array.shape[1:]) for name, array in flat_variables.items()}, seed
    )
    attrs = {key: value for key, value in posterior.attrs.items() if key != "integrated_out"}
    result = idata.copy()
    coords = posterior.drop_dims(PLACEHOLDER_COORDS, errors="ignore").coords
    result["posterior"] = complete_idata["posterior"].to_dataset().assign_coords(coords).assign_attrs(attrs)
    return result


def _sample_log_dirichlet_gammas(
    concentrations: np.ndarray, counts: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Sample rows of ``Dirichlet(concentrations + counts)`` as log gamma variates, with each total from its prior."""
    log_gammas, log_totals = (
        _sample_log_gamma(concentrations + counts, rng),
        _sample_log_gamma(np.full((len(counts), 1), concentrations.sum()), rng),
    )
    row_max = log_gammas.max(axis=1, keepdims=True)
    return log_gammas - row_max - np.log(np.exp(log_gammas - row_max).sum(axis=1, keepdims=True)) + log_totals


def _sample_log_gamma(shapes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return np.log(rng.standard_gamma(shapes + 1)) - rng.standard_exponential(shapes.shape) / np.maximum(
        shapes, MIN_POSITIVE
    )
