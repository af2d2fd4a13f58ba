"""Summaries of a topic model: word probabilities, topic proportions, number of topics and coherence."""

from math import ceil

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr
from scipy import sparse

from stickbreak.models.inputs.corpus import Corpus
from stickbreak.models.inputs.validation import Column, check_choice, check_count, check_probability
from stickbreak.posterior.fitted_model import MAX_RESULT_SIZE, FittedModel
from stickbreak.posterior.topics.fitted_model import FittedTopicModel
from stickbreak.posterior.topics.held_out_perplexity import (
    FOLD_IN_DRAWS,
    compute_document_keys,
    generate_keys,
    infer_proportions,
    pool_empty_topics,
)
from stickbreak.predictive.topic_draws import TopicDraw
from stickbreak.sampling.runner.topic_parameters import count_table_entries, sample_topic_tables

TARGET_TOKEN_UPDATES = 3_000
"""The target number of token updates per new document and run. Short documents need more sweeps for equal error."""


def topic_words(model: pm.Model, idata: xr.DataTree, *, min_share: float | None = None) -> pd.DataFrame:
    """Return each topic's probability of each word.

    The topics are those in the last draw of the chain with the lowest perplexity, numbered from the largest. Each is
    averaged over the draws, of any chain, in which it has a close match. If the number of topics is inferred, those
    with less than `min_share` of the tokens, by default 0.001, are omitted.
    """
    fit = FittedTopicModel.from_idata(model, idata, min_share)
    return pd.DataFrame(_average_matched_topics(fit)[0], columns=fit.vocabulary).rename_axis("topic")


def top_words(model: pm.Model, idata: xr.DataTree, n: int = 10, *, min_share: float | None = None) -> pd.DataFrame:
    """Tabulate the topics of `topic_words`.

    `share` is a topic's proportion of all tokens, normalized as in `topic_shares`. `found` is the fraction of draws
    that contain it, and `words` lists its `n` most probable words. `found` is at most 0.25 for a topic that occurs in
    only one of four chains.
    """
    fit = FittedTopicModel.from_idata(model, idata, min_share)
    probabilities, match_fractions = _average_matched_topics(fit)
    proportions = fit.average_proportions(lambda draw, membership: draw.topic_sizes[None] @ membership).to_numpy()[
        0, : len(match_fractions)
    ]
    words = [
        ", ".join(map(str, fit.vocabulary[word_indices]))
        for word_indices in _find_top_words(probabilities, check_count("n", n))
    ]
    return pd.DataFrame({"share": proportions, "found": match_fractions, "words": words}).rename_axis("topic")


def topic_shares(
    model: pm.Model,
    idata: xr.DataTree,
    corpus: Corpus | None = None,
    *,
    vocabulary: Column | None = None,
    min_share: float | None = None,
    random_seed: int | None = 0,
) -> pd.DataFrame:
    """Return the expected proportions of the topics of `topic_words` in the fitted documents, or in a new `corpus`.

    Rows sum to one, with the smaller topics pooled in a last column, `"other"`. Out-of-vocabulary words are ignored,
    and a document with no other words has the prior mean proportions. A new document's proportions do not depend on the
    other documents in `corpus`.
    """
    fit = FittedTopicModel.from_idata(model, idata, min_share)
    new_corpus = None if corpus is None else fit.align_documents(corpus, vocabulary)
    documents = fit.get_dim_labels("document", fit.spec.n_documents) if new_corpus is None else new_corpus.documents
    FittedModel.check_result_size({"documents": documents, "topics": range(5 * len(fit.reference[1]))})
    if new_corpus is None:
        return fit.average_proportions(_compute_fitted_proportions).set_axis(documents)
    return _infer_new_proportions(fit, new_corpus.counts, random_seed).set_axis(documents)


def _compute_fitted_proportions(draw: TopicDraw, membership: np.ndarray) -> np.ndarray:
    counts = draw.compute_document_counts().T
    return (counts @ membership + draw.concentrations @ membership) / (
        counts.sum(axis=1)[:, None] + draw.concentrations.sum()
    )


def _infer_new_proportions(fit: FittedTopicModel, counts: sparse.csr_array, random_seed: int | None) -> pd.DataFrame:
    """Average the topic proportions of the documents in `counts` over draws and independent Gibbs runs.

    A run can stay in one mode, and a topic's average uses only the draws that contain it. So a draw gets more runs the
    rarer its rarest topic is, and every topic's average has at least as many runs as there are draws.
    """
    document_keys = compute_document_keys(counts)
    (match_fractions,) = fit.average_over_draws(
        lambda draw: (fit.match_topics(draw).matched_topics >= 0,), FOLD_IN_DRAWS
    )

    def infer_draw_proportions(draw: TopicDraw, membership: np.ndarray) -> np.ndarray:
        occupied, concentrations, get_probabilities = pool_empty_topics(draw)
        # The empty topics share the last column, which is divided in proportion to their concentrations.
        empty = (
            (draw.concentrations * (draw.topic_sizes == 0)) @ membership / max(concentrations[-1], np.finfo(float).tiny)
        )
        columns, total = np.vstack([membership[occupied], empty]), np.zeros((counts.shape[0], membership.shape[1]))
        run_count = ceil(1 / match_fractions[membership[:, :-1].any(axis=0)].min(initial=1))
        for run_key in generate_keys(random_seed, draw.sample_numbers, run_count):
            keys = document_keys ^ run_key
            for offset, proportions in infer_proportions(
                get_probabilities, concentrations, counts, keys, TARGET_TOKEN_UPDATES
            ):
                total[offset : offset + len(proportions)] += proportions @ columns
        return total / run_count

    return fit.average_proportions(infer_draw_proportions, FOLD_IN_DRAWS)


