"""Bytecode, interval analysis, random variates and families against NumPy, PyMC and SciPy."""

import numba
import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from pymc.distributions.dist_math import i0e_scalar
from pytensor.scalar import basic, math
from scipy import special, stats

from stickbreak.compiler.graph.evaluation import evaluate_expressions
from stickbreak.compiler.ir.derivatives import differentiate, solve_for_input
from stickbreak.compiler.ir.expressions import Graph, evaluate_nodes
from stickbreak.compiler.ir.lowering import COMPOSITE_OPS, DIRECT_OPS, Unroller
from stickbreak.compiler.ir.random_variates import VARIATE_RULES, SamplingUnroller
from stickbreak.compiler.ir.sparse_design import SparseDesign
from stickbreak.compiler.likelihood.families import get_family
from stickbreak.kernels.math.interpreter import OP_SAMPLE_UNIFORM, OPERATIONS, run_bytecode
from stickbreak.predictive.scipy_families import SCIPY_DISTRIBUTIONS, get_family_class
from support.fitting import FAST_COMPILE_OPTIONS

OPS = [*vars(basic).values(), *vars(math).values(), i0e_scalar]
EDGE_VALUES = [0.0, 1.0, -1.0, 0.5, 1e-12, -1e-12, 1e-200, 7.99, 8.0, 650.0, -650.0, 1e9, np.inf, -np.inf]


def test_compiled_operations_match_numpy():
    step, rng = (
        numba.njit(lambda bytecode, registers: run_bytecode(bytecode, 0, 5, registers)),
        np.random.default_rng(0),
    )
    for code, op in enumerate(OPERATIONS[:OP_SAMPLE_UNIFORM]):
        arity = 3 if op is np.where else op.nin
        for a in (
            (*EDGE_VALUES, *rng.normal(0, 3, 30))
            if op is not special.gammaln
            else (*np.abs(EDGE_VALUES), *rng.gamma(1, 9, 50))
        ):
            registers = np.array([a, rng.choice([*EDGE_VALUES[:4], rng.gamma(2)]), rng.random(), 0.0])
            step(np.array([code, 3, 0, 1, 2], np.uint32), registers)
            with np.errstate(all="ignore"):
                expected = op(*registers[:arity]) * 1.0
            np.testing.assert_allclose(
                registers[3], expected, rtol=2e-13, atol=3e-14 * (op is special.gammaln), err_msg=f"{op} {registers}"
            )


@pytest.mark.parametrize("name", sorted((DIRECT_OPS | COMPOSITE_OPS).keys() - {"Identity", "Invert", "Switch", "Clip"}))
def test_lowered_operations_match_pytensor(name):
    op = next(scalar_op for scalar_op in OPS if type(scalar_op).__name__ == name)
    arity = op.nin if op.nin > 0 else DIRECT_OPS[name].nin
    graph, rng, inputs = Graph(), np.random.default_rng(0), [pt.dvector() for _ in range(arity)]
    values = rng.uniform(0.05, 0.95, (arity, 6)) * (-1 if name == "Log1mexp" else 1)
    expression, nodes = pt.elemwise.Elemwise(op)(*inputs), [graph.add_input() for _ in inputs]
    result = Unroller(
        graph, {variable: np.array([node]) for variable, node in zip(inputs, nodes, strict=True)}
    ).lower_to_nodes(expression)
    expected = evaluate_expressions([expression], dict(zip(inputs, values, strict=True)))[0]
    np.testing.assert_allclose(evaluate_nodes(result, dict(zip(nodes, values, strict=True)))[0], expected, rtol=1e-12)


def test_random_expressions_keep_their_values_and_ranges():
    """Simplification must preserve values, and every value must lie in the interval of its node."""
    rng, ops = np.random.default_rng(0), [op for op in OPERATIONS[:20] if op is not special.gammaln]
    for _ in range(300):
        graph = Graph()
        inputs = {graph.add_input(): rng.normal(size=40), graph.add_input(0.0): rng.gamma(1, size=40)}
        pool = [
            *inputs.items(),
            *((graph.as_node(constant), np.full(40, constant)) for constant in (1.0, -1.0, 2.0, 0.5)),
        ]
        for op in rng.choice(ops, 8):
            nodes, values = zip(
                *(pool[index] for index in rng.integers(len(pool), size=getattr(op, "nin", 3))), strict=True
            )
            with np.errstate(all="ignore"):
                expected = op(*values) * 1.0
            if (np.abs(expected) < 1e6).all():
                pool.append((node := graph.apply(op, *nodes), expected))
                np.testing.assert_allclose(evaluate_nodes([node], inputs)[0], expected, rtol=1e-7, atol=1e-9)
                assert ((node.low - 1e-9 <= expected) & (expected <= node.high + 1e-9)).all()


def test_inverses_and_derivatives():
    graph = Graph()
    x, y = graph.add_input(0.0), graph.add_input(0.0)
    forward = 3 / graph.apply(np.sqrt, 0.2 + graph.apply(np.exp, x * x))
    inverse = solve_for_input(forward, x, y)
    (value,) = evaluate_nodes([forward], {x: 0.7})
    assert evaluate_nodes([inverse], {y: value})[0] == pytest.approx(0.7)
    assert evaluate_nodes([differentiate(forward, x) * differentiate(inverse, y)], {x: 0.7, y: value})[
        0
    ] == pytest.approx(1)
    assert solve_for_input(x + graph.apply(np.exp, x), x, y) is None
    assert solve_for_input((free := graph.add_input()) * free, free, y) is None


