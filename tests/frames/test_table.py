import datetime
import pickle
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal

from jaxsel.errors import DataError
from jaxsel.frames import count_recorded, is_frame, read_formula, read_outcome, read_table


def table_of(values):
    if isinstance(values, pl.Series):
        return read_table(pl.DataFrame({"v": values, "row": range(len(values))}))
    return read_table(pd.DataFrame({"v": values, "row": range(len(values))}))


def formula(left):
    return read_formula(f"{left} ~ 1", "outcome", two_sided=True)


@pytest.mark.parametrize(
    "values",
    [
        np.float32([1, np.nan, 0]),
        *(pd.array([1, None, 0], dtype) for dtype in ("Int8", "UInt8", "Float32", "boolean")),
        pd.Series([Decimal(1), pd.NA, 0], dtype=object),
        pd.Series([True, " ", False]),
        pd.Categorical([1, None, 0]),
        pd.arrays.SparseArray([1, np.nan, 0]),
        *(pl.Series([1, None, 0]).cast(dtype) for dtype in (pl.UInt8, pl.Boolean, pl.Decimal(5))),
        pl.Series([1, np.nan, 0], dtype=pl.Float32, strict=False),
    ],
)
def test_numbers_however_they_are_held(values):
    table = table_of(values)
    assert_array_equal(table.numbers("v", "offset", allow_missing=True), [1, np.nan, 0])
    assert_array_equal(read_outcome(formula("I(v > 0)"), table), [1, np.nan, 0])
    with pytest.raises(DataError, match="'v'.*offset.*1 of 3"):
        table.numbers("v", "offset")


@pytest.mark.parametrize(
    ("values", "levels"),
    [
        (["b", "a", None], ["a", "b"]),
        (pd.array(["b", "a", None], "string"), ["a", "b"]),
        ([2.0, 1.0, np.nan], [1, 2]),
        (pd.array([2**60 + 1, 2**60, None]), [2**60, 2**60 + 1]),
        (pd.Categorical(["a", "b", ""], ["z", "b", "", "a"]), ["b", "a"]),
        (pl.Series(["b", "a", None]), ["a", "b"]),
        (pl.Series(["b", "a", ""], dtype=pl.Categorical), ["a", "b"]),
        (pl.Series(["a", "b", None], dtype=pl.Enum(["z", "b", "a"])), ["b", "a"]),
    ],
)
def test_factors_however_they_are_held(values, levels):
    table = table_of(values)
    codes, found = table.take([0, 1]).factor("v", "by")
    assert codes.tolist() == [1, 0] and repr(found) == repr(levels)
    with pytest.raises(DataError, match="'v'.*missing"):
        table.factor("v", "by")


def test_a_snapshot_without_empty_rows():
    values = np.array([1, np.nan, 3])
    frame = pd.DataFrame({7: values, "t": ["a", " ", None]}, index=list("xyx"), copy=False)
    table = read_table(frame)
    values[0] = 9
    assert list(table.labels) == ["x", "x"]
    assert_array_equal(table.numbers(7, "offset"), [1, 3])
    assert_array_equal(table.arrays()["t"], [0, np.nan])
    assert table.arrays()["7"].dtype == np.int64


@pytest.mark.parametrize("library", [pd, pl])
def test_unused_columns_raise_nothing(library):
    day = datetime.date(2020, 1, 1)
    table = read_table(library.DataFrame({"list": [[1], [2]], "day": [day, day], "t": ["a", "A"]}))
    assert table.arrays() == {}
    assert set(table.unreadable()) == {"list", "day", "t"}


def other_frame(library):
    frame = pl.DataFrame(
        {
            "id": [2**60 + 1, 2**60, 2**60],
            "gappy_id": [2**60 + 1, 2**60, None],
            "huge_id": pl.Series([2**63 + 1, 2**63, 2**63], dtype=pl.UInt64),
            "count": [2, 1, None],
            "flag": [True, False, None],
            "text": ["b", "a", None],
            "unordered": pl.Series(["b", "a", None], dtype=pl.Categorical),
            "ordered": pl.Series(["a", "b", None], dtype=pl.Enum(["z", "b", "a"])),
            "nothing": pl.Series([None] * 3, dtype=pl.Int64),
        }
    )
    if library == "polars":
        return frame
    pytest.importorskip("pyarrow")
    return frame.to_arrow()


