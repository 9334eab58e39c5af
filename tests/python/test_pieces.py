"""Losses and divergences on Python's tensors."""

import copy
import pickle

import pytest
import torch
from scipy import integrate, stats
from torch.distributions import Normal, kl_divergence
from torch.nn import functional

import gvi

HELP = dict(gvi._core.settings_help())
LOSSES = [usage.split(":")[0] for usage in HELP["loss"].split(": ")[1].split(", ")]
DIVERGENCES = [
    usage.split(":")[0] + (":0.8" if ":" in usage else "")
    for usage in HELP["divergence"].split(": ")[1].split(", ")
]


def doubles(*shape):
    return torch.randn(shape, dtype=torch.float64)


@pytest.mark.parametrize("name", LOSSES)
def test_every_loss_has_the_gradient_of_its_value(name):
    loss, y = gvi.Loss(name).double(), doubles(5)

    def value(f, *noise):
        torch.manual_seed(1)
        return loss(f, y)

    assert torch.autograd.gradcheck(value, [doubles(2, 5, 1).requires_grad_(), *loss.parameters()])


@pytest.mark.parametrize("name", DIVERGENCES)
def test_every_divergence_is_zero_at_the_prior_and_has_its_gradient(name):
    divergence = gvi.Divergence(name)
    given = [doubles(3), 0.5 + 0.1 * doubles(3), doubles(3), 1 + 0.1 * doubles(1)]
    assert divergence(*given) > 0
    assert divergence(*given[:2], *given[:2]).item() == pytest.approx(0, abs=1e-12)
    assert torch.autograd.gradcheck(divergence, [x.requires_grad_() for x in given])


def test_values_match_pytorch_and_quadrature():
    f, y, logits, labels = doubles(6), doubles(6), doubles(6, 3), torch.arange(6) % 3
    close = torch.testing.assert_close
    close(gvi.Loss(noise=2).double().per_row(f, y), -Normal(f, 2).log_prob(y), atol=1e-6, rtol=0)
    close(gvi.Loss(classes=3)(logits, labels), functional.cross_entropy(logits, labels))
    close(gvi.Loss("huber:0.5")(f, y), functional.huber_loss(f, y, delta=0.5))
    close(gvi.Loss(noise=1)(f, y, torch.full_like(f, 4)), -Normal(f, 1).log_prob(y).mean() + 2)
    close(gvi.Divergence()(f, 0.3, y, 2), kl_divergence(Normal(f, 0.3), Normal(y, 2)).sum())

    mass = integrate.quad(lambda x: stats.norm.pdf(x) ** 1.25, -20, 20)[0]
    expected = -(stats.norm.pdf(y - f) ** 0.25 - 1) / 0.25 + (mass - 1) / 1.25
    assert gvi.Loss("beta:1.25", noise=1).double().per_row(f, y).numpy() == pytest.approx(expected)


def test_a_loss_is_an_ordinary_module():
    loss, y = gvi.Loss(), 3 * torch.randn(500)
    optimiser = torch.optim.Adam(loss.parameters(), 0.05)
    for _ in range(300):
        optimiser.zero_grad()
        loss(torch.zeros(500), y).backward()
        optimiser.step()
        loss.project()
    loaded = gvi.Loss()
    loaded.load_state_dict(loss.state_dict())
    for each in loaded, copy.deepcopy(loss), pickle.loads(pickle.dumps(loss)), loss.double():
        assert each.predict(torch.zeros(2, 1, 1)).sd() == pytest.approx(
            y.square().mean().sqrt().item(), rel=1e-3
        )
    loaded.load_state_dict(loss.state_dict(), assign=True)
    with pytest.raises(RuntimeError, match="replaced"):
        loaded(torch.zeros(500), y)


@pytest.mark.parametrize(
    ("call", "error", "complaint"),
    [
        (lambda: gvi.Loss("crps", classes=3), ValueError, "cannot work"),
        (lambda: gvi.Loss("huber", classes=3), ValueError, "no likelihood"),
        (lambda: gvi.Loss(likelihood="poisson", noise=1), ValueError, "cannot be fixed"),
        (lambda: gvi.Loss()(torch.zeros(4, 2), torch.zeros(4)), ValueError, "do not go with"),
        (lambda: gvi.Loss(classes=3)(torch.zeros(1, 3), torch.tensor([3])), ValueError, "3"),
        (lambda: gvi.Divergence()(torch.zeros(2), -1), ValueError, "sd"),
        (lambda: gvi.Divergence("renyi:3")(torch.zeros(2), 5), gvi.NumericalError, "finite"),
    ],
)
def test_misuse_names_its_cause(call, error, complaint):
    with pytest.raises(error, match=complaint):
        call()


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
@pytest.mark.parametrize("shape", [(6, 5), (4, 5, 3), (2, 5, 5, 2)])
@pytest.mark.parametrize("name", ["nll", "gamma:1"])
def test_classes_follow_cross_entropy(name, shape, reduction):
    logits = doubles(*shape)
    labels = torch.randint(5, logits[:, 0].shape)
    labels[0] = -100
    for target in labels, doubles(*shape).softmax(1):
        for options in (
            {},
            {"weight": doubles(5).exp()},
            {"weight": doubles(5).exp(), "label_smoothing": 0.1},
        ):
            loss = pickle.loads(
                pickle.dumps(gvi.Loss(name, classes=5, reduction=reduction, **options))
            )
            torch.testing.assert_close(
                loss(logits, target),
                functional.cross_entropy(logits, target, reduction=reduction, **options),
            )


def test_missing_labels_are_not_counted_and_several_labels_follow_torch():
    f, y = doubles(8, 3), torch.rand(8, 3).round_(decimals=1).double()
    for loss, target in (
        (gvi.Loss(classes=3), y.argmax(1).double()),
        (gvi.Loss(targets=3).double(), y),
    ):
        holed = target.clone()
        holed[4:] = torch.nan
        torch.testing.assert_close(loss(f, holed), loss(f[:4], target[:4]))
    for reduction in "mean", "none":
        ours = gvi.Loss(likelihood="bernoulli", targets=3, reduction=reduction)(f, y)
        torch.testing.assert_close(
            ours, functional.binary_cross_entropy_with_logits(f, y, reduction=reduction)
        )


@pytest.mark.parametrize("name", ["beta:1.25", "gamma:1.25"])
def test_a_robust_loss_judges_each_of_many_targets_alone(name):
    f, y = doubles(5, 48), doubles(5, 48)
    one = gvi.Loss(name, noise=1).double()
    torch.testing.assert_close(gvi.Loss(name, targets=48, noise=1).double()(f, y), 48 * one(f, y))