def test_a_sparse_design_equals_its_expression():
    rng, graph, (b, z, tau) = np.random.default_rng(0), Graph(), (pt.dvector(), pt.dvector(), pt.dscalar())
    X, group = rng.normal(size=(7, 2)), np.array([0, 1, 2, 0, 1, 2, 2])
    predictor = 4 + X @ b - (tau * z)[group] / 3 + (X * pt.exp(b)).sum(axis=1) + b @ X.T + pt.tanh(tau * X[:, 0])
    values = {b: rng.normal(size=2), z: rng.normal(size=3), tau: np.array(0.4)}
    unroller = Unroller(graph, {})
    unroller.values |= {
        variable: unroller.map_entries(lambda _: graph.add_input(), value) for variable, value in values.items()
    }
    design = SparseDesign.from_expressions(unroller, [predictor], 7, values)
    inputs = {
        node: entry
        for variable, value in values.items()
        for node, entry in zip(unroller.values[variable].flat, value.flat, strict=True)
    }
    actual = design.offset[0] + design.matrix @ np.array(evaluate_nodes(design.coefficients, inputs))
    np.testing.assert_allclose(actual, evaluate_expressions([predictor], values)[0])


PRIORS = [
    *(pm.Normal.dist(1, 2), pm.HalfNormal.dist(2), pm.LogNormal.dist(1, 0.5), pm.StudentT.dist(3, mu=1, sigma=2)),
    *(pm.Cauchy.dist(1, 2), pm.Laplace.dist(1, 2), pm.Logistic.dist(1, 2), pm.Gumbel.dist(1, 2), pm.Uniform.dist(1, 3)),
    *(pm.Exponential.dist(3), pm.Gamma.dist(2, 3), pm.InverseGamma.dist(2, 3), pm.Weibull.dist(2, 3)),
    *(pm.Pareto.dist(2, 3), pm.Beta.dist(2, 3), pm.HalfCauchy.dist(2), pm.HalfStudentT.dist(3, 2)),
    *(pm.TruncatedNormal.dist(1, 2, lower=9), pm.TruncatedNormal.dist(1, 2, lower=0, upper=2)),
    *(pm.Truncated.dist(pm.Gamma.dist(2, 3), lower=1), pm.Truncated.dist(pm.InverseGamma.dist(2, 3), lower=4)),
    pm.NormalMixture.dist([0.2, 0.5, 0.3], [-4, 0, 3], [1, 2, 0.5]),
]


@pytest.mark.parametrize("dist", PRIORS, ids=lambda dist: type(dist.owner.op).__name__)
def test_draws_follow_pymcs_density(dist):
    """The density must integrate to the fraction of the draws between consecutive quantiles."""
    rng, draw_count = np.random.default_rng(0), 20_000
    (draws,) = evaluate_nodes(
        [SamplingUnroller(Graph(), {}).sample_variable(dist).item()], {}, lambda: rng.random(draw_count)
    )
    quantiles = np.quantile(draws, np.linspace(0.05, 0.95, 7))
    grid = np.linspace(quantiles[:-1], quantiles[1:], 201)
    probabilities = np.trapezoid(np.exp(evaluate_expressions([pm.logp(dist, grid, warn_rvs=False)])[0]), grid, axis=0)
    assert np.abs(probabilities - 0.15).max() < 4.5 * np.sqrt(0.15 * 0.85 / draw_count)


def test_all_variate_rules_have_a_case():
    assert set(VARIATE_RULES) <= {dist.owner.op.name for dist in PRIORS}


COMPONENTS = [
    *PRIORS[1:3],
    *PRIORS[4:8],
    *PRIORS[9:13],
    *(pm.Beta.dist(2, 3), pm.SkewNormal.dist(3, mu=1, sigma=2), pm.Bernoulli.dist(0.3), pm.Binomial.dist(7, 0.3)),
    *(pm.BetaBinomial.dist(2, 3, 7), pm.Geometric.dist(0.3), pm.NegativeBinomial.dist(4, 2.5)),
]


@pytest.mark.parametrize("dist", COMPONENTS, ids=lambda dist: dist.owner.op.name)
def test_scipy_distributions_match_pymc(dist):
    parameters = evaluate_expressions(dist.owner.op.dist_params(dist.owner))
    distribution, y = (
        SCIPY_DISTRIBUTIONS[dist.owner.op.name](*parameters),
        pm.draw(dist, 5, random_seed=0, **FAST_COMPILE_OPTIONS),
    )
    family = get_family_class(get_family(dist))
    actual = family.program.compute_log_density(y, parameters, (), ())
    np.testing.assert_allclose(
        actual, distribution.logpmf(y) if isinstance(distribution.dist, stats.rv_discrete) else distribution.logpdf(y)
    )
    assert family.is_discrete == isinstance(distribution.dist, stats.rv_discrete)
    assert set(SCIPY_DISTRIBUTIONS) == {component.owner.op.name for component in COMPONENTS}
