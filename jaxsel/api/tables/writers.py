"""A table's cells in other formats. In each, a label stays the text that it is."""

import os
import re
import unicodedata
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

# pandas escapes only the first ten. The rest print as other signs in LaTeX's default font, or are
# read as options of the line break before them.
_LATEX = {
    **{sign: f"\\{sign}" for sign in "&%$#_{}"},
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "\\": r"\textbackslash{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
    "[": "{[}",
    "]": "{]}",
    "*": "{*}",
    "\n": " ",
    "†": r"\dag{}",
    "∞": r"$\infty$",
    "≤": r"$\leq$",
    "≥": r"$\geq$",
    "−": "$-$",
}
# These have no command, since they look like Latin letters.
_GREEK_CAPITALS = "ΓΔΘΛΞΠΣΥΦΨΩ"
_GREEK_SMALL = "αβγδεζηθικλμνξπρστυφχψω"
_MINUS = re.compile(r"(?<!e)-")
# A spreadsheet takes text that starts with one of these for a formula.
_FORMULA = re.compile(r"^(?=\s*[=+\-@]|[\t\r])")
_PADDING = 2


def _latex_sign(sign: str) -> str:
    if sign not in _GREEK_SMALL + _GREEK_CAPITALS:
        return _LATEX.get(sign, sign)
    name = unicodedata.name(sign).split()[-1].replace("LAMDA", "LAMBDA")
    return f"$\\{name.capitalize() if sign in _GREEK_CAPITALS else name.lower()}$"


def _latex_text(text: str) -> str:
    # Two hyphens would be joined into a dash.
    return re.sub("-(?=-)", "-{}", "".join(map(_latex_sign, text)))


def latex(cells: pd.DataFrame, notes: Sequence[str], caption: str | None, label: str | None) -> str:
    escaped = cells.map(lambda cell: _latex_text(_MINUS.sub("−", cell)))
    tabular = escaped.rename(index=_latex_text, columns=_latex_text).to_latex(
        column_format="l" + "r" * cells.shape[1], multicolumn_format="c", escape=False
    )
    lines = [r"\begin{table}", r"\centering"]
    if caption is not None:
        lines.append(f"\\caption{{{_latex_text(caption)}}}")
    if label is not None:
        lines.append(f"\\label{{{label}}}")
    lines.append(tabular.strip())
    lines += [f"\\par{{\\footnotesize {_latex_text(note)}\\par}}" for note in notes]
    return "\n".join([*lines, r"\end{table}", ""])


def without_formulas(tidy: pd.DataFrame) -> pd.DataFrame:
    """For CSV, which cannot mark a cell as text: an apostrophe goes before what looks otherwise."""
    texts = tidy.select_dtypes(exclude=["number", "bool"])
    return tidy.assign(**texts.map(lambda text: _FORMULA.sub("'", text)))


def _write_rows(sheet: Any, rows: Sequence[Sequence[Any]], headings: int, bold: Any) -> None:
    """By type, since XlsxWriter's `write` would take some text for a formula or a link."""
    for line, row in enumerate(rows):
        for place, value in enumerate(row):
            style = bold if line < headings else None
            if isinstance(value, bool):
                sheet.write_boolean(line, place, value)
            elif not isinstance(value, str) and np.isfinite(value):
                sheet.write_number(line, place, value)
            elif value != "" and not pd.isna(value):
                sheet.write_string(line, place, str(value), style)
    for place, values in enumerate(zip(*rows, strict=True)):
        sheet.set_column(place, place, max(len(str(value)) for value in values) + _PADDING)


def excel(
    path: str | os.PathLike[str], cells: pd.DataFrame, notes: Sequence[str], tidy: pd.DataFrame
) -> None:
    try:
        import xlsxwriter
    except ImportError as error:
        raise ImportError('to_excel needs XlsxWriter: pip install "jaxsel[excel]".') from error

    rows = [["", *cells.columns.get_level_values(-1)], *map(list, cells.itertuples())]
    if cells.columns.nlevels > 1:
        headings = cells.columns.get_level_values(0)
        rows.insert(0, ["", *headings.where(~headings.duplicated(), "")])
    with open(path, "wb") as file, xlsxwriter.Workbook(file) as book:
        bold, sheet = book.add_format({"bold": True}), book.add_worksheet("Table")
        _write_rows(sheet, rows, cells.columns.nlevels, bold)
        for line, note in enumerate(notes, len(rows) + 1):
            sheet.write_string(line, 0, note)
        numbers = [list(tidy.columns), *tidy.to_dict("split")["data"]]
        _write_rows(book.add_worksheet("Numbers"), numbers, 1, bold)
