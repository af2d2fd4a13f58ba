"""Predictors from a formula. A formula may come from a saved file, so it is never run as Python."""

import ast
import re
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from stickbreak.models.inputs.encoding import MAX_TERMS, Encoding
from stickbreak.models.inputs.validation import Table, as_numbers, as_table, as_text, reject_missing, reject_rows

MAX_FORMULA_LENGTH, MAX_PRODUCTS = 2_000, 12
FUNCTIONS: dict[str, Any] = {"log": np.log, "exp": np.exp, "sqrt": np.sqrt, "abs": np.abs, "I": np.positive}
OPERATORS: dict[type, Any] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.Pow: np.power,
}
NAME_PATTERN = re.compile(r"`([^`]+)`|(?<![\w.])([^\W\d][\w.]*+)(?!\s*\()")
POWER_PATTERN = re.compile(r"(v\d+|\w+\([^()]*\))\s*\*\*\s*(-?[\d.]+)")
GRAMMAR_HINT = (
    "A formula has columns, a:b, a*b, a**2, C(a), I(a / b), log, exp, sqrt and abs. Put odd names in `backticks`."
)


@dataclass(frozen=True)
class Formula:
    """A formula's response, if it has one, the columns on its right, and its terms as products of factors.

    Examples
    --------
    >>> from stickbreak import models
    >>> table = {"age": [20, 30, 40], "arm": ["a", "b", "b"]}
    >>> list(models.Formula.parse("pay ~ age * arm + age**2").design(table))
    ['age', 'arm', 'age**2', 'age:arm[T.b]']
    """

    response: str | None
    columns: list[str]
    terms: list[tuple[str, ...]]

    @classmethod
    def parse(cls, text: str) -> Self:
        """Parse ``y ~ terms``, or the terms alone. Unlike in R, ``age**2`` and ``age^2`` are the square."""
        import formulaic
        from formulaic.parser.algos.tokenize import tokenize

        if not isinstance(text, str) or len(text) > MAX_FORMULA_LENGTH:
            raise ValueError(f"formula must be text of at most {MAX_FORMULA_LENGTH:,} characters.")
        column_indices: dict[str, int] = {}
        *left, right = NAME_PATTERN.sub(
            lambda match: f"v{column_indices.setdefault(match[1] or match[2], len(column_indices))}", text
        ).split("~")
        if [token.strip() for token in left] not in ([], ["v0"]) or (left and re.search(r"\bv0\b", right)):
            raise ValueError(
                "formula must have just the response on the left of its ~. For a logarithm, use transform."
            )
        right = POWER_PATTERN.sub(r"I(\1**\2)", right.replace("^", "**"))
        try:
            operators = [str(token) for token in tokenize(right) if token.kind == token.Kind.OPERATOR]
            if set(operators) - {*"+-*:"} or operators.count("*") > MAX_PRODUCTS:
                raise SyntaxError
            terms = [tuple(factor.expr for factor in term.factors) for term in formulaic.Formula(right)]
        except formulaic.errors.FormulaicError, SyntaxError, RecursionError:
            raise ValueError(f"formula {text!r:.80} cannot be read. {GRAMMAR_HINT}") from None
        if ("1",) not in terms or not 1 < len(terms) <= MAX_TERMS:
            raise ValueError(f"formula must keep the intercept, and have from 1 to {MAX_TERMS} other terms.")
        factors = [
            tuple(re.sub(r"\bv(\d+)", lambda v: f"v{int(v[1]) - len(left)}", f) for f in term) for term in terms[1:]
        ]
        return cls(next(iter(column_indices)) if left else None, [*column_indices][len(left) :], factors)

    @property
    def factors(self) -> list[str]:
        """The columns that the formula uses only as categorical, in ``C()``."""
        expressions = {factor for term in self.terms for factor in term}
        uses = [
            {expression for expression in expressions if re.search(rf"\bv{index}\b", expression)}
            for index in range(len(self.columns))
        ]
        return [name for index, name in enumerate(self.columns) if uses[index] == {f"C(v{index})"}]

    def design(self, X: Table, like: Table | None = None) -> pd.DataFrame:
        """Return the predictors for a builder. For new rows, `like` is the fitted table, whose categories are used."""
        values = self._evaluate_factors(table := as_table("X", X))
        levels = Encoding.from_table(values if like is None else self._evaluate_factors(as_table("X", like))).levels
        for key, column in values.items():
            if categories := levels[key]:
                text = as_text(column).rename(self._format_label(key))
                reject_rows(
                    "X",
                    text,
                    ~text.isin(categories),
                    "a category not seen in fitting",
                    f"The fit knows {categories!s:.80}.",
                )
                values[key] = pd.Categorical(text, categories)
        main_effects = {self._format_label(term[0]): values[term[0]] for term in self.terms if len(term) == 1}
        return pd.DataFrame(main_effects | self._encode_interactions(values, levels), table.index)

    def _evaluate_factors(self, table: pd.DataFrame) -> pd.DataFrame:
        for name in (column for column in self.columns if column not in table):
            raise ValueError(f"formula names {name!r}, which is not among the columns {', '.join(table)!s:.200}.")
        return pd.DataFrame({factor: self._evaluate_factor(factor, table) for term in self.terms for factor in term})

    def _evaluate_factor(self, factor: str, table: pd.DataFrame) -> pd.Series:
        if column_match := re.fullmatch(r"v(\d+)|C\(v(\d+)\)", factor):
            reject_missing("X", column := table[self.columns[int(column_match[1] or column_match[2])]])
            return column if column_match[1] else column.astype("category")
        with np.errstate(all="ignore"):
            column = pd.Series(
                self._evaluate_node(ast.parse(factor, mode="eval").body, table),
                table.index,
                name=self._format_label(factor),
            )
        reject_rows("X", column, ~np.isfinite(column), "no finite value", "Change the formula, or drop those rows.")
        return column

    def _evaluate_node(self, node: ast.expr, table: pd.DataFrame) -> Any:
        match node:
            case ast.Name(id=name) if re.fullmatch(r"v\d+", name):
                return as_numbers("X", table[self.columns[int(name[1:])]])
            case ast.Constant(value=int() | float() as number) if abs(number) < 1e100:
                return float(number)
            case ast.UnaryOp(op=ast.USub(), operand=operand):
                return -self._evaluate_node(operand, table)
            case ast.BinOp(left=left, op=op, right=right) if type(op) in OPERATORS:
                return OPERATORS[type(op)](self._evaluate_node(left, table), self._evaluate_node(right, table))
            case ast.Call(func=ast.Name(id=name), args=[operand], keywords=[]) if name in FUNCTIONS:
                return FUNCTIONS[name](self._evaluate_node(operand, table))
        raise ValueError(
            f"formula has {self._format_label(ast.unparse(node))!r:.60}, which cannot be read. {GRAMMAR_HINT}"
        )

    def _format_label(self, factor: str) -> str:
        text = re.sub(r"^[IC]\((.*)\)$", r"\1", factor).replace(" ** ", "**")
        return re.sub(r"\bv(\d+)\b", lambda match: self.columns[int(match[1])], text)

    def _encode_interactions(self, values: pd.DataFrame, levels: dict[str, list[str]]) -> dict[str, np.ndarray]:
        """Encode the interaction terms with formulaic, to which factors and categories are passed as numbers only."""
        from formulaic import model_matrix

        keys, sizes = (
            list(values),
            [np.prod([len(levels[key]) or 1 for key in term], dtype=float) for term in self.terms],
        )
        if sum(sizes) > 2 * MAX_TERMS:
            raise ValueError(f"formula makes about {sum(sizes):,.0f} terms and the limit is {MAX_TERMS}. Use fewer.")
        encoded = {
            f"f{index}": values[key].cat.rename_categories(range(len(levels[key]))).array
            if levels[key]
            else as_numbers("X", values[key])
            for index, key in enumerate(keys)
        }
        text = " + ".join(":".join(f"f{keys.index(key)}" for key in term) for term in self.terms)
        matrix = model_matrix(text, pd.DataFrame(encoded), context={})

        def format_term(match: re.Match[str]) -> str:
            key = keys[int(match[1])]
            return self._format_label(key) + (f"[{match[2] or ''}{levels[key][int(match[3])]}]" if match[3] else "")

        column_indices = [
            index for term, indices in matrix.model_spec.term_indices.items() if term.degree > 1 for index in indices
        ]
        return {
            re.sub(r"f(\d+)(?:\[(T\.)?(\d+)\])?", format_term, matrix.columns[index]): matrix.iloc[:, index].to_numpy(
                float
            )
            for index in column_indices
        }
