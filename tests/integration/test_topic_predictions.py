"""Topic models on new documents, with PyMC's predictive functions, and on English text."""

from itertools import product

import arviz_base
import numpy as np
import pymc as pm
import pytest
from scipy import special

from stickbreak import datasets, models, posterior
from stickbreak.models.inputs.corpus import align_corpus
from stickbreak.sampling.runner import topic_stopping_rule
from support.assertions import MAX_ABS_Z_SCORE
from support.fitting import FAST_COMPILE_OPTIONS, sample_short_chains

COUNTS = datasets.simulate_topics(80, topics=4, words=60, length=20, random_seed=1).counts
TRAINING_COUNTS, NEW_COUNTS = COUNTS[:60], COUNTS[60:]


@pytest.fixture(scope="module")
def overfitted_lda():
    """Return an LDA with more topics than the corpus has, so that some topics occur in only a few draws."""
    model = models.lda(TRAINING_COUNTS, topics=10, alpha=0.05)
    return model, sample_short_chains(model, draws=10, thin=10)


def test_new_document_shares_do_not_depend_on_the_batch(overfitted_lda):
    expected = posterior.topic_shares(*overfitted_lda, NEW_COUNTS).to_numpy()
    for rows in (np.arange(20)[::-1], [7], [3, 3, 11]):
        np.testing.assert_allclose(posterior.topic_shares(*overfitted_lda, NEW_COUNTS[rows]), expected[rows])


def test_held_out_scores_do_not_depend_on_the_batch(overfitted_lda):
    expected = posterior.perplexity(*overfitted_lda, NEW_COUNTS).documents.to_numpy()
    for rows in (np.arange(20)[::-1], [7]):
        np.testing.assert_allclose(posterior.perplexity(*overfitted_lda, NEW_COUNTS[rows]).documents, expected[rows])


def test_new_document_shares_have_small_monte_carlo_error(overfitted_lda):
    shares = np.array([posterior.topic_shares(*overfitted_lda, NEW_COUNTS, random_seed=seed) for seed in range(8)])
    assert shares.std(axis=0, ddof=1).max(axis=1).mean() < 0.01


def test_new_document_shares_match_enumeration():
    model, words = models.lda(TRAINING_COUNTS, topics=3, alpha=0.1), [0, 5, 9, 30]
    idata = sample_short_chains(model, draws=1, chains=1)
    labels = np.array(list(product(range(3), repeat=len(words))))
    concentrations = (labels[..., None] == np.arange(3)).sum(axis=1) + 0.1
    weights = posterior.topic_words(model, idata).to_numpy()[labels, words].prod(axis=1)
    weights *= special.gamma(concentrations).prod(axis=1)
    expected = np.average(concentrations, axis=0, weights=weights) / concentrations[0].sum()
    document = np.bincount(words, minlength=60)[None]
    actual = np.vstack([posterior.topic_shares(model, idata, document, random_seed=seed) for seed in range(20)])
    assert (
        np.abs(actual.mean(axis=0) - expected) < MAX_ABS_Z_SCORE * actual.std(axis=0, ddof=1) / np.sqrt(len(actual))
    ).all()


def test_top_word_shares_sum_to_one(overfitted_lda):
    table = posterior.top_words(*overfitted_lda)
    assert table["found"].min() < 1
    assert table["share"].sum() == pytest.approx(1)


@pytest.mark.parametrize("source", ["sampled", "saved without placeholders"])
def test_pymc_rejects_a_fit_without_topic_tables(source, monkeypatch, tmp_path):
    monkeypatch.setattr(topic_stopping_rule, "MAX_STORED_TABLE_ENTRIES", 0)
    idata = sample_short_chains(model := models.lda(TRAINING_COUNTS, topics=2), draws=2, tune=2)
    if source != "sampled":
        idata["posterior"] = idata["posterior"].to_dataset()[["alpha", "eta", "n_clusters"]]
        posterior.save(tmp_path / "fit.nc", idata)
        idata = posterior.load(tmp_path / "fit.nc").idata
    options = {"model": model, "progressbar": False, "compile_kwargs": FAST_COMPILE_OPTIONS}
    for function in (pm.sample_posterior_predictive, pm.compute_log_likelihood):
        with pytest.raises(ValueError, match="with_topics"):
            function(idata, **options)
    assert arviz_base.extract(idata).sizes["sample"] == 4
    complete = posterior.with_topics(model, idata)
    assert "omitted_row" not in complete["posterior"].dims
    assert pm.sample_posterior_predictive(complete, **options)["posterior_predictive"]["y"].shape[:2] == (2, 2)


@pytest.mark.parametrize("apostrophe", ["'", "\u2019", "\u02bc", "`"])
def test_contractions_leave_no_fragments(apostrophe):
    text = "We'll pay. They don't, won't and haven't; you've said it's the nation's debt, and I'd say they're right."
    vocabulary = models.prepare_corpus([text.replace("'", apostrophe)]).vocabulary
    assert list(vocabulary) == ["debt", "nation", "pay", "right", "said", "say"]


def test_other_apostrophes_keep_their_words():
    vocabulary = models.prepare_corpus(
        ["O\u2019Brien's 'clock' at ten o'clock: l'homme, the 1990's workers' ma'am"]
    ).vocabulary
    assert list(vocabulary) == ["clock", "homme", "ma'am", "o'brien", "o'clock", "workers"]


def test_content_words_are_not_stop_words():
    text = "amount bill detail empty fire front interest mill mine move name part serious side system thin top"
    assert list(models.prepare_corpus([text.replace(" ", " and the ")]).vocabulary) == text.split()


def test_negations_in_new_documents_are_not_counted_as_other_words():
    vocabulary = models.prepare_corpus(["Don won a haven"]).vocabulary
    counts = align_corpus(["We don't, won't and haven't", "Don's haven"], vocabulary).counts
    assert counts.toarray().tolist() == [[0, 0, 0], [1, 1, 0]]
