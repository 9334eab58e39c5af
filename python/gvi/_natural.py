"""The optimiser, over any module's parameters."""

import io
import logging
import re
import warnings
import weakref
import zipfile
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from . import _core, _shards
from ._pieces import LIVING_LOSSES, Loss
from ._posterior import Posterior

_EACH_WEIGHT = {"mean", "prior_mean", "curvature", "exp_avg", "exp_avg_sq"}


def _archived(data: Tensor) -> Any:
    """Release 0.2 saved a TorchScript archive. It held no function; one would run on loading."""
    content = io.BytesIO(data.cpu().numpy().tobytes())
    with zipfile.ZipFile(content) as archive:
        sources = [entry for entry in archive.infolist() if entry.filename.endswith(".py")]
        if any(re.search(rb"\bdef\b", archive.read(entry)) for entry in sources):
            raise ValueError("this state holds code, so it is not one that gvi saved")
    content.seek(0)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)
        return torch.jit.load(content, map_location="cpu")


def _log(text: str) -> None:
    logging.getLogger("gvi").info("%s", text)


class NaturalGradient(torch.optim.Optimizer):
    """In place of AdamW: trains a Gaussian posterior over a module's parameters.

    Adam moves the means, and natural gradients the variances. `step` adds the divergence's
    gradient itself, so call `backward` on the batch's mean loss alone.

    >>> optimiser = NaturalGradient(model.parameters(), lr=3e-3, rows=len(y), steps=1000)
    >>> loss(model(x_batch), y_batch).backward()
    >>> optimiser.step()
    >>> optimiser.zero_grad()

    Between steps the module holds a draw. Call `eval()` before you evaluate or save it; the last
    of `steps` does that itself.

    Parameters
    ----------
    params
        Parameters or groups of them, as for any optimiser; or the module itself.
    loss
        If it is a module, its parameters, such as a `Loss`'s noise, are trained too, as points.
    rows
        In the whole training set. If the loss is a mean over tokens or pixels, count those.
    lr, betas, eps, weight_decay
        As for AdamW. The prior does the work of weight decay. `learning_rate` is the same as `lr`.
    steps
        In the whole run, or 0 if that is not known. A rate that no scheduler changes falls to 0
        over the last 30% of them.
    batch_size
        The rows in a step, over all ranks, so that it can count epochs. A rough figure will do.
    divergence
        Any of the command's but wasserstein.
    divergence_weight
        1 is Bayes' rule. By default, it is the largest up to 1 at which the posterior's noise costs
        little loss. The logger "gvi" says what it was.
    warm_up
        The steps over which that weight rises. By default it is 40 epochs, or for a given weight at
        most a quarter of the run.
    prior
        As for the command. By default it is centred on the weights at first use, with a variance of
        1 / fan-in for a matrix and 0.01 for a vector.
    seed
        Of the optimiser's own draws. Every rank needs the same.
    """

    def __init__(
        self,
        params: nn.Module | Iterable[Any],
        loss: Callable[..., Tensor] | None = None,
        *,
        rows: int,
        lr: float = 0.003,
        steps: int = 0,
        batch_size: int = 100,
        divergence: str = "kl",
        divergence_weight: float | None = None,
        warm_up: int | None = None,
        prior: str | None = None,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        seed: int = 0,
        learning_rate: float | None = None,
    ) -> None:
        if not (loss is None or callable(loss)):
            raise TypeError(f"loss is {loss!r}, but must be what you will call; give a rate as lr=")
        lr = lr if learning_rate is None else learning_rate
        if not (0 <= lr < float("inf") and eps > 0 and all(0 <= beta < 1 for beta in betas)):
            raise ValueError(f"lr is {lr}, eps {eps} and betas {betas}, but must be as for AdamW")
        self._arguments = (
            rows,
            steps,
            batch_size,
            divergence,
            divergence_weight,
            warm_up,
            prior,
            seed,
        )
        self._points = list(loss.parameters()) if isinstance(loss, nn.Module) else []
        self._names: dict[Tensor, str] = {}
        self._padding: dict[Tensor, int | None] = {}
        self._start()
        if isinstance(params, nn.Module):
            self._names = {p: name for name, p in params.named_parameters()}
            tables = (m for m in params.modules() if isinstance(m, nn.Embedding | nn.EmbeddingBag))
            self._padding = {table.weight: table.padding_idx for table in tables}
            params = list(dict.fromkeys([*self._names, *self._points]))
        super().__init__(
            params, {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay}
        )
        if rest := [p for p in self._points if not any(p is q for q in self._parameters())]:
            self.add_param_group({"params": rest})

    def _start(self) -> None:
        self._core = _core.Optimiser(*self._arguments, _log)
        self._own: dict[Tensor, Tensor] = {}  # each parameter, as the core knows it
        self._groups_given = 0
        self._losses: list[Loss] = []
        self._trained_in_block = False

    def _parameters(self) -> list[Tensor]:
        return [p for group in self.param_groups for p in group["params"]]

    def _ready(self) -> _core.Optimiser:
        """The core, with every parameter as it now stands. The first call centres the prior."""
        for group in self.param_groups[self._groups_given :]:
            self._core.add_group([self._introduce(p) for p in group["params"]])
            self._groups_given += 1
        for p, own in self._own.items():
            if own is not p:
                own.requires_grad_(p.requires_grad)
                own.grad = None if p.grad is None else _shards.local(p.grad)
                if own.data_ptr() != _shards.local(p).data_ptr():
                    own.data = _shards.local(p)
        is_first = not self.state
        for p, own in self._own.items():
            if own.requires_grad and not self.state.get(p):
                self.state[p] = {
                    key: _shards.sharded_like(p, value) if key in _EACH_WEIGHT else value
                    for key, value in self._core.state_of(own)
                }
        if is_first:
            self._watch_sharded_gradients()
        return self._core

    def _introduce(self, p: Tensor) -> Tensor:
        if nn.parameter.is_lazy(p):
            raise ValueError("the module has lazy parameters; run a forward pass first")
        losses = [loss for loss in LIVING_LOSSES if any(p is q for q in loss.parameters())]
        self._losses += losses
        is_point = bool(losses) or any(p is q for q in self._points)
        if _shards.is_sharded(p):
            own = self._own[p] = _shards.local(p).detach()
            self._core.describe(own, is_point, None, p.shape, _shards.shard_number(p))
            return own
        self._core.describe(p, is_point, self._padding.get(p), (), 0)
        return self._own.setdefault(p, p)

    def _watch_sharded_gradients(self) -> None:
        """The core's own hooks, which notice clipping, are not reached through a shard."""
        probes, ready = set(self._core.probes()), weakref.WeakMethod(self._ready)

        def note(_: Tensor) -> None:
            if (core := ready()) is not None:
                core().note_gradients()

        for p, own in self._own.items():
            if own is not p and own in probes:
                p.register_post_accumulate_grad_hook(note)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Updates the posterior from each `.grad`, and leaves the next draw in the module.

        If the gradients came from inside `draw()`, it leaves the mean and clears them.
        """
        value = None
        if closure is not None:
            has_gradients = any(p.grad is not None for p in self._parameters())
            if self._names and not has_gradients and not self._core.holds_draw():
                with torch.enable_grad(), self.draw():
                    value = closure()
            else:
                self.train()
                with torch.enable_grad():
                    value = closure()
        groups = [
            (float(g["lr"]), g["betas"], g["eps"], g["weight_decay"]) for g in self.param_groups
        ]
        try:
            self._ready().step(groups)
        finally:
            torch.clear_autocast_cache()  # it holds casts of the weights as they were
            if self._trained_in_block:
                self._trained_in_block = False
                self.zero_grad()
        for loss in self._losses:
            loss.project()
        return value

    def train(self) -> None:
        """Puts the next step's draw in the module. `step` does so too."""
        if not self._core.holds_draw():
            self._ready().train()
            torch.clear_autocast_cache()

    def eval(self) -> None:
        """Puts the posterior mean in the module."""
        self._core.eval()
        torch.clear_autocast_cache()

    @contextmanager
    def draw(self) -> Iterator[None]:
        """Puts one draw in the module for a while.

        Under `no_grad` each is fresh. To train, run the forward and the backward pass inside it;
        the blocks before one `step` then share a draw, and their gradients add up.
        """
        self._trained_in_block |= torch.is_grad_enabled() and not self._core.holds_draw()
        self._ready().begin_draw()
        try:
            torch.clear_autocast_cache()
            yield
        finally:
            self._core.end_draw()
            torch.clear_autocast_cache()

    @property
    def divergence_weight(self) -> float:
        """As it is for the next step."""
        return self._ready().divergence_weight()

    def _weights(self, names: dict[Tensor, str]) -> _core.WeightPosterior:
        core = self._ready()
        ours = {name: p for p, name in names.items() if p in self._own}
        found = core.posterior([(name, self._own[p]) for name, p in ours.items()])
        mean, sd = (
            [(name, _shards.whole(ours[name], t)) for name, t in part]
            for part in (found.mean, found.sd)
        )
        return _core.WeightPosterior(mean, sd, [])

    def sd(self, model: nn.Module | None = None) -> dict[str, Tensor]:
        """Each parameter's sds: by its name in the module if that is known, or else by number."""
        names = self._names
        if model is not None:
            names = {p: name for name, p in model.named_parameters()}
        return dict(
            self._weights(names or {p: str(k) for k, p in enumerate(self._parameters())}).sd
        )

    def posterior(self, model: nn.Module, inputs: Any = None, *, draws: int = 16) -> Posterior:
        """The posterior as it stands, which needs no optimiser. It leaves the mean in the module.

        A model with batch normalisation needs `inputs`: a batch of training inputs, or a list of
        batches. They give each draw its statistics, and the module those of the mean.
        """
        self.eval()
        weights = self._weights({p: name for name, p in model.named_parameters()})
        if not weights.mean:
            raise ValueError("this optimiser trains none of that module's parameters")
        return Posterior(model, weights, draws).with_statistics(inputs)

    def state_dict(self) -> dict[str, Any]:
        """As for any optimiser. It holds the means too."""
        if self.state:
            self._ready().state_of(
                self._own[next(iter(self.state))]
            )  # which brings the means up to date
        return super().state_dict()

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Takes up a state, and puts its means in the module. Make the optimiser as before."""
        if isinstance(state_dict.get("posterior"), Tensor):
            return self._migrate(state_dict)
        numbers = [number for group in state_dict["param_groups"] for number in group["params"]]
        pairs = []
        if saved := state_dict["state"]:
            self._ready()
            for number, p in zip(numbers, self._parameters()):
                own, theirs = self.state.get(p, {}), saved.get(number, {})
                if own and theirs and "curvature" not in theirs:
                    raise ValueError("this state is another optimiser's: it has no posterior")
                if theirs and any(theirs.get(key, p).shape != t.shape for key, t in own.items()):
                    raise ValueError(
                        f"this state is another model's: parameter {number} does not fit"
                    )
                pairs += [(t, theirs[key]) for key, t in own.items() if theirs]
        self._load_groups(state_dict["param_groups"])
        with torch.no_grad():
            for own_tensor, their_tensor in pairs:
                own_tensor.copy_(their_tensor)
        if pairs:
            self._core.state_changed()

    def _load_groups(self, groups: list[dict[str, Any]]) -> None:
        state = self.state  # which are views of the core's, and must stay so
        super().load_state_dict({"state": {}, "param_groups": groups})
        self.state = state

    def _migrate(self, state_dict: dict[str, Any]) -> None:
        """Release 0.2's variances, priors, step count and rate. Its means are in the module."""
        old, core = _archived(state_dict["posterior"]), self._ready()
        variances = [
            t.detach().exp()
            for name, t in old.named_parameters()
            if name.endswith(".family.log_variance")
        ]
        random = [p for p, own in self.state.items() if own["prior_sd"] > 0]
        if [p.numel() for p in random] != [v.numel() for v in variances]:
            raise ValueError("this state is another model's: its variances do not fit")
        for p, variance, prior_sd in zip(random, variances, old.prior_scales or [1] * len(random)):
            core.assign(p, variance.to(p.device), prior_sd, old.taken)
        for group in self.param_groups:
            group.update({k: v for k, v in state_dict["param_groups"][0].items() if k != "params"})

    def __getstate__(self) -> dict[str, Any]:
        kept = "defaults", "param_groups", "_arguments", "_points", "_names", "_padding"
        points = [p for loss in self._losses for p in loss.parameters()] + self._points
        return {name: getattr(self, name) for name in kept} | {
            "_points": points,
            "saved": self.state_dict(),
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        saved = state.pop("saved", None)  # load_state_dict comes here too, with none
        if saved is None:
            return super().__setstate__(state)
        super().__setstate__(state | {"state": defaultdict(dict)})
        self._start()
        self.load_state_dict(saved)
