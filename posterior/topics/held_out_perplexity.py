"""Held-out perplexity by document completion: half of each document's tokens predict the other half."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from hashlib import blake2b
from itertools import pairwise

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr
from scipy import sparse

from stickbreak.compiler.likelihood.topics import MAX_TOPICS
from stickbreak.kernels.math.counter_rng import get_stream_uniform
from stickbreak.kernels.topics.fold_in import fold_in_documents
from stickbreak.kernels.topics.sparse_counts import SparseTopicCounts
from stickbreak.models.inputs.corpus import Corpus, Words, align_corpus
from stickbreak.models.inputs.validation import Column
from stickbreak.posterior.topics.fitted_model import FittedTopicModel
from stickbreak.predictive.topic_draws import TopicDraw

FOLD_IN_DRAWS = 20
MIN_SWEEPS, MAX_SWEEPS, WARM_UP_DIVISOR = 50, 250, 5
"""The bounds on the Gibbs sweeps of one run on a new document. The first fifth are warm-up."""
MAX_BATCH_ENTRIES = 1_000_000

type WordProbabilityLookup = Callable[[np.ndarray], np.ndarray]
"""Maps word indices to their probabilities, topics by words."""


@dataclass(frozen=True)
class Perplexity:
    """Held-out perplexity, `exp(-log score / tokens)`. Lower is better.

    Attributes
    ----------
    se
        The standard error of `value`, over documents. That of a difference between models is much smaller.
    tokens, unseen
        The numbers of scored tokens, and of excluded out-of-vocabulary tokens, which include stop words.
    documents
        Each document's `log_score` and number of scored `tokens`.
    """

    value: float
    se: float
    tokens: int
    unseen: int
    documents: pd.DataFrame = field(repr=False)

    def __float__(self) -> float:
        return self.value


def perplexity(
    model: pm.Model, idata: xr.DataTree, corpus: Corpus, *, vocabulary: Column | None = None, random_seed: int = 0
) -> Perplexity:
    """Return the document-completion perplexity of a fit on the new documents `corpus`.

    Each document's topic proportions are inferred from a random half of its tokens, and predict the other half.
    Probabilities are averaged over 20 draws from all chains, which requires no topic matching. For one `random_seed`, a
    document has the same split for any model with the same vocabulary, at any position in `corpus`.
    """
    fit = FittedTopicModel.from_idata(model, idata)
    split = DocumentSplit(fit.align_documents(corpus, vocabulary), random_seed)
    (probabilities,) = fit.average_over_draws(
        lambda draw: (split.predict_held_out(*pool_empty_topics(draw)[1:], draw.sample_numbers),), FOLD_IN_DRAWS
    )
    return split.compute_perplexity(probabilities)


def completion_perplexity(
    topics: np.ndarray, masses: np.ndarray, corpus: Corpus, *, random_seed: int = 0
) -> Perplexity:
    """Score arbitrary `topics`, such as those of another library, by the method of `perplexity`.

    `topics` has probabilities, topics by words, in the column order of `corpus`. `masses` has the Dirichlet
    concentration parameters of a document's topic proportions.
    """
    topics, masses = np.asarray(topics, float), np.asarray(masses, float)
    if (
        topics.ndim != 2
        or len(topics) > MAX_TOPICS
        or (topics < 0).any()
        or not np.allclose(topics.sum(axis=1), 1, atol=1e-3)
    ):
        raise ValueError(f"topics must be a table of at most {MAX_TOPICS:,} topics by words, whose rows add up to one.")
    if masses.shape != topics.shape[:1] or not (np.isfinite(masses) & (masses > 0)).all():
        raise ValueError(f"masses must hold a positive number for each of the {len(topics):,} topics.")
    split = DocumentSplit(align_corpus(corpus, pd.RangeIndex(topics.shape[1])), random_seed)
    return split.compute_perplexity(split.predict_held_out(masses, lambda words: topics[:, words]))


class DocumentSplit:
    """New documents, each split at random into observed tokens and as many, or one fewer, held-out tokens."""

    def __init__(self, corpus: Words, random_seed: int) -> None:
        (documents, words), self.corpus, self.seed = corpus.tokens(), corpus, random_seed
        self.keys = compute_document_keys(corpus.counts, distinct=True)
        positions = np.arange(len(words)) - np.searchsorted(documents, documents)
        (split_key,) = generate_keys(random_seed, (), 1)
        uniforms = np.asarray(get_stream_uniform((self.keys ^ split_key)[documents], positions))  # type: ignore[arg-type]
        words = words[np.lexsort((uniforms, documents))]
        is_held_out = positions % 2 == 1
        if not is_held_out.any():
            raise ValueError("corpus has no document with two words that the model knows, so nothing can be scored.")
        self.documents, self.words = documents[is_held_out], words[is_held_out]
        entries = np.ones(np.count_nonzero(~is_held_out), np.int32), (documents[~is_held_out], words[~is_held_out])
        self.observed_counts = sparse.csr_array(entries, corpus.counts.shape)

    def predict_held_out(
        self, concentrations: np.ndarray, get_probabilities: WordProbabilityLookup, draw_index: tuple[int, int] = (0, 0)
    ) -> np.ndarray:
        """Return each scored token's probability. Each `draw_index` has independent random numbers."""
        probabilities = np.empty(len(self.words))
        keys = self.keys ^ generate_keys(self.seed, draw_index, 1)
        for offset, proportions in infer_proportions(get_probabilities, concentrations, self.observed_counts, keys):
            start, stop = np.searchsorted(self.documents, [offset, offset + len(proportions)])
            word_indices, columns = np.unique(self.words[start:stop], return_inverse=True)
            table, rows = np.ascontiguousarray(get_probabilities(word_indices).T), self.documents[start:stop] - offset
            for chunk in np.array_split(
                np.arange(stop - start), (stop - start) * len(concentrations) // MAX_BATCH_ENTRIES + 1
            ):
                probabilities[start + chunk] = np.einsum("tk,tk->t", proportions[rows[chunk]], table[columns[chunk]])
        return probabilities

    def compute_perplexity(self, probabilities: np.ndarray) -> Perplexity:
        """Return the `Perplexity` for `probabilities`, those of the held-out tokens."""
        document_count = len(self.corpus.documents)
        scores, tokens = (
            np.bincount(self.documents, np.log(probabilities), document_count),
            np.bincount(self.documents, None, document_count),
        )
        mean, scored_count = scores.sum() / tokens.sum(), np.count_nonzero(tokens)
        standard_error = (
            np.sqrt(np.square(scores - mean * tokens).sum() * scored_count / (scored_count - 1)) / tokens.sum()
            if scored_count > 1
            else np.nan
        )
        table = pd.DataFrame({"log_score": scores, "tokens": tokens}, self.corpus.documents)
        return Perplexity(
            float(np.exp(-mean)), float(np.exp(-mean) * standard_error), int(tokens.sum()), self.corpus.unseen, table
        )


