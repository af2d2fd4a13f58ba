"""Ctrl-C at each stage of sampling returns every complete draw."""

import signal

import numpy as np
import pymc as pm
import pytest
import xarray as xr

from stickbreak import datasets, diagnostics, models
from stickbreak.sampling import api
from stickbreak.sampling.runner import stopping_rule, topic_stopping_rule
from stickbreak.sampling.runner.chain_pool import ChainPool
from support.fitting import fit_model

OPTIONS = {"chains": 2, "draws": 400, "thin": 1, "tune": 10, "moves": False, "until": "clustering"}


@pytest.fixture(autouse=True)
def install_default_handler():
    """Background jobs of a shell start with SIGINT ignored."""
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    assert signal.signal(signal.SIGINT, handler) is signal.default_int_handler


def interrupt_after(monkeypatch, owner, name):
    """Send SIGINT when the first call of a function is about to return."""
    function = getattr(owner, name)

    def call_and_interrupt(*arguments, **keywords):
        monkeypatch.setattr(owner, name, function)
        result = function(*arguments, **keywords)
        signal.raise_signal(signal.SIGINT)
        return result

    monkeypatch.setattr(owner, name, call_and_interrupt)


def fit_until_interrupted(model, **options):
    with pytest.warns(diagnostics.ConvergenceWarning) as caught:  # noqa: PT031
        try:
            idata = fit_model(model, **options)
        except KeyboardInterrupt:
            pytest.fail("The draws were lost.")
    assert any("Interrupted" in str(warning.message) for warning in caught)
    assert idata.posterior.attrs["interrupted"]
    return idata


def assert_same_fit(actual, expected):
    xr.testing.assert_equal(actual, expected)
    assert actual.posterior.attrs["thin"] == expected.posterior.attrs["thin"]


@pytest.mark.parametrize(
    ("owner", "name"), [(ChainPool, "fill_trace"), (stopping_rule, "monitor_mixture"), (ChainPool, "start_next_round")]
)
def test_an_interrupt_between_rounds_returns_the_completed_round(owner, name, velocity, monkeypatch):
    expected = fit_model(model := models.dp_mixture(velocity), **OPTIONS, extend=False)
    interrupt_after(monkeypatch, owner, name)
    assert_same_fit(fit_until_interrupted(model, **OPTIONS), expected)


@pytest.mark.parametrize(("sweep_count", "is_second_round"), [(10, False), (450, True)])
def test_an_interrupt_in_a_later_round_returns_the_longer_round(sweep_count, is_second_round, velocity, monkeypatch):
    first_round = fit_model(model := models.dp_mixture(velocity), **OPTIONS, extend=False)
    fill = ChainPool.fill_trace

    def fill_and_interrupt(run, report):
        reports = iter(range(1, 10_000))

        def report_and_interrupt(fraction):
            if run.thin > 1 and next(reports) == sweep_count // 5:
                signal.raise_signal(signal.SIGINT)
            report(fraction)

        run.segment_length = 10
        fill(run, report_and_interrupt)

    monkeypatch.setattr(ChainPool, "fill_trace", fill_and_interrupt)
    idata = fit_until_interrupted(model, **OPTIONS, cores=1)
    if is_second_round:
        assert idata.posterior.sizes["draw"] < OPTIONS["draws"] < idata.posterior.sizes["draw"] * idata.posterior.thin
        np.testing.assert_allclose(idata.posterior["w"].sum("component"), 1)
    else:
        assert_same_fit(idata, first_round)


@pytest.mark.parametrize(
    ("owner", "name", "extend"),
    [(ChainPool, "start_next_round", True), (topic_stopping_rule, "sample_topic_tables", False)],
)
def test_an_interrupt_after_a_topic_round_returns_it(owner, name, extend, monkeypatch):
    model = models.lda(datasets.load("state_of_the_union")["text"].head(30), topics=3)
    options = {"chains": 2, "draws": 10, "thin": 1, "tune": 0, "until": "clustering"}  # Too few draws to pass.
    expected = fit_model(model, **options, extend=False)
    interrupt_after(monkeypatch, owner, name)
    assert_same_fit(fit_until_interrupted(model, **options, extend=extend), expected)


def test_an_interrupt_after_nuts_returns_its_draws(monkeypatch):
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu"), observed=[0.0, 1.0])
    interrupt_after(monkeypatch, api, "monitor")
    idata = fit_until_interrupted(model, engine="nuts", chains=2, cores=1, draws=20, tune=20)
    assert idata.posterior.sizes["draw"] == 20


def test_an_interrupt_before_the_first_draw_is_raised(velocity, monkeypatch):
    interrupt_after(monkeypatch, ChainPool, "_run_segment")
    monkeypatch.setattr(stopping_rule, "SEGMENT_WORK", 1)
    with pytest.raises(KeyboardInterrupt):
        fit_model(models.dp_mixture(velocity), tune=10_000)
