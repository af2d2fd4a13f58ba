"""Random compositions of edits: the plan's density is `model.logp`, or NUTS is chosen and the variable is named."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest

from stickbreak import models, sampling
from stickbreak.compiler.conditionals.generic_model import GenericModelSpec
from stickbreak.compiler.graph.evaluation import evaluate_expressions
from stickbreak.compiler.ir.expressions import evaluate_nodes, get_registers
from stickbreak.kernels.constants import SPAN_ALL_SHARED
from stickbreak.kernels.generic.shared_variables import STEP_COMPONENT_SPAN, STEP_REGISTER, STEP_SHARED_SPAN
from stickbreak.kernels.math.interpreter import OPERATIONS
from stickbreak.predictive.state_likelihood import compute_state_log_likelihood
from stickbreak.sampling.audit import _to_unconstrained_point
from support.edited_model_cases import EXPOSURE, K
from support.model_cases import COUNTS, ORDERED, X, Y

INDEX = np.array([0, 1, 1, 0, 2, 2])
WEIGHTS = [
    lambda: models.stick_breaking("w", pm.Gamma("alpha", 2, 1), K),
    lambda: models.stick_breaking("w", pm.HalfCauchy("alpha", 1), K, discount=0.2),
    lambda: models.stick_breaking("w", pm.Gamma("alpha", 2, pm.Gamma("alpha_rate", 2, 2)), K),
    lambda: pm.Dirichlet("w", np.ones(K)),
    lambda: pt.special.softmax(pm.Normal("w", shape=K)),
    lambda: pm.Dirichlet("w", 3 * models.stick_breaking("common", 1.0, K), shape=(3, K))[INDEX],
]
SCALES = [
    lambda: pm.InverseGamma("s", 2, pm.Gamma("b", 2, 1), shape=K) ** 0.5,
    lambda: pm.Gamma("s", 2, 1) ** -0.5,
    lambda: pm.HalfNormal("s", pm.Exponential("b", 1), shape=K),
    lambda: pt.exp(pm.Normal("s", shape=K)),
    lambda: pm.HalfStudentT("s", 3, 1),
    lambda: pm.Uniform("s", 0.5, [2, 3, 4, 5]),
    lambda: pt.softplus(pm.Normal("s", shape=K)) + 0.1,
    lambda: pm.Wald("s", 1, 2, shape=K),
]
MEANS = [
    lambda s: pm.Normal("mu", 1, 2, shape=K),
    lambda s: pm.Normal("mu", 1, 2 * s, shape=K),
    lambda s: pm.StudentT("mu", 3, mu=pm.Normal("centre"), sigma=s, shape=K),
    lambda s: 1 + s * pm.Normal("mu", shape=K),
    lambda s: pm.Laplace("mu", 0, 2, shape=K, transform=ORDERED),
    lambda s: pm.TruncatedNormal("mu", 0, 2, lower=0, shape=K),
    lambda s: pt.cumsum(pm.HalfNormal("mu", shape=K)),
    lambda s: (raw := pm.Normal("mu", shape=K)) - raw.mean(),
]
SHIFTS = [
    lambda: pt.zeros(1),
    lambda: X @ pm.Normal("beta", 0, 0.2, shape=2),
    lambda: X @ pm.StudentT("beta", 4, sigma=0.2, shape=2) + pm.Normal("level"),
    lambda: pm.HalfNormal("tau") * pm.Normal("beta", shape=3)[INDEX],
    lambda: pm.ZeroSumNormal("beta", shape=3)[INDEX],
    lambda: pm.Normal("beta") * pt.exp(-pm.Gamma("decay", 2, 2) * X[:, 0]),
]
COMPONENTS = [
    *[lambda mean, s: (pm.Normal.dist(mean, s), Y)] * 4,
    lambda mean, s: (pm.StudentT.dist(pm.Gamma("nu", 4, 1), mu=mean, sigma=s), Y),
    lambda mean, s: (pm.Gamma.dist(mu=pt.exp(mean), sigma=s), Y),
    lambda mean, s: (pm.NegativeBinomial.dist(EXPOSURE[:, None] * pt.exp(mean), 1 / s), COUNTS),
    lambda mean, s: (pm.Bernoulli.dist(logit_p=mean / s), COUNTS % 2),
]
EXTRAS = [
    *[lambda model: None] * 4,
    lambda model: pm.Potential("extra", -pt.abs(model["mu"][0] - 1)),
    lambda model: pm.Potential("extra", -(model["s"] ** 2).sum()),
    lambda model: pm.Normal("extra", model["mu"][1], 1 + model["s"].mean() ** 2, observed=[0.5, 1.5]),
    lambda model: pm.Normal("extra", model["w"].ravel()[0], 1, observed=0.4),
    lambda model: pm.Normal("extra", model["mu"].max()),
    lambda model: pm.Potential("extra", pt.arctan(model["mu"]).sum()),
]


def build_random_model(seed):
    weights, scales, means, shift, component, extra = (
        choices[np.random.default_rng([seed, position]).integers(len(choices))]
        for position, choices in enumerate((WEIGHTS, SCALES, MEANS, SHIFTS, COMPONENTS, EXTRAS))
    )
    with pm.Model() as model:
        w, s = weights(), scales()
        dist, y = component(means(s) + (shift() + np.zeros(len(Y) if w.ndim > 1 else 1))[:, None], s)
        pm.Mixture("y", w, dist, observed=y)
        extra(model)
    return model, extra


@pytest.mark.slow
@pytest.mark.parametrize(
    "seed", [pytest.param(seed, marks=[pytest.mark.calibration] * (seed >= 30)) for seed in range(400)]
)
def test_the_plan_density_matches_model_logp(seed):
    (model, extra), rng = build_random_model(seed), np.random.default_rng(seed)
    plan = sampling.plan(model)
    if plan.engine == "nuts":
        assert "'extra'" in plan.reason
        assert extra is EXTRAS[-1] or (extra is EXTRAS[-3] and model["w"].ndim == 2)
        return
    spec, differences, logp = plan.spec, [], model.logp(jacobian=False)
    assert set(plan.updates) == {rv.name for rv in model.free_RVs}
    for _ in range(3):
        states = [array[None] for array in spec.sample_initial_state(rng)]
        point = _to_unconstrained_point(
            model, {model[name]: draws[0] for name, draws in spec.get_variables(states).items()}
        )
        log_density = (
            sum(spec.compute_log_prior(states).values())
            + compute_state_log_likelihood(spec, states, np.arange(len(Y))).sum()
        )
        differences.append(evaluate_expressions([logp], point)[0] - log_density[0])
    assert np.ptp(differences) < 1e-6
    if isinstance(spec, GenericModelSpec):
        assert_steps_match_joint_density(spec, states[-2:])


def run_span(schedule, span, registers):
    start, stop, result = schedule.spans[span]
    for code, out, *operands in schedule.instructions[start:stop].reshape(-1, 5):
        registers[out] = OPERATIONS[code](*registers[operands[: getattr(OPERATIONS[code], "nin", 3)]])
    return registers[result]


def assert_steps_match_joint_density(spec, state):
    """Assert that the bytecode spans of each coordinate step change by as much as the joint log density."""
    schedule, atoms = spec.schedule, spec.atoms
    values, registers = (
        {node: np.ravel(value)[0] for node, value in atoms.bind_inputs(*state).items()},
        atoms.graph.create_registers(),
    )
    registers[get_registers(list(values))] = list(values.values())
    run_span(schedule, SPAN_ALL_SHARED, registers)
    for step in schedule.steps:
        actual, expected, node = [], [], atoms.graph.nodes[step[STEP_REGISTER]]
        for change in (0.0, 1e-6):
            registers[node.register] = values[node] = values[node] + change
            actual.append(
                run_span(schedule, step[STEP_SHARED_SPAN], registers)
                + (run_span(schedule, step[STEP_COMPONENT_SPAN], registers) if step[STEP_COMPONENT_SPAN] >= 0 else 0)
            )
            expected.append(sum(evaluate_nodes([*atoms.shared.all_terms, *atoms.component.all_terms], values)))
        registers[node.register] = values[node] = values[node] - 1e-6
        run_span(schedule, step[STEP_SHARED_SPAN], registers)
        assert np.diff(actual) == pytest.approx(np.diff(expected), abs=1e-11, rel=1e-5)
