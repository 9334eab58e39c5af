"""Typed columns keep their values, in every kind of frame."""

from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import gvi

pytestmark = pytest.mark.filterwarnings("ignore::gvi.GviNotice")
LEVEL = np.arange(240) % 3
NOISE = np.random.default_rng(0).normal(size=240)
Y = 10.0 * LEVEL + NOISE
CATEGORIES = {
    "pandas": lambda values: pd.DataFrame({"g": pd.Categorical(values)}),
    "polars": lambda values: pl.DataFrame({"g": pl.Series(values, dtype=pl.Categorical)}),
    "arrow": lambda values: pa.table({"g": pa.array(values).dictionary_encode()}),
}
INTEGERS = {
    "pandas": lambda values: pd.DataFrame({"g": pd.array(values, dtype="Int64")}),
    "category": lambda values: pd.DataFrame({"g": pd.array(values, "Int64")}).astype("category"),
    "polars": lambda values: pl.DataFrame({"g": pl.Series(values, dtype=pl.Int64)}),
    "arrow": lambda values: pa.table({"g": pa.array(values, pa.int64())}),
}


def line(x, y=Y, **options):
    return gvi.Regressor(model="linear", **options).fit(x, y)


@pytest.mark.parametrize("frame", CATEGORIES.values(), ids=CATEGORIES)
@pytest.mark.parametrize("levels", [["Red", "red", "red "], ["NA", "", "1"], ["1", "1.0", "01"]])
def test_categories_are_exact_and_a_null_is_missing(frame, levels):
    model = line(frame([levels[k] for k in LEVEL]))
    assert model.predict(frame([*levels, None])) == pytest.approx([0, 10, 20, 10], abs=0.5)


@pytest.mark.parametrize("frame", INTEGERS.values(), ids=INTEGERS)
@pytest.mark.parametrize("categorical", [[], ["g"]])
def test_long_keys_stay_distinct_beside_a_null(frame, categorical):
    keys = [10**18 + k for k in range(3)]
    model = line(frame([keys[k] for k in LEVEL] + [None]), np.r_[Y, 10], categorical=categorical)
    assert model.predict(frame([*keys, None])) == pytest.approx([0, 10, 20, 10], abs=0.5)


def test_every_kind_of_frame_matches_by_name():
    x = pd.DataFrame({"a": LEVEL, "b": NOISE[::-1]})
    model, turned = line(x), x[["b", "a"]]
    table = pa.table(turned)
    for frame in (
        table,
        table.to_batches()[0],
        table.to_reader(),
        pl.from_arrow(table),
        turned.to_records(),
        turned.to_dict("list"),
    ):
        assert model.predict(frame).tolist() == model.predict(x).tolist()
    with pytest.raises(TypeError, match="LazyFrame is not a table"):
        model.predict(pl.from_arrow(table).lazy())


@pytest.mark.parametrize(
    "labels",
    [["10", "9"], ["007", "NA", "na"], ["true", "false"], [10, 9], [2.0, 1.0], [True, False]],
    ids=str,
)
@pytest.mark.filterwarnings("ignore:the outcome is separated")
def test_labels_keep_their_type_and_order_through_a_file(labels):
    x, y = NOISE[:, None], np.array(labels)[np.digitize(NOISE, [0, 1][: len(labels) - 1])]
    model = gvi.Classifier(model="linear").fit(x, y)
    model.save("model.gvi")
    loaded = gvi.load("model.gvi")
    assert repr(loaded.classes_.tolist()) == repr(model.classes_.tolist()) == repr(sorted(labels))
    assert loaded.predict_proba(x).tolist() == model.predict_proba(x).tolist()
    assert loaded.score(x, y) > 0.9


@pytest.mark.parametrize(
    "frame", [pd.DataFrame, pa.table, pl.from_pandas], ids=["pandas", "arrow", "polars"]
)
def test_zones_are_converted_and_never_mixed_with_naive_times(frame):
    times = pd.date_range("2024-03-01", periods=240, freq="h", tz="Asia/Tokyo")
    zoned, naive = (frame(pd.DataFrame({"t": t})) for t in (times, times.tz_localize(None)))
    y = np.arange(240) + NOISE
    model = line(zoned, y)
    paris = pd.DataFrame({"t": times.tz_convert("Europe/Paris")})
    assert model.predict(paris) == pytest.approx(np.arange(240), abs=1)
    with pytest.raises(ValueError, match="has no time zone"):
        model.predict(naive)
    with pytest.raises(ValueError, match="has a time zone"):
        line(naive, y).predict(zoned)


def test_declared_missing_values_stay_with_the_model():
    x = np.where(np.arange(240) < 9, -999, LEVEL)[:, None]
    line(x, na=-999).save("model.gvi")
    assert gvi.load("model.gvi").predict([[-999], [2]]) == pytest.approx([10, 20], abs=0.7)


@pytest.mark.parametrize("kind", [Decimal, float])
def test_typed_numbers_ignore_the_decimal_mark_of_text_beside_them(kind):
    typed = pd.Series([kind(f"1.{k}25") for k in LEVEL], dtype=object)
    frame = pd.DataFrame({"x": typed, "text": [f"{v:.1f}".replace(".", ",") for v in NOISE]})
    model = line(frame)
    assert model.predict(frame.astype({"x": float})) == pytest.approx(model.predict(frame))


def test_a_declared_missing_value_is_found_in_float32():
    x = np.where(np.arange(240) % 10 == 0, -999.9, LEVEL)[:, None]
    narrow, wide = line(x.astype(np.float32), na=[-999.9]), line(x, na=[-999.9])
    assert narrow.predict(x) == pytest.approx(wide.predict(x))


def test_categories_match_whatever_type_holds_their_values():
    days = pd.Series(pd.Timestamp("2024-01-01") + pd.to_timedelta(LEVEL, unit="D"))
    model = line(pd.DataFrame({"g": days.astype("datetime64[ns]")}), categorical=["g"])
    for same in days.astype("datetime64[us]"), days.astype("category"), days.astype(str):
        assert model.predict(pd.DataFrame({"g": same[:3]})) == pytest.approx([0, 10, 20], abs=0.5)
    model = line(pd.DataFrame({"g": np.float32([0.1, 0.4, 0.7])[LEVEL]}), categorical=["g"])
    assert model.predict(pd.DataFrame({"g": [0.1, 0.7]})) == pytest.approx([0, 20], abs=0.5)
