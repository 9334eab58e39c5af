"""A linear model's coefficients, arranged as scikit-learn and pandas have them."""

import importlib
import json
import operator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.utils.validation import check_is_fitted

from . import _core
from ._predictive import Floats


class Coefficients:
    """The part of an estimator that reads them. Other models lack `coef_` and `intercept_`."""

    _model: _core.Model
    n_features_in_: int
    settings_: dict[str, Any]

    def summary(self) -> Any:
        """The tables of `gvi inspect`, as a pandas frame with a row for each coefficient.

        A mixed model's scales and its groups' effects follow, and the column `part` says which.
        """
        check_is_fitted(self)
        facts = json.loads(self._model.describe())
        if "scales" not in facts:
            entries = self._entries(ValueError)
        else:
            entries = [entry | {"part": "coefficient"} for entry in facts.get("posterior", [])]
            for entry in facts["scales"] + facts["group_effects"]:
                group, level = entry.pop("group"), entry.pop("level", None)
                owner, part = (group, "scale") if level is None else (f"{group}[{level}]", "effect")
                entries.append(entry | {"name": f"{owner}: {entry['name']}", "part": part})
        table = importlib.import_module("pandas").DataFrame(entries)
        return table.set_index("name").rename(columns={"mean": "estimate"})

    def coefficient_draws(self, draws: int = 1000, *, seed: int = 0) -> Any:
        """Joint draws, as a pandas frame with a column for each coefficient."""
        names = [entry["name"] for entry in self._entries(ValueError)]
        values = self._model.coefficient_draws(operator.index(draws), operator.index(seed))
        return importlib.import_module("pandas").DataFrame(values.numpy(), columns=names)

    @property
    def coef_(self) -> Floats:
        """`[inputs]` for one target, and else a row for each target or class; two classes have one.

        If X held only numbers, there is a value for each column, which is 0 if that was left out.
        Otherwise, and under a formula, the values follow `summary()`.
        """
        slopes, encoding = self._means()[..., :-1], json.loads(self._model.encoding())
        inputs = encoding.get("inputs", [])
        if self.settings_.get("formula") or any(
            "categories" in code or code.get("marks_missing") for code in inputs
        ):
            return slopes
        targets = [code["position"] for code in encoding["targets"]]
        places = [code["position"] - sum(t < code["position"] for t in targets) for code in inputs]
        every = np.zeros((*slopes.shape[:-1], self.n_features_in_))
        every[..., places] = slopes
        return every

    @property
    def intercept_(self) -> Floats:
        """A number for one target, and else one for each row of `coef_`."""
        return self._means()[..., -1][()]

    def _class_order(self) -> NDArray[np.intp] | slice:
        return slice(None)

    def _entries(self, error: type[Exception]) -> list[dict[str, Any]]:
        check_is_fitted(self)
        entries = json.loads(self._model.describe()).get("posterior")
        if not entries:
            raise error('this model has no coefficients to read; fit one with model="linear"')
        return entries

    def _means(self) -> Floats:
        """Each output's, with the intercept last. Classes are measured from `classes_[0]`."""
        entries = self._entries(AttributeError)
        means = np.array([entry["mean"] for entry in entries])
        targets = json.loads(self._model.encoding())["targets"]
        classes = len(targets[0].get("categories", []))
        if self.settings_.get("formula"):  # each output's intercept, if it has one, comes first
            outputs = sum(entry["name"].split(": ")[-1] == "(Intercept)" for entry in entries)
            means = np.roll(means.reshape(outputs, -1), -1, 1) if outputs else np.append(means, 0)
        else:
            outputs = sum(entry["name"].endswith((": intercept", ": mean")) for entry in entries)
        if classes == 0 or self.settings_["likelihood"] == "ordered":
            return means.reshape(outputs, -1) if outputs > 1 else means.ravel()
        rows = np.pad(means.reshape(classes - 1, -1), [(1, 0), (0, 0)])[self._class_order()]
        return (rows - rows[0])[1 if classes == 2 else 0 :]
