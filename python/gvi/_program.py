"""A user's own model, as the engine calls it: a function of one draw, with its data."""

import math
from collections.abc import Callable, Collection, Sequence
from inspect import signature
from typing import Any

import numpy as np
import torch
from torch import Tensor, distributions
from torch.distributions import Distribution, constraints

from . import _core
from ._data import Columns, Levels, converted

Shape = tuple[int, ...]


def _innermost(support: Any) -> Any:
    while hasattr(support, "base_constraint"):
        support = support.base_constraint
    return support


def _flat(value: Any, shape: Shape) -> Tensor:
    return torch.as_tensor(value, dtype=torch.float64).expand(shape).reshape(-1)


def _joined(parts: list[Tensor]) -> Tensor:
    """What a loop gave under one name: stacked, or in one line if their shapes differ."""
    if len(parts) == 1:
        return parts[0]
    if all(part.shape == parts[0].shape for part in parts):
        return torch.stack(parts)
    return torch.cat([part.reshape(-1) for part in parts])


def _present_rows(name: str, y: Tensor, rows: Shape) -> Tensor | None:
    """Which rows are not missing, or None if all are there."""
    if y.requires_grad or y.isfinite().all():
        return None
    if y.isinf().any():
        raise ValueError(f"the observations {name!r} hold an infinite value")
    missing = y.isnan().reshape(*rows, -1)
    if (missing.any(-1) != missing.all(-1)).any():
        raise ValueError(
            f"some vectors in {name!r} are partly missing; observe their other cells apart, "
            "or declare the missing ones as parameters"
        )
    return ~missing.any(-1)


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
        self._losses: dict[str, list[Tensor]] = {}
        self._densities: dict[str, list[Tensor]] = {}
        self._observed: dict[str, list[Tensor]] = {}  # or their predictions
        self._penalties: list[Tensor] = []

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
        if isinstance(lower, int | float) and isinstance(upper, int | float) and lower >= upper:
            raise ValueError(f"{name!r} has a lower bound that is not below its upper one")
        is_plain = lower is None and upper is None and not ordered
        self._program.declared.add(name)
        if isinstance(prior, distributions.VonMises) and is_plain:  # its density repeats
            lower, upper, is_plain = prior.loc - math.pi, prior.loc + math.pi, False
        if type(prior) is distributions.TransformedDistribution and is_plain:
            return self._keep(name, self._add_mapped(name, prior, size), size)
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
        """Says that `y` came from `distribution`, and adds each cell's loss. NaN is left out.

        A loop may observe under one name many times.
        """
        program = self._program
        if not isinstance(distribution, Distribution):
            raise TypeError(f"the distribution of {name!r} must be one of torch.distributions")
        if y is not None:
            y = torch.as_tensor(y, dtype=torch.float64)
        rows = () if y is None else tuple(y.shape[: y.dim() - len(distribution.event_shape)])
        if program.predicts:
            if y is None and isinstance(program.data, Columns) and program.data.rows:
                rows = (program.data.rows,)
            shown = (
                distribution.expand(rows) if rows and not distribution.batch_shape else distribution
            )
            self._observed.setdefault(name, []).append(shown.sample())
            return
        if y is None:
            raise ValueError(f"the observations {name!r} are None")
        if np.broadcast_shapes(rows, tuple(distribution.batch_shape)) != rows:
            raise ValueError(
                f"the observations {name!r} are {rows}, but their distribution is "
                f"{tuple(distribution.batch_shape)}"
            )
        kept = _present_rows(name, y, rows)
        densities = self._densities.setdefault(name, [])
        if kept is not None:
            if not kept.any():
                return
            y = y.clone()
            y[~kept] = y[kept][0]
        density = distribution.log_prob(y)
        losses = -density
        if program.loss != "nll":
            if densities and not getattr(distribution.support, "is_discrete", False):
                raise ValueError(
                    f"loss={program.loss!r} takes its units from all of {name!r}; "
                    "stack the loop's values, and observe them once"
                )
            loss = program.losses.setdefault(name, _core.ObservedLoss(program.loss))
            losses = _robust_losses(loss, distribution, y).view(rows)
        self._losses.setdefault(name, []).append(losses if kept is None else losses[kept])
        densities.append(density if kept is None else density[kept])
        self._observed.setdefault(name, []).append(y.detach() if kept is None else y.detach()[kept])

    def penalise(self, loss: Tensor) -> None:
        """Adds a loss that belongs to no row, such as a soft constraint."""
        self._penalties.append(loss.reshape(-1))

    def __getitem__(self, name: str) -> Tensor:
        return self._values[name]

    def _add_mapped(self, name: str, prior: Distribution, size: Shape) -> Tensor:
        # A transformed distribution does not know its own support, so its base is declared.
        base, shown = prior, distributions.ComposeTransform([])
        if type(prior) is distributions.TransformedDistribution:
            base, shown = prior.base_dist, distributions.ComposeTransform(prior.transforms)
        try:
            transform = distributions.biject_to(base.support)
        except NotImplementedError:
            raise ValueError(
                f"{name!r} is {base.support}, which gvi cannot declare; "
                "build a covariance from an LKJCholesky factor and scales"
            ) from None
        free = transform.inverse_shape(shown.inverse_shape(size))

        def mapping(flat: Tensor) -> tuple[Tensor, Tensor]:
            value = transform(u := flat.view(free))
            total = base.log_prob(value).sum() + transform.log_abs_det_jacobian(u, value).sum()
            return shown(value).reshape(1, -1), total.view(1, 1)

        return self._core.add_mapped(name, math.prod(free), mapping)

    def _terms(self, returned: Any) -> tuple[Tensor | None, Tensor | None]:
        """The losses, with the rows' first, and the rows' log densities if those differ."""
        program = self._program
        if returned is not None and self._densities:
            raise ValueError(
                "a model that calls observe() must return nothing; "
                "name a value with derive(), or add a loss with penalise()"
            )
        if returned is not None and not isinstance(returned, Tensor):
            raise TypeError("a model must return a tensor of losses, or nothing")
        if returned is not None and program.loss != "nll":
            raise ValueError(
                f"loss={program.loss!r} acts on observe(), which the model never calls"
            )
        for name in (name for name, parts in self._densities.items() if not parts):
            raise ValueError(f"every one of the observations {name!r} is missing")
        densities = {name: _joined(parts) for name, parts in self._densities.items()}
        losses = [_joined(parts) for parts in self._losses.values()]
        if returned is not None:
            densities, losses = {"loss": -returned}, [returned]
        program.rows = {name: tuple(density.shape) for name, density in densities.items()}
        program.observed = {name: _joined(parts) for name, parts in self._observed.items()}

        def in_line(parts: list[Tensor]) -> Tensor | None:
            return torch.cat([part.reshape(-1) for part in parts]) if parts else None

        are_same = program.loss == "nll" and not self._penalties
        return in_line(losses + self._penalties), in_line([] if are_same else [*densities.values()])

    def _keep(self, name: str, flat: Tensor, shape: Shape) -> Tensor:
        self._program.shapes[name] = shape
        value = self._values[name] = flat.view(shape)
        return value


