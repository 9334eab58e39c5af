"""The natural-gradient optimiser."""

import copy
import io
import logging
import pickle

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


def stock(model, loss, optimiser, x, y, steps, between=lambda: None):
    for _ in range(steps):
        loss(model(x), y).backward()
        between()
        optimiser.step()
        optimiser.zero_grad()


def test_the_documented_loop_matches_cpp():
    names = {}
    exec(next(sample for sample in doc_samples() if "NaturalGradient(" in sample), names)
    ours = names["model"](names["images"][1400:]).softmax(1).detach().numpy()
    theirs = np.array(run("gvi-python-loop").split(), dtype=float).reshape(-1, 10)
    print("largest gap from C++:", np.abs(ours - theirs).max())
    assert ours == pytest.approx(theirs, abs=1e-3)


def test_the_documented_loop_learns_the_true_digits():
    """One run's accuracy has an sd of 0.012, and a processor's rounding moves it as a seed does."""
    loop, average = doc_samples()[:2]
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
    optimiser = gvi.NaturalGradient(
        model, loss, rows=100, lr=0.01, divergence_weight=0.1, steps=300
    )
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


def regression(**options):
    """With unit noise and a prior sd of 0.5, and the exact mean field's sds."""
    torch.manual_seed(0)
    x = torch.randn(200, 3) * torch.tensor([1, 3, 0.3])
    model = nn.Linear(3, 1, bias=False)
    optimiser = gvi.NaturalGradient(
        model.parameters(),
        lr=0.02,
        rows=200,
        steps=1000,
        batch_size=200,
        prior="gaussian:0.5",
        **options,
    )
    return model, optimiser, x, x.sum(1) + torch.randn(200), (x.square().sum(0) + 4).rsqrt()


@pytest.mark.parametrize("edit", ["none", "clip", "scale and clip", "quarter"])
def test_clipping_leaves_the_sds_and_a_change_of_scale_is_obeyed(edit):
    model, optimiser, x, y, exact = regression(divergence_weight=1)
    loss, scaler = gvi.Loss(noise=1), torch.amp.GradScaler("cpu", enabled="scale" in edit)
    for _ in range(1000):
        scaler.scale(loss(model(x), y)).backward()
        scaler.unscale_(optimiser)
        if "clip" in edit:
            nn.utils.clip_grad_norm_(model.parameters(), 0.1 if "scale" in edit else 0.03)
        if edit == "quarter":
            model.weight.grad /= 4
        scaler.step(optimiser)
        scaler.update()
        optimiser.zero_grad()
    if edit == "quarter":
        exact = (x.square().sum(0) / 4 + 4).rsqrt()
    assert optimiser.sd()["0"][0] == pytest.approx(exact, rel=0.12)


@pytest.mark.parametrize(
    "name", ["renyi:0.5", "renyi:2", "beta:1.5", "gamma:1.5", "jeffreys", "fisher"]
)
def test_each_divergence_reaches_the_optimum_of_its_exact_objective(name):
    model, optimiser, x, y, _ = regression(divergence=name, divergence_weight=1)
    stock(model, gvi.Loss(noise=1), optimiser, x, y, 1000)
    mean, log_sd = torch.zeros(3, requires_grad=True), torch.full((3,), -2.0, requires_grad=True)
    exact = torch.optim.Rprop([mean, log_sd], step_sizes=(1e-6, 0.05))
    for _ in range(200):
        expected = ((y - x @ mean).square().sum() + x.square().sum(0) @ (2 * log_sd).exp()) / 2
        (expected + gvi.Divergence(name)(mean, log_sd.exp(), 0, 0.5)).backward()
        exact.step()
        exact.zero_grad()
    assert model.weight.detach()[0] == pytest.approx(mean.detach(), abs=0.06)
    assert optimiser.sd()["0"][0] == pytest.approx(log_sd.detach().exp(), rel=0.15)


def test_a_small_model_gets_bayes_rule_and_the_log_says_so(caplog):
    model, optimiser, x, y, exact = regression()
    with caplog.at_level(logging.INFO, "gvi"):
        stock(model, gvi.Loss(noise=1), optimiser, x, y, 1000)
    assert "rises over 40 steps" in caplog.text and "weight is 1" in caplog.text
    assert optimiser.sd()["0"][0] == pytest.approx(exact, rel=0.12)