def pool_empty_topics(draw: TopicDraw) -> tuple[np.ndarray, np.ndarray, WordProbabilityLookup]:
    """Return the occupied topics of `draw`, their concentration parameters, and a word probability function.

    The last concentration parameter and the last row of probabilities are those of all empty topics pooled.
    """
    occupied = np.flatnonzero(draw.topic_sizes)

    def get_probabilities(words: np.ndarray) -> np.ndarray:
        return np.vstack([draw.compute_word_probabilities(occupied, words), np.full(len(words), 1 / draw.spec.n_words)])

    return (
        occupied,
        np.append(draw.concentrations[occupied], draw.concentrations[draw.topic_sizes == 0].sum()),
        get_probabilities,
    )


def compute_document_keys(counts: sparse.csr_array, *, distinct: bool = False) -> np.ndarray:
    """Return a 64-bit hash of each row of `counts`, which must have sorted indices.

    With `distinct`, the hash includes the number of equal rows before it, so that duplicates get independent streams.
    """
    entries, occurrences = np.column_stack([counts.indices, counts.data]).astype("<i8"), Counter[bytes]()
    keys = np.empty(counts.shape[0], np.uint64)
    for row, (start, stop) in enumerate(pairwise(counts.indptr)):
        content = entries[start:stop].tobytes()
        keys[row] = int.from_bytes(blake2b(content, digest_size=8, salt=occurrences[content].to_bytes(8)).digest())
        if distinct:
            occurrences[content] += 1
    return keys


def generate_keys(random_seed: int | None, draw_index: tuple[int, ...], count: int) -> np.ndarray:
    """Return `count` random 64-bit keys, which are independent for each `draw_index`."""
    return np.random.SeedSequence(random_seed, spawn_key=draw_index).generate_state(count, np.uint64)


def infer_proportions(
    get_probabilities: WordProbabilityLookup,
    concentrations: np.ndarray,
    counts: sparse.csr_array,
    keys: np.ndarray,
    token_updates: int = 0,
) -> Iterator[tuple[int, np.ndarray]]:
    """Yield the index of each batch's first document, and its documents' expected proportions of fixed topics.

    A document's result depends only on its row of `counts` and its entry of `keys`, the seed of its random numbers. It
    gets enough Gibbs sweeps for `token_updates` updates, within `MIN_SWEEPS` and `MAX_SWEEPS`.
    """
    batch_size = max(MAX_BATCH_ENTRIES // 5 // len(concentrations), 1)
    for offset in range(0, counts.shape[0], batch_size):
        batch, batch_keys = counts[offset : offset + batch_size], keys[offset : offset + batch_size]
        (word_indices, columns), lengths = np.unique(batch.indices, return_inverse=True), batch.sum(axis=1)
        probabilities, words = np.ascontiguousarray(get_probabilities(word_indices).T), np.repeat(columns, batch.data)
        total_counts = np.clip(token_updates // np.maximum(lengths, 1), MIN_SWEEPS, MAX_SWEEPS)
        warm_up_counts, sums = total_counts // WARM_UP_DIVISOR, np.zeros((len(lengths), len(concentrations)))
        fold_in_documents(
            SparseTopicCounts.create(lengths, len(concentrations)),
            np.append(0, np.cumsum(lengths)),
            words,
            np.zeros(len(words), np.uint16),
            (probabilities, concentrations, probabilities @ concentrations),
            (warm_up_counts, total_counts),
            batch_keys,
            sums,
        )
        mean_counts = sums / (total_counts - warm_up_counts)[:, None]
        yield offset, (mean_counts + concentrations) / (lengths[:, None] + concentrations.sum())
