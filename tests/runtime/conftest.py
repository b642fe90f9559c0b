"""Fixtures for the tests of checkpoints."""

import pytest

from jaxsel.inference.simulation.draws import Draws


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.sqlite"


@pytest.fixture
def refitted(monkeypatch):
    """The index of each replicate that has been refitted."""
    seen, refit = [], Draws.__call__
    monkeypatch.setattr(Draws, "__call__", lambda job, some: seen.extend(some) or refit(job, some))
    return seen
