"""Python and the command agree, and open each other's files."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from conftest import ROOT, command_table, run

import gvi

pytestmark = pytest.mark.filterwarnings("ignore::gvi.GviNotice", "ignore::gvi.GviWarning")


def assert_predicts(model, x, expected):
    p = model.predict_distribution(x)
    if isinstance(model, gvi.Classifier):
        ours = {f"p_{label}": p.probabilities()[:, k] for k, label in enumerate(model.classes_)}
        ours |= {"entropy": p.entropy(), "mutual_information": p.mutual_information()}
        assert model.predict(x).tolist() == expected["label"].tolist()
    else:
        ours = {"mean": p.mean(), "sd": p.sd(), "model_sd": p.model_sd(), "noise_sd": p.noise_sd()}
        ours["lower"], ours["upper"] = p.interval()
    for name, values in ours.items():
        assert values == pytest.approx(expected[name].to_numpy(), rel=1e-6, abs=1e-6), name


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {
            "loss": "gamma:1.25",
            "divergence": "renyi:2",
            "hidden": 20,
            "ensemble": 2,
            "calibrate": True,
        },
        {"likelihood": "mixture:2", "features": "clip,bins,missing,dates", "epochs": 50},
        {"model": "dgp", "inducing": 10, "epochs": 20},
        {"family": "unrestricted:2", "hidden": 5, "epochs": 200},
        {"tune": True, "model": "linear"},
    ],
    ids=str,
)
def test_the_same_table_and_seed_give_the_same_file(sales, settings):
    x, y = sales
    x.join(y).to_csv("sales.csv", index=False)
    flags = [f"--{name}={value}" for name, value in settings.items() if name != "tune"]
    verb = "tune" if "tune" in settings else "fit"
    run("gvi", verb, "sales.csv", "-o", "theirs.gvi", "--seed=3", "--categorical=grade", *flags)
    model = gvi.Regressor(seed=3, **settings).fit(x, y)
    model.save("ours.gvi")

    assert_predicts(model, x, command_table("predict", "theirs.gvi", "sales.csv"))
    assert_predicts(gvi.load("theirs.gvi"), x, command_table("predict", "ours.gvi", "sales.csv"))
    assert bool(model.ranking_) == (verb == "tune")


@pytest.mark.parametrize("labels", [["b", "C", "a"], [10, 9, -1], [True, False]], ids=str)
def test_labels_keep_their_type_and_their_order(sales, labels):
    x, y = sales
    y = pd.Series(np.array(labels)[pd.qcut(y, len(labels), labels=False)], name="kind")
    x.join(y).to_csv("sales.csv", index=False)
    run(
        "gvi",
        "fit",
        "sales.csv",
        "-o",
        "theirs.gvi",
        "--categorical=grade",
        "--likelihood=categorical",
    )
    expected = command_table("predict", "theirs.gvi", "sales.csv")
    for model in gvi.Classifier().fit(x, y), gvi.load("theirs.gvi"):
        assert model.classes_.tolist() == sorted(labels)
        assert_predicts(model, x, expected)
        p = model.predict_distribution(x)
        chosen = p.probabilities()[np.arange(len(y)), model.classes_.searchsorted(y)]
        assert p.log_density(y) == pytest.approx(np.log(chosen))
        drawn = (model.sample(x, 500)[..., None] == model.classes_).mean(0)
        assert drawn == pytest.approx(p.probabilities(), abs=0.15)
        assert model.sample(x, 500, function=True).mean(0) == pytest.approx(
            p.probabilities(), abs=0.15
        )


def test_weights_and_updates_agree(sales):
    x, y = sales
    weights = np.arange(len(y)) % 3
    x.assign(w=weights).join(y).to_csv("sales.csv", index=False)
    fit = ["gvi", "fit", "sales.csv", "--weight=w"]
    run(*fit, "-o", "first.gvi", "--categorical=grade", "--loss=beta:1.1")
    run(*fit, "-o", "second.gvi", "--prior-from=first.gvi")
    first = gvi.Regressor(loss="beta:1.1").fit(x, y, weights)
    second = gvi.Regressor(prior_from="first.gvi").fit(x, y.to_numpy(), weights)
    assert_predicts(first, x, command_table("predict", "first.gvi", "sales.csv"))
    assert_predicts(second, x, command_table("predict", "second.gvi", "sales.csv"))


def test_arrays_are_files_with_no_header():
    x = np.random.default_rng(0).normal(size=(3000, 3))  # several chunks
    y = x[:, 0] - x[:, 2] + 0.1 * np.random.default_rng(1).normal(size=3000)
    np.savetxt("x.csv", x, delimiter=",")
    np.savetxt("all.csv", np.c_[x, y], delimiter=",")
    model = gvi.Regressor(epochs=10).fit(x, y, np.ones(3000))
    model.save("model.gvi")
    assert_predicts(model, x, command_table("predict", "model.gvi", "x.csv"))
    functions = command_table("sample", "model.gvi", "x.csv", "--draws=4", "--function", "--seed=2")
    assert model.sample(x, 4, function=True, seed=2).T == pytest.approx(
        functions.to_numpy(), abs=1e-5
    )
    scores, p = (
        json.loads(run("gvi", "evaluate", "model.gvi", "all.csv", "--json")),
        model.predict_distribution(x),
    )
    assert -p.log_density(y).mean() == pytest.approx(scores["nll"])
    assert p.crps(y).mean() == pytest.approx(scores["crps"])
    assert p.cdf(p.quantile(0.2)) == pytest.approx(0.2, abs=1e-6)
    assert model.describe() == json.loads(run("gvi", "inspect", "model.gvi", "--json"))


@pytest.mark.parametrize("path", sorted(ROOT.glob("tests/fixtures/v*/*.gvi")), ids=lambda p: p.stem)
def test_released_files_open(path):
    rows = "v3/shops.csv" if path.stem in ("default", "mixed") else "houses.csv"
    table = Path(ROOT, "tests/fixtures", rows)
    expected = command_table("predict", path, table)
    if "mean" in expected or "label" in expected:
        assert_predicts(gvi.load(path), pd.read_csv(table), expected)
    else:
        assert gvi.load(path).predict(pd.read_csv(table)) == pytest.approx(
            expected.filter(regex="_mean$").to_numpy()
        )
