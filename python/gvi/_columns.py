"""Arrays and data frames as columns for the table reader, which gives the cells their meaning."""

import datetime
import importlib
import numbers
import sys
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.base import is_classifier
from sklearn.utils import check_array

Cells = NDArray[np.float64] | list[bytes] | tuple[str, list[bytes | None], list[bytes | None], bool]


@dataclass
class Column:
    name: str  # empty if the columns are known only by position
    values: NDArray[Any]
    holds_labels: bool = False  # categories, to be taken exactly as they are
    is_utc: bool = False  # NumPy's times have no zone, but these had one
    order: NDArray[Any] | None = None  # of a categorical dtype's labels
    is_ranked: bool = False  # whether that order runs from least to most

    def cells(self) -> Cells:
        """Numbers, labels with their type, or else the text that a CSV file would hold."""
        values, kind = self.values, self.values.dtype.kind
        if kind == "c":
            raise ValueError("Complex data not supported")
        if self.holds_labels:
            order = [] if self.order is None else replace(self, values=self.order)._labels()[1]
            return *self._labels(), order, self.is_ranked
        if kind == "m":
            return values / np.timedelta64(1, "s")
        if kind == "M":  # in microseconds, as a year alone would read as a number
            dates = values if "ns" in values.dtype.name else values.astype("datetime64[us]")
            text = np.datetime_as_string(dates, timezone="UTC" if self.is_utc else "naive")
            return np.where(np.isnat(values), "", text).astype(bytes).tolist()
        if kind == "f" or (kind in "iu" and _is_exact(values)):
            return _widened(values)
        cells = map(_without_mark, values.tolist())
        return [encoded(self._text(value, row)) for row, value in enumerate(cells)]

    def _labels(self) -> tuple[str, list[bytes | None]]:
        if self.values.dtype.kind in "biuf":  # each distinct one is written once
            distinct, places = np.unique(self.values, return_inverse=True)
            name, labels = replace(self, values=np.array(distinct.tolist(), dtype=object))._labels()
            return name, [labels[k] for k in places.tolist()]
        values = [None if is_missing(value) else value for value in self.values.tolist()]
        kinds = {np.dtype(kind).kind for kind in set(map(type, values)) - {type(None)}}
        types = {"boolean": "b", "integer": "iu", "real": "iuf"}
        name = next((name for name, allowed in types.items() if kinds <= set(allowed)), "text")
        if name == "real":  # 3.0 is written as a file would have it
            values = [int(v) if v is not None and float(v).is_integer() else v for v in values]
        return name, [
            None if value is None else encoded(self._text(value, row))
            for row, value in enumerate(values)
        ]

    def _text(self, value: object, row: int) -> str | bytes:
        if isinstance(value, str | bytes):
            return value
        if is_missing(value):
            return ""
        if isinstance(value, datetime.timedelta):
            return str(value.total_seconds())
        if isinstance(value, dict | list | set | tuple | np.ndarray):
            place = (
                f'row {row} (from 0), column "{self.name}"' if self.name else f"row {row} (from 0)"
            )
            raise TypeError(
                f"{place}: each cell of the argument must be a string, a number or a date, "
                f"not a {type(value).__name__}"
            )
        return str(value)


def encoded(text: str | bytes) -> bytes:
    """What is not UTF-8 passes, for the reader to refuse with its row and column."""
    return text if isinstance(text, bytes) else text.encode(errors="surrogatepass")


def _without_mark(value: object) -> object:
    """A fraction among text, written as 125e-2, which reads alike under either decimal mark."""
    if not isinstance(value, float | np.floating | Decimal) or not np.isfinite(float(value)):
        return value
    sign, digits, exponent = Decimal(str(value)).as_tuple()
    return f"{'-' * sign}{''.join(map(str, digits))}e{exponent}"


def _widened(values: NDArray[Any]) -> NDArray[np.float64]:
    """Doubles, with a float32 as it was typed: 0.4, and not 0.4000000059604645."""
    wide = values.astype(np.float64)
    if values.dtype != np.float32:
        return wide
    with np.errstate(all="ignore"):
        scale = 10 ** (5 - np.floor(np.log10(np.abs(wide))))
        short = np.round(wide * scale) / scale
        return np.where((scale > 1) & (short.astype(np.float32) == values), short, wide)


def _is_exact(whole: NDArray[Any]) -> bool:
    """Whether doubles hold these integers. Longer ones are codes, and stay text."""
    return not whole.size or (-(10**15) < int(whole.min()) and int(whole.max()) < 10**15)