def topic_count(model: pm.Model, idata: xr.DataTree, *, min_share: float | None = None) -> pd.Series:
    """Return the posterior of the number of occupied topics, or of topics with at least `min_share` of the tokens."""
    draws = FittedTopicModel.from_idata(model, idata).draws
    min_tokens = 1 if min_share is None else check_probability(min_share, "min_share") * len(draws.spec.words)
    counts = pd.Series(
        [
            np.count_nonzero(draws.get_draw(*draw_index).topic_sizes >= min_tokens)
            for draw_index in np.ndindex(draws.etas.shape)
        ]
    )
    return counts.value_counts(normalize=True).sort_index().rename("probability").rename_axis("topics")


def coherence(
    model: pm.Model,
    idata: xr.DataTree,
    n: int = 10,
    *,
    measure: str = "npmi",
    corpus: Corpus | None = None,
    vocabulary: Column | None = None,
    min_share: float | None = None,
) -> pd.Series:
    """Measure the co-occurrence of each topic's `n` most probable words in the fitted documents, or in `corpus`.

    Both measures are means over pairs of words, and higher is better. `"npmi"` is normalized pointwise mutual
    information: -1 if the words never co-occur, 0 if they are independent, and 1 if they always co-occur. `"umass"` is
    `log((D_12 + 1) / D_1)`, where `D_12` counts the documents with both words, and `D_1` those with the more probable
    word, or all documents if none has it.
    """
    check_choice("measure", measure, ("npmi", "umass"))
    fit = FittedTopicModel.from_idata(model, idata, min_share)
    spec, topic_word_indices = fit.spec, _find_top_words(_average_matched_topics(fit)[0], check_count("n", n, least=2))
    fitted_entries = (np.ones(len(spec.words)), (spec.documents, spec.words)), (spec.n_documents, spec.n_words)
    occurrence = sparse.csc_array(
        (sparse.csr_array(*fitted_entries) if corpus is None else fit.align_documents(corpus, vocabulary).counts) > 0
    )
    scores, (first, second) = [], np.triu_indices(topic_word_indices.shape[1], 1)
    for word_indices in topic_word_indices:
        columns = occurrence[:, word_indices].astype(float)
        cooccurrence = (columns.T @ columns).toarray()
        joint_counts, first_counts, second_counts = (
            cooccurrence[first, second],
            cooccurrence[first, first],
            cooccurrence[second, second],
        )
        umass = np.log((joint_counts + 1) / np.where(first_counts > 0, first_counts, columns.shape[0]))
        scores.append(
            np.mean(
                _compute_npmi(joint_counts, first_counts, second_counts, columns.shape[0])
                if measure == "npmi"
                else umass
            )
        )
    return pd.Series(scores, name=measure).rename_axis("topic")


def with_topics(model: pm.Model, idata: xr.DataTree) -> xr.DataTree:
    """Return a copy of `idata` whose posterior has the topics and document weights, which PyMC's functions require.

    A large fit omits them. Select a few draws first, for example with `idata.isel(draw=[-1])`.
    """
    fit = FittedTopicModel.from_idata(model, idata)
    if (size := fit.draws.n_chains * fit.draws.n_draws * count_table_entries(fit.spec)) > MAX_RESULT_SIZE:
        raise ValueError(
            f"idata's topics would take {size:,} numbers, and the limit is {MAX_RESULT_SIZE:,}. Pass fewer draws."
        )
    return sample_topic_tables(fit.spec, idata)


def _average_matched_topics(fit: FittedTopicModel) -> tuple[np.ndarray, np.ndarray]:
    """Return the matched topics' word probabilities, and the fraction of draws that contain each topic."""

    def compute_matched_probabilities(draw: TopicDraw) -> tuple[np.ndarray, ...]:
        matched_topics = fit.match_topics(draw).matched_topics
        is_matched, probabilities = matched_topics >= 0, draw.compute_word_probabilities(matched_topics)
        probabilities[~is_matched] = 0
        return probabilities, is_matched

    mean_probabilities, match_fractions = fit.average_over_draws(compute_matched_probabilities)
    return mean_probabilities / match_fractions[:, None], match_fractions


def _find_top_words(probabilities: np.ndarray, n: int) -> np.ndarray:
    return np.argsort(-probabilities, axis=1, kind="stable")[:, :n]


def _compute_npmi(
    joint_counts: np.ndarray, first_counts: np.ndarray, second_counts: np.ndarray, document_count: int
) -> np.ndarray:
    with np.errstate(divide="ignore", invalid="ignore"):
        values = np.log(joint_counts * document_count / (first_counts * second_counts)) / np.log(
            document_count / joint_counts
        )
    return np.select([joint_counts == 0, joint_counts == document_count], [-1.0, 1.0], values)
