"""Lowering of a PyTensor expression to an array of IR nodes, one per entry."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial, reduce
from itertools import accumulate
from math import inf, log, pi, sqrt
from typing import Any

import numpy as np
from pytensor.compile.builders import OpFromGraph
from pytensor.graph.basic import Variable
from pytensor.raise_op import CheckAndRaise
from pytensor.tensor.elemwise import CAReduce, Elemwise
from scipy import special

from stickbreak.compiler.errors import UnsupportedModelError
from stickbreak.compiler.graph.evaluation import evaluate_expressions, infer_shapes
from stickbreak.compiler.graph.queries import get_core_op
from stickbreak.compiler.ir.dtypes import apply_overflow, cast_node, is_within
from stickbreak.compiler.ir.expressions import MAX_NODES, Graph, Node

# By the name of PyTensor's scalar op: a bytecode operation, or a function of `Graph.apply` and the operands.
DIRECT_OPS = {
    **{"Sub": np.subtract, "TrueDiv": np.divide, "Pow": np.power, "Sqrt": np.sqrt, "Abs": np.abs, "Cos": np.cos},
    **{"Log": np.log, "Log1p": np.log1p, "Exp": np.exp, "Expm1": np.expm1, "Floor": np.floor, "Switch": np.where},
    **{"LT": np.less, "LE": np.less_equal, "EQ": np.equal, "Sigmoid": special.expit, "GammaLn": special.gammaln},
    **{"Erf": special.erf, "Erfc": special.erfc, "Erfcx": special.erfcx, "I0e": special.i0e},
    **{"GammaInc": special.gammainc, "GammaIncC": special.gammaincc, "GammaIncInv": special.gammaincinv},
    **{"BetaInc": special.betainc, "BetaIncInv": special.betaincinv},
}
VARIADIC_OPS = {"Add": np.add, "Mul": np.multiply, "Maximum": np.maximum, "Minimum": np.minimum}
VARIADIC_OPS |= {"AND": np.minimum, "OR": np.maximum}
COMPOSITE_OPS: dict[str, Callable[..., Any]] = {
    "Neg": lambda f, a: -a,
    "Sqr": lambda f, a: a * a,
    "Reciprocal": lambda f, a: 1 / a,
    "Identity": lambda f, a: a,
    "GT": lambda f, a, b: f(np.less, b, a),
    "GE": lambda f, a, b: f(np.less_equal, b, a),
    "NEQ": lambda f, a, b: 1 - f(np.equal, a, b),
    "IsNan": lambda f, a: 1 - f(np.equal, a, a),
    "IsInf": lambda f, a: f(np.equal, f(np.abs, a), inf),
    "Sign": lambda f, a: f(np.less, 0, a) - f(np.less, a, 0),
    "Clip": lambda f, a, low, high: f(  # If low > high, PyTensor gives low for a < low and otherwise high.
        np.where,
        f(np.minimum, f(np.less, high, low), f(np.less, a, low)),
        low,
        f(np.minimum, f(np.maximum, a, low), high),
    ),
    "Softplus": lambda f, a: f(np.logaddexp, 0, a),
    "Log1mexp": lambda f, a: f(
        np.where, f(np.less, a, -log(2)), f(np.log1p, -f(np.exp, a)), f(np.log, -f(np.expm1, a))
    ),
    "Tanh": lambda f, a: 2 * f(special.expit, 2 * a) - 1,
    "Sin": lambda f, a: f(np.cos, a - pi / 2),
    "Erfinv": lambda f, a: f(special.ndtri, (1 + a) / 2) / sqrt(2),
    "Erfcinv": lambda f, a: f(special.ndtri, a / 2) / -sqrt(2),
}
# Operations that only rearrange entries, each with the slice of its inputs that holds the data.
FIRST_INPUT, ALL_INPUTS = slice(0, 1), slice(None)
DATA_MOVEMENT_OPS = dict.fromkeys(
    ("DimShuffle", "Subtensor", "AdvancedSubtensor", "AdvancedSubtensor1", "Reshape"), FIRST_INPUT
)
DATA_MOVEMENT_OPS |= dict.fromkeys(("Alloc", "SpecifyShape", "ViewOp", "Split", "ExtractDiag"), FIRST_INPUT)
DATA_MOVEMENT_OPS |= {"MakeVector": ALL_INPUTS, "Join": ALL_INPUTS}
OVERFLOWING_OPS = "Add", "Sub", "Mul", "Neg", "Abs", "Sqr", "Pow", "Invert", "Dot", "CumOp"
"""The operations whose exact result can lie outside the limits of a boolean or integer output dtype."""
PASS_THROUGH_OPS = "ScalarFromTensor", "TensorFromScalar", "DeepCopyOp"


class Unroller:
    """Lowers expressions to arrays of nodes, or of numbers if they are constant.

    `conditions` collects the parameter checks that interval analysis could not decide.
    """

    def __init__(self, graph: Graph, values: Mapping[Variable, Any]) -> None:
        self.graph, self.values, self.conditions = graph, dict(values), dict[Node, None]()

    def lower_to_nodes(self, expression: Variable) -> np.ndarray:
        """Return `expression` as an array of nodes, even if it is constant."""
        return self.map_entries(lambda node: node, self(expression))

    def __call__(self, expression: Variable) -> np.ndarray:
        if expression not in self.values:
            node = expression.owner
            results = evaluate_expressions([expression]) if node is None else self._apply(node)
            self.values.update(zip(node.outputs if node else [expression], map(np.asarray, results), strict=True))
        return self.values[expression]

    def map_entries(self, function: Callable[..., Any], *arrays: Any) -> np.ndarray:
        """Apply `function`, a function of nodes, elementwise to the broadcast `arrays`."""
        if np.broadcast(*arrays, 0).size > MAX_NODES:
            raise UnsupportedModelError(f"it has an array of more than {MAX_NODES:,} random entries")
        as_node = self.graph.as_node
        with np.errstate(all="ignore"):
            result = np.frompyfunc(lambda *entries: as_node(function(*map(as_node, entries))), len(arrays), 1)(*arrays)
        return np.asarray(result, dtype=object)

    def lower_random_variable(self, node: Any) -> Sequence[Any]:
        """Return the outputs of a random variable that is not in `values`. This class raises an error."""
        raise UnsupportedModelError("it uses a random variable that is not part of the model")

    def lower_inner_graph(self, node: Any, inputs: Sequence[Any]) -> list[np.ndarray]:
        """Lower the inner graph of an `OpFromGraph` at `inputs`."""
        inner = type(self)(self.graph, dict(zip(node.op.inner_inputs, inputs, strict=True)))
        inner.conditions = self.conditions
        return [inner(output) for output in node.op.inner_outputs]

    def _apply(self, node: Any) -> Sequence[Any]:
        op, name = node.op, type(get_core_op(node.outputs[0])).__name__
        if hasattr(op, "ndim_supp"):
            return self.lower_random_variable(node)
        if name in ("Shape", "Shape_i", "Second"):
            source = node.inputs[0]
            is_unbound_rv = source not in self.values and source.owner and hasattr(source.owner.op, "ndim_supp")
            shape = infer_shapes([source])[0] if is_unbound_rv and type(self) is Unroller else self(source).shape
            if name == "Second":
                return [np.broadcast_arrays(np.broadcast_to(0, shape), self(node.inputs[1]))[1]]
            return [np.array(shape if name == "Shape" else shape[op.i], np.int64)]
        inputs = [self(variable) for variable in node.inputs]
        if isinstance(op, CheckAndRaise):
            self.add_conditions(*(condition for conditions in inputs[1:] for condition in conditions.flat))
            return inputs[:1]
        if name in PASS_THROUGH_OPS:
            return inputs
        inputs = [  # An empty array holds no node, and NumPy knows the identity of each reduction.
            value.astype(variable.dtype) if value.dtype == object and not value.size else value
            for variable, value in zip(node.inputs, inputs, strict=True)
        ]
        if all(value.dtype != object for value in inputs):
            with np.errstate(all="ignore"):
                return evaluate_expressions(node.outputs, dict(zip(node.inputs, inputs, strict=True)))
        return self._apply_to_nodes(node, name, inputs)

    def _apply_to_nodes(self, node: Any, name: str, inputs: list[np.ndarray]) -> Sequence[Any]:
        """Lower an operation on arrays of nodes, with the semantics of its output dtype."""
        op, dtype = node.op, np.dtype(node.outputs[0].dtype)
        if name == "Cast":
            return [
                self.map_entries(partial(cast_node, source=np.dtype(node.inputs[0].dtype), target=dtype), inputs[0])
            ]
        if name in ("AND", "OR") and dtype.kind != "b":
            self.map_entries(partial(_validate_logical_operands, name), *inputs)
        if isinstance(op, CAReduce) and name in VARIADIC_OPS:
            results: Sequence[Any] = [self._reduce_axes(VARIADIC_OPS[name], inputs[0], op.axis)]
        elif isinstance(op, Elemwise):
            results = [self.map_entries(self._get_elementwise_function(name, dtype), *inputs)]
        else:
            results = self._apply_array_op(node, name, inputs)
        if dtype.kind == "f" or name not in OVERFLOWING_OPS:
            return results
        wrapped = self.map_entries(partial(apply_overflow, dtype=dtype), results[0])
        if name == "CumOp" and (wrapped != results[0]).any():  # PyTensor's backends differ on whether this wraps.
            raise UnsupportedModelError(f"it accumulates {dtype} values that may overflow; cast them to float64")
        return [wrapped]

    def _get_elementwise_function(self, name: str, dtype: np.dtype) -> Callable[..., Any]:
        apply = self.graph.apply
        if name == "Invert":
            return lambda operand: (1 if dtype.kind == "b" else -1) - operand
        if name == "Pow" and dtype.kind != "f":
            return _compute_integer_power
        if name in VARIADIC_OPS:
            return lambda *operands: reduce(partial(apply, VARIADIC_OPS[name]), operands)
        if name not in DIRECT_OPS and name not in COMPOSITE_OPS:
            raise UnsupportedModelError(f"it uses the operation {name}")
        return partial(apply, DIRECT_OPS[name]) if name in DIRECT_OPS else partial(COMPOSITE_OPS[name], apply)

    def _apply_array_op(self, node: Any, name: str, inputs: list[np.ndarray]) -> Sequence[Any]:
        op, first, core = node.op, inputs[0], get_core_op(node.outputs[0])
        if name == "LogSumExp" and op is core:
            return [self._reduce_axes(np.logaddexp, first, op.axis)]
        if name == "LogAddExp":
            return [self.map_entries(partial(self.graph.apply, np.logaddexp), *inputs)]
        if isinstance(op, OpFromGraph):
            return self.lower_inner_graph(node, inputs)
        if name == "Dot" and min(first.ndim, inputs[1].ndim) >= 2:
            products = self.map_entries(lambda a, b: a * b, first[..., None], inputs[1][..., None, :, :])
            return [self._reduce_axes(np.add, products, (-2,))]
        if name == "CumOp" and op is core:
            accumulate_op = partial(self.graph.apply, np.add if op.mode == "add" else np.multiply)
            return [np.apply_along_axis(lambda vector: np.array([*accumulate(vector, accumulate_op)]), op.axis, first)]
        if name in ("IncSubtensor", "AdvancedIncSubtensor") and op is core and not op.set_instead_of_inc:
            raise UnsupportedModelError("it adds to some entries of an array")
        data_inputs = slice(0, 2) if name in ("IncSubtensor", "AdvancedIncSubtensor") else DATA_MOVEMENT_OPS.get(name)
        if data_inputs is None:
            raise UnsupportedModelError(f"it uses the operation {name}")
        entries, source_indices = trace_source_indices(node, inputs, data_inputs)
        return [self.map_entries(lambda entry: entry, entries[indices]) for indices in source_indices]

    def _reduce_axes(self, op: Any, array: np.ndarray, axis: Any) -> np.ndarray:
        axes = tuple(range(array.ndim)) if axis is None else tuple(np.atleast_1d(axis).tolist())
        array = np.moveaxis(array, axes, range(-len(axes), 0))
        result = np.empty(array.shape[: array.ndim - len(axes)], object)
        for index in np.ndindex(result.shape):
            result[index] = self.graph.reduce_pairwise(np.ravel(array[index]), op)
        return result

    def add_conditions(self, *conditions: Any) -> None:
        """Record `conditions`, splitting conjunctions and dropping those that are always true."""
        for node in map(self.graph.as_node, conditions):
            if node.op is np.minimum:
                self.add_conditions(*node.operands)
            elif not node.equals(1):
                self.conditions[node] = None


def _validate_logical_operands(name: str, *operands: Node) -> Node:
    """Raise `UnsupportedModelError` unless all `operands` are 0 or 1, where the bitwise op `name` is a logical one."""
    if not all(is_within(operand, 0, 1) for operand in operands):
        raise UnsupportedModelError(f"it uses the bitwise operation {name} on integers")
    return operands[0]


def _compute_integer_power(base: Node, exponent: Node) -> Node:
    """Return `base ** exponent` as a product, which has a range that shows whether it can overflow."""
    if exponent.dependency_mask or not 0 <= exponent.low < 64:
        raise UnsupportedModelError("it raises an integer to an integer power that is not a constant from 0 to 63")
    return base.graph.reduce_pairwise([1.0, *[base] * int(exponent.low)], np.multiply)


def trace_source_indices(
    node: Any, inputs: Sequence[np.ndarray], data_inputs: slice
) -> tuple[np.ndarray, list[np.ndarray]]:
    """Return the concatenated entries of `inputs[data_inputs]`, and for each output of `node` its indices into them."""
    placeholders, values, entries = [variable.type() for variable in node.inputs], list(inputs), np.empty(0, object)
    for index in range(len(inputs))[data_inputs]:
        placeholders[index] = node.inputs[index].type.clone(dtype="float64")()
        values[index] = len(entries) + np.arange(inputs[index].size, dtype=float).reshape(inputs[index].shape)
        entries = np.append(entries, inputs[index])
    if any(value.dtype == object for value in values):
        raise UnsupportedModelError("it has an index or a shape that is random")
    bindings = dict(zip(placeholders, values, strict=True))
    op = type(node.op)("float64") if type(node.op).__name__ == "MakeVector" else node.op
    return entries, [
        indices.astype(np.int64) for indices in evaluate_expressions(op.make_node(*placeholders).outputs, bindings)
    ]
