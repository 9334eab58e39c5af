"""Losses and divergences for a PyTorch training loop."""

import weakref
from typing import Any

import torch
from torch import Tensor, nn

from . import _core
from ._predictive import Predictive

_REDUCTIONS = ["mean", "sum", "none"]
# An optimiser finds here which of its parameters are a loss's, and so have no posterior.
LIVING_LOSSES: "weakref.WeakSet[Loss]" = weakref.WeakSet()


class Loss(nn.Module):
    """Any of gvi's losses, by the command's name for it, under autograd.

    >>> Loss("gamma:1.25")  # regression that ignores outliers, and learns the noise
    >>> Loss("gamma:1.5", classes=10)  # classification that ignores wrong labels

    Parameters
    ----------
    name
        nll, beta:B, gamma:G, crps, energy, brier, spherical, interval:A, hyvarinen, absolute,
        huber:D or quantile:T.
    likelihood
        Any of the command's. By default it is categorical if `classes` is given, and else gaussian.
    targets, classes
        How many there are.
    noise
        A fixed sd. Without it the noise is a parameter of this module, which must be trained.
    predictive
        Score the mixture of the output's draws, and not each draw.
    weight, ignore_index, reduction, label_smoothing
        As for `torch.nn.CrossEntropyLoss`.

    Attributes
    ----------
    outputs
        How many numbers the model must give for each row. For classes they are logits.
    """

    def __init__(
        self,
        name: str = "nll",
        likelihood: str | None = None,
        *,
        targets: int = 1,
        classes: int = 0,
        noise: float | None = None,
        predictive: bool = False,
        weight: Tensor | None = None,
        ignore_index: int = -100,
        reduction: str = "mean",
        label_smoothing: float = 0,
    ) -> None:
        super().__init__()
        if reduction not in _REDUCTIONS:
            raise ValueError(f"reduction is {reduction!r}, but must be mean, sum or none")
        self.weight: Tensor | None
        self.register_buffer("weight", None if weight is None else torch.as_tensor(weight))
        self.ignore_index, self.reduction = ignore_index, reduction
        self.label_smoothing = label_smoothing
        LIVING_LOSSES.add(self)
        likelihood = likelihood or ("categorical" if classes else "gaussian")
        classes = classes or (2 if likelihood == "bernoulli" else 0)
        self._arguments = (name, likelihood, targets, classes, noise, predictive)
        self._loss = _core.Loss(*self._arguments)
        self.outputs = targets if likelihood == "bernoulli" else self._loss.outputs(targets)
        for key, tensor in self._loss.tensors():
            tensor.__class__ = nn.Parameter  # so that both sides keep the very same tensor
            self.register_parameter(key, tensor)  # type: ignore[arg-type]

    def forward(self, output: Tensor, y: Tensor, variance: Tensor | None = None) -> Tensor:
        """The loss under torch's conventions, with missing labels, NaN or ignored, left out.

        For classes, `output` is `[batch, classes, ...]`, and `y` holds indices or probabilities.
        Under the Bernoulli likelihood each label counts as a row. Else shapes are as for `per_row`.
        """
        self._check_parameters()
        reduction = _REDUCTIONS.index(self.reduction)
        return self._loss.criterion(
            output,
            torch.as_tensor(y),
            variance,
            self.ignore_index,
            self.weight,
            reduction,
            self.label_smoothing,
        )

    def per_row(self, output: Tensor, y: Tensor, variance: Tensor | None = None) -> Tensor:
        """Each row's loss, averaged over draws: `[rows]`.

        `output` is `[rows]`, `[rows, outputs]` or `[draws, rows, outputs]`. `y` is `[rows]` or
        `[rows, targets]`, with NaN where missing. With a `variance`, the loss is the expected one
        under a Gaussian around each output.
        """
        self._check_parameters()
        return self._loss.per_row(output, torch.as_tensor(y), variance)

    def _check_parameters(self) -> None:
        if any(getattr(self, key) is not tensor for key, tensor in self._loss.tensors()):
            raise RuntimeError("a gvi.Loss's parameters were replaced; change them in place")

    def project(self) -> None:
        """Keeps learned noise above its floor. Call it after each step of another optimiser."""
        self._loss.project()

    def predict(self, outputs: Tensor | list[Tensor]) -> Predictive:
        """The predictive, with the noise, from a list of draws or `[draws, rows, outputs]`."""
        if isinstance(outputs, list):
            outputs = torch.stack([draw.reshape(len(draw), -1) for draw in outputs])
        whole = self._loss.predict(outputs)
        return Predictive(
            len(whole.mean()),
            lambda: iter([(slice(None), whole)]),
            lambda y: torch.as_tensor(y, dtype=torch.float64).detach().cpu(),
        )

    def extra_repr(self) -> str:
        return f"{self._arguments[0]!r}, {self._arguments[1]!r}"

    def __getstate__(self) -> dict[str, Any]:
        names = "weight", "ignore_index", "reduction", "label_smoothing"
        return {
            "arguments": self._arguments,
            "parameters": dict(self.named_parameters()),
            "conventions": {name: getattr(self, name) for name in names},
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        name, likelihood, targets, classes, noise, predictive = state["arguments"]
        Loss.__init__(
            self,
            name,
            likelihood,
            targets=targets,
            classes=classes,
            noise=noise,
            predictive=predictive,
            **state.get("conventions", {}),
        )
        for key, saved in state["parameters"].items():
            self.get_parameter(key).requires_grad_(saved.requires_grad).data = saved.data


class Divergence:
    """Any of gvi's divergences between independent Gaussians, in closed form and under autograd.

    `name` is kl, renyi:A, beta:B, gamma:G, alpha:A, joint-beta:B, joint-alpha:A, reverse-kl,
    jeffreys, fisher or wasserstein.
    """

    def __init__(self, name: str = "kl") -> None:
        self._name = name
        self._divergence = _core.Divergence(name)

    def __call__(
        self,
        mean: Tensor,
        sd: Tensor | float,
        prior_mean: Tensor | float = 0,
        prior_sd: Tensor | float = 1,
    ) -> Tensor:
        """D(q, prior) over all the coordinates, as a scalar. The arguments broadcast.

        It raises NumericalError where the divergence is infinite.
        """
        others = (
            torch.as_tensor(x, dtype=mean.dtype, device=mean.device)
            for x in (sd, prior_mean, prior_sd)
        )
        return self._divergence.forward(mean, *others)

    def __repr__(self) -> str:
        return f"Divergence({self._name!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        return Divergence, (self._name,)
