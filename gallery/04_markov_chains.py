"""
4. Markov chains, Metropolis-Hastings and Gibbs sampling
========================================================

When does a random walk forget its start and visit each state as often as we want? And how do we build such a walk
for a posterior?
"""

import arviz
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

from stickbreak import datasets, diagnostics, models, sampling

plt.style.use("stickbreak.posterior.plots")
# sphinx_gallery_thumbnail_number = 2

# %%
# Four small chains
# -----------------
# A chain is *irreducible* if every state can reach every other. Its *period* is the greatest common divisor of the
# times at which it can return. A finite irreducible chain is *recurrent*: it returns for sure, on average after
# :math:`1 / \pi_i` steps, where :math:`\pi P = \pi` is the *stationary* distribution. If its period is one it is
# *ergodic*, and converges to :math:`\pi` from any start. It is *reversible* if :math:`\pi_i P_{ij} = \pi_j P_{ji}`,
# which is enough for stationarity but is not needed.
chains = {
    "two islands": np.array([[0.5, 0.5, 0], [0.5, 0.5, 0], [0, 0, 1]]),
    "periodic": np.array([[0, 1, 0], [0.5, 0, 0.5], [0, 1, 0]]),
    "a lazy circle": np.array([[0.2, 0.8, 0], [0, 0.2, 0.8], [0.8, 0, 0.2]]),
    "a lazy line": np.array([[0.5, 0.5, 0], [0.25, 0.5, 0.25], [0, 0.5, 0.5]]),
}
rng, rows, (_, ax) = np.random.default_rng(4), {}, plt.subplots()
for (name, P), marker in zip(chains.items(), "s^ov", strict=True):
    powers = np.array([np.linalg.matrix_power(P, step) for step in range(1, 16)])
    pi, path = np.linalg.lstsq(np.vstack([P.T - np.eye(3), np.ones(3)]), [0, 0, 0, 1])[0], [0]
    for level in rng.random(20_000):
        path.append(np.searchsorted(P[path[-1]].cumsum(), level))
    rows[name] = {
        "irreducible": (powers.sum(axis=0) > 0).all(),
        "period": np.gcd.reduce(np.flatnonzero(powers[:, 0, 0]) + 1),
        "reversible": np.allclose(pi[:, None] * P, (pi[:, None] * P).T),
        "return time": np.diff(np.flatnonzero(np.array(path) == 0)).mean().round(2),
        "1 / pi": (1 / pi[0]).round(2),
    }
    ax.plot(range(1, 16), np.abs(powers[:, 0] - pi).sum(axis=1) / 2, marker=marker, ms=4, label=name)
print(pd.DataFrame(rows).T)
ax.set(xlabel="steps from state 0", ylabel="total variation distance from pi")
ax.legend(loc="center left", bbox_to_anchor=(1, 0.5))

# %%
# The islands have many stationary distributions, so their return time is not that of the one shown.
#
# Metropolis-Hastings
# -------------------
# Propose :math:`x'` from :math:`q`, and accept it with the probability below. That makes the chain reversible for the
# target :math:`p`. For a symmetric step :math:`q` cancels. Small steps crawl, and large ones are refused.
#
# .. math::
#    \min\Big(1, \frac{p(x') \, q(x \mid x')}{p(x) \, q(x' \mid x)}\Big)
_, axes = plt.subplots(3, sharex=True, sharey=True, figsize=(7, 4))
for ax, step in zip(axes, (0.1, 2.4, 50), strict=True):
    path = [0.0]
    for jump, level in zip(rng.normal(0, step, 20_000), rng.random(20_000), strict=True):
        path.append(path[-1] + jump * (np.log(level) < (path[-1] ** 2 - (path[-1] + jump) ** 2) / 2))
    accepted, ess = np.mean(np.diff(path) != 0), arviz.ess(np.array([path]))
    ax.plot(path[:1_000], lw=0.8)
    ax.set(
        ylabel="x", title=f"Step {step}: accepts {accepted:.0%}, ESS {ess:,.0f}, variance {np.var(path):.2f} (truly 1)"
    )
