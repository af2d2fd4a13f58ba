"""Selection of the candidate models that apply to a set of input columns."""

import inspect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from scipy import stats

from stickbreak import models, posterior
from stickbreak.cli.input_columns import COLUMN_FLAGS, InputColumns
from stickbreak.models.blocks.standardized_predictors import MAX_GATED_TERMS
from stickbreak.models.catalogue import DENSITY_REGRESSIONS, SUBJECT_MODELS

SHORT_NAMES = {"logistic_gp_density": "logistic_gp", "mixture_of_experts": "experts"}
MAX_DENSITY_REGRESSION_ROWS = 10_000
DEFAULT_TOPIC_COUNTS = 5, 10, 20, 50


@dataclass(frozen=True)
class Candidate:
    """A named catalogue builder and its options. With `has_time_as_group`, the time column is passed as `group`."""

    name: str
    builder: str
    options: Mapping[str, Any] = field(default_factory=dict)
    has_time_as_group: bool = False

    @property
    def builder_parameters(self) -> Mapping[str, inspect.Parameter]:
        """The builder's parameters."""
        return inspect.signature(getattr(models, self.builder)).parameters

    def format_label(self, columns: InputColumns) -> str:
        """Return the candidate's label in rankings, which lists the entries of `columns` that it ignores."""
        used_data = self._select_data(columns)
        ignored_names = [
            _get_column_name(column)
            for key, column in columns.data.items()
            if all(column is not used_column for used_column in used_data.values())
        ]
        ignored_names += (
            [f"the order of {_get_column_name(used_data['group'])}"]
            if self.has_time_as_group and "group" in used_data
            else []
        )
        return (
            self.name
            + " (log)" * (self.options.get("transform") == "log")
            + f" [ignores {', '.join(ignored_names)}]" * bool(ignored_names)
        )

    def create_recipe(self, columns: InputColumns) -> posterior.Recipe:
        """Return the recipe that applies the builder to `columns`.

        A density regression models nonlinearity and interactions itself, so it receives no formula.
        """
        data, formula = self._select_data(columns), None if self.builder in DENSITY_REGRESSIONS else columns.formula
        for key, parameter in self.builder_parameters.items():
            if parameter.default is parameter.empty and key not in {**data, **self.options}:
                raise ValueError(f"{self.builder} needs {COLUMN_FLAGS.get(key, f'--{key}')}.")
        return posterior.Recipe.of(
            getattr(models, self.builder), formula=formula if "X" in data else None, **data, **self.options
        )

    def _select_data(self, columns: InputColumns) -> dict[str, Any]:
        data = {
            "group" if self.has_time_as_group and key == "time" else key: column for key, column in columns.data.items()
        }
        return {key: column for key, column in data.items() if key in self.builder_parameters}


class CandidateSelection(NamedTuple):
    """The candidates, the unit on which they are compared, and notes on excluded models."""

    candidates: list[Candidate]
    unit: str
    notes: list[str]


def list_option_names(*builders: str) -> list[str]:
    """Return the names of the parameters of `builders`, excluding data arguments."""
    names = (name for builder in builders for name in Candidate(builder, builder).builder_parameters)
    return [name for name in dict.fromkeys(names) if name not in (*COLUMN_FLAGS, "vocabulary")]


def select_single_model(
    builder: str, columns: InputColumns, unit: str | None, options: Mapping[str, Any]
) -> CandidateSelection:
    """Return a selection of `builder` alone, which must accept every entry of `columns`."""
    candidate = Candidate(builder, builder, options)
    for key in (name for name in columns.data if name not in candidate.builder_parameters):
        raise ValueError(f"{builder} takes no {COLUMN_FLAGS[key]}. `stickbreak list` shows the models.")
    return _create_selection([candidate], unit or ("group" if builder in SUBJECT_MODELS else "row"), [])


