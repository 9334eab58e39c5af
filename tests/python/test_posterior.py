"""Serving a posterior over a module."""

import pickle

import pytest
import torch
from torch import nn
from torch.nn.functional import cross_entropy

import gvi


def network():
    return nn.Sequential(nn.Linear(4, 32), nn.BatchNorm1d(32), nn.ReLU(), nn.Linear(32, 2))


def test_batch_norm_is_handled_and_the_uncertainty_survives_a_file_and_an_export():
    x = torch.randn(400, 4) + 30
    y, model = (x[:, 0] > x[:, 1]).long(), network()
    optimiser = gvi.NaturalGradient(model.parameters(), lr=0.01, rows=400, steps=300)
    for rows in torch.randint(400, (300, 100)):
        cross_entropy(model(x[rows]), y[rows]).backward()
        optimiser.step()
        optimiser.zero_grad()
    with pytest.raises(ValueError, match="batch normalisation"):
        optimiser.posterior(model)
    posterior = optimiser.posterior(model, list(x.split(200)), draws=6)
    outputs = posterior(x)
    assert model.training
    assert ((outputs.argmax(2) == y).float().mean(1) > 0.85).all()
    assert (model.eval()(x).argmax(1) == y).float().mean() > 0.95
    assert outputs.std(0).min() > 0

    posterior.save("p.safetensors")
    loaded = gvi.Posterior.load("p.safetensors", network())
    exported = torch.export.export(loaded.export(), (x,)).module()
    for same in loaded, pickle.loads(pickle.dumps(posterior)), exported:
        torch.testing.assert_close(same(x), outputs)
    predictive = loaded.predict(x, gvi.Loss(classes=2))
    assert predictive.probabilities() == pytest.approx(outputs.softmax(2).mean(0).numpy(), abs=1e-5)
    with pytest.raises(ValueError, match="the module has no"):
        gvi.Posterior.load("p.safetensors", nn.Linear(4, 2))


def test_a_trained_regression_gets_the_conjugate_sds_and_keeps_its_weights():
    x = torch.randn(4000, 3) * torch.tensor([1, 3, 0.3])
    y, model = x.sum(1) + torch.randn(4000), nn.Linear(3, 1, bias=False)
    nn.init.ones_(model.weight)
    posterior = gvi.Posterior.of_trained(
        model, gvi.Loss(noise=1), zip(x.split(4), y.split(4)), draws=2000
    )
    exact = (x.square().sum(0) + 3).rsqrt()
    assert posterior.sd["weight"][0] == pytest.approx(exact, rel=0.15)
    assert posterior(torch.eye(3)).std(0).flatten() == pytest.approx(exact, rel=0.2)
    assert (model.weight == 1).all()
