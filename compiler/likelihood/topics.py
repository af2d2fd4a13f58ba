"""Parsing a topic model (LDA or HDP-LDA), in which the topics and the documents' weights are both Dirichlet."""

from dataclasses import dataclass

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from pymc.pytensorf import extract_obs_data
from pytensor.graph.basic import Variable

from stickbreak.compiler.errors import UnsupportedModelError
from stickbreak.compiler.graph.evaluation import evaluate_expressions, vectorize_expressions
from stickbreak.compiler.graph.queries import find_parents, unwrap_identity_ops
from stickbreak.compiler.graph.rewriting import rewrite_expressions
from stickbreak.compiler.likelihood.group_weights import get_dirichlet_concentrations, get_dirichlet_variable
from stickbreak.compiler.model_spec import ModelState
from stickbreak.compiler.priors.parser import PriorParser, all_rows_equal, broadcast_contiguous, create_conjugacy_error
from stickbreak.compiler.priors.positive_scalar import Hyperparameter
from stickbreak.compiler.priors.weights.dirichlet_table import DirichletTablePrior, split_concentrations
from stickbreak.compiler.priors.weights.stick_breaking import StickBreakingPrior, parse_stick_breaking_prior
from stickbreak.models.distributions.token_mixture import WordsRV
from stickbreak.models.inputs.corpus import MAX_TOKENS

MAX_TOPICS = 2**15 - 1


@dataclass(frozen=True)
class TopicModelSpec:
    """The input of the collapsed Gibbs sampler.

    A document's Dirichlet concentration parameters are ``alpha * fixed_concentrations``, times the weights of
    `global_sticks` if those are learned. A topic's parameter for each word is ``eta * topic_prior.fixed_alpha``. A
    fixed ``alpha`` or ``eta`` has the value one. A state is ``alpha``, ``eta``, and the state of `global_sticks`.

    Attributes
    ----------
    documents, words
        Each token's document index and word index.
    """

    model: pm.Model
    name: str
    documents: np.ndarray
    words: np.ndarray
    n_words: int
    document_prior: DirichletTablePrior
    topic_prior: DirichletTablePrior
    fixed_concentrations: np.ndarray
    global_sticks: StickBreakingPrior

    @property
    def n_topics(self) -> int:
        """The number of topics, including unoccupied ones."""
        return self.topic_prior.group_count

    @property
    def n_documents(self) -> int:
        """The number of documents, including empty ones."""
        return self.document_prior.group_count

    def describe_updates(self) -> dict[str, str]:
        """Return a description of each variable's update, by variable name."""
        global_updates = {
            name: text.replace("the counts", "the table counts")
            for name, text in self.global_sticks.describe_updates().items()
        }
        concentration_updates = self.document_prior.alpha.describe_updates(
            text := "slice, given the counts"
        ) | self.topic_prior.alpha.describe_updates(text)
        return (
            concentration_updates
            | global_updates
            | dict.fromkeys((self.document_prior.name, self.topic_prior.name), "integrated out: collapsed Gibbs")
        )

    def list_moves(self) -> tuple[str, ...]:
        """Return the names of the topic-level moves that are valid for this model."""
        return ("relabelling",) * (
            self.global_sticks.is_truncated
            and self.global_sticks.is_pitman_yor
            and all_rows_equal(self.fixed_concentrations)
        )

    def sample_initial_state(self, rng: np.random.Generator) -> ModelState:
        """Return a random state in the interior of the support."""
        return (
            self.document_prior.alpha.sample_initial_state(rng),
            self.topic_prior.alpha.sample_initial_state(rng),
            *self.global_sticks.sample_initial_state(rng),
        )

    def compute_concentrations(self, states: ModelState) -> tuple[np.ndarray, np.ndarray]:
        """Return the Dirichlet parameters at each of `states`: a document's, by topic, and a topic's, for any word."""
        return states[0] * self.fixed_concentrations * self.global_sticks.compute_weights(*states[2:]), states[1][
            ..., 0
        ] * self.topic_prior.fixed_alpha

    def get_variables(self, states: ModelState) -> dict[str, np.ndarray]:
        """Return the values at `states` of the variables that are not integrated out, by name."""
        variables = self.document_prior.alpha.get_variables(states[0]) | self.topic_prior.alpha.get_variables(states[1])
        return variables | self.global_sticks.get_variables(*states[2:])

    def compute_log_prior(self, states: ModelState) -> dict[str, np.ndarray]:
        """Return the log prior at `states` of each variable that is not integrated out, up to a constant."""
        log_priors = self.document_prior.alpha.compute_log_prior(states[0]) | self.topic_prior.alpha.compute_log_prior(
            states[1]
        )
        return log_priors | self.global_sticks.compute_log_prior(*states[2:])

    def evaluate_concentrations(self, posterior: xr.Dataset) -> tuple[np.ndarray, np.ndarray]:
        """Return the results of `compute_concentrations` for `posterior`, with leading axes (chain, draw)."""
        table_names, shape = (
            (self.document_prior.name, self.topic_prior.name),
            (posterior.sizes["chain"], posterior.sizes["draw"]),
        )
        free_rvs = [rv for rv in self.model.free_RVs if rv.name not in table_names]
        draws = [posterior[rv.name].values.reshape(-1, *posterior[rv.name].shape[2:]) for rv in free_rvs]
        expressions = rewrite_expressions(
            self.model, [get_dirichlet_concentrations(table) for table in self.dirichlet_tables]
        )
        results = (
            vectorize_expressions(expressions, free_rvs)(draws)
            if free_rvs
            else [value[None] for value in evaluate_expressions(expressions)]
        )
        by_topic, by_word = (np.broadcast_to(value, (shape[0] * shape[1], value.shape[1])) for value in results)
        return broadcast_contiguous(by_topic.reshape(*shape, -1), *shape, self.n_topics), by_word[:, 0].reshape(shape)

    @property
    def dirichlet_tables(self) -> list[Variable]:
        """The graph expressions for the documents' weights and the topics."""
        return [unwrap_identity_ops(table) for table in self.model[self.name].owner.inputs[1:3]]


