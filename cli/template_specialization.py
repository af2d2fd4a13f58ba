"""Partial evaluation of a builder's source: substitute options, remove dead branches, and inline blocks with priors."""

import ast
import copy
import inspect
import textwrap
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pymc as pm

from stickbreak import models

VALIDATOR_NAMES = "check_choice", "check_count", "check_positive", "check_probability"
NON_INLINED_BLOCKS = (models.stick_breaking,)
"""The sampler recognizes these weights by their block, so the call is not inlined."""


def parse_function(function: Callable[..., Any]) -> ast.FunctionDef:
    """Return the syntax tree of `function`."""
    (node,) = ast.parse(textwrap.dedent(inspect.getsource(function))).body
    assert isinstance(node, ast.FunctionDef)
    return node


def has_priors(function: Any) -> bool:
    """Return whether `function` is an inlinable block that creates a PyMC random variable, directly or indirectly."""
    if (
        not inspect.isfunction(function)
        or not function.__module__.startswith(models.__name__)
        or function in NON_INLINED_BLOCKS
    ):
        return False
    for callee in (node.func for node in ast.walk(parse_function(function)) if isinstance(node, ast.Call)):
        module, _, name = ast.unparse(callee).partition(".")
        if hasattr(getattr(pm, name, None), "dist") if module == "pm" else has_priors(function.__globals__.get(module)):
            return True
    return False


def specialize_builder(
    builder: Callable[..., Any], options: Mapping[str, Any], expression_values: Mapping[str, Any]
) -> list[ast.stmt]:
    """Return the statements of `builder` specialized to `options`.

    `expression_values` maps the source of expressions about the data to their values.
    """
    node = parse_function(builder)
    assigned_names = {
        child.id for child in ast.walk(node) if isinstance(child, ast.Name) and isinstance(child.ctx, ast.Store)
    }
    substitutions: dict[str, ast.expr] = {name: _create_literal(value) for name, value in options.items()}
    return _Specializer(
        builder,
        substitutions,
        expression_values,
        assigned_names | (inspect.signature(builder).parameters.keys() - options),
        True,
    ).rewrite_statements(node.body[1:])


def _create_literal(value: Any) -> ast.expr:
    text = f"np.array({value.tolist()})" if isinstance(value, np.ndarray) else repr(value)
    return ast.Constant(value) if isinstance(value, int | float) else ast.parse(text, mode="eval").body


def _create_assignment(target: ast.expr, value: ast.expr) -> list[ast.stmt]:
    return [] if ast.unparse(target) == ast.unparse(value) else [ast.Assign([target], value, lineno=0)]


