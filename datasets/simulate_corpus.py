"""A seeded simulator of documents from known topics."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse


@dataclass(frozen=True)
class SimulatedCorpus:
    """`counts`, documents by words; the true `topics`, topics by words; and the true `shares`, documents by topics."""

    counts: sparse.csr_array
    topics: np.ndarray
    shares: np.ndarray


def simulate_topics(
    documents: int = 300,
    *,
    topics: int = 5,
    words: int = 300,
    length: float = 80,
    alpha: float = 0.2,
    eta: float = 0.05,
    random_seed: int | None = None,
) -> SimulatedCorpus:
    """Simulate documents of Poisson `length` from LDA. The first topic is three times as frequent as the last.

    Examples
    --------
    >>> from stickbreak import datasets
    >>> datasets.simulate_topics(40, words=100, random_seed=1).counts.shape
    (40, 100)
    """
    rng = np.random.default_rng(random_seed)
    phi = rng.dirichlet(np.full(words, eta), topics)
    proportions = rng.dirichlet(alpha * np.linspace(1.5, 0.5, topics), documents)
    sizes = rng.multinomial(rng.poisson(length, documents), proportions)
    rows = np.repeat(np.tile(np.arange(documents), topics), sizes.T.ravel())
    columns = np.concatenate(
        [
            rng.choice(words, size, p=word_probabilities)
            for word_probabilities, size in zip(phi, sizes.sum(axis=0), strict=True)
        ]
    )
    return SimulatedCorpus(
        sparse.csr_array((np.ones(len(rows), int), (rows, columns)), (documents, words)), phi, proportions
    )
