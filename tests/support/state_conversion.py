"""Conversion of draws of a model's variables to sampler states, and loading of those into a chain."""

import numpy as np

from stickbreak.compiler.likelihood.spec import ClassLikelihoodSpec
from stickbreak.compiler.priors.components.subjects import ResidualMixturePrior, SubjectPrior
from stickbreak.compiler.priors.weights.grouped import NestedWeightsPrior
from stickbreak.compiler.priors.weights.stick_breaking import StickBreakingPrior
from stickbreak.kernels.constants import CLASS_PRIOR_SPIKE_SLAB, CLASS_PRIOR_STUDENT_T
from stickbreak.kernels.linear.shared_coefficients import REGRESSION_RESPONSE
from stickbreak.kernels.subjects.residual_mixture import ResidualMixtureBlock
from stickbreak.kernels.subjects.updates import SubjectBlock
from stickbreak.kernels.weights.nested.state import NestedDpWeights
from stickbreak.predictive.batches.iteration import BATCH_CLASSES
from stickbreak.predictive.scipy_families import get_family_class
from stickbreak.sampling.chains.initialization import InitialLabels
from support.prior_sampling import sample_prior


def sample_prior_states(spec, count, rng):
    """Return `count` sampler states drawn from PyMC's prior, and labels drawn conditional on them."""
    likelihood, model, is_ordered = spec.likelihood, spec.likelihood.model, spec.atoms.is_ordered
    values = list(sample_prior(model, count * (8 if is_ordered else 1), rng).values())
    if is_ordered:  # Forward sampling ignores the constraint.
        means = values[model.free_RVs.index(model[spec.atoms.means.name])]
        values = [array[np.flatnonzero((np.diff(means) > 0).all(axis=1))[:count]] for array in values]
    draws = PriorDraws(zip((rv.name for rv in model.free_RVs), values, strict=True))
    batch = BATCH_CLASSES[type(likelihood)](likelihood, values, np.arange(count), None)
    draw_index, slots, weight_tables = np.arange(count)[:, None], likelihood.slots, batch.parameter_arrays[0]
    group_index = likelihood.groups.index if likelihood.groups else np.zeros(len(likelihood.y), int)
    row_labels = group_labels = np.zeros((count, 0), int)
    if isinstance(spec.atoms, SubjectPrior):
        group_labels = sample_categories(weight_tables[:, likelihood.cohorts], rng)
    else:
        if isinstance(likelihood, ClassLikelihoodSpec):
            group_labels = sample_categories(
                likelihood.class_evaluator(values)[0][:, None].repeat(likelihood.n_units, axis=1), rng
            )
            group_index = group_labels[:, group_index]
        row_labels = slots[group_index, sample_categories(weight_tables[draw_index, group_index], rng)]
    return [*draws.compute_weights(spec.weights), *draws.compute_atoms(spec.atoms, batch)], InitialLabels(
        row_labels, group_labels
    )


def sample_categories(weights, rng):
    return (rng.random((*weights.shape[:-1], 1)) > np.cumsum(weights, axis=-1)[..., :-1]).sum(axis=-1)


