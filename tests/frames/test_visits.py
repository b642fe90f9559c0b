import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from jaxsel.errors import DataError
from jaxsel.frames import learn_design, read_formula, read_table, read_visits


def long_data(seed=0, visits=("Week 2", "Week 4", "Week 12")):
    rng, subject, step = np.random.default_rng(seed), *np.indices((8, 3)).reshape(2, -1)
    seen = (step == 0) | (subject == 0) | ((rng.random(24) < 0.6) & (subject != 1))
    return pd.DataFrame(
        {
            "id": subject,
            "visit": np.array(visits)[step],
            "site": np.array(["n", "s"])[subject % 2],
            "time": step**2,
            "dose": rng.normal(size=24),
            "y": np.where(seen, rng.normal(size=24), np.nan),
        }
    )


def read(data, needed=("visit", "time")):
    outcome = read_formula("y ~ 1", "outcome", two_sided=True)
    return read_visits(read_table(data), "id", "visit", outcome, needed)


@pytest.mark.parametrize("seed", range(5))
def test_absent_and_shuffled_rows_give_the_same_grid(seed):
    data = long_data(seed)
    visits = read(data.dropna().sample(frac=1, random_state=seed))
    assert visits.levels == ["Week 2", "Week 4", "Week 12"]
    assert list(visits.subjects) == list(range(8))
    assert_array_equal(visits.outcome.ravel(), data["y"])
    assert_array_equal(visits.table.numbers("time", "x"), data["time"])
    assert_array_equal(visits.table.factor("site", "cluster")[0], data["id"] % 2)
    assert visits.table.factor("visit", "x")[1] == visits.levels


@pytest.mark.parametrize(
    "labels",
    [("Day -7", "Day -1", "Day 1.5"), ("v-1", "v-2", "v-10"), ("1 month", "3 months", "12 months")],
)
def test_natural_order(labels):
    assert read(long_data(visits=labels)).levels == list(labels)


@pytest.mark.parametrize("labels", [("baseline", "mid", "final"), ("Day 7", "Week 2", "Week 3")])
def test_unclear_order_needs_a_categorical(labels):
    data = long_data(visits=labels)
    with pytest.raises(DataError, match="'visit'.*Categorical"):
        read(data)
    assert read(data.assign(visit=pd.Categorical(data["visit"], labels))).levels == list(labels)


def test_a_covariate_unknown_at_absent_visits_is_said_to_be_so():
    data = long_data().dropna()
    formula = read_formula("y ~ dose", "outcome", two_sided=True)
    table = read(data, ()).table
    for rows in (table, table.take(np.arange(24) % 3 > 0), table.assign({"time": 1})):
        with pytest.raises(DataError, match=f"'dose'.*absent.*at {24 - len(data)} of") as error:
            learn_design(formula, rows, np.ones(len(rows)))
        assert "remove" not in str(error.value)
    table = read(data.assign(dose=data["dose"].where(data.index > 0)), ()).table
    with pytest.raises(DataError, match=f"'dose'.*missing in 1 of {len(data)} rows"):
        learn_design(formula, table, np.ones(len(table)))


@pytest.mark.parametrize("noise", [0, 1e-16])
def test_a_visit_without_variation_is_named(noise):
    data = long_data()
    change = data["y"].where(data["visit"] != "Week 2", noise * data["dose"])
    with pytest.raises(DataError, match="'y' never varies where 'visit' is 'Week 2'"):
        read(data.assign(y=change))


def test_faults_are_named():
    data = long_data()
    with pytest.raises(DataError, match="'dose' is needed"):
        read(data.dropna(), ["dose"])
    with pytest.raises(DataError, match=r"more than one row: \(0, 'Week 2'\)"):
        read(pd.concat([data, data.head(1)]))
    with pytest.raises(DataError, match="never observed.*'visit': 'Week 4'"):
        read(data.assign(y=data["y"].where(data["visit"] != "Week 4")))
    with pytest.raises(DataError, match="from 2 to 30"):
        read(data[data["visit"] == "Week 2"])
