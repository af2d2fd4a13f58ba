"""One Markov chain on a topic model."""

from dataclasses import dataclass

import numpy as np
from scipy.special import gammaln

from stickbreak.compiler.likelihood.topics import TopicModelSpec
from stickbreak.compiler.model_spec import ModelState
from stickbreak.compiler.priors.positive_scalar import Hyperparameter
from stickbreak.kernels.math.segments import Segments
from stickbreak.kernels.partition.state import Clusters
from stickbreak.kernels.sweep import Trace
from stickbreak.kernels.topics.sweep import TopicHyperparameters, run_topic_sweeps
from stickbreak.kernels.topics.token_sampler import TokenState
from stickbreak.kernels.weights.hdp.table_counts import GroupCounts
from stickbreak.predictive.topic_draws import TopicDraw
from stickbreak.sampling.chains.mixture import BaseChain
from stickbreak.sampling.steps.weights import create_sticks_block

INITIAL_CONCENTRATION, FIXED_HYPERPARAMETER_SWEEPS = 0.1, 40
"""The initial concentration per word and topic, and the sweeps for which it is fixed, so that topics form freely."""
HYPERPARAMETER_UPDATE_PERIOD, TOKEN_COUNT_THRESHOLD = 8, 20_000
"""Sweeps between updates of `alpha` and `eta` above this token count, where they are costly and well determined."""
MERGE_PERIOD, MIN_MERGE_PROPORTION, MIN_MERGE_SIMILARITY = 100, 0.005, 0.8
"""Warm-up sweeps between merges of duplicate topics, and a candidate's minimum token proportion and similarity."""


@dataclass(frozen=True)
class TokenLayout:
    """The tokens sorted by word, each one's document, and each document's length. Chains share one instance."""

    by_word: Segments
    documents: np.ndarray
    document_lengths: np.ndarray

    @classmethod
    def from_spec(cls, spec: TopicModelSpec) -> TokenLayout:
        """Sort the tokens of `spec` by word."""
        by_word, lengths = (
            Segments.from_group_index(spec.words, spec.n_words),
            np.bincount(spec.documents, None, spec.n_documents),
        )
        return cls(by_word, spec.documents[by_word.rows].astype(np.uint32), lengths.astype(np.int32))

    def create_token_block(self, n_topics: int) -> TokenState:
        """Allocate the token sampler's state for `n_topics` topics."""
        return TokenState.create(self.by_word, self.documents, self.document_lengths, n_topics)


