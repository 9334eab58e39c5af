"""Arrays and data frames as columns for the table reader, which gives the cells their meaning."""

import datetime
import numbers
import sys
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.utils import check_array


@dataclass
class Column:
    name: str  # empty if the columns are known only by position
    values: NDArray[Any]
    is_categorical: bool = False

    def cells(self) -> NDArray[np.float64] | list[bytes]:
        """Numbers, or else the text that a CSV file would hold."""
        values, kind = self.values, self.values.dtype.kind
        if kind == "c":
            raise ValueError("Complex data not supported")
        if kind == "m":
            return values / np.timedelta64(1, "s")
        if kind == "M":  # in microseconds, as a year alone would read as a number
            dates = values if "ns" in values.dtype.name else values.astype("datetime64[us]")
            text = np.where(np.isnat(values), "", np.datetime_as_string(dates))
            return text.astype(bytes).tolist()
        if kind == "f" or (kind in "iu" and _is_exact(values)):
            return values.astype(np.float64)
        return [encoded(self._text(value, row)) for row, value in enumerate(values.tolist())]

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


def _is_exact(whole: NDArray[Any]) -> bool:
    """Whether doubles hold these integers. Longer ones are codes, and stay text."""
    return not whole.size or (-(10**15) < int(whole.min()) and int(whole.max()) < 10**15)


def is_missing(value: object) -> bool:
    pandas = sys.modules.get("pandas")
    if value is None or (pandas and (value is pandas.NA or value is pandas.NaT)):
        return True
    return isinstance(value, numbers.Number | np.generic) and bool(value != value)


def _is_a(data: object, package: str, kind: str) -> bool:
    """None of these packages is required, or imported."""
    return package in sys.modules and isinstance(data, getattr(sys.modules[package], kind))


def _named(pairs: Iterable[tuple[object, Any]]) -> list[Column]:
    columns = []
    for name, series in pairs:
        dtype = str(series.dtype if hasattr(series, "dtype") else series.type).lower()
        is_categorical = dtype.startswith(("categor", "enum", "dictionary"))
        values = np.asarray(series)
        if is_categorical and values.dtype == np.float32:  # 0.4, and not 0.4000000059604645
            values = values.astype(str)
        columns.append(Column(str(name).strip(), values, is_categorical))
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


def input_columns(data: Any, estimator: object) -> list[Column]:
    """The columns of a pandas, Polars or Arrow table, or of anything that is two-dimensional."""
    if _is_a(data, "pyarrow", "Table"):
        return _named(zip(data.column_names, data.columns))
    if _is_a(data, "pandas", "DataFrame"):
        return _named(data.items())
    if _is_a(data, "polars", "DataFrame"):
        return _named(zip(data.columns, data.get_columns()))
    array = check_array(
        _array(data), dtype=None, ensure_all_finite=False, estimator=estimator, input_name="X"
    )
    return [Column("", column) for column in array.T]


def target_columns(data: Any, estimator: object) -> list[Column]:
    """The same, or one column from anything that is one-dimensional."""
    if data is None:
        raise ValueError(
            f"{type(estimator).__name__} requires y to be passed, but the target y is None"
        )
    if isinstance(data, str):
        raise ValueError(f"y is {data!r}, but must be the targets themselves, and not their name")
    if hasattr(data, "columns"):
        return input_columns(data, estimator)
    array = np.asarray(_array(data))
    if array.ndim != 1:
        return input_columns(array, estimator)
    name = getattr(data, "name", "")
    return [Column(name if isinstance(name, str) else "", array)]
