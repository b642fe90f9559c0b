"""Array types."""

from typing import TypeAlias

import jax
import numpy as np

# NumPy on the host and JAX in compiled code: the solver and the likelihoods take both.
Array: TypeAlias = np.ndarray | jax.Array
ArrayLike: TypeAlias = Array | np.number | np.bool_ | float

# Added to a divisor that may be zero. Its reciprocal is still finite.
TINY = 1e-300
