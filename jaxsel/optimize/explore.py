"""Climb from far away in search of another maximum, and spend little on a climb that finds none.

Plain Newton steps gain one factor of e at a time, down an exponential wall and on the way to a
maximum at infinity alike. So a step that repeats the last is stretched.
"""

import math
from typing import NamedTuple

import numpy as np

from jaxsel.numerics.linalg import dot, quadratic_form
from jaxsel.numerics.types import TINY, Array, ArrayLike
from jaxsel.optimize.trust_region import Iterate, Proposal, Status, TrustRegion
from jaxsel.optimize.unconstrained import Maximize

# A step repeats the last if each has this share of its length along the other.
_REPEATED_SHARE = 0.7
_MOST_STRETCH = 3
# A climb is returning to the known maximum if that one's parabola gives its depth to this share,
# and its step leaves less of that depth than this share, and than one unit.
_PARABOLA_ERROR = 0.25
_DEPTH_LEFT = 0.1
# A refit's starts were chosen for where plain steps lead. Such a climb can rest on a plateau and
# then rise by many units, so it is never left for being low, and is stretched only below this.
_SPENT_DECREMENT = 1e-6
# Toward infinity a step gains half of what is left. A climb this close to the known height, whose
# step would gain between these shares of the rest, will end at that height.
_TIED_DEPTH = 1e-3
_TIED_SHARES = (0.4, 1.1)


class _Stride(NamedTuple):
    """The last Newton step, and how many times its length was taken."""

    step: Array
    stretch: Array


class Explore(NamedTuple):
    """A batch of climbs on the host. Those that can add nothing end as `NEEDLESS`.

    Attributes:
        known_point: For each climb, a maximum of its likelihood.
        known_information: The information there.
        known_loglik: The height there; minus infinity if no maximum is known.
        is_refit: Whether only the highest maximum is wanted, from starts that a search has chosen.
    """

    tolerance: ArrayLike
    known_point: Array
    known_information: Array
    known_loglik: ArrayLike = -math.inf
    is_refit: ArrayLike = False

    def initial_multipliers(self) -> _Stride:
        return _Stride(np.zeros_like(self.known_point), np.ones(len(self.known_point)))

    def _parabola(self, point: Array) -> Array:
        return quadratic_form(self.known_information, point - self.known_point) / 2

    def _is_returning(self, point: Array, depth: Array, step: Array) -> Array:
        expected = self._parabola(point)
        lands = self._parabola(point + step) < np.minimum(_DEPTH_LEFT * expected, 1.0)
        return lands & (np.abs(depth - expected) < _PARABOLA_ERROR * expected)

    def propose(
        self, current: Iterate, region: TrustRegion, multipliers: _Stride, accepted: Array
    ) -> Proposal:
        depth = self.known_loglik - current.loglik.value
        plain = Maximize(self.tolerance).propose(current, region, None, accepted)
        is_refit, share = np.asarray(self.is_refit, bool), plain.decrement / depth
        least, most = _TIED_SHARES
        is_tied = is_refit & (depth < _TIED_DEPTH) & (least < share) & (share < most)
        is_needless = is_tied | self._is_returning(current.point, depth, plain.step)
        status = np.where(is_needless, Status.NEEDLESS, plain.status)

        step, last = plain.step, multipliers.step
        repeats = dot(step, last) > _REPEATED_SHARE * np.maximum(dot(last, last), dot(step, step))
        repeats &= ~is_refit | (plain.decrement < _SPENT_DECREMENT)
        room = np.clip(region.radius / (plain.length + TINY), 1, _MOST_STRETCH)
        stretch = np.where(
            repeats & accepted & (status == Status.RUNNING),
            np.minimum(2 * multipliers.stretch, room),
            1.0,
        )
        return plain._replace(
            step=step * stretch[:, None],
            length=plain.length * stretch,
            status=status,
            multipliers=_Stride(step, stretch),
        )

    def gain(self, current: Iterate, trial: Iterate, proposal: Proposal) -> tuple[Array, Array]:
        return Maximize(self.tolerance).gain(current, trial, proposal)

    def optimum(self, current: Iterate, proposal: Proposal) -> Array:
        return Maximize(self.tolerance).optimum(current, proposal)
