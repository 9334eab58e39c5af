"""A posterior over a PyTorch module, for serving."""

import copy
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from os import PathLike
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves, tree_map

from . import _core
from ._pieces import Loss
from ._predictive import Predictive


@contextmanager
def _evaluating(model: nn.Module) -> Iterator[None]:
    modes = {part: part.training for part in model.modules()}
    try:
        model.eval()
        yield
    finally:
        for part, mode in modes.items():
            part.training = mode


def _call(model: Callable[..., Any], inputs: Any) -> Any:
    if isinstance(inputs, Mapping):
        return model(**inputs)
    return model(*inputs) if isinstance(inputs, tuple) else model(inputs)


def _stacked(outputs: list[Any]) -> Any:
    """Each tensor of the outputs, with the draws in front."""
    return tree_map(
        lambda *each: torch.stack(each) if isinstance(each[0], Tensor) else each[0], *outputs
    )


class _Ensemble(nn.Module):
    def __init__(self, members: Iterable[nn.Module]) -> None:
        super().__init__()
        self.members = nn.ModuleList(members)

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return _stacked([member(*args, **kwargs) for member in self.members])


class Posterior:
    """A Gaussian posterior over a module's weights, with a fixed set of draws.

    Get one from `NaturalGradient.posterior`, `Posterior.of_trained` or `Posterior.load`. It runs
    the module in `eval()`, and leaves it as it was.

    >>> probabilities = posterior(x).softmax(-1).mean(0)

    Attributes
    ----------
    mean, sd
        By parameter name.
    draws
        How many it uses. With batch normalisation, that cannot be raised afterwards.
    """

    def __init__(self, model: nn.Module, weights: _core.WeightPosterior, draws: int) -> None:
        """Not for direct use."""
        own = dict(model.named_parameters()) | dict(model.named_buffers())
        for name, tensor in weights.mean + [(name, t[0]) for name, t in weights.buffers]:
            if name not in own or own[name].shape != tensor.shape:
                raise ValueError(f"the module has no {name} of shape {list(tensor.shape)}")
        if draws < 1:
            raise ValueError(f"draws is {draws}, but must be at least 1")
        self.model, self.draws, self._weights = model, draws, weights
        self.mean, self.sd = dict(weights.mean), dict(weights.sd)

    @classmethod
    def load(
        cls, path: str | PathLike[str], model: nn.Module, *, draws: int | None = None
    ) -> "Posterior":
        """What `save` wrote. The module supplies what has no posterior, such as frozen weights."""
        weights = _core.WeightPosterior.load(path)
        return cls(model, weights, draws or (len(weights.buffers[0][1]) if weights.buffers else 16))

    @classmethod
    def of_trained(
        cls,
        model: nn.Module,
        loss: Callable[..., Tensor],
        batches: Iterable[Any],
        *,
        draws: int = 16,
    ) -> "Posterior":
        """A posterior around a model that is already trained, whose weights do not move.

        `batches` holds pairs of inputs and targets, as a DataLoader does, and is read about three
        times. Each batch's inputs are a tensor, a tuple of arguments or a dict of them.
        """
        if isinstance(batches, Iterator):
            batches = list(batches)
        sizes = [len(tree_leaves(y)[0]) for _, y in batches]
        endless = itertools.chain.from_iterable(itertools.repeat(batches))
        parameters = [(name, p) for name, p in model.named_parameters() if p.requires_grad]
        if not parameters:
            raise ValueError("no parameter requires a gradient, so none would have a posterior")
        device = parameters[0][1].device

        def next_loss() -> Tensor:
            x, y = tree_map(lambda t: t.to(device) if isinstance(t, Tensor) else t, next(endless))
            torch.clear_autocast_cache()
            return loss(_call(model, x), y)

        with (
            _evaluating(model),
            torch.backends.cudnn.flags(enabled=False),
        ):  # whose RNNs refuse eval()
            weights = _core.WeightPosterior.of_trained(
                parameters, next_loss, len(sizes), sum(sizes)
            )
        return cls(model, weights, draws)

    def with_statistics(self, inputs: Any) -> "Posterior":
        """Finds batch normalisation's statistics for each draw, and for the module as it stands."""
        trained = {
            name: part
            for name, part in self.model.named_modules()
            if isinstance(part, nn.modules.batchnorm._BatchNorm) and part.track_running_stats
        }
        if not trained:
            return self
        if inputs is None:
            raise ValueError(
                "this model has batch normalisation, so give a batch of training inputs too"
            )

        def statistics(weights: dict[str, Tensor]) -> dict[str, Tensor]:
            momenta = [part.momentum for part in trained.values()]
            try:
                for part in trained.values():
                    part.reset_running_stats()
                    part.train().momentum = None  # which averages all the batches
                for batch in inputs if isinstance(inputs, list) else [inputs]:
                    _call(
                        lambda *a, **k: torch.func.functional_call(self.model, weights, a, k), batch
                    )
            finally:
                for part, momentum in zip(trained.values(), momenta):
                    part.momentum = momentum
            return {
                key: t.clone()
                for name, part in trained.items()
                for key, t in part.named_buffers(name)
                if t.is_floating_point()
            }

        mean, sd = self._weights.mean, self._weights.sd
        self._weights = _core.WeightPosterior(mean, sd, [])
        with torch.no_grad(), _evaluating(self.model):
            found = _stacked([statistics(self._draw(k)) for k in range(self.draws)])
            statistics({})
        self._weights = _core.WeightPosterior(mean, sd, list(found.items()))
        return self

    def _draw(self, number: int) -> dict[str, Tensor]:
        own = dict(self.model.named_parameters()) | dict(self.model.named_buffers())
        return {
            name: t.to(own[name].device, own[name].dtype) for name, t in self._weights.draw(number)
        }

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """The module's outputs under each draw: each tensor is `[draws, ...]`."""
        with torch.no_grad(), _evaluating(self.model):
            return _stacked(
                [
                    torch.func.functional_call(self.model, self._draw(k), args, kwargs)
                    for k in range(self.draws)
                ]
            )

    def predict(self, x: Any, loss: Loss) -> Predictive:
        """The predictive over the draws, under the loss's likelihood."""
        if not isinstance(loss, Loss):
            raise TypeError("predict needs a gvi.Loss; for raw outputs, call the posterior itself")
        return loss.predict(list(_call(self, x)))

    def save(self, path: str | PathLike[str]) -> None:
        """Writes the means, the sds and any statistics as a safetensors file."""
        self._weights.save(path)

    def export(self) -> nn.Module:
        """An ordinary module that gives what calling this does, for `torch.export` or `torch.save`.

        It holds a copy of the module for each draw. They share whatever has no posterior.
        """
        shared = {
            id(p): copy.deepcopy(p)
            for name, p in self.model.named_parameters()
            if name not in self.mean
        }
        members = [copy.deepcopy(self.model, dict(shared)) for _ in range(self.draws)]
        with torch.no_grad():
            for number, member in enumerate(members):
                own = dict(member.named_parameters()) | dict(member.named_buffers())
                for name, tensor in self._draw(number).items():
                    own[name].copy_(tensor)
        return _Ensemble(members).eval().requires_grad_(False)

    def __getstate__(self) -> tuple[Any, ...]:
        return self.model, self.draws, self._weights.mean, self._weights.sd, self._weights.buffers

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        Posterior.__init__(self, state[0], _core.WeightPosterior(*state[2:]), state[1])
