"""
1. Graphs and plates
====================

How does a picture of a model turn into a way of simulating it, and of predicting from it? We take a curve through a
few noisy points.
"""

import matplotlib.pyplot as plt
import numpy as np

from stickbreak import diagnostics, models, posterior, sampling

plt.style.use("stickbreak.posterior.plots")
# sphinx_gallery_thumbnail_number = 3

# %%
# The data
# --------
# Twelve simulated points lie around a sine wave, with noise of standard deviation 0.25.
rng = np.random.default_rng(1)
x, grid, noise = np.linspace(-1, 1, 12), np.linspace(-1, 1, 101), 0.25
y = np.sin(np.pi * x) + rng.normal(0, noise, len(x))
_, (left, right) = plt.subplots(1, 2, width_ratios=(3, 2))
left.plot(x, y, "o", color="black")
left.set(xlabel="x", ylabel="y", title="Simulated data")
for name, position, fill in (("$w$", 0, "white"), ("$y_i$", 2, "lightgrey")):
    right.text(
        position, 0, name, ha="center", va="center", size=14, bbox={"boxstyle": "circle,pad=0.6", "facecolor": fill}
    )
right.annotate("", (1.55, 0), (0.4, 0), arrowprops={"arrowstyle": "-|>", "color": "black"})
right.add_patch(plt.Rectangle((1.1, -0.9), 1.8, 1.7, fill=False))
right.text(2.8, -0.8, "$i = 1, \\ldots, N$", ha="right")
right.set(xlim=(-0.7, 3), ylim=(-1.8, 1.8), title="The model's graph")
right.axis("off")


# %%
# The factorisation
# -----------------
# Each node contributes one factor, its distribution given its parents. The plate stands for :math:`N` copies of what
# is inside it, and the shaded node is observed.
#
# .. math::
#    p(y, w) = p(w) \prod_{i=1}^N p(y_i \mid w), \qquad w_j \sim N(0, 3^2), \qquad y_i \sim N\Big(c + \sum_j w_j
#    x_i^j, 0.25^2\Big)
#
# *Ancestral sampling* draws the nodes in the order of the arrows. It shows what the model believes before it sees
# data. The constant :math:`c` is the median of :math:`y`.
def powers(x, degree=3):
    return x[:, None] ** np.arange(degree + 1)


centre, (_, ax) = np.median(y), plt.subplots()
for _ in range(4):
    w = rng.normal(0, 3, 4)
    (line,) = ax.plot(grid, centre + powers(grid) @ w)
    ax.plot(x, rng.normal(centre + powers(x) @ w, noise), ".", color=line.get_color())
ax.set(xlabel="x", ylabel="y", title="Four curves from the prior, each with its data")

# %%
# The fit and its verdict
# -----------------------
model = models.polynomial_regression(y, x, degree=3, noise=noise, weight_sd=3)
idata = sampling.sample(model, random_seed=1, progressbar=False)
print(diagnostics.convergence(idata).summary())

# %%
# The exact answer
# ----------------
# Everything is normal, so with :math:`\Phi` the table of powers we can check the sampler.
#
# .. math::
#    S^{-1} = I / 3^2 + \Phi^T \Phi / 0.25^2, \qquad m = S \Phi^T (y - c) / 0.25^2, \qquad y_* \sim N(c + \phi_*^T
#    m, \; 0.25^2 + \phi_*^T S \phi_*)
S = np.linalg.inv(np.eye(4) / 3**2 + powers(x).T @ powers(x) / noise**2)
mean = centre + powers(grid) @ S @ powers(x).T @ (y - centre) / noise**2
sd = np.sqrt(noise**2 + np.sum(powers(grid) @ S * powers(grid), axis=1))
table = posterior.predict(model, idata, X=grid)
print(f"Largest gap between the sampled and the exact median: {np.abs(table['median'] - mean).max():.3f}")
_, ax = plt.subplots()
ax.fill_between(grid, table["lower"], table["upper"], alpha=0.25, lw=0, label="90% of new points, sampled")
ax.plot(grid, mean - 1.645 * sd, "--", color="C1", label="the same, exact")
ax.plot(grid, mean + 1.645 * sd, "--", color="C1")
ax.plot(x, y, "o", color="black")
ax.set(xlabel="x", ylabel="y")
ax.legend()

# %%
# Which degree?
# -------------
candidates = {f"degree {d}": models.polynomial_regression(y, x, degree=d, noise=noise, weight_sd=3) for d in (1, 3, 9)}
print(
    diagnostics.compare(
        {name: sampling.sample(candidate, random_seed=1, progressbar=False) for name, candidate in candidates.items()}
    )
)

# %%
# What we learn
# -------------
# One graph gives the joint density, a simulator and the predictive. A line is far too stiff. Degree 9 has ten weights
# for twelve points, yet loses little, because the predictive averages over the weights and does not pick one set.
#
# Two things to try
# -----------------
#
# - Set ``weight_sd=100``. Which degree suffers most?
# - Predict at ``X=[1.5]``, beyond the data, and compare the intervals of the three degrees.
