"""Property tests of the bytecode and the NumPy interpreter against PyTensor, for every operation and dtype."""

from itertools import product

import numba
import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from pymc.distributions.dist_math import i0e_scalar
from pytensor.compile.mode import Mode
from pytensor.graph.traversal import ancestors
from pytensor.scalar import basic, math

from stickbreak import sampling
from stickbreak.compiler.errors import UnsupportedModelError
from stickbreak.compiler.graph.evaluation import evaluate_expressions
from stickbreak.compiler.ir import lowering
from stickbreak.compiler.ir.expressions import Graph, emit_bytecode, evaluate_nodes, get_registers, list_ancestors
from stickbreak.kernels.math.interpreter import run_bytecode
from stickbreak.predictive.state_likelihood import compute_state_log_likelihood
from support.fitting import FAST_COMPILE_OPTIONS

DTYPES = "bool", "int8", "uint8", "int16", "int32", "int64", "uint64", "float32", "float64"
SCALAR_OPS = {type(op).__name__: op for op in (*vars(basic).values(), *vars(math).values(), i0e_scalar)}
OPERATION_NAMES = sorted({*lowering.DIRECT_OPS, *lowering.COMPOSITE_OPS, *lowering.VARIADIC_OPS, "Invert"})
UNOPTIMISED = Mode(linker="py", optimizer=None)
POINT_COUNT = 24
INPUTS = pt.dvector("a"), pt.dvector("b"), pt.dvector("c")
INPUT_VALUES = np.random.default_rng(0).normal(size=(3, POINT_COUNT, 3))
ARRAY_OPERATIONS = {
    "sum": pt.sum,
    "prod": pt.prod,
    "max": pt.max,
    "min": pt.min,
    "all": pt.all,
    "any": pt.any,
    "mean": pt.mean,
    "cumsum": pt.cumsum,
    "cumprod": pt.cumprod,
    "dot": lambda x: pt.dot(x[None], x[::-1, None]),
    "empty prod": lambda x: x[:0].prod(),
    "three-term add": lambda x: pt.add(x[0], x[1], x[2]),
    "square": lambda x: x ** np.int8(2),
    "join": lambda x: pt.concatenate([x, x[:1] > 0]),
    "set": lambda x: x[1].set(x[0] > 0),
    **{f"cast to {dtype}": lambda x, dtype=dtype: abs(x).astype(dtype) for dtype in DTYPES},
}


@numba.njit
def run_at_points(bytecode, registers):
    for point in range(len(registers)):
        run_bytecode(bytecode, 0, len(bytecode), registers[point])


def make_operand(index, dtype):
    """Return a function of one input that has `dtype`. Integers include values whose sums and products overflow."""
    source = INPUTS[index]
    if dtype == "bool":
        return source > 0
    if dtype.startswith("float"):
        return (0.5 + 0.4 * source).astype(dtype)
    large = min(np.iinfo(dtype).max - 1, 100_000)
    small, middle, large = np.array([0 if dtype[0] == "u" else -3, index + 1, large], dtype)
    return pt.switch(source < -0.4, small, pt.switch(source < 0.6, middle, large))


