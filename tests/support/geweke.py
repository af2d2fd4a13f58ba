"""The joint-distribution test of Geweke (2004), JASA, in independent replicates so that its standard error is exact.

Each replicate starts from a draw of PyMC's prior, and alternates between simulating data and running sweeps. If a sweep
leaves the posterior invariant, the final state and data have the same joint distribution as the initial ones.
"""

import numpy as np
from scipy import stats

from stickbreak import sampling
from stickbreak.compiler.graph.evaluation import evaluate_expressions
from stickbreak.compiler.likelihood.families import (
    MULTIVARIATE_NORMAL,
    POISSON,
    STUDENT_T,
)
from stickbreak.compiler.likelihood.spec import ClassLikelihoodSpec, SubjectLikelihoodSpec
from stickbreak.kernels.sweep import Trace
from stickbreak.predictive.batches.base import RowData
from stickbreak.predictive.batches.iteration import BATCH_CLASSES
from stickbreak.predictive.families import MultivariateNormalFamily
from stickbreak.sampling.chains.initialization import InitialLabels
from stickbreak.sampling.chains.mixture import MixtureChain
from support.state_conversion import create_state_loader, get_model_labels, sample_prior_states

GEWEKE_ITERATIONS, SWEEPS_PER_ITERATION = 3, 4


def compute_z_scores(model, replicate_count, *, moves=True, modify_chain=None):
    """Return z-scores of the change from initial to final state, in each statistic's centred rank and its square.

    `moves=False` disables the plan's moves. `modify_chain`, if given, is applied to the chain before sampling.
    """
    rng, plan = np.random.default_rng(1), sampling.plan(model)
    assert plan.engine == "gibbs", plan.reason
    spec, chain = plan.spec, MixtureChain(plan.spec, plan.moves if moves else (), 0, rng)
    if modify_chain:
        modify_chain(chain)
    states, labels = sample_prior_states(spec, replicate_count, rng)
    trace = Trace(
        np.empty((replicate_count, sum(array.size for array in chain.state))), np.empty((replicate_count, 0), np.int32)
    )
    load_state = create_state_loader(chain)
    for iteration in range(GEWEKE_ITERATIONS):
        conditional = ConditionalModel(spec, states, labels)
        y = conditional.simulate_response(rng)
        if iteration == 0:
            initial = conditional.compute_test_statistics(y)
        final_labels = []
        for index in range(replicate_count):
            load_state(
                [array[index] for array in states], InitialLabels(labels.rows[index], labels.groups[index]), y[index]
            )
            chain.advance(
                Trace(trace.states[index : index + 1], trace.labels[index : index + 1]),
                0,
                SWEEPS_PER_ITERATION,
                SWEEPS_PER_ITERATION,
            )
            final_labels.append(get_model_labels(chain))
        states, labels = (
            chain.unpack_states(trace.states.copy()),
            InitialLabels(*map(np.array, zip(*final_labels, strict=True))),
        )
    final = ConditionalModel(spec, states, labels).compute_test_statistics(y)
    return {
        name: z_score for key in initial for name, z_score in compute_paired_z_scores(key, initial[key], final[key])
    }


