"""The posterior predictive, for rows of any number."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from . import _core

Floats = NDArray[np.float64]


class Predictive:
    """The posterior predictive of some rows, in the targets' own units.

    Results are NumPy arrays, `[rows]` for one target and `[rows, targets]` for several. Many rows
    are worked through in chunks, afresh for each result, so that memory does not grow with them.
    """

    def __init__(
        self,
        rows: int,
        chunks: Callable[[], Iterator[tuple[slice, _core.Predictive]]],
        encode: Callable[[Any], torch.Tensor],
        class_order: NDArray[np.intp] | slice = slice(None),
    ) -> None:
        """Not for direct use: see `predict_distribution` and `Loss.predict`."""
        self._rows, self._chunks, self._encode, self._class_order = (
            rows,
            chunks,
            encode,
            class_order,
        )

    def mean(self) -> Floats:
        return self._each(_core.Predictive.mean)

    def sd(self) -> Floats:
        """The root of the sum of the squares of `model_sd` and `noise_sd`."""
        return self._each(_core.Predictive.sd)

    def model_sd(self) -> Floats:
        """What the posterior is unsure of, which more rows would shrink."""
        return self._each(_core.Predictive.model_sd)

    def noise_sd(self) -> Floats:
        """What the likelihood leaves unexplained."""
        return self._each(_core.Predictive.noise_sd)

    def quantile(self, level: float) -> Floats:
        """The value below which a target falls with this probability."""
        return self._each(lambda part: part.quantile(float(level)))

    def interval(self, level: float = 0.95) -> tuple[Floats, Floats]:
        """The lower and upper ends of the central interval with this probability."""
        ends = self._each(lambda part: torch.stack(part.interval(float(level)), 2))
        return ends[..., 0], ends[..., 1]

    def log_density(self, y: Any) -> Floats:
        """The log density or probability of each row's observed targets together: `[rows]`."""
        return self._at(_core.Predictive.log_density, y)

    def cdf(self, y: Any) -> Floats:
        """The probability of a target of at most `y`, which may be one value for all rows."""
        return self._at(_core.Predictive.cdf, y)

    def crps(self, y: Any) -> Floats:
        """The continuous ranked probability score of `y`. Lower is better."""
        return self._at(_core.Predictive.crps, y)

    def probabilities(self) -> Floats:
        """For classes: `[rows, classes]`."""
        return self._each(_core.Predictive.probabilities)[:, self._class_order]

    def entropy(self) -> Floats:
        """For classes: the entropy of the probabilities, in nats."""
        return self._each(_core.Predictive.entropy)

    def mutual_information(self) -> Floats:
        """For classes: the part of the entropy that is due to the posterior."""
        return self._each(_core.Predictive.mutual_information)

    def _each(self, method: Callable[[_core.Predictive], torch.Tensor]) -> Floats:
        return self._gather(lambda rows, part: method(part))

    def _at(
        self, method: Callable[[_core.Predictive, torch.Tensor], torch.Tensor], y: Any
    ) -> Floats:
        targets = self._encode(np.full(self._rows, y) if np.isscalar(y) else y)
        if len(targets) != self._rows:
            raise ValueError(f"y has {len(targets)} rows, but the predictive has {self._rows}")
        values = self._gather(lambda rows, part: method(part, targets[rows]))
        missing = targets.isnan().reshape(self._rows, -1).numpy()
        values[missing if values.ndim == 2 else missing.all(1)] = np.nan
        return values

    def _gather(self, use: Callable[[slice, _core.Predictive], torch.Tensor]) -> Floats:
        result = None
        for rows, part in self._chunks():
            values = use(rows, part).numpy(force=True)
            if result is None:
                result = np.empty((self._rows, *values.shape[1:]))
            result[rows] = values
        assert result is not None
        return result[:, 0] if result.ndim > 1 and result.shape[1] == 1 else result
