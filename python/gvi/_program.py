"""A user's own model, as the engine calls it: a function of one draw, with its data."""

import math
from collections.abc import Callable, Mapping, Sequence
from inspect import signature
from typing import Any

import numpy as np
import torch
from torch import Tensor, distributions
from torch.distributions import Distribution, constraints

from . import _core

Levels = dict[str, list[str]]
Shape = tuple[int, ...]


class _Columns(dict[str, Any]):
    """New rows may lack a column that the fit had, such as the one that is to be predicted."""

    optional: Sequence[str] = ()

    def __missing__(self, key: str) -> None:
        if key not in self.optional:
            raise KeyError(f"the data have no {key!r}; they have {', '.join(map(repr, self))}")


def _as_tensor(name: str, given: Any, levels: Levels) -> Any:
    """Real numbers become float64, and text becomes each value's place in its sorted levels."""
    if given is None or isinstance(given, int | float | str):
        return given
    array = given.detach().cpu().numpy() if isinstance(given, Tensor) else np.asarray(given)
    if array.dtype.kind in "biuf" and name not in levels:
        kind = {"b": torch.bool, "f": torch.float64}.get(array.dtype.kind, torch.int64)
        return torch.tensor(array.copy(), dtype=kind)
    if not all(isinstance(cell, str) for cell in array.flat):
        raise ValueError(f"{name!r} must hold numbers, or text with no missing values")
    places = {label: k for k, label in enumerate(levels.setdefault(name, sorted(set(array.flat))))}
    if unseen := set(array.flat) - places.keys():
        raise ValueError(f"{name!r} holds {min(unseen)!r}, which the fit did not see")
    return torch.tensor([places[cell] for cell in array.flat]).view(array.shape)


def _converted(data: Any, levels: Levels, optional: Sequence[str]) -> Any:
    if not isinstance(data, Mapping) and not hasattr(data, "columns"):
        return _as_tensor("data", data, levels)
    columns = _Columns()
    columns.optional = optional
    for name in data if isinstance(data, Mapping) else data.columns:
        try:
            columns[name] = _as_tensor(name, data[name], levels)
        except ValueError:  # a frame may well have columns that the model never reads
            if isinstance(data, Mapping) or name in levels:
                raise
    return columns


def _innermost(support: Any) -> Any:
    while hasattr(support, "base_constraint"):
        support = support.base_constraint
    return support


def _flat(value: Any, shape: Shape) -> Tensor:
    return torch.as_tensor(value, dtype=torch.float64).expand(shape).reshape(-1)


def _robust_losses(loss: _core.ObservedLoss, given: Distribution, y: Tensor) -> Tensor:
    """Describes the distribution to the engine, which has the formulas."""
    if given.event_shape:
        raise ValueError("only the log loss takes a distribution of vectors")
    shape, rows = tuple(y.shape), y.reshape(-1)

    def known(kind: str, centre: Tensor, scale: Any = None, dof: float = 0) -> Tensor:
        spread = None if scale is None else _flat(scale, shape)
        return loss.score(kind, rows, centre, spread, dof, None, None, None)

    if isinstance(given, distributions.Normal | distributions.Laplace):
        kind = "normal" if isinstance(given, distributions.Normal) else "laplace"
        return known(kind, _flat(given.loc, shape), given.scale)
    if isinstance(given, distributions.StudentT) and not given.df.requires_grad:
        dofs = set(given.df.flatten().tolist())
        if len(dofs) == 1 and (dof := dofs.pop()) in range(3, 101):
            return known("student_t", _flat(given.loc, shape), given.scale, dof)
    if isinstance(given, distributions.Poisson):
        return known("poisson", _flat(given.rate, shape))
    if isinstance(given, distributions.Bernoulli):
        return known(
            "classes", torch.nn.functional.pad(_flat(given.logits, shape)[:, None], (1, 0))
        )
    if isinstance(given, distributions.Categorical):
        return known("classes", given.logits.expand(*shape, -1).reshape(len(rows), -1))

    support = _innermost(given.support)
    has_location = support is constraints.real and hasattr(given, "loc") and hasattr(given, "scale")
    located: Any = given
    centre, scale = (located.loc, located.scale) if has_location else (given.mean, given.stddev)
    lower, upper = (
        _flat(getattr(support, side), shape) if hasattr(support, side) else None
        for side in ("lower_bound", "upper_bound")
    )
    return loss.score(
        "counts" if support.is_discrete else "continuous",
        rows,
        _flat(centre, shape),
        _flat(scale, shape),
        0,
        lambda values: given.log_prob(values.view(-1, *shape)).reshape(len(values), -1),
        lower,
        upper,
    )