def select_candidates(
    columns: InputColumns,
    unit: str | None,
    requested_names: Sequence[str] = (),
    options: Mapping[str, Any] | None = None,
) -> CandidateSelection:
    """Return the candidates for `columns`, baselines first, or those that `requested_names` selects.

    Each entry of `requested_names` is the name of a candidate or of a builder.
    """
    data, options, notes = columns.data, dict(options or {}), list[str]()
    transforms: list[Any] = [None]
    unit = unit or ("group" if {"group", "time"} <= set(data) else "row")
    if "corpus" in data:
        applicable, density_transforms = _list_topic_candidates(data["corpus"], options.pop("topics", None)), transforms
    else:
        X: Any = models.Formula.parse(columns.formula).design(data["X"]) if columns.formula else data.get("X")
        prepared = models.prepare(**data | {"X": X}, transform=options.get("transform"))
        transforms = density_transforms = (
            [options.pop("transform")] if "transform" in options else [None, *["log"] * bool((prepared.y > 0).all())]
        )
        applicable = _list_default_candidates(data, unit) + _list_count_candidates(data, prepared)
        if set(data) == {"y", "X"}:
            density_regressions, density_transforms, notes = _list_density_regressions(
                models.prepare(**data), transforms, bool(requested_names)
            )
            applicable += density_regressions
    candidates = [
        replace(candidate, options={**candidate.options, **({"transform": transform} if transform else {})})
        for transform in transforms
        for candidate in _filter_by_name(applicable, requested_names, notes)
        if (candidate.builder not in DENSITY_REGRESSIONS or transform in density_transforms)
        and not (transform and {**options, **candidate.options}.get("kernel") == "poisson")
    ]
    for key in options:
        if not any(key in candidate.builder_parameters and key not in candidate.options for candidate in candidates):
            raise ValueError(
                f"--{key} is not a free option of any candidate. To set it for one model, use `stickbreak fit`."
            )
    accepted_options = [
        {key: value for key, value in options.items() if key in candidate.builder_parameters}
        for candidate in candidates
    ]
    return _create_selection(
        [
            replace(candidate, options={**overrides, **candidate.options})
            for candidate, overrides in zip(candidates, accepted_options, strict=True)
        ],
        unit,
        notes,
    )


def _create_selection(candidates: list[Candidate], unit: str, notes: list[str]) -> CandidateSelection:
    for candidate in (
        candidate
        for candidate in candidates
        if unit == "group" and candidate.builder not in (*SUBJECT_MODELS, "nested_dp")
    ):
        reason = "" if "group" in candidate.builder_parameters else ", so it needs --group and a grouped model"
        raise ValueError(
            f"--unit group scores predictions for a new subject or group{reason}. {candidate.name} does not support it."
        )
    return CandidateSelection(candidates, unit, notes)


def _get_column_name(column: Any) -> str:
    return ", ".join(column) if getattr(column, "ndim", 1) == 2 else str(getattr(column, "name", "the text"))


def _filter_by_name(candidates: list[Candidate], requested_names: Sequence[str], notes: list[str]) -> list[Candidate]:
    selected = {} if requested_names else {candidate.name: candidate for candidate in candidates}
    for name in requested_names:
        matches = [candidate for candidate in candidates if candidate.name == name] or [
            candidate for candidate in candidates if candidate.builder == name
        ]
        if not matches and name not in models.CATALOGUE:
            names = ", ".join(candidate.name for candidate in candidates)
            raise ValueError(
                f"--models {name} is neither in `stickbreak list` nor among the candidates, {names}. {' '.join(notes)}"
            )
        selected |= {candidate.name: candidate for candidate in matches or [Candidate(name, name)]}
    return list(selected.values())