class ConditionalModel:
    """The distribution of the transformed response under the model graph, given a batch of states and labels."""

    def __init__(self, spec, states, labels):
        likelihood, self.variables, self.labels = spec.likelihood, spec.get_variables(states), labels
        draws, draw_index = (
            [self.variables[rv.name] for rv in likelihood.model.free_RVs],
            np.arange(len(states[0]))[:, None],
        )
        self.likelihood, self.batch = (
            likelihood,
            BATCH_CLASSES[type(likelihood)](likelihood, draws, draw_index[:, 0], None),
        )
        self.group_index = likelihood.groups.index if likelihood.groups else np.zeros(len(likelihood.y), int)
        if isinstance(likelihood, SubjectLikelihoodSpec):
            means = self.batch.compute_class_means(RowData())[
                draw_index, labels.groups[:, self.group_index], np.arange(len(self.group_index))
            ]
            self.row_parameters, self.shifts = (
                np.stack(np.broadcast_arrays(means, self.batch.parameter_arrays[2] ** 2), axis=-1),
                0.0,
            )
            self.loadings = evaluate_expressions([likelihood.loadings])[0] * self.batch.parameter_arrays[3][:, None]
            return
        self.row_parameters, self.shifts = (
            self.batch.components.table[draw_index, labels.rows],
            self.batch.compute_shifts(RowData()),
        )
        if isinstance(likelihood, ClassLikelihoodSpec):
            offsets = np.broadcast_arrays(*likelihood.class_evaluator(draws))[1]
            self.shifts = self.shifts + offsets[draw_index, labels.groups[:, self.group_index]]

    def simulate_response(self, rng):
        family, parameters = self.likelihood.family, self.row_parameters
        if family is POISSON:
            return rng.poisson(parameters[..., 0])
        if family is MULTIVARIATE_NORMAL:
            means, whitening = (
                MultivariateNormalFamily(parameters).get_means(),
                MultivariateNormalFamily(parameters).get_whitening_matrices(),
            )
            return means + np.linalg.solve(whitening, rng.normal(size=means.shape)[..., None])[..., 0]
        noise = rng.standard_t(parameters[..., 2]) if family is STUDENT_T else rng.normal(size=parameters.shape[:2])
        y = self.shifts + parameters[..., 0] + np.sqrt(parameters[..., 1]) * noise
        if isinstance(self.likelihood, SubjectLikelihoodSpec):
            effects = rng.normal(size=(len(y), self.likelihood.n_units, self.loadings.shape[-1]))
            y += np.vecdot(self.loadings, effects[:, self.group_index])
        return y

    def compute_discrepancy(self, y):
        """Return, per state, the squared Mahalanobis distance of `y`, or its negative log-likelihood for counts."""
        family, parameters = self.likelihood.family, self.row_parameters
        if family is POISSON:
            return -stats.poisson.logpmf(y, parameters[..., 0]).sum(axis=1)
        if family is MULTIVARIATE_NORMAL:
            components = MultivariateNormalFamily(parameters)
            return np.square(components.get_whitening_matrices() @ (y - components.get_means())[..., None]).sum(
                axis=(1, 2, 3)
            )
        residuals = y - self.shifts - parameters[..., 0]
        if not isinstance(self.likelihood, SubjectLikelihoodSpec):
            return (residuals**2 / parameters[..., 1]).sum(axis=1)
        effect_covariance = self.loadings @ self.loadings.mT * (self.group_index[:, None] == self.group_index)
        covariance = effect_covariance + parameters[..., 1, None] * np.eye(len(self.group_index))
        return np.vecdot(residuals, np.linalg.solve(covariance, residuals[..., None])[..., 0])

    def compute_test_statistics(self, y):
        statistics = {"discrepancy": self.compute_discrepancy(y)} | {
            f"row_parameters[{j}]": self.row_parameters[:, 0, j] for j in range(self.row_parameters.shape[-1])
        }
        for name, labels in self.labels._asdict().items():
            if labels.size:
                statistics[f"clusters of {name}"] = (np.diff(np.sort(labels), axis=1) > 0).sum(axis=1)
                statistics |= {f"{name} 0 and {index} together": labels[:, 0] == labels[:, index] for index in (1, -1)}
                statistics |= {f"label of {name}[{index}]": labels[:, index] for index in (0, -1)}
                statistics[f"{name} on last"] = (labels == labels.max()).sum(axis=1)
        weights, slots = self.batch.parameter_arrays[0], self.likelihood.slots
        labels = self.labels.rows if self.labels.rows.size else self.labels.groups
        table_index = (
            self.labels.groups[:, self.group_index[0]] if isinstance(self.likelihood, ClassLikelihoodSpec) else 0
        )
        if len(slots) > 1 and not isinstance(self.likelihood, ClassLikelihoodSpec):
            table_index = self.likelihood.cohorts[0] if self.likelihood.is_allocated_by_group else self.group_index[0]
        statistics["allocated weight"] = (
            weights[np.arange(len(y)), table_index] * (slots[table_index] == labels[:, :1])
        ).sum(axis=1)
        for name, values in self.variables.items():
            flat = values.reshape(len(values), -1)
            statistics |= {f"{name}[{j}]": flat[:, j] for j in {0, min(1, flat.shape[1] - 1), flat.shape[1] - 1}}
        return statistics


def compute_paired_z_scores(name, initial, final):
    """Yield paired z-scores of the difference between `final` and `initial`, in centred rank and in its square."""
    # In single precision, rounding errors and values that round to a boundary become ties rather than distinct ranks.
    with np.errstate(over="ignore"):
        pooled = np.concatenate([initial, final]).astype(np.float32)
    ranks = stats.rankdata(pooled).reshape(2, -1) / pooled.size - 0.5
    for label, (initial_ranks, final_ranks) in ((name, ranks), (f"{name}^2", ranks**2)):
        if np.ptp(difference := final_ranks - initial_ranks):
            yield label, difference.mean() / stats.sem(difference)
