"""Leave-one-out scores, by Pareto-smoothed importance sampling."""

from dataclasses import dataclass, field

from . import _core
from ._messages import deliver
from ._predictive import Floats


@dataclass(frozen=True)
class LeaveOneOut:
    """How well a posterior would have predicted each row without it. A higher `score` is better.

    `rows` holds each row's log predictive density, and `k` its Pareto k, which should be under 0.7.
    `parameters` is their effective number.
    """

    score: float
    standard_error: float
    parameters: float
    rows: Floats = field(repr=False)
    k: Floats = field(repr=False)


def scored(found: _core.LeaveOneOut) -> LeaveOneOut:
    deliver(found.messages)
    figures = found.score, found.standard_error, found.parameters
    return LeaveOneOut(*figures, found.rows.numpy(), found.k.numpy())
