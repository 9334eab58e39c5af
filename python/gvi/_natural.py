"""The natural-gradient optimiser, over any module's parameters."""

import io
import operator
import re
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from . import _core
from ._pieces import Loss


def _vetted_archive(data: Tensor) -> bytes:
    """Release 0.2 saved a TorchScript archive. It held no function; one would run on loading."""
    content = data.cpu().numpy().tobytes()
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        sources = [entry for entry in archive.infolist() if entry.filename.endswith(".py")]
        if any(re.search(rb"\bdef\b", archive.read(entry)) for entry in sources):
            raise ValueError("this state holds code, so it is not one that gvi saved")
    return content


class NaturalGradient(torch.optim.Optimizer):
    """Trains a mean-field Gaussian posterior over a module's trainable parameters.

    The module keeps the posterior mean, and holds a draw inside `draw()`. `step` adds the
    divergence's gradient itself, so call `backward` on the batch's mean loss alone.

    >>> optimiser = NaturalGradient(model, loss, rows=len(y), steps=1000)
    >>> with optimiser.draw():
    ...     loss(model(x_batch), y_batch).backward()
    >>> optimiser.step()

    Parameters
    ----------
    model
        Already on its device, and in its dtype.
    loss
        What you will call, or None. If it is a module, its parameters, such as a `Loss`'s noise,
        are trained as points.
    rows
        In the whole training set.
    divergence, divergence_weight
        As for the command. A weight of 1 is Bayes' rule, which underfits a deep network: try 0.1.
    prior
        As for the command. By default it is N(0, s²), where s² is 2 / fan-in for a matrix and 0.1
        for a vector, or the parameter's own mean square if that is larger.
    learning_rate
        Schedulers find it as `lr`. Try 0.01 for a small network.
    steps
        In the whole run, which sets the variances' pace. With 0, the pace falls as steps go by.
    """

    def __init__(
        self,
        model: nn.Module,
        loss: Callable[..., Tensor] | None,
        *,
        rows: int,
        divergence: str = "kl",
        divergence_weight: float = 1,
        prior: str | None = None,
        learning_rate: float = 0.003,
        steps: int = 0,
    ) -> None:
        if not isinstance(model, nn.Module):
            raise TypeError("give NaturalGradient the module itself, and not its parameters()")
        if not (loss is None or callable(loss)):
            raise TypeError(f"loss is {loss!r}, but must be what you will call, such as a gvi.Loss")
        if any(nn.parameter.is_lazy(p) for p in model.parameters()):
            raise ValueError("the module has lazy parameters; run a forward pass first")
        if not 0 < learning_rate < float("inf"):
            raise ValueError(f"learning_rate is {learning_rate}, but must be positive")
        parts = loss if isinstance(loss, nn.Module) else nn.Module()
        owned = set(parts.parameters())
        points = [p for p in parts.parameters() if p.requires_grad]
        random = {n: p for n, p in model.named_parameters() if p.requires_grad and p not in owned}
        padding = {
            module.weight: module.padding_idx
            for module in model.modules()
            if isinstance(module, nn.Embedding | nn.EmbeddingBag)
        }
        self._posterior = _core.Posterior(
            list(random.items()),
            [padding.get(p) for p in random.values()],
            points,
            divergence,
            divergence_weight,
            operator.index(rows),
            operator.index(steps),
            prior,
        )
        self._names = list(random)
        self._frozen = {n: p for n, p in model.named_parameters() if not p.requires_grad}
        self._losses = [part for part in parts.modules() if isinstance(part, Loss)]
        super().__init__([*random.values(), *points], {"lr": learning_rate})
        self.zero_grad()

    @contextmanager
    def draw(self) -> Iterator[None]:
        """Puts one draw from the posterior into the module's parameters, and then the mean again.

        To train, run both the forward and the backward pass inside it. Gradients from several
        draws add up.
        """
        self._posterior.begin_draw()
        try:
            torch.clear_autocast_cache()  # it holds casts of the weights as they were
            yield
        finally:
            self._posterior.end_draw()
            torch.clear_autocast_cache()

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Updates the posterior, and clears the gradients. A closure runs under a draw."""
        for name, parameter in self._frozen.items():
            if parameter.requires_grad:
                raise RuntimeError(
                    f"{name} has no posterior, as it was frozen when the optimiser was made; "
                    "freeze it only afterwards"
                )
        value = None
        if closure is not None:
            with torch.enable_grad(), self.draw():
                value = closure()
        self._posterior.step(float(self.param_groups[0]["lr"]))
        torch.clear_autocast_cache()
        for loss in self._losses:
            loss.project()
        return value

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Discards the gradients since the last step."""
        super().zero_grad()
        self._posterior.zero_grad()

    def sd(self) -> dict[str, Tensor]:
        """Each parameter's posterior sds, by its name in the module."""
        return dict(zip(self._names, self._posterior.sd()))

    def state_dict(self) -> dict[str, Any]:
        """The variances and all else but the means, which are in the module's own state_dict."""
        posterior, rule = self._posterior.state()
        return super().state_dict() | {"posterior": dict(posterior), "rule": dict(rule)}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Takes up a saved state. Make the optimiser with the same arguments as before."""
        if "posterior" not in state_dict:
            raise ValueError("this state is another optimiser's: it has no posterior")
        if isinstance(posterior := state_dict["posterior"], Tensor):
            self._posterior.load_archive(_vetted_archive(posterior))
        else:
            self._posterior.restore(posterior, list(state_dict["rule"].items()))
        super().load_state_dict(state_dict)

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        if self.param_groups:
            raise ValueError(
                "NaturalGradient has one group; give other parameters another optimiser"
            )
        super().add_param_group(param_group)

    def __getstate__(self) -> dict[str, Any]:
        raise TypeError("NaturalGradient cannot be pickled or copied; save its state_dict()")
