"""What to say when JAX cannot take two derivatives of a user's function."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from jaxsel.errors import DataError

# By what JAX's own message holds: the function, and the way round.
_OBSTACLES = {
    "igamma": (
        "gammainc or gammaincc with a shape that is estimated, perhaps through the gamma or "
        "chi-squared cdf of JAX or numpyro. Use js.special.gamma_cdf(x, shape)"
    ),
    "betainc": (
        "betainc with an a or b that is estimated, perhaps through the beta, t or negative "
        "binomial cdf of JAX or numpyro. Use js.special.beta_cdf(x, a, b) or "
        "js.special.t_cdf(x, df)"
    ),
    "to a custom_vjp function": (
        "a jax.custom_vjp function, which has no forward mode. For odeint, or diffrax with its "
        "default adjoint, use diffrax.diffeqsolve(..., adjoint=diffrax.ForwardMode()). "
        "Give a function of your own a jax.custom_jvp rule"
    ),
    "reverse-mode differentiation does not work": (
        "a lax.while_loop, or a fori_loop of varying length, which has no reverse mode. Use "
        "lax.scan with a fixed number of steps or, with diffrax, adjoint=diffrax.DirectAdjoint()"
    ),
    "callbacks do not support": (
        "a pure_callback or io_callback, whose Python code JAX cannot see. Write that function in "
        "jax.numpy, or give it a jax.custom_jvp rule"
    ),
}
_NO_RULE = re.compile(r"differentiation rule for '([^']+)' not implemented")


def _obstacle(message: str) -> str | None:
    for sign, obstacle in _OBSTACLES.items():
        if sign in message:
            return obstacle
    if found := _NO_RULE.search(message):
        return f"{found[1]}, which has no rule for that. Give it a jax.custom_jvp rule"
    return None


@contextmanager
def differentiating(what: str) -> Iterator[None]:
    """Explain JAX's refusal to differentiate. `what` starts the sentence."""
    try:
        yield
    except DataError:
        raise
    except (NotImplementedError, TypeError, ValueError) as error:
        if (obstacle := _obstacle(str(error).lower())) is None:
            raise
        raise DataError(
            f"{what} needs two derivatives, which JAX cannot take: it calls {obstacle}."
        ) from error