def assert_matches_pytensor(expression):
    """Compare both interpreters with PyTensor wherever all intermediate values are finite.

    Return whether `expression` has bytecode. Without it, the model is sampled by NUTS.
    """
    steps = [variable for variable in ancestors([expression]) if variable.owner and hasattr(variable.type, "ndim")]
    function = pytensor.function(INPUTS, [expression, *steps], mode=UNOPTIMISED, on_unused_input="ignore")
    with np.errstate(all="ignore"):
        results = [function(*point) for point in INPUT_VALUES.swapaxes(0, 1)]
        interpreted = [
            evaluate_expressions([expression], dict(zip(INPUTS, point, strict=True)))[0]
            for point in INPUT_VALUES.swapaxes(0, 1)
        ]
    expected, label = (
        np.array([result[0] for result in results], float),
        pytensor.dprint(expression, file="str", print_type=True),
    )
    np.testing.assert_array_equal(np.array(interpreted, float), expected, label)
    is_finite = np.array([all(np.isfinite(np.asarray(value, float)).all() for value in result) for result in results])
    graph = Graph()
    inputs = np.array([[graph.add_input() for _ in range(3)] for _ in INPUTS])
    try:
        nodes = lowering.Unroller(graph, dict(zip(INPUTS, inputs, strict=True))).lower_to_nodes(expression).ravel()
    except UnsupportedModelError:
        return False
    registers = np.tile(graph.create_registers(), (POINT_COUNT, 1))
    registers[:, get_registers(inputs)] = INPUT_VALUES.swapaxes(0, 1)
    values = evaluate_nodes(nodes, {node: registers[:, node.register] for node in inputs.flat})
    run_at_points(emit_bytecode(list_ancestors(nodes)), registers)
    tolerance = 1e-3 if any(step.dtype in ("float16", "float32") for step in steps) else 1e-9
    expected = expected.reshape(POINT_COUNT, -1)[is_finite]
    for actual in (
        registers[:, get_registers(nodes)],
        np.column_stack([np.broadcast_to(value, POINT_COUNT) for value in values]),
    ):
        np.testing.assert_allclose(actual[is_finite], expected, tolerance, tolerance, err_msg=label)
    return True


def build_if_valid(function, *operands):
    """Return `function(*operands)`, or None if PyTensor itself rejects those dtypes or values."""
    try:
        with np.errstate(all="ignore"):
            expression = function(*operands)
            evaluate_expressions([expression], dict(zip(INPUTS, INPUT_VALUES.reshape(3, -1), strict=True)))
    except TypeError, ValueError, OverflowError, NotImplementedError, ZeroDivisionError:
        return None
    return expression


@pytest.mark.parametrize("name", OPERATION_NAMES)
def test_elementwise_operation_matches_pytensor(name):
    op, rng = SCALAR_OPS[name], np.random.default_rng(0)
    arity = op.nin if op.nin > 0 else getattr(lowering.DIRECT_OPS.get(name), "nin", 2)
    signatures = {(dtype,) * arity for dtype in DTYPES} | {tuple(rng.choice(DTYPES, arity).tolist()) for _ in range(4)}
    supported = set()
    for dtypes in sorted(signatures):
        operands = [make_operand(index, dtype) for index, dtype in enumerate(dtypes)]
        if name == "GammaLn":  # The compiled function is NaN below zero, where no log density uses it.
            operands = [abs(operands[0])]
        expression = build_if_valid(pt.elemwise.Elemwise(op), *operands)
        if expression is not None and assert_matches_pytensor(expression):
            supported.add(dtypes[0])
    assert supported & {"float64", "bool"}


@pytest.mark.parametrize("name", ARRAY_OPERATIONS)
def test_array_operation_matches_pytensor(name):
    expressions = (build_if_valid(ARRAY_OPERATIONS[name], make_operand(0, dtype)) for dtype in DTYPES)
    assert sum(assert_matches_pytensor(expression) for expression in expressions if expression is not None) >= 4


def test_comparisons_at_attained_values_match_pytensor():
    """Range analysis must not decide a comparison with a bound that a step function attains."""
    indicator, other = INPUTS[0] > 0, INPUTS[1] > 0
    steps = [
        indicator + 1.5,
        indicator * 0.25,
        pt.exp(indicator * np.float64(1)),
        abs(indicator * 1.0 - other),
        pt.maximum(INPUTS[0], 0) + 1,
        pt.floor(INPUTS[0]) ** 2,
        (indicator * INPUTS[1]) ** 2,
    ]
    for step, compare in product(steps, (pt.gt, pt.eq)):
        (values,) = evaluate_expressions([step], dict(zip(INPUTS, INPUT_VALUES.reshape(3, -1), strict=True)))
        assert assert_matches_pytensor(compare(step, values.min()))