class TopicChain(BaseChain):
    """A chain that starts from random labels. If the number of topics is learned, odd chains start with half as many.

    The first `fixed_hyperparameter_sweeps` sweeps of warm-up update only the token labels.
    """

    def __init__(
        self,
        spec: TopicModelSpec,
        layout: TokenLayout,
        moves: tuple[str, ...],
        chain_index: int,
        fixed_hyperparameter_sweeps: int,
        rng: np.random.Generator,
    ) -> None:
        n_topics, initial_topic_count = spec.n_topics, spec.n_topics
        if spec.global_sticks.is_truncated:
            initial_topic_count = min(int(2 * np.sqrt(len(spec.words)) / (1 + chain_index % 2)) + 1, n_topics // 2)
        super().__init__(_create_initial_state(spec, initial_topic_count), rng)
        self.spec, self.layout, self.sweep_index, self.tokens = (
            spec,
            layout,
            -fixed_hyperparameter_sweeps,
            layout.create_token_block(n_topics),
        )
        count_arrays = (
            np.zeros(len(self.tokens.document_topics.counts), np.int32),
            *np.zeros((2, n_topics), np.int64),
            layout.document_lengths,
        )
        self.hyperparameters = TopicHyperparameters(
            self.state[0],
            spec.document_prior.alpha.prior[0],
            self.state[1],
            spec.topic_prior.alpha.prior[0],
            np.array([spec.topic_prior.fixed_alpha]),
            np.zeros(1, np.uint32),
            spec.fixed_concentrations,
            create_sticks_block(spec.global_sticks, *self.state[2:]),
            Clusters.create(0, n_topics, 1),
            GroupCounts(*count_arrays),
            HYPERPARAMETER_UPDATE_PERIOD if len(spec.words) > TOKEN_COUNT_THRESHOLD else 1,
            bool(moves),
        )
        self.set_labels(rng.integers(initial_topic_count, size=len(spec.words), dtype=np.int16))

    def set_labels(self, labels: np.ndarray) -> None:
        """Continue from `labels` and the current `state`, with each slot's position reset to its index."""
        table_clusters, self.needs_resume = self.hyperparameters.table_clusters, True
        table_clusters.load_labels(np.zeros(0))
        table_clusters.weights[: self.spec.n_topics] = self.spec.global_sticks.compute_weights(*self.state[2:])
        self.tokens.labels[:] = labels[self.layout.by_word.rows]

    def advance(self, trace: Trace, start: int, stop: int, thin: int) -> None:
        while True:
            end = min(stop, (max(start, 0) // thin + 1) * thin)
            end = min(end, (start // MERGE_PERIOD + 1) * MERGE_PERIOD) if start < 0 else end
            if start < 0 < self.sweep_index and start % MERGE_PERIOD == 0 and self.spec.global_sticks.is_truncated:
                self._merge_duplicate_topics()
            run_topic_sweeps(
                self.tokens,
                self.hyperparameters,
                self.sweep_index,
                self.sweep_index + end - start,
                self.needs_resume,
                self.rng,
            )
            if end > max(start, 0) and end % thin == 0:
                trace.states[end // thin - 1] = np.concatenate([part.ravel() for part in self.state])
                positions = self.hyperparameters.table_clusters.positions.astype(trace.labels.dtype)
                trace.labels[end // thin - 1][self.layout.by_word.rows] = positions[self.tokens.labels]
            self.sweep_index, self.needs_resume, start = self.sweep_index + end - start, False, end
            if end == stop:
                return

    def _merge_duplicate_topics(self) -> None:
        """Merge similar topics if that raises the evidence of their words. This is initialization, not an MCMC move.

        Two copies of a topic that are used by different documents would otherwise persist for thousands of sweeps,
        because single tokens seldom move out of their document's copy.
        """
        labels, weights, eta = (
            np.empty_like(self.tokens.labels),
            self.hyperparameters.table_clusters.weights,
            self.state[1][0],
        )
        labels[self.layout.by_word.rows] = self.tokens.labels
        draw = TopicDraw(self.spec, labels, self.tokens.concentrations, eta * self.spec.topic_prior.fixed_alpha)
        topics, merged_topics = draw.list_largest_topics(MIN_MERGE_PROPORTION), set[int]()
        for pair in topics[
            np.argwhere(np.triu(draw.compute_similarity(topics, draw, topics), 1) > MIN_MERGE_SIMILARITY)
        ]:
            counts = draw.word_counts[pair].toarray()
            if merged_topics.isdisjoint(pair) and _compute_log_evidence(
                counts.sum(axis=0), draw.eta
            ) > _compute_log_evidence(counts, draw.eta):
                self.tokens.labels[self.tokens.labels == pair[1]] = pair[0]
                weights[pair], self.needs_resume = (weights[pair].sum(), 0.0), True
                merged_topics.update(pair)


def _compute_log_evidence(counts: np.ndarray, eta: float) -> float:
    """Return the Dirichlet-categorical log evidence of the word `counts`, summed over topics."""
    total_concentration = eta * counts.shape[-1]
    return np.sum(gammaln(counts + eta) - gammaln(eta)) + np.sum(
        gammaln(total_concentration) - gammaln(counts.sum(axis=-1) + total_concentration)
    )


def _create_initial_state(spec: TopicModelSpec, initial_topic_count: int) -> ModelState:
    """Return a state whose global weights are nearly equal on the first `initial_topic_count` topics."""
    stick_indices = np.arange(len(spec.global_sticks.intercepts))
    stick_fractions = 1 / np.where(stick_indices < initial_topic_count, initial_topic_count - stick_indices + 0.1, 10)
    global_state = (
        _clip_to_prior_range(spec.global_sticks.alpha, 1.0),
        np.column_stack([stick_fractions, 1 - stick_fractions]),
    )
    alpha = (
        min(INITIAL_CONCENTRATION * initial_topic_count, 10)
        / (spec.fixed_concentrations * spec.global_sticks.compute_weights(*global_state)).sum()
    )
    return (
        _clip_to_prior_range(spec.document_prior.alpha, alpha),
        _clip_to_prior_range(spec.topic_prior.alpha, INITIAL_CONCENTRATION / spec.topic_prior.fixed_alpha),
        *global_state,
    )


def _clip_to_prior_range(hyperparameter: Hyperparameter, value: float) -> np.ndarray:
    """Return `value` clipped to the 1e-4 and 1 - 1e-4 prior quantiles of `hyperparameter`."""
    bounds = hyperparameter.compute_quantiles(np.array([1e-4, 1 - 1e-4]))
    return np.clip([value], bounds[0], bounds[-1])