@pytest.mark.parametrize("library", ["polars", "pyarrow"])
@pytest.mark.parametrize(
    ("name", "levels"),
    [
        ("id", [2**60, 2**60 + 1]),
        ("gappy_id", [2**60, 2**60 + 1]),
        ("huge_id", [2**63, 2**63 + 1]),
        ("count", [1, 2]),
        ("flag", [False, True]),
        ("text", ["a", "b"]),
        ("unordered", ["a", "b"]),
        ("ordered", ["b", "a"]),
    ],
)
def test_other_libraries_keep_integers_order_and_nulls(library, name, levels):
    table = pickle.loads(pickle.dumps(read_table(other_frame(library))))
    codes, found = table.column(name).factorize()
    assert repr(found) == repr(levels)
    assert codes.tolist() == [1, 0, 0 if name in ("id", "huge_id") else -1]
    assert table.column("nothing").missing.all()


def test_an_arrow_dictionary_of_numbers_is_a_factor_of_numbers():
    pa = pytest.importorskip("pyarrow")
    column = read_table(pa.table({"v": pa.array([10, 2, None]).dictionary_encode()})).column("v")
    assert (column.kind, column.levels, column.values.tolist()) == ("category", [2, 10], [1, 0, -1])


def test_an_unused_arrow_dictionary_of_intervals_raises_nothing():
    pa = pytest.importorskip("pyarrow")
    frame = pa.Table.from_pandas(pd.DataFrame({"band": pd.cut([1, 2], 2), "x": [1, 2]}))
    assert list(read_table(frame).unreadable()) == ["band"]


def test_frames_are_recognised_and_lazy_ones_refused():
    frame = pl.DataFrame({"v": [1]})
    assert all(map(is_frame, [frame, frame.lazy(), pd.DataFrame({"v": [1]})]))
    assert not any(map(is_frame, [None, {"v": [1]}, np.ones((2, 2)), frame["v"], pd.Series([1])]))
    with pytest.raises(DataError, match="over.*collect"):
        read_table(frame.lazy(), "over")
    with pytest.raises(DataError, match="no rows"):
        read_table(pl.DataFrame(schema={"v": pl.String}))


def test_duplicate_names_matter_only_when_used():
    table = read_table(pd.DataFrame([[1, 2, 3]], columns=["a", "a", "b"]))
    assert table.numbers("b", "offset") == 3
    assert (list(table.arrays()), list(table.unreadable())) == (["b"], ["a"])
    with pytest.raises(DataError, match="more than one column named 'a'"):
        table.numbers("a", "offset")


def test_assign():
    table = table_of([1.0, 2.0])
    for value in ([3, 4], np.array([3, 4]), pd.Series([3, 4], [9, 8]), pl.Series([3, 4])):
        assert_array_equal(table.assign({"v": value}).numbers("v", "at"), [3, 4])
    assert table.assign({"v": "a"}).factor("v", "at")[1] == ["a"]
    assert_array_equal(table.numbers("v", "at"), [1, 2])
    for bad in ({"w": 1}, {"v": None}, {"v": np.nan}, {"v": [1, 2, 3]}, {"v": [1, None]}):
        with pytest.raises(DataError, match="'[vw]'"):
            table.assign(bad)


@pytest.mark.parametrize(
    ("values", "message"),
    [([1, -1], "negative"), ([0, 0], "zero"), ([1, 0.5], "sampling"), ([1, np.inf], "infinite")],
)
def test_bad_weights_are_refused(values, message):
    with pytest.raises(DataError, match=f"'v'.*{message}"):
        table_of(values).weights("v")


@pytest.mark.parametrize(
    ("left", "values", "message"),
    [
        ("v", ["1,5", None], "decimal"),
        ("v", ["1.5", "."], "na_values"),
        ("v", [1, -np.inf], "infinite"),
        ("np.log(v)", [1, 0], "not finite"),
        ("I(v == 'yes')", ["yes", "Yes"], "case"),
    ],
)
def test_bad_outcomes_are_refused(left, values, message):
    with pytest.raises(DataError, match=message):
        read_outcome(formula(left), table_of(values))


def test_rows_outside_the_mask_are_not_checked():
    table, works = table_of([1, 0, None]), np.array([True, False, False])
    assert_array_equal(read_outcome(formula("np.log(`v`)"), table, works), [0, np.nan, np.nan])
    assert count_recorded(formula("np.log(v)"), table, ~works) == 1
