"""What the two estimators share: fitting, files, and matching later rows to the model's columns."""

import functools
import json
import operator
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import fields, replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, is_classifier
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from . import _core
from ._coefficients import Coefficients
from ._columns import Column, encoded, input_columns, target_columns
from ._comparison import LeaveOneOut, scored
from ._effects import Effects
from ._messages import deliver
from ._predictive import Floats, Predictive
from ._settings import Parameters, Settings


def _names(given: str | Sequence[str], parameter: str) -> list[str]:
    names = [given] if isinstance(given, str | int) else list(given)
    if not all(isinstance(name, str) for name in names):
        raise ValueError(
            f"{parameter} is {given!r}, but takes names; an array's columns are '1', '2' and so on"
        )
    return names


class TableEstimator(Coefficients, Effects, Parameters, BaseEstimator):
    n_features_in_: int
    feature_names_in_: NDArray[Any]
    settings_: dict[str, Any]
    ranking_: list[dict[str, Any]]

    def predict_distribution(self, X: Any) -> Predictive:
        """The whole predictive of each row: its sds, intervals, quantiles, densities and so on."""
        return self._distribution(X, None)

    def _distribution(self, X: Any, targets: torch.Tensor | None) -> Predictive:
        x = self._inputs(X)
        model, size = self._model, self._chunk_rows()

        @functools.lru_cache(maxsize=1)
        def predict(start: int) -> _core.Predictive:
            try:
                return model.predict(x[start : start + size])
            except ValueError as error:
                raise (
                    ValueError(f"counting from row {start}: {error}") if start else error
                ) from None

        def chunks() -> Iterator[tuple[slice, _core.Predictive]]:
            return (
                (slice(start, start + size), predict(start)) for start in range(0, len(x), size)
            )

        encode = functools.partial(self._targets, model) if targets is None else lambda y: targets
        return Predictive(len(x), chunks, encode, self._class_order())

    def describe(self) -> dict[str, Any]:
        """What `gvi inspect --json` prints. A discounted row's `line` counts X's rows from 1."""
        check_is_fitted(self)
        return json.loads(self._model.describe())

    def leave_one_out(self, X: Any, y: Any = None) -> LeaveOneOut:
        """Scores a linear model's training rows as if each had been left out, with no refit."""
        check_is_fitted(self)
        formula, inputs = self.settings_.get("formula"), input_columns(X, self)
        targets = [] if formula and y is None else target_columns(y, self)
        if formula:
            columns = _with_targets(inputs, targets, formula)
        else:
            columns = self._arranged(self._model, inputs, targets)
        return scored(self._model.leave_one_out(self._table(columns)))

    def save(self, path: str | PathLike[str]) -> None:
        """Writes a model file, which `gvi.load` and the command open, in any later release."""
        check_is_fitted(self)
        self._model.save(path)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = self.missing == "impute"
        tags.input_tags.sparse = True
        return tags

    def __getstate__(self) -> dict[str, Any]:
        state = dict(super().__getstate__())
        if "_model" in state:
            with tempfile.TemporaryDirectory() as folder:
                self._model.save(path := Path(folder, "model.gvi"))
                state["_model"] = path.read_bytes()
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "_model" in state:
            with tempfile.TemporaryDirectory() as folder:
                (path := Path(folder, "model.gvi")).write_bytes(state["_model"])
                state = state | {"_model": _core.Model.load(path)}
        super().__setstate__(state)

    def _fit(self, X: Any, y: Any, sample_weight: Any) -> list[_core.Message]:
        inputs = input_columns(X, self)
        if self.tune not in (True, False):
            raise ValueError(f"tune is {self.tune!r}, but must be True or False")
        if not isinstance(self.prior_from, str | PathLike | None):
            raise ValueError("prior_from must be the path of a model file; save() writes one")
        if not self.tune and (self.tails != "auto" or self.budget is not None):
            raise ValueError("tails and budget are for the search, so they need tune=True")
        prior = None if self.prior_from is None else _core.Model.load(self.prior_from)
        formula = self.formula or (prior and _core.settings_of(prior)["formula"])
        targets = [] if formula and y is None else target_columns(y, self)
        rows = len((targets or inputs)[0].values) if targets or inputs else 0
        weights = np.asarray([] if sample_weight is None else sample_weight, dtype=np.float64)
        if sample_weight is not None and weights.shape != (rows,):
            raise ValueError(f"sample_weight's shape is {weights.shape}, but must be (rows,)")
        if inputs and len(inputs[0].values) != rows:
            raise ValueError(f"X has {len(inputs[0].values)} rows, but y has {rows}")
        if rows == 1 and self.prior_from is None:
            raise ValueError("there is 1 sample, but a fit needs at least 2")

        options = {
            "target": [],
            "ignore": _names(self.ignore, "ignore"),
            "categorical": _names(self.categorical, "categorical"),
            "missing": self.missing,
            "classes": is_classifier(self),
            "group": "".join(_names(self.group or "", "group")),
            "time": "".join(_names(self.time or "", "time")),
            "row_weights": weights,
        }
        if prior and bool(_encoding(prior)["targets"][0].get("categories")) != is_classifier(self):
            raise ValueError(f"{self.prior_from} does not hold a {type(self).__name__}")
        if formula:
            columns = _with_targets(inputs, targets, str(formula))
        elif prior:
            columns = self._arranged(prior, inputs, targets)
        else:
            columns = _joined(inputs, targets)
            chosen = [column.name or str(k + 1) for k, column in enumerate(columns)]
            options["target"] = chosen[len(inputs) :]
        settings = {field.name: getattr(self, field.name) for field in fields(Settings)}
        if isinstance(self.random_state, np.random.RandomState):
            settings["seed"] = int(self.random_state.randint(2**31))
        elif self.random_state is not None:
            settings["seed"] = self.random_state
        model, ranking, messages = _core.fit(
            self._table(columns),
            options,
            {name: value for name, value in settings.items() if value is not None},
            (self.tails, float(self.budget or 0)) if self.tune else None,
            prior,
            str(self.device),
            operator.index(self.threads or 0),
        )
        self._adopt(model, len(inputs), [column.name for column in inputs])
        self.ranking_ = ranking
        return messages

    def _adopt(self, model: _core.Model, width: int, names: list[str]) -> None:
        self._model = model
        self.settings_ = _core.settings_of(model)
        self.n_features_in_ = width
        self.__dict__.pop("feature_names_in_", None)
        if len(names) == width and all(names):
            self.feature_names_in_ = np.array(names, dtype=object)

    def _table(self, columns: list[Column]) -> _core.Table:
        cells = [(encoded(column.name), column.cells()) for column in columns]
        na = [str(token) for token in np.atleast_1d(np.array(self.na, dtype=object))]
        return _core.Table(cells, self.decimal or "", self.dates or "", na)

    def _arranged(
        self, model: _core.Model, inputs: list[Column], targets: list[Column]
    ) -> list[Column]:
        """Inputs and targets where a fitted model looks for them, by name or else by position."""
        encoding = _encoding(model)
        if len(targets) != len(encoding["targets"]):
            raise ValueError(
                f"y has {len(targets)} columns, but the model has {len(encoding['targets'])}"
            )
        named = {column.name: column for column in targets}
        if named.keys() == {code["name"] for code in encoding["targets"]}:
            targets = [named[code["name"]] for code in encoding["targets"]]
        pairs = list(zip(encoding["targets"], targets))
        if encoding["header"] and any(column.name for column in inputs):
            return [replace(column, name=code["name"]) for code, column in pairs] + inputs
        self._check_width(inputs, encoding["columns"] - len(targets))
        columns = [replace(column, name="") for column in inputs]
        for code, column in sorted(pairs, key=lambda pair: pair[0]["position"]):
            columns.insert(code["position"], replace(column, name=""))
        return columns

    def _check_width(self, inputs: list[Column], width: int) -> None:
        if len(inputs) != width:
            raise ValueError(
                f"X has {len(inputs)} features, but {type(self).__name__} is expecting {width} "
                "features as input. Without names on both sides, columns match by position"
            )

    def _inputs(self, X: Any) -> torch.Tensor:
        check_is_fitted(self)
        inputs, encoding = input_columns(X, self), _encoding(self._model)
        if not (encoding["header"] and any(column.name for column in inputs)):
            self._check_width(inputs, encoding["columns"] - len(encoding["targets"]))
        x, messages = self._model.inputs(self._table(inputs))
        deliver(messages)
        return x

    def _targets(self, model: _core.Model, y: Any) -> torch.Tensor:
        """Targets as the model numbers them. It reads none of the inputs that stand beside them."""
        targets, encoding = target_columns(y, self), _encoding(model)
        if self.settings_.get("formula") and len(targets) > len(encoding["targets"]):
            return model.targets(self._table(targets))  # a frame, of which it reads what it needs
        blank = np.full(len(targets[0].values), np.nan)
        inputs = [Column("", blank)] * (encoding["columns"] - len(encoding["targets"]))
        if encoding["header"]:
            inputs = [Column("unread", blank)]
        return model.targets(self._table(self._arranged(model, inputs, targets)))

    def _response(self, X: Any, y: Any) -> torch.Tensor | None:
        """The left side of the formula, if there is one, from the columns of X and y."""
        check_is_fitted(self)
        if not (formula := self.settings_.get("formula")):
            return None
        targets = [] if y is None else target_columns(y, self)
        columns = _with_targets(input_columns(X, self), targets, formula)
        return self._model.targets(self._table(columns))

    def _chunk_rows(self) -> int:
        """As many rows as keep a chunk's draws in the cache."""
        targets = _encoding(self._model)["targets"]
        return max(1200 // sum(len(code.get("categories", [0])) for code in targets), 1)

    def _draws(self, X: Any, draws: int, seed: int, function: bool) -> Floats:
        x, size = self._inputs(X), self._chunk_rows()
        joint = self._model.predict_joint(operator.index(draws), operator.index(seed))
        parts = [
            joint.function(rows) if function else joint.targets(rows, k)
            for k, rows in enumerate(x.split(size))
        ]
        return torch.cat(parts, 1).numpy()


def _encoding(model: _core.Model) -> dict[str, Any]:
    """The model's columns; docs/model-format.md describes them."""
    return json.loads(model.encoding())


def _with_targets(inputs: list[Column], targets: list[Column], formula: str) -> list[Column]:
    """A formula's table: X, with y's columns in place of any so named. A lone y needs no name."""
    inputs = [replace(column, name=column.name or str(k + 1)) for k, column in enumerate(inputs)]
    if len(targets) == 1 and not targets[0].name:
        targets = [replace(targets[0], name=formula.split("~")[0].strip(" `"))]
    return [c for c in inputs if all(c.name != other.name for other in targets)] + targets


def _joined(inputs: list[Column], targets: list[Column]) -> list[Column]:
    """A new model's table. Its targets have names, apart from all others, if its inputs do."""
    if not any(column.name for column in inputs):
        return inputs + [replace(column, name="") for column in targets]
    columns = list(inputs)
    for k, column in enumerate(targets):
        twins = [other for other in inputs if other.name == column.name]
        cells: list[Any] = [
            replace(c, holds_labels=False).cells() for c in twins and [twins[0], column]
        ]
        if twins and np.array_equal(cells[0], cells[1]):
            raise ValueError(
                f'"{column.name}" is both the target and a column of X; drop it from X'
            )
        name = column.name or ("target" if len(targets) == 1 else f"target_{k + 1}")
        while name in [other.name for other in columns]:
            name += "_"
        columns.append(replace(column, name=name))
    return columns
