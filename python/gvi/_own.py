"""Samples or fits a model of your own, and holds the result."""

from __future__ import annotations

import contextlib
import importlib
import json
import math
import os
import re
import sys
import time
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch

from . import _core
from ._comparison import LeaveOneOut, scored
from ._data import Columns, Levels
from ._messages import deliver
from ._predictive import Floats
from ._program import Program, Shape

_FORMAT = 1


@contextlib.contextmanager
def _progress_bar(wanted: bool | None) -> Iterator[Callable[[float], None] | None]:
    """By default it shows in a terminal or a notebook, once a run has taken a second."""
    start, shown = time.monotonic(), False

    def draw(share: float) -> None:
        nonlocal shown
        if (seconds := time.monotonic() - start) > 1 or wanted:
            shown = True
            bar = "#" * round(30 * share)
            print(f"\rgvi [{bar:30}] {share:4.0%} {seconds:.0f} s", end="", file=sys.stderr)

    is_watched = sys.stderr.isatty() or "ipykernel" in sys.modules
    try:
        yield draw if wanted or (wanted is None and is_watched) else None
    finally:
        if shown:
            print(file=sys.stderr)


def _split(values: Floats, shapes: dict[str, Shape]) -> dict[str, Floats]:
    ends = np.cumsum([math.prod(shape) for shape in shapes.values()])
    parts = zip(shapes.items(), np.split(values, ends[:-1], axis=2))
    return {name: part.reshape(*part.shape[:2], *shape) for (name, shape), part in parts}


def _label(name: str, index: Any) -> str:
    return f"{name}[{', '.join(map(str, index))}]" if len(index) else name


