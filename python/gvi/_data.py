"""The data of a user's own model, as tensors."""

import contextlib
import numbers
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ._columns import is_missing, order_of

Levels = dict[str, list[str]]


def _reads_as_number(text: str) -> bool:
    with contextlib.suppress(ValueError):
        return np.isfinite(float(text))  # type: ignore[no-any-return]
    return False


def _levels_of(name: str, given: Any, labels: set[str]) -> list[str]:
    order, _ = order_of(given)
    if order is not None:
        return [str(label) for label in order]
    numerals = sorted(filter(_reads_as_number, labels))
    if 2 * len(numerals) >= len(labels):
        others = labels.difference(numerals)
        raise ValueError(
            f"{name!r} holds numbers as text, such as {numerals[0]!r}"
            + (f", beside {min(others)!r}" if others else "")
            + "; convert it to numbers, or to a categorical dtype if they are labels"
        )
    return sorted(labels)


def as_tensor(name: str, given: Any, levels: Levels, is_new: bool) -> Any:
    """Real numbers become float64, and text becomes each value's place in its levels.

    Only data that are not new to a fit add to `levels`.
    """
    if given is None or isinstance(given, int | float | str):
        return given
    array = given.detach().cpu().numpy() if isinstance(given, Tensor) else np.asarray(given)
    if array.size == 0:
        raise ValueError(f"{name!r} is empty")
    if array.dtype.kind in "mMc":
        raise ValueError(f"{name!r} holds {array.dtype}; convert it to real numbers")
    if array.dtype.kind not in "biuf":
        cells = [np.nan if is_missing(cell) else cell for cell in array.ravel().tolist()]
        if all(isinstance(cell, numbers.Number | np.bool_) for cell in cells):
            values = np.array(cells)
            array = (values.astype(float) if values.dtype == object else values).reshape(
                array.shape
            )
    if array.dtype.kind in "biuf":
        if name in levels:
            raise ValueError(f"{name!r} holds numbers, but the fit had labels: see its `levels`")
        kind = {"b": torch.bool, "f": torch.float64}.get(array.dtype.kind, torch.int64)
        return torch.tensor(array.copy(), dtype=kind)
    if any(map(is_missing, cells)):
        raise ValueError(f"{name!r} holds labels, so none of them can be missing")
    if any(isinstance(cell, list | tuple | dict | np.ndarray) for cell in cells):
        raise ValueError(f"{name!r} must hold a number or a label in each cell")
    labels = list(map(str, cells))
    if name not in levels:
        if is_new:
            raise ValueError(f"{name!r} holds text, but the fit had numbers")
        levels[name] = _levels_of(name, given, set(labels))
    places = {label: k for k, label in enumerate(levels[name])}
    if unseen := set(labels) - places.keys():
        raise ValueError(f"{name!r} holds {min(unseen)!r}, which the fit did not see")
    return torch.tensor([places[label] for label in labels]).view(array.shape)


class Columns(Mapping[str, Any]):
    """A frame or a dict. A column is converted when it is first read, so others do no harm.

    New rows may lack a column in `optional`, such as the one that is to be predicted.
    """

    def __init__(self, data: Any, levels: Levels, is_new: bool, optional: Collection[str]) -> None:
        self._data, self._levels, self._is_new, self._optional = data, levels, is_new, optional
        is_frame = not isinstance(data, Mapping)
        self._names = list(getattr(data, "column_names", data.columns) if is_frame else data)
        self._read: dict[str, Any] = {}
        self.rows = len(data) if is_frame else None

    def __getitem__(self, name: str) -> Any:
        if name not in self._read and name in self._names:
            self._read[name] = as_tensor(name, self._data[name], self._levels, self._is_new)
        if name not in self._read and name not in self._optional:
            raise KeyError(f"the data have no {name!r}; they have {', '.join(map(repr, self))}")
        return self._read.get(name)

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)


def converted(data: Any, levels: Levels, is_new: bool, optional: Collection[str]) -> Any:
    if isinstance(data, Mapping) or hasattr(data, "columns"):
        return Columns(data, levels, is_new, optional)
    return as_tensor("data", data, levels, is_new)
