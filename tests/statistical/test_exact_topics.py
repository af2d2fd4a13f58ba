"""The collapsed topic sampler against enumeration of all labellings, and against the joint distribution."""

from dataclasses import replace
from itertools import product

import numpy as np
import pymc as pm
import pytest
from scipy import special

from stickbreak import diagnostics, models, posterior, sampling
from stickbreak.compiler.graph.evaluation import vectorize_expressions
from stickbreak.kernels.sweep import Trace
from stickbreak.sampling.chains.topics import TokenLayout, TopicChain
from support.assertions import MAX_ABS_Z_SCORE, assert_mean
from support.fitting import fit_model
from support.geweke import compute_paired_z_scores
from support.prior_sampling import sample_prior

pytestmark = pytest.mark.slow

COUNTS = np.array([[2, 1, 0, 0], [0, 1, 2, 0], [0, 0, 0, 0], [1, 0, 0, 0]])
DOCUMENTS, WORDS = models.prepare_corpus(COUNTS).tokens()
NODES, NODE_WEIGHTS = special.roots_legendre(60)
# Nodes and weights for Gamma(1, 1) expectations, after the change of variable x = -log(1 - u^2).
GAMMA_QUADRATURE = -np.log1p(-(((NODES + 1) / 2) ** 2)), NODE_WEIGHTS * (NODES + 1) / 2


def compute_log_dirichlet_evidence(counts, concentrations):
    """Return Dirichlet-multinomial log evidences of shape (labelling, node).

    `counts` has shape (labelling, row, column), and `concentrations` has shape (node, column).
    """
    counts, concentrations = counts[:, None], concentrations[:, None]
    column_terms = (special.gammaln(counts + concentrations) - special.gammaln(concentrations)).sum(axis=-1)
    return (
        column_terms + special.gammaln(concentrations.sum(-1)) - special.gammaln((counts + concentrations).sum(-1))
    ).sum(axis=-1)


def enumerate_labels(topic_count, concentrations, node_weights, etas, eta_weights, documents=DOCUMENTS, words=WORDS):
    """Return all labellings, and their document and word evidences times the quadrature weight of each node."""
    labels = np.array(list(product(range(topic_count), repeat=len(words))))
    indicators = labels[..., None] == np.arange(topic_count)
    by_document = np.einsum("ltk,td->ldk", indicators, np.eye(len(COUNTS))[documents])
    by_word = np.einsum("ltk,tv->lkv", indicators, np.eye(COUNTS.shape[1])[words])
    etas = np.repeat(np.reshape(etas, (-1, 1)), COUNTS.shape[1], axis=1)
    return (
        labels,
        np.exp(compute_log_dirichlet_evidence(by_document, concentrations)) * node_weights,
        np.exp(compute_log_dirichlet_evidence(by_word, etas)) * eta_weights,
    )


def assert_label_distribution(idata, labels, probabilities):
    sampled, probabilities = idata["allocations"]["y"].values, probabilities / probabilities.sum()
    for first, second in ((0, 1), (0, 2), (2, 3), (3, 4), (0, 6), (4, 6)):
        assert_mean(
            sampled[..., first] == sampled[..., second], probabilities @ (labels[:, first] == labels[:, second])
        )
    assert_mean(sampled[..., 0] == 0, probabilities @ (labels[:, 0] == 0))
    assert_mean(idata["posterior"]["n_clusters"], probabilities @ [len(set(labelling)) for labelling in labels])


def sample_long_chains(model, **options):
    return fit_model(model, draws=1_500, thin=10, tune=20, extend=False, **options)


def test_lda_learns_the_exact_labels_and_concentrations():
    labels, document_terms, word_terms = enumerate_labels(
        3, np.repeat(GAMMA_QUADRATURE[0][:, None], 3, axis=1), GAMMA_QUADRATURE[1], *GAMMA_QUADRATURE
    )
    idata, joint = sample_long_chains(models.lda(COUNTS, topics=3)), document_terms.sum(axis=1) * word_terms.sum(axis=1)
    assert_label_distribution(idata, labels, joint)
    assert_mean(
        idata["posterior"]["alpha"], word_terms.sum(axis=1) @ document_terms @ GAMMA_QUADRATURE[0] / joint.sum()
    )
    assert_mean(idata["posterior"]["eta"], document_terms.sum(axis=1) @ word_terms @ GAMMA_QUADRATURE[0] / joint.sum())


