"""What users store: it holds no training row, and that of every release opens."""

import io
import pickle
import struct
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from conftest import ROOT, run
from torch import nn

import gvi

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
STORED = ROOT / "tests/fixtures/release-0.2"


def test_a_pickle_of_release_0_2_predicts_as_it_did():
    model, expected = pickle.loads((STORED / "classifier.pickle").read_bytes())
    assert model.classes_.tolist() == ["10", "9"]
    assert model.predict_proba(pd.read_csv(STORED / "towns.csv")) == pytest.approx(
        np.array(expected), abs=1e-5
    )


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_an_optimiser_of_release_0_2_keeps_its_posterior_and_goes_on():
    saved = torch.load(STORED / "optimiser.pt", weights_only=True)
    model, loss, x = nn.Linear(2, 1), gvi.Loss(), torch.linspace(-1, 1, 40).view(20, 2)
    optimiser = gvi.NaturalGradient(model, loss, rows=20, steps=50)
    for part, state in zip((model, loss, optimiser), saved["states"]):
        part.load_state_dict(state)
    archive = torch.jit.load(io.BytesIO(saved["states"][2]["posterior"].numpy().tobytes()))
    was = archive.network.random.posterior.weight.family.log_variance
    torch.testing.assert_close(optimiser.sd()["weight"], (was / 2).exp())
    torch.testing.assert_close(model.state_dict(), saved["states"][0])
    assert optimiser.state[model.weight]["prior_sd"] == archive.prior_scales[0]
    before = loss(model(x), x[:, :1])
    for _ in range(40):
        with optimiser.draw():
            loss(model(x), x[:, :1]).backward()
        optimiser.step()
    assert loss(model(x), x[:, :1]) < before


def test_an_optimiser_and_a_posterior_of_format_3_open():
    stored, model = ROOT / "tests/fixtures/v3", nn.Linear(2, 1)
    optimiser = gvi.NaturalGradient(model.parameters(), rows=20, steps=50)
    optimiser.load_state_dict(torch.load(stored / "optimiser.pt", weights_only=True))
    posterior = gvi.Posterior.load(stored / "posterior.safetensors", model)
    torch.testing.assert_close(
        [model.state_dict(), optimiser.sd(model)], [posterior.mean, posterior.sd]
    )


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_state_that_hides_code_is_refused():
    torch.jit.save(torch.jit.trace(nn.ReLU(), torch.ones(1)), archive := io.BytesIO())
    hidden = torch.frombuffer(bytearray(archive.getvalue()), dtype=torch.uint8)
    with pytest.raises(ValueError, match="holds code"):
        gvi.NaturalGradient(nn.Linear(2, 1), None, rows=20).load_state_dict({"posterior": hidden})


def test_a_lone_value_cannot_be_worked_out_from_the_scaling():
    x = np.random.default_rng(0).normal(size=(100, 2)) * [1, 0]
    x[7, 1] = 51234
    stored = pickle.dumps(gvi.Regressor(model="linear").fit(x, x[:, 0]))
    for statistic in x[:, 1].mean(), x[:, 1].std():
        assert struct.pack("d", statistic)[3:] not in stored


def test_nothing_that_is_saved_quotes_a_training_row():
    random, rows = np.random.default_rng(0), 151
    age = random.integers(2_000_000, 6_000_000, rows) // 10 * 10 + 7
    pay = (age + random.integers(1_000_000, size=rows)) // 10 * 10 + 3
    pay[:3] *= 11  # a robust loss discounts these
    people = [f"marked{k % 110}@example.org" if k % 4 else f"desk {k % 3}" for k in range(rows)]
    table = pd.DataFrame({"mail": people, "age": age, "pay": pay})
    table.to_csv("staff.csv", index=False)
    robust = ["--loss=gamma:1.25", "--scaling=robust", "--features=clip,bins,missing,levels"]
    run("gvi", "fit", "staff.csv", "-o", "fit.gvi", "--checkpoint=fit.checkpoint", *robust)
    run("gvi", "fit", "staff.csv", "-o", "linear.gvi", "--model=linear")
    run("gvi", "tune", "staff.csv", "-o", "tune.gvi", "--budget=1")
    for name in ("fit", "linear", "tune"):
        run("gvi", "report", f"{name}.gvi", "staff.csv", "-o", f"{name}.html")
    x = table[["mail", "age"]].astype({"mail": "category"})
    model = gvi.Regressor(loss="gamma:1.25").fit(x, table.pay)
    assert {row["line"] for row in model.describe()["discounted_rows"]} >= {1, 2, 3}
    Path("model.pickle").write_bytes(pickle.dumps(model))

    numbers = [*age.tolist(), *pay.tolist()]
    marks = [b"marked", *(b"%d" % number for number in numbers)]
    marks += [struct.pack(kind, number) for number in numbers for kind in ("<f", "<d", "<q")]
    saved = [path for path in Path().glob("*.*") if path.suffix != ".csv"]
    assert len(saved) == 8
    for path in saved:
        content = path.read_bytes()
        assert [mark for mark in marks if mark in content] == [], path
