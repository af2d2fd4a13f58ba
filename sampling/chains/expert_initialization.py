"""Initial states for a density regression, with each expert fitted to a local subset of the rows."""

import numpy as np
import pandas as pd
from scipy import stats

from stickbreak.compiler.model_spec import GatedModelSpec, ModelState
from stickbreak.models.inputs.separated_clusters import find_separated_clusters
from stickbreak.sampling.chains.initialization import assign_to_random_centers

INITIAL_EXPERT_COUNTS = (2, 12, 4, 8)
"""The initial number of fitted experts, cycled by chain index."""

MAX_INITIALIZATION_ROWS = 2_000


class ExpertInitializer:
    """Creates states from a sample of rows, clustered on the ranks of the response and of up to three features."""

    def __init__(self, spec: GatedModelSpec, rng: np.random.Generator) -> None:
        self.spec, self.rng, basis_prior = spec, rng, spec.atoms.basis_prior
        self.rows, design = (
            rng.permutation(len(spec.likelihood.y))[:MAX_INITIALIZATION_ROWS],
            spec.likelihood.observed_designs[1],
        )
        self.y = spec.likelihood.transformed_y[self.rows] - basis_prior.fixed_coefficients[0] @ design[:, 0]
        self.x = design[basis_prior.random_features][:, self.rows]
        self.ranks = stats.rankdata([self.y, *self.x[1:4]], axis=1)
        self.constant_coefficients = np.linalg.lstsq(self.x.T, np.ones(len(self.y)))[0]
        self.cluster_labels = self._find_cluster_labels()

    def _find_cluster_labels(self) -> np.ndarray | None:
        """Return the labels of separated clusters of the response, or None.

        The clusters must outnumber every entry of `INITIAL_EXPERT_COUNTS`, and not be explained by a linear regression.
        """
        likelihood = self.spec.likelihood
        if likelihood.n_components <= max(INITIAL_EXPERT_COUNTS) or not self.x.size:
            return None
        clusters = find_separated_clusters(likelihood.y[:, None], log=likelihood.is_log_scale)
        if not (
            clusters.is_decisive and max(INITIAL_EXPERT_COUNTS) < clusters.cluster_count <= likelihood.n_components
        ):
            return None
        residuals = self.y - np.linalg.lstsq(self.x.T, self.y)[0] @ self.x
        if find_separated_clusters(residuals[:, None]).log_evidence > clusters.log_evidence:
            return None
        return clusters.assign_labels(likelihood.transformed_y[self.rows, None])

    def create_initial_state(self, chain_index: int) -> ModelState:
        """Return a random state with experts fitted to clusters of the rows. Their number depends on `chain_index`."""
        state, expert_count = (
            self.spec.sample_initial_state(self.rng),
            min(INITIAL_EXPERT_COUNTS[chain_index % len(INITIAL_EXPERT_COUNTS)], self.spec.likelihood.n_components),
        )
        if self.spec.atoms.is_exchangeable and not self._fit_separated_clusters(state):
            labels = assign_to_random_centers(self.ranks, expert_count, self.rng)
            for expert, label in enumerate(self.rng.permutation(labels.max() + 1)):
                self._fit_expert(state, expert, labels == label)
        return state

    def _fit_separated_clusters(self, state: ModelState) -> bool:
        """Fit a constant expert in `state` to each cluster of `cluster_labels`. Return False if that is impossible."""
        (coefficients, _, _, variances), prior = self.spec.split_state(state)[1], self.spec.atoms.variances
        if self.cluster_labels is None or prior.rv is None or prior.is_shared:
            return False
        clusters = pd.Series(self.y).groupby(self.cluster_labels)
        variance = (self.y - clusters.transform("mean")).var()
        for expert, mean in enumerate(self.rng.permutation(clusters.mean())):
            coefficients[expert] = mean * self.constant_coefficients
            variances[1 + expert] = prior.floor[expert] + variance
        base_range = prior.base_scale.compute_quantiles(np.array([1e-9, 0.5]))
        variances[0] = np.clip(variance * prior.shape[0] / prior.scale[0], base_range[0], base_range[-1])
        return True

    def perturb_state(self, state: ModelState) -> ModelState:
        """Return a copy of `state` with resampled gates and permuted experts, one refitted to a random cluster."""
        gates, (coefficients, *shared, variances) = (
            self.spec.weights.sample_initial_state(self.rng),
            self.spec.split_state(state)[1],
        )
        order = self.rng.permutation(len(coefficients))
        perturbed = *gates, coefficients[order], *(part.copy() for part in shared), variances[np.append(0, 1 + order)]
        labels = assign_to_random_centers(self.ranks, int(self.rng.integers(2, 2 * len(order) + 1)), self.rng)
        self._fit_expert(perturbed, int(self.rng.integers(len(order))), labels == self.rng.choice(labels))
        return perturbed

    def _fit_expert(self, state: ModelState, expert: int, row_mask: np.ndarray) -> None:
        (coefficients, centres, hyperparameters, variances), prior = self.spec.split_state(state)[1], self.spec.atoms
        scales, noise_variance = prior.basis_prior.compute_scales(hyperparameters)[0], variances[1 + expert]
        residuals, design = self.y[row_mask] - centres @ self.x[:, row_mask], self.x[:, row_mask].T * scales
        ridge = np.sqrt(noise_variance) * np.eye(len(scales))
        whitened_coefficients = np.linalg.lstsq(np.vstack([design, ridge]), np.append(residuals, 0 * scales))[0]
        coefficients[expert] = centres + scales * whitened_coefficients
        if prior.variances.rv is not None and not prior.variances.is_shared:
            variances[1 + expert] += np.square(residuals - design @ whitened_coefficients).mean()
