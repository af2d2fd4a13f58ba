"""
13. Schools: HDP or nested DP?
==============================

Do schools come in a few types, each with one distribution of mathematics scores? Or does each blend the same kinds
of pupil in its own way?
"""

import matplotlib.pyplot as plt

from stickbreak import datasets, diagnostics, models, posterior, sampling

plt.style.use("stickbreak.posterior.plots")
# sphinx_gallery_thumbnail_number = 2

# %%
# The data
# --------
# We take every eighth of the 160 schools, which keeps the lesson short.
pupils = datasets.load("hsb_math")
pupils = pupils[pupils["school"].isin(pupils["school"].unique()[::8])]
y, school = pupils["math_score"].rename("mathematics score"), pupils["school"]
order = y.groupby(school).median().sort_values().index
_, ax = plt.subplots()
ax.boxplot([y[school == label] for label in order], tick_labels=order)
ax.tick_params("x", rotation=90)
ax.set(xlabel="school", ylabel=y.name)

# %%
# The models
# ----------
#
# .. math::
#    \text{HDP: } y_{ji} \sim \sum_k w_{jk} N(\mu_k, \sigma_k^2), \; w_j \sim \mathrm{Dirichlet}(\alpha \beta)
#    \qquad \text{Nested: } y_{ji} \sim P^*_{z_j}
#
# The baselines pool all schools, or shift one normal for each.
candidates = {
    "pooled": models.dp_mixture(y),
    "normal shift": models.hierarchical_anova(y, school),
    "hdp": models.hdp_mixture(y, school),
    "nested": models.nested_dp(y, school),
}
fits = {name: sampling.sample(label, random_seed=1, progressbar=False) for name, label in candidates.items()}
for name in ("hdp", "nested"):
    print(f"{name}: {diagnostics.convergence(fits[name]).summary()}")
print(diagnostics.compare(fits, unit="row"))

# %%
# What each one tells
# -------------------
# The HDP gives each school a density. The nested DP gives the probability that two schools have the same one.
posterior.plot_groups(candidates["hdp"], fits["hdp"], group=order[::3])
posterior.plot_co_clustering(candidates["nested"], fits["nested"])

# %%
# What we learn
# -------------
# Both beat pooling, and both beat shifted normals, since the scores have a floor and a ceiling that a shift ignores.
# The HDP beats the nested DP: schools vary by degrees, and do not come in types. The nested DP still cuts them into
# levels of attainment. With some 45 pupils in a school, "the same distribution" means only that the data cannot tell
# two apart.
#
# Two things to try
# -----------------
#
# - Pass ``X=pupils[["ses"]]`` to all. How much of the difference between schools is left?
# - Cross the nested DP's ``posterior.partition`` with the schools' ``sector``.
