"""What each column does to the predictions, as pandas frames."""

import importlib
import json
import operator
from typing import Any

from torch import Tensor

from . import _core


class Effects:
    """The part of an estimator that gives what `gvi report` plots."""

    _model: _core.Model

    def importance(self, X: Any) -> Any:
        """A frame of each column's share of the variance of the predictions for the rows `X`."""
        x = self._inputs(X)
        shares = {effect.column: effect.importance for effect in self._model.effects(x, 0, 0.95)}
        series = importlib.import_module("pandas").Series(shares, name="importance", dtype=float)
        return series.rename_axis("column").to_frame()

    def effects(self, X: Any, *, columns: int = 8, level: float = 0.95) -> dict[str, Any]:
        """A frame for each of the most important columns, in order.

        Its `effect` is the change in the mean prediction when every row of `X` takes that `value`,
        and `lower` and `upper` are the posterior's interval for it. With classes or several
        targets, `output` says which one's.
        """
        x, count = self._inputs(X), max(operator.index(columns), 0)
        found = self._model.effects(x, count, level)[:count]
        return {effect.column: _frame(effect, self._output_names()) for effect in found}

    def _inputs(self, X: Any) -> Tensor:
        raise NotImplementedError

    def _output_names(self) -> list[Any]:
        return [code["name"] for code in json.loads(self._model.encoding())["targets"]]


def _frame(effect: _core.Effect, outputs: list[Any]) -> Any:
    pandas = importlib.import_module("pandas")
    values = effect.labels or effect.values.numpy()
    if effect.is_date:
        values = pandas.to_datetime(values, unit="s")
    index = pandas.MultiIndex.from_product([outputs, values], names=["output", "value"])
    cells = {"effect": effect.mean, "lower": effect.lower, "upper": effect.upper}
    frame = pandas.DataFrame({name: t.T.flatten().numpy() for name, t in cells.items()}, index)
    return frame.reset_index().iloc[:, 0 if len(outputs) > 1 else 1 :]