def test_the_module_holds_a_draw_only_while_it_trains():
    model, x = nn.Linear(4, 1), torch.randn(8, 4)
    optimiser = gvi.NaturalGradient(model.parameters(), rows=8, steps=6)
    shows_mean = []
    for _ in range(7):
        stock(model, nn.functional.mse_loss, optimiser, x, x[:, :1], 1)
        shows_mean.append(torch.equal(model.weight, optimiser.state[model.weight]["mean"]))
    assert shows_mean == [False] * 5 + [True, False]
    drawn, generator = model.weight.clone(), torch.get_rng_state()
    optimiser.eval()
    assert torch.equal(model.weight, optimiser.state[model.weight]["mean"])
    optimiser.train()
    assert torch.equal(model.weight, drawn) and torch.equal(generator, torch.get_rng_state())
    model.load_state_dict({"weight": torch.ones(1, 4), "bias": torch.ones(1)})
    optimiser.eval()
    assert (model.weight == 1).all()


@pytest.mark.parametrize("way", ["state", "pickle", "copy"])
def test_groups_and_schedulers_resume_exactly_even_from_a_draw(way):
    x, loss = torch.randn(30, 4), nn.functional.mse_loss

    def make():
        model = nn.Sequential(nn.Linear(4, 5), nn.Tanh(), nn.Linear(5, 1))
        optimiser = gvi.NaturalGradient([{"params": model[0].parameters(), "lr": 0}], rows=30)
        optimiser.add_param_group({"params": model[2].parameters(), "lr": 0.05})
        return model, optimiser

    model, optimiser = make()
    start = copy.deepcopy(model)
    schedule = torch.optim.lr_scheduler.ExponentialLR(optimiser, 0.9)
    for _ in range(10):
        stock(model, loss, optimiser, x, x[:, :1], 1)
        schedule.step()
    if way == "state":
        torch.save([model.state_dict(), optimiser.state_dict()], file := io.BytesIO())
        other = make()
        for part, state in zip(other, torch.load(io.BytesIO(file.getvalue()), weights_only=True)):
            part.load_state_dict(state)
    else:
        other = (
            pickle.loads(pickle.dumps((model, optimiser)))
            if way == "pickle"
            else copy.deepcopy((model, optimiser))
        )
    for net, each in (model, optimiser), other:
        each.train()
        stock(net, loss, each, x, x[:, :1], 10)
        each.eval()
    torch.testing.assert_close(
        [other[0].state_dict(), other[1].sd()], [model.state_dict(), optimiser.sd()], atol=0, rtol=0
    )
    assert torch.equal(model[0].weight, start[0].weight)
    assert not torch.equal(model[2].weight, start[2].weight)
    with pytest.raises(ValueError, match="another model's"):
        fresh = gvi.NaturalGradient(
            [{"params": nn.Linear(3, k).parameters()} for k in (5, 1)], rows=4
        )
        fresh.load_state_dict(optimiser.state_dict())


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_a_step_costs_the_same_operations_and_five_floats_for_any_number_of_tensors(dtype):
    def operations(count):
        parameters = [nn.Parameter(torch.randn(20, dtype=dtype)) for _ in range(count)]
        optimiser = gvi.NaturalGradient(parameters, rows=10)
        for _ in range(2):
            optimiser.zero_grad()
            torch.cat(parameters).square().sum().backward()
            with torch.profiler.profile() as profile:
                optimiser.step()
        kept = sum(t.numel() for t in optimiser.state[parameters[-1]].values() if t.dim())
        assert kept == 5 * 20
        return sum(
            event.cpu_parent is None or event.cpu_parent.name[:4] != "aten"
            for event in profile.events()
        )

    assert operations(100) == operations(5)


def test_a_parameter_may_thaw_or_be_half_precision():
    x = torch.randn(64, 3)
    model = nn.Sequential(nn.Linear(3, 3).requires_grad_(False), nn.Linear(3, 1)).bfloat16()
    optimiser = gvi.NaturalGradient(model, rows=64, lr=0.02, steps=300)
    for _ in range(2):
        stock(model, nn.functional.mse_loss, optimiser, x.bfloat16(), x[:, :1].bfloat16(), 150)
        assert ("0.weight" in optimiser.sd()) == model[0].weight.requires_grad
        model.requires_grad_(True)
    assert (model(x.bfloat16()) - x[:, :1]).abs().mean() < 0.1


def test_misuse_names_its_cause_and_keeps_the_weights():
    model, x = nn.Linear(2, 1), torch.randn(4, 2)
    optimiser, before = gvi.NaturalGradient(model, None, rows=4), model.weight.clone()
    with pytest.raises(RuntimeError, match="outside"), optimiser.draw():
        optimiser.step()
    with pytest.raises(gvi.NumericalError, match="not finite"):
        optimiser.step(lambda: model(x * torch.nan).mean().backward())
    assert torch.equal(model.weight, before)
    with pytest.raises(TypeError, match="lr="):
        gvi.NaturalGradient(model.parameters(), 0.01, rows=4)
    with pytest.raises(ValueError, match="never settle"):
        gvi.NaturalGradient(model.parameters(), rows=4, divergence="wasserstein")
