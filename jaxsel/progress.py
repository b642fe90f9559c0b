"""One line on stderr for any work that has lasted a few seconds, and nothing for shorter work.

A thread draws it, since a compilation or a long compiled call never returns to Python on the way.
"""

import multiprocessing
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from threading import Event, Lock, Thread
from time import monotonic
from typing import Any

from jaxsel.errors import check_choice

SECONDS_BEFORE_PROGRESS = 3.0
_SECONDS_BETWEEN_DRAWS = 0.25


@dataclass(eq=False)
class _Task:
    label: str
    done: int
    total: int | None

    def advance(self, count: int) -> None:
        self.done += count


class _Line(Thread):
    """Shows the `tasks` that are under way, the outermost first, until it is closed."""

    def __init__(self) -> None:
        super().__init__(name="jaxsel progress", daemon=True)
        self.tasks: list[_Task] = []
        self._stream, self._began, self._closing = sys.stderr, monotonic(), Event()

    def _describe(self, counted: _Task | None) -> str:
        labels = list(dict.fromkeys(task.label for task in self.tasks[:])) or [""]
        stages = "".join(f", {label[:1].lower()}{label[1:]}" for label in labels[1:])
        if counted:
            return labels[0] + stages
        return f"{labels[0]}{stages} [{monotonic() - self._began:.0f} s]"

    def _counted(self) -> _Task | None:
        return next((task for task in self.tasks[:] if task.total), None)

    def _draw(self, counted: _Task | None) -> None:
        """For as long as the outermost task with a total is this one."""
        from tqdm import tqdm

        style: dict[str, Any] = {"bar_format": "{desc}"}
        if counted:
            style = {"total": counted.total, "initial": counted.done}
        with tqdm(desc=self._describe(counted), file=self._stream, leave=False, **style) as bar:
            while not self._closing.wait(_SECONDS_BETWEEN_DRAWS) and self._counted() is counted:
                bar.n = counted.done if counted else 0
                bar.set_description_str(self._describe(counted))

    def run(self) -> None:
        self._closing.wait(SECONDS_BEFORE_PROGRESS)
        # A stream that has been closed must not trouble the analysis.
        with suppress(OSError, ValueError):
            while not self._closing.is_set():
                self._draw(self._counted())

    def close(self) -> None:
        """Return once the line is wiped, so that what is printed next starts on a clean one."""
        self._closing.set()
        self.join()


_LOCK = Lock()
_line: _Line | None = None


def _is_wanted() -> bool:
    setting = os.environ.get("JAXSEL_PROGRESS") or "auto"
    check_choice("JAXSEL_PROGRESS", setting, ["auto", "on", "off"])
    stream = sys.stderr
    # A pool's workers share their parent's terminal, where it draws the progress of them all.
    if setting == "off" or stream is None or multiprocessing.parent_process() is not None:
        return False
    if setting == "on" or type(stream).__module__.startswith(("ipykernel", "marimo")):
        return True
    with suppress(AttributeError, ValueError):
        return stream.isatty()
    return False


@contextmanager
def progress(
    label: str, total: int | None = None, done: int = 0
) -> Iterator[Callable[[int], None]]:
    """Mark some work, in a `with` or as a decorator. Work within it shows as a stage of it.

    With a `total` it gets a bar, which the function that this gives moves on by a count.
    """
    global _line
    task = _Task(label, done, total)
    with _LOCK:
        if _line is None and _is_wanted():
            _line = _Line()
            _line.start()
        if line := _line:
            line.tasks.append(task)
    try:
        yield task.advance
    finally:
        if line:
            with _LOCK:
                line.tasks.remove(task)
                if not line.tasks:
                    _line = None
                    line.close()
