"""Topic models through the public interface: corpora, recovery, summaries, scores and diagnostics."""

import gzip
import tracemalloc
from itertools import combinations

import numpy as np
import pandas as pd
import polars as pl
import pymc as pm
import pytest
from scipy import sparse, special
from sklearn.feature_extraction.text import CountVectorizer

from stickbreak import datasets, diagnostics, models, posterior, sampling
from stickbreak.kernels.sweep import Trace
from stickbreak.models.inputs.corpus import align_corpus
from stickbreak.sampling.chains.topics import TokenLayout, TopicChain
from support.assertions import assert_mean
from support.fitting import FAST_COMPILE_OPTIONS, fit_model, sample_short_chains

PLANTED = datasets.simulate_topics(260, topics=4, words=120, length=50, random_seed=1)
TRAIN, TEST = PLANTED.counts[:200], PLANTED.counts[200:]
TEXTS = ["Wheat, the HARVEST and $farm$ wheat in 1990", "", "navy fleet ship", "the and", "farm harvest ship"]


@pytest.fixture(scope="module")
def fits():
    candidates = {size: models.lda(TRAIN, topics=size) for size in (2, 4)} | {
        "hdp": models.hdp_lda(TRAIN, truncation=40)
    }
    return {
        name: (model, fit_model(model, draws=40, max_sweeps=2_000, extend=False)) for name, model in candidates.items()
    }


def assert_planted(model, idata, truth, min_share):
    """Assert that each topic is nearest to a distinct planted topic, and much nearer than those are to each other."""
    topics = posterior.topic_words(model, idata, min_share=min_share).to_numpy()
    distances = np.abs(topics[:, None] - truth).sum(axis=-1) / 2
    assert sorted(distances.argmin(axis=1)) == list(range(len(truth)))
    assert distances.min(axis=1).max() < min(np.abs(one - two).sum() / 2 for one, two in combinations(truth, 2)) / 3
    return distances.argmin(axis=1)


@pytest.mark.parametrize("name", [4, "hdp"])
def test_planted_topics_and_shares_are_recovered(fits, name):
    order = assert_planted(*fits[name], PLANTED.topics, 0.01)
    for corpus, truth in ((None, PLANTED.shares[:200]), (TEST, PLANTED.shares[200:])):
        shares = posterior.topic_shares(*fits[name], corpus, min_share=0.01)
        np.testing.assert_allclose(shares.sum(axis=1), 1)
        # Were the labels of its 50 tokens seen, a share's standard error would be at most 0.07.
        assert np.sqrt(np.mean((shares.iloc[:, :4].to_numpy() - truth[:, order]) ** 2)) < 0.07
    assert (posterior.top_words(*fits[name], min_share=0.01)["found"] == 1).all()
    assert posterior.topic_count(*fits[name], min_share=0.01).idxmax() == 4
    assert diagnostics.convergence(fits[name][1]).ok


def test_warm_up_merges_duplicate_topics_and_keeps_distinct_ones(fits):
    spec, labels = sampling.plan(fits["hdp"][0]).spec, fits[4][1]["allocations"]["y"].values[0, -1]
    chain = TopicChain(spec, TokenLayout.from_spec(spec), (), 0, 0, np.random.default_rng(0))
    chain.set_labels(np.where((labels == 0) & (spec.documents % 2 == 0), 4, labels))
    chain.advance(Trace(np.empty((0, 0)), np.empty((0, 0), np.int16)), -101, -99, 1)
    assert (chain.tokens.topic_counts.sizes > 0.01 * len(labels)).sum() == 4


@pytest.mark.slow
@pytest.mark.parametrize("truncation", [60, 200, None])
@pytest.mark.parametrize(
    ("topics", "documents", "words", "seed"),
    [
        (3, 100, 60, 2),
        *(pytest.param(*case, marks=pytest.mark.calibration) for case in [(10, 800, 1000, 3), (20, 1000, 2000, 4)]),
    ],
)
def test_hdp_lda_finds_planted_topics_at_any_truncation(topics, documents, words, seed, truncation):
    planted = datasets.simulate_topics(documents, topics=topics, words=words, random_seed=seed)
    idata = fit_model(model := models.hdp_lda(planted.counts, truncation=truncation))
    assert diagnostics.convergence(idata).ok
    assert_planted(model, idata, planted.topics, 0.01)