class Parameters:
    """One draw of a model's parameters: the first argument of the model's function."""

    def __init__(self, core: _core.Parameters, program: "Program") -> None:
        self._core, self._program = core, program
        self._values: dict[str, Tensor] = {}
        self._losses: list[Tensor] = []
        self._densities: dict[str, Tensor] = {}

    def add(
        self,
        name: str,
        prior: Distribution | None = None,
        shape: int | Sequence[int] | None = None,
        *,
        lower: Any = None,
        upper: Any = None,
        ordered: bool = False,
    ) -> Tensor:
        """Declares a parameter, and returns its value in float64.

        With no `prior` it is flat, and with no `shape` it has the prior's. It keeps to the prior's
        support. The bounds narrow that, and as in Stan they do not renormalise the density.
        """
        if prior is not None and not isinstance(prior, Distribution):
            raise TypeError(f"the prior of {name!r} must be one of torch.distributions, or None")
        own = () if prior is None else tuple(prior.batch_shape + prior.event_shape)
        size = own if shape is None else tuple(int(n) for n in np.atleast_1d(shape))
        support = constraints.real if prior is None else _innermost(prior.support)
        if support.is_discrete:
            raise ValueError(f"{name!r} is discrete; sum it out of the model with torch.logsumexp")
        if ordered and len(size) != 1:
            raise ValueError(f"{name!r} is ordered, so it must be a vector")
        is_plain = lower is None and upper is None and not ordered
        if prior is not None and support.event_dim > 0:
            if size[len(size) - support.event_dim :] != tuple(prior.event_shape):
                raise ValueError(f"{name!r} is {size}, but must end in {tuple(prior.event_shape)}")
            if not is_plain:
                raise ValueError(f"{name!r} is a {support}, so it can have no bounds and no order")
            return self._keep(name, self._add_mapped(name, prior, size), size)

        def log_density(x: Tensor) -> Tensor:
            return prior.log_prob(x.view(size)).reshape(1, -1) if prior else x

        def bounds(given: Any, side: str) -> list[Tensor]:
            each = [b for b in (given, getattr(support, side, None)) if b is not None]
            return [_flat(bound, size)[None] for bound in each]

        beta, lowers, uppers = None, bounds(lower, "lower_bound"), bounds(upper, "upper_bound")
        if isinstance(prior, distributions.Beta) and is_plain:  # the engine's is exact near 0 and 1
            beta = (
                _flat(prior.concentration1, size)[None],
                _flat(prior.concentration0, size)[None],
            )
            lowers = uppers = []
        density = None if prior is None else log_density
        flat = self._core.add(name, math.prod(size), density, beta, lowers, uppers, ordered)
        return self._keep(name, flat, size)

    def derive(self, name: str, value: Tensor) -> Tensor:
        """Names a function of the parameters, so that the results have it."""
        return self._keep(name, self._core.derive(name, value.reshape(1, -1)), tuple(value.shape))

    def observe(self, name: str, distribution: Distribution, y: Any) -> None:
        """Says that `y` came from `distribution`, and adds each cell's loss. NaN is left out."""
        program = self._program
        if y is not None:
            y = torch.as_tensor(y, dtype=torch.float64)
        rows = () if y is None else tuple(y.shape[: y.dim() - len(distribution.event_shape)])
        if program.predicts:
            shown = (
                distribution.expand(rows) if rows and not distribution.batch_shape else distribution
            )
            program.predicted.setdefault(name, []).append(shown.sample())
            return
        if y is None:
            raise ValueError(f"the observations {name!r} are None")
        if name in self._densities:
            raise ValueError(f"{name!r} is observed twice; stack a loop's means, and observe once")
        if np.broadcast_shapes(rows, tuple(distribution.batch_shape)) != rows:
            raise ValueError(
                f"the observations {name!r} are {rows}, but their distribution is "
                f"{tuple(distribution.batch_shape)}"
            )
        kept = None
        if not y.requires_grad and y.isnan().any():
            kept = ~y.isnan().reshape(*rows, -1).any(-1)
            y = y.clone()
            y[~kept] = y[kept][0]
        density = distribution.log_prob(y)
        if program.loss == "nll":
            losses = -density
        else:
            loss = program.losses.setdefault(name, _core.ObservedLoss(program.loss))
            losses = _robust_losses(loss, distribution, y).view(rows)
        self._losses.append((losses if kept is None else losses[kept]).reshape(-1))
        self._densities[name] = density if kept is None else density[kept]
        program.observed[name] = y.detach() if kept is None else y.detach()[kept]

    def __getitem__(self, name: str) -> Tensor:
        return self._values[name]

    def _add_mapped(self, name: str, prior: Distribution, size: Shape) -> Tensor:
        transform = distributions.biject_to(prior.support)
        free = transform.inverse_shape(size)

        def mapping(flat: Tensor) -> tuple[Tensor, Tensor]:
            value = transform(u := flat.view(free))
            total = prior.log_prob(value).sum() + transform.log_abs_det_jacobian(u, value).sum()
            return value.reshape(1, -1), total.view(1, 1)

        return self._core.add_mapped(name, math.prod(free), mapping)

    def _keep(self, name: str, flat: Tensor, shape: Shape) -> Tensor:
        self._program.shapes[name] = shape
        value = self._values[name] = flat.view(shape)
        if self._program.predicts:
            self._program.predicted.setdefault(name, []).append(value)
        return value


