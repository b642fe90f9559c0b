"""Digests of code and of numbers that are the same in every process."""

import dataclasses
import hashlib
from collections.abc import Iterator
from pathlib import Path
from types import FunctionType
from typing import Any, NamedTuple

import jax
import jaxlib
import numpy as np
import scipy

from jaxsel.numerics.types import Array


def digest(*parts: str | bytes) -> str:
    """SHA-256 of the parts and of where each ends."""
    total = hashlib.sha256()
    for part in parts:
        content = part.encode(errors="backslashreplace") if isinstance(part, str) else part
        total.update(len(content).to_bytes(8, "little"))
        total.update(content)
    return total.hexdigest()


def digest_of_numbers(values: Array) -> str:
    """Whatever their type, and the sign of a zero or of a NaN."""
    numbers = np.asarray(values, float) + 0.0
    numbers = np.where(np.isnan(numbers), np.nan, numbers)
    return digest(str(numbers.shape), numbers.astype("<f8", copy=False).tobytes())


def array_text(array: Array) -> str:
    """Its type, its shape and its exact bits, or their digest."""
    is_key = jax.dtypes.issubdtype(getattr(array, "dtype", float), jax.dtypes.prng_key)
    values = np.asarray(jax.random.key_data(array) if is_key else array)
    content = values.tobytes()
    return f"{values.dtype.str}{values.shape}{digest(content) if values.ndim else content.hex()}"


def _source() -> str | None:
    package = Path(__file__).parents[1]
    try:
        sources = [path.read_bytes() for path in sorted(package.rglob("*.py"))]
    except OSError:
        return None
    return digest(*sources) if sources else None


def _software(source: str | None) -> str | None:
    versions = jax.__version__, jaxlib.__version__, np.__version__, scipy.__version__
    return source and digest(source, *versions)


# Read at import, since the files may be replaced while this process still runs the old code. None
# if jaxsel was installed without its source.
SOURCE = _source()
SOFTWARE = _software(SOURCE)


class Fingerprint(NamedTuple):
    """`is_complete` says that, with the same software, equal digests mean equal behaviour."""

    digest: str
    is_complete: bool = True


def _is_ours(definition: Any) -> bool:
    return definition.__module__.startswith("jaxsel.") and "<" not in definition.__qualname__


def _parts(value: Any) -> Iterator[Fingerprint]:
    kind = type(value)
    if value is None or kind in (bool, int, float, str) or isinstance(value, np.number | np.bool_):
        yield Fingerprint(repr(value))
    elif isinstance(own := getattr(value, "fingerprint", None), Fingerprint):
        yield own
    elif isinstance(value, tuple):
        yield Fingerprint(f"{kind.__qualname__} of {len(value)}", kind is tuple or _is_ours(kind))
        for each in value:
            yield from _parts(each)
    elif isinstance(value, FunctionType | type):
        yield Fingerprint(f"{value.__module__}.{value.__qualname__}", _is_ours(value))
    elif dataclasses.is_dataclass(value):
        yield from _parts(kind)
        yield from _parts(
            tuple(getattr(value, f.name) for f in dataclasses.fields(value) if f.compare)
        )
    else:
        yield Fingerprint(kind.__qualname__, False)


def fingerprint(value: Any) -> Fingerprint:
    """Of a static argument of compiled code: a likelihood, a contrast or a transform.

    jaxsel's own classes and functions are known by name. An object may state its own
    `fingerprint`. Anything else makes the result incomplete.
    """
    digests, complete = zip(*_parts(value), strict=True)
    return Fingerprint(digest(*digests), all(complete))
