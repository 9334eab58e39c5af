"""The natural-gradient optimiser."""

import numpy as np
import pytest
import torch
from conftest import doc_samples, run
from torch import nn

import gvi


def train(model, loss, optimiser, x, y, steps):
    for _ in range(steps):
        with optimiser.draw():
            loss(model(x), y).backward()
        optimiser.step()


def test_the_documented_loop_matches_cpp():
    names = {}
    exec(next(sample for sample in doc_samples() if "NaturalGradient(" in sample), names)
    ours = names["model"](names["images"][1400:]).softmax(1).detach().numpy()
    theirs = np.array(run("gvi-python-loop").split(), dtype=float).reshape(-1, 10)
    print("largest gap from C++:", np.abs(ours - theirs).max())
    assert ours == pytest.approx(theirs, abs=1e-3)


def test_the_documented_loop_learns_the_true_digits():
    """One run's accuracy has an sd of 0.012, and a processor's rounding moves it as a seed does."""
    loop, average = (sample for sample in doc_samples() if "optimiser.draw()" in sample)
    of_mean, of_draws = [], []
    for seed in range(5):
        names = {}
        exec(loop.replace("manual_seed(0)", f"manual_seed({seed})") + average, names)
        guesses = names["model"](names["images"][1400:]).argmax(1)
        of_mean.append((guesses == names["digits"][1400:]).numpy().mean())
        of_draws.append(names["accuracy"])
    assert np.mean(of_mean) > 0.87
    assert np.mean(of_draws) > 0.87


def test_it_finds_the_conjugate_posterior():
    x = torch.randn(40, 3)
    y = x @ torch.tensor([1.0, -2, 0]) + torch.randn(40)
    model, loss = nn.Linear(3, 1, bias=False), gvi.Loss(noise=1)
    optimiser = gvi.NaturalGradient(
        model, loss, rows=40, prior="gaussian:0.5", steps=2000, learning_rate=0.01
    )
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, 2000)
    for _ in range(2000):
        for _ in range(2):
            with optimiser.draw():
                (loss(model(x), y) / 2).backward()
        optimiser.step()
        schedule.step()
    precision = x.T @ x + 4 * torch.eye(3)
    assert model.weight.detach()[0] == pytest.approx(precision.inverse() @ x.T @ y, abs=0.03)
    assert optimiser.sd()["weight"][0] == pytest.approx(precision.diag() ** -0.5, rel=0.08)


@pytest.mark.parametrize("style", ["scaled", "cleared"])
def test_accumulated_gradients_may_be_unscaled_or_cleared_between_draws(style):
    x, y = torch.randn(50, 2), torch.randn(50)

    def sds(style):
        torch.manual_seed(1)
        model, loss = nn.Linear(2, 1), gvi.Loss()
        optimiser = gvi.NaturalGradient(model, loss, rows=50)
        scaler = torch.amp.GradScaler("cpu", enabled=style == "scaled")
        for _ in range(100):
            if style == "cleared":
                with torch.random.fork_rng(), optimiser.draw():
                    model(100 * x).sum().backward()
                model.zero_grad()
            for _ in range(2):
                with optimiser.draw():
                    scaler.scale(loss(model(x), y) / 2).backward()
            scaler.step(optimiser)
            scaler.update()
        return optimiser.sd(), model.state_dict(), loss.state_dict()

    torch.testing.assert_close(sds(style), sds("plain"), rtol=1e-3, atol=1e-5)


def test_draws_differ_under_autocast():
    model, x = nn.Linear(30, 4), torch.randn(5, 30)
    optimiser = gvi.NaturalGradient(model, None, rows=5)
    with torch.no_grad(), torch.autocast("cpu"):
        at_mean = model(x)
        with optimiser.draw():
            assert not torch.equal(model(x), at_mean)
        assert torch.equal(model(x), at_mean)


def test_batch_norm_predicts_well_with_statistics_for_each_draw():
    x = torch.randn(400, 4) + 3
    y = (x[:, 0] > x[:, 1]).long()
    model = nn.Sequential(nn.Linear(4, 32), nn.BatchNorm1d(32), nn.ReLU(), nn.Linear(32, 2))
    loss = gvi.Loss(classes=2)
    optimiser = gvi.NaturalGradient(model, loss, rows=400, divergence_weight=0.1, steps=400)
    train(model, loss, optimiser, x, y, 400)
    model.eval()
    for _ in range(5):
        with torch.no_grad(), optimiser.draw():
            torch.optim.swa_utils.update_bn([x[:200]], model)
            assert (model(x).argmax(1) == y).float().mean() > 0.9


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.memory = nn.Embedding(5, 8, padding_idx=0), nn.LSTM(8, 8, batch_first=True)
        self.out, self.fixed = nn.Linear(8, 5), nn.LayerNorm(8).requires_grad_(False)
        self.out.weight = self.words.weight

    def forward(self, x):
        return self.out(self.fixed(self.memory(self.words(x))[0][:, -1]))


