"""Choice of the sampling engine and of each variable's update."""

from dataclasses import dataclass, field

import pymc as pm

from stickbreak.compiler.conditionals.generic_model import GenericModelSpec
from stickbreak.compiler.conditionals.update_assignment import parse_generic_model, supports_generic_updates
from stickbreak.compiler.errors import UnsupportedModelError
from stickbreak.compiler.likelihood.parser import parse_likelihood
from stickbreak.compiler.likelihood.spec import LikelihoodSpec
from stickbreak.compiler.likelihood.topics import TopicModelSpec, parse_topic_model
from stickbreak.compiler.model_spec import ModelSpec, parse_priors
from stickbreak.models.distributions.token_mixture import has_words
from stickbreak.sampling.audit import audit_model, audit_topics


@dataclass(frozen=True)
class Plan:
    """How a model will be sampled. Printing it displays the attributes below.

    Attributes
    ----------
    engine
        ``"gibbs"`` for the compiled sampler, or ``"nuts"`` for PyMC's.
    reason
        Why that engine was chosen.
    updates
        The update assigned to each free variable.
    moves
        The moves on whole clusters that are valid for this model.
    """

    engine: str
    reason: str
    updates: dict[str, str]
    moves: tuple[str, ...] = ()
    spec: ModelSpec | TopicModelSpec | None = field(default=None, repr=False)

    def __str__(self) -> str:
        width = max(map(len, self.updates), default=0)
        lines = [f"Engine: {self.engine}, because {self.reason}."]
        lines += [f"  {name:<{width}}  {text}" for name, text in self.updates.items()]
        return "\n".join([*lines, f"Moves: {', '.join(self.moves)}."] if self.moves else lines)


def plan(model: pm.Model) -> Plan:
    """Parse the graph of `model`, audit the result against `model.logp`, and return each variable's update.

    Examples
    --------
    >>> from stickbreak import datasets, models, sampling
    >>> sampling.plan(models.dp_mixture(datasets.load("galaxies")["velocity"])).moves
    ('split-merge', 'relabelling')
    """
    if not isinstance(model, pm.Model) or not model.free_RVs:
        raise ValueError(f"model must be a pm.Model with a variable to sample, not {model!r:.60}.")
    try:
        spec = _parse_and_audit(model)
        updates = spec.describe_updates()
    except UnsupportedModelError as error:
        updates = {rv.name: "NUTS" if "float" in rv.dtype else "PyMC's discrete step" for rv in model.free_RVs}
        return Plan("nuts", str(error), updates)
    reason = "every variable has a compiled update, and the audit against model.logp passed"
    if isinstance(spec, GenericModelSpec) and spec.atoms.dependence_reason and spec.likelihood.n_components > 1:
        reason += f". Clusters cannot be split, merged or relabelled, since {spec.atoms.dependence_reason}"
    return Plan("gibbs", reason, updates, spec.list_moves(), spec)


def _parse_and_audit(model: pm.Model) -> ModelSpec | TopicModelSpec:
    if has_words(model):
        audit_topics(topic_spec := parse_topic_model(model))
        return topic_spec
    audit_model(spec := parse_model(parse_likelihood(model)))
    return spec


def parse_model(likelihood: LikelihoodSpec) -> ModelSpec:
    """Return a fully conjugate spec if the conjugate rules cover every variable, and else one with generic updates."""
    try:
        return parse_priors(likelihood)
    except UnsupportedModelError:
        if not supports_generic_updates(likelihood):
            raise
    return parse_generic_model(likelihood)