class PriorDraws(dict):
    """Prior draws by variable name. The `compute_*` methods invert the priors' `get_variables`."""

    def get_flattened(self, name, default=1.0):
        draw_count = len(next(iter(self.values())))
        return self[name].reshape(draw_count, -1) if name else np.ones((draw_count, 1)) * default

    def compute_weights(self, prior):
        if isinstance(prior, NestedWeightsPrior):
            return *self.compute_weights(prior.outer), *self.compute_weights(prior.inner)
        if not isinstance(prior, StickBreakingPrior):
            local = prior.local_prior
            if isinstance(local, StickBreakingPrior):
                local = self.compute_weights(local)
            else:
                local = (
                    self.get_flattened(local.alpha.name, local.fixed_alpha),
                    self[local.name] if local.is_log_gamma else compute_clipped_log(self[local.name]),
                )
            return (
                *self.compute_weights(prior.global_sticks),
                *local,
                self.get_flattened(prior.mixing_proportion.name, prior.mixing_proportion.fixed_value),
            )
        alpha = self.get_flattened(prior.alpha.name)
        values = self[prior.name] if prior.name else np.zeros((len(alpha), 0))
        if prior.name and prior.distribution_name != "beta":
            remaining_weight = np.cumsum(values[:, ::-1], axis=1)[:, ::-1].clip(1e-300)
            return alpha, np.stack([values[:, :-1], remaining_weight[:, 1:]], axis=-1) / remaining_weight[:, :-1, None]
        return alpha, np.stack([values, 1 - values], axis=-1)

    def compute_atoms(self, prior, batch):
        if isinstance(prior, ResidualMixturePrior):
            return (
                *self.compute_atoms(prior.classes, batch),
                *self.compute_weights(prior.weights),
                *self.compute_atoms(prior.residuals, batch),
            )
        if isinstance(prior, SubjectPrior):
            coefficients = np.hstack(
                [self.get_flattened(None)[:, :0], *map(self.get_flattened, prior.coefficients.dims)]
            )
            return (
                *self.compute_curves(prior.class_coefficients),
                coefficients,
                self.compute_variances(prior.noise_variance),
                self.compute_variances(prior.effect_variances),
            )
        # Encode each shared entry's index in its value, so that `get_variables` reveals the indices of each variable.
        table, shared = prior.sample_initial_state(np.random.default_rng(0))
        encoded_indices, shared = -1.0 - np.arange(len(shared))[None], np.ones((len(batch.rng_keys), len(shared)))
        baseline = prior.get_variables(table[None], encoded_indices * 0)
        for name, values in prior.get_variables(table[None], encoded_indices).items():
            if not np.array_equal(values, baseline[name]):
                shared[:, (-1 - values.ravel()).astype(int)] = self.get_flattened(name)
        return batch.components.table, shared

    def compute_variances(self, prior):
        values = self.get_flattened(None if prior.rv is None else prior.rv.name) ** prior.power * prior.factor
        return np.hstack([self.get_flattened(prior.base_scale.name), values])

    def compute_curves(self, prior):
        draw_count = len(self.get_flattened(None))
        values = (
            self[prior.name].reshape(draw_count, *prior.shape) - prior.centre
            if prior.name
            else np.zeros((draw_count, *prior.shape))
        )
        multipliers = np.ones_like(values)
        if prior.kind in (CLASS_PRIOR_SPIKE_SLAB, CLASS_PRIOR_STUDENT_T):
            multipliers = (
                self[prior.latent_name] if prior.kind == CLASS_PRIOR_SPIKE_SLAB else 1 / self[prior.latent_name]
            )
        table = np.concatenate([values * (multipliers > 0), multipliers, values], axis=-1)
        return (
            table,
            self.compute_variances(prior.variances),
            self.get_flattened(prior.inclusion_name, np.ones(prior.shape[1]) / 2),
        )


def compute_clipped_log(values):
    return np.log(np.maximum(values, 1e-300))


def create_state_loader(chain):
    """Return a function that loads a state, labels and a transformed response into `chain`."""
    atoms, spec, original_y = chain.atoms, chain.spec, chain.spec.likelihood.transformed_y
    row_block = atoms.residuals if isinstance(atoms, ResidualMixtureBlock) else getattr(atoms, "normal", atoms)
    regression = getattr(row_block, "regression", None)
    if isinstance(atoms, SubjectBlock):
        target = atoms.random_effects.columns[:, len(atoms.random_effects.effect_variances.prior)]
    else:
        target = (
            atoms.responses
            if isinstance(atoms, ResidualMixtureBlock)
            else regression.rows[REGRESSION_RESPONSE]
            if regression
            else None
        )
    offset = None if target is None else target - original_y

    def load_state(state, labels, y):
        for destination, array in zip(chain.state, state, strict=True):
            destination[...] = array
        table = spec.split_state(state)[1][0]
        chain.clustered_block.kernel.table[: len(table)] = table
        if target is None:
            atoms.values[:] = get_family_class(spec.likelihood.family).prepare_values(y)
        else:
            target[:] = offset + y
        if regression:
            row_block.kernel.table[: len(state[-2])] = state[-2]
            row_block.values[0] = regression.rows[REGRESSION_RESPONSE] - row_block.shared[1:] @ regression.design
        chain.set_labels(labels)

    return load_state


def get_model_labels(chain):
    """Return the labels of `chain` in the model's component order, after a recorded sweep."""

    def get_positions(clusters):
        return clusters.positions[clusters.labels].astype(int)

    main_labels, empty_labels = get_positions(chain.sampler.clusters), np.zeros(0, int)
    if isinstance(chain.sampler.weights, NestedDpWeights):
        return InitialLabels(main_labels, get_positions(chain.sampler.weights.classes))
    if isinstance(chain.atoms, ResidualMixtureBlock):
        return InitialLabels(get_positions(chain.atoms.residual_sampler.clusters), main_labels)
    return (
        InitialLabels(empty_labels, main_labels)
        if isinstance(chain.atoms, SubjectBlock)
        else InitialLabels(main_labels, empty_labels)
    )
