"""Tables for papers, as users call them."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Unpack, get_args

import pandas as pd

from jaxsel.api.arguments import confidence, count
from jaxsel.api.fits.fit import Fit
from jaxsel.api.options import IntervalOptions, LimitMethod
from jaxsel.api.report import Report, Reported
from jaxsel.api.tables import layout, writers
from jaxsel.api.tables.columns import Column, Request, by_heading, is_computed, read_column
from jaxsel.api.tables.layout import Shown
from jaxsel.errors import DataError, check_choice, suggestion


def _saved(text: str, path: str | os.PathLike[str] | None, encoding: str = "utf-8") -> str:
    if path is not None:
        Path(path).expanduser().write_text(text, encoding, newline="")
    return text


class Table(Reported):
    """Results side by side, with notes on how they were computed. Get one from `js.table`."""

    def __init__(self, cells: pd.DataFrame, notes: list[str], tidy: pd.DataFrame) -> None:
        self._cells, self._notes, self._tidy = cells, notes, tidy

    def summary(self) -> Report:
        """The table and its notes.

        Returns:
            Text, which a notebook shows as HTML.

        Examples:
            >>> print(js.table(js.two_binomial((4, 12), (20, 20))).summary())
                           Estimate (95% CI)      p
            group: 1 vs 0  0.40 (0.12, 0.68)  0.005
            <BLANKLINE>
            Wald limits. P-values test a null of 0.
        """
        return Report(self._cells, "\n".join(self._notes))

    def to_frame(self) -> pd.DataFrame:
        """The numbers, unrounded.

        Returns:
            A row for each `column` and `term` that has a result.

        Examples:
            >>> table = js.table(js.two_binomial((4, 12), (20, 20)))
            >>> table.to_frame()[["term", "estimate", "null"]].round(3)
                        term  estimate  null
            0  group: 1 vs 0       0.4   0.0
        """
        return self._tidy.copy()

    def to_html(self, path: str | os.PathLike[str] | None = None) -> str:
        """The table and its notes as HTML, which a word processor can open.

        Args:
            path: A file to write it to as well.

        Returns:
            The HTML, in ASCII.

        Raises:
            OSError: If the file cannot be written.

        Examples:
            >>> "<table" in js.table(js.two_binomial((4, 12), (20, 20))).to_html()
            True
        """
        return _saved(self._repr_html_().encode("ascii", "xmlcharrefreplace").decode(), path)

    def to_latex(
        self,
        path: str | os.PathLike[str] | None = None,
        *,
        caption: str | None = None,
        label: str | None = None,
    ) -> str:
        """The table and its notes as a LaTeX float, which needs the package booktabs.

        Args:
            path: A file to write it to as well.
            caption: Plain text.
            label: The key by which the document refers to it.

        Returns:
            The LaTeX.

        Raises:
            OSError: If the file cannot be written.

        Examples:
            >>> latex = js.table(js.two_binomial((4, 12), (20, 20))).to_latex()
            >>> latex.splitlines()[6][:-3]
            'group: 1 vs 0 & 0.40 (0.12, 0.68) & 0.005'
        """
        return _saved(writers.latex(self._cells, self._notes, caption, label), path)

    def to_excel(self, path: str | os.PathLike[str]) -> None:
        """Write a workbook, with the table on one sheet and its unrounded numbers on another.

        Args:
            path: The .xlsx file.

        Returns:
            Nothing.

        Raises:
            ImportError: Without XlsxWriter, which the `excel` extra installs.

        Examples:
            >>> import tempfile
            >>> with tempfile.TemporaryDirectory() as folder:
            ...     js.table(js.two_binomial((4, 12), (20, 20))).to_excel(f"{folder}/risks.xlsx")
        """
        writers.excel(Path(path).expanduser(), self._cells, self._notes, self._tidy)

    def to_csv(self, path: str | os.PathLike[str] | None = None) -> str:
        """The rows of `to_frame`. A label that looks like a formula gets a leading apostrophe.

        Args:
            path: A file to write them to as well, marked as UTF-8 for spreadsheets.

        Returns:
            The text.

        Raises:
            OSError: If the file cannot be written.

        Examples:
            >>> js.table({"=A1": js.two_binomial((4, 12), (20, 20))}).to_csv().splitlines()[1][:5]
            ",'=A1"
        """
        return _saved(writers.without_formulas(self._tidy).to_csv(index=False), path, "utf-8-sig")


def _exponentiated(given: Mapping[str, Any], exponentiate: Any) -> dict[str, Any]:
    """By heading, the argument for each fit."""
    fits = {heading: each for heading, each in given.items() if isinstance(each, Fit)}
    if exponentiate is False:
        return {}
    if not fits:
        raise DataError(
            'exponentiate is for the coefficients of fits. For a contrast, use scale="ratio" or '
            'scale="odds_ratio".'
        )
    if isinstance(exponentiate, Mapping):
        chosen = {str(heading): value for heading, value in exponentiate.items()}
        for heading in chosen.keys() - fits.keys():
            raise DataError(f"No fit has the heading {heading!r}. {suggestion(heading, fits)}")
        return chosen
    if not isinstance(exponentiate, str | list | tuple):
        return dict.fromkeys(fits, exponentiate)
    names = [exponentiate] if isinstance(exponentiate, str) else exponentiate
    known = [name for fit in fits.values() for name in fit.params.index]
    for name in set(names).difference(known):
        raise DataError(f"There is no parameter {name!r}. {suggestion(name, dict.fromkeys(known))}")
    return {heading: [n for n in names if n in fit.params] for heading, fit in fits.items()}


def _labels(columns: Mapping[str, Column], terms: Any) -> dict[str, str]:
    """The rows to show, in order, with what each is called."""
    known = _merged([column.rows.index.tolist() for column in columns.values()])
    if terms is None:
        return dict(zip(known, known, strict=True))
    if not isinstance(terms, Mapping):
        terms = {term: term for term in ([terms] if isinstance(terms, str) else terms)}
    labels = {str(term): str(label) for term, label in terms.items()}
    for term in labels.keys() - set(known):
        raise DataError(f"No column has a row {term!r}. {suggestion(term, known)}")
    if not labels or len(set(labels.values())) < len(labels):
        raise DataError("terms must name at least one row, and give each a label of its own.")
    return labels


def _merged(orders: list[list[str]]) -> list[str]:
    """A new row goes before the next one that is already placed, so `sigma` stays last."""
    merged: list[str] = []
    for order in orders:
        place = len(merged)
        for label in reversed(order):
            if label in merged:
                place = merged.index(label)
            else:
                merged.insert(place, label)
    return merged


def table(
    results: Any,
    level: float = 0.95,
    *,
    terms: Sequence[str] | Mapping[str, str] | None = None,
    exponentiate: bool | Sequence[str] | Mapping[str, Any] = False,
    show: Sequence[Shown] | Shown = ("interval", "p"),
    digits: int | None = None,
    method: LimitMethod = "wald",
    **options: Unpack[IntervalOptions],
) -> Table:
    """A table for a paper, of several fits or sets of contrasts side by side.

    Args:
        results: A dict of columns by heading, a list of them, or one. A column is a fit;
            `Contrasts`; a list or dict of contrasts or intervals; or a frame with `estimate`,
            `lower` and `upper`.
        level: The confidence level.
        terms: The rows to show, in order. A dict also renames them.
        exponentiate: As in `Fit.to_frame`, for every fit; or a dict of such by heading.
        show: What goes with each estimate: any of `"interval"`, `"se"`, `"null"` and `"p"`.
        digits: Decimal places. By default, enough for two digits of each row's uncertainty.
        method: `"wald"` or `"profile"` limits.
        **options: `df`, `cov`, `cluster` and `covariates` for Wald, or `cutoff` for profiles.

    Returns:
        The table. It prints as text, and has `to_html`, `to_latex`, `to_excel` and `to_csv`.

    Raises:
        DataError: If a term is unknown, or an option has nothing to apply to.

    Examples:
        >>> crude = js.glm("I(bdi >= 14) ~ treatment", trial, "binomial")
        >>> adjusted = js.glm("I(bdi >= 14) ~ treatment + baseline", trial, "binomial")
        >>> fits = {"Crude": crude, "Adjusted": adjusted}
        >>> js.table(fits, terms={"treatment[T.TAU]": "Usual care"}, exponentiate=True)
                                 Crude                   Adjusted
                     Estimate (95% CI)      p   Estimate (95% CI)      p
        Usual care  3.23 (0.97, 10.72)  0.055  3.24 (0.91, 11.54)  0.069
        N                           52                         52
        <BLANKLINE>
        Wald limits. Estimates are exponentiated. P-values test a null of 1. Outcomes are taken
          to be missing at random, given what is observed.
    """
    show = (show,) if isinstance(show, str) else tuple(show)
    for each in show:
        check_choice("show", each, get_args(Shown))
    digits = None if digits is None else count(digits, "digits", 0)
    given, request = by_heading(results), Request(confidence(level), method, options)
    if request != (0.95, "wald", {}) and all(map(is_computed, given.values())):
        raise DataError("The intervals are already computed, so no option can apply to them.")
    ratios = _exponentiated(given, exponentiate)
    columns = {
        heading: read_column(result, request, ratios.get(heading, False))
        for heading, result in given.items()
    }
    labels = _labels(columns, terms)
    for heading, column in columns.items():
        shown = [term for term in labels if term in column.rows.index]
        columns[heading] = replace(column, rows=column.rows.loc[shown].rename(index=labels))
    cells = layout.body(columns, list(labels.values()), show, digits)
    numbers = {heading: column.rows for heading, column in columns.items()}
    tidy = pd.concat(numbers, names=["column", "term"]).reset_index()
    return Table(cells, layout.notes(columns, show), tidy)