axes[-1].set_xlabel("iteration")


# %%
# Gibbs sampling, given evidence
# ------------------------------
# Draw each unknown in turn from its distribution given the rest. Nothing is refused, and no draw is wasted on
# evidence that did not occur. Here is the last lesson's alarm, after the call.
def get_alarm_probability(burglary, quake):
    return np.array([[0.001, 0.3], [0.9, 0.95]])[burglary, quake]


def get_call_probability(alarm):
    return np.array([0.02, 0.8])[alarm]


def joint(b, q, a):
    ringing = get_alarm_probability(b, q)
    return (0.99, 0.01)[b] * (0.98, 0.02)[q] * (1 - ringing, ringing)[a] * get_call_probability(a)


table = np.array([joint(*state) for state in np.ndindex(2, 2, 2)]).reshape(2, 2, 2)
state, burglaries = [0, 0, 0], []
for levels in rng.random((50_000, 3)):
    for node in range(3):
        off, on = table[(*state[:node], slice(None), *state[node + 1 :])]
        state[node] = int(levels[node] < on / (off + on))
    burglaries.append(state[0])
error = arviz.mcse(np.array([burglaries], float))
print(f"Pr(burglary | call): Gibbs {np.mean(burglaries):.3f} +- {error:.3f}, exact {table[1].sum() / table.sum():.3f}")

# %%
# A Gaussian mixture: Gibbs beside EM
# -----------------------------------
# Both work out each row's responsibilities :math:`r_{ik} \propto w_k N(y_i \mid \mu_k, \sigma_k^2)`. EM weights the
# rows by them and maximises. Gibbs draws labels from them, and then draws the parameters, here under flat priors on
# the means and :math:`1 / \sigma^2` on the variances.
y = datasets.load("faithful")["waiting"].to_numpy()[:, None]


def iterate(gibbs, steps):
    w, mu, sd, means = np.full(2, 0.5), np.array([60.0, 70.0]), np.full(2, 10.0), []
    for _ in range(steps):
        r = w * np.exp(-((y - mu) ** 2) / (2 * sd**2)) / sd
        r /= r.sum(axis=1, keepdims=True)
        r = rng.multinomial(1, r) if gibbs else r
        n = r.sum(axis=0)
        mu = (r * y).sum(axis=0) / n
        sd = np.sqrt((r * (y - mu) ** 2).sum(axis=0) / (rng.chisquare(n - 1) if gibbs else n))
        w, mu = (rng.dirichlet(n + 1), rng.normal(mu, sd / np.sqrt(n))) if gibbs else (n / len(y), mu)
        means.append(mu.min())
    return np.array(means)


drawn, climbed, (_, ax) = iterate(True, 3_000), iterate(False, 150), plt.subplots()
ax.plot(drawn[:150], lw=0.8, label="Gibbs")
ax.plot(climbed, label="EM")
ax.set(xlabel="iteration", ylabel="mean of the short waits (minutes)")
ax.legend()
idata = sampling.sample(models.finite_mixture(y[:, 0], components=2), random_seed=1, progressbar=False)
library_draws = idata["posterior"]["mu"].min("component")
print(diagnostics.convergence(idata).summary())
print(f"EM {climbed[-1]:.1f}; Gibbs {drawn[100:].mean():.1f} +- {drawn[100:].std():.1f}")
print(f"The library {float(library_draws.mean()):.1f} +- {float(library_draws.std()):.1f}")

# %%
# What we learn
# -------------
# EM stops at a point, and Gibbs sampling keeps moving around it by just as much as the data leave open. The library's
# prior differs a little, and its answer hardly at all.
#
# Two things to try
# -----------------
#
# - Make the periodic chain stay put one time in ten. What happens to its curve?
# - Make the alarm never ring without a cause. How slowly does the Gibbs sampler then mix?
