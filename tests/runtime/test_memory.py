"""A loop over large fits should hold one at a time."""

import gc
import weakref

import pytest
from support import effect, logistic, selection


@pytest.mark.filterwarnings("ignore::jaxsel.FitWarning")
@pytest.mark.parametrize("model", [logistic, selection])
def test_a_fit_is_freed_without_the_garbage_collector(model, trial):
    def analysed():
        fit = model(trial)
        effect(fit).wald(), effect(fit).profile()
        return weakref.ref(fit._state.model)

    analysed()  # Compiling leaves cycles of JAX's own.
    gc.disable()
    try:
        assert analysed()() is None
    finally:
        gc.enable()