class _Specializer(ast.NodeTransformer):
    """Specializes one function. `substitutions` maps its names to expressions, and `used_names` are reserved."""

    def __init__(
        self,
        function: Any,
        substitutions: dict[str, ast.expr],
        expression_values: Mapping[str, Any],
        used_names: set[str],
        is_top_level: bool,
    ):
        self.function, self.substitutions, self.expression_values, self.used_names, self.is_top_level = (
            function,
            substitutions,
            expression_values,
            used_names,
            is_top_level,
        )
        self.emitted_statements: list[ast.stmt] = []
        self.return_target: ast.expr | None = None

    def rewrite_statements(self, statements: list[ast.stmt]) -> list[ast.stmt]:
        """Return `statements` specialized. In an inlined block, a return becomes an assignment to `return_target`."""
        rewritten: list[ast.stmt] = []
        for index, node in enumerate(statements):
            self.emitted_statements = rewritten
            if isinstance(node, ast.If):
                has_return = isinstance(node.body[-1], ast.Return)
                test, else_body = self.visit(node.test), node.orelse + statements[index + 1 :] * has_return
                if isinstance(test, ast.Constant):
                    rewritten += self.rewrite_statements(node.body if test.value else else_body)
                else:
                    rewritten.append(
                        ast.If(test, self.rewrite_statements(node.body), self.rewrite_statements(else_body))
                    )
                if has_return:
                    break
            elif isinstance(node, ast.With):
                rewritten.append(
                    ast.With([self.visit(item) for item in node.items], self.rewrite_statements(node.body), lineno=0)
                )
            elif isinstance(node, ast.Assign):
                self._rewrite_assignment(node.targets[0], node.value)
            elif isinstance(node, ast.Return) and self.return_target and node.value:
                rewritten += _create_assignment(
                    self.return_target, self._rewrite_return_value(node.value, self.return_target)
                )
            elif not isinstance(getattr(new_node := self.visit(node), "value", None), ast.Constant):
                rewritten.append(new_node)
        return rewritten

    def _rewrite_assignment(self, target: ast.expr, value: ast.expr) -> None:
        if isinstance(value, ast.IfExp) and isinstance(test := self.visit(copy.deepcopy(value.test)), ast.Constant):
            return self._rewrite_assignment(target, value.body if test.value else value.orelse)
        if isinstance(target, ast.Tuple) and isinstance(value, ast.Tuple):  # No block swaps two names.
            for pair in zip(target.elts, value.elts, strict=True):
                self._rewrite_assignment(*pair)
            return None
        if self._is_inlined_call(value):
            arguments = self._bind_arguments(value)
            self.emitted_statements += self._inline_call(value, arguments, self._rename_target(target))
        elif isinstance(new_value := self.visit(value), ast.Constant | ast.Name) and isinstance(target, ast.Name):
            self.substitutions[target.id] = new_value
        else:
            self.emitted_statements += _create_assignment(self._rename_target(target), new_value)
        return None

    def _rename_target(self, target: ast.expr) -> ast.expr:
        """Return `target`, with unused names in place of an inlined block's local names."""
        if isinstance(target, ast.Tuple):
            return ast.Tuple([self._rename_target(element) for element in target.elts])
        assert isinstance(target, ast.Name)
        self.substitutions[target.id] = (
            ast.Name(target.id) if self.is_top_level else self._create_unique_name(target.id)
        )
        return self.substitutions[target.id]

    def _create_unique_name(self, name: str) -> ast.Name:
        candidates = (name if suffix == 1 or name == "_" else f"{name}_{suffix}" for suffix in range(1, 100))
        self.used_names.add(
            unique_name := next(
                candidate for candidate in candidates if candidate not in self.used_names or candidate == "_"
            )
        )
        return ast.Name(unique_name)

    def _is_inlined_call(self, node: ast.expr) -> bool:
        return isinstance(node, ast.Call) and has_priors(self.function.__globals__.get(ast.unparse(node.func)))

    def _rewrite_return_value(self, node: ast.expr, target: ast.expr) -> ast.expr:
        if isinstance(node, ast.IfExp) and isinstance(test := self.visit(copy.deepcopy(node.test)), ast.Constant):
            return self._rewrite_return_value(node.body if test.value else node.orelse, target)
        if not self._is_inlined_call(node):
            return self.visit(node)
        arguments = self._bind_arguments(node)
        self.emitted_statements += self._inline_call(node, arguments, target)
        return target

    def _bind_arguments(self, call: Any) -> dict[str, ast.expr]:
        """Bind the arguments of `call` to its parameters. An argument that contains a call is assigned to a name."""
        signature = inspect.signature(self.function.__globals__[call.func.id])
        bound = signature.bind(
            *map(self.visit, call.args), **{keyword.arg: self.visit(keyword.value) for keyword in call.keywords}
        )
        arguments = {
            name: _create_literal(parameter.default)
            for name, parameter in signature.parameters.items()
            if name not in bound.arguments
        }
        for name, value in bound.arguments.items():
            arguments[name] = (
                self._create_unique_name(name)
                if any(isinstance(child, ast.Call) for child in ast.walk(value))
                else value
            )
            self.emitted_statements += _create_assignment(arguments[name], value)
        return arguments

    def _inline_call(self, call: Any, arguments: dict[str, ast.expr], target: ast.expr) -> list[ast.stmt]:
        block = self.function.__globals__[call.func.id]
        specializer = _Specializer(block, arguments, self.expression_values, self.used_names, False)
        specializer.return_target, node = target, parse_function(block)
        return specializer.rewrite_statements(node.body[1:] if ast.get_docstring(node) else node.body)

    def visit(self, node: Any) -> Any:
        """Rewrite the expression `node`, and replace it with a constant if its value is known."""
        if self._is_inlined_call(node):
            arguments = self._bind_arguments(node)
            name = arguments.get("name")
            result = self._create_unique_name(
                str(name.value) if isinstance(name, ast.Constant) else node.func.id.strip("_").split("_")[-1]
            )
            self.emitted_statements += self._inline_call(node, arguments, result)
            return result
        if isinstance(node, ast.IfExp) and isinstance(test := self.visit(copy.deepcopy(node.test)), ast.Constant):
            return self.visit(node.body if test.value else node.orelse)
        if isinstance(node, ast.Name):
            global_value = self.function.__globals__.get(node.id)
            is_constant = node.id.isupper() and isinstance(global_value, int | float)
            if isinstance(global_value, np.ndarray) and node.id not in self.used_names:
                self.emitted_statements += _create_assignment(
                    self._create_unique_name(node.id), _create_literal(global_value)
                )
            return copy.deepcopy(
                self.substitutions.get(node.id, _create_literal(global_value) if is_constant else node)
            )
        return self._fold_constants(self.generic_visit(node))

    def _fold_constants(self, node: Any) -> Any:
        source = ast.unparse(node) if isinstance(node, ast.expr) else ""
        if source in self.expression_values:
            return ast.Constant(self.expression_values[source])
        if source == "pm.modelcontext(None)":
            return ast.Name("model")
        operands = [child for child in ast.iter_child_nodes(node) if isinstance(child, ast.expr)]
        if isinstance(node, ast.Compare) and isinstance(node.ops[0], ast.Is | ast.IsNot):
            operand_source = ast.unparse(node.left)  # Whether a variance floor exists depends on the data.
            return (
                node
                if operand_source.endswith("floor")
                else ast.Constant((operand_source == "None") == isinstance(node.ops[0], ast.Is))
            )
        if (
            isinstance(node, ast.Call)
            and ast.unparse(node.func) in VALIDATOR_NAMES
            and all(map(_is_literal, operands[1:]))
        ):
            return ast.Constant(self.function.__globals__[ast.unparse(node.func)](*map(ast.literal_eval, node.args)))
        has_boolean = any(isinstance(operand, ast.Constant) and isinstance(operand.value, bool) for operand in operands)
        is_logical = isinstance(node, ast.Compare | ast.BoolOp) or (
            isinstance(node, ast.BinOp | ast.UnaryOp) and has_boolean
        )
        if is_logical and all(map(_is_literal, operands)):
            return ast.Constant(eval(source))  # Only the builder's source and literals are evaluated.
        if isinstance(node, ast.BinOp) and has_boolean:
            node.left, node.right = (
                ast.Constant(int(operand.value))
                if isinstance(operand, ast.Constant) and isinstance(operand.value, bool)
                else operand
                for operand in operands
            )
        if isinstance(node, ast.JoinedStr) and all(
            isinstance(getattr(operand, "value", 0), str | ast.Constant) for operand in operands
        ):
            return ast.Constant(eval(source))
        if isinstance(node, ast.Tuple):
            element_groups = [
                getattr(operand.value, "elts", [operand]) if isinstance(operand, ast.Starred) else [operand]
                for operand in operands
            ]
            node.elts = [element for group in element_groups for element in group]
        if isinstance(node, ast.Call):
            self._drop_defaults(node)
        return node

    def _drop_defaults(self, call: ast.Call) -> None:
        function = self.function.__globals__.get(ast.unparse(call.func))
        parameters = inspect.signature(function).parameters if inspect.isfunction(function) else {}
        defaults = {"dims": "None"} | {name: repr(parameter.default) for name, parameter in parameters.items()}
        call.keywords = [
            keyword for keyword in call.keywords if ast.unparse(keyword.value) != defaults.get(keyword.arg or "")
        ]
        while not call.keywords and 0 < len(call.args) <= len(parameters):
            if ast.unparse(call.args[-1]) != defaults[list(parameters)[len(call.args) - 1]]:
                break
            call.args.pop()


def _is_literal(node: ast.expr) -> bool:
    return isinstance(node, ast.Constant) or (
        isinstance(node, ast.Tuple | ast.List) and all(map(_is_literal, node.elts))
    )


def generate_imports(source: str) -> list[str]:
    """Return the import statements that `source` needs."""
    names = {node.id for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Name)}
    names -= {
        node.id
        for node in ast.walk(ast.parse(source))
        if isinstance(getattr(node, "ctx", None), ast.Store) and isinstance(node, ast.Name)
    }
    lines = [line for name, line in LIBRARY_IMPORTS.items() if name in names]
    blocks = sorted(names & set(models.__all__))
    return [
        *lines,
        "",
        "from stickbreak import datasets, diagnostics, posterior, sampling",
        f"from stickbreak.models import ({', '.join(blocks)})",
    ]


LIBRARY_IMPORTS = {
    "np": "import numpy as np",
    "pd": "import pandas as pd",
    "pm": "import pymc as pm",
    "pt": "import pytensor.tensor as pt",
    "ArrayLike": "from numpy.typing import ArrayLike",
    "special": "from scipy import special",
}