class Program:
    """A model's function with its data and its loss. It learns the shapes as it is called."""

    def __init__(
        self,
        function: Callable[..., Any],
        data: Any,
        loss: str,
        levels: Levels,
        is_new: bool = False,
        optional: Collection[str] = (),
    ) -> None:
        self.function, self.loss = function, loss
        self.data = converted(data, levels, is_new, optional)
        self.predicts = False
        self.predicted: dict[str, list[Tensor]] = {}
        self.shapes: dict[str, Shape] = {}
        self.declared: set[str] = set()  # the names that are parameters
        self.rows: dict[str, Shape] = {}
        self.observed: dict[str, Tensor] = {}
        self.losses: dict[str, _core.ObservedLoss] = {}
        self.refusal = ""  # why a distribution last refused a draw
        self._has_run = False

    def engine(self, loss_weight: float = 1, record: bool = True) -> _core.OwnModel:
        self._has_run = False
        return _core.OwnModel(self._define, loss_weight, record)

    def _define(self, core: _core.Parameters) -> tuple[Tensor | None, Tensor | None] | None:
        p, usual = Parameters(core, self), torch.get_default_dtype()
        try:
            torch.set_default_dtype(torch.float64)  # or half of a whole number would be a float32
            takes_data = self.data is not None or len(signature(self.function).parameters) > 1
            returned = self.function(p, self.data) if takes_data else self.function(p)
        except (ValueError, torch.linalg.LinAlgError) as error:
            # As in Stan, a draw that a distribution refuses has no density.
            is_refusal = not isinstance(error, ValueError) or str(error).startswith("Expected ")
            if is_refusal and self._has_run and not self.predicts:
                self.refusal = str(error).split(", but found")[0].splitlines()[0]
                return None
            raise
        finally:
            torch.set_default_dtype(usual)
        self._has_run = True
        if not self.predicts:
            return p._terms(returned)
        drawn = p._values | {name: _joined(parts) for name, parts in p._observed.items()}
        for name, value in drawn.items():
            self.predicted.setdefault(name, []).append(value)
        return None, None
