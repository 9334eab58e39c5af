"""What is particular to Python: bad input, warnings, signals, threads and pickles."""

import os
import pickle
import re
import shutil
import signal
import subprocess
import sys
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import torch

import gvi

pytestmark = pytest.mark.filterwarnings("ignore::gvi.GviNotice")
X = np.random.default_rng(0).normal(size=(200, 2))
Y = X @ [1, -2] + 0.3 * np.random.default_rng(1).normal(size=200)
FRAME = pd.DataFrame(X, columns=["a", "b"])


def test_a_sound_fit_is_silent():
    with warnings.catch_warnings(action="error"):
        assert gvi.Regressor().fit(X, Y).score(X, Y) > 0.95


def test_messages_become_warnings_at_the_callers_line():
    with pytest.warns(gvi.GviNotice, match='"id": left out') as caught:
        model = gvi.Regressor().fit(FRAME.assign(id=range(200)), Y)
    assert (caught[0].message.code, caught[0].filename) == ("column-left-out", __file__)
    far = pd.concat([FRAME] * 10, ignore_index=True)
    far.loc[1999, "a"] = 1e3
    with pytest.warns(gvi.GviWarning, match=r'row 1999 \(from 0\), column "a"') as caught:
        model.predict(far)
    assert [(w.message.code, w.filename) for w in caught] == [("far-input", __file__)]


def test_a_warning_that_is_an_error_does_not_lose_the_fit():
    model = gvi.Regressor(likelihood="gaussian")
    with warnings.catch_warnings(action="error"), pytest.raises(gvi.GviWarning):
        model.fit(X, np.r_[-999, Y[1:]])
    assert model.describe()["rows"] == 200


def test_frames_match_by_name_and_arrays_by_position():
    model = gvi.Regressor().fit(FRAME, Y)
    expected = model.predict(FRAME)
    assert model.predict(FRAME.assign(extra="x")[["b", "extra", "a"]]).tolist() == expected.tolist()
    assert model.predict(torch.tensor(X)).tolist() == expected.tolist()
    with pytest.raises(ValueError, match='has no column "b"'):
        model.predict(FRAME[["a"]])


def test_names_need_not_be_text_and_targets_match_by_name_too():
    x, y = FRAME.set_axis([2021, 0], axis=1), pd.DataFrame({"up": Y, 0: -Y})
    p = gvi.Regressor().fit(x, y[["up"]].assign(down=-Y)).predict_distribution(x[[0, 2021]])
    assert p.log_density(pd.DataFrame({"down": -Y, "up": Y})).mean() > -1
    assert gvi.Regressor().fit(x, y).score(x, y) > 0.95


def test_a_target_may_be_made_from_a_column():
    y = 2 * FRAME["a"] + 0.1 * Y
    assert gvi.Regressor().fit(FRAME, y.rename("a")).score(FRAME, y) > 0.95


def test_the_library_prints_nothing(capfd):
    model = gvi.Regressor().fit(X, Y)
    with pytest.warns(gvi.GviWarning, match="far outside"):
        model.predict(X + 100)
    assert capfd.readouterr() == ("", "")


def test_missing_cells_and_targets():
    y = np.c_[Y, -Y]
    y[0, 0] = y[1] = np.nan
    model = gvi.Regressor().fit(X, y)
    masked = np.ma.masked_greater(X, 1)
    assert model.predict(masked).tolist() == model.predict(masked.filled(np.nan)).tolist()
    p = model.predict_distribution(X)
    assert np.isnan(p.log_density(y)).nonzero()[0].tolist() == [1]
    assert (np.isnan(p.crps(y)) == np.isnan(y)).all()
    labels = np.where(Y > 0, "up", "down").astype(object)
    labels[:5] = None
    assert gvi.Classifier().fit(X, labels).classes_.tolist() == ["down", "up"]


@pytest.mark.parametrize(
    ("parameters", "x", "y", "complaint"),
    [
        ({"loss": "gama"}, X, Y, "gama.*gamma"),
        ({"hidden": "wide"}, X, Y, "hidden is 'wide', but must be a whole number"),
        ({"epochs": 1.5}, X, Y, "epochs is 1.5"),
        ({"calibrate": "no"}, X, Y, "True or False"),
        ({"kernel": "rbf"}, X, Y, "kernel is not a setting of the model bnn"),
        ({"budget": 5}, X, Y, "need tune=True"),
        ({"ignore": [0]}, X, Y, "takes names"),
        ({"likelihood": "categorical"}, X, Y, "does not suit"),
        ({"missing": "error"}, np.where(X > 2, np.nan, X), Y, r"row \d+ \(from 0\).*is missing"),
        ({}, np.where(X > 2, np.inf, X), Y, r"row \d+ \(from 0\).*is infinite"),
        ({}, FRAME.assign(c=["1.5"] * 199 + ["1.5x"]), Y, 'row 199.*"1.5x" is not a number'),
        ({}, FRAME, FRAME["a"], "both the target and a column"),
        ({}, FRAME.set_axis(["x", " x"], axis=1), Y, '2 columns are named "x"'),
        ({}, FRAME.assign(c=b"caf\xe9"), Y, 'row 0 .* column "c": is not UTF-8'),
        ({}, np.full((200, 1), "caf\udce9"), Y, "row 0 .* is not UTF-8"),
        ({}, X, Y[1:], "200 rows, but y has 199"),
    ],
)
def test_bad_input_names_its_cause(parameters, x, y, complaint):
    with pytest.raises(ValueError, match=complaint):
        gvi.Regressor(**parameters).fit(x, y)


