"""The derivatives of a small study's log-likelihood in NumPy, with independent censoring.

Its fit needs about five. To hand the rows to compiled code would take longer than those do, and a
first fit would wait for the compiler too. The tests hold these to what autodiff gives.
"""

import numpy as np

from jaxsel.models.survival.errors import Errors
from jaxsel.numerics.blocks import Block
from jaxsel.numerics.derivatives import Derivatives


def _summed(by_row: Derivatives, rates: np.ndarray, weight: np.ndarray) -> Derivatives:
    """Of rows' functions of one number each, which has these `rates` in the coefficients.

    Arrays are in blocks, with the coefficients along the middle axis of `rates`.
    """
    value, first, second = by_row
    if not np.isfinite(total := np.vdot(weight, value)):
        # A row without weight may be impossible.
        value, first, second = (np.where(weight > 0, part, 0.0) for part in by_row)
        total = np.vdot(weight, value)
    gradient = (rates @ (weight * first)[..., None]).sum(0)[:, 0]
    hessian = ((rates * (weight * second)[:, None]) @ rates.transpose(0, 2, 1)).sum(0)
    return Derivatives(np.asarray(total), gradient, hessian)


def accelerated(errors: Errors, width: int, coefficients: np.ndarray, rows: Block) -> Derivatives:
    """η has `width` coefficients, and log σ is any other."""
    log_time, event, weight = rows["log_time"], rows["event"], rows["weight"]
    log_sigma, events = coefficients[width:].sum(), weight * event
    rates = rows["design"] * -np.exp(-log_sigma)
    z = log_time * np.exp(-log_sigma) + coefficients[:width] @ rates[:, :width]
    rates[:, width:] = -z[:, None]
    value, gradient, hessian = map(np.asarray, _summed(errors.on_host(z, event), rates, weight))
    if len(coefficients) > width:
        # Every rate of z shrinks as log σ grows.
        hessian[-1] -= gradient
        hessian[:, -1] = hessian[-1]
        gradient[-1] -= events.sum()
    return Derivatives(value - np.vdot(events, log_time + log_sigma), gradient, hessian)


def spline(errors: Errors, width: int, coefficients: np.ndarray, rows: Block) -> Derivatives:
    """The index has `width` coefficients, and its slope has the rest."""
    event, weight, hessian = rows["event"], rows["weight"], np.zeros(2 * coefficients.shape)
    of_index, of_slope = rows["design"][:, :width], rows["design"][:, width:]
    index = _summed(errors.on_host(coefficients[:width] @ of_index, event), of_index, weight)
    rate = 1 / np.where(event, coefficients[width:] @ of_slope, 1.0)
    by_row = Derivatives(-np.log(rate) - rows["log_time"], rate, -rate * rate)
    slope = _summed(by_row, of_slope, weight * event)
    hessian[:width, :width], hessian[width:, width:] = index.hessian, slope.hessian
    gradient = np.concatenate([index.gradient, slope.gradient])
    return Derivatives(index.value + slope.value, gradient, hessian)
