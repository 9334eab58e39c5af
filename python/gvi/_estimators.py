"""scikit-learn estimators over gvi::Model and gvi::tune."""

from __future__ import annotations

import json
from os import PathLike
from typing import Any, Literal, overload

import numpy as np
from numpy.typing import NDArray
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils import Tags, column_or_1d
from sklearn.utils.multiclass import check_classification_targets

from . import _core
from ._base import TableEstimator
from ._columns import is_missing, target_columns
from ._messages import deliver
from ._predictive import Floats
from ._settings import parameters_help

_ATTRIBUTES = """

    Attributes
    ----------
    coef_, intercept_
        Of a linear model. `summary()` gives their intervals.
    settings_
        The settings that were used, with any that were chosen for you.
    ranking_
        With `tune`, each candidate's `settings`, held-out `score`, whether it was a `finalist`, its
        `failure`, if any, and its `share` of the model. The winner is first.
"""


class Regressor(RegressorMixin, TableEstimator):
    """A Bayesian network, deep GP or linear model of numbers or counts: `gvi fit` and `gvi tune`.

    X is an array or a data frame, which may hold text, categories, dates and missing values.
    A setting that is None takes the command's default or, with `tune`, is searched.
    """

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Regressor:
        """Fits to `y`, `[rows]` or `[rows, targets]`. A row of weight 2 counts as two rows.

        A formula may find its target in X instead.
        """
        deliver(self._fit(X, y, sample_weight))
        return self

    @overload
    def predict(self, X: Any, return_std: Literal[False] = False) -> Floats: ...
    @overload
    def predict(self, X: Any, return_std: Literal[True]) -> tuple[Floats, Floats]: ...
    def predict(self, X: Any, return_std: bool = False) -> Floats | tuple[Floats, Floats]:
        """The predictive's mean, and perhaps its sd, which includes the noise."""
        predictive = self.predict_distribution(X)
        return (predictive.mean(), predictive.sd()) if return_std else predictive.mean()

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """R², on the scale of any formula's left side. Its rows with no target are left out.

        Trials and censored times have none, so they get their mean log density.
        """
        if (response := self._response(X, y)) is None:
            return float(super().score(X, y, sample_weight))
        kept = response[:, 0].isfinite().numpy()
        weights = None if sample_weight is None else np.asarray(sample_weight)[kept]
        predictive = self._distribution(X, response)
        mean = predictive.mean().reshape(len(kept), -1)
        if mean.shape != response.shape:
            return float(np.average(predictive.log_density(None)[kept], weights=weights))
        return float(r2_score(response.numpy()[kept], mean[kept], sample_weight=weights))

    def sample(self, X: Any, draws: int = 100, *, function: bool = False, seed: int = 0) -> Floats:
        """Joint draws, `[draws, rows]` or `[draws, rows, targets]`, as `gvi sample` gives.

        Each is one function from the posterior, plus noise unless you ask for the `function` alone.
        The same seed gives the same functions, on any rows.
        """
        values = self._draws(X, draws, seed, function)
        return values[..., 0] if values.shape[-1] == 1 else values

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags


class Classifier(ClassifierMixin, TableEstimator):
    """A Bayesian network, deep GP or linear model of classes: `gvi fit` and `gvi tune`.

    X is an array or a data frame, which may hold text, categories, dates and missing values.
    A setting that is None takes the command's default or, with `tune`, is searched.
    """

    classes_: NDArray[Any]

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Classifier:
        """Fits to the labels `y`. A row of weight 2 counts as two rows.

        A formula may find its target in X instead.
        """
        if y is None:
            messages = self._fit(X, y, sample_weight)
            self._set_classes(_labels_of(self._model))
            deliver(messages)
            return self
        columns = target_columns(y, self)
        if (
            len(columns) > 1
            or len(np.shape(y) if isinstance(y, list) else getattr(y, "shape", ())) > 1
        ):
            column_or_1d(np.column_stack([column.values for column in columns]), warn=True)
        values = columns[0].values
        distinct = np.unique(values) if values.dtype.kind in "biufU" else values
        given = distinct.tolist()
        known = [label for label in given if not is_missing(label)]
        if np.isinf([label for label in known if isinstance(label, float)]).any():
            raise ValueError("y holds an infinite value")
        check_classification_targets(known if distinct is values else values[values == values])
        messages = self._fit(X, y, sample_weight)

        # Each of the model's classes takes the first of the user's labels that was read as it.
        found = self._targets(self._model, distinct).numpy()[:, 0]
        first = {int(k): label for k, label in zip(found[::-1], given[::-1]) if not np.isnan(k)}
        labels = _labels_of(self._model).tolist()
        self._set_classes(np.array([first.get(k, label) for k, label in enumerate(labels)]))
        deliver(messages)
        return self

    def predict_proba(self, X: Any) -> Floats:
        """Each class's probability, `[rows, classes]`, in the order of `classes_`."""
        return self.predict_distribution(X).probabilities()

    def predict(self, X: Any) -> NDArray[Any]:
        """The most probable label."""
        best = self.predict_proba(X).argmax(1)
        return self.classes_[best]

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The accuracy. A formula may find its target in X."""
        if y is not None or (response := self._response(X, y)) is None:
            return float(super().score(X, y, sample_weight))
        kept = response[:, 0].isfinite().numpy()
        weights = None if sample_weight is None else np.asarray(sample_weight)[kept]
        is_right = self._order[self.predict_proba(X).argmax(1)] == response[:, 0].numpy()
        return float(np.average(is_right[kept], weights=weights))

    def sample(
        self, X: Any, draws: int = 100, *, function: bool = False, seed: int = 0
    ) -> NDArray[Any]:
        """Joint draws of labels, `[draws, rows]`, as `gvi sample` gives.

        With `function`, each draw's probabilities instead: `[draws, rows, classes]`.
        """
        values = self._draws(X, draws, seed, function)
        if function:
            return values[..., self._order]
        return self.classes_[self._order.argsort()][values[..., 0].round().astype(int)]

    def _set_classes(self, labels: NDArray[Any]) -> None:
        """scikit-learn wants them sorted, and the model sorts without regard to case."""
        self._order = labels.argsort()
        self.classes_ = labels[self._order]

    def _output_names(self) -> list[Any]:
        return self.classes_[self._order.argsort()].tolist()

    def _class_order(self) -> NDArray[np.intp]:
        return self._order


for _kind in (Regressor, Classifier):
    _kind.__doc__ = f"{_kind.__doc__}{parameters_help()}{_ATTRIBUTES}"


def _labels_of(model: _core.Model) -> NDArray[Any]:
    """Labels from a CSV file have no type. They are booleans or numbers if all read so."""
    target = json.loads(model.encoding())["targets"][0]
    labels = [category["label"] for category in target.get("categories", [])]
    readers: dict[str, Any] = {"text": str, "integer": int, "real": float, "boolean": "True".__eq__}
    if reader := readers.get(target.get("type", "")):
        return np.array(list(map(reader, labels)))
    try:
        values = [json.loads(label.lower()) for label in labels]
    except ValueError:
        return np.array(labels)
    kinds = {type(value) for value in values}
    return np.array(values if kinds == {bool} or kinds <= {int, float} else labels)


def load(path: str | PathLike[str]) -> Regressor | Classifier:
    """Opens a model file, from the command, C++ or `save`, as a fitted estimator.

    Its parameters are the file's settings. Loading runs no code from the file.
    """
    model = _core.Model.load(path)
    encoding, labels = json.loads(model.encoding()), _labels_of(model)
    estimator = Classifier() if len(labels) else Regressor()
    names = [code["name"] if encoding["header"] else "" for code in encoding.get("inputs", [])]
    estimator._adopt(model, encoding["columns"] - len(encoding["targets"]), names)
    estimator.set_params(**estimator.settings_).ranking_ = []
    if isinstance(estimator, Classifier):
        estimator._set_classes(labels)
    return estimator