class Program:
    """A model's function with its data and its loss. It learns the shapes as it is called."""

    def __init__(
        self,
        function: Callable[..., Any],
        data: Any,
        loss: str,
        levels: Levels,
        optional: Sequence[str] = (),
    ) -> None:
        self.function, self.loss = function, loss
        self.data = _converted(data, levels, optional)
        self.predicts = False
        self.predicted: dict[str, list[Tensor]] = {}
        self.shapes: dict[str, Shape] = {}
        self.rows: dict[str, Shape] = {}
        self.observed: dict[str, Tensor] = {}
        self.losses: dict[str, _core.ObservedLoss] = {}
        self._has_run = False

    def engine(self, loss_weight: float = 1, record: bool = True) -> _core.OwnModel:
        self._has_run = False
        return _core.OwnModel(self._define, loss_weight, record)

    def _define(self, core: _core.Parameters) -> tuple[Tensor | None, Tensor | None] | None:
        p, usual = Parameters(core, self), torch.get_default_dtype()
        try:
            torch.set_default_dtype(torch.float64)  # or half of a whole number would be a float32
            takes_data = self.data is not None or len(signature(self.function).parameters) > 1
            own = self.function(p, self.data) if takes_data else self.function(p)
        except (ValueError, torch.linalg.LinAlgError) as error:
            # As in Stan, a draw that a distribution refuses has no density.
            is_refusal = not isinstance(error, ValueError) or str(error).startswith("Expected ")
            if is_refusal and self._has_run and not self.predicts:
                return None
            raise
        finally:
            torch.set_default_dtype(usual)
        self._has_run = True
        if own is not None and not isinstance(own, Tensor):
            raise TypeError("a model must return a tensor of losses, or nothing")
        if own is not None:
            p._losses.append(own.reshape(-1))
        if not p._losses:
            return None, None
        if not p._densities and self.loss != "nll" and not self.predicts:
            raise ValueError(f"loss={self.loss!r} acts on observe(), which the model never calls")
        densities = p._densities or {"loss": -torch.as_tensor(own)}
        self.rows = {name: tuple(density.shape) for name, density in densities.items()}
        losses = torch.cat(p._losses)
        if not p._densities or (self.loss == "nll" and own is None):
            return losses, None
        return losses, torch.cat([d.reshape(-1) for d in densities.values()])