def test_bad_weights_are_refused():
    with pytest.raises(ValueError, match="weight of row 0 .* is -1"):
        gvi.Regressor().fit(X, Y, -np.ones(200))


def test_a_pickle_predicts_the_same(sales):
    x, y = sales
    model = gvi.Classifier(ensemble=2).fit(x, np.where(y > 1, "high", "Low"))
    copy = pickle.loads(pickle.dumps(model))
    assert copy.predict_proba(x).tolist() == model.predict_proba(x).tolist()
    assert copy.get_params() == model.get_params()


def test_a_loaded_model_can_be_fitted_again():
    model = gvi.Regressor(loss="gamma:1.25", hidden=[8], seed=4).fit(X, Y)
    model.save("model.gvi")
    assert gvi.load("model.gvi").fit(X, Y).predict(X).tolist() == model.predict(X).tolist()


@pytest.mark.parametrize("tune", [False, True])
def test_ctrl_c_stops_a_fit_and_keeps_the_last(tune):
    """The timer is Python code, so it fires only if the fit has released the GIL."""
    model = gvi.Regressor().fit(X, Y)
    before = model.predict(X)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    threading.Timer(0.3, os.kill, [os.getpid(), signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        model.set_params(family="mean-field", epochs=10_000_000, tune=tune).fit(X, Y)
    assert model.predict(X).tolist() == before.tolist()


@pytest.mark.filterwarnings("ignore::gvi.GviWarning")
def test_a_fit_neither_reads_nor_changes_pytorchs_state():
    def fit(_=None):
        return gvi.Regressor(fused=False, epochs=40).fit(X, Y).predict(X)

    expected, generator = fit(), torch.get_rng_state()
    torch.set_num_threads(2)
    with torch.inference_mode(), torch.autocast("cpu"):
        assert fit() == pytest.approx(expected, abs=1e-5)
    with ThreadPoolExecutor(3) as pool:
        assert all(
            result == pytest.approx(expected, abs=1e-5) for result in pool.map(fit, range(3))
        )
    with ThreadPoolExecutor(1) as fresh:
        assert fresh.submit(torch.get_num_threads).result() == torch.get_num_threads() == 2
    torch.set_num_threads(1)
    assert torch.equal(generator, torch.get_rng_state())


def test_another_pytorch_is_refused_at_import():
    code = "import torch; torch.__version__ = '2.6.0'; import gvi"
    error = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
    assert f"built against PyTorch {torch.__version__}, but this is PyTorch 2.6.0" in error


@pytest.mark.skipif(not shutil.which("readelf"), reason="readelf is not installed")
def test_no_library_is_looked_for_in_the_current_folder():
    listing = subprocess.check_output(["readelf", "--dynamic", gvi._core.__file__], text=True)
    paths = ":".join(re.findall(r"Library r(?:un)?path: \[(.*)\]", listing) or ["/"])
    assert all(entry.startswith(("/", "$ORIGIN")) for entry in paths.split(":")), paths


def test_effects_are_frames_of_the_true_function():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"x": rng.normal(size=300), "side": rng.choice(["left", "right"], 300)})
    X["day"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.permutation(300), unit="D")
    y = 3 * X.x + (X.side == "right") + 0.1 * rng.normal(size=300)
    model = gvi.Regressor().fit(X, y)
    assert list(model.importance(X).index) == ["x", "side", "day"]
    effects = model.effects(X)
    assert list(effects["x"]) == ["value", "effect", "lower", "upper"]
    assert np.polyfit(effects["x"].value, effects["x"].effect, 1)[0] == pytest.approx(3, abs=0.05)
    assert effects["side"].set_index("value").effect.diff()["right"] == pytest.approx(1, abs=0.05)
    assert effects["day"].value.dt.year.eq(2024).all()

    by_class = gvi.Classifier().fit(X, np.where(y > 0, "Up", "down")).effects(X, columns=1)["x"]
    assert by_class.groupby("output").effect.last().gt(0).to_dict() == {"Up": True, "down": False}