def test_waic_and_perplexity_give_the_same_ranking(fits):
    table = diagnostics.compare({name: idata for name, (_, idata) in fits.items()})
    scores = {name: posterior.perplexity(*fit, TEST) for name, fit in fits.items()}
    assert "one more word of a known document" in str(table)
    assert table.index[-1] == 2
    assert diagnostics.waic(fits[4][1]).n_data_points == TRAIN.sum()
    truth = posterior.completion_perplexity(PLANTED.topics, 0.2 * np.linspace(1.5, 0.5, 4), TEST)
    assert truth.value < scores[4].value < truth.value + scores[4].se < scores[2].value
    assert scores["hdp"].value == pytest.approx(scores[4].value, rel=0.01)
    assert posterior.completion_perplexity(np.full((1, 120), 1 / 120), [1.0], TEST).value == pytest.approx(120)


def test_summaries_do_not_depend_on_labels(fits):
    (model, idata), rng = fits[4], np.random.default_rng(0)
    shuffled, labels = idata.copy(deep=True), idata["allocations"]["y"].values
    orders = rng.permuted(np.tile(np.arange(4), (*labels.shape[:2], 1)), axis=-1)
    shuffled["allocations"]["y"].values[:] = np.take_along_axis(orders, labels.astype(int), axis=-1)
    for summary in (posterior.topic_words, posterior.topic_shares):
        pd.testing.assert_frame_equal(summary(model, shuffled), summary(model, idata))


def test_topics_of_only_one_chain_are_not_averaged_and_fail_the_diagnostics(fits):
    model, idata = fits[4]
    other = idata.copy(deep=True)
    other["allocations"]["y"].values[1:] = 0
    verdict = diagnostics.convergence(sampling.monitor(model, other))
    assert "differ by" in verdict.problems()[0]
    assert "found different" in verdict.summary()
    assert not verdict.clustering_ok
    assert posterior.top_words(model, other)["found"].min() == 0.25


def test_a_perplexity_trend_and_a_truncation_level_that_is_too_low_are_reported():
    with pytest.warns(diagnostics.ConvergenceWarning, match="perplexity still moved by -"):
        idata = fit_model(models.lda(TRAIN, topics=4), max_sweeps=12)
    assert "NOT levelled off" in diagnostics.convergence(idata).summary()
    verdict = diagnostics.convergence(sample_short_chains(models.hdp_lda(TRAIN, truncation=3), thin=1))
    assert not verdict.ok
    assert verdict.suggested_truncation > 40


def test_a_seed_gives_the_same_draws_on_any_number_of_threads():
    one, two = (sample_short_chains(models.hdp_lda(TRAIN), draws=5, tune=3, thin=7, cores=cores) for cores in (1, 2))
    assert one["allocations"].equals(two["allocations"])
    assert one["posterior"].sizes["draw"] == 5


@pytest.mark.parametrize("measure", ["npmi", "umass"])
def test_coherence_by_hand(measure):
    counts = np.array([[9, 1, 0], [5, 0, 1], [0, 4, 0], [3, 2, 0], [0, 0, 1]])
    model = models.lda(counts, topics=1)
    expected = {"npmi": np.log(0.4 / 0.36) / -np.log(0.4), "umass": np.log(3 / 3)}
    assert posterior.coherence(model, sample_short_chains(model, thin=1), 2, measure=measure)[0] == pytest.approx(
        expected[measure]
    )
    expected = {"npmi": -1, "umass": np.log(1 / 2)}
    assert (
        posterior.coherence(model, sample_short_chains(model, thin=1), 2, measure=measure, corpus=counts[[1, 1, 2]])[0]
        == expected[measure]
    )


