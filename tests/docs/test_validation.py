"""jaxsel still gives the numbers that R gave for docs/validation.md. None of this needs R."""

import sys
from pathlib import Path

import pandas as pd
import pytest

# Last, so that an installed jaxsel is still the one under test.
sys.path.append(str(Path(__file__).parents[2]))

from validation import page, phrase_book  # noqa: E402
from validation.agreement import agree  # noqa: E402
from validation.cases import jaxsel_numbers, read_cases  # noqa: E402

CASES = pytest.mark.parametrize("case", read_cases(), ids=lambda case: f"{case.table}/{case.name}")
NUMBERS = {"estimate": 1.0, "se": 0.5, "lower": 0.02, "upper": 1.98, "loglik": -100.0}


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:The likelihood has another maximum")
@CASES
def test_jaxsel_gives_the_numbers_on_the_page(case):
    ours = jaxsel_numbers(case)
    published_ours, published_r = page.published(case)
    assert agree(ours, published_ours), (ours, published_ours)
    assert agree(ours, published_r) != case.differs, (ours, published_r)


@pytest.mark.slow
def test_each_jaxsel_command_of_the_phrase_book_runs():
    phrases = [phrase for phrase in phrase_book.read_phrases() if phrase.python]
    results = phrase_book.run_python(phrases)
    assert results and all(result is not None for result in results)


@pytest.mark.parametrize("name", NUMBERS)
@pytest.mark.parametrize("error", [0.004, float("nan")])
def test_any_one_wrong_number_is_a_disagreement(name, error):
    def in_phrase_book(ours):
        return phrase_book.differences(pd.DataFrame([ours]), pd.DataFrame([NUMBERS]), 0.005)

    wrong = NUMBERS | {name: NUMBERS[name] + error}
    assert agree(NUMBERS, NUMBERS) and not in_phrase_book(NUMBERS)
    assert not agree(wrong, NUMBERS) and in_phrase_book(wrong)
