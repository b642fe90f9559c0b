"""Text that is not what it seems: a missing value, a number, a date or a misspelling."""

import re
from collections import Counter
from collections.abc import Container
from datetime import date, time, timedelta
from string import ascii_lowercase
from typing import Any

import pandas as pd

from jaxsel.errors import DataError, examples

NUMBER_AS_TEXT = re.compile(r"\s*[<>]?\s*[-+−$€£]?[.,]?\d[\d.,]*([eE][-+]?\d+)?\s*%?\s*")
# Numbers in the forms that spreadsheets print: 1 200, 1'200, (12), 12 €, 3/4.
FORMATTED_NUMBER = re.compile(r"\s*[-+−(]?\s*[$€£]?\s*\d[\d.,\s'’/]*[$€£%)]?\s*")
NUMBER_WITH_UNIT = re.compile(r"\s*[-+−]?\d[\d.,]*\s*([^\W\d][^\d]*)")
DATE_OR_TIME = re.compile(
    r"\s*(\d{1,4}[-/. ](\d{1,2}|[a-z]{3,9})[-/. ]\d{1,4}([ T].*)?"  # 2020-01-31, 31 Jan 2020
    r"|\d{1,2}[a-z]{3}\d{2,4}|[a-z]{3,9}\.? \d{1,2}, \d{4}"  # 31JAN2020, Jan 31, 2020
    r"|(-?\d+ days?,? \+?)?\d+:\d\d(:\d\d)?(\.\d+)?( ?[ap]m)?)\s*",  # 12:30, 3 days 01:00:00
    re.IGNORECASE,
)
# What R, pandas, SAS, Stata, SQL and spreadsheets write, and what people type. In lower case.
MISSING_AS_TEXT = {".", "..", "-", "--", "---", "–", "—", "?", "missing", "(missing)", "none"}
MISSING_AS_TEXT |= {"na", "n/a", "n.a.", "n.a", "<na>", "nan", "-nan", "nat", "null", "(null)"}
MISSING_AS_TEXT |= {"\\n", "#n/a", "#na", "#null!", "#value!", "#div/0!", "#ref!", "#num!"}
MISSING_AS_TEXT |= {f".{letter}" for letter in ascii_lowercase}
# Fair levels of a covariate, but as an outcome they are not evidence that nothing happened.
UNKNOWN_OUTCOME = {"unknown", "unk", "not known", "not available", "not recorded", "not done"}
# Beside these, "None" is Python's missing value. Elsewhere it is a dose or a severity.
TWO_WAY_ANSWERS = {"yes", "no", "y", "n", "true", "false", "t", "f", "m", "male", "female"}
TWO_WAY_ANSWERS |= {"dead", "alive", "success", "failure", "positive", "negative"}
# Text that says for itself which is the event. Any other pair could be meant either way round.
ANSWERS = {"no": 0.0, "n": 0.0, "false": 0.0, "yes": 1.0, "y": 1.0, "true": 1.0}
MOST_NUMBERED_LEVELS = 12  # Enough for months and for rating scales; more are measurements.


def describe_text(levels: list[Any]) -> str:
    text = [str(level) for level in levels]
    words = [level for level in text if not NUMBER_AS_TEXT.fullmatch(level)]
    if markers := [word for word in words if word.strip().lower() in MISSING_AS_TEXT]:
        return (
            f"it holds the text {examples(markers)}. If that means missing, read the file with "
            f"na_values={markers[:1]} (null_values in polars)."
        )
    if words:
        return f"it holds text such as {examples(words)}. Recode those values as numbers."
    if commas := [level for level in text if "," in level]:
        return (
            f"it holds text such as {examples(commas)}. Read the file with decimal=',' "
            "(decimal_comma=True in polars) or thousands=','."
        )
    return f"it holds text such as {examples(text)}. Convert it, as with pandas.to_numeric."


def missing_markers(levels: list[Any]) -> list[str]:
    """The levels that usually stand for a missing value."""
    folded = {level: level.strip().lower() for level in levels if isinstance(level, str)}
    markers = MISSING_AS_TEXT.intersection(folded.values())
    if not markers:
        return []
    others = set(folded.values()) - markers
    if not others <= TWO_WAY_ANSWERS | {"0", "1"}:
        markers.discard("none")
    if "+" in others:
        markers.discard("-")
    return [level for level, text in folded.items() if text in markers]


