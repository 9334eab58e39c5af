"""Models that are written in Python, against conjugate answers."""

import _thread
import threading

import numpy as np
import pandas as pd
import pytest
import torch
from conftest import ROOT, doc_samples
from torch.distributions import (
    Beta,
    Binomial,
    Dirichlet,
    Gamma,
    HalfNormal,
    Multinomial,
    Normal,
    Poisson,
)

import gvi

pytestmark = pytest.mark.filterwarnings("error::gvi.GviWarning")
Y = np.random.default_rng(0).normal(3, 1, 30)
MEAN, SD = Y.sum() / (30 + 1 / 100), (30 + 1 / 100) ** -0.5


def location(p, data):
    p.observe("y", Normal(p.add("mu", Normal(0, 10)).expand(30), 1), data["y"])


@pytest.mark.parametrize("solve", [gvi.sample_nuts, gvi.fit])
def test_a_conjugate_mean(solve):
    fit = solve(location, pd.DataFrame({"y": Y}))
    row = fit.summary().loc["mu"]
    assert row["mean"] == pytest.approx(MEAN, abs=0.1 * SD)
    assert row["sd"] == pytest.approx(SD, rel=0.06)
    assert not any("autograd" in message for message in fit.messages)
    assert fit.predict()["y"].std() == pytest.approx(np.hypot(1, SD), rel=0.03)
    others = (Y.sum() - Y) / (29 + 1 / 100)
    exact = Normal(torch.tensor(others), (1 + 1 / 29.01) ** 0.5).log_prob(torch.tensor(Y))
    assert fit.leave_one_out().rows == pytest.approx(exact.numpy(), abs=0.03)


def test_constrained_parameters_have_their_conjugate_posteriors():
    def model(p, data):
        p.observe("heads", Binomial(20, p.add("share", Beta(2, 2))), data["heads"])
        p.observe("counts", Poisson(p.add("rate", Gamma(2, 1))), data["counts"])
        p.observe("kinds", Multinomial(10, p.add("mix", Dirichlet(torch.ones(3)))), data["kinds"])

    fit = gvi.sample_nuts(model, {"heads": [15.0], "counts": [3.0, 5, 4], "kinds": [7.0, 2, 1]})
    assert fit["share"].mean() == pytest.approx(17 / 24, abs=0.01)
    assert fit["rate"].mean() == pytest.approx(14 / 4, abs=0.07)
    assert fit["mix"].mean((0, 1)) == pytest.approx(np.array([8, 3, 2]) / 13, abs=0.01)


def test_a_branch_on_a_parameter_gives_the_right_answer():
    def model(p, data):
        x = p.add("x")
        return (x * x / 2 if x > 0 else x * x * 2).reshape(1)

    draws = gvi.sample_nuts(model, chains=2, warmup=200)["x"]
    assert (draws > 0).mean() == pytest.approx(2 / 3, abs=0.05)


def test_whole_numbers_meet_parameters_in_float64():
    def model(p, data):
        return ((0.5 * data["x"]) @ p.add("slope", shape=1) - 1).square() / 2

    assert gvi.sample_nuts(model, {"x": [[2]]})["slope"].mean() == pytest.approx(1, abs=0.1)
    assert torch.get_default_dtype() == torch.float32


def test_a_robust_loss_ignores_an_outlier():
    y = np.append(Y[:29], 500)
    assert gvi.fit(location, {"y": y}, loss="gamma:1.25")["mu"].mean() == pytest.approx(
        Y[:29].mean(), abs=0.15
    )


def test_the_better_model_wins_a_comparison():
    def wide(p, data):
        p.observe(
            "y", Normal(p.add("mu", Normal(0, 10)), 3 + p.add("sd", HalfNormal(1))), data["y"]
        )

    scores = [gvi.sample_nuts(model, {"y": Y}).leave_one_out() for model in (location, wide)]
    difference, error = gvi.compare(*scores)
    assert difference > 2 * error > 0


def test_a_fit_survives_its_file_and_that_of_release_0_3_opens():
    fit = gvi.sample_nuts(location, {"y": Y}, draws=600)
    fit.save("fit.npz")
    assert gvi.Fit.load("fit.npz").summary().equals(fit.summary())
    stored = gvi.Fit.load(ROOT / "tests/fixtures/v3/own-model.npz", location, {"y": Y})
    assert stored["mu"].mean() == pytest.approx(MEAN, abs=0.3 * SD)
    assert stored.log_likelihood()["y"].shape == (2, 100, 30)
    with pytest.raises(ValueError, match="not a file that gvi.Fit.save wrote"):
        gvi.Fit.load("data/diabetes.csv")


def test_ctrl_c_stops_a_run():
    threading.Timer(0.3, _thread.interrupt_main).start()
    with pytest.raises(KeyboardInterrupt):
        gvi.sample_nuts(location, {"y": Y}, warmup=10_000_000)


@pytest.mark.filterwarnings("ignore:[1-3] trajectories diverged")
def test_the_manual_s_sample_runs():
    names = {}
    exec(doc_samples("posteriors.md")[0], names)
    assert names["fit"]["mu"].mean() == pytest.approx(4.4, abs=0.3)  # posteriordb's reference