class Fit:
    """The posterior of your own model, as draws. `fit["mu"]` is `[chains, draws, ...]`.

    `statistics` holds the sampler's, `figures` such numbers as "pareto_k", `messages` all that was
    said, and `levels` the labels behind the numbers of each column of text.
    """

    def __init__(
        self, description: dict[str, Any], arrays: dict[str, Floats], program: Program | None
    ) -> None:
        self._description, self._arrays, self._program = description, arrays, program
        self._shapes = {name: tuple(shape) for name, shape in description["shapes"].items()}
        self.draws = _split(arrays["values"], self._shapes)
        self.statistics = {k: v for k, v in arrays.items() if k not in ("theta", "values")}
        self.figures: dict[str, float] = description["figures"]
        self.messages: list[str] = description["messages"]
        self.levels: Levels = description["levels"]
        self._has_own_rows = True

    def __getitem__(self, name: str) -> Floats:
        return self.draws[name]

    def __repr__(self) -> str:
        chains, draws, _ = self._arrays["values"].shape
        return f"<gvi.Fit of {', '.join(self.draws)}: {chains * draws} draws>"

    def summary(self, level: float = 0.95) -> Any:
        """A pandas frame of each value's mean, sd and central interval, with a sampler's checks."""
        values = torch.from_numpy(self._arrays["values"])
        columns = {k: v.numpy() for k, v in _core.summarise(values, level, bool(self.statistics))}
        names = [
            _label(n, index) for n, shape in self._shapes.items() for index in np.ndindex(shape)
        ]
        return importlib.import_module("pandas").DataFrame(columns, index=names)

    def predict(self, data: Any = None, draws: int = 1000, seed: int = 0) -> dict[str, Floats]:
        """Draws of each observation and each named value, `[draws, ...]`, for these or new data.

        New data may lack the observed columns, which the model then reads as None.
        """
        fitted, theta = self._model(), torch.from_numpy(self._arrays["theta"]).flatten(0, 1)
        known = list(fitted.data) if isinstance(fitted.data, Columns) else []
        program = Program(fitted.function, data, "nll", self.levels, True, known)
        if data is None:
            program.data = fitted.data
        program.predicts = True
        with torch.random.fork_rng(devices=[]), torch.no_grad():
            torch.default_generator.manual_seed(seed)
            engine = program.engine()
            self._check_parameters(program, "for these data")
            program.predicted.clear()
            for k in torch.randperm(len(theta))[torch.arange(draws) % len(theta)]:
                engine.visit(theta[k][None])
        return {name: torch.stack(each).numpy() for name, each in program.predicted.items()}

    def log_likelihood(self) -> dict[str, Floats]:
        """Each observation's log density, `[chains, draws, ...]`, or minus the model's loss."""
        found = self._engine().log_densities(torch.from_numpy(self._arrays["theta"]))
        return _split(found.numpy(), self._model().rows)

    def leave_one_out(self) -> LeaveOneOut:
        """Scores the model on each row as if it had been left out. See also `gvi.compare`."""
        if not self._has_own_rows:
            raise ValueError("these are not the rows of the fit, so none can be left out of it")
        return scored(self._engine().leave_one_out(torch.from_numpy(self._arrays["theta"])))

    def to_arviz(self) -> Any:
        """The draws, the sampler's statistics, and the observations with their log-likelihood."""
        arviz = importlib.import_module("arviz")
        groups: dict[str, Any] = {"posterior": self.draws, "sample_stats": self.statistics}
        if self._program:
            groups["log_likelihood"] = self.log_likelihood()
            groups["observed_data"] = {k: y.numpy() for k, y in self._program.observed.items()}
        groups = {name: group for name, group in groups.items() if group}
        return arviz.from_dict(**groups) if arviz.__version__ < "1" else arviz.from_dict(groups)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the draws, in one step or not at all. The file holds no code and no data."""
        part = Path(f"{os.fspath(path)}.{os.getpid()}.part")
        try:
            with part.open("xb") as file:
                np.savez(file, description=json.dumps(self._description), **self._arrays)  # type: ignore[arg-type]
            part.replace(path)
        finally:
            part.unlink(missing_ok=True)

    @classmethod
    def load(
        cls, path: str | os.PathLike[str], model: Callable[..., Any] | None = None, data: Any = None
    ) -> Fit:
        """Opens what `save` wrote. To predict or to score rows, give the model and its data."""
        try:
            with np.load(path) as file:
                arrays = dict(file)
            description = json.loads(str(arrays.pop("description")))
        except (ValueError, KeyError, EOFError, TypeError, zipfile.BadZipFile) as error:
            raise ValueError(f"{path} is not a file that gvi.Fit.save wrote") from error
        if description["format"] > _FORMAT:
            raise ValueError(f"{path} is from a newer release of gvi")
        loaded = cls(description, arrays, None)
        if model:
            program = loaded._program = Program(
                model, data, description["loss"], loaded.levels, is_new=True
            )
            engine, first = loaded._engine(), torch.from_numpy(arrays["theta"][0, :1])
            loaded._check_parameters(program, f"unlike {path}")
            values, loss = engine.visit(first)
            for name, value in values:
                if name in program.declared and not np.allclose(
                    value.numpy().ravel(), loaded[name][0, 0].ravel(), atol=0
                ):
                    raise ValueError(f"{name!r} has other bounds in this model than in {path}")
            loaded._has_own_rows = math.isclose(loss, description["first_loss"], rel_tol=1e-6)
        return loaded

    def _check_parameters(self, program: Program, when: str) -> None:
        """The draws are laid out in the order in which the parameters were declared."""
        found = {n: shape for n, shape in program.shapes.items() if n in program.declared}
        known = {name: self._shapes[name] for name in self._description["parameters"]}
        if list(found.items()) != list(known.items()):
            raise ValueError(f"{when}, the model declares {found}; the fit has {known}, in order")

    def _model(self) -> Program:
        if self._program is None:
            raise ValueError("this needs the model; give it and its data to gvi.Fit.load")
        return self._program

    def _engine(self) -> _core.OwnModel:
        return self._model().engine(self._description["loss_weight"], self._description["record"])


def compare(first: LeaveOneOut | Fit, second: LeaveOneOut | Fit) -> tuple[float, float]:
    """The first leave-one-out score less the second, for the same rows, and its standard error."""
    a, b = (each.leave_one_out() if isinstance(each, Fit) else each for each in (first, second))
    return _core.compare(a.score, torch.tensor(a.rows), b.score, torch.tensor(b.rows))


def _solve(
    model: Callable[..., Any],
    data: Any,
    options: dict[str, Any],
    progress: bool | None,
    run: Callable[[_core.OwnModel, Any], _core.Result],
) -> Fit:
    levels: Levels = {}
    program = Program(model, data, options["loss"], levels)
    with _progress_bar(progress) as draw:
        engine = program.engine(options["loss_weight"], options["record"])
        theta, values, statistics, figures, messages = run(engine, draw)

    def from_zero(match: re.Match[str]) -> str:  # the engine counts a name's cells from 1
        shape = program.shapes.get(match[1])
        return _label(match[1], np.unravel_index(int(match[2]) - 1, shape)) if shape else match[0]

    told: list[Any] = [
        SimpleNamespace(
            code=m.code,
            is_warning=m.is_warning,
            text=re.sub(r"([\w.]+)\[(\d+)\]", from_zero, m.text),
        )
        for m in messages
    ]
    if program.refusal and any(message.is_warning for message in told):
        text = f"the model refused some draws, which may be the cause: {program.refusal}"
        told.append(SimpleNamespace(code="draws-refused", is_warning=True, text=text))
    kinds = {"diverging": torch.bool, "tree_depth": torch.int64, "n_steps": torch.int64}
    tensors = {"theta": theta, "values": values, **statistics}
    arrays = {name: t.to(kinds.get(name, t.dtype)).numpy() for name, t in tensors.items()}
    description = options | {
        "format": _FORMAT,
        "shapes": program.shapes,
        "parameters": [name for name in program.shapes if name in program.declared],
        "first_loss": engine.visit(theta[0, :1])[1],
        "levels": levels,
        "figures": figures,
        "messages": [message.text for message in told],
    }
    deliver(told)
    return Fit(description, arrays, program)


def sample_nuts(
    model: Callable[..., Any],
    data: Any = None,
    *,
    loss: str = "nll",
    loss_weight: float = 1,
    chains: int = 4,
    warmup: int = 500,
    draws: int = 1000,
    target_acceptance: float = 0.9,
    max_depth: int = 10,
    seed: int = 0,
    threads: int | None = None,
    progress: bool | None = None,
    record: bool = True,
) -> Fit:
    """Samples the posterior of `model(p, data)` by NUTS. `p` is a `gvi.Parameters`.

    `data` is a frame, a dict of arrays or one array, and reaches the model as tensors. `loss`
    scores what it observes. The model is recorded once and replayed with no Python, unless `record`
    is false. The chains share `threads` cores, which by default is all of them.
    """
    options = {"loss": loss, "loss_weight": float(loss_weight), "record": record}
    lengths = chains, warmup, draws, target_acceptance, max_depth, seed, threads or 0
    return _solve(model, data, options, progress, lambda own, draw: own.sample(*lengths, draw))


def fit(
    model: Callable[..., Any],
    data: Any = None,
    *,
    loss: str = "nll",
    loss_weight: float = 1,
    divergence: str = "kl",
    family: str = "auto",
    steps: int | None = None,
    seed: int = 0,
    progress: bool | None = None,
    record: bool = True,
) -> Fit:
    """Fits a family to the same kind of model, under any divergence, and gives 4,000 draws.

    The family has a full covariance up to 300 parameters, and is mean-field beyond. It takes steps
    until it settles. Under KL, the draws are corrected by importance sampling where they can be.
    """
    options = {"loss": loss, "loss_weight": float(loss_weight), "record": record}
    choices = divergence, family, steps or 0, seed
    return _solve(model, data, options, progress, lambda own, draw: own.fit(*choices, draw))
