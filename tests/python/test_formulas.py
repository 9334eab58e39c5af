"""Formulas through the estimators."""

import pickle

import numpy as np
import pandas as pd
import pytest
from conftest import command_table, run
from sklearn.model_selection import cross_val_score

import gvi

pytestmark = pytest.mark.filterwarnings("error::gvi.GviWarning")


@pytest.fixture
def visits():
    random = np.random.default_rng(0)
    clinic, dose = random.integers(30, size=600), random.normal(size=600)
    f = 0.8 * dose + random.normal(size=30)[clinic]
    grade = np.digitize(f + random.logistic(size=600), [-1, 1])
    return pd.DataFrame(
        {
            "clinic": [f"c{k}" for k in clinic],
            "dose": dose,
            "y": 5 + f + random.normal(0, 0.5, 600),
            "cured": np.where(grade > 0, "yes", "no"),
            "grade": np.array(["low", "middle", "high"])[grade],
        }
    )


def test_a_mixed_model_is_the_command_s(visits):
    model = gvi.Regressor(formula="y ~ dose + (1 | clinic)").fit(visits)
    visits.to_csv("visits.csv", index=False)
    run("gvi", "fit", "visits.csv", "-o", "m.gvi", "--formula", model.formula)
    predicted = command_table("predict", "m.gvi", "visits.csv")
    assert model.predict(visits) == pytest.approx(predicted["mean"], abs=1e-6)
    assert pickle.loads(pickle.dumps(model)).summary().equals(model.summary())
    table = gvi.load("m.gvi").summary()
    assert table.part.value_counts().to_dict() == {"effect": 30, "coefficient": 2, "scale": 2}
    assert table.loc["dose"].lower < 0.8 < table.loc["dose"].upper
    assert table.estimate["Residual: sd"] == pytest.approx(0.5, rel=0.1)
    assert [model.intercept_, *model.coef_] == pytest.approx(table.estimate[:2].tolist(), abs=1e-6)
    assert model.coefficient_draws(4000).dose.std() == pytest.approx(table.sd["dose"], rel=0.05)


def test_y_may_be_given_apart(visits):
    model = gvi.Regressor(formula="y ~ dose + (1 | clinic)")
    assert (
        cross_val_score(model, visits[["clinic", "dose"]], visits.y.to_numpy(), cv=3).min() > 0.75
    )
    assert model.fit(visits, 100 * visits.y).coef_.item() == pytest.approx(80, rel=0.1)


@pytest.mark.parametrize("target", ["cured", "ordered(grade, c('low', 'middle', 'high'))"])
def test_classes(visits, target):
    model = gvi.Classifier(formula=f"{target} ~ dose + (1 | clinic)").fit(visits)
    assert model.coef_.item() == pytest.approx(0.8, abs=0.2)
    shares = visits[target if target == "cured" else "grade"].value_counts(normalize=True)
    assert model.predict_proba(visits).mean(0) == pytest.approx(shares[model.classes_], abs=0.01)


def test_leaving_rows_out_prefers_the_groups(visits):
    formulas = "y ~ dose + (1 | clinic)", "y ~ dose"
    scores = [gvi.Regressor(formula=f).fit(visits).leave_one_out(visits) for f in formulas]
    assert scores[0].score / 600 == pytest.approx(-0.5 - np.log(0.5 * np.sqrt(2 * np.pi)), abs=0.1)
    assert gvi.compare(*scores)[0] > 200


def frame_of(kind, frame):
    if kind == "pandas":
        return frame
    table = pytest.importorskip("pyarrow").Table.from_pandas(frame)
    if kind == "arrow":
        return table
    polars = pytest.importorskip("polars")
    enum = polars.Enum(list(frame.grade.cat.categories))
    return polars.from_arrow(table).with_columns(polars.col("grade").cast(polars.String).cast(enum))


@pytest.mark.parametrize("kind", ["pandas", "arrow", "polars"])
def test_a_categorical_dtype_gives_the_order(visits, kind):
    order = ["middle", "unused", "low", "high"]
    frame = frame_of(kind, visits.assign(grade=pd.Categorical(visits.grade, order, ordered=True)))
    table = gvi.Regressor(formula="y ~ grade").fit(frame).summary()
    means = visits.groupby("grade").y.mean()
    assert table.estimate[["gradelow", "gradehigh"]].tolist() == pytest.approx(
        (means[["low", "high"]] - means["middle"]).tolist(), abs=0.01
    )

    order = ["low", "middle", "high"]
    frame = frame_of(kind, visits.assign(grade=pd.Categorical(visits.grade, order, ordered=True)))
    listed = gvi.Classifier(formula="ordered(grade, c('low', 'middle', 'high')) ~ dose").fit(visits)
    model = gvi.Classifier(formula="ordered(grade) ~ dose").fit(frame)
    assert model.predict_proba(frame) == pytest.approx(listed.predict_proba(visits))
    plain = gvi.Classifier(model="linear", likelihood="ordered").fit(
        visits[["dose"]], frame["grade"]
    )
    assert plain.predict_proba(visits[["dose"]]) == pytest.approx(
        listed.predict_proba(visits), abs=0.01
    )


def test_categories_that_are_only_sorted_do_not_rank_classes(visits):
    with pytest.raises(ValueError, match="no known order"):
        gvi.Classifier(formula="ordered(grade) ~ dose").fit(visits.astype({"grade": "category"}))
