"""
3. Forward, rejection and importance sampling
=============================================

A neighbour calls to say that your alarm is ringing. How likely is a burglary? Three ways to answer by simulation,
and where each breaks.
"""

import matplotlib.pyplot as plt
import numpy as np
from scipy import stats

plt.style.use("stickbreak.posterior.plots")
# sphinx_gallery_thumbnail_number = 2


# %%
# The network
# -----------
# A burglary (probability 0.01) or an earthquake (0.02) may set off the alarm, and the alarm may make the neighbour
# call. The numbers are invented. With three unknowns we can sum over all eight cases.
#
# .. math::
#    p(b, q, a, c) = p(b) \, p(q) \, p(a \mid b, q) \, p(c \mid a)
def get_alarm_probability(burglary, quake):
    return np.array([[0.001, 0.3], [0.9, 0.95]])[burglary, quake]


def get_call_probability(alarm):
    return np.array([0.02, 0.8])[alarm]


b, q, a = np.indices((2, 2, 2)).reshape(3, -1)
joint = stats.bernoulli.pmf([b, q, a], [[0.01] * 8, [0.02] * 8, get_alarm_probability(b, q)]).prod(
    axis=0
) * get_call_probability(a)
exact = joint @ b / joint.sum()
print(f"Exact: {exact:.3f}")

# %%
# Three samplers
# --------------
# *Forward* sampling draws each node given its parents. *Rejection* keeps the draws in which the neighbour called.
# *Importance* sampling keeps all, and weights each by the probability of the call.
rng, n = np.random.default_rng(3), 200_000
b, q = rng.binomial(1, 0.01, n), rng.binomial(1, 0.02, n)
a = rng.binomial(1, get_alarm_probability(b, q))
called, weights = rng.binomial(1, get_call_probability(a)), get_call_probability(a)
_, ax = plt.subplots()
for name, w in (("rejection", called), ("importance", weights)):
    ax.plot(np.arange(1_000, n), np.cumsum(w * b)[1_000:] / np.cumsum(w)[1_000:], label=name)
    print(f"{name}: {w @ b / w.sum():.3f}, from an effective sample of {w.sum() ** 2 / (w @ w):,.0f}")
ax.axhline(exact, color="black", ls="--", lw=1, label="exact")
ax.set(xscale="log", xlabel="forward draws", ylabel="Pr(burglary | call)")
ax.legend()


# %%
# An envelope for a mixture
# -------------------------
# To draw from a density :math:`p`, draw :math:`x` from :math:`q` and accept it with probability :math:`p(x) / (M
# q(x))`. That is right only if :math:`M q` lies above :math:`p` everywhere. A narrow envelope fails in the tail, and
# nothing warns of it.
def target(x):
    return 0.7 * stats.norm.pdf(x, -1, 0.6) + 0.3 * stats.norm.pdf(x, 3, 0.8)


grid, true_mean = np.linspace(-6, 7, 400), 0.7 * -1 + 0.3 * 3
envelopes = {"wide": (stats.norm(0, 3), 3.8), "narrow": (stats.norm(-0.5, 1.2), 1.6)}
_, axes = plt.subplots(1, 2, sharey=True)
for ax, (name, (proposal, M)) in zip(axes, envelopes.items(), strict=True):
    x = proposal.rvs(20_000, random_state=rng)
    w = target(x) / proposal.pdf(x)
    accepted = x[rng.random(len(x)) < w / M]
    print(f"{name}: by rejection {accepted.mean():.2f}, by importance {w @ x / w.sum():.2f}, truly {true_mean:.2f}.")
    print(f"  Effective sample {w.sum() ** 2 / (w @ w):,.0f} of {len(x):,}; top weight {w.max() / M:.1f} M.")
    ax.hist(accepted, 60, density=True, color="lightgrey", label="accepted")
    ax.plot(grid, target(grid), label="target")
    ax.plot(grid, M * proposal.pdf(grid), "--", label="envelope")
    ax.set(xlabel="x", title=f"A {name} envelope")
axes[0].set_ylabel("density")
axes[1].legend()

# %%
# The verdict, and what we learn
# ------------------------------
# Two numbers judge these samplers: the effective sample size, and whether any weight passes :math:`M`. Rejection
# under the narrow envelope loses the second mode and is simply wrong. Importance sampling is right in the long run,
# but rests on a handful of huge weights. Both waste most draws when the evidence is unlikely, and that gets worse
# with every variable. Markov chains are the way out.
#
# Two things to try
# -----------------
#
# - Add a second neighbour who also calls. How many draws does rejection keep?
# - Give the narrow proposal heavy tails, with ``stats.t(2, -0.5, 1.2)``. What is the least valid ``M``?