def check_not_missing(markers: list[str], what: str, *, in_formula: bool) -> None:
    if not markers:
        return
    keep = f"rename it, as with .replace({markers[0]!r}, 'a fuller name')"
    if in_formula:
        keep += f", or name it in the term, as in C(x, levels=[...]) or x.isin([{markers[0]!r}])"
    raise DataError(
        f"{what} holds the text {examples(markers)}, which usually means missing. If it does, read "
        f"the file with na_values={markers} (null_values in polars). If it is a true level, {keep}."
    )


def check_outcome_known(levels: list[Any], what: str, named: Container[str]) -> None:
    text = [level for level in levels if isinstance(level, str) and level not in named]
    unknown = [level for level in text if level.strip().lower() in UNKNOWN_OUTCOME]
    check_not_missing(unknown, what, in_formula=True)


def _is_most(some: list[Any], levels: list[Any]) -> bool:
    return 2 * len(some) > len(levels)


def spells_quantities(levels: list[str]) -> bool:
    numbers = [t for t in levels if NUMBER_AS_TEXT.fullmatch(t) or FORMATTED_NUMBER.fullmatch(t)]
    if numbers and all(map(str.isdigit, levels)):
        is_padded = len(set(map(len, levels))) == 1 and any(t[0] == "0" != t for t in levels)
        are_codes = levels == [str(code) for code in range(len(levels))]
        return not (is_padded or are_codes)  # "007" is an identifier.
    if _is_most(numbers, levels):
        # A few whole numbers beside a word, such as "0", "1" and "2+", are an ordinary factor.
        is_scale = len(numbers) <= MOST_NUMBERED_LEVELS and all(map(str.isdigit, numbers))
        return not is_scale
    matches = filter(None, map(NUMBER_WITH_UNIT.fullmatch, levels))
    units = Counter(match[1].strip().removesuffix("s") for match in matches)
    return max(units.values(), default=0) > max(MOST_NUMBERED_LEVELS, len(levels) / 2)


def check_spelling(levels: list[Any], what: str) -> None:
    """Refuse levels that are surely one level, typed in two ways."""
    seen: dict[str, str] = {}
    for level in levels:
        if isinstance(level, str):
            first = seen.setdefault("".join(level.split()).casefold(), level)
            if first != level:
                raise DataError(
                    f"{what} has levels that differ only in case or spaces: {first!r} and "
                    f"{level!r}. Spell each level in one way, as with .str.strip().str.lower()."
                )


def check_not_numbers(levels: list[str], what: str) -> None:
    """Refuse text that is more likely a badly read number than a factor."""
    numbers = [level for level in levels if NUMBER_AS_TEXT.fullmatch(level)]
    markers = [level for level in levels if level.strip().lower() in MISSING_AS_TEXT]
    if len(numbers) <= MOST_NUMBERED_LEVELS:
        # A few codes such as "01" and "02", or "0", "1" and "2+", are an ordinary factor.
        has_words = len(numbers) + len(markers) < len(levels)
        if not numbers or has_words or all(level.strip().isdigit() for level in levels):
            return
    elif 2 * len(numbers) < len(levels):
        return
    raise DataError(
        f"{what} looks like numbers, but {describe_text(levels)} If it is meant as a factor, "
        "write C(...) around it or make it a Categorical."
    )


def check_not_quantities(levels: list[Any], what: str) -> None:
    """Refuse dates and measurements, whose codes would be taken for them."""
    advice = "If it is a factor, pass its codes, as from pandas.factorize(..., sort=True)."
    text = [level for level in levels if isinstance(level, str)]
    times = [level for level in levels if isinstance(level, date | time | timedelta | pd.Period)]
    times += [level for level in text if DATE_OR_TIME.fullmatch(level)]
    if _is_most(times, levels):
        raise DataError(
            f"{what} holds dates or times, such as {examples(times, 2)}. Convert them to a "
            f"number, as of days. {advice}"
        )
    if spells_quantities(text):
        raise DataError(f"{what} looks like numbers, but {describe_text(text)} {advice}")