def test_isnan_matches_pytensor():
    node = (graph := Graph()).add_input()
    (result,) = lowering.Unroller(graph, {INPUTS[0]: np.array([node])}).lower_to_nodes(pt.isnan(pt.log(INPUTS[0])))
    assert evaluate_nodes([result], {node: np.array([-1.0, 1.0])})[0].tolist() == [1, 0]


def test_random_expressions_match_pytensor():
    rng, supported_count = np.random.default_rng(0), 0
    names = "Add", "Add", "Sub", "Mul", "Neg", "Abs", "Sign", "Maximum", "Switch", "GT", "LE", "EQ", "OR", "Invert"
    for _ in range(60):
        dtypes = rng.choice(["bool", "bool", "int8", "uint8", "int64", "float64"], 3).tolist()
        pool = [*map(make_operand, range(3), dtypes, strict=True), *(pt.constant(value) for value in (0, 1, 100))]
        for name in rng.choice(names, 6):
            op = SCALAR_OPS[name]
            operands = [pool[index] for index in rng.integers(len(pool), size=op.nin if op.nin > 0 else 2)]
            operands[0] = pool[-1] if len(pool) > 6 else pool[0]
            if (expression := build_if_valid(pt.elemwise.Elemwise(op), *operands)) is not None:
                pool.append(expression)
        supported_count += assert_matches_pytensor(pool[-1])
    assert supported_count > 30


X = np.linspace(0, 4, 12)
MEANS = {
    "parameter": lambda a, b, mu, x: mu + a * ((b > 2.5) + (b > 3)),
    "parameter by row": lambda a, b, mu, x: mu + a * ((x > b) + (x > b + 1)),
    "indicator by row": lambda a, b, mu, x: mu + a + ((x > b) + (x > b + 1)),
    "data": lambda a, b, mu, x: mu + a + b + ((x > 1) + (x > 2)),
    "regrouped data": lambda a, b, mu, x: mu + (x > 1) + (x > 2) + a + b,
    "component and row": lambda a, b, mu, x: b + a * ((mu > 0) + (x > 2)),
    "int8 overflow": lambda a, b, mu, x: a + b + pt.sign((mu > -9) * 100 + (x > 2) * 100),
}


def build_mixture(mean):
    with pm.Model() as model:
        a, b, mu = pm.Normal("a", 1, 1), pm.Normal("b", 1, 2), pm.Normal("mu", 0, 1, shape=2)
        family = pm.Laplace if mean in ("component and row", "int8 overflow") else pm.Normal
        components = family.dist(MEANS[mean](a, b, mu, pt.as_tensor(X[:, None])), 2.0)
        pm.Mixture("y", [0.5, 0.5], components, observed=X)
    return model


@pytest.mark.parametrize("mean", MEANS)
def test_sampler_likelihood_with_indicators_matches_pymc(mean):
    model, rng = build_mixture(mean), np.random.default_rng(0)
    plan = sampling.plan(model)
    assert plan.engine == "gibbs", plan.reason
    states = [np.stack(part) for part in zip(*(plan.spec.sample_initial_state(rng) for _ in range(2)), strict=True)]
    if mean == "parameter":
        states[-1][:, -1] = 3.5  # Both comparisons of b hold.
        assert plan.spec.get_variables(states)["b"][0] == 3.5
    point = {name: values[0] for name, values in plan.spec.get_variables(states).items()}
    (expected,) = model.compile_logp([model["y"]], sum=False, **FAST_COMPILE_OPTIONS)(point)
    np.testing.assert_allclose(
        compute_state_log_likelihood(plan.spec, states, np.arange(len(X)))[0], expected, rtol=1e-6
    )


def test_audit_detects_an_error_far_from_the_initial_point(monkeypatch):
    monkeypatch.setattr(lowering, "OVERFLOWING_OPS", ())
    assert "the audit found" in sampling.plan(build_mixture("parameter")).reason
