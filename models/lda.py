"""Latent Dirichlet allocation."""

import pymc as pm

from stickbreak.models.blocks.group_weights import dirichlet_weights
from stickbreak.models.blocks.stick_breaking import MAX_TRUNCATION, concentration
from stickbreak.models.distributions.token_mixture import observe_words
from stickbreak.models.inputs.corpus import Corpus, prepare_corpus
from stickbreak.models.inputs.validation import Column, check_count


def lda(
    corpus: Corpus,
    *,
    topics: int,
    vocabulary: Column | None = None,
    alpha: float | None = None,
    eta: float | None = None,
) -> pm.Model:
    """Model each document as a mixture of a fixed number of topics.

        word of document j ~ sum_k w_jk phi_k,    phi_k ~ Dirichlet(eta),    w_j ~ Dirichlet(alpha)

    Parameters
    ----------
    corpus
        A documents-by-words matrix of counts, sparse or dense; a column of text; or a `datasets.read_ldac` result.
    topics
        The number of topics.
    vocabulary
        The names of the columns. For text, the words to count.
    alpha, eta
        The Dirichlet concentration parameter of each topic in a document, and of each word in a topic. Small values
        give sparse weights. Both are learned by default, under Gamma(1, 1) priors.

    Examples
    --------
    >>> from stickbreak import models, posterior, sampling
    >>> texts = ["wheat harvest farm wheat", "navy fleet ship"] * 12 + ["farm harvest"]
    >>> model = models.lda(texts, topics=2)
    >>> idata = sampling.sample(model, random_seed=1, progressbar=False)
    >>> posterior.top_words(model, idata, 1)["words"][0]
    'wheat'

    References
    ----------
    Blei, Ng and Jordan (2003), Latent Dirichlet allocation, *JMLR* 3, 993-1022.
    """
    words, topics = prepare_corpus(corpus, vocabulary), check_count("topics", topics, 1, MAX_TRUNCATION)
    with pm.Model(coords=words.coords | {"topic": range(topics)}) as model:
        phi = dirichlet_weights("phi", concentration("eta", eta), dims=("topic", "word"))
        w = dirichlet_weights("w", concentration("alpha", alpha), dims=("document", "topic"))
        observe_words("y", w, phi, words)
    return model
