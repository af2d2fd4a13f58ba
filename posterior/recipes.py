"""A builder with its data and options, from which a model is rebuilt in another process or on a subset of rows."""

import inspect
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Executor, Future
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr

from stickbreak.diagnostics.convergence_checks import ConvergenceWarning, convergence
from stickbreak.models.inputs.corpus import prepare_corpus
from stickbreak.models.inputs.formulas import Formula
from stickbreak.models.inputs.validation import Table, as_column, as_table, check_same_rows
from stickbreak.posterior.restoration import SavedDefaults
from stickbreak.sampling.api import sample

ROW_ARGUMENTS = "y", "X", "group", "time", "cohort"
"""The arguments that have a value for each row."""


class Fitted(NamedTuple):
    """A model, its fit, and the recipe that builds the model, if one is available."""

    model: pm.Model
    idata: xr.DataTree
    recipe: Recipe | None = None


@dataclass(frozen=True)
class Recipe:
    """A stored call of a builder. With a `formula`, `X` has the columns from which it computes the predictors.

    Examples
    --------
    >>> from stickbreak import datasets, models, posterior
    >>> wages = datasets.load("wages")
    >>> recipe = posterior.Recipe.of(models.linear_regression, wages["wage"], wages, formula="age + age**2")
    >>> recipe.build().coords["predictor"]
    ('age', 'age**2')
    """

    builder: Callable[..., pm.Model]
    data: dict[str, Any]
    options: dict[str, Any]
    formula: str | None = None
    # A modified copy describes another model, so `dataclasses.replace` resets this field (`init=False`).
    _saved: SavedDefaults | None = field(default=None, init=False, repr=False, compare=False)

    @classmethod
    def of(cls, builder: Callable[..., pm.Model], *arguments: Any, formula: str | None = None, **keywords: Any) -> Self:
        """Store a call of `builder`. The data are the arguments named in `ROW_ARGUMENTS`, or a `corpus`."""
        if not callable(builder):
            raise ValueError(f"builder must be a function such as models.dp_mixture, not {builder!r:.60}.")
        try:
            inspect.signature(builder).bind(*arguments, **keywords)
        except TypeError as error:
            raise ValueError(f"{getattr(builder, '__name__', 'builder')}: {error}.") from None
        bound_arguments = dict(zip(inspect.signature(builder).parameters, arguments, strict=False)) | keywords
        if "corpus" in bound_arguments:
            return cls(
                builder,
                {"corpus": prepare_corpus(bound_arguments.pop("corpus"), bound_arguments.pop("vocabulary", None))},
                bound_arguments,
            )
        data = {name: value for name in ROW_ARGUMENTS if (value := bound_arguments.pop(name, None)) is not None}
        if "y" not in data or (formula is not None and "X" not in data):
            raise ValueError("builder must be given its response as y, and with a formula its columns as X.")
        columns = _convert_to_pandas(data)
        if formula is not None:
            columns["X"] = columns["X"].filter(Formula.parse(formula).columns)
        return cls(builder, columns, bound_arguments, formula)

    @property
    def name(self) -> str:
        """The builder's name."""
        return getattr(self.builder, "__name__", "model")

    def build(self) -> pm.Model:
        """Call the builder. The recipe of a loaded fit builds that fit's model, regardless of the current defaults."""
        data = self.data | ({"X": self.design(self.data["X"])} if self.formula else {})
        if self._saved is None:
            return self.builder(**data, **self.options)
        return self._saved.build_model(self.builder, data | self.options)

    def bind_fit(self, idata: xr.DataTree) -> Self:
        """Return a copy that builds the model with the sizes and constants of `idata`."""
        recipe = replace(self)
        object.__setattr__(recipe, "_saved", SavedDefaults.from_fit(idata))
        return recipe

    def design(self, X: Table) -> Table:
        """Return the predictors that the model expects for the rows `X`, after applying any `formula`."""
        return X if self.formula is None else Formula.parse(self.formula).design(X, self.data["X"])

    def rows(self, chosen: np.ndarray) -> Self:
        """Return a copy with only the rows or documents at the indices `chosen`."""
        if words := self.data.get("corpus"):
            subset = replace(words, counts=words.counts[chosen], documents=words.documents[chosen])
            return replace(self, data={"corpus": subset})
        return replace(self, data={name: values.iloc[chosen] for name, values in self.data.items()})

    def fit(self, **options: Any) -> Fitted:
        """Build the model and call `sampling.sample`, repeating with more components while a truncation is too low.

        It uses the current defaults and suppresses `ConvergenceWarning`, so check `diagnostics.convergence`.
        """
        recipe, parameters = replace(self), inspect.signature(self.builder).parameters
        while True:
            with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
                idata = sample(model := recipe.build(), **options)
            if idata["posterior"].attrs.get("interrupted"):
                raise KeyboardInterrupt
            suggested_sizes = {
                name: value for name, value in convergence(idata).suggested.items() if name in parameters
            }
            if all(recipe.options.get(name) == value for name, value in suggested_sizes.items()):
                return Fitted(model, idata, recipe)
            recipe = replace(recipe, options=recipe.options | suggested_sizes)


def fit_all(
    recipes: Mapping[str, Recipe], *, executor: Executor | None = None, **options: Any
) -> Iterator[tuple[str, Fitted | Exception]]:
    """Yield each name with the result of `Recipe.fit`, or with its exception, so that one failure stops no other fit.

    Without an `executor`, each recipe is fitted lazily in this process. A `random_seed` produces the same draws with or
    without one.
    """
    fit: Any = Recipe.fit if executor is None else _fit_without_model
    tasks = [partial(fit, recipe, **options) for recipe in recipes.values()]
    for name, result in zip(recipes, run_tasks(tasks, executor), strict=True):
        yield name, result if isinstance(result, Exception | Fitted) else Fitted(result[1].build(), *result)


def run_tasks[T](tasks: Iterable[Callable[[], T]], executor: Executor | None) -> Iterator[T | Exception]:
    """Yield each task's result or exception in order, keeping no reference to those already yielded."""
    pending: list[Any] = [task if executor is None else executor.submit(task) for task in tasks]
    try:
        while pending:
            try:
                yield pending.pop(0)() if executor is None else pending.pop(0).result()
            except Exception as error:
                yield error
    finally:
        for future in (item for item in pending if isinstance(item, Future)):
            future.cancel()


def _fit_without_model(recipe: Recipe, **options: Any) -> tuple[xr.DataTree, Any]:
    """Return the fit and its recipe without the model, which is faster to rebuild than to pickle."""
    return recipe.fit(**options)[1:]


def _convert_to_pandas(data: Mapping[str, Table]) -> dict[str, Any]:
    """Return the values of `data` as pandas objects with a common index."""
    check_same_rows(data)
    tables = {name: (as_table if name in ("y", "X") else as_column)(name, values) for name, values in data.items()}
    tables["y"] = tables["y"].squeeze("columns")
    index = next(
        (values.index for values in data.values() if isinstance(values, pd.Series | pd.DataFrame)), tables["y"].index
    )
    return {name: table.set_axis(index) for name, table in tables.items()}