@pytest.mark.parametrize("moves", [True, False])
def test_hdp_lda_has_the_exact_labels_and_global_weights(moves):
    nodes, node_weights = special.roots_jacobi(12, 0.5, 0)  # Exact for polynomials in Beta(1, 1.5) variables.
    first, second = (grid.ravel() for grid in np.meshgrid((nodes + 1) / 2, (nodes + 1) / 2))
    global_weights = np.column_stack([first, (1 - first) * second, (1 - first) * (1 - second)])
    labels, document_terms, word_terms = enumerate_labels(
        3, 2 * global_weights, np.outer(node_weights, node_weights).ravel(), 0.2, 1.0
    )
    idata = sample_long_chains(models.hdp_lda(COUNTS, alpha=2, gamma=1.5, eta=0.2, truncation=3), moves=moves)
    assert_label_distribution(idata, labels, joint := document_terms.sum(axis=1) * word_terms[:, 0])
    for topic in range(3):
        assert_mean(
            idata["posterior"]["common"][..., topic],
            word_terms[:, 0] @ document_terms @ global_weights[:, topic] / joint.sum(),
        )


def test_the_pointwise_likelihood_gives_exact_leave_one_out_and_the_tables_exact_predictions():
    def compute_evidence(documents, words):
        _, document_terms, word_terms = enumerate_labels(2, np.full((1, 2), 0.4), 1.0, 0.7, 1.0, documents, words)
        return float(document_terms[:, 0] @ word_terms[:, 0])

    model = models.lda(COUNTS, topics=2, alpha=0.4, eta=0.7)
    idata, full_evidence = sample_long_chains(model), compute_evidence(DOCUMENTS, WORDS)
    for token in range(len(WORDS)):
        loo_density = full_evidence / compute_evidence(np.delete(DOCUMENTS, token), np.delete(WORDS, token))
        assert_mean(np.exp(-idata["log_likelihood"]["y"][..., token]), 1 / loo_density, rounding=1e-12)
    w, phi = (special.softmax(idata["posterior"][f"{name}_log_masses"].values, axis=-1) for name in ("w", "phi"))
    for document, word in ((0, 0), (0, 2), (1, 3), (2, 1)):
        expected = compute_evidence(np.append(DOCUMENTS, document), np.append(WORDS, word)) / full_evidence
        assert_mean((w @ phi)[..., document, word], expected)
    assert_mean(np.exp(idata["posterior"]["w_log_masses"]).sum("topic")[..., 0], 0.8)
    assert diagnostics.convergence(idata).clustering_ok


def test_new_documents_have_the_enumerated_completion_score():
    topics, concentrations = np.array([[0.7, 0.2, 0.1], [0.1, 0.3, 0.6], [0.2, 0.7, 0.1]]), np.array([0.3, 0.6, 0.2])
    # The observed half of each document is three tokens of word 0.
    labels = np.array(list(product(range(3), repeat=3)))
    counts = (labels[..., None] == np.arange(3)).sum(axis=1)
    probabilities = np.exp(compute_log_dirichlet_evidence(counts[:, None], concentrations[None])[:, 0]) * topics[
        labels, 0
    ].prod(axis=1)
    expected = (
        probabilities @ (counts + concentrations) @ topics[:, 0] / (3 + concentrations.sum()) / probabilities.sum()
    )
    scored = posterior.completion_perplexity(topics, concentrations, np.tile([6, 0, 0], (4_000, 1)))
    assert scored.tokens == 12_000
    assert_mean(np.exp(scored.documents["log_score"].to_numpy() / 3).reshape(4, -1), expected)


def build_asymmetric_lda(counts):
    """Build LDA with a learned asymmetric base measure, `pm.Dirichlet` topics and a uniform prior on `eta`."""
    words = models.prepare_corpus(counts)
    with pm.Model(coords=words.coords | {"topic": range(3)}) as model:
        phi = pm.Dirichlet("phi", pm.Uniform("eta", 0.3, 2) * np.ones(counts.shape[1]), dims=("topic", "word"))
        concentrations = pm.Gamma("alpha", 3, 1) * pm.Dirichlet("common", np.array([2.0, 1, 0.5]))
        models.observe_words("y", models.dirichlet_weights("w", concentrations, dims=("document", "topic")), phi, words)
    return model