def parse_topic_model(model: pm.Model) -> TopicModelSpec:
    """Return the spec of a `model` that satisfies `has_words`, or raise `UnsupportedModelError`."""
    observed, parser = next(rv for rv in model.observed_RVs if isinstance(rv.owner.op, WordsRV)), PriorParser(model)
    document_prior, fixed_concentrations, global_weights = _parse_dirichlet_table(
        parser, unwrap_identity_ops(observed.owner.inputs[1]), "the documents' weights"
    )
    topic_prior, word_concentrations, word_weights = _parse_dirichlet_table(
        parser, unwrap_identity_ops(observed.owner.inputs[2]), "the topics"
    )
    if word_weights is not None or not all_rows_equal(word_concentrations):
        raise create_conjugacy_error(model[topic_prior.name], "the same for every word")
    words, documents = (
        extract_obs_data(model.rvs_to_values[observed]),
        parser.evaluate_constant(observed.owner.inputs[3], observed),
    )
    is_in_range = (
        0 <= words.min() <= words.max() < len(word_concentrations)
        and 0 <= documents.min() <= documents.max() < document_prior.group_count
    )
    if words.shape != documents.shape or not is_in_range or len(fixed_concentrations) != topic_prior.group_count:
        raise UnsupportedModelError(
            f"the shapes of {document_prior.name!r} and {topic_prior.name!r} do not match each other and the tokens"
        )
    if topic_prior.group_count > MAX_TOPICS or len(words) > MAX_TOKENS:
        raise UnsupportedModelError(f"{observed.name!r} has more than {MAX_TOPICS:,} topics or {MAX_TOKENS:,} tokens")
    global_sticks = parse_stick_breaking_prior(
        parser, pt.ones(1) if global_weights is None else global_weights, observed.name
    )
    parser.validate_complete()
    token_indices = documents.astype(np.int32), words.astype(np.int32)
    return TopicModelSpec(
        model,
        observed.name,
        *token_indices,
        len(word_concentrations),
        document_prior,
        topic_prior,
        fixed_concentrations,
        global_sticks,
    )


def _parse_dirichlet_table(
    parser: PriorParser, table: Variable, description: str
) -> tuple[DirichletTablePrior, np.ndarray, Variable | None]:
    """Parse the Dirichlet parameters of `table` as a concentration times constants times optional random weights."""
    rv, concentrations = get_dirichlet_variable(table), get_dirichlet_concentrations(table)
    if concentrations is None or rv not in parser.free_rvs or len(parser.shapes[rv]) != 2:
        raise UnsupportedModelError(f"{description} are not a table whose rows have one Dirichlet prior")
    parser.claim_variable(rv)
    global_weights, factor = split_concentrations(concentrations)
    if not any(parent.ndim for parent in find_parents(global_weights, parser.free_rvs)):
        global_weights, factor = None, concentrations
    (fixed_concentrations, alpha, power), (row_count, column_count) = (
        parser.parse_monomial(factor, rv),
        parser.shapes[rv],
    )
    if (alpha is not None and power != 1) or not (fixed_concentrations > 0).all():
        raise create_conjugacy_error(rv, "Dirichlet, with positive parameters proportional to one concentration")
    fixed_concentrations = broadcast_contiguous(fixed_concentrations.ravel(), column_count)
    return (
        DirichletTablePrior(
            rv.name, rv is not table, row_count, Hyperparameter.from_variable(parser, alpha), fixed_concentrations[0]
        ),
        fixed_concentrations,
        global_weights,
    )
