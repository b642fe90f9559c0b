"""Write the generated parts of docs/validation.md, and read its numbers back."""

import math
import re
from pathlib import Path

from validation.agreement import ON_THE_CONTRASTS_SCALE, Numbers, largest_difference, standard_error
from validation.cases import Case
from validation.data import DATA

PAGE = Path(__file__).parents[1] / "docs" / "validation.md"

HEADER = """\
| case and data | estimate | SE | lower | upper | log-likelihood | difference | call |
|---|--:|--:|--:|--:|--:|--:|---|"""
COLUMNS = (*ON_THE_CONTRASTS_SCALE, "loglik")

# Rounding then moves a number by at most a tenth of its tolerance.
DIGITS_OF_STANDARD_ERROR = 4
DECIMALS_OF_LOGLIK = 4


def cells(line: str) -> list[str]:
    """The cells of a line of a Markdown table."""
    return [cell.strip().replace(r"\|", "|") for cell in re.split(r"(?<!\\)\|", line)[1:-1]]


def _line(texts: list[str]) -> str:
    return "| " + " | ".join(text.replace("|", r"\|") for text in texts) + " |"


def two_lines(case: Case, ours: Numbers, theirs: Numbers) -> str:
    decimals = DIGITS_OF_STANDARD_ERROR - 1 - math.floor(math.log10(standard_error(ours)))
    places = dict.fromkeys(ON_THE_CONTRASTS_SCALE, max(decimals, 0))
    places["loglik"] = DECIMALS_OF_LOGLIK

    def shown(numbers: Numbers) -> list[str]:
        return [f"{numbers[name]:.{places[name]}f}" if name in theirs else "" for name in COLUMNS]

    difference = f"{largest_difference(ours, theirs):.4f}"
    first = _line([case.name, *shown(ours), "", f"`{case.call}`"])
    second = _line([f"`{case.data}`", *shown(theirs), difference, f"`{case.r}`"])
    return f"{first}\n{second}"


def published(case: Case) -> tuple[Numbers, Numbers]:
    """The page's numbers for jaxsel and for R."""
    rows = [cells(line) for line in _part(case.table).search(PAGE.read_text())[0].splitlines()]
    at = [row[-1:] for row in rows].index([f"`{case.call}`"])
    ours, theirs = (
        {name: float(text) for name, text in zip(COLUMNS, row[1:-2], strict=True) if text}
        for row in rows[at : at + 2]
    )
    return ours, theirs


def credits() -> str:
    sources = (f"`{name}` is `{d.package}::{d.item}` from {d.credit}" for name, d in DATA.items())
    return ";\n".join(sources) + "."


def _part(name: str) -> re.Pattern[str]:
    return re.compile(f"(?<=<!-- {name} -->\n).*?(?=<!-- end -->)", re.DOTALL)


def write(name: str, text: str) -> None:
    """Replace what stands between the part's two marks."""
    page, found = _part(name).subn(lambda _: f"\n{text}\n\n", PAGE.read_text(), count=1)
    if not found:
        raise LookupError(f"{PAGE.name} has no part marked {name!r}")
    PAGE.write_text(page)
