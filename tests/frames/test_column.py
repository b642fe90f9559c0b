"""Text that stands for something else: a missing value, a number or a date."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal

from jaxsel.errors import DataError
from jaxsel.frames import learn_design, read_formula, read_outcome, read_table


def table_of(values):
    library = pl if isinstance(values, pl.Series) else pd
    return read_table(library.DataFrame({"v": values, "row": range(len(values))}))


def outcome(left, table):
    return read_outcome(read_formula(f"{left} ~ 1", "outcome", two_sided=True), table)


def design(right, table):
    formula = read_formula(right, "response", two_sided=False)
    return learn_design(formula, table, np.ones(len(table)))[0]


@pytest.mark.parametrize("dtype", [object, "string", "category", "polars"])
@pytest.mark.parametrize("code", ["NA", ".", "n/a", "NaN", " null", "None", "<NA>", "-", ".a"])
def test_text_for_missing_is_no_level(code, dtype):
    values = ["Yes", "No", code]
    table = table_of(pl.Series(values) if dtype == "polars" else pd.Series(values, dtype=dtype))
    for use in (
        lambda: outcome("I(v == 'Yes')", table),
        lambda: design("v", table),
        lambda: design("C(v)", table),
        lambda: table.factor("v", "cluster"),
    ):
        with pytest.raises(DataError, match="'v'.*na_values.*rename"):
            use()
    assert "na_values" in table.unreadable()["v"]


@pytest.mark.parametrize(
    "values",
    [["None", "Mild", "Severe"], ["+", "-", "++"], pd.Categorical(list("abc"), [*"abc", "NA"])],
)
def test_true_levels_need_no_ceremony(values):
    table = table_of(values)
    assert len(design("v", table).names) == len(table.factor("v", "by")[1]) == 3
    assert_array_equal(outcome(f"I(v == {values[2]!r})", table), [0, 0, 1])
    assert not table.unreadable()


def test_a_level_that_the_formula_names_is_meant():
    table = table_of(["NA", "EU", "AS"])
    assert design("C(v, levels=['EU', 'NA', 'AS'])", table).matrix(table).shape == (3, 3)
    assert_array_equal(outcome("I(v == 'NA')", table), [1, 0, 0])
    assert table.factor("v", "by", already_checked=True)[1] == ["AS", "EU", "NA"]


def test_unknown_is_a_level_of_a_covariate_but_no_outcome():
    table = table_of(["Yes", "No", "Unknown"])
    assert len(design("v", table).names) == 3
    with pytest.raises(DataError, match="'v'.*'Unknown'"):
        outcome("I(v == 'Yes')", table)
    assert_array_equal(outcome("I(~v.isin(['No', 'Unknown']))", table), [1, 0, 0])


@pytest.mark.parametrize(
    ("values", "fix"),
    [
        (pd.to_timedelta([3, 40], "D"), "days"),
        (pd.to_datetime(["2020-01-01", "2021-05-05"]), "days"),
        (pd.Categorical(pd.to_timedelta([3, 40], "D")), "days"),
        (pl.Series([3, 40]).cast(pl.Duration("ms")), "days"),
        (["2020-01-01", "2021-05-05"], "days"),
        (["1/2/2020", "31JAN2020"], "days"),
        (["3 days 01:00:00", "12:30"], "days"),
        (["1,5", "20,0"], "decimal"),
        (pd.Categorical(["1,5", "20,0"]), "decimal"),
        (["2", "10"], "to_numeric"),
        (["1 200", "$30", "4%"], "numbers"),
        (["1.5", "2.5", "BLQ"], "BLQ"),
        ([f"{k} kg" for k in range(50, 90)], "numbers"),
        (pd.Categorical([10, 40]), "cat.codes"),
    ],
)
def test_quantities_do_not_become_ranks(values, fix):
    table = table_of(values)
    assert list(table.arrays()) == ["row"]
    assert "'v'" in table.unreadable()["v"] and fix in table.unreadable()["v"]


@pytest.mark.parametrize(
    "values",
    [
        ["a", "b", "c"],
        ["01", "02", "10"],
        ["0", "1", "2"],
        ["0", "1", "2+"],
        ["18-25", "26-40", "41+"],
        ["P1", "P2", "P3"],
        pd.Categorical(["5 mg", "10 mg", "20 mg"], ["5 mg", "10 mg", "20 mg"]),
        pd.Categorical([0, 1, 2]),
        pd.cut([1, 2, 3], 3),
    ],
)
def test_plain_factors_are_codes_in_level_order(values):
    assert_array_equal(table_of(values).arrays()["v"], [0, 1, 2])
