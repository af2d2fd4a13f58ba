"""
16. Topic models
================

What do two centuries of State of the Union addresses talk about, and in how many topics?
"""

import arviz
import matplotlib.pyplot as plt
import numpy as np

from stickbreak import datasets, diagnostics, models, posterior, sampling

plt.style.use("stickbreak.posterior.plots")

# %%
# LDA's collapsed Gibbs sampler
# -----------------------------
# Each token picks a topic by its document's weights, and a word from that topic. With both tables integrated out, its
# topic given all the others depends on three counts, which leave the token itself out.
#
# .. math::
#    p(z = k) \propto (n_{dk} + \alpha) \, \frac{n_{kv} + \eta}{n_k + V \eta}
#
# We spell that out for a toy corpus, and check it against the library: how often do the first and last tokens share a
# topic?
rng, toy = np.random.default_rng(16), np.array([[3, 2, 0, 0], [0, 1, 2, 2], [1, 0, 0, 2]])
documents, words = models.prepare_corpus(toy).tokens()
z, together = rng.integers(2, size=len(words)), []
for _ in range(3_000):
    for i in range(len(z)):
        others = (z[:, None] == [0, 1]) & (np.arange(len(z)) != i)[:, None]
        in_document, in_word = others[documents == documents[i]].sum(axis=0), others[words == words[i]].sum(axis=0)
        probabilities = (in_document + 0.5) * (in_word + 0.5) / (others.sum(axis=0) + 4 * 0.5)
        z[i] = rng.random() < probabilities[1] / probabilities.sum()
    together.append(z[0] == z[-1])
labels = sampling.sample(models.lda(toy, topics=2, alpha=0.5, eta=0.5), draws=1_000, random_seed=1, progressbar=False)[
    "allocations"
]["y"].values
for name, draws in (("By hand", [together]), ("The library", labels[..., 0] == labels[..., -1])):
    print(f"{name}: {np.mean(draws):.3f} +- {arviz.mcse(np.array(draws, float)):.3f}")


# %%
# The restaurant franchise
# ------------------------
# HDP-LDA lets the number of topics grow. Each document is a restaurant, whose tokens share tables. Each table orders
# one dish, a topic, from a menu common to all, in proportion to the tables that already have it. So topics grow with
# the logarithm of the number of *tables*.
def simulate_franchise(documents, length, alpha, gamma):
    dishes = []
    for _ in range(documents):
        for _ in range(np.sum(rng.random(length) < alpha / (alpha + np.arange(length)))):
            new = rng.random() < gamma / (gamma + len(dishes))
            dishes.append(len(dishes) if new else dishes[rng.integers(len(dishes))])
    return len(dishes), len(set(dishes))


tables, topics = np.mean([simulate_franchise(50, 40, 2, 5) for _ in range(100)], axis=0)
print(f"{tables:.0f} tables and {topics:.1f} topics.")
print(f"A plain DP with one row for each table: {models.expected_clusters(round(tables), 5):.1f}")

# %%
# The speeches
# ------------
# There are three paragraphs from each address. We hold out a tenth of them.
speeches = datasets.load("state_of_the_union")
held_out = speeches.index % 10 == 0
texts = speeches.loc[~held_out, "text"]
candidates = {
    "lda, 8": models.lda(texts, topics=8),
    "lda, 40": models.lda(texts, topics=40),
    "hdp_lda": models.hdp_lda(texts),
}
fits = {
    name: sampling.sample(candidate, random_seed=1, progressbar=False, extend=False, draws=50, max_sweeps=2_000)
    for name, candidate in candidates.items()
}
posterior.plot_topics(candidates["lda, 8"], fits["lda, 8"])
posterior.plot_topic_shares(
    candidates["lda, 8"], fits["lda, 8"], by=(speeches.loc[~held_out, "year"] // 20 * 20).rename("twenty years from")
)

# %%
# The verdicts, and a comparison
# ------------------------------
for name, model in candidates.items():
    score, coherence = (
        posterior.perplexity(model, fits[name], speeches.loc[held_out, "text"]),
        posterior.coherence(model, fits[name]),
    )
    print(f"{name}: held-out perplexity {score.value:.0f}, mean coherence {coherence.mean():.2f}")
    print(*diagnostics.convergence(fits[name]).summary().splitlines()[:2], "", sep="\n")
print(diagnostics.compare(fits))
posterior.plot_cluster_count(posterior.topic_count(candidates["hdp_lda"], fits["hdp_lda"]))

# %%
# What we learn
# -------------
# More topics predict better, and HDP-LDA finds that out by itself, with hundreds of them. They are not easier to
# read: for that, a small LDA wins. Chains disagree about the topics while agreeing on how well they predict, so trust
# the topics that recur.
#
# Two things to try
# -----------------
#
# - Fit with another seed, and compare the ``found`` column of ``posterior.top_words``.
# - Fix ``eta=0.5`` in HDP-LDA. What happens to the number of topics, and to perplexity?
