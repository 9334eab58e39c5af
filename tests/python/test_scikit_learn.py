import dataclasses

import numpy as np
import pytest
from sklearn.utils.estimator_checks import check_estimator

import gvi

EXPECTED_FAILURES = {
    f"check_sample_weight_equivalence_on_{kind}_data": (
        "it wants weights and repeated rows to give one fit to 1e-7, but they give different "
        "minibatches and scaling; test_a_weight_of_two_is_two_rows checks the posterior instead"
    )
    for kind in ("dense", "sparse")
}


@pytest.mark.filterwarnings("ignore::gvi.GviWarning", "ignore::gvi.GviNotice")
@pytest.mark.parametrize("estimator", [gvi.Regressor(), gvi.Classifier()], ids=repr)
def test_check_estimator(estimator):
    results = check_estimator(estimator, expected_failed_checks=EXPECTED_FAILURES, on_fail=None)
    others = {r["check_name"]: r for r in results if r["status"] != "passed"}
    unexpected = {n: r["exception"] for n, r in others.items() if r["status"] != "xfail"}
    assert not unexpected
    assert others.keys() == EXPECTED_FAILURES.keys()


def test_every_setting_is_a_parameter():
    fields = {field.name for field in dataclasses.fields(gvi._settings.Settings)}
    assert fields == dict(gvi._core.settings_help()).keys()
    assert all(f"\n    {name}\n" in gvi.Regressor.__doc__ for name in gvi.Regressor().get_params())


@pytest.mark.filterwarnings("ignore:the weights are taken")
def test_a_weight_of_two_is_two_rows():
    random = np.random.default_rng(0)
    x, weights = random.normal(size=(30, 2)), random.integers(4, size=30)
    y = x @ [1, -2] + random.normal(size=30)
    model = gvi.Regressor(
        model="linear", family="full", scaling="none", noise=1, prior="gaussian:1"
    )
    predictive = model.fit(x, y, sample_weight=weights).predict_distribution(x)

    design = np.c_[x, np.ones(30)]
    covariance = np.linalg.inv(design.T @ (weights[:, None] * design) + np.eye(3))
    assert predictive.mean() == pytest.approx(
        design @ covariance @ design.T @ (weights * y), abs=1e-4
    )
    assert predictive.model_sd() ** 2 == pytest.approx(
        np.diag(design @ covariance @ design.T), rel=1e-3
    )
