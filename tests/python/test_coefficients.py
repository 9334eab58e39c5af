"""A linear model's coefficients, against scikit-learn's own fits."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.linear_model import LinearRegression, LogisticRegression

import gvi

pytestmark = pytest.mark.filterwarnings("ignore::gvi.GviNotice")


def rows(count=300):
    random = np.random.default_rng(0)
    x = random.normal(size=(count, 3))
    return x, x @ [1, -2, 0.5] + random.normal(size=count), random


def test_coefficients_follow_the_columns_of_x():
    x, y, _ = rows()
    x = np.insert(x, 1, 7, axis=1)  # a constant column, which is left out
    for targets in y, np.c_[y, -y]:
        ours, theirs = (
            gvi.Regressor(model="linear").fit(x, targets),
            LinearRegression().fit(x, targets),
        )
        assert ours.coef_ == pytest.approx(theirs.coef_, abs=1e-6)
        assert ours.intercept_ == pytest.approx(theirs.intercept_, abs=1e-6)
    assert not hasattr(gvi.Regressor().fit(x, y), "coef_")


@pytest.mark.parametrize("labels", [["b", "C"], ["b", "C", "a"]])
def test_log_odds_follow_the_order_of_classes(labels):
    x, _, random = rows(3000)
    y = np.array(labels)[(x + random.gumbel(size=x.shape))[:, : len(labels)].argmax(1)]
    ours, theirs = gvi.Classifier(model="linear").fit(x, y), LogisticRegression(C=1e6).fit(x, y)
    assert list(ours.classes_) == list(theirs.classes_)
    first = theirs.coef_[0] if len(labels) > 2 else 0
    assert ours.coef_ == pytest.approx(theirs.coef_ - first, abs=0.01)


def test_draws_give_a_contrast_between_levels():
    x, y, random = rows()
    frame = pd.DataFrame({"x": x[:, 0], "site": random.choice(["east", "north", "west"], len(y))})
    model = gvi.Regressor(model="linear").fit(frame, y)
    assert list(model.summary().index) == ["x", "site=north", "site=west", "intercept"]
    draws = model.coefficient_draws(20_000)
    contrast = draws["site=west"] - draws["site=north"]

    from_north = frame.replace({"east": "other"})
    direct = gvi.Regressor(model="linear").fit(from_north, y).summary().loc["site=west"]
    assert contrast.quantile([0.025, 0.975]).tolist() == pytest.approx(
        [direct.lower, direct.upper], abs=0.06 * direct.sd
    )


def test_a_sparse_matrix_is_read_as_its_array():
    x, y, _ = rows()
    x = np.maximum(x, 0)
    model = gvi.Regressor(model="linear").fit(sparse.csr_array(x), y)
    assert model.predict(sparse.coo_matrix(x)) == pytest.approx(
        LinearRegression().fit(x, y).predict(x), abs=1e-6
    )


def test_random_state_is_the_seed():
    x, y, _ = rows()
    assert gvi.Regressor(model="linear", random_state=5).fit(x, y).settings_["seed"] == 5
