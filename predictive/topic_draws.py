"""Posterior draws of a topic model, each a topic label for every token, and the matching of topics across draws."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import xarray as xr
from scipy import sparse
from scipy.optimize import linear_sum_assignment

from stickbreak.compiler.graph.evaluation import evaluate_expressions
from stickbreak.compiler.likelihood.topics import TopicModelSpec
from stickbreak.predictive.batches.iteration import (
    LABELS_VARIABLE,
    MAX_BATCH_ELEMENTS,
    get_posterior_with_labels,
    get_sample_numbers,
)
from stickbreak.predictive.fit_validation import create_model_mismatch_error

MIN_TOPIC_PROPORTION = 0.001
"""If the number of topics is learned, topics with a smaller proportion of the tokens are not tracked individually."""


@dataclass(frozen=True)
class TopicDraw:
    """Token `labels`, and the Dirichlet parameters per topic in a document and per word in a topic (`eta`)."""

    spec: TopicModelSpec
    labels: np.ndarray
    concentrations: np.ndarray
    eta: float
    sample_numbers: tuple[int, int] = (0, 0)
    """The chain and draw numbers in the unsliced fit, which seed any random numbers used with this draw."""

    @cached_property
    def topic_sizes(self) -> np.ndarray:
        """Each topic's number of tokens."""
        return np.bincount(self.labels, minlength=self.spec.n_topics)

    @cached_property
    def word_counts(self) -> sparse.csr_array:
        """The token counts, topics by words."""
        return self._count_tokens(self.spec.words, self.spec.n_words)

    def compute_document_counts(self) -> sparse.csr_array:
        """Return the token counts, topics by documents."""
        return self._count_tokens(self.spec.documents, self.spec.n_documents)

    def _count_tokens(self, columns: np.ndarray, column_count: int) -> sparse.csr_array:
        return sparse.csr_array(
            (np.ones(len(columns), np.int32), (self.labels, columns)), (self.spec.n_topics, column_count)
        )

    def compute_word_probabilities(self, topics: np.ndarray, words: np.ndarray | slice = slice(None)) -> np.ndarray:
        """Return the conditional expectation of the probabilities of `words` in `topics`."""
        counts = self.word_counts[topics][:, words].toarray()
        return (counts + self.eta) / (self.topic_sizes[topics, None] + self.eta * self.spec.n_words)

    def list_largest_topics(self, min_proportion: float | None = None) -> np.ndarray:
        """List the topics with at least `min_proportion` of the tokens, largest first, and always the largest.

        The default is `MIN_TOPIC_PROPORTION` if the number of topics is learned, and otherwise 0.
        """
        threshold = (
            MIN_TOPIC_PROPORTION * self.spec.global_sticks.is_truncated if min_proportion is None else min_proportion
        )
        order = np.argsort(-self.topic_sizes, kind="stable")
        return order[: max(np.count_nonzero(self.topic_sizes >= threshold * len(self.labels)), 1)]

    def match_topics(self, topics: np.ndarray, other: TopicDraw) -> tuple[np.ndarray, np.ndarray]:
        """Match `topics` one to one with topics of `other`. Return each one's match, or -1, and their similarity."""
        candidates = other.list_largest_topics(self.topic_sizes[topics].min() / len(self.labels) / 4)
        similarity = self.compute_similarity(topics, other, candidates)
        rows, columns = linear_sum_assignment(similarity, maximize=True)
        matches, match_similarities = np.full(len(topics), -1), np.zeros(len(topics))
        matches[rows], match_similarities[rows] = candidates[columns], similarity[rows, columns]
        return matches, match_similarities

    def compute_similarity(self, topics: np.ndarray, other: TopicDraw, candidates: np.ndarray) -> np.ndarray:
        """Return the Bhattacharyya coefficients (0 to 1) of word frequencies: `topics` by `other`'s `candidates`."""
        return (self._compute_sqrt_frequencies(topics) @ other._compute_sqrt_frequencies(candidates).T).toarray()

    def _compute_sqrt_frequencies(self, topics: np.ndarray) -> sparse.csr_array:
        return (
            sparse.diags_array(self.topic_sizes[topics].clip(1) ** -0.5) @ self.word_counts[topics].astype(float).sqrt()
        )


class TopicDraws:
    """The draws of a topic model's fit. A NUTS fit has no labels, so they are sampled given its topics and weights."""

    def __init__(self, spec: TopicModelSpec, idata: xr.DataTree) -> None:
        self.spec, self.posterior = spec, get_posterior_with_labels(idata)
        self.concentrations, self.etas = spec.evaluate_concentrations(self.posterior)
        self.n_chains, self.n_draws = self.etas.shape
        self.chain_numbers, self.draw_numbers = get_sample_numbers(self.posterior)
        has_tables = spec.topic_prior.name in self.posterior and "integrated_out" not in self.posterior.attrs
        if LABELS_VARIABLE not in self.posterior and not has_tables:
            raise ValueError("idata has no allocations group, or its draws differ from those of the posterior.")

    def get_draw(self, chain: int, draw: int) -> TopicDraw:
        """Return the draw at the positional indices `chain` and `draw`."""
        has_labels, sample_numbers = (
            LABELS_VARIABLE in self.posterior,
            (int(self.chain_numbers[chain]), int(self.draw_numbers[draw])),
        )
        labels = (
            self.posterior[LABELS_VARIABLE].values[chain, draw]
            if has_labels
            else self._sample_labels(chain, draw, sample_numbers)
        )
        if not 0 <= labels.min() <= labels.max() < self.spec.n_topics:
            raise create_model_mismatch_error("it has more topics")
        return TopicDraw(self.spec, labels, self.concentrations[chain, draw], self.etas[chain, draw], sample_numbers)

    def select_evenly_spaced(self, target_count: int) -> list[tuple[int, int]]:
        """Return about `target_count` (chain, draw) index pairs, evenly spaced back from the end of each chain."""
        step = -(-self.n_draws * self.n_chains // max(target_count, self.n_chains))
        return [(chain, draw) for chain in range(self.n_chains) for draw in range(self.n_draws - 1, -1, -step)]

    def _sample_labels(self, chain: int, draw: int, seed: tuple[int, int]) -> np.ndarray:
        spec, rng = self.spec, np.random.default_rng(seed)
        values = {rv: self.posterior[rv.name].values[chain, draw] for rv in spec.model.free_RVs}
        (w, phi), labels = evaluate_expressions(spec.dirichlet_tables, values), np.empty(len(spec.words), np.int16)
        for token_indices in np.array_split(
            np.arange(len(labels)), len(labels) * spec.n_topics // MAX_BATCH_ELEMENTS + 1
        ):
            cumulative_weights = np.cumsum(w[spec.documents[token_indices]] * phi.T[spec.words[token_indices]], axis=1)
            labels[token_indices] = (
                cumulative_weights[:, :-1] < cumulative_weights[:, -1:] * rng.random((len(token_indices), 1))
            ).sum(axis=1)
        return labels
