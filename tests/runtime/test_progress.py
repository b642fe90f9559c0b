"""The line that long work shows. Tests wait for what is drawn, and never for a fixed time."""

import io
import sys
import threading

import pytest

import jaxsel as js
from jaxsel import progress as module
from jaxsel.progress import progress


class Screen(io.StringIO):
    def __init__(self, is_terminal=True):
        super().__init__()
        self.is_terminal, self.changed = is_terminal, threading.Condition()

    def isatty(self):
        return self.is_terminal

    def write(self, text):
        with self.changed:
            self.changed.notify_all()
            return super().write(text)

    def shows(self, text):
        with self.changed:
            return self.changed.wait_for(lambda: text in self.getvalue(), timeout=60)


@pytest.fixture
def screen(monkeypatch):
    """A function that puts a screen in the place of stderr, since pytest replaces it late."""

    def install(is_terminal=True, delay=0.0, setting=""):
        monkeypatch.setenv("JAXSEL_PROGRESS", setting)
        monkeypatch.setattr(sys, "stderr", Screen(is_terminal))
        monkeypatch.setattr(module, "SECONDS_BEFORE_PROGRESS", delay)
        monkeypatch.setattr(module, "_SECONDS_BETWEEN_DRAWS", 0.001)
        return sys.stderr

    return install


def has_line():
    return any(thread.name == "jaxsel progress" for thread in threading.enumerate())


def test_stages_and_counts_are_shown_while_the_work_blocks_and_are_then_wiped(screen):
    stream = screen()
    with progress("Fitting"):
        assert stream.shows("Fitting [")
        with progress("Compiling"):
            assert stream.shows("Fitting, compiling [")
        with progress("Bootstrap", total=200, done=50) as advance:
            advance(30)
            assert stream.shows("80/200")
    assert not has_line()
    assert not stream.getvalue().rstrip("\r").rpartition("\r")[2].strip()


def test_short_work_is_quiet(screen):
    stream = screen(delay=600)
    with progress("Fitting"):
        assert has_line()
    assert stream.getvalue() == ""


@pytest.mark.parametrize(
    ("is_terminal", "setting", "shown"),
    [(True, "", True), (False, "", False), (False, "on", True), (True, "off", False)],
)
def test_a_log_file_gets_progress_only_on_request(screen, is_terminal, setting, shown):
    screen(is_terminal, setting=setting)
    with progress("Fitting"):
        assert has_line() == shown


def test_a_misspelt_setting_is_refused(screen):
    screen(setting="of")
    with pytest.raises(js.DataError, match="JAXSEL_PROGRESS"), progress("Fitting"):
        pass


def test_an_error_ends_the_line(screen):
    screen()
    with pytest.raises(KeyboardInterrupt), progress("Fitting"), progress("Compiling"):
        raise KeyboardInterrupt
    assert not has_line()


def test_a_fit_shows_that_it_is_under_way(screen):
    stream = screen()

    def loglik(p, y):
        assert stream.shows("Fitting")
        return -((y - p["mu"]) ** 2)

    assert js.fit(loglik, {"mu": 0.0}, [1.0, 3.0]).params["mu"] == pytest.approx(2)
    assert not has_line()
