"""The data and the observations of a model that is written in Python."""

import numpy as np
import pandas as pd
import pytest
import torch
from torch.distributions import HalfNormal, MultivariateNormal, Normal, VonMises

import gvi

pytestmark = pytest.mark.filterwarnings("error::gvi.GviWarning")
Y = np.random.default_rng(0).normal(3, 1, 12)
MEAN, SD = Y.sum() / 12.01, 12.01**-0.5


def location(p, data):
    p.observe("y", Normal(p.add("mu", Normal(0, 10)), 1), data["y"])


def test_a_loop_observes_under_one_name():
    def model(p, data):
        mu = p.add("mu", Normal(0, 10))
        for y in data["y"]:
            p.observe("y", Normal(mu, 1), y)

    fit = gvi.sample_nuts(model, {"y": Y})
    assert fit["mu"].mean() == pytest.approx(MEAN, abs=0.1 * SD)
    assert fit.log_likelihood()["y"].shape == (4, 1000, 12)
    assert gvi.compare(fit, gvi.sample_nuts(location, {"y": Y}))[0] == pytest.approx(0, abs=0.2)


def test_a_penalty_moves_the_posterior_and_is_no_row():
    def model(p, data):
        location(p, data)
        p.penalise(6 * p["mu"] ** 2)

    fit = gvi.sample_nuts(model, {"y": Y})
    assert fit["mu"].mean() == pytest.approx(Y.sum() / 24.01, abs=0.1 * SD)
    assert len(fit.leave_one_out().rows) == 12


def test_columns_that_the_model_never_reads_do_no_harm():
    frame = pd.DataFrame({"y": Y, "day": pd.date_range("2020", periods=12), "note": [None] * 12})
    assert gvi.fit(location, frame)["mu"].mean() == pytest.approx(MEAN, abs=0.1 * SD)


def test_a_categorical_keeps_its_order():
    def model(p, data):
        p.observe("y", Normal(p.add("mu", Normal(0, 10), 2)[data["dose"]], 1), data["y"])

    dose = pd.Categorical(["low", "high"] * 6, categories=["low", "high"])
    fit = gvi.fit(model, pd.DataFrame({"dose": dose, "y": Y + 5 * dose.codes}))
    assert fit.levels == {"dose": ["low", "high"]}
    assert fit["mu"].mean((0, 1)) == pytest.approx([Y[::2].mean(), Y[1::2].mean() + 5], abs=0.06)


@pytest.mark.parametrize(
    ("y", "cause"),
    [
        (["1.5", "2", "n/a"], "numbers as text"),
        ([np.nan, np.nan], "is missing"),
        ([1.0, np.inf], "infinit"),
        ([], "is empty"),
    ],
)
def test_bad_observations_are_refused(y, cause):
    with pytest.raises(ValueError, match=cause):
        gvi.sample_nuts(location, {"y": y})


def test_a_vector_that_is_partly_missing_is_refused():
    def model(p, data):
        p.observe("y", MultivariateNormal(p.add("mu", Normal(0, 1), 2), torch.eye(2)), data)

    with pytest.raises(ValueError, match="missing"):
        gvi.sample_nuts(model, np.array([[1, 2], [np.nan, 3]]))


def test_a_returned_value_is_not_taken_for_a_loss_beside_observations():
    def model(p, data):
        location(p, data)
        return p["mu"]

    with pytest.raises(ValueError, match="must return nothing"):
        gvi.sample_nuts(model, {"y": Y})


@pytest.mark.filterwarnings("ignore:.*diverged")
def test_an_angle_stays_within_one_turn():
    fit = gvi.sample_nuts(lambda p: [p.add("angle", VonMises(1.0, 2.0)), None][1])
    length = torch.special.i1(torch.tensor(2.0)) / torch.special.i0(torch.tensor(2.0))
    assert np.cos(fit["angle"] - 1).mean() == pytest.approx(float(length), abs=0.04)


def test_stored_draws_are_not_read_by_another_model():
    def bounded(p, data):
        p.observe("y", Normal(p.add("mu", HalfNormal(10)), 1), data["y"])

    gvi.fit(location, {"y": Y}).save("fit.npz")
    with pytest.raises(ValueError, match="other bounds"):
        gvi.Fit.load("fit.npz", bounded, {"y": Y})
    with pytest.raises(ValueError, match="not the rows of the fit"):
        gvi.Fit.load("fit.npz", location, {"y": Y + 1}).leave_one_out()
