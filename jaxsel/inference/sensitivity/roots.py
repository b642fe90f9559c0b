"""The root nearest to zero of any of several curves, each value of which costs a refit."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np
import scipy

# In coordinates. A curve is flat at its turn, so that place need not be known as well as a root.
_ROOT_TOLERANCE = 1e-9
_TURN_TOLERANCE = 1e-4
# Stands for an infinite value, which the root finder cannot take.
_HUGE = 1e300


@dataclass(frozen=True, eq=False)
class RootSearch:
    """`curves` gives a row for each position. `seen` keeps the rows at which it has looked."""

    curves: Callable[[np.ndarray], np.ndarray]
    seen: dict[float, np.ndarray] = field(default_factory=dict)

    def _value(self, position: float, curve: int, sign: float = 1.0) -> float:
        # With several modes a refit alone can differ from its batch's, and would spoil a bracket.
        row = self.seen[position] if position in self.seen else self.curves(np.array([position]))[0]
        return float(np.clip(sign * row[curve], -_HUGE, _HUGE))

    def _look(self, positions: np.ndarray) -> None:
        new = np.setdiff1d(positions, list(self.seen))
        if len(new):
            self.seen.update(zip(new.tolist(), self.curves(new), strict=True))

    def _table(self) -> tuple[np.ndarray, np.ndarray]:
        positions = sorted(self.seen)
        return np.array(positions), np.array([self.seen[each] for each in positions])

    def _follow_turns(self, watched: Sequence[bool]) -> None:
        """A curve that turns back near zero may have crossed it between two positions."""
        positions, values = self._table()
        with np.errstate(invalid="ignore"):
            signs = np.sign(values[1:-1])
            here, before, after = signs * values[1:-1], signs * values[:-2], signs * values[2:]
            turns = (here < np.minimum(before, after)) & (here < before + after - 2 * here)
        for place, curve in zip(*np.nonzero(turns & np.isfinite(here) & watched), strict=True):
            turn = scipy.optimize.minimize_scalar(
                self._value,
                bounds=positions[[place, place + 2]],
                args=(curve, signs[place, curve]),
                options={"xatol": _TURN_TOLERANCE},
            )
            self._look(np.array([turn.x]))

    def nearest(self, radii: Sequence[float], watched: Sequence[bool]) -> float:
        """After looking at `radii` on both sides as well. NaN if no `watched` curve has a root."""
        self._look(np.outer([-1.0, 1.0], radii).ravel())
        self._follow_turns(watched)
        positions, values = self._table()
        places, curves = np.nonzero((np.sign(values[:-1]) * np.sign(values[1:]) <= 0) & watched)
        brackets = np.c_[positions[places], positions[places + 1]]
        reach = np.abs(brackets).max(1).min(initial=np.inf)
        roots = [
            scipy.optimize.brentq(self._value, *bracket, args=(curve,), xtol=_ROOT_TOLERANCE)
            for bracket, curve in zip(brackets, curves, strict=True)
            if np.abs(bracket).min() < reach
        ]
        return min(roots, key=abs, default=np.nan)
