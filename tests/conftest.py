"""Fixtures that several test files share."""

import pytest

# So that a failed check in `support` shows its values. This must come before its first import.
pytest.register_assert_rewrite("support")

from support import make_trial, make_visits  # noqa: E402


@pytest.fixture
def trial():
    return make_trial()


@pytest.fixture
def visits():
    return make_visits()