@pytest.mark.parametrize("builder", [models.hdp_lda, lambda texts: models.lda(texts, topics=3)])
def test_empty_documents_and_unseen_words_keep_their_rows_with_the_priors_shares(builder):
    model = builder(pd.Series(TEXTS * 3, index=[f"d{index}" for index in range(15, 0, -1)]))
    shares = posterior.topic_shares(model, idata := sample_short_chains(model, thin=2, draws=10))
    new = posterior.topic_shares(model, idata, pd.Series(["zebra quagga", "Navy, ship, zebra", ""], list("cba")))
    assert list(shares.index) == [f"d{index}" for index in range(15, 0, -1)]
    assert list(new.index) == list("cba")
    np.testing.assert_allclose([new.iloc[0], new.iloc[2], shares.iloc[3]], [shares.iloc[1]] * 3)
    assert "common" in model.named_vars or np.allclose(shares.iloc[1], 1 / 3)
    assert not np.allclose(new.iloc[1], new.iloc[0])
    scored = posterior.perplexity(model, idata, ["zebra quagga", "navy ship zebra"])
    assert (scored.tokens, scored.unseen, list(scored.documents["tokens"])) == (1, 3, [0, 1])


def test_documents_may_be_labelled_by_several_levels():
    model = models.lda(pd.Series(TEXTS[:2] * 2, pd.MultiIndex.from_product([["a", "b"], [1, 2]])), topics=2)
    assert list(posterior.topic_shares(model, sample_short_chains(model, thin=2, draws=10)).index) == [
        "a, 1",
        "a, 2",
        "b, 1",
        "b, 2",
    ]


def test_every_form_of_corpus_gives_the_same_tokens(tmp_path):
    words, vectoriser = models.prepare_corpus(TEXTS), CountVectorizer(stop_words="english")
    names, dense = ["farm", "fleet", "harvest", "navy", "ship", "wheat"], words.counts.toarray()
    assert list(words.vocabulary) == names
    assert dense[0].tolist() == [1, 0, 1, 0, 0, 2]
    lines = [
        " ".join([str((row > 0).sum()), *(f"{index}:{row[index]}" for index in np.flatnonzero(row)[::-1])])
        for row in dense
    ]
    (tmp_path / "c.ldac.gz").write_bytes(gzip.compress("\r\n".join([*lines, ""]).encode("utf-8-sig")))
    (tmp_path / "words.txt").write_text("\n".join(names))
    table = pd.DataFrame(dense, columns=names)
    forms = [
        (datasets.read_ldac(tmp_path / "c.ldac.gz", tmp_path / "words.txt"),),
        (vectoriser.fit_transform([text.replace("1990", "") for text in TEXTS]), vectoriser.vocabulary_),
        (sparse.coo_array(dense.astype(float)), np.array(names)),
        (dense.tolist(), names),
        *((source,) for source in (table, table.astype(pd.SparseDtype(int, 0)), pl.from_dict(table.to_dict("list")))),
        *((source,) for source in (pl.Series(TEXTS), np.array(TEXTS), pd.DataFrame({"text": TEXTS}))),
    ]
    for form in forms:
        other = models.prepare_corpus(*form)
        np.testing.assert_array_equal(other.tokens(), words.tokens())
        assert list(other.vocabulary) == names
    aligned = align_corpus(table[names[::-1]].assign(zebra=2), words.vocabulary)
    assert (aligned.counts.toarray().tolist(), aligned.unseen) == (dense.tolist(), 10)
    assert list(models.prepare_corpus(["हिन्दी भाषा", "cafe\u0301 café"]).vocabulary) == ["café", "भाषा", "हिन्दी"]