def test_it_trains_any_module_under_any_loss():
    x = torch.randint(1, 5, (100, 3))
    model, loss = Tagger(), nn.functional.cross_entropy
    optimiser = gvi.NaturalGradient(model, loss, rows=100, divergence_weight=0.1, steps=300)
    train(model, loss, optimiser, x, x[:, 1], 300)
    assert (model(x).argmax(1) == x[:, 1]).all()
    before = {name: value.clone() for name, value in model.state_dict().items()}
    with torch.inference_mode(), optimiser.draw():
        assert (model.words.weight != before["words.weight"]).any(1).tolist() == [0, 1, 1, 1, 1]
        assert (model.fixed.weight == 1).all()
    torch.testing.assert_close(model.state_dict(), before, atol=0, rtol=0)
    model.memory.requires_grad_(False)
    train(model, loss, optimiser, x, x[:, 1], 3)
    assert torch.equal(model.memory.weight_ih_l0, before["memory.weight_ih_l0"])
    assert not torch.equal(model.out.bias, before["out.bias"])


def test_it_learns_the_noise_and_resumes_exactly():
    x = torch.randn(200, 1)
    y = 3 * x + 0.5 * torch.randn(200, 1)

    def make():
        model, loss = nn.Linear(1, 1), gvi.Loss()
        return model, loss, gvi.NaturalGradient(model, loss, rows=200, learning_rate=0.02)

    first, second = make(), make()
    train(*first, x, y, 500)
    assert first[1].predict(torch.zeros(1)).noise_sd() == pytest.approx(0.5, rel=0.15)
    torch.save([part.state_dict() for part in first], "state.pt")
    for part, state in zip(second, torch.load("state.pt")):
        part.load_state_dict(state)
    for parts in first, second:
        torch.manual_seed(1)
        train(*parts, x, y, 20)
    for a, b in zip(first[:2], second[:2]):
        torch.testing.assert_close(a.state_dict(), b.state_dict(), atol=0, rtol=0)


def test_its_state_is_plain_tensors():
    model = nn.Linear(2, 1)
    optimiser = gvi.NaturalGradient(model, None, rows=4)
    train(model, nn.functional.mse_loss, optimiser, torch.randn(4, 2), torch.randn(4, 1), 2)
    state = optimiser.state_dict()
    tensors = [*state["posterior"].values(), *state["rule"].values()]
    assert all(tensor.dtype != torch.uint8 for tensor in tensors)
    variances = [value for name, value in state["posterior"].items() if "log_variance" in name]
    torch.testing.assert_close((variances[0] / 2).exp(), optimiser.sd()["weight"])
    with pytest.raises(ValueError, match="another model's"):
        gvi.NaturalGradient(nn.Linear(3, 1), None, rows=4).load_state_dict(state)


def test_misuse_names_its_cause_and_keeps_the_weights():
    model, x = nn.Linear(2, 1), torch.randn(4, 2)
    optimiser, before = gvi.NaturalGradient(model, None, rows=4), model.weight.clone()
    model(x).mean().backward()
    with pytest.raises(RuntimeError, match="inside `with optimiser.draw"):
        optimiser.step()
    optimiser.zero_grad()
    with pytest.raises(RuntimeError, match="outside"), optimiser.draw():
        optimiser.step()
    with pytest.raises(gvi.NumericalError, match="not finite"):
        optimiser.step(lambda: model(x * torch.nan).mean().backward())
    assert torch.equal(model.weight, before)
    with pytest.raises(TypeError, match="the module itself"):
        gvi.NaturalGradient(model.parameters(), None, rows=4)
    optimiser = gvi.NaturalGradient(
        nn.Sequential(nn.Linear(2, 2), model.requires_grad_(False)), None, rows=4
    )
    model.requires_grad_(True)
    with pytest.raises(RuntimeError, match="1.weight has no posterior"):
        optimiser.step()
