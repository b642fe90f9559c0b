"""What a call says, by refusing, warning or printing."""

import warnings

import jaxsel as js


def attempt(call):
    """The result, or None if refused, and the text of the refusal or of any warnings."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            result = call()
        except js.DataError as error:
            return None, str(error)
    return result, " ".join(str(w.message) for w in caught if w.category is js.FitWarning)


def words(result):
    """What a result prints, on one line."""
    return " ".join(str(result).split())
