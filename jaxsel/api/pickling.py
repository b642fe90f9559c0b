"""Fits as bytes, for another process with the same version of jaxsel."""

import pickle
import sys
from importlib.abc import MetaPathFinder
from importlib.metadata import version
from typing import Any

from jaxsel.errors import DataError
from jaxsel.numerics.fingerprint import SOURCE

_ADVICE = "Load it with that version, or fit it again."


def _this_version() -> str:
    """With its source's digest: what a fit's numbers mean can change between two releases."""
    return version("jaxsel") + (f"+{SOURCE[:8]}" if SOURCE else "")


class _AbsentModules(MetaPathFinder):
    """A pickle imports its outermost class before `thawed` can check the version."""

    def find_spec(self, fullname: str, path: Any, target: Any = None) -> None:
        if fullname.startswith("jaxsel.api."):
            raise ModuleNotFoundError(
                f"No module named {fullname!r}. A pickle that asks for it was written by another "
                f"version of jaxsel. {_ADVICE}",
                name=fullname,
            )


# Last, so it is asked only for what does not exist.
sys.meta_path.append(_AbsentModules())


def frozen(value: Any) -> tuple[str, bytes]:
    """It may hold users' lambdas and closures, which plain pickle refuses."""
    import cloudpickle

    content = cloudpickle.dumps(value)
    # Loading traces users' functions again. If one has changed, say so before the fit is lost.
    try:
        pickle.loads(content)
    except DataError as error:
        raise DataError(
            "A variable that the model or contrast reads has changed since it was made, so it "
            "could not be loaded again. Restore that variable, or fit again, before pickling."
        ) from error
    return _this_version(), content


def thawed(written_by: str, content: bytes) -> Any:
    if written_by != _this_version():
        raise DataError(
            f"This fit was pickled by jaxsel {written_by}, and this is {_this_version()}. {_ADVICE}"
        )
    return pickle.loads(content)