GEWEKE_COUNTS = np.array([[5, 4, 3, 0], [1, 1, 0, 0], [0, 0, 0, 0], [3, 2, 2, 2], [1, 0, 0, 0], [2, 2, 1, 1]])
GEWEKE_CASES = {
    "lda": lambda: models.lda(GEWEKE_COUNTS, topics=4),
    "hdp_lda": lambda: models.hdp_lda(GEWEKE_COUNTS, truncation=5),
    "bands": lambda: models.hdp_lda(GEWEKE_COUNTS, alpha=20, gamma=25, truncation=70),
    "asymmetric": lambda: build_asymmetric_lda(GEWEKE_COUNTS),
}


@pytest.mark.parametrize("replicates", [1_500, pytest.param(30_000, marks=pytest.mark.calibration)])
@pytest.mark.parametrize("name", GEWEKE_CASES)
def test_a_topic_sweep_preserves_the_joint_distribution(name, replicates):
    """Each replicate starts from PyMC's prior, and alternates three times between simulating words and sweeping."""
    rng, plan = np.random.default_rng(1), sampling.plan(model := GEWEKE_CASES[name]())
    spec, topic_count = plan.spec, plan.spec.n_topics
    prior_draws = list(sample_prior(model, replicates, rng).values())
    values = {rv.name: draws for rv, draws in zip(model.free_RVs, prior_draws, strict=True)}
    weights = vectorize_expressions(spec.dirichlet_tables[:1], model.free_RVs)(prior_draws)[0][:, spec.documents]
    initial_labels = (weights.cumsum(axis=-1)[..., :-1] < rng.random((*weights.shape[:2], 1))).sum(axis=-1)
    if "common" in values:
        values["common_sticks"] = (values["common"] / values["common"][:, ::-1].cumsum(axis=1)[:, ::-1])[:, :-1]
    sticks = values.get("common_sticks", np.zeros((replicates, 0)))
    scalars = [values.get(key, np.ones(replicates))[:, None] for key in ("alpha", "eta", "gamma")]

    def simulate_words(labels, eta):
        """Sample words given `labels` from the Pólya urn of each topic."""
        words = np.empty_like(labels)
        for i, label in enumerate(labels):
            earlier, position = words[:i][labels[:i] == label], rng.random() * ((labels[:i] == label).sum() + 4 * eta)
            words[i] = earlier[int(position)] if position < len(earlier) else rng.integers(4)
        return words

    def compute_test_statistics(state, labels, words):
        same, documents = labels[:, None] == labels, spec.documents[:, None] == spec.documents
        concentrations = spec.compute_concentrations(state)[0]
        pairs = [(same & mask).sum() for mask in (documents, ~documents, words[:, None] == words)]
        return [
            *(array[0] for array in state[:3]),
            *pairs,
            len(set(labels)),
            labels[0],
            labels.max(),
            *concentrations[[0, -1, labels[0]]],
        ]

    before, after = [], []
    for replicate, labels in enumerate(initial_labels):
        state = [*(array[replicate] for array in scalars), np.column_stack([sticks[replicate], 1 - sticks[replicate]])]
        for step in range(3):
            simulated_spec = replace(spec, words=simulate_words(labels, state[1][0] * spec.topic_prior.fixed_alpha))
            if step == 0:
                before.append(compute_test_statistics(state, labels, simulated_spec.words))
            if replicate == step == 0:
                chain = TopicChain(simulated_spec, TokenLayout.from_spec(simulated_spec), plan.moves, 0, 0, rng)
            chain.layout = TokenLayout.from_spec(simulated_spec)
            chain.tokens = chain.layout.create_token_block(topic_count)
            for array, value in zip(chain.state, state, strict=True):
                array[:] = value
            chain.set_labels(labels)
            trace = Trace(np.empty((1, sum(array.size for array in state))), np.empty((1, len(labels)), np.int16))
            chain.advance(trace, 0, 4, 4)
            state, labels = chain.unpack_states(trace.states[0]), trace.labels[0]
        after.append(compute_test_statistics(state, labels, simulated_spec.words))
    z_scores = dict(
        z_score
        for key, pair in enumerate(zip(np.array(before).T, np.array(after).T, strict=True))
        for z_score in compute_paired_z_scores(str(key), *pair)
    )
    assert len(z_scores) >= 16
    assert max(map(abs, z_scores.values())) < MAX_ABS_Z_SCORE, z_scores
