"""A formula's estimates and intervals, on rows that break its assumptions."""

import numpy as np
import pandas as pd
import pytest

import gvi

pytestmark = pytest.mark.filterwarnings("error::gvi.GviWarning", "ignore::gvi.GviNotice")


@pytest.fixture
def rows():
    random = np.random.default_rng(0)
    x, g = random.normal(size=2000), np.arange(2000) % 40
    return pd.DataFrame(
        {
            "x": x,
            "g": g,
            "f": random.choice(list("abc"), 2000),
            "y": x + random.normal(size=40)[g] + random.normal(size=2000),
            "t": np.exp(1 + x + random.normal(size=2000)),
            "w": np.exp(random.normal(size=2000)),
            "k": random.integers(0, 21, 2000),
        }
    )


@pytest.mark.parametrize("group", [None, "g"])
def test_an_offset_keeps_the_jackknife_where_the_noise_is_uneven(rows, group):
    rows["y"] = rows.w + rows.y * rows.x
    plain = gvi.Regressor(formula="I(y - w) ~ x", group=group).fit(rows).summary()
    offset = gvi.Regressor(formula="y ~ x + offset(w)", group=group).fit(rows).summary()
    columns = ["estimate", "sd", "lower", "upper", "posterior_sd"]
    assert offset[columns].to_numpy()[:2] == pytest.approx(plain[columns].to_numpy()[:2], abs=2e-4)


def test_groups_that_no_term_uses_are_named(rows):
    gvi.Regressor(formula="y ~ x + (1 | g)", group="g").fit(rows)
    with pytest.warns(gvi.GviWarning, match="independent ones"):
        gvi.Regressor(formula="y ~ x + (1 | g)", group="f").fit(rows)


def test_uneven_sampling_weights_widen_a_mixed_model_s_intervals(rows):
    model = gvi.Regressor(formula="y ~ x + (1 | g)").fit(rows, sample_weight=rows.w)
    sandwich = np.linalg.norm(rows.w * rows.x) / (rows.w * rows.x**2).sum()
    assert model.summary().sd["x"] == pytest.approx(sandwich, rel=0.2)


@pytest.mark.parametrize(
    ("formula", "likelihood"),
    [
        ("I((k + 1) * seen) ~ f + (1 | g)", "negative-binomial"),
        ("cbind(seen * (k > 10), 1 - seen * (k > 10)) ~ f + (1 | g)", None),
        ("Surv(t, seen) ~ f + (1 | g)", "weibull"),
        ("Surv(t, seen) ~ f", None),
    ],
)
def test_a_level_with_no_events_is_named(rows, formula, likelihood):
    model = gvi.Regressor(formula=formula, likelihood=likelihood)
    with pytest.warns(gvi.GviWarning, match='separated, or nearly, by "fc"'):
        model.fit(rows.assign(seen=1 * (rows.f != "c")))


def test_overdispersed_trials_are_named(rows):
    with pytest.warns(gvi.GviWarning, match="vary .* times as much"):
        gvi.Regressor(formula="cbind(k, 20 - k) ~ x + (1 | g)").fit(rows)
    gvi.Regressor(formula="cbind(k, 20 - k) ~ x + (1 | row)").fit(rows.assign(row=rows.index))


@pytest.mark.parametrize("loss", ["gamma:1.25", "beta:1.25"])
def test_a_robust_loss_is_unbiased_when_most_times_are_censored(rows, loss):
    end = rows.t.quantile(0.2)
    seen = rows.assign(t=rows.t.clip(upper=end), event=rows.t < end)
    exact = gvi.Regressor(formula="Surv(t, event) ~ x").fit(seen).summary()
    robust = gvi.Regressor(formula="Surv(t, event) ~ x", loss=loss).fit(seen).summary()
    assert robust.estimate.to_numpy() == pytest.approx(exact.estimate.to_numpy(), abs=0.04)
    with pytest.raises(ValueError, match="has only slopes"):
        gvi.Regressor(formula="Surv(t, event) ~ x", loss=loss, family="unrestricted").fit(seen)


def test_a_plain_formula_is_sampled_under_the_weak_prior(rows):
    few = rows.head(60)
    sampled = gvi.Regressor(formula="y ~ x", family="unrestricted").fit(few)
    exact = gvi.Regressor(formula="y ~ x", intervals="posterior").fit(few).summary()
    assert sampled.settings_["algorithm"] == "nuts"
    for column in "estimate", "sd":
        assert sampled.summary()[column]["x"] == pytest.approx(exact[column]["x"], abs=0.015)


def test_a_score_is_on_the_scale_of_the_left_side(rows):
    model = gvi.Regressor(formula="log(t) ~ x").fit(rows)
    explained = np.corrcoef(np.log(rows.t), rows.x)[0, 1] ** 2
    assert [model.score(rows), model.score(rows[["x"]], rows.t)] == pytest.approx([explained] * 2)
    times = gvi.Regressor(formula="Surv(t, k > 3) ~ x").fit(rows)
    densities = times.predict_distribution(rows).log_density(rows)
    assert times.score(rows) == pytest.approx(densities.mean())
    classes = gvi.Classifier(formula="f ~ x").fit(rows)
    assert classes.score(rows) == classes.score(rows, rows.f)
