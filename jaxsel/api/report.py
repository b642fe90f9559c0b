"""Text and tables that read well in a terminal and in a notebook."""

import html
import textwrap
from typing import Any, Self

import pandas as pd

# Between these, four digits would need an exponent, and all of them are still easy to read.
_WHOLE_NUMBERS = (1e4, 1e9)
_LINE_WIDTH = 88
# Tables and figures for papers write a smaller p-value as "<0.001".
SMALLEST_P = 0.001


def digits(value: Any) -> str:
    if not isinstance(value, float):
        return str(value)
    if _WHOLE_NUMBERS[0] <= abs(value) < _WHOLE_NUMBERS[1]:
        return f"{value:,.0f}"
    return f"{value:#.4g}".rstrip(".").replace("nan", "NaN")


class Report(str):
    """Paragraphs and tables. It is its own plain text, and notebooks show it as HTML."""

    _parts: tuple[str | pd.DataFrame, ...]

    def __new__(cls, *parts: str | pd.DataFrame) -> Self:
        parts = tuple(
            part if isinstance(part, str) else part.map(digits) for part in parts if len(part)
        )
        report = super().__new__(cls, "\n\n".join(map(_text, parts)))
        report._parts = parts
        return report

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        # The classes keep MathJax from reading a label with dollar signs as a formula.
        body = "".join(map(_html, self._parts))
        return f'<div class="tex2jax_ignore mathjax_ignore">{body}</div>'


def _compact(table: pd.DataFrame) -> pd.DataFrame:
    """Put the index's name on the line of headings, where it would have a line to itself."""
    if table.columns.nlevels > 1:
        return table
    return table.rename_axis(None).rename_axis(table.index.names, axis=1)


def _text(part: str | pd.DataFrame) -> str:
    if isinstance(part, str):
        return "\n".join(
            textwrap.fill(line, _LINE_WIDTH, subsequent_indent="  ") for line in part.splitlines()
        )
    table = _compact(part).to_string()
    return "\n".join(line.rstrip() for line in table.splitlines())


def _html(part: str | pd.DataFrame) -> str:
    if isinstance(part, str):
        return f"<p>{'<br>'.join(map(html.escape, part.splitlines()))}</p>"
    return _compact(part).to_html(border=0)


class Reported:
    """A result that prints as its `summary`."""

    def summary(self) -> Report:
        raise NotImplementedError

    def __repr__(self) -> str:
        return str(self.summary())

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()


def maxima_table(maxima: pd.DataFrame) -> pd.DataFrame:
    """The maxima for a report, or no rows when there is only one."""
    table = maxima.assign(loglik=maxima["loglik"].map("{:.3f}".format)).rename_axis("maximum")
    return table if len(table) > 1 else table[:0]


def flag_text(flags: Any) -> str:
    return ", ".join(sorted(flags))


def warning_lines(messages: dict[str, str]) -> str:
    return "\n".join(f"Warning ({flag}): {message}" for flag, message in messages.items())


def percent(level: float) -> str:
    return f"{100 * level:g}%"
