"""A topic model with its posterior draws, whose topics are matched to those of a reference draw."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr

from stickbreak.compiler.errors import UnsupportedModelError
from stickbreak.compiler.likelihood.topics import TopicModelSpec, parse_topic_model
from stickbreak.diagnostics.convergence_checks import get_group_dataset
from stickbreak.models.distributions.token_mixture import has_words
from stickbreak.models.inputs.corpus import Corpus, Words, align_corpus
from stickbreak.models.inputs.validation import Column, check_probability
from stickbreak.posterior.experts import OTHER_LABEL
from stickbreak.predictive.batches.iteration import map_chains
from stickbreak.predictive.fit_validation import check_fit, create_model_mismatch_error
from stickbreak.predictive.topic_draws import TopicDraw, TopicDraws
from stickbreak.sampling.chains.topics import TokenLayout
from stickbreak.sampling.monitoring.topics import iterate_token_log_likelihoods

MIN_TOPIC_SIMILARITY = 0.6
"""The minimum similarity at which two matched topics are treated as the same topic."""
MAX_AVERAGED_DRAWS, MIN_AVERAGED_DRAWS, TARGET_TOKEN_COUNT = 100, 8, 10_000_000


class TopicMatch(NamedTuple):
    """A `draw`, each reference topic's match in it or -1, and a mask of its unmatched topics below `min_share`."""

    draw: TopicDraw
    matched_topics: np.ndarray
    is_minor: np.ndarray


@dataclass(frozen=True)
class FittedTopicModel:
    """A topic model's draws, and `min_share`, the minimum fraction of tokens for which a topic is reported."""

    spec: TopicModelSpec
    draws: TopicDraws
    best_chain: int
    min_share: float | None

    @classmethod
    def from_idata(cls, model: pm.Model, idata: xr.DataTree, min_share: float | None = None) -> Self:
        """Pair `model` with its fit `idata`, and reject a fit of another model."""
        check_fit(model, idata)
        if not has_words(model):
            raise ValueError("model is not a topic model. Build one with models.lda or models.hdp_lda.")
        try:
            spec = parse_topic_model(model)
        except UnsupportedModelError as reason:
            raise ValueError(
                f"model cannot be summarised, because {reason}. Use the draws in idata.posterior."
            ) from None
        draws, best_chain = TopicDraws(spec, idata), 0
        if "topic_match" in idata.children:
            perplexities = get_group_dataset(idata, "monitored")["perplexity"].values
            best_chain = int(np.argmin(perplexities.mean(axis=1)))
            if "allocations" in idata.children:
                _, log_likelihoods = next(iterate_token_log_likelihoods(draws, 0, TokenLayout.from_spec(spec)))
                if not np.isclose(np.exp(-log_likelihoods.mean()), perplexities[0, 0], rtol=1e-9):
                    raise create_model_mismatch_error("its perplexity is not this model's")
        return cls(spec, draws, best_chain, None if min_share is None else check_probability(min_share, "min_share"))

    def get_dim_labels(self, dim: str, size: int) -> pd.Index:
        """Return the model's coordinates for `dim`, or `range(size)` if it has none of that length."""
        labels = self.spec.model.coords.get(dim)
        return pd.Index(range(size) if labels is None or len(labels) != size else labels, name=dim, tupleize_cols=False)

    @cached_property
    def vocabulary(self) -> pd.Index:
        """The labels of the words."""
        return self.get_dim_labels("word", self.spec.n_words)

    def align_documents(self, corpus: Corpus, vocabulary: Column | None) -> Words:
        """Validate `corpus`, and align its columns to the fitted vocabulary."""
        return align_corpus(corpus, self.vocabulary, vocabulary)

    @cached_property
    def reference(self) -> tuple[TopicDraw, np.ndarray]:
        """The last draw of the chain with the lowest mean perplexity, and its topics in decreasing order of size."""
        draw = self.draws.get_draw(self.best_chain, -1)
        return draw, draw.list_largest_topics(self.min_share)

    def average_over_draws(
        self, function: Callable[[TopicDraw], tuple[np.ndarray, ...]], max_draws: int = MAX_AVERAGED_DRAWS
    ) -> list[np.ndarray]:
        """Average the results of `function` over about `max_draws` draws from all chains, fewer for a large corpus."""
        draw_indices = self.draws.select_evenly_spaced(
            min(max(TARGET_TOKEN_COUNT // len(self.spec.words), MIN_AVERAGED_DRAWS), max_draws)
        )

        def sum_chain_results(chain: int) -> list[np.ndarray]:
            results = (
                function(self.draws.get_draw(*draw_index)) for draw_index in draw_indices if draw_index[0] == chain
            )
            sums = [np.array(initial, float) for initial in next(results)]
            for result in results:
                for total, array in zip(sums, result, strict=True):
                    total += array
            return sums

        return [
            np.sum(parts, axis=0) / len(draw_indices)
            for parts in zip(*map_chains(sum_chain_results, self.draws.posterior), strict=True)
        ]

    def match_topics(self, draw: TopicDraw) -> TopicMatch:
        """Match the topics of `draw` to the reference topics."""
        reference, topics = self.reference
        matched_topics, similarity = reference.match_topics(topics, draw)
        # An empty topic is similar to no topic, but in the reference draw it must match itself.
        matched_topics = (
            topics
            if np.array_equal(draw.labels, reference.labels)
            else np.where(similarity >= MIN_TOPIC_SIMILARITY, matched_topics, -1)
        )
        is_minor = np.ones(self.spec.n_topics, bool)
        is_minor[draw.list_largest_topics(self.min_share)] = is_minor[matched_topics[matched_topics >= 0]] = False
        return TopicMatch(draw, matched_topics, is_minor)

    def average_proportions(
        self, compute_proportions: Callable[[TopicDraw, np.ndarray], np.ndarray], max_draws: int = MAX_AVERAGED_DRAWS
    ) -> pd.DataFrame:
        """Average each topic's proportions over the draws that contain it, and normalize each row to sum to one.

        `compute_proportions` receives a draw and a 0/1 membership matrix, the draw's topics by the output columns.
        """
        topic_count = len(self.reference[1])

        def compute_matched_proportions(draw: TopicDraw) -> tuple[np.ndarray, np.ndarray]:
            _, matched_topics, is_minor = self.match_topics(draw)
            membership = np.column_stack([np.arange(self.spec.n_topics)[:, None] == matched_topics, is_minor])
            return compute_proportions(draw, membership.astype(float)), np.append(matched_topics >= 0, True)

        means, match_fractions = self.average_over_draws(compute_matched_proportions, max_draws)
        proportions = (means / match_fractions)[:, : topic_count + (topic_count < self.spec.n_topics)]
        columns = pd.Index([*range(topic_count), OTHER_LABEL][: proportions.shape[1]], name="topic")
        return pd.DataFrame(proportions / proportions.sum(axis=1, keepdims=True), columns=columns)