@pytest.mark.parametrize(
    ("corpus", "options", "message"),
    [
        ([[1, 2], [0, -1]], {"vocabulary": ["a", "b"]}, "-1 in document 1, word b"),
        (sparse.csr_array([[1, 0.5], [0, 1]]), {}, "0.5 in document 0, word 1.*tf-idf"),
        ([[1, np.nan], [0, 1]], {}, "nan in document 0"),
        ([[1, 2], [3]], {}, "documents-by-words matrix"),
        ([1, 2, 3], {}, "documents-by-words matrix"),
        ([["navy", "ship"], ["farm", "wheat"]], {}, "documents-by-words matrix"),
        ([[0, 0], [0, 0]], {}, "0 tokens"),
        (["the and", ""], {}, "0 tokens"),
        ([[1e9, 1]], {}, "the limit is"),
        ("navy ship", {}, "single text"),
        (["navy ship", None], {}, "not text in row 1"),
        ([[1, 2]], {"vocabulary": ["a", "b", "c"]}, "3 words, but corpus has 2 columns"),
        ([[1, 2]], {"vocabulary": ["a", "a"]}, "repeated words"),
        (["navy ship"], {"vocabulary": ["navy ship", "farm"]}, "not single words"),
        ([[1, 2]], {"topics": 0}, "topics must be"),
        ([[1, 2]], {"eta": 0}, "eta must be"),
    ],
)
def test_a_bad_corpus_is_named(corpus, options, message):
    with pytest.raises(ValueError, match=message):
        models.lda(corpus, **{"topics": 2} | options)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1 0:1\n\n1 0:1", "Line 2 .* not LDA-C"),
        ("1 0:1.5", "Line 1 .* not LDA-C"),
        ("1 0:-1", "not LDA-C"),
        ("0\n2 0:1", "Line 2 .* declares 2 words"),
        ("0\n1 2:1", "Line 2 .* has word 2, but the vocabulary has 2"),
        ("", "is empty"),
    ],
)
def test_a_bad_file_is_named(text, message, tmp_path):
    (tmp_path / "c.ldac").write_text(text)
    (tmp_path / "v.txt").write_text("a\nb\n")
    with pytest.raises(ValueError, match=message):
        datasets.read_ldac(tmp_path / "c.ldac", tmp_path / "v.txt")


def test_bad_topic_queries_are_named(fits):
    model, idata = fits[4]
    (collapsed := idata.copy(deep=True))["posterior"].attrs["integrated_out"] = ["w_log_masses", "phi_log_masses"]
    for query, message in (
        (lambda: posterior.top_words(fits[2][0], idata), "another model"),
        (lambda: posterior.top_words(fits[2][0], collapsed), "another model.*more topics"),
        (lambda: posterior.top_words(models.lda(TRAIN, topics=5), collapsed), "another model.*perplexity"),
        (lambda: posterior.top_words(models.lda(TRAIN, topics=40), fits["hdp"][1]), "another model.*perplexity"),
        (lambda: posterior.top_words(models.lda(TRAIN[::-1], topics=4), idata), "another model"),
        (lambda: posterior.topic_shares(model, idata, TEST[:, :5]), "5 columns"),
        (lambda: posterior.topic_shares(model, idata, ["navy"]), "have no names"),
        (lambda: posterior.perplexity(model, idata, TEST * 0), "nothing can be scored"),
        (lambda: posterior.density(model, idata, [1]), "topic model"),
    ):
        with pytest.raises(ValueError, match=message):
            query()


@pytest.mark.slow
def test_no_documents_by_words_array_is_made():
    rng, size = np.random.default_rng(0), 20_000
    counts = sparse.csr_array((np.ones(2 * size), (np.repeat(np.arange(size), 2), rng.integers(size, size=2 * size))))
    sample_short_chains(models.lda(TRAIN, topics=2), draws=1, tune=0, thin=1)
    tracemalloc.start()
    idata = sample_short_chains(model := models.lda(counts, topics=3), draws=2, tune=1, thin=1)
    (
        posterior.topic_shares(model, idata, counts),
        posterior.perplexity(model, idata, counts),
        posterior.coherence(model, idata),
    )
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < size**2 / 2