def _list_default_candidates(data: Mapping[str, Any], unit: str) -> list[Candidate]:
    subject_models = [Candidate("normal_shift", "hierarchical_anova"), Candidate("dp_anova", "dp_anova")]
    if "group" in data and "time" in data:
        return subject_models + [
            Candidate(name, name) for name in ["gp_fda", "dp_fda", *["hdp_fda"] * ("cohort" in data)]
        ]
    if "cohort" in data:
        raise ValueError("--cohort assigns curves to cohorts, so it needs --group and --time.")
    ungrouped, nested = _list_ungrouped_candidates("X" in data), Candidate("nested", "nested_dp")
    if "group" not in data and "time" not in data:
        return ungrouped
    if unit == "group" and "group" in data:
        return [*subject_models, Candidate("dp_anova_dp_residuals", "dp_anova", {"residuals": "dp"}), nested]
    group_builders = {"independent": "independent_dps", "hdp": "hdp_mixture", "convex": "convex_mixture"}
    group_models = [
        replace(ungrouped[-1], name="pooled"),
        *subject_models,
        *(Candidate(*name_and_builder) for name_and_builder in group_builders.items()),
        nested,
    ]
    return (
        group_models
        if "group" in data
        else [
            *(replace(candidate, has_time_as_group=True) for candidate in group_models),
            Candidate("ar", "ar_mixture"),
        ]
    )


def _list_ungrouped_candidates(has_predictors: bool) -> list[Candidate]:
    if not has_predictors:
        return [
            Candidate("normal", "finite_mixture", {"components": 1, "kernel": "normal"}),
            Candidate("dp_mixture", "dp_mixture"),
        ]
    parametric = [
        Candidate(residuals, "linear_regression", {"residuals": residuals}) for residuals in ("normal", "student_t")
    ]
    return parametric + [
        Candidate(f"dp_{residuals}", "dp_regression", {"residuals": residuals})
        for residuals in ("scale", "location", "location_scale")
    ]


def _list_count_candidates(data: Mapping[str, Any], prepared: models.Data) -> list[Candidate]:
    """Return the Poisson candidates if the response is a count, and the only column.

    Counts are integers with a resolution of at most 1 and a minimum between 0 and 10. Other integers are treated as
    rounded measurements.
    """
    y, kernel_option = prepared.y, {"kernel": "poisson"}
    if (
        len(data) > 1
        or y.ndim > 1
        or (y != y.round()).any()
        or not (0 <= y.min() <= 10 and prepared.resolution <= 1 and y.max() <= 1e12)
    ):
        return []
    return [
        Candidate("poisson", "finite_mixture", kernel_option | {"components": 1}),
        Candidate("dp_poisson", "dp_mixture", kernel_option),
    ]


def _list_density_regressions(
    data: models.Data, transforms: list[Any], is_requested: bool
) -> tuple[list[Candidate], list[Any], list[str]]:
    """Return the density regressions, the transforms to fit them with, and a note if they are excluded.

    They are much slower than the other candidates and flexible enough for either response scale. Unless `is_requested`,
    they therefore use only the entry of `transforms` under which least squares fits better.
    """
    design = np.column_stack([np.ones(data.n_rows), stats.zscore(data.X)])
    if (term_count := design.shape[1] - 1) > MAX_GATED_TERMS:
        return (
            [],
            transforms,
            [f"Density regressions are skipped: they allow {MAX_GATED_TERMS} terms, and --x makes {term_count}."],
        )
    if data.n_rows > MAX_DENSITY_REGRESSION_ROWS and not is_requested:
        return (
            [],
            transforms,
            [
                f"Density regressions are skipped, being slow above {MAX_DENSITY_REGRESSION_ROWS:,} rows. "
                "Request them with --models."
            ],
        )
    if len(transforms) > 1 and not is_requested:
        responses = np.column_stack([data.y / stats.gmean(data.y), np.log(data.y)])
        transforms = [transforms[np.var(responses - design @ np.linalg.lstsq(design, responses)[0], axis=0).argmin()]]
    return [Candidate(SHORT_NAMES.get(builder, builder), builder) for builder in DENSITY_REGRESSIONS], transforms, []


def _list_topic_candidates(corpus: models.Words, topic_counts: Any) -> list[Candidate]:
    if topic_counts is None:
        topic_counts = [
            topic_count for topic_count in DEFAULT_TOPIC_COUNTS if 2 * topic_count <= len(corpus.documents)
        ] or [2]
    candidates = [
        Candidate(f"lda_{topic_count}", "lda", {"topics": topic_count})
        for topic_count in (topic_counts if isinstance(topic_counts, list | tuple) else [topic_counts])
    ]
    return [*candidates, Candidate("hdp_lda", "hdp_lda")]
