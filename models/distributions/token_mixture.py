"""The likelihood of a topic model: each token is drawn from a topic, which is drawn from its document's weights."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.distribution import SymbolicRandomVariable, _support_point
from pymc.logprob.abstract import _logprob
from pymc.pytensorf import normalize_rng_param
from pytensor.raise_op import CheckAndRaise
from pytensor.tensor import TensorVariable
from pytensor.tensor.random.basic import categorical, uniform

from stickbreak.models.blocks.stick_breaking import MAX_STICK_LENGTH, default_truncation
from stickbreak.models.inputs.corpus import Words
from stickbreak.models.inputs.validation import check_count

OMITTED_TABLES_MESSAGE = (
    "idata is a large topic fit, whose posterior omits the topics and the documents' weights. "
    "Pass posterior.with_topics(model, idata.isel(draw=[-1])) instead."
)


def _reject_placeholders(w: TensorVariable, phi: TensorVariable) -> list[TensorVariable]:
    """Return `w` and `phi`, with a run-time check that `phi` is not the one-column placeholder of a large fit."""
    check = CheckAndRaise(ValueError, OMITTED_TABLES_MESSAGE)
    return [check(table, phi.shape[1] > 1) for table in (w, phi)]


class WordsRV(SymbolicRandomVariable):
    """Tokens, given the documents' weights, the topics, and each token's document.

    ``pm.Mixture`` would hold a tokens-by-topics-by-words array.
    """

    default_output = 1
    _print_name = ("Words", "\\operatorname{Words}")

    @classmethod
    def rv_op(cls, *parameters: TensorVariable) -> TensorVariable:
        outer_inputs = normalize_rng_param(None), *parameters
        rng, w, phi, document = inner_inputs = [variable.type() for variable in outer_inputs]
        w, phi = _reject_placeholders(w, phi)
        rng, topic = categorical(w[document], rng=rng, return_next_rng=True)
        rng, quantile = uniform(size=document.shape, rng=rng, return_next_rng=True)
        # In the cumulative sum over all topics, the CDF of topic k spans k to k + 1.
        word = pt.searchsorted(pt.cumsum(phi.ravel()), topic + quantile) - topic * phi.shape[1]
        return cls(inputs=inner_inputs, outputs=[rng, pt.clip(word, 0, phi.shape[1] - 1)], ndim_supp=0)(*outer_inputs)


@_logprob.register(WordsRV)
def _compute_log_density(op: WordsRV, values: list[TensorVariable], *inputs: Any, **_: Any) -> TensorVariable:
    (word,), (w, phi, document) = values, inputs[1:]
    w, phi = _reject_placeholders(w, phi)
    return pt.log((w[document] * phi.T[word]).sum(axis=1))


@_support_point.register(WordsRV)
def _get_support_point(op: WordsRV, rv: TensorVariable, *inputs: Any) -> TensorVariable:
    return pt.zeros_like(inputs[-1], dtype=rv.dtype)


def observe_words(name: str, w: TensorVariable, phi: TensorVariable, words: Words) -> TensorVariable:
    """Add the observed tokens: in document ``j``, word ``v`` has probability ``sum_k w[j, k] phi[k, v]``."""
    model, (documents, tokens) = pm.modelcontext(None), words.tokens()
    model.add_coord("token", length=len(tokens))
    rv = WordsRV.rv_op(w, phi, pm.Data("document_index", documents, dims="token"))
    return model.register_rv(rv, name, observed=tokens, dims=("token",))


def has_words(model: pm.Model) -> bool:
    """Return whether `model` has an observed variable from `observe_words`."""
    return any(isinstance(rv.owner.op, WordsRV) for rv in model.observed_RVs)


def topic_truncation(value: int | None, n_tokens: int, gamma: float | None) -> int:
    """Return `value` if it is given, or else the maximum number of topics of an HDP.

    Real text uses far more topics than the prior expects, about twice the square root of `n_tokens`.
    """
    if value is not None:
        return check_count("truncation", value, 2, MAX_STICK_LENGTH)
    return min(max(int(8 * np.sqrt(n_tokens)), default_truncation(n_tokens, gamma, name="gamma")), MAX_STICK_LENGTH)