def test_pymc_simulates_and_scores_words_as_the_tables_say(fits):
    model, idata = fits["hdp"]
    one = posterior.with_topics(model, idata.isel(chain=[0], draw=[-1]))
    w, phi = (special.softmax(one["posterior"][f"{name}_log_masses"].values[0, 0], axis=-1) for name in ("w", "phi"))
    probabilities, words = (w @ phi)[idata["constant_data"]["document_index"]], idata["observed_data"]["y"].values
    options = {"model": model, "progressbar": False, "compile_kwargs": FAST_COMPILE_OPTIONS}
    scores = pm.compute_log_likelihood(one, extend_inferencedata=False, **options)["y"].values[0, 0]
    np.testing.assert_allclose(scores, np.log(probabilities[np.arange(len(words)), words]))
    simulated = pm.sample_posterior_predictive(one, random_seed=1, **options)["posterior_predictive"]["y"].values[0, 0]
    surprise = np.log(probabilities[np.arange(len(words)), simulated]) - (probabilities * np.log(probabilities)).sum(
        axis=1
    )
    assert_mean(surprise[None], 0)


def test_an_unsupported_edit_goes_to_nuts():
    words = models.prepare_corpus(TEXTS)
    with pm.Model(coords=words.coords | {"topic": range(2)}) as model:
        phi = models.dirichlet_weights("phi", np.arange(1.0, 7), dims=("topic", "word"))
        models.observe_words("y", pm.Dirichlet("w", np.ones(2), dims=("document", "topic")), phi, words)
    assert "the same for every word" in sampling.plan(model).reason


@pytest.mark.slow
def test_nuts_finds_the_same_topics():
    model = models.lda([[8, 7, 0, 1], [0, 1, 9, 6], [4, 3, 4, 5], [6, 9, 0, 0]], topics=2, alpha=1, eta=1)
    gibbs_fit, nuts_fit = (
        fit_model(model, draws=1_000, chains=2, cores=1, engine=engine) for engine in ("gibbs", "nuts")
    )
    for idata in (gibbs_fit, nuts_fit):
        assert diagnostics.convergence(idata).ok
    assert_mean(nuts_fit["monitored"]["perplexity"] - gibbs_fit["monitored"]["perplexity"], 0)
    assert posterior.top_words(model, nuts_fit, 2)["found"].min() > 0.9


def test_plots_of_topics_keep_words_as_text():
    model = models.hdp_lda([[5, 4, 0], [0, 1, 6]] * 4, vocabulary=[r"$\bad{$", "_b", "<c>"])
    idata, by = sample_short_chains(model, thin=1, draws=10), pd.Series([r"$\worse{$", "b"] * 4, name=r"$\by{$")
    for ax in (
        posterior.plot_topics(model, idata),
        posterior.plot_top_words(model, idata, 1),
        posterior.plot_topic_shares(model, idata, by=by),
        posterior.plot_topic_shares(model, idata, by=[1990, 2000] * 4),
        posterior.plot_cluster_count(posterior.topic_count(model, idata)),
        posterior.plot_trace(idata),
    ):
        ax.figure.canvas.draw()
        assert ax.get_xlabel()


def test_a_word_that_the_reference_lacks_is_not_coherent():
    model = models.lda(np.array([[9, 4, 0], [5, 3, 1]]), topics=1)
    without = np.array([[0, 0, 1]] * 8)
    assert posterior.coherence(model, sample_short_chains(model), 2, measure="umass", corpus=without)[
        0
    ] == pytest.approx(-np.log(8))


@pytest.mark.parametrize(("fitted", "new"), [([0, 1, 2], [2, 0, 1]), ([2, 0, 1], [0, 1, 2])])
def test_columns_of_word_numbers_are_matched_by_number(fitted, new):
    table = pd.DataFrame([[9, 0, 1], [8, 1, 0], [0, 1, 9], [1, 0, 7]])
    idata = sample_short_chains(model := models.lda(table[fitted], topics=2))
    pd.testing.assert_frame_equal(*(posterior.topic_shares(model, idata, table[columns]) for columns in (fitted, new)))


def test_small_integers_do_not_wrap_and_masked_counts_are_rejected():
    counts = sparse.coo_array((np.ones(300, np.uint8), ([0] * 300, [0] * 300)), (1, 2))
    assert models.lda(counts, topics=1).observed_RVs[0].shape.eval() == 300
    with pytest.raises(ValueError, match="not counts"):
        models.lda(np.ma.masked_equal([[3, 99], [1, 2]], 99), topics=1)
