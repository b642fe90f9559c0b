"""Every public call has a full docstring, whose example runs and prints what it shows."""

import doctest
import inspect
import re
from pathlib import Path

import matplotlib
import pytest

import jaxsel as js
from jaxsel.api.contrasts.profile import ConstrainedFit
from jaxsel.api.fits.mmrm import MmrmFit
from jaxsel.api.fits.nested import LikelihoodRatioTest
from jaxsel.api.fits.survival import SurvivalFit
from jaxsel.api.fits.treatment import TreatmentFit
from jaxsel.api.imputation.contrast import ImputedContrast
from jaxsel.api.imputation.imputation import Imputation
from jaxsel.api.many.table import JointTest
from jaxsel.api.planning.contrast import PlannedContrast
from jaxsel.api.planning.plan import Plan
from jaxsel.api.tipping import TippingPoint

REFERENCE = Path(__file__).parents[2] / "docs" / "reference.md"
RESULTS = [
    TippingPoint,
    ConstrainedFit,
    LikelihoodRatioTest,
    JointTest,
    MmrmFit,
    SurvivalFit,
    TreatmentFit,
    Imputation,
    ImputedContrast,
    Plan,
    PlannedContrast,
]


def public_calls():
    calls = {}
    exported = [
        getattr(module, name)
        for module in (js, js.plot, js.pure, js.special)
        for name in module.__all__
    ]
    for each in [*exported, *RESULTS]:
        members = inspect.getmembers(each) if inspect.isclass(each) else [("", each)]
        for name, member in members:
            is_ours = inspect.isfunction(member) and member.__module__.startswith("jaxsel")
            if is_ours and not name.startswith("_"):
                calls[f"{member.__module__}.{member.__qualname__}"] = member
    return calls


every_call = pytest.mark.parametrize("call", public_calls().values(), ids=list(public_calls()))


@every_call
def test_a_docstring_is_complete(call):
    text = inspect.getdoc(call)
    assert "Returns:" in text and "Examples:" in text
    arguments = set(inspect.signature(call).parameters) - {"self"}
    assert [name for name in arguments if f"{name}: " not in text] == []
    # What takes no argument cannot be misused, and `js.pure` reports failure as a status.
    assert "Raises:" in text or not arguments or call.__module__ == js.pure.__name__


@pytest.fixture(scope="module")
def assumed():
    """The names that the reference page sets up for every example."""
    names = {}
    exec(re.search(r"```python\n(.*?)```", REFERENCE.read_text(), re.DOTALL)[1], names)
    return names


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::jaxsel.FitWarning")
@pytest.mark.parametrize(
    "call", [*public_calls().values(), js.Selected], ids=lambda c: c.__qualname__
)
def test_an_example_prints_what_it_shows(call, assumed):
    matplotlib.use("Agg")
    test = doctest.DocTestParser().get_doctest(
        inspect.getdoc(call), dict(assumed), "example", "", 0
    )
    failed, tried = doctest.DocTestRunner(optionflags=doctest.NORMALIZE_WHITESPACE).run(test)
    assert tried and not failed