def is_missing(value: object) -> bool:
    pandas = sys.modules.get("pandas")
    if value is None or (pandas and (value is pandas.NA or value is pandas.NaT)):
        return True
    return isinstance(value, numbers.Number | np.generic) and bool(value != value)


def _dtype_of(series: Any) -> Any:
    return getattr(series, "dtype", getattr(series, "type", None))


def order_of(series: Any) -> tuple[NDArray[Any] | None, bool]:
    """The order that a categorical dtype gives its labels, and whether it ranks them."""
    dtype = _dtype_of(series)
    kind, is_ranked = str(dtype).lower(), getattr(dtype, "ordered", False) is True
    if kind == "category":  # pandas
        listed = dtype.categories
    elif kind.startswith("enum"):  # Polars, whose other categories come in no set order
        listed, is_ranked = dtype.categories, True
    elif is_ranked:  # Arrow
        listed = getattr(series, "combine_chunks", lambda: series)().dictionary.to_pylist()
    else:
        return None, False
    if np.asarray(listed).dtype == np.float32:
        listed = _widened(np.asarray(listed))
    return np.fromiter(listed, dtype=object), is_ranked


def _column(name: str, series: Any) -> Column:
    """A series of pandas or Polars, an Arrow array, or anything else that NumPy takes."""
    dtype = _dtype_of(series)
    kind = str(dtype).lower()
    holds_labels = kind.startswith(("categor", "enum", "dictionary"))
    values = np.asarray(_array(series))
    if holds_labels and values.dtype == np.float32:
        values = _widened(values)
    elif holds_labels or ("int" in kind and values.dtype.kind == "f"):
        # NumPy would turn a null into a category, or integers beside one into doubles.
        items = series.to_pylist() if hasattr(series, "to_pylist") else list(series)
        values = np.fromiter(items, dtype=object)
    zone = getattr(dtype, "tz", None) or getattr(dtype, "time_zone", None)
    return Column(name, values, holds_labels, zone is not None, *order_of(series))


def _named(pairs: Iterable[tuple[object, Any]]) -> list[Column]:
    columns = [_column(str(name).strip(), series) for name, series in pairs]
    for name, count in Counter(column.name for column in columns).items():
        if count > 1:
            raise ValueError(f'{count} columns are named "{name}", so they cannot be told apart')
    return columns


def _array(data: Any) -> Any:
    """An array that keeps each cell's type, and its mask as missing cells."""
    if isinstance(data, torch.Tensor):
        return data.numpy(force=True)
    if isinstance(data, np.ma.MaskedArray):
        return np.where(np.ma.getmaskarray(data), np.array(None), data.data.astype(object))
    return data


def _frame(data: Any) -> list[Column] | None:
    """The columns of anything that names them. No package of frames is required."""
    if hasattr(type(data), "column_names"):  # an Arrow table or batch
        return _named((name, data[name]) for name in data.column_names)
    if isinstance(data, np.ndarray) and data.dtype.names:
        return _named((name, data[name]) for name in data.dtype.names)
    if type(data) is dict or (hasattr(data, "iloc") and data.ndim == 2):
        return _named(data.items())
    if hasattr(type(data), "get_columns"):  # Polars
        return _named((series.name, series) for series in data.get_columns())
    if hasattr(type(data), "columns") or hasattr(type(data), "schema"):
        if not hasattr(data, "__arrow_c_stream__"):
            raise TypeError(
                f"a {type(data).__name__} is not a table that gvi reads; "
                "convert it to a pandas, Polars or Arrow one"
            )
        return _frame(importlib.import_module("pyarrow").table(data))
    return None


def input_columns(data: Any, estimator: object) -> list[Column]:
    """The columns of a data frame, or of anything that is two-dimensional."""
    if (columns := _frame(data)) is not None:
        return columns
    array = check_array(
        _array(data),
        accept_sparse="csc",
        dtype=None,
        ensure_all_finite=False,
        estimator=estimator,
        input_name="X",
    )
    if not isinstance(array, np.ndarray):
        array = array.toarray(order="F")
    return [Column("", column) for column in array.T]


def target_columns(data: Any, estimator: object) -> list[Column]:
    """The same, or one column from anything that is one-dimensional."""
    if data is None:
        raise ValueError(
            f"{type(estimator).__name__} requires y to be passed, but the target y is None"
        )
    if isinstance(data, str):
        raise ValueError(f"y is {data!r}, but must be the targets themselves, and not their name")
    name = getattr(data, "name", "")
    columns = _frame(data) or [_column(name if isinstance(name, str) else "", data)]
    if columns[0].values.ndim != 1:
        columns = input_columns(columns[0].values, estimator)
    return [replace(column, holds_labels=is_classifier(estimator)) for column in columns]
