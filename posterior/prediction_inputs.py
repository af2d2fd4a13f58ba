"""The inputs that a model requires for a new row, and the model data that they replace."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import graph_inputs

from stickbreak.compiler.graph.evaluation import evaluate_expressions
from stickbreak.compiler.graph.queries import find_parents
from stickbreak.compiler.likelihood.gated import GatedLikelihoodSpec
from stickbreak.compiler.likelihood.group_weights import GroupWeightsSpec
from stickbreak.compiler.likelihood.spec import LikelihoodSpec
from stickbreak.kernels.constants import SHARING_AUTOREGRESSIVE
from stickbreak.models.inputs.encoding import Encoding
from stickbreak.models.inputs.splines import Splines
from stickbreak.models.inputs.validation import Table, as_response, as_table, has_names
from stickbreak.posterior.extrapolation import PredictorSupport

ARGUMENT_FEATURES = {
    "X": "predictors",
    "group": "groups",
    "time": "times",
    "cohort": "cohorts",
    "given": "classes of subjects",
}


class PredictionInputs:
    """A model's `design` matrix, `splines`, groups and `cohorts`, each of which may be absent."""

    def __init__(self, likelihood: LikelihoodSpec) -> None:
        self.likelihood, model = likelihood, likelihood.model
        self.group_index = likelihood.groups.variable if likelihood.groups else None
        blockers = [*model.free_RVs, *([] if self.group_index is None else [self.group_index])]
        data_variables = [
            variable
            for variable in graph_inputs(likelihood.list_row_terms(), blockers)
            if variable not in blockers and hasattr(variable, "ndim")
        ]
        self.values = dict(zip(data_variables, evaluate_expressions(data_variables), strict=True))
        self.design_variable, self.basis_variable = map(likelihood.find_variable, ("X", "basis"))
        self.design = self.values.pop(self.design_variable, None)
        self.encoding = Encoding.from_text(model.coords["encoding"]) if "encoding" in model.coords else None
        self.splines = None
        if self.values.pop(self.basis_variable, None) is not None and likelihood.find_name("knots"):
            knots, times, is_date = evaluate_expressions(
                [likelihood.find_variable(name) for name in ("knots", "time", "time_is_date")]
            )
            self.splines = Splines(knots, times, bool(is_date))
        has_weight_table = likelihood.label_weights.ndim == 2
        weights_spec = GroupWeightsSpec.from_likelihood(likelihood) if has_weight_table else None
        self.group_name = (
            "time"
            if weights_spec and weights_spec.kind == SHARING_AUTOREGRESSIVE and not likelihood.is_allocated_by_group
            else "group"
        )
        self.cohorts = None
        if has_weight_table and likelihood.is_allocated_by_group:
            self.cohorts = pd.Index(model.coords.get("cohort") or range(len(likelihood.slots)))
        has_group_effect = self.group_index is not None and find_parents(
            likelihood.sum_shift_terms(), [self.group_index]
        )
        self.can_predict_new_groups = (
            weights_spec is None or weights_spec.can_predict_new_groups
        ) and not has_group_effect

    def reject_unused_arguments(self, where: Mapping[str, Any]) -> None:
        """Raise `TypeError` for an unknown key of `where`, and `ValueError` for one that the model does not use."""
        has_groups, has_row_shift = (
            self.likelihood.groups is not None,
            not self.likelihood.sum_shift_terms().type.broadcastable[0],
        )
        is_used = {
            "X": self.design is not None or (has_row_shift and not has_groups),
            "group": has_groups and self.group_name == "group",
            "time": self.splines is not None or self.group_name == "time",
            "cohort": self.cohorts is not None,
            "given": self.likelihood.is_allocated_by_group,
        }
        for name in where:
            if name not in is_used:
                raise TypeError(f"Unexpected argument {name!r}. The prediction inputs are {', '.join(is_used)}.")
            if not is_used[name]:
                remedy = "Pass time instead." if name == "group" and has_groups else "Omit it."
                raise ValueError(f"{name} was given, but this model has no {ARGUMENT_FEATURES[name]}. {remedy}")

    def encode_inputs(
        self, columns: Mapping[str, Any], n_rows: int, use_mean_predictors: bool
    ) -> dict[Variable, np.ndarray]:
        """Encode the predictors and times in `columns`. With `use_mean_predictors`, `X` defaults to its means."""
        self._reject_unregistered_row_data()
        data = {}
        if self.design is not None:
            if "X" not in columns and (not use_mean_predictors or self.support):
                raise ValueError("X is missing. This model is a regression, so pass the predictors to predict at.")
            design = self.encode_predictors(columns["X"]) if "X" in columns else self.design.mean(axis=0, keepdims=True)
            data[self.design_variable] = design
        if self.splines:
            if "time" not in columns:
                raise ValueError("time is missing. This model has curves, so pass the times to predict at.")
            data[self.basis_variable] = self.splines.basis(self.splines.validate_times("time", columns["time"]))
        return {variable: np.broadcast_to(value, (n_rows, *value.shape[1:])) for variable, value in data.items()}

    def add_group_index(self, data: Mapping[Variable, np.ndarray], codes: np.ndarray) -> dict[Variable, np.ndarray]:
        """Return `data` with the group index `codes`. A new group gets index 0, on which no term then depends."""
        group_count = self.likelihood.groups.group_count if self.likelihood.groups else 0
        return {**data, self.group_index: np.where(codes < group_count, codes, 0)}

    @cached_property
    def support(self) -> PredictorSupport | None:
        """The support of the predictors of a density regression, or None: a linear model is assumed to extrapolate."""
        if self.design is None or not isinstance(self.likelihood, GatedLikelihoodSpec):
            return None
        design = self.design.reshape(len(self.design), -1)
        if self.encoding is None:
            return PredictorSupport(
                design, [str(index) for index in range(design.shape[1])], np.ptp(design, axis=0) > 0
            )
        is_numeric = np.array([not reference_level for reference_level in self.encoding.terms.values()])
        category_masks = [mask for mask in self.encoding.membership.T > 0 if not is_numeric[mask].any()]
        return PredictorSupport(design, list(self.encoding.terms), is_numeric, category_masks)

    def assign_column_names(self, X: Table | None) -> Table | None:
        """Return `X`, with the fitted column names if its columns were passed by position."""
        if X is None or has_names(X) or self.encoding is None:
            return X
        return as_table("X", X).set_axis(list(self.encoding.levels), axis="columns")

    def encode_predictors(self, X: Table) -> np.ndarray:
        """Return the design matrix of the new predictors `X`."""
        fitted_design = np.asarray(self.design)
        design = self.encoding.encode_table(X) if self.encoding else as_response("X", as_table("X", X))
        if design[0].size != fitted_design[0].size:
            raise ValueError(f"X has {design[0].size} columns, but the model was fitted with {fitted_design[0].size}.")
        return design.reshape(-1, *fitted_design.shape[1:])

    def _reject_unregistered_row_data(self) -> None:
        model, row_shape = self.likelihood.model, (len(self.likelihood.y),)
        column_shape = () if self.design is None else self.design.shape[1:]
        for variable, value in self.values.items():
            dims = model.named_vars_to_dims.get(variable.name) or ("row",)
            if value.shape[:1] == row_shape != column_shape and (dims[0] == "row" or "row" not in model.coords):
                raise ValueError(
                    "model must store all row-level data in one pm.Data named 'X' to predict for new rows."
                )
