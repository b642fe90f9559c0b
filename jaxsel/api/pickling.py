"""Fits as bytes, for another process with the same version of jaxsel."""

import pickle
from importlib.metadata import version
from typing import Any

from jaxsel.errors import DataError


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
    return version("jaxsel"), content


def thawed(written_by: str, content: bytes) -> Any:
    if written_by != version("jaxsel"):
        raise DataError(
            f"This fit was pickled by jaxsel {written_by}, and this is {version('jaxsel')}. Load "
            "it with that version, or fit it again."
        )
    return pickle.loads(content)
