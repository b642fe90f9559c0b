"""Long data may be unsorted, and may leave out the visits that were missed."""

from support import WEEKS, assert_close, assert_same_contrast, dropout, effect


def assert_same_dropout_fit(actual, expected, last_visit):
    assert actual.nobs == expected.nobs
    assert_close(actual.loglik, expected.loglik)
    assert_close(actual.params["psi"], expected.params["psi"])
    at, expected_at = {"visit": last_visit}, {"visit": WEEKS[-1]}
    assert_same_contrast(effect(actual, at=at), effect(expected, at=expected_at))
    assert_same_contrast(actual.mean(at=at), expected.mean(at=expected_at))


def test_week_2_comes_before_week_12(visits):
    # Alphabetical order and order of appearance both put week 12 first.
    data = visits.sort_values("visit", ascending=False)
    data = data.assign(visit=[f"Week {week}" for week in data["visit"]])
    assert_same_dropout_fit(dropout(data), dropout(visits), "Week 12")


def test_absent_rows_equal_rows_without_an_outcome(visits):
    fit = dropout(visits.dropna(subset="score"))
    assert fit.nobs == visits["patient"].nunique()
    assert_same_dropout_fit(fit, dropout(visits), WEEKS[-1])
