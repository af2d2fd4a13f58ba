"""Specs of a model's observed mixture: its weights, components and unit of allocation, independent of their priors."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm
from pytensor.graph.basic import Variable

from stickbreak.compiler.graph.evaluation import evaluate_expressions, vectorize_expressions
from stickbreak.compiler.graph.indexing import sum_terms
from stickbreak.compiler.graph.queries import find_parents
from stickbreak.compiler.graph.scopes import find_variable
from stickbreak.compiler.likelihood.families import (
    FamilySpec,
)

type DrawEvaluator = Callable[..., list[np.ndarray]]


@dataclass(frozen=True)
class Grouping:
    """The assignment of rows to groups: the index `variable` in the graph, its value `index`, and the group count."""

    variable: Variable
    index: np.ndarray
    group_count: int


@dataclass(frozen=True)
class LikelihoodSpec:
    """``y_i ~ sum_k weights_k family(parameters_k)``, shifted by ``shift_i``. A non-mixture has one component.

    Attributes
    ----------
    is_log_scale
        Whether `family` describes the logarithm of `y`.
    weights
        One vector, or a table with a row for each of the `groups`.
    slots
        For each row of `weights`, the index of the component that each weight belongs to.
    parameters
        Expressions whose first axis is the component, or has length one where components share the value.
    shift_terms
        The terms of the mean that all components share, each a vector over rows.
    """

    model: pm.Model
    name: str
    y: np.ndarray
    is_log_scale: bool
    family: FamilySpec
    weights: Variable
    slots: np.ndarray
    parameters: dict[str, Variable]
    shift_terms: list[Variable]
    n_components: int
    groups: Grouping | None

    @property
    def transformed_y(self) -> np.ndarray:
        """The response on the scale that `family` describes."""
        return np.log(self.y) if self.is_log_scale else self.y

    @property
    def is_allocated_by_group(self) -> bool:
        """Whether the unit of allocation is the group rather than the row."""
        return False

    @property
    def has_subjects(self) -> bool:
        """Whether groups are subjects, so that the natural prediction is for a new group."""
        return False

    @property
    def n_units(self) -> int:
        """The number of units of allocation: groups or rows."""
        return self.groups.group_count if self.groups and self.is_allocated_by_group else len(self.y)

    @property
    def n_labels(self) -> int:
        """The number of labels that a unit can have."""
        return self.n_components

    @property
    def label_weights(self) -> Variable:
        """The prior probabilities of a unit's labels."""
        return self.weights

    def find_variable(self, local_name: str) -> Variable | None:
        """Return the model's variable called `local_name`, with or without the prefix of a named model."""
        return find_variable(self.model, local_name, self.name)

    def find_name(self, local_name: str) -> str:
        """Return the name under which a fit stores the variable `local_name`, or "" if the model has none."""
        variable = self.find_variable(local_name)
        return "" if variable is None else variable.name

    def sum_shift_terms(self) -> Variable:
        """Return the sum of `shift_terms`."""
        return sum_terms(self.shift_terms, 1)

    def find_coefficients(self, term: Variable) -> list[Variable]:
        """Return the variables that `term` is computed from, with derived slopes in place of their free parents."""
        model = self.model
        slopes = [slope for slope in model.deterministics if model.named_vars_to_dims.get(slope.name) == ("predictor",)]
        return find_parents(term, [*model.free_RVs, *slopes])

    def list_row_terms(self) -> list[Variable]:
        """Return the expressions that a prediction needs at each row, except the group index."""
        return [self.sum_shift_terms()]

    @cached_property
    def parameter_evaluator(self) -> DrawEvaluator:
        """A function from draws of the free variables to draws of `weights` and `parameters`."""
        return vectorize_expressions([self.weights, *self.parameters.values()], self.model.free_RVs)

    @cached_property
    def shift_evaluator(self) -> DrawEvaluator:
        """A function from draws of the free variables, and optional replacement data, to the shift."""
        return vectorize_expressions([self.sum_shift_terms()], self.model.free_RVs)


@dataclass(frozen=True)
class GroupedLikelihoodSpec(LikelihoodSpec):
    """A likelihood in which all rows of a group belong to one class."""

    groups: Grouping

    @property
    def is_allocated_by_group(self) -> bool:
        return True


@dataclass(frozen=True)
class ClassLikelihoodSpec(GroupedLikelihoodSpec):
    """Each group is assigned a class with probabilities `class_weights`, and its rows follow that class's mixture.

    `weights` and `slots` have a row for each class, and a class's entry of `offsets` shifts all its components.
    """

    class_weights: Variable
    offsets: Variable

    @property
    def has_subjects(self) -> bool:
        return self.weights.ndim == 1

    @property
    def n_labels(self) -> int:
        return len(self.slots)

    @property
    def label_weights(self) -> Variable:
        return self.class_weights

    @cached_property
    def class_evaluator(self) -> DrawEvaluator:
        """A function from draws of the free variables to draws of `class_weights` and `offsets`."""
        return vectorize_expressions([self.class_weights, self.offsets], self.model.free_RVs)


@dataclass(frozen=True)
class SubjectLikelihoodSpec(GroupedLikelihoodSpec):
    """A subject of class ``k`` has rows ``Normal(shift + basis @ atoms_k + loadings @ u, sd^2)``.

    The keys of `parameters` are ``"atoms"``, ``"sd"`` and ``"effect_sds"``, the standard deviations of the random
    effects ``u``. `weights` may have a row for each cohort, and `cohorts` holds each subject's cohort index.
    """

    basis: Variable
    loadings: Variable
    cohorts: np.ndarray

    @property
    def has_subjects(self) -> bool:
        return True

    def list_row_terms(self) -> list[Variable]:
        return [self.sum_shift_terms(), self.basis, self.loadings]

    def compute_designs(self, data: Mapping[Variable, Any]) -> list[np.ndarray]:
        """Return the values of `basis` and `loadings`, with `data` substituted for the model's data."""
        return evaluate_expressions([self.basis, self.loadings], data)

    @cached_property
    def observed_designs(self) -> list[np.ndarray]:
        """The values of `basis` and `loadings` at the observed rows."""
        return self.compute_designs({})
