"""Topics under a hierarchical Dirichlet process."""

import pymc as pm

from stickbreak.models.blocks.group_weights import dirichlet_weights
from stickbreak.models.blocks.stick_breaking import concentration, stick_breaking
from stickbreak.models.distributions.token_mixture import observe_words, topic_truncation
from stickbreak.models.inputs.corpus import Corpus, prepare_corpus
from stickbreak.models.inputs.validation import Column


def hdp_lda(
    corpus: Corpus,
    *,
    vocabulary: Column | None = None,
    alpha: float | None = None,
    gamma: float | None = None,
    eta: float | None = None,
    truncation: int | None = None,
) -> pm.Model:
    """Model each document as a mixture of topics, whose number and global weights are learned.

        word of document j ~ sum_k w_jk phi_k,    phi_k ~ Dirichlet(eta)
        w_j ~ Dirichlet(alpha common),    common ~ stick-breaking(gamma)

    Parameters
    ----------
    corpus, vocabulary, eta
        As in `lda`.
    alpha
        The concentration of a document's weights, summed over topics. A small value gives each document few topics.
    gamma
        The concentration of the global weights ``common``. All three are learned by default, under Gamma(1, 1) priors.
    truncation
        The maximum number of topics. Empty ones have a negligible sampling cost.

    Examples
    --------
    >>> from stickbreak import models, posterior, sampling
    >>> model = models.hdp_lda(["wheat harvest farm wheat", "navy fleet ship"] * 12)
    >>> idata = sampling.sample(model, random_seed=1, progressbar=False)
    >>> int(posterior.topic_count(model, idata).idxmax())
    2

    References
    ----------
    Teh, Jordan, Beal and Blei (2006), Hierarchical Dirichlet processes, *JASA* 101, 1566-1581.
    """
    words = prepare_corpus(corpus, vocabulary)
    truncation = topic_truncation(truncation, words.n_tokens, gamma)
    with pm.Model(coords=words.coords | {"topic": range(truncation)}) as model:
        phi = dirichlet_weights("phi", concentration("eta", eta), dims=("topic", "word"))
        global_weights = stick_breaking("common", concentration("gamma", gamma), truncation, dims="topic")
        w = dirichlet_weights("w", concentration("alpha", alpha) * global_weights, dims=("document", "topic"))
        observe_words("y", w, phi, words)
    return model
