"""The estimators' parameters."""

import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from os import PathLike

from numpy.random import RandomState

from . import _core


@dataclass(kw_only=True, eq=False, repr=False)
class Settings:
    """The fields of gvi::Settings. None leaves one to the library, or to the search."""

    model: str | None = None
    hidden: int | Sequence[int] | None = None
    activation: str | None = None
    features: str | Sequence[str] | None = None
    layers: int | None = None
    inducing: int | None = None
    kernel: str | None = None
    likelihood: str | None = None
    noise: float | str | None = None
    loss: str | None = None
    loss_weight: float | None = None
    predictive: bool | None = None
    divergence: str | Sequence[str] | None = None
    divergence_weight: float | Sequence[float] | None = None
    prior: str | Sequence[str] | None = None
    prior_mean: float | None = None
    family: str | None = None
    ensemble: int | None = None
    calibrate: bool | None = None
    scaling: str | None = None
    estimator: str | None = None
    draws: int | None = None
    epochs: int | None = None
    batch_size: int | None = None
    learning_rate: float | None = None
    schedule: str | None = None
    seed: int | None = None
    dtype: str | None = None
    fused: bool | None = None
    optimiser: str | None = None
    warm_up: float | None = None
    validation: float | None = None
    patience: int | None = None
    algorithm: str | None = None
    intervals: str | None = None
    weight_kind: str | None = None
    formula: str | None = None


@dataclass(kw_only=True, eq=False, repr=False)
class Parameters(Settings):
    """The settings, and the command's other options."""

    tune: bool = False
    tails: str = "auto"
    budget: float | None = None
    ignore: str | Sequence[str] = ()
    categorical: str | Sequence[str] = ()
    group: str | None = None
    time: str | None = None
    missing: str = "impute"
    na: str | float | Sequence[str | float] = ()
    dates: str | None = None
    decimal: str | None = None
    prior_from: str | PathLike[str] | None = None
    threads: int | None = None
    device: str = "cpu"
    random_state: int | RandomState | None = None


_OTHER_HELP = [
    ("tune", "Choose every setting that is None by cross-validation, as `gvi tune` does"),
    ("tails", "When tuning, what far targets are: real, errors, or auto"),
    ("budget", "When tuning, about how many seconds to take"),
    ("ignore", "The names of columns to leave out. An array's are named '1', '2' and so on"),
    (
        "categorical",
        "Columns whose every value is a category, however rare. The model stores their text",
    ),
    ("group", "Rows that share its value stay together, in validation and in the jackknife"),
    ("time", "Validation trains only on rows that are earlier in this column"),
    ("missing", "impute or error"),
    ("na", "Values that stand for a missing one, such as -999. The model keeps them"),
    ("dates", "How to read the text 01/02/03: dmy, mdy or ymd"),
    ("decimal", "The decimal mark in text: point or comma"),
    ("prior_from", "A model file whose posterior is the prior"),
    ("threads", "By default, to suit the work. PyTorch's own setting is put back afterwards"),
    ("device", "cpu, cuda or cuda:N"),
    ("random_state", "scikit-learn's name for the seed. If both are given, this one holds"),
]


def parameters_help() -> str:
    """A docstring's section, from the same list as the command's help."""
    lines = ["", "Parameters", "----------"]
    for name, text in _core.settings_help() + _OTHER_HELP:
        lines += [name, textwrap.indent(textwrap.fill(text + ".", 88), "    ")]
    return textwrap.indent("\n".join(lines), "    ")
